//! An enclave from its start to its end, and what the runner reports of it.

use alloc::{format, rc::Rc, string::String, vec::Vec};
use core::mem::take;

use abi::{
    inherited::Position,
    link::{Amount, Answer, Kind, Lease, MOST_MESSAGE, Welcome},
};

use super::{
    Action, Monitor, Program,
    enclave::{Busy, Enclave, Job},
    requests::refuse,
};
use crate::{
    log::Event,
    protocol::{self, End, Lane, Refusal, Response},
};

impl Monitor {
    /// What all of the enclave's messages may have cost by now. It grows as the owner reads and trims.
    pub fn allowance(&self, enclave: u64) -> Amount {
        let allowance = |enclave: &Enclave| {
            let Amount { log, output } = enclave.allowance();
            // No log at all holds it back, whatever its manifest says of a full one.
            let log = if enclave.is_held { 0 } else { log.max(1) };
            Amount { log, output }
        };
        (self.enclaves.get(&enclave)).map_or_else(Amount::default, allowance)
    }

    /// Takes a message from an enclave. False if its allowance has no room for it.
    #[must_use]
    pub fn message(&mut self, number: u64, kind: Kind, bytes: &[u8]) -> bool {
        let Some(enclave) = self.enclaves.get_mut(&number) else {
            return false;
        };
        let spent = enclave.spent.plus(kind.cost(bytes.len()));
        if !spent.is_within(enclave.allowance()) || bytes.len() > MOST_MESSAGE {
            return false;
        }
        (enclave.spent, enclave.has_news) = (spent, true);
        match kind {
            Kind::Record => enclave.log.add_call(self.time, bytes),
            Kind::Stdout | Kind::Stderr => {
                enclave.output[usize::from(kind == Kind::Stderr)].push(bytes);
                self.tell_watchers(number);
            }
            Kind::Started => {
                enclave.listens |= enclave.is_template;
                let response = match enclave.is_template {
                    true => Response::Done,
                    false => Response::Enclave(number),
                };
                match enclave.creator.take() {
                    Some(creator) if self.connections.contains_key(&creator) => {
                        self.reply(creator, Ok(response));
                    }
                    // Nobody would know of it.
                    Some(_) if !enclave.is_template => self.doom(number, End::Owner),
                    _ => {}
                }
                self.release_parent(number);
                self.dispatch(number);
            }
            Kind::Listening => {
                enclave.listens = true;
                self.dispatch(number);
            }
            Kind::LogFull => self.doom(number, End::FullLog),
            Kind::Mark => _ = self.take_mark(number, bytes),
        }
        true
    }

    fn take_mark(&mut self, number: u64, bytes: &[u8]) -> Option<()> {
        let enclave = self.enclaves.get_mut(&number)?;
        let (place, position): (u8, Position) = protocol::decode(bytes)?;
        let name = *enclave.program.marks.get(usize::from(place))?;
        let account = self.accounts.get_mut(&enclave.program.owner)?;
        (enclave.run == Some(position.run)).then(|| {
            account.note((name, position));
            enclave.marks.retain(|(own, _)| *own != name);
            enclave.marks.push((name, position));
        })
    }

    /// Has the runner end all enclaves, before the monitor itself ends.
    pub fn stop(&mut self) {
        for enclave in self.enclaves.values_mut() {
            enclave.listens = false;
        }
        for number in Vec::from_iter(self.enclaves.keys().copied()) {
            self.doom(number, End::Monitor);
        }
    }

    /// Takes an enclave's answer to its last order.
    pub fn answered(&mut self, number: u64, answer: Answer) {
        match (
            self.enclaves.get_mut(&number).and_then(|e| e.busy.take()),
            answer,
        ) {
            (Some(Busy::Entered { caller }), answer) => {
                self.reply(caller, Ok(Response::Answer(answer)))
            }
            (Some(Busy::Forking { child }), Answer::Refused(why)) => self.failed(child, why),
            _ => {}
        }
        self.dispatch(number);
    }

    pub fn offer_lane(&mut self, number: u64, lane: Lane) {
        if let Some(enclave) = self.enclaves.get_mut(&number) {
            enclave.lane = Some(lane);
        }
    }

    /// The enclave could not be made, and none of its code ran.
    pub fn failed(&mut self, number: u64, why: String) {
        self.finish(
            number,
            End::Exit(abi::status::FAILED),
            Some(Refusal::Other(why)),
        );
    }

    /// None of the enclave's processes can make a logged call any more, and all of their messages
    /// have been handed over.
    pub fn ended(&mut self, number: u64, end: End) {
        self.finish(number, end, None);
    }

    fn finish(&mut self, number: u64, end: End, failure: Option<Refusal>) {
        let Some(enclave) = (self.enclaves.get_mut(&number)).filter(|e| e.end.is_none()) else {
            return;
        };
        let by = *enclave.end.insert(enclave.doom.unwrap_or(end));
        enclave.log.add_event(self.time, &Event::Ended { by });
        (enclave.has_news, enclave.run) = (true, None);
        let caller = enclave.busy.take().and_then(|busy| match busy {
            Busy::Entered { caller } => Some(caller),
            Busy::Forking { .. } => None,
        });
        let queued = take(&mut enclave.queue).into_iter().map(|(asker, _)| asker);
        let waiting = queued.chain(caller).chain(enclave.creator.take());
        let destroyers = take(&mut enclave.destroyers);
        let is_hidden = failure.is_some() || enclave.is_template;
        let refusal = failure.or(enclave.is_alive().err());
        for (connection, refusal) in waiting.zip(refusal.iter().cycle()) {
            self.reply(connection, Err(refusal.clone()));
        }
        for connection in destroyers {
            self.reply(connection, Ok(Response::Done));
        }
        self.tell_watchers(number);
        self.release_parent(number);
        if is_hidden {
            self.forget(number);
            (self.programs).retain(|_, provisioned| provisioned.template != Some(number));
        }
    }

