//! A program that runs for a monitor: its secrets come in, and its log and output go out.

mod fork;
mod log;
mod orders;
mod output;
mod symbols;

use alloc::{collections::BTreeMap, format, string::String};
use core::ops::Range;

use abi::{
    calls::{Errno, Sysno},
    launch::{Launch, Program},
    link::{Kind, Secret, Welcome},
};
use linux_raw_sys::auxvec::{AT_BASE, AT_ENTRY};
use log::Logging;
use orders::Entered;
use platform::{Link, Platform, cpu::RSP};

use crate::{
    error::{Error, Result, describe, recover},
    private::Keeper,
    serve::{Layout, Spawner},
    step::Step,
    threads::Position,
};

/// Addresses below all that a program can map, so that a jump to one comes to the shield. The
/// dynamic loader leaves for the first, and entry points return to the second.
const START_GATE: u64 = 0xe570;
const RETURN_GATE: u64 = 0xe580;

pub struct Enclave {
    logging: Logging,
    /// Its forks are not.
    is_template: bool,
    /// In a template, the sealing key for its forks.
    forks_key: Option<[u8; 32]>,
    /// Until the program is there: its entry point, and where the first stack names that.
    start: Option<(u64, u64)>,
    /// The monitor knows that the program takes orders.
    listens: bool,
    entry_points: BTreeMap<String, u64>,
    /// The program's memory that entry points are given.
    buffer: Range<u64>,
    entered: Option<Entered>,
}

/// Acts for the owner. A fork for the owner needs all that any fork does.
pub struct Agent<'a, P> {
    pub enclave: &'a mut Enclave,
    pub layout: &'a Layout,
    pub spawner: Spawner<'a, P>,
}

impl Enclave {
    pub fn new(launch: &Launch) -> Result<Self> {
        Ok(Self {
            logging: Logging::new(&launch.manifest.as_ref().ok_or_else(lost)?.log),
            is_template: false,
            forks_key: None,
            start: None,
            listens: false,
            entry_points: BTreeMap::new(),
            buffer: 0..0,
            entered: None,
        })
    }
}

impl<P: Platform> Agent<'_, P> {
    /// Takes what the monitor has for the program.
    pub fn join_monitor(&mut self) -> Result<()> {
        if let Program::Executed(handover) = &self.spawner.launch.program {
            output::adopt(&mut self.spawner.process.descriptors, &handover.outputs);
            return Ok(());
        }
        let welcome: Welcome = postcard::from_bytes(&self.link()?.welcome()).map_err(|_| lost())?;
        output::adopt(
            &mut self.spawner.process.descriptors,
            &[(1, false), (2, true)],
        );
        for secret in &welcome.secrets {
            self.give_secret(secret)?;
        }
        // A sealed folder serves one enclave at a time, and a template is none.
        match welcome.sealing_key {
            Some(key) if !welcome.is_template => {
                (self.spawner.checker()).give_sealing_key(key, &Keeper::Monitor(welcome.lease))?;
            }
            key => self.enclave.forks_key = key,
        }
        self.enclave.is_template = welcome.is_template;
        self.enclave.start = Some(self.divert_start()?);
        Ok(())
    }

    /// Logs the current thread's call, and serves it if it is the monitor's business.
    #[inline(always)]
    pub fn intercept(&mut self, number: Sysno, args: &[u64; 6]) -> Result<Option<Step>> {
        if let Some(order) = self.take_fork_order(number, args) {
            return self.fork_within_libc(order).map(|()| Some(Step::Handled));
        }
        self.log_call(number, args)?;
        match number {
            Sysno::pause if self.takes_orders() => self.await_order().map(|()| Some(Step::Handled)),
            Sysno::prlimit64 if self.limits_another_process(*args) => Err(Errno::EPERM.into()),
            _ => Ok(self.output_call(number, args)?.map(Step::Return)),
        }
    }

    /// Whether it has one thread, on the core that forks and that signals come to.
    fn is_alone(&self) -> bool {
        self.spawner.process.threads.list.len() == 1 && self.spawner.process.threads.core == 0
    }

    /// Linux allows that among a user's processes, and a limit on CPU time would end the monitor.
    fn limits_another_process(&self, [task, _, new_limit, ..]: [u64; 6]) -> bool {
        let identity = &self.spawner.process.threads.identity;
        new_limit != 0 && ![0, identity.pid].contains(&identity.id_on_linux(task as u32))
    }

    /// Acts on a jump to where there is no code, and says if it was to a gate.
    pub fn passes_gate(&mut self, address: u64) -> Result<bool> {
        let enclave = &mut *self.enclave;
        let thread = self.spawner.process.threads.current().id;
        if let Some((entry, named_at)) = enclave.start.take_if(|_| address == START_GATE) {
            self.spawner.process.threads.current().position = Position::Original(entry);
            self.spawner.space.put(named_at, entry)?;
            if self.spawner.process.is_first {
                self.announce_start()?;
            }
        } else if let Some(entered) =
            (enclave.entered).take_if(|entered| address == RETURN_GATE && entered.thread == thread)
        {
            self.leave_function(entered)?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn give_secret(&mut self, Secret { path, contents }: &Secret) -> Result<()> {
        recover(
            self.spawner
                .checker()
                .give_private_file(path.as_bytes(), contents),
        )?
        .map_err(|errno| {
            let why = format!("cannot make the secret {path}: {}", describe(errno));
            Error::failed(why)
        })
    }

    /// Has the program come to the shield once its libraries are loaded. Gives [`Enclave::start`].
    fn divert_start(&mut self) -> Result<(u64, u64)> {
        let mut at = self.spawner.process.threads.current().cpu.gpr[RSP];
        at += 8 * (self.spawner.space.get::<u64>(at)? + 2);
        while self.spawner.space.get::<u64>(at)? != 0 {
            at += 8;
        }
        let index = (self.layout.auxv.iter()).position(|[key, _]| *key == u64::from(AT_ENTRY));
        let named_at = at + 16 * (index.ok_or_else(lost)? as u64 + 1);
        self.spawner.space.put(named_at, START_GATE)?;
        if self.layout.auxiliary(AT_BASE) == 0 {
            self.spawner.process.threads.current().position = Position::Original(START_GATE);
        }
        Ok((self.layout.auxiliary(AT_ENTRY), named_at))
    }

    fn link(&mut self) -> Result<&mut dyn Link> {
        self.spawner.space.platform.link().ok_or_else(lost)
    }

    fn tell(&mut self, kind: Kind, bytes: &[u8]) -> Result<()> {
        self.link()?.send(kind, bytes, true).map_err(|_| lost())
    }
}

#[cold]
fn lost() -> Error {
    Error::failed("stopped: the monitor is out of reach")
}
