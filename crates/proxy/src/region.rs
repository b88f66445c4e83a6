//! The shared region, as the host sees it.

use core::sync::atomic::AtomicU32;

use abi::{
    calls::{Errno, Sysno},
    vm::region::{Header, IN_PROXY, SIZE},
};
use linux::sys::{self, READ_WRITE, address};
use linux_raw_sys::general::{FUTEX_WAKE, MAP_FIXED_NOREPLACE, MAP_SHARED};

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

/// Wakes the process that sleeps on a word of the region.
pub fn wake(word: &AtomicU32) {
    // SAFETY: waking touches no memory.
    _ = unsafe { sys::raw(Sysno::futex, [address(word), FUTEX_WAKE.into(), 1]) };
}
