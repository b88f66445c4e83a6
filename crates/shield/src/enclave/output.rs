//! An enclave's standard output and error, which go to its owner and not to the host.
//!
//! The host has descriptors in their places, so that it gives those numbers to no other file. The
//! shield follows their copies itself, since a host that was asked could lie.

use alloc::{vec, vec::Vec};
use core::ops::RangeInclusive;

use platform::{cpu::{RAX, RCX}, Platform};
use abi::{
    calls::{CLOSE_RANGE_CLOEXEC, Errno, Sysno},
    link::{Kind, MOST_MESSAGE},
};
use linux_raw_sys::{
    general::{F_DUPFD, F_DUPFD_CLOEXEC, F_GETFD, F_SETFD, FD_CLOEXEC, O_CLOEXEC, UIO_MAXIOV},
    ioctl::{FIOCLEX, FIONCLEX},
};

use crate::{error::{Error, Result, ensure, recover}, state::Shield, thread::Position};

#[derive(Clone, Default)]
pub struct Outputs(Vec<Output>);

#[derive(Clone, Copy)]
struct Output {
    fd: i32,
    is_errors: bool,
    closes_on_exec: bool,
}

impl Outputs {
    pub(super) fn standard() -> Self {
        Self::inherited(&[(1, false), (2, true)])
    }

    pub(super) fn inherited(outputs: &[(i32, bool)]) -> Self {
        let output = |&(fd, is_errors)| Output {
            fd,
            is_errors,
            closes_on_exec: false,
        };
        Self(outputs.iter().map(output).collect())
    }

    pub fn after_exec(&self) -> Vec<(i32, bool)> {
        let kept = self.0.iter().filter(|output| !output.closes_on_exec);
        kept.map(|output| (output.fd, output.is_errors)).collect()
    }

    pub(super) fn descriptors(&self) -> impl Iterator<Item = u32> {
        self.0.iter().map(|output| output.fd as u32)
    }

    /// Whether a call writes to one of them, or changes which they are.
    #[inline]
    pub(super) fn concerns(&self, call: Sysno, args: &[u64; 6]) -> bool {
        use Sysno as S;
        let has = |index: usize| self.find(args[index]).is_some();
        match call {
            S::write | S::writev | S::pwrite64 | S::pwritev | S::pwritev2 | S::vmsplice => has(0),
            S::sendto | S::sendmsg | S::sendmmsg | S::sendfile => has(0),
            S::close | S::dup | S::fcntl | S::ioctl => has(0),
            S::dup2 | S::dup3 => has(0) || has(1),
            S::tee => has(1),
            S::splice | S::copy_file_range => has(2),
            S::close_range => true,
            _ => false,
        }
    }

    #[inline]
    fn find(&self, fd: u64) -> Option<Output> {
        self.0.iter().find(|output| output.fd == fd as i32).copied()
    }

    /// Whether nothing in a call on one of them explains this error.
    fn cannot_fail(&self, call: Sysno, [a, b, c, ..]: [u64; 6], errno: Errno) -> bool {
        // Every limit on descriptors under which a program loads allows the standard ones.
        let is_standard = b as u32 <= 2;
        self.find(a).is_some()
            && match (call, b as u32) {
                (Sysno::dup, _) | (Sysno::fcntl, F_DUPFD | F_DUPFD_CLOEXEC) => {
                    errno == Errno::EBADF
                }
                (Sysno::fcntl, F_GETFD | F_SETFD) => true,
                (Sysno::dup2, _) => is_standard,
                (Sysno::dup3, to) => is_standard && to != a as u32 && c as u32 & !O_CLOEXEC == 0,
                _ => false,
            }
    }

    /// Notes what a call that gave `result` did.
    fn follow(&mut self, call: Sysno, [a, b, c, ..]: [u64; 6], result: u64) {
        let only = a as u32..=a as u32;
        match (call, b as u32) {
            (Sysno::dup, _) | (Sysno::fcntl, F_DUPFD) => self.copy(a, result, false),
            (Sysno::fcntl, F_DUPFD_CLOEXEC) => self.copy(a, result, true),
            (Sysno::dup2, _) => self.copy(a, b, false),
            (Sysno::dup3, _) => self.copy(a, b, c as u32 & O_CLOEXEC != 0),
            (Sysno::fcntl, F_SETFD) => self.mark(only, c as u32 & FD_CLOEXEC != 0),
            (Sysno::ioctl, command @ (FIOCLEX | FIONCLEX)) => self.mark(only, command == FIOCLEX),
            (Sysno::close_range, last) if c as u32 & CLOSE_RANGE_CLOEXEC != 0 => {
                self.mark(a as u32..=last, true)
            }
            (Sysno::close_range, last) => self.close(a as u32..=last),
            (Sysno::close, _) => self.close(only),
            _ => {}
        }
    }

