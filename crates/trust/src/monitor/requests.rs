//! What a tenant that has logged in can ask.

use alloc::{format, rc::Rc, string::String};

use abi::{
    link::{Lease, MOST_BUFFER, MOST_WELCOME, Welcome},
    manifest::{self, Manifest},
    path,
};

use super::{Monitor, Owner, Program, Provisioned, enclave::Job};
use crate::{
    log::LinuxLog,
    measurement::measure,
    protocol::{self, End, Matter, Provision, Refusal, Request, Response, Statement},
    sealing::mark,
};

/// `None` if the reply comes later.
type Served = Result<Option<Response>, Refusal>;

/// More than a [`Lease`] takes in a welcome.
const LEASE_BYTES: usize = 2048;
const DONE: Served = Ok(Some(Response::Done));

impl Monitor {
    pub(super) fn serve(&mut self, connection: u64, owner: Owner, request: Request) -> Served {
        match request {
            Request::Attest | Request::Login { .. } => refuse("the tenant has logged in already"),
            Request::Resume { archive_key, time } => match self.resume(owner, archive_key, time) {
                Ok(()) => DONE,
                Err(errno) => refuse(format!("the monitor cannot read the stored logs: {errno}")),
            },
            Request::Marks(marks) => {
                let account = self.accounts.get_mut(&owner).ok_or(Refusal::Stranger)?;
                marks.into_iter().for_each(|mark| account.note(mark));
                Ok(Some(Response::Marks(account.marks())))
            }
            Request::Provision(provision) => self.provision(connection, owner, provision),
            Request::Withdraw { measurement } => self.withdraw(owner, measurement).and(DONE),
            Request::Create { measurement } => self.create(connection, owner, measurement),
            Request::List => {
                let own = (self.enclaves.iter())
                    .filter(|(_, enclave)| enclave.program.owner == owner && !enclave.is_template);
                let statuses = own.map(|(&number, enclave)| enclave.status(number));
                Ok(Some(Response::Enclaves(statuses.collect())))
            }
            Request::About {
                enclave: LinuxLog::NUMBER,
                matter,
            } => self.attend_linux_log(owner, matter),
            Request::About { enclave, matter } => self.attend(connection, owner, enclave, matter),
        }
    }

    fn provision(&mut self, connection: u64, owner: Owner, provision: Provision) -> Served {
        let manifest: Manifest = serde_json::from_slice(&provision.manifest)
            .or_else(|error| refuse(format!("the manifest cannot be read: {error}")))?;
        let measurement = measure(&manifest, &self.runtime);
        if !(provision.approval).states(Statement::Approval(measurement), &owner) {
            return Err(Refusal::NotApproved(measurement));
        }
        self.check(&manifest, &provision)?;
        let welcome = Welcome {
            secrets: provision.secrets,
            sealing_key: provision.sealing_key,
            is_template: provision.prepare,
            lease: Lease::default(),
        };
        if protocol::encode(&welcome).len() + LEASE_BYTES > MOST_WELCOME {
            return refuse("the secrets come to more than 2 MiB");
        }
        _ = self.withdraw(owner, measurement);
        if self.programs.len() >= self.limits.enclaves {
            return refuse("the monitor holds as many programs as --max-enclaves allows");
        }
        let (key, folders) = (provision.sealing_key, manifest.private.sealed.iter());
        let program = Rc::new(Program {
            owner,
            measurement,
            marks: (folders.filter_map(|folder| Some(mark::name(&key?, folder)))).collect(),
            manifest,
        });
        let account = self.accounts.get_mut(&owner).ok_or(Refusal::Stranger)?;
        if provision.accept_rollback {
            account.accept_rollback(&program);
        }
        let template =
            (provision.prepare).then(|| self.start(connection, &program, welcome.clone()));
        let template = template.transpose()?;
        (self.programs).insert(
            (owner, measurement),
            Provisioned {
                program,
                welcome,
                template,
            },
        );
        template.map_or(DONE, |_| Ok(None))
    }

    fn check(&self, manifest: &Manifest, provision: &Provision) -> Result<(), Refusal> {
        manifest.private.validate().or_else(refuse)?;
        if manifest.container.is_some() {
            return refuse("the manifest is for an image, and a monitor runs none");
        }
        let (size, least) = (manifest.log.size, *manifest::Log::SIZES.start());
        let most = self.limits.log_size;
        if !(least..=most).contains(&size) {
            return refuse(format!(
                "the manifest asks for a log of {size} bytes, and this monitor allows {least} to {most}"
            ));
        }
        if !manifest.private.sealed.is_empty() && provision.sealing_key.is_none() {
            return refuse("the manifest has sealed folders, so it needs a sealing key");
        }
        for secret in &provision.secrets {
            let path = path::resolve(b"/", secret.path.as_bytes());
            let holds = |folder: &String| path::within(folder.as_bytes(), &path).is_some();
            if !manifest.private.memory.iter().any(holds) {
                return refuse(format!(
                    "the secret {} is not in one of the manifest's private folders in memory",
                    secret.path
                ));
            }
        }
        Ok(())
    }

