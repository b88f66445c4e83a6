//! Calls with which Linux would reach into the program's own pages. They copy instead.

use alloc::{vec, vec::Vec};

use abi::{
    calls::{Errno, Sysno as S},
    layout::PAGE_SIZE,
};
use linux_raw_sys::general::*;
use platform::{MOST_TRANSFER, Platform};
use zerocopy::IntoBytes;

use super::Caller;
use crate::{
    error::{Result, ensure, recover},
    memory::Space,
    own::{self, Own, file},
    step::Step,
    threads::Scheduler,
};

/// The parts of an `iovec` array that are not empty, the first one last.
fn parts<P: Platform>(space: &mut Space<P>, address: u64, count: u64) -> Result<Vec<[u64; 2]>> {
    ensure(count <= UIO_MAXIOV.into(), Errno::EINVAL)?;
    let mut parts = vec![[0_u64; 2]; count as usize];
    space.read(address, parts.as_mut_bytes())?;
    ensure(
        parts.iter().all(|&[_, length]| length as i64 >= 0),
        Errno::EINVAL,
    )?;
    parts.retain(|&[_, length]| length != 0);
    parts.reverse();
    Ok(parts)
}

/// A pipe would keep the pages of the request, and show what later calls put there.
pub fn vmsplice<P: Platform>(
    s: &mut impl Caller<P>,
    [fd, list, count, flags, ..]: [u64; 6],
) -> Result<Step> {
    const KNOWN: u32 = SPLICE_F_MOVE | SPLICE_F_NONBLOCK | SPLICE_F_MORE | SPLICE_F_GIFT;
    ensure(flags as u32 & !KNOWN == 0, Errno::EINVAL)?;
    let writes = s.make(S::fcntl, [fd, F_GETFL.into(), 0, 0, 0, 0])? as u32 & O_ACCMODE != O_RDONLY;
    let space = s.sender().space;
    let Some([first, length]) = parts(space, list, count)?.pop() else {
        return Ok(Step::Return(0));
    };
    let mode = file::status(&mut space.platform, fd as i32)?.mode;
    ensure(mode & S_IFMT == S_IFIFO, Errno::EBADF)?;

    let number = if writes { S::pwritev2 } else { S::preadv2 };
    match recover(s.make(number, [fd, list, count, u64::MAX, 0, RWF_NOWAIT.into()]))? {
        // Some pipes do not know that flag.
        Err(Errno::EAGAIN | Errno::EOPNOTSUPP) => {}
        moved => return Ok(Step::Return(moved?)),
    }
    if flags as u32 & SPLICE_F_NONBLOCK != 0 {
        let mut poll = [fd as u32, if writes { POLLOUT } else { POLLIN }];
        let args = &mut [Own::InOut(poll.as_mut_bytes()), Own::Int(1), Own::Int(0)];
        let ready = own::call(&mut s.sender().space.platform, S::poll, args, 1)?;
        ensure(ready == 1, Errno::EAGAIN)?;
    }
    // It waits only for some room, where a longer `write` would wait for all.
    match writes {
        true => s.plan(S::write, [fd, first, length.min(PAGE_SIZE), 0, 0, 0]),
        false => s.plan(S::readv, [fd, list, count, 0, 0, 0]),
    }
}

/// `process_vm_readv` and `process_vm_writev`.
pub fn between<P: Platform>(s: &mut Scheduler<P>, number: S, args: [u64; 6]) -> Result<u64> {
    let [task, local, local_count, remote, remote_count, flags] = args;
    ensure(flags == 0, Errno::EINVAL)?;
    let local = parts(s.space, local, local_count)?;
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
