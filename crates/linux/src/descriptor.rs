//! The one descriptor that the platform keeps among the program's.

use core::sync::atomic::{AtomicI32, Ordering::Relaxed};

use abi::calls::{Errno, Sysno};
use linux_raw_sys::general::{F_DUPFD_CLOEXEC, F_SETFD, FD_CLOEXEC};

use crate::sys;

/// A static, because a `vfork` child may move its copy while it shares the rest.
static OWN: AtomicI32 = AtomicI32::new(-1);

pub fn get() -> Option<i32> {
    Some(OWN.load(Relaxed)).filter(|&fd| fd >= 0)
}

pub fn set(fd: Option<i32>) {
    OWN.store(fd.unwrap_or(-1), Relaxed);
}

pub fn word() -> u64 {
    OWN.load(Relaxed) as u64
}

/// Takes `fd` over, at a number that programs are unlikely to want, and closes the one before.
pub fn adopt(fd: u64) -> Result<(), Errno> {
    let mut lowest = [1000, 200, 50, 10, 0].into_iter();
    let moved = lowest
        .find_map(|lowest| sys::plain(Sysno::fcntl, [fd, F_DUPFD_CLOEXEC.into(), lowest]).ok());
    let kept = match (moved, word() == fd) {
        (None, true) => return Err(Errno::EMFILE),
        // It has the last free number.
        (None, false) => {
            sys::plain(Sysno::fcntl, [fd, F_SETFD.into(), FD_CLOEXEC.into()]).map(|_| fd)?
        }
        (Some(moved), true) => moved,
        (Some(moved), false) => {
            _ = sys::plain(Sysno::close, [fd]);
            moved
        }
    };
    close();
    set(Some(kept as i32));
    Ok(())
}

pub fn close() {
    if get().is_some() {
        _ = sys::plain(Sysno::close, [word()]);
        set(None);
    }
}
