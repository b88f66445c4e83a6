//! Keeping track of what each descriptor was opened on, as the host's replies come in.

use alloc::{rc::Rc, vec::Vec};
use core::ops::RangeInclusive;

use platform::{Platform};
use abi::{
    calls::{CLOSE_RANGE_CLOEXEC, Errno, Sysno as S},
    inherited::{Handle, Location},
    path,
};
use linux_raw_sys::{
    general::*,
    ioctl::{FIOCLEX, FIONCLEX},
};

use super::{lifecycle::host_directory, pinned::OpenPinned};
use crate::{error::{Error, Result, recover}, forward::Staged, private::Lock, state::Shield};

#[derive(Clone)]
pub struct Descriptor {
    pub kind: Kind,
    pub closes_on_exec: bool,
}

#[derive(Clone)]
pub enum Kind {
    Host(Vec<u8>),
    Pinned(Rc<OpenPinned>),
    Private(Handle),
}

/// What to do about a call as it is staged, or once it has succeeded.
#[derive(Clone)]
pub enum Intent {
    /// With whether the descriptor closes at an `execve`.
    Open(Vec<u8>, bool),
    Enter(Vec<u8>),
    /// With whether the two are exchanged.
    Rename((Vec<u8>, Vec<u8>), bool),
    /// An address, and the word that belongs there whatever the host says.
    Correct(u64, u64),
    /// The argument of an `fcntl`.
    Lock(Lock),
}

/// Whether a call is about the descriptor, and not about its file.
pub fn leaves_contents_alone(number: S, args: &[u64; 6]) -> bool {
    match (number, args[1] as u32) {
        (S::close | S::dup | S::dup2 | S::dup3 | S::epoll_ctl, _) => true,
        (S::fcntl, command) => matches!(command, F_DUPFD | F_DUPFD_CLOEXEC | F_GETFD | F_SETFD),
        (S::ioctl, command) => matches!(command, FIOCLEX | FIONCLEX),
        _ => false,
    }
}

impl<P: Platform> Shield<P> {
    pub(super) fn intend(&mut self, intent: Intent) {
        let thread = self.task.thread().id;
        self.task.guard.intents.insert(thread, intent);
    }

    /// Takes on a descriptor that the host gave the runtime for the program.
    pub(super) fn adopt(&mut self, fd: i32, kind: Kind, flags: u32) -> Result<u64> {
        self.task.known.opened(S::open, fd as u64)?;
        self.ensure_lowest(S::open, 0, fd as u64)?;
        let closes_on_exec = flags & O_CLOEXEC != 0;
        self.track(fd, Some(kind), closes_on_exec)?;
        Ok(fd as u64)
    }

    /// Sees the checked reply to a call of the thread at `index`.
    #[inline(never)]
    pub fn guarded_reply(
        &mut self,
        index: usize,
        staged: &Staged,
        reply: Result<u64>,
    ) -> Result<u64> {
        let intent = self.task.guard.intents.remove(&self.task.threads[index].id);
        let reply = recover(reply)?;
        let (fd, [_, second, third, ..]) = (staged.args[0] as i32, staged.args.map(|a| a as u32));
        if staged.call.number == S::close {
            self.track(fd, None, false)?;
        }
        if let Some(Kind::Private(_)) = self.task.guard.kind(fd) {
            self.check_copy(staged, reply)?;
        }
        let value = reply?;
        let copy = |shield: &mut Self, closes_on_exec| match value as i32 {
            new if new == fd => Ok(()),
            new => shield.track(new, shield.task.guard.kind(fd).cloned(), closes_on_exec),
        };
        match (staged.call.number, second) {
            (S::dup | S::dup2, _) | (S::fcntl, F_DUPFD) => copy(self, false)?,
            (S::dup3, _) => copy(self, third & O_CLOEXEC != 0)?,
            (S::fcntl, F_DUPFD_CLOEXEC) => copy(self, true)?,
            (S::fcntl, F_SETFD) => self.mark(fd..=fd, third & FD_CLOEXEC != 0),
            (S::ioctl, FIOCLEX | FIONCLEX) => self.mark(fd..=fd, second == FIOCLEX),
            (S::close_range, _) if fd >= 0 => {
                let range = fd..=second.min(i32::MAX as u32) as i32;
                self.close_all(range, third & CLOSE_RANGE_CLOEXEC != 0)?;
            }
            (S::umask, _) => self.task.guard.umask = fd as u32 & 0o777,
            _ => intent.map_or(Ok(()), |intent| self.fulfil(intent, value))?,
        }
        Ok(value)
    }

