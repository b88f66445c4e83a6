//! The shared region, as the host sees it.

use abi::{
    calls::{Errno, Sysno},
    vm::region::{Header, IN_PROXY, SIZE},
};
use linux::sys::{self, READ_WRITE};
use linux_raw_sys::general::{MAP_FIXED_NOREPLACE, MAP_SHARED};

pub fn map(fd: u64) -> Result<(), Errno> {
    let flags = MAP_SHARED | MAP_FIXED_NOREPLACE;
    let words = [IN_PROXY, SIZE, READ_WRITE.into(), flags.into(), fd, 0];
    // SAFETY: it replaces nothing.
    unsafe { sys::raw(Sysno::mmap, words) }.map(drop)
}

/// Only after [`map`].
pub fn header() -> &'static Header {
    // SAFETY: every use follows `map`, and the header is all atomic words.
    unsafe { &*(IN_PROXY as *const Header) }
}
