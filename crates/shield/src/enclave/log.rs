//! Handing a call to the log before it is made.

use alloc::{vec, vec::Vec};

use abi::{
    calls::{self, Arg, Sysno},
    layout::PAGE_SIZE,
    link::{
        Kind, MOST_MESSAGE, Unsent,
        record::{self, Caller, Detail},
    },
    manifest::{self, WhenFull},
    status,
};
use linux_raw_sys::{
    general::{F_DUPFD, F_DUPFD_CLOEXEC},
    ioctl::FICLONE,
};
use platform::Platform;
use space::Placement;

use super::{Agent, lost};
use crate::error::{Error, Result, recover};

/// The size of `sockaddr_storage`.
const MOST_ADDRESS: usize = 128;
/// A record's limit leaves room for this: a detail's head, and a last [`Detail::Incomplete`].
const SPARE: usize = 6;

pub struct Logging {
    /// By number, for the calls that are logged.
    shapes: Vec<Option<Shape>>,
    when_full: WhenFull,
    /// Of one record. A larger one than the log could wait for ever.
    limit: usize,
    record: Vec<u8>,
}

/// What of a call goes into its record.
#[derive(Clone, Copy)]
struct Shape {
    arguments: u8,
    /// A bit for each argument that is a string.
    texts: u8,
}

impl Logging {
    pub fn new(log: &manifest::Log) -> Self {
        let mut shapes = vec![None; Sysno::table_size()];
        for call in log
            .calls
            .iter()
            .filter_map(|&number| Sysno::new(number as usize))
        {
            shapes[call as usize] = Some(Shape::of(call));
        }
        Self {
            shapes,
            when_full: log.when_full,
            limit: MOST_MESSAGE.min(log.size as usize / 2),
            record: Vec::new(),
        }
    }

    /// A command that does the job of a logged call is logged too.
    #[inline]
    fn shape(&self, call: Sysno, command: u64) -> Option<Shape> {
        let of = |call: Sysno| *self.shapes.get(call as usize)?;
        let twin = match (call, command as u32) {
            (Sysno::fcntl, F_DUPFD | F_DUPFD_CLOEXEC) => Sysno::dup,
            (Sysno::ioctl, FICLONE) => Sysno::copy_file_range,
            _ => return of(call),
        };
        of(call).or(of(twin).and(Some(Shape::COMMAND)))
    }
}

impl Shape {
    const COMMAND: Self = Self {
        arguments: 3,
        texts: 0,
    };

    fn of(call: Sysno) -> Self {
        use Sysno as S;
        let (arguments, texts) = match (call, calls::entries(call)) {
            (S::fork | S::vfork | S::pause, _) => (0, 0),
            (S::exit | S::exit_group | S::brk, _) => (1, 0),
            (S::clone3 | S::munmap, _) => (2, 0),
            (S::mprotect | S::shmat | S::io_submit, _) => (3, 0),
            (S::pkey_mprotect | S::sendmmsg | S::vmsplice, _) => (4, 0),
            (S::clone | S::mremap | S::recvmmsg, _) => (5, 0),
            (S::execve, _) => (3, 1),
            (S::execveat, _) => (5, 2),
            (_, [only]) => {
                let is_text = |arg: &Arg| u8::from(matches!(arg, Arg::Path | Arg::Text));
                let texts = only
                    .args
                    .iter()
                    .rfold(0, |bits, arg| bits << 1 | is_text(arg));
                (only.args.len() as u8, texts)
            }
            _ => (6, 0),
        };
        Self { arguments, texts }
    }
}

