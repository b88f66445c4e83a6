//! A program that runs for a monitor: its secrets come in, and its log and output go out.

mod fork;
mod log;
mod orders;
mod output;
mod symbols;

use alloc::{boxed::Box, collections::BTreeMap, format, string::String, vec::Vec};
use core::ops::Range;

use platform::{cpu::{RAX, RSP}, Platform};
use abi::{
    calls::{Errno, Sysno},
    launch::Program,
    link::{Kind, Secret, Unsent, Welcome},
};
use linux_raw_sys::auxvec::{AT_BASE, AT_ENTRY};
use log::Logging;
use orders::Entered;
pub use output::Outputs;

use crate::{error::{Error, Result, describe, recover}, private::Keeper, state::Shield, thread::Position};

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

impl<P: Platform> Shield<P> {
    /// Takes what the monitor has for the program, if there is a monitor.
    pub fn join_monitor(&mut self) -> Result<()> {
        let Some(link) = self.space.platform.link() else {
            return Ok(());
        };
        let manifest = self.launch.manifest.as_ref().ok_or_else(lost)?;
        let mut enclave = Enclave {
            logging: Logging::new(&manifest.log),
            is_template: false,
            forks_key: None,
            start: None,
            listens: false,
            entry_points: BTreeMap::new(),
            buffer: 0..0,
            entered: None,
        };
        if let Program::Executed(handover) = &self.launch.program {
            self.task.outputs = Outputs::inherited(&handover.outputs);
        } else {
            let welcome: Welcome = postcard::from_bytes(&link.welcome()).map_err(|_| lost())?;
            self.task.outputs = Outputs::standard();
            for secret in &welcome.secrets {
                self.give_secret(secret)?;
            }
            // A sealed folder serves one enclave at a time, and a template is none.
            match welcome.sealing_key {
                Some(key) if !welcome.is_template => {
                    self.give_sealing_key(key, &Keeper::Monitor(welcome.lease))?;
                }
                key => enclave.forks_key = key,
            }
            enclave.is_template = welcome.is_template;
            enclave.start = Some(self.divert_start()?);
        }
        // Whatever the host says of them, it must not give their numbers to other files.
        for fd in self.task.outputs.descriptors() {
            self.task.known.replaced(fd);
        }
        self.enclave = Some(Box::new(enclave));
        Ok(())
    }

    /// Serves the call that the current thread made, once the log has it.
    pub fn enclave_call(&mut self) -> Result<()> {
        let cpu = &self.task.thread().cpu;
        let (number, args) = (
            Sysno::new(cpu.gpr[RAX] as u32 as usize),
            cpu.syscall_arguments(),
        );
        if let Some(number) = number {
            if let Some(order) = self.take_fork_order(number, &args) {
                return self.fork_within_libc(order);
            }
            self.log_call(number, &args)?;
            if number == Sysno::pause && self.takes_orders() {
                return self.await_order();
            }
            if self.task.outputs.concerns(number, &args) {
                return self.output_call(number, args);
            }
            if number == Sysno::prlimit64 && self.limits_another_process(args) {
                self.task.thread().finish(Err(Errno::EPERM));
                return Ok(());
            }
        }
        self.ordinary_call()
    }

    /// Linux allows that among a user's processes, and a limit on CPU time would end the monitor.
    fn limits_another_process(&self, [task, _, new_limit, ..]: [u64; 6]) -> bool {
        let identity = &self.task.identity;
        new_limit != 0 && ![0, identity.pid].contains(&identity.task_on_host(task as u32))
    }

    /// Acts on a jump to where there is no code, and says if it was to a gate.
    pub fn passes_gate(&mut self, address: u64) -> Result<bool> {
        let Some(enclave) = &mut self.enclave else {
            return Ok(false);
        };
        let thread = self.task.thread().id;
        if let Some((entry, named_at)) = enclave.start.take_if(|_| address == START_GATE) {
            self.task.thread().position = Position::Original(entry);
            self.space.put(named_at, entry)?;
            if self.task.is_first {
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
        recover(self.give_private_file(path.as_bytes(), contents))?.map_err(|errno| {
            let why = format!("cannot make the secret {path}: {}", describe(errno));
            Error::failed(why)
        })
    }

    /// Has the program come to the shield once its libraries are loaded. Gives [`Enclave::start`].
    fn divert_start(&mut self) -> Result<(u64, u64)> {
        let mut at = self.task.thread().cpu.gpr[RSP];
        at += 8 * (self.space.get::<u64>(at)? + 2);
        while self.space.get::<u64>(at)? != 0 {
            at += 8;
        }
        let index = (self.auxv.iter()).position(|[key, _]| *key == u64::from(AT_ENTRY));
        let named_at = at + 16 * (index.ok_or_else(lost)? as u64 + 1);
        self.space.put(named_at, START_GATE)?;
        if self.auxiliary(AT_BASE) == 0 {
            self.task.thread().position = Position::Original(START_GATE);
        }
        Ok((self.auxiliary(AT_ENTRY), named_at))
    }

    fn auxiliary(&self, wanted: u32) -> u64 {
        let pair = self.auxv.iter().find(|[key, _]| *key == u64::from(wanted));
        pair.map_or(0, |[_, value]| *value)
    }

    fn enclave(&mut self) -> Result<&mut Enclave> {
        self.enclave.as_deref_mut().ok_or_else(lost)
    }

    fn link(&mut self) -> Result<&mut dyn Link> {
        self.space.platform.link().ok_or_else(lost)
    }

    fn tell(&mut self, kind: Kind, bytes: &[u8]) -> Result<()> {
        self.link()?.send(kind, bytes, true).map_err(|_| lost())
    }
}

#[cold]
fn lost() -> Error {
    Error::failed("stopped: the monitor is out of reach")
}