    fn copy(&mut self, from: u64, to: u64, closes_on_exec: bool) {
        if from as i32 != to as i32 {
            let copy = self.find(from).map(|output| Output {
                fd: to as i32,
                closes_on_exec,
                ..output
            });
            self.close(to as u32..=to as u32);
            self.0.extend(copy);
        }
    }

    fn mark(&mut self, fds: RangeInclusive<u32>, closes_on_exec: bool) {
        let marked = (self.0.iter_mut()).filter(|output| fds.contains(&(output.fd as u32)));
        marked.for_each(|output| output.closes_on_exec = closes_on_exec);
    }

    fn close(&mut self, fds: RangeInclusive<u32>) {
        self.0.retain(|output| !fds.contains(&(output.fd as u32)));
    }
}

impl<P: Platform> Shield<P> {
    /// Serves a call that [concerns](Outputs::concerns) an output.
    #[inline(never)]
    pub(super) fn output_call(&mut self, call: Sysno, args: [u64; 6]) -> Result<()> {
        use Sysno as S;
        let result = match call {
            S::write => self.write_output(args[0], &[[args[1], args[2]]]),
            S::writev => self
                .parts(args[1], args[2])
                .and_then(|parts| self.write_output(args[0], &parts)),
            S::pwrite64 | S::pwritev | S::pwritev2 => Err(Errno::ESPIPE.into()),
            S::sendto | S::sendmsg | S::sendmmsg => Err(Errno::ENOTSOCK.into()),
            // Programs then copy the bytes themselves.
            S::sendfile | S::splice | S::tee | S::vmsplice | S::copy_file_range => {
                Err(Errno::EINVAL.into())
            }
            _ => return self.follow_descriptors(call, args),
        };
        let result = recover(result)?;
        self.task.thread().finish(result);
        Ok(())
    }

    fn follow_descriptors(&mut self, call: Sysno, args: [u64; 6]) -> Result<()> {
        let again = Position::Original(self.task.thread().cpu.gpr[RCX].wrapping_sub(2));
        self.ordinary_call()?;
        let thread = self.task.thread();
        if !thread.is_runnable() || thread.interrupted || thread.position == again {
            return Ok(());
        }
        let result = thread.cpu.gpr[RAX];
        match Errno::from_ret(result as usize) {
            Ok(_) => self.task.outputs.follow(call, args, result),
            // A shell that believed this would go on with the host's file as its output.
            Err(errno) if self.task.outputs.cannot_fail(call, args, errno) => {
                return Err(Error::malformed(call, "an error that the call cannot give"));
            }
            // Linux closes the descriptor even when it reports an error.
            Err(_) if call == Sysno::close => self.task.outputs.follow(call, args, result),
            Err(_) => {}
        }
        Ok(())
    }

    fn parts(&mut self, array: u64, count: u64) -> Result<Vec<[u64; 2]>> {
        ensure(count <= UIO_MAXIOV.into(), Errno::EINVAL)?;
        (0..count)
            .map(|index| self.space.get(array.saturating_add(16 * index)))
            .collect()
    }

    fn write_output(&mut self, fd: u64, parts: &[[u64; 2]]) -> Result<u64> {
        let output = self.task.outputs.find(fd).ok_or(Errno::EBADF)?;
        let kind = if output.is_errors {
            Kind::Stderr
        } else {
            Kind::Stdout
        };
        let mut written = 0;
        for &[address, length] in parts {
            for offset in (0..length).step_by(MOST_MESSAGE) {
                let mut bytes = vec![0; MOST_MESSAGE.min((length - offset) as usize)];
                if let Err(errno) = recover(self.space.read(address + offset, &mut bytes))? {
                    return ensure(written > 0, errno).map(|()| written);
                }
                self.tell(kind, &bytes)?;
                written += bytes.len() as u64;
            }
        }
        Ok(written)
    }
}