    /// Programs redirect their output without a look at the result. A host that failed or misplaced
    /// the copy of a private descriptor would be sent what was meant for the file.
    fn check_copy(&self, staged: &Staged, reply: core::result::Result<u64, Errno>) -> Result<()> {
        let (number, [from, second, third, ..]) =
            (staged.call.number, staged.args.map(|a| a as u32));
        let can_be_replaced = second < 3 || self.task.known.is_open(second);
        let is_valid = number == S::dup2 || from != second && third & !O_CLOEXEC == 0;
        match (number, second, reply) {
            (S::dup2 | S::dup3, _, Err(_)) if can_be_replaced && is_valid => {
                Err(Error::malformed(number, "an error that it cannot have"))
            }
            (S::dup, _, Ok(new)) => self.ensure_lowest(number, 0, new),
            (S::fcntl, F_DUPFD | F_DUPFD_CLOEXEC, Ok(new)) => {
                self.ensure_lowest(number, third, new)
            }
            _ => Ok(()),
        }
    }

    /// A new descriptor fills a closed standard stream, unless another thread's call has.
    fn ensure_lowest(&self, number: S, from: u32, new: u64) -> Result<()> {
        let skipped = (from..new.min(3) as u32).any(|fd| !self.task.known.is_open(fd));
        if skipped && self.task.threads.len() == 1 {
            return Err(Error::malformed(
                number,
                "a descriptor that is not the lowest",
            ));
        }
        Ok(())
    }

    fn fulfil(&mut self, intent: Intent, value: u64) -> Result<()> {
        match intent {
            Intent::Open(path, closes) => {
                self.track(value as i32, Some(Kind::Host(path)), closes)?
            }
            Intent::Enter(path) if self.task.guard.confines() => {
                self.task.guard.directory = Location::Host(path);
            }
            Intent::Enter(path) => {
                let real = recover(host_directory(&mut self.space.platform))?;
                self.task.guard.directory = Location::Host(real.unwrap_or(path));
            }
            Intent::Rename((from, to), exchanged) => self.renamed(&from, &to, exchanged),
            Intent::Correct(address, word) => self.space.put(address, word)?,
            Intent::Lock(_) => {}
        }
        Ok(())
    }

    /// Notes that `fd` now stands for `kind`, and lets go of what it stood for.
    fn track(&mut self, fd: i32, kind: Option<Kind>, closes_on_exec: bool) -> Result<()> {
        let table = &mut self.task.guard.descriptors;
        let new = kind.map(|kind| Descriptor {
            kind,
            closes_on_exec,
        });
        let old = match new {
            Some(new) => table.insert(fd, new),
            None => table.remove(&fd),
        };
        if let Some(Kind::Private(handle)) = old.map(|old| old.kind) {
            let is_same = |own: &Descriptor| matches!(own.kind, Kind::Private(h) if h == handle);
            let is_last = !table.values().any(is_same);
            let closed = self
                .files
                .with(&mut self.space, handle.inode.volume, |volume| {
                    volume.closed(handle, is_last)
                });
            // The descriptor is gone whatever happens.
            _ = recover(closed)?;
        }
        Ok(())
    }

    fn mark(&mut self, fds: RangeInclusive<i32>, closes_on_exec: bool) {
        for (_, own) in self.task.guard.descriptors.range_mut(fds) {
            own.closes_on_exec = closes_on_exec;
        }
    }

    fn close_all(&mut self, fds: RangeInclusive<i32>, only_on_exec: bool) -> Result<()> {
        self.mark(fds.clone(), true);
        while !only_on_exec
            && let Some((&fd, _)) = self.task.guard.descriptors.range(fds.clone()).next()
        {
            self.track(fd, None, false)?;
        }
        Ok(())
    }

    fn renamed(&mut self, from: &[u8], to: &[u8], exchanged: bool) {
        let guard = &mut self.task.guard;
        let opened = guard.descriptors.values_mut().map(|own| &mut own.kind);
        let opened = opened.filter_map(|kind| match kind {
            Kind::Host(path) => Some(path),
            _ => None,
        });
        let directory = match &mut guard.directory {
            Location::Host(path) => Some(path),
            Location::Private(_) => None,
        };
        for path in opened.chain(directory) {
            let moved = |from, to| Some(path::resolve(to, path::within(from, path)?));
            if let Some(new) = moved(from, to).or_else(|| moved(to, from).filter(|_| exchanged)) {
                *path = new;
            }
        }
    }
}
