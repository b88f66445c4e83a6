//! The reader's end of the memory that a recorded program writes its [trace](abi::trace) to.

use std::{
    fs::File,
    io,
    os::fd::{AsRawFd, FromRawFd},
    ptr,
    sync::atomic::{
        AtomicU64,
        Ordering::{Acquire, Relaxed, Release},
    },
    time::Duration,
};

use abi::trace::{RING, VERSION, WORDS, control};

const BYTES: usize = 8 * WORDS;

pub struct Ring {
    file: File,
    address: usize,
}

impl Ring {
    pub fn new() -> io::Result<Self> {
        // SAFETY: it reads the name.
        let fd = unsafe { libc::memfd_create(c"trace".as_ptr(), libc::MFD_CLOEXEC) };
        if fd < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor is new, and ours.
        let file = unsafe { File::from_raw_fd(fd) };
        file.set_len(BYTES as u64)?;
        let protection = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: it replaces nothing.
        let address =
            unsafe { libc::mmap(ptr::null_mut(), BYTES, protection, libc::MAP_SHARED, fd, 0) };
        if address == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        let ring = Self {
            file,
            address: address as usize,
        };
        ring.all()[control::VERSION].store(VERSION, Relaxed);
        Ok(ring)
    }

    /// The runtime opens it through `/proc`.
    pub fn descriptor(&self) -> i32 {
        self.file.as_raw_fd()
    }

    /// The words from a position to the end of the ring.
    #[inline]
    pub fn at(&self, position: u64) -> &[AtomicU64] {
        &self.all()[(position % RING) as usize..RING as usize]
    }

    pub fn written(&self) -> u64 {
        self.all()[control::WRITTEN].load(Acquire)
    }

    /// Sleeps, unless more than `written` is there, until a chunk is full or the time is up.
    pub fn wait(&self, written: u64, longest: Duration) {
        let time = libc::timespec {
            tv_sec: longest.as_secs() as i64,
            tv_nsec: longest.subsec_nanos().into(),
        };
        self.futex(
            control::WRITTEN,
            libc::FUTEX_WAIT,
            written as u32,
            Some(&time),
        );
    }

    /// Hands back all chunks before this one.
    pub fn release(&self, chunk: u64) {
        self.all()[control::READING].store(chunk, Release);
        self.futex(control::READING, libc::FUTEX_WAKE, 1, None);
    }

    #[inline]
    fn all(&self) -> &[AtomicU64] {
        // SAFETY: the mapping lasts as long as `self`, and any bits are a valid word.
        unsafe { std::slice::from_raw_parts(self.address as *const AtomicU64, WORDS) }
    }

    fn futex(&self, word: usize, operation: i32, value: u32, time: Option<&libc::timespec>) {
        let time = time.map_or(ptr::null(), ptr::from_ref);
        // SAFETY: it reads the word and the time. Callers look again whatever the result.
        unsafe {
            libc::syscall(
                libc::SYS_futex,
                self.all()[word].as_ptr(),
                operation,
                value,
                time,
            )
        };
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and no borrow outlives it.
        unsafe { libc::munmap(self.address as *mut _, BYTES) };
    }
}
