//! The monitor: tenants, their programs and secrets, their enclaves and logs.
//!
//! It does no I/O but through its [`Store`]. A platform's runner feeds it the bytes of connections
//! and the news of enclaves, and carries out its [`Action`]s. Nothing that leaves it for a connection
//! or the store is secret.

mod account;
mod connection;
mod enclave;
mod keeping;
mod life;
mod requests;
mod unread;

use alloc::{
    boxed::Box,
    collections::{BTreeMap, BTreeSet, VecDeque},
    rc::Rc,
    string::String,
    vec::Vec,
};

use abi::{
    calls::Errno,
    link::{Entry, Lease, Welcome},
    manifest::Manifest,
};
use account::Account;
use connection::Connection;
use ed25519_dalek::SigningKey;
use enclave::Enclave;
use rand_chacha::ChaCha20Rng;
use rand_core::{Rng, SeedableRng};

use crate::{
    archive::{self, Found, Store},
    channel::Responder,
    evidence::{Claims, Evidence},
    log::LinuxLog,
    protocol::Greeting,
};

/// A tenant's public key.
pub type Owner = [u8; 32];
/// Gets evidence from the platform, or says why it cannot.
pub type Attester = Box<dyn FnMut(&Claims) -> Result<Evidence, String>>;

/// Lends the log of the Linux below, if the platform has one.
pub type WithLinuxLog = fn(&mut dyn FnMut(&mut LinuxLog));

/// Whom the monitor serves, and how much. These are the operator's choice.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Limits {
    /// If empty, anyone who can connect. Each tenant is told, in a handshake that fits
    /// [`Limits::MOST_TENANTS`].
    pub tenants: BTreeSet<Owner>,
    /// Unless it is set, the first tenant to log in is the only one.
    pub shared: bool,
    pub connections: usize,
    /// Also the most programs. An enclave counts until its whole log is trimmed.
    pub enclaves: usize,
    /// The most that a manifest may ask for.
    pub log_size: u64,
    /// What one tenant's enclaves may have together, in bytes and in processes. Only the kernel heeds them.
    pub memory: Option<u64>,
    pub processes: Option<usize>,
}

impl Limits {
    pub const MOST_TENANTS: usize = 400;
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            tenants: BTreeSet::new(),
            shared: false,
            connections: 512,
            enclaves: 1024,
            log_size: 1 << 30,
            memory: None,
            processes: None,
        }
    }
}

/// What the host tells a monitor that runs in a VM: as JSON, after [`Setup::PREFIX`].
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Setup {
    /// The hash of the kernel's image.
    pub runtime: [u8; 32],
    pub limits: Limits,
    pub cache_dir: Option<Vec<u8>>,
    /// The folder of its [`Store`].
    pub store: Vec<u8>,
}

impl Setup {
    pub const PREFIX: &[u8] = b"PAGEBLIND_MONITOR=";
}

/// What an owner has provisioned.
pub struct Program {
    pub owner: Owner,
    pub measurement: [u8; 32],
    pub manifest: Manifest,
    /// The names of its sealed folders' marks.
    marks: Vec<[u8; 32]>,
}

struct Provisioned {
    program: Rc<Program>,
    welcome: Welcome,
    template: Option<u64>,
}

/// What the runner must do. No enclave's number comes twice.
pub enum Action {
    /// [`Monitor::ended`] or [`Monitor::failed`] follows, sooner or later.
    Start {
        enclave: u64,
        program: Rc<Program>,
        /// An encoded [`abi::link::Welcome`]. It is secret.
        welcome: Vec<u8>,
    },
    /// [`Monitor::answered`] follows, unless the enclave ends first.
    Enter { enclave: u64, entry: Entry },
    /// As `Start` for the child, unless the parent's answer is a refusal.
    Fork {
        parent: u64,
        child: u64,
        lease: Lease,
    },
    /// Ends all of its processes.
    End { enclave: u64 },
}

pub struct Monitor {
    limits: Limits,
    runtime: [u8; 32],
    attester: Attester,
    with_linux_log: WithLinuxLog,
    random: ChaCha20Rng,
    responder: Responder,
    log_key: SigningKey,
    /// Microseconds from 1970, by the host's word.
    time: u64,
    has_code_integrity: Option<bool>,
    connections: BTreeMap<u64, Connection>,
    last_connection: u64,
    /// Counts what connections do, to tell which has been silent longest.
    activity: u64,
    /// The first to log in.
    first_tenant: Option<Owner>,
    accounts: BTreeMap<Owner, Account>,
    store: Box<dyn Store>,
    /// What earlier monitors have left, until its owner comes with the key.
    earlier: BTreeMap<Owner, BTreeMap<u64, Found>>,
    programs: BTreeMap<(Owner, [u8; 32]), Provisioned>,
    enclaves: BTreeMap<u64, Enclave>,
    last_enclave: u64,
    actions: VecDeque<Action>,
}

impl Monitor {
    /// All keys come from `seed`, so each monitor has its own and must be attested anew.
    pub fn new(
        seed: [u8; 32],
        runtime: [u8; 32],
        attester: Attester,
        limits: Limits,
        mut store: Box<dyn Store>,
    ) -> Result<Self, Errno> {
        let mut random = ChaCha20Rng::from_seed(seed);
        let earlier = archive::survey(&mut *store)?;
        let numbers = earlier.values().flat_map(|own| own.keys().copied());
        Ok(Self {
            last_enclave: numbers.max().unwrap_or(0),
            limits,
            runtime,
            attester,
            with_linux_log: |_| (),
            responder: Responder::new(draw(&mut random)),
            log_key: SigningKey::from_bytes(&draw(&mut random)),
            random,
            time: 0,
            has_code_integrity: None,
            connections: BTreeMap::new(),
            last_connection: 0,
            activity: 0,
            first_tenant: None,
            accounts: BTreeMap::new(),
            store,
            earlier,
            programs: BTreeMap::new(),
            enclaves: BTreeMap::new(),
            actions: VecDeque::new(),
        })
    }

    pub fn set_linux_log(&mut self, with_linux_log: WithLinuxLog) {
        self.with_linux_log = with_linux_log;
    }

    pub fn channel_key(&self) -> [u8; 32] {
        self.responder.public_key()
    }

    /// What its [`Greeting`] says of the Linux below it.
    pub fn set_code_integrity(&mut self, is_on: Option<bool>) {
        self.has_code_integrity = is_on;
    }

    /// Sets the time of later records, in microseconds from 1970. It never goes back.
    pub fn set_time(&mut self, time: u64) {
        self.time = self.time.max(time);
    }

    pub fn next_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    fn greeting(&self) -> Greeting {
        Greeting {
            runtime: self.runtime,
            log_key: self.log_key.verifying_key().to_bytes(),
            tenants: self.limits.tenants.iter().copied().collect(),
            has_code_integrity: self.has_code_integrity,
        }
    }
}

fn draw(random: &mut ChaCha20Rng) -> [u8; 32] {
    let mut bytes = [0; 32];
    random.fill_bytes(&mut bytes);
    bytes
}