    fn withdraw(&mut self, owner: Owner, measurement: [u8; 32]) -> Result<(), Refusal> {
        let withdrawn = self.programs.remove(&(owner, measurement));
        if let Some(template) = withdrawn.ok_or(Refusal::NotProvisioned)?.template {
            self.doom(template, End::Owner);
        }
        Ok(())
    }

    fn create(&mut self, connection: u64, owner: Owner, measurement: [u8; 32]) -> Served {
        let provisioned = self.programs.get(&(owner, measurement));
        match provisioned.ok_or(Refusal::NotProvisioned)? {
            &Provisioned {
                template: Some(template),
                ..
            } => self.enqueue(connection, template, Job::Fork),
            Provisioned {
                program, welcome, ..
            } => self
                .start(connection, &program.clone(), welcome.clone())
                .map(|_| None),
        }
    }

    fn attend(&mut self, connection: u64, owner: Owner, number: u64, matter: Matter) -> Served {
        let enclave = (self.enclaves.get_mut(&number))
            .filter(|enclave| enclave.program.owner == owner && !enclave.is_template)
            .ok_or(Refusal::NoSuchEnclave(number))?;
        match matter {
            Matter::Enter(entry) => {
                enclave.is_alive()?;
                if !enclave.program.manifest.entry_points.contains(&entry.name) {
                    return refuse("the manifest lists no such entry point");
                }
                if entry.input.len().max(entry.capacity as usize) > MOST_BUFFER {
                    return refuse("an entry point's buffer holds at most 1 MiB");
                }
                self.enqueue(connection, number, Job::Enter(entry))
            }
            Matter::Fork => self.enqueue(connection, number, Job::Fork),
            Matter::OpenHighway => {
                enclave.is_alive()?;
                if enclave.lane.is_some()
                    && *enclave.lane_user.get_or_insert(connection) != connection
                {
                    return refuse("another connection has this enclave's Highway");
                }
                Ok(Some(Response::Highway(enclave.lane)))
            }
            Matter::Destroy if enclave.end.is_some() => DONE,
            Matter::Destroy => {
                enclave.destroyers.push(connection);
                self.doom(number, End::Owner);
                Ok(None)
            }
            Matter::Watch(offsets) => {
                let output = enclave.output_from(offsets);
                (enclave.watchers).extend(output.is_none().then_some((connection, offsets)));
                Ok(output.map(|(start, output)| Response::Output(start, output)))
            }
            Matter::Acknowledge(offsets) => {
                let streams = enclave.output.iter_mut().zip(offsets);
                streams.for_each(|(stream, offset)| stream.drop_before(offset));
                self.shrunk(number)
            }
            Matter::Fetch { from, until } => {
                let kept = enclave.log.range();
                let from = from.unwrap_or(kept.start);
                match enclave.log.fetch(from, until, &self.log_key) {
                    Some(page) => Ok(Some(Response::Page(page))),
                    None => refuse(format!(
                        "no checkpoint comes before record {from}; the log holds records {kept:?}"
                    )),
                }
            }
            Matter::Trim { before: u64::MAX } if enclave.end.is_some() => {
                self.forget(number);
                DONE
            }
            Matter::Trim { before } => {
                enclave.log.trim(before);
                self.shrunk(number)
            }
        }
    }

    fn attend_linux_log(&self, owner: Owner, matter: Matter) -> Served {
        let mut served = Err(Refusal::NoSuchEnclave(LinuxLog::NUMBER));
        (self.with_linux_log)(&mut |linux_log| match matter {
            _ if linux_log.owner != owner => {}
            Matter::Fetch { from, until } => {
                let kept = linux_log.range();
                let from = from.unwrap_or(kept.start);
                served = match linux_log.fetch(from, until, &self.log_key) {
                    Some(page) => Ok(Some(Response::Page(page))),
                    None => refuse(format!(
                        "there is no record {from}; the log holds records {kept:?}"
                    )),
                }
            }
            Matter::Trim { before } => {
                linux_log.trim(before);
                served = DONE;
            }
            _ => {}
        });
        served
    }

    /// After its owner has dropped some of an enclave's log or output.
    fn shrunk(&mut self, number: u64) -> Served {
        match self.enclaves.get_mut(&number) {
            Some(enclave) if !enclave.is_spent() => enclave.has_news = true,
            _ => self.forget(number),
        }
        DONE
    }

    fn enqueue(&mut self, connection: u64, number: u64, job: Job) -> Served {
        let enclave = (self.enclaves.get_mut(&number)).ok_or(Refusal::NoSuchEnclave(number))?;
        enclave.is_alive()?;
        enclave.queue.push_back((connection, job));
        self.dispatch(number);
        Ok(None)
    }
}

pub(super) fn refuse<T>(why: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal::Other(why.into()))
}
