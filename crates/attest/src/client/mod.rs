//! The owner's client of a monitor.

mod address;
mod attested;
mod error;
mod log;
mod marks;
mod output;
mod session;
mod tenant;
mod wire;

use std::time::{Duration, SystemTime};

use abi::{
    link::{Answer, Entry, MOST_BUFFER, Secret},
    manifest::Manifest,
};
pub use address::Address;
pub use attested::Attested;
pub use error::{Error, Result};
pub use log::{append_as_host, verify_log, verify_log_across};
pub use marks::Marks;
pub use output::Sink;
use session::Session;
pub use tenant::Tenant;
pub use trust::{
    log::{Expected, Flaw, Summary},
    protocol::{End, Output, Refusal, Status},
};
use trust::{
    measurement::measure,
    protocol::{Lane, Matter, Provision, Request, Response, Statement},
};

/// What the enclaves of one program are given, besides its manifest.
#[derive(Clone, Default)]
pub struct Provisions {
    secrets: Vec<Secret>,
    sealing_key: Option<[u8; 32]>,
    measurement: Option<[u8; 32]>,
    prepare: bool,
    accept_rollback: bool,
}

impl Provisions {
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives each enclave a file, in one of the manifest's private folders in memory. All secrets
    /// together hold less than 2 MiB.
    pub fn secret(&mut self, path: impl Into<String>, contents: impl Into<Vec<u8>>) -> &mut Self {
        self.secrets.push(Secret {
            path: path.into(),
            contents: contents.into(),
        });
        self
    }

    /// The key of the manifest's sealed folders.
    pub fn sealing_key(&mut self, key: [u8; 32]) -> &mut Self {
        self.sealing_key = Some(key);
        self
    }

    /// Has the next enclave take its sealed folders as they are, even if they are older than their
    /// [`Marks`], or gone.
    pub fn accept_rollback(&mut self, accept: bool) -> &mut Self {
        self.accept_rollback = accept;
        self
    }

    /// Signs this measurement, and not whichever the manifest has, so that a manifest that has
    /// changed since it was reviewed is refused.
    pub fn measurement(&mut self, measurement: [u8; 32]) -> &mut Self {
        self.measurement = Some(measurement);
        self
    }

    /// Has the program loaded once, and each enclave forked from that just before its own code
    /// runs. Its enclaves then share their address layout, their stack canary, and whatever their
    /// libraries' constructors did.
    pub fn prepare(&mut self, prepare: bool) -> &mut Self {
        self.prepare = prepare;
        self
    }
}

/// One tenant's connection to a monitor that it has attested. Enclaves outlive it.
pub struct Client {
    session: Session,
    tenant: Tenant,
    monitor: Attested,
}

impl Client {
    /// Fails, before the tenant is named, unless the other end holds the attested key.
    pub fn connect(address: &Address, tenant: &Tenant, monitor: &Attested) -> Result<Self> {
        let (mut session, shown) = Session::open(address)?;
        if shown != *monitor {
            return Err(Error::OtherMonitor);
        }
        let proof = tenant.key().sign(Statement::Presence(session.binding()));
        let owner = tenant.public_key();
        session.ask(&Request::Login { owner, proof })?;
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        session.ask(&Request::Resume {
            archive_key: tenant.archive_key(),
            time: now.as_nanos() as u64,
        })?;
        session.set_timeout(None)?;
        Ok(Self {
            session,
            tenant: tenant.clone(),
            monitor: monitor.clone(),
        })
    }

    /// How long to wait for each reply. It starts as for ever. A client that has timed out is of
    /// no further use.
    pub fn set_timeout(&mut self, timeout: Option<Duration>) -> Result<()> {
        self.session.set_timeout(timeout)
    }

    pub fn timeout(&self) -> Option<Duration> {
        self.session.timeout()
    }

    /// What a manifest measures on this monitor.
    pub fn measure(&self, manifest: &Manifest) -> [u8; 32] {
        measure(manifest, &self.monitor.runtime)
    }

