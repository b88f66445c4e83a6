//! Following the calls that copy, mark and close descriptors. A host that was asked could lie.

use core::ops::RangeInclusive;

use abi::calls::{CLOSE_RANGE_CLOEXEC, Errno, Sysno as S};
use linux_raw_sys::{
    general::{F_DUPFD, F_DUPFD_CLOEXEC, F_GETFD, F_SETFD, FD_CLOEXEC, O_CLOEXEC},
    ioctl::{FIOCLEX, FIONCLEX},
};

use super::{Descriptor, Descriptors, Kind, Origin};
use crate::error::{Error, Result};

impl Descriptors {
    /// Notes what a call has done that gave `value`. With other threads, `is_alone` is false.
    #[inline(always)]
    pub fn follow(&mut self, call: S, args: &[u64; 6], value: u32, is_alone: bool) -> Result<()> {
        let [fd, second, third, ..] = args.map(|arg| arg as u32);
        match (call, second) {
            (S::dup, _) => self.copy_to_lowest(call, [fd, 0, value], false, is_alone)?,
            (S::fcntl, F_DUPFD | F_DUPFD_CLOEXEC) => {
                let closes_on_exec = second == F_DUPFD_CLOEXEC;
                self.copy_to_lowest(call, [fd, third, value], closes_on_exec, is_alone)?;
            }
            (S::dup2, _) => self.copy(fd, value, false),
            (S::dup3, _) => self.copy(fd, value, third & O_CLOEXEC != 0),
            (S::fcntl, F_SETFD) => self.mark(fd..=fd, third & FD_CLOEXEC != 0),
            (S::ioctl, FIOCLEX | FIONCLEX) => self.mark(fd..=fd, second == FIOCLEX),
            (S::close, _) => self.closed(fd..=fd),
            (S::close_range, last) if fd <= last => match third & CLOSE_RANGE_CLOEXEC {
                0 => self.closed(fd..=last),
                _ => self.mark(fd..=last, true),
            },
            (S::socket | S::accept | S::accept4, _) => self.set(value, Kind::Stream),
            (S::epoll_create | S::epoll_create1, _) => self.set(value, Kind::OwnEvents),
            (S::eventfd | S::eventfd2, _) => self.set(value, Kind::Counter),
            (S::semget | S::semctl | S::shmget, _) => {
                self.ipc.follow(call, [fd, second, third], value)
            }
            _ => {}
        }
        Ok(())
    }

    /// Programs redirect their output without a look at the result. A host that failed the copy
    /// of a descriptor would be sent what was meant for a private file or for the owner.
    pub fn follow_failure(&mut self, call: S, args: &[u64; 6], errno: Errno) -> Result<()> {
        let [fd, second, third, ..] = args.map(|arg| arg as u32);
        // Every limit on descriptors under which a program loads allows the standard ones.
        let has_place = || second < 3 || self.is_open(second);
        let cannot_fail = match (call, second) {
            (S::dup, _) | (S::fcntl, F_DUPFD | F_DUPFD_CLOEXEC) => errno == Errno::EBADF,
            (S::fcntl, F_GETFD | F_SETFD) => true,
            (S::dup2, _) => has_place(),
            (S::dup3, _) => has_place() && second != fd && third & !O_CLOEXEC == 0,
            _ => false,
        };
        if cannot_fail && self.is_secret(fd) {
            return Err(Error::malformed(call, "an error that the call cannot give"));
        }
        // Linux closes the descriptor even when it reports an error.
        if call == S::close {
            self.closed(fd..=fd);
        }
        Ok(())
    }

    /// A new descriptor, from the number `from` on, fills a closed standard stream.
    pub fn ensure_lowest(&self, call: S, from: u32, new: u32) -> Result<()> {
        match (from..new.min(3)).all(|fd| self.is_open(fd)) {
            true => Ok(()),
            false => Err(Error::malformed(
                call,
                "a descriptor that is not the lowest",
            )),
        }
    }

    fn is_secret(&self, fd: u32) -> bool {
        matches!(self.origin(fd as i32), Some(Origin::Private(_))) || self.output(fd).is_some()
    }

    fn copy_to_lowest(
        &mut self,
        call: S,
        [old, from, new]: [u32; 3],
        closes_on_exec: bool,
        is_alone: bool,
    ) -> Result<()> {
        // Another thread's call may have taken the lowest, and not have come back yet.
        if is_alone && self.is_secret(old) {
            self.ensure_lowest(call, from, new)?;
        }
        self.copy(old, new, closes_on_exec);
        Ok(())
    }

    fn copy(&mut self, old: u32, new: u32, closes_on_exec: bool) {
        if old != new {
            let original = self.open.get(&old).cloned().unwrap_or_default();
            self.closed(new..=new);
            *self.entry(new) = Descriptor {
                closes_on_exec,
                ..original
            };
        }
    }

    fn mark(&mut self, fds: RangeInclusive<u32>, closes_on_exec: bool) {
        (self.open.range_mut(fds)).for_each(|(_, own)| own.closes_on_exec = closes_on_exec);
    }
}
