//! Files in memory, for what must outlive an `execve`.

use abi::calls::{Errno, Sysno};
use linux_raw_sys::general::RLIMIT_FSIZE;

use crate::sys::{self, address, address_mut};

/// `flags` are those of `memfd_create`. Fails with `E2BIG` past the hard limit on file sizes.
pub fn with(bytes: &[u8], flags: u32) -> Result<u64, Errno> {
    // Linux counts the file against that limit, which is meant for the program.
    let (mut limit, length) = ([0_u64; 2], bytes.len() as u64);
    // SAFETY: it reads or writes one limit.
    let exchange = |call, limit: &mut [u64; 2]| unsafe {
        sys::raw(call, [RLIMIT_FSIZE.into(), address_mut(limit)])
    };
    exchange(Sysno::getrlimit, &mut limit)?;
    if length > limit[1] {
        return Err(Errno::E2BIG);
    }
    // SAFETY: it reads the name.
    let fd = unsafe { sys::raw(Sysno::memfd_create, [address(c"pageblind"), flags.into()]) }?;
    let is_limited = limit[0] < length;
    if is_limited {
        _ = exchange(Sysno::setrlimit, &mut [limit[1]; 2]);
    }
    // SAFETY: it reads the bytes.
    let written = unsafe { sys::raw(Sysno::write, [fd, address(bytes), length]) };
    if is_limited {
        _ = exchange(Sysno::setrlimit, &mut limit);
    }
    if written != Ok(length) {
        _ = sys::plain(Sysno::close, [fd]);
        return Err(Errno::ENOMEM);
    }
    Ok(fd)
}
