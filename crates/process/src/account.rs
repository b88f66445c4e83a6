//! The word that a run's processes share for the exit budget.
//!
//! It lies in a System V segment, which a new runtime finds again without a descriptor, and which
//! goes with the last process.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use abi::{
    calls::{
        Errno, Sysno,
        ipc::{IPC_PRIVATE, IPC_RMID},
    },
    layout::PAGE_SIZE,
};
use linux::sys;
use linux_raw_sys::general::{MAP_ANONYMOUS, MAP_SHARED};

use crate::entropy;

const ID_BITS: u64 = 0x7fff_ffff;

#[repr(C)]
pub struct Account {
    pub debt: AtomicU64,
    /// The segment's id, and above it random bits, since Linux uses ids again.
    name: AtomicU64,
}

impl Account {
    /// The one of that name, or else a new one.
    pub fn open(name: Option<u64>) -> Option<&'static Self> {
        let known = name.and_then(|name| {
            let found = Self::attach(name & ID_BITS).ok();
            found.filter(|account| account.name() == name)
        });
        known.or_else(|| Self::create().or_else(|_| Self::nameless()).ok())
    }

    pub fn name(&self) -> u64 {
        self.name.load(Relaxed)
    }

    fn create() -> Result<&'static Self, Errno> {
        let id = sys::plain(Sysno::shmget, [IPC_PRIVATE.into(), PAGE_SIZE, 0o600])?;
        let attached = Self::attach(id);
        _ = sys::plain(Sysno::shmctl, [id, IPC_RMID.into()]);
        attached.inspect(|account| account.name.store(entropy::word() << 32 | id, Relaxed))
    }

    fn attach(id: u64) -> Result<&'static Self, Errno> {
        let at = sys::allocate(PAGE_SIZE)?;
        // SAFETY: the page is new, the segment replaces nothing, and any bytes are an `Account`.
        unsafe {
            sys::raw(Sysno::munmap, [at, PAGE_SIZE])?;
            Ok(&*(sys::raw(Sysno::shmat, [id, at, 0])? as *const Self))
        }
    }

    /// Where segments are forbidden. It is shared until an `execve`.
    fn nameless() -> Result<&'static Self, Errno> {
        let flags = MAP_SHARED | MAP_ANONYMOUS;
        let at = sys::map_own(PAGE_SIZE, sys::READ_WRITE, flags, -1, 0)?;
        // SAFETY: the page stays mapped, and zeros are an `Account`.
        Ok(unsafe { &*(at as *const Self) })
    }
}