    pub(super) fn start(
        &mut self,
        creator: u64,
        program: &Rc<Program>,
        mut welcome: Welcome,
    ) -> Result<u64, Refusal> {
        let (number, mut enclave) = self.conceive(creator, program, None)?;
        enclave.is_template = welcome.is_template;
        if !enclave.is_template {
            welcome.lease = self.lease(&mut enclave)?;
        }
        self.admit(number, enclave)?;
        self.actions.push_back(Action::Start {
            enclave: number,
            program: program.clone(),
            welcome: protocol::encode(&welcome),
        });
        Ok(number)
    }

    fn fork(&mut self, creator: u64, number: u64) -> Result<u64, Refusal> {
        let parent = self
            .enclaves
            .get(&number)
            .ok_or(Refusal::NoSuchEnclave(number))?;
        let origin = (!parent.is_template).then(|| (number, parent.log.range().end));
        let (child, mut enclave) = self.conceive(creator, &parent.program.clone(), origin)?;
        let template = self.enclaves.get(&number);
        let lease = match template.filter(|parent| parent.is_template) {
            // What the template did while it loaded, each of its forks has done.
            Some(template) => {
                enclave.inherited = enclave.log.copy_calls(&template.log);
                self.lease(&mut enclave)?
            }
            None => {
                enclave.listens = true;
                Lease::default()
            }
        };
        enclave.parent = Some(number);
        self.admit(child, enclave)?;
        self.actions.push_back(Action::Fork {
            parent: number,
            child,
            lease,
        });
        Ok(child)
    }

    /// The host keeps the stores' locks, so it is the monitor that has enclaves take turns.
    fn lease(&mut self, enclave: &mut Enclave) -> Result<Lease, Refusal> {
        let program = &*enclave.program;
        let holds = |other: &Enclave| {
            other.run.is_some()
                && other.program.owner == program.owner
                && (other.program.marks.iter()).any(|name| program.marks.contains(name))
        };
        if let Some((holder, _)) = self.enclaves.iter().find(|(_, other)| holds(other)) {
            return refuse(format!(
                "a sealed folder serves one enclave at a time, and enclave {holder} has this one"
            ));
        }
        let account = self.accounts.get_mut(&program.owner);
        let lease = account.ok_or(Refusal::Stranger)?.lease(program);
        enclave.run = Some(lease.run);
        Ok(lease)
    }

    fn admit(&mut self, number: u64, mut enclave: Enclave) -> Result<(), Refusal> {
        if !enclave.is_template {
            self.open_archive(number, &mut enclave).or_else(|errno| {
                refuse(format!("the monitor cannot store another log: {errno}"))
            })?;
        }
        self.enclaves.insert(number, enclave);
        Ok(())
    }

    /// A parent takes no order until its fork has a copy of all that they do not share.
    fn release_parent(&mut self, child: u64) {
        if let Some(number) = self.enclaves.get_mut(&child).and_then(|e| e.parent.take())
            && let Some(parent) = self.enclaves.get_mut(&number)
        {
            parent.busy.take_if(|busy| *busy == Busy::Forking { child });
            self.dispatch(number);
        }
    }

    fn conceive(
        &mut self,
        creator: u64,
        program: &Rc<Program>,
        parent: Option<(u64, u64)>,
    ) -> Result<(u64, Enclave), Refusal> {
        if self.enclaves.len() >= self.limits.enclaves {
            return refuse(
                "the monitor holds as many enclaves as --max-enclaves allows; \
                 one that has ended counts until its log is trimmed",
            );
        }
        self.last_enclave += 1;
        let mut enclave = Enclave::new(self.last_enclave, program.clone(), Some(creator));
        let (parent, parent_records) = parent.unzip();
        let created = Event::Created {
            measurement: program.measurement,
            parent,
            parent_records,
        };
        enclave.log.add_event(self.time, &created);
        Ok((self.last_enclave, enclave))
    }

    /// Gives the enclave its next order, if it is free to take one.
    pub(super) fn dispatch(&mut self, number: u64) {
        while let Some(enclave) = self.enclaves.get_mut(&number)
            && enclave.listens
            && enclave.busy.is_none()
            && let Some((caller, job)) = enclave.queue.pop_front()
        {
            let busy = match job {
                Job::Enter(entry) => {
                    self.actions.push_back(Action::Enter {
                        enclave: number,
                        entry,
                    });
                    Ok(Busy::Entered { caller })
                }
                Job::Fork => self
                    .fork(caller, number)
                    .map(|child| Busy::Forking { child }),
            };
            match (busy, self.enclaves.get_mut(&number)) {
                (Ok(busy), Some(enclave)) => enclave.busy = Some(busy),
                (Err(refusal), _) => self.reply(caller, Err(refusal)),
                (Ok(_), None) => {}
            }
        }
    }

    pub(super) fn doom(&mut self, number: u64, why: End) {
        if let Some(enclave) = self.enclaves.get_mut(&number)
            && enclave.is_alive().is_ok()
        {
            enclave.doom = Some(why);
            self.actions.push_back(Action::End { enclave: number });
        }
    }

    fn tell_watchers(&mut self, number: u64) {
        while let Some(enclave) = self.enclaves.get_mut(&number)
            && let Some(&(watcher, offsets)) = enclave.watchers.last()
            && let Some((start, output)) = enclave.output_from(offsets)
        {
            enclave.watchers.pop();
            self.reply(watcher, Ok(Response::Output(start, output)));
        }
    }
}
