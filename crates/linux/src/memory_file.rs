//! Files in memory.

use core::ffi::CStr;

use abi::calls::{Errno, Sysno};
use linux_raw_sys::general::RLIMIT_FSIZE;

use crate::sys::{self, address};

/// `flags` are those of `memfd_create`.
pub fn create(name: &CStr, flags: u32) -> Result<u64, Errno> {
    // SAFETY: it reads the name.
    unsafe { sys::raw(Sysno::memfd_create, [address(name), flags.into()]) }
}

/// A new one that holds `bytes`. Fails with `E2BIG` past the hard limit on file sizes.
pub fn with(bytes: &[u8], flags: u32) -> Result<u64, Errno> {
    let (fd, length) = (create(c"pageblind", flags)?, bytes.len() as u64);
    // SAFETY: it reads the bytes.
    let write = || unsafe { sys::raw(Sysno::write, [fd, address(bytes), length]) };
    let errno = match with_room_for(length, write) {
        Some(written) if written == Ok(length) => return Ok(fd),
        Some(_) => Errno::ENOMEM,
        None => Errno::E2BIG,
    };
    _ = sys::plain(Sysno::close, [fd]);
    Err(errno)
}

/// Does `work` on a file of `size` bytes, unless that passes the hard limit on file sizes. Linux
/// counts these files against the soft one too, which is meant for the program.
pub fn with_room_for<T>(size: u64, work: impl FnOnce() -> T) -> Option<T> {
    let [soft, hard] = sys::limits(RLIMIT_FSIZE).unwrap_or([u64::MAX; 2]);
    if size <= soft {
        return Some(work());
    }
    let set = |soft: u64| {
        let limits = [soft, hard];
        // SAFETY: it reads the two limits.
        _ = unsafe { sys::raw(Sysno::setrlimit, [RLIMIT_FSIZE.into(), address(&limits)]) };
    };
    (size <= hard).then(|| {
        set(size);
        let result = work();
        set(soft);
        result
    })
}
