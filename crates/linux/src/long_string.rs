//! A string that is too long for `execve` goes in a memory file, and names that.

use alloc::{format, vec, vec::Vec};

use abi::{
    calls::{Errno, Sysno},
    launch::{IN_FILE, MOST_IN_FILE},
};
use linux_raw_sys::general::RLIMIT_FSIZE;

use crate::sys::{self, address, address_mut};

/// Gives the file, which stays open across an `execve`, and the string that names it.
pub fn store(string: &[u8]) -> Result<(u64, Vec<u8>), Errno> {
    // Linux counts the file against the limit on file sizes, which is meant for the program.
    let mut limit = [0_u64; 2];
    // SAFETY: it reads or writes one limit.
    let exchange = |call, limit: &mut [u64; 2]| unsafe {
        sys::raw(call, [RLIMIT_FSIZE.into(), address_mut(limit)])
    };
    exchange(Sysno::getrlimit, &mut limit)?;
    if string.len() > MOST_IN_FILE || string.len() as u64 > limit[1] {
        return Err(Errno::E2BIG);
    }
    // SAFETY: it reads the name.
    let fd = unsafe { sys::raw(Sysno::memfd_create, [address(c"pageblind"), 0]) }?;
    let is_limited = limit[0] < string.len() as u64;
    if is_limited {
        _ = exchange(Sysno::setrlimit, &mut [limit[1]; 2]);
    }
    // SAFETY: it reads the string.
    let written = unsafe { sys::raw(Sysno::write, [fd, address(string), string.len() as u64]) };
    if is_limited {
        _ = exchange(Sysno::setrlimit, &mut limit);
    }
    if written != Ok(string.len() as u64) {
        _ = sys::plain(Sysno::close, [fd]);
        return Err(Errno::ENOMEM);
    }
    Ok((fd, format!("{IN_FILE}{fd},{}", string.len()).into()))
}

/// The string that `name` stands for, if it names a file. The file is closed.
pub fn fetch(name: &[u8]) -> Option<Vec<u8>> {
    let (fd, length) = (str::from_utf8(name).ok()?.strip_prefix(IN_FILE)?).split_once(',')?;
    let (fd, length): (u64, usize) = (fd.parse().ok()?, length.parse().ok()?);
    let mut string = vec![0; length.min(MOST_IN_FILE)];
    let words = [fd, address_mut(&mut string[..]), string.len() as u64, 0];
    // SAFETY: it writes the string.
    let read = unsafe { sys::raw(Sysno::pread64, words) };
    _ = sys::plain(Sysno::close, [fd]);
    (read == Ok(length as u64)).then_some(string)
}