    /// Signs a program's measurement, and hands over what its enclaves are to be given. It replaces
    /// what this tenant provisioned under the same measurement, which it returns.
    pub fn provision(&mut self, manifest: &Manifest, provisions: &Provisions) -> Result<[u8; 32]> {
        let measurement = (provisions.measurement).unwrap_or_else(|| self.measure(manifest));
        self.session.ask(&Request::Provision(Provision {
            manifest: serde_json::to_vec(manifest).map_err(crate::Unusable::new)?,
            approval: self.tenant.key().sign(Statement::Approval(measurement)),
            secrets: provisions.secrets.clone(),
            sealing_key: provisions.sealing_key,
            prepare: provisions.prepare,
            accept_rollback: provisions.accept_rollback,
        }))?;
        Ok(measurement)
    }

    /// Allows no more enclaves of a program. Those that exist keep their secrets.
    pub fn withdraw(&mut self, measurement: [u8; 32]) -> Result<()> {
        self.session
            .ask(&Request::Withdraw { measurement })
            .map(drop)
    }

    /// Starts an enclave of a provisioned program. Gives its number once its libraries have been
    /// checked and loaded.
    pub fn create(&mut self, measurement: [u8; 32]) -> Result<u64> {
        match self.session.ask(&Request::Create { measurement })? {
            Response::Enclave(enclave) => Ok(enclave),
            _ => Err(Error::Unexpected),
        }
    }

    /// Calls `long name(void *buffer, size_t length, size_t capacity)` once the program is in
    /// `pause`. The buffer holds `input`, and has room for `capacity` bytes if that is more, up to
    /// 1 MiB. The function returns the length of its output there, or a negative number.
    pub fn enter(
        &mut self,
        enclave: u64,
        name: &str,
        input: &[u8],
        capacity: usize,
    ) -> Result<Vec<u8>> {
        match self.about(enclave, Matter::Enter(entry(name, input, capacity)?))? {
            Response::Answer(answer) => output_of(answer),
            _ => Err(Error::Unexpected),
        }
    }

    /// Makes a new enclave as a copy of one whose only thread is in `pause`. The copy has its own
    /// log, output and private files in memory, and shares open descriptors. `pthread_atfork`
    /// handlers run.
    pub fn fork(&mut self, enclave: u64) -> Result<u64> {
        match self.about(enclave, Matter::Fork)? {
            Response::Enclave(enclave) => Ok(enclave),
            _ => Err(Error::Unexpected),
        }
    }

    /// Ends an enclave, unless it has ended. Its log stays until it is [trimmed](Self::trim_log).
    pub fn destroy(&mut self, enclave: u64) -> Result<()> {
        self.about(enclave, Matter::Destroy).map(drop)
    }

    /// This tenant's enclaves: those that run, and those whose log is not all trimmed.
    pub fn list(&mut self) -> Result<Vec<Status>> {
        match self.session.ask(&Request::List)? {
            Response::Enclaves(statuses) => Ok(statuses),
            _ => Err(Error::Unexpected),
        }
    }

    /// Takes an enclave's Highway for as long as this client lasts.
    #[doc(hidden)]
    pub fn claim_lane(&mut self, enclave: u64) -> Result<Option<Lane>> {
        match self.about(enclave, Matter::OpenHighway)? {
            Response::Highway(lane) => Ok(lane),
            _ => Err(Error::Unexpected),
        }
    }

    fn about(&mut self, enclave: u64, matter: Matter) -> Result<Response> {
        self.session.ask(&Request::About { enclave, matter })
    }
}

/// A call of an entry point, by either way.
pub fn entry(name: &str, input: &[u8], capacity: usize) -> Result<Entry> {
    if input.len().max(capacity) > MOST_BUFFER {
        return Err(crate::Unusable::new("an entry point's buffer holds at most 1 MiB").into());
    }
    Ok(Entry {
        name: name.into(),
        input: input.into(),
        capacity: capacity as u32,
    })
}

pub fn output_of(answer: Answer) -> Result<Vec<u8>> {
    match answer {
        Answer::Returned(output) => Ok(output),
        Answer::Failed(code) => Err(Error::EntryPoint(code)),
        Answer::Refused(why) => Err(Refusal::Other(why).into()),
    }
}
