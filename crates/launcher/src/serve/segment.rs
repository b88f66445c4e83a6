//! The memory of one enclave's [link](abi::link::shared).

use std::{
    io,
    ops::Deref,
    ptr,
    sync::atomic::{AtomicU32, Ordering::SeqCst},
    time::Duration,
};

use abi::link::shared::{Shared, VERSION};
use trust::protocol::Lane;

use super::{checked, random};

pub struct Segment {
    id: i32,
    address: usize,
}

impl Segment {
    /// It goes when its last user does, even if they are all killed.
    pub fn new() -> io::Result<Self> {
        let flags = libc::IPC_CREAT | libc::SHM_NORESERVE | 0o600;
        // SAFETY: it takes no pointer.
        let id = checked(unsafe { libc::shmget(libc::IPC_PRIVATE, size_of::<Shared>(), flags) })?;
        let attached = Self::attach(id);
        // SAFETY: this command takes no pointer. Linux still lets others attach.
        unsafe { libc::shmctl(id, libc::IPC_RMID, ptr::null_mut()) };
        let segment = attached?;
        segment.version.store(VERSION, SeqCst);
        segment.monitor.store(std::process::id(), SeqCst);
        for word in &segment.proof {
            word.store(u64::from_le_bytes(random()?), SeqCst);
        }
        Ok(segment)
    }

    pub fn attach(id: i32) -> io::Result<Self> {
        if status(id)?.shm_segsz != size_of::<Shared>() {
            return Err(io::Error::other("the segment has another size"));
        }
        // SAFETY: it replaces nothing.
        let address = unsafe { libc::shmat(id, ptr::null(), 0) } as isize;
        checked(address.min(0) as i32)?;
        Ok(Self {
            id,
            address: address as usize,
        })
    }

    /// How many processes have it attached.
    pub fn users(&self) -> u64 {
        status(self.id).map_or(0, |status| status.shm_nattch)
    }

    pub fn lane(&self) -> Lane {
        Lane {
            segment: self.id,
            proof: self.proof.each_ref().map(|word| word.load(SeqCst)),
        }
    }

    /// What the enclave's runtime knows it by.
    pub fn token(&self) -> u64 {
        self.id as u64
    }

    pub fn wake_writers(&self) {
        let awaited = &self.outbox.reader.awaited;
        if awaited.swap(0, SeqCst) != 0 {
            wake(awaited);
        }
    }

    /// After this, no process of the enclave makes a logged call.
    pub fn close(&self) {
        self.outbox.reader.closed.store(1, SeqCst);
        self.wake_writers();
        self.highway.answers.rouse(wake);
    }
}

impl Deref for Segment {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        // SAFETY: the mapping has that size and lasts as long as `self`. It is all atomics.
        unsafe { &*(self.address as *const Shared) }
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and no borrow outlives it.
        unsafe { libc::shmdt(self.address as *const _) };
    }
}

fn status(id: i32) -> io::Result<libc::shmid_ds> {
    // SAFETY: zeros are a valid `shmid_ds`, which the call fills.
    unsafe {
        let mut status = std::mem::zeroed();
        checked(libc::shmctl(id, libc::IPC_STAT, &mut status)).map(|_| status)
    }
}

pub fn wake(word: &AtomicU32) {
    // SAFETY: waking touches no memory.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAKE, i32::MAX) };
}

pub fn sleep(word: &AtomicU32, seen: u32, longest: Duration) {
    let time = libc::timespec {
        tv_sec: longest.as_secs() as i64,
        tv_nsec: longest.subsec_nanos().into(),
    };
    // SAFETY: it reads the word and the time. Callers look again whatever the result.
    unsafe {
        libc::syscall(
            libc::SYS_futex,
            word.as_ptr(),
            libc::FUTEX_WAIT,
            seen,
            &raw const time,
        )
    };
}