impl<P: Platform> Agent<'_, P> {
    #[inline]
    pub fn log_call(&mut self, call: Sysno, args: &[u64; 6]) -> Result<()> {
        let Some(shape) = self.enclave.logging.shape(call, args[1]) else {
            return Ok(());
        };
        self.begin_record(call as u16, &args[..shape.arguments.into()]);
        if shape.texts != 0 {
            for index in (0..6).filter(|index| shape.texts >> index & 1 != 0) {
                self.add_string(args[index])?;
            }
        }
        match call {
            Sysno::bind | Sysno::connect => self.add_address(args[1], args[2])?,
            Sysno::sendto => self.add_address(args[4], args[5])?,
            Sysno::sendmsg | Sysno::sendmmsg => {
                self.keep_still();
                if let Ok([name, length]) = recover(self.spawner.space.get::<[u64; 2]>(args[1]))? {
                    self.add_address(name, length)?;
                }
                if call == Sysno::sendmmsg && args[2] > 1 || self.may_change(args[1], 16) {
                    self.add_text(None)?;
                }
            }
            Sysno::execve => self.add_strings(args[1])?,
            Sysno::execveat => self.add_strings(args[2])?,
            _ => {}
        }
        self.send_record()
    }

    pub(super) fn log_entry(&mut self, name: &str, length: usize) -> Result<()> {
        self.begin_record(record::ENTER, &[length as u64]);
        self.add_text(Some(name.as_bytes()))?;
        self.send_record()
    }

    #[inline]
    fn begin_record(&mut self, number: u16, args: &[u64]) {
        let caller = Caller {
            pid: self.spawner.process.threads.identity.pid,
            tid: self.spawner.process.threads.current().id,
        };
        record::begin(&mut self.enclave.logging.record, number, caller, args);
    }

    /// Says whether all of it went in.
    fn add_text(&mut self, text: Option<&[u8]>) -> Result<bool> {
        let Logging { record, limit, .. } = &mut self.enclave.logging;
        let Some(room) = limit.checked_sub(record.len() + SPARE) else {
            if record.len() + SPARE / 2 <= *limit {
                record::add(record, Detail::Incomplete);
            }
            return Ok(false);
        };
        if let Some(text) = text {
            record::add(record, Detail::Text(&text[..room.min(text.len())]));
        }
        let is_whole = text.is_some_and(|text| text.len() <= room);
        if !is_whole {
            record::add(record, Detail::Incomplete);
        }
        Ok(is_whole)
    }

    fn add_string(&mut self, address: u64) -> Result<bool> {
        self.keep_still();
        let text = recover(self.spawner.space.string(address, MOST_MESSAGE))?;
        let is_whole = self.add_text(text.as_deref().ok())?;
        if is_whole && self.may_change(address, text.map_or(0, |text| text.len() + 1)) {
            return self.add_text(None);
        }
        Ok(is_whole)
    }

    /// Or another thread could change what the record says before the call has its own copy.
    fn keep_still(&mut self) {
        self.spawner.space.platform.halt_others();
    }

    /// Another process could change such bytes between the record and the call.
    fn may_change(&self, address: u64, length: usize) -> bool {
        let last = address.saturating_add(length.saturating_sub(1) as u64);
        let places = (address..last).step_by(PAGE_SIZE as usize).chain([last]);
        (places.filter_map(|at| self.spawner.space.area(at)))
            .any(|area| area.placement == Placement::Shared)
    }

    fn add_strings(&mut self, mut array: u64) -> Result<()> {
        self.keep_still();
        while let Ok(Some(address @ 1..)) =
            recover(self.spawner.space.get_unless_null::<u64>(array))?
            && self.add_string(address)?
        {
            if self.may_change(array, 16) {
                return self.add_text(None).map(drop);
            }
            array += 8;
        }
        Ok(())
    }

    fn add_address(&mut self, address: u64, length: u64) -> Result<()> {
        if address != 0 {
            self.keep_still();
            let bytes = &mut [0; MOST_ADDRESS][..MOST_ADDRESS.min(length as u32 as usize)];
            let detail = match recover(self.spawner.space.read(address, bytes))? {
                Ok(()) => Detail::Address(bytes),
                Err(_) => Detail::Incomplete,
            };
            record::add(&mut self.enclave.logging.record, detail);
            if self.may_change(address, bytes.len()) {
                self.add_text(None)?;
            }
        }
        Ok(())
    }

    #[inline]
    fn send_record(&mut self) -> Result<()> {
        let (enclave, link) = (
            &self.enclave,
            self.spawner.space.platform.link().ok_or_else(lost)?,
        );
        let Logging {
            record, when_full, ..
        } = &enclave.logging;
        // Nobody could trim the log of a template.
        let patient = *when_full == WhenFull::Block && !enclave.is_template;
        match link.send(Kind::Record, record, patient) {
            Ok(()) => Ok(()),
            Err(Unsent::Closed) => Err(lost()),
            Err(Unsent::Full) => {
                _ = link.send(Kind::LogFull, &[], false);
                Err(Error::exit(platform::Exit::Status(status::LOG_FULL)))
            }
        }
    }
}
