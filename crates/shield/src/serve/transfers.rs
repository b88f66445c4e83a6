//! Calls with which Linux would reach into the program's own pages. They copy instead.

use alloc::{vec, vec::Vec};

use abi::{
    calls::{Errno, Sysno as S},
    layout::PAGE_SIZE,
};
use linux_raw_sys::general::*;
use platform::{MOST_TRANSFER, Platform};

use super::Progress;
use crate::{
    error::{Result, ensure, recover},
    memory::{Space, read_vectors},
    own::{self, file},
    send::Sender,
    step::Step,
    threads::Scheduler,
};

/// The parts of an `iovec` array that are not empty, the first one last.
fn parts<P: Platform>(space: &mut Space<P>, address: u64, count: u64) -> Result<Vec<[u64; 2]>> {
    let mut parts = read_vectors(space, address, count)?;
    parts.retain(|&[_, length]| length != 0);
    parts.reverse();
    Ok(parts)
}

/// A pipe would keep the pages of the request, and show what later calls put there.
pub fn vmsplice<P: Platform>(
    s: &mut Sender<P>,
    progress: &mut Progress,
    [fd, list, count, flags, ..]: [u64; 6],
) -> Result<Step> {
    const KNOWN: u32 = SPLICE_F_MOVE | SPLICE_F_NONBLOCK | SPLICE_F_MORE | SPLICE_F_GIFT;
    ensure(flags as u32 & !KNOWN == 0, Errno::EINVAL)?;
    let Some((made, _, reply)) = progress.made else {
        return Ok(Step::Forward(S::fcntl, [fd, F_GETFL.into(), 0, 0, 0, 0]));
    };
    let value = match reply {
        // Some pipes do not know `RWF_NOWAIT`.
        Err(Errno::EAGAIN | Errno::EOPNOTSUPP) => 0,
        Ok(moved) if made != S::fcntl => return Ok(Step::Return(moved)),
        reply => reply?,
    };
    let Some([first, length]) = parts(s.space, list, count & 0xffff_ffff)?.pop() else {
        return Ok(Step::Return(0));
    };
    if made == S::fcntl {
        let mode = file::status(&mut s.space.platform, fd as i32)?.mode;
        ensure(mode & S_IFMT == S_IFIFO, Errno::EBADF)?;
        let writes = value as u32 & O_ACCMODE != O_RDONLY;
        // On Linux 6.12, a `write` that faults leaves an empty buffer in the pipe.
        if writes
            && let Err(fault) = s.space.get::<u8>(first)
            && file::is_ready(&mut s.space.platform, fd as i32, POLLOUT)?
        {
            return Err(fault);
        }
        let number = if writes { S::pwritev2 } else { S::preadv2 };
        return Ok(Step::Forward(
            number,
            [fd, list, count, u64::MAX, 0, RWF_NOWAIT.into()],
        ));
    }
    let writes = made == S::pwritev2;
    if flags as u32 & SPLICE_F_NONBLOCK != 0 {
        let events = if writes { POLLOUT } else { POLLIN };
        let is_ready = file::is_ready(&mut s.space.platform, fd as i32, events)?;
        ensure(is_ready, Errno::EAGAIN)?;
    }
    // It waits only for some room, where a longer `write` would wait for all.
    match writes {
        true => Ok(progress.end_with(S::write, [fd, first, length.min(PAGE_SIZE), 0, 0, 0])),
        false => Ok(progress.end_with(S::readv, [fd, list, count, 0, 0, 0])),
    }
}

/// `process_vm_readv` and `process_vm_writev`.
pub fn between<P: Platform>(s: &mut Scheduler<P>, number: S, args: [u64; 6]) -> Result<u64> {
    let [task, local, local_count, remote, remote_count, flags] = args;
    ensure(flags == 0, Errno::EINVAL)?;
    let local = parts(s.space, local, local_count & 0xffff_ffff)?;
    let remote = parts(
        s.space,
        remote,
        if local.is_empty() { 0 } else { remote_count },
    )?;
    let identity = &s.threads.identity;
    if !remote.is_empty() && identity.id_on_linux(task as u32) != identity.pid {
        ensure(task as i32 > 0, Errno::ESRCH)?;
        own::simple(&mut s.space.platform, S::getpgid, [task])?;
        return Err(Errno::EPERM.into());
    }
    let (mut sources, mut targets) = match number {
        S::process_vm_readv => (remote, local),
        _ => (local, remote),
    };
    let (mut done, mut page) = (0, vec![0; PAGE_SIZE as usize]);
    while done < MOST_TRANSFER
        && let (Some(from), Some(to)) = (sources.last_mut(), targets.last_mut())
    {
        let within_page = |[address, length]: [u64; 2]| length.min(PAGE_SIZE - address % PAGE_SIZE);
        let length = within_page(*from).min(within_page(*to));
        let bytes = &mut page[..length as usize];
        let copied = (s.space.read(from[0], bytes)).and_then(|()| s.space.write(to[0], bytes));
        if let Err(errno) = recover(copied)? {
            return ensure(done > 0, errno).map(|()| done);
        }
        for part in [from, to] {
            *part = [part[0] + length, part[1] - length];
        }
        sources.pop_if(|part| part[1] == 0);
        targets.pop_if(|part| part[1] == 0);
        done += length;
    }
    Ok(done)
}
