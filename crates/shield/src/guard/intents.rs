//! What the guard does once a call has come back.

use alloc::vec::Vec;

use abi::{calls::Sysno as S, inherited::Location, path};
use linux_raw_sys::{
    general::*,
    ioctl::{FIOCLEX, FIONCLEX},
};
use platform::Platform;

use super::{Checker, lifecycle::linux_directory};
use crate::{
    descriptors::Origin,
    error::{Result, recover},
    forward::Staged,
    private::{Lock, Volume},
};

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

impl<P: Platform> Checker<'_, P> {
    pub(super) fn intend(&mut self, intent: Intent) {
        let thread = self.thread();
        self.guard.intents.insert(thread, intent);
    }

    /// Takes on a descriptor that Linux gave the runtime for the program.
    pub(super) fn adopt(&mut self, fd: i32, origin: Origin, flags: u32) -> Result<u64> {
        self.descriptors.opened(S::open, fd as u64)?;
        // Another thread's call may have taken the lowest, and not have come back yet.
        if self.threads.list.len() == 1 {
            self.descriptors.ensure_lowest(S::open, 0, fd as u32)?;
        }
        self.track(fd, origin, flags & O_CLOEXEC != 0);
        Ok(fd as u64)
    }

    pub(super) fn track(&mut self, fd: i32, origin: Origin, closes_on_exec: bool) {
        let own = self.descriptors.entry(fd as u32);
        (own.origin, own.closes_on_exec) = (Some(origin), closes_on_exec);
    }

    /// Lets go of the private files whose descriptors were closed.
    pub fn release_files(&mut self) -> Result<()> {
        for (handle, is_last) in core::mem::take(&mut self.descriptors.released) {
            let close = |volume: &mut Volume<P>| volume.closed(handle, is_last);
            // The descriptor is gone whatever happens.
            _ = recover(self.files.with(self.space, handle.inode.volume, close))?;
        }
        Ok(())
    }

    /// Sees the checked reply to a call of `thread`.
    #[inline(never)]
    pub fn follow_reply(
        &mut self,
        thread: u32,
        staged: &Staged,
        reply: Result<u64>,
    ) -> Result<u64> {
        let intent = self.guard.intents.remove(&thread);
        let value = reply?;
        if staged.call.number == S::umask {
            self.guard.umask = staged.args[0] as u32 & 0o777;
        }
        intent.map_or(Ok(()), |intent| self.fulfil(intent, value))?;
        Ok(value)
    }

    fn fulfil(&mut self, intent: Intent, value: u64) -> Result<()> {
        match intent {
            Intent::Open(path, closes) => self.track(value as i32, Origin::Host(path), closes),
            Intent::Enter(path) if self.guard.confines() => {
                self.guard.directory = Location::Host(path);
            }
            Intent::Enter(path) => {
                let real = recover(linux_directory(&mut self.space.platform))?;
                self.guard.directory = Location::Host(real.unwrap_or(path));
            }
            Intent::Rename((from, to), exchanged) => self.renamed(&from, &to, exchanged),
            Intent::Correct(address, word) => self.space.put(address, word)?,
            Intent::Lock(_) => {}
        }
        Ok(())
    }

    fn renamed(&mut self, from: &[u8], to: &[u8], exchanged: bool) {
        let directory = match &mut self.guard.directory {
            Location::Host(path) => Some(path),
            Location::Private(_) => None,
        };
        for path in self.descriptors.paths().chain(directory) {
            let moved = |from, to| Some(path::resolve(to, path::within(from, path)?));
            if let Some(new) = moved(from, to).or_else(|| moved(to, from).filter(|_| exchanged)) {
                *path = new;
            }
        }
    }
}
