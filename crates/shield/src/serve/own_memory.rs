//! `/proc/self/mem`, through which Linux would reach the runtime, and change code unseen.

use alloc::vec;

use abi::{
    calls::{Errno, Sysno as S},
    layout::{PAGE_SIZE, page_floor},
};
use linux_raw_sys::general::{O_ACCMODE, O_RDONLY, O_WRONLY, SEEK_CUR, SEEK_SET};
use platform::Platform;
use space::{Owner, Placement};

use crate::{
    error::{Result, ensure, recover},
    own::file,
    send::Sender,
};

/// Serves a call on such a descriptor, unless it moves no data. Linux keeps the position.
#[cold]
pub fn call<P: Platform>(
    s: &mut Sender<P>,
    is_guarded: bool,
    number: S,
    args: [u64; 6],
) -> Result<Option<u64>> {
    let [fd, buffer, length, offset, ..] = args;
    let (writes, offset) = match number {
        S::read | S::write => (number == S::write, None),
        S::pread64 | S::pwrite64 => (number == S::pwrite64, Some(offset)),
        S::readv | S::preadv | S::preadv2 | S::writev | S::pwritev | S::pwritev2 => {
            return Err(Errno::EINVAL.into());
        }
        _ => return Ok(None),
    };
    let flags = file::flags(&mut s.space.platform, fd as i32)?;
    let refused = if writes { O_RDONLY } else { O_WRONLY };
    ensure(flags & O_ACCMODE != refused, Errno::EBADF)?;
    let start = offset.map_or_else(
        || file::seek(&mut s.space.platform, fd as i32, 0, SEEK_CUR),
        Ok,
    )?;
    let mut done = 0;
    while done < length {
        let address = start.wrapping_add(done);
        let part = (length - done).min(PAGE_SIZE - address % PAGE_SIZE);
        let buffer = buffer.wrapping_add(done);
        match recover(move_part(
            s,
            is_guarded,
            address,
            buffer,
            part as usize,
            writes,
        ))? {
            Ok(()) => done += part,
            Err(errno) if done == 0 => return Err(errno.into()),
            Err(_) => break,
        }
    }
    if offset.is_none() {
        file::seek(&mut s.space.platform, fd as i32, start + done, SEEK_SET)?;
    }
    Ok(Some(done))
}

/// Within one page. As for a debugger, private memory need not be writable.
fn move_part<P: Platform>(
    s: &mut Sender<P>,
    is_guarded: bool,
    address: u64,
    buffer: u64,
    length: usize,
    writes: bool,
) -> Result<()> {
    let mut bytes = vec![0; length];
    let area = s.space.area(address).cloned();
    let area = area.filter(|area| area.owner == Owner::Program);
    let area = area.ok_or(Errno::EIO)?;
    recover(s.space.read(address, &mut bytes))?.map_err(|_| Errno::EIO)?;
    if !writes {
        return s.space.write(buffer, &bytes);
    }
    s.space.read(buffer, &mut bytes)?;
    if area.access.write {
        return s.space.write(address, &bytes);
    }
    ensure(area.placement != Placement::Shared, Errno::EIO)?;
    // A manifest has its own rules for what may become code.
    ensure(!area.access.execute || !is_guarded, Errno::EIO)?;
    s.scheduler()
        .forget_code(&(page_floor(address)..page_floor(address) + PAGE_SIZE))?;
    s.space.force(address, &bytes)
}
