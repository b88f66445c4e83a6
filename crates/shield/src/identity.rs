//! Who the process is, and how the host names its parts.

use alloc::{format, vec::Vec};
use core::ops::Range;

use linux_raw_sys::general::CLOCK_THREAD_CPUTIME_ID;

/// Ids of threads other than the first: above every real id, and within a futex's 30 bits.
const THREAD_IDS: Range<u32> = 1 << 22..1 << 30;

#[derive(Clone)]
pub struct Identity {
    pub pid: u32,
    /// The program's own file, which `/proc/self/exe` would not name.
    pub executable: Vec<u8>,
    threads_made: u32,
}

impl Identity {
    pub fn new(pid: u32, executable: Vec<u8>) -> Self {
        Self {
            pid,
            executable,
            threads_made: 0,
        }
    }

    /// Starts at a place of this process's own, since robust mutexes compare ids across processes.
    pub fn next_thread_id(&mut self) -> u32 {
        self.threads_made = self.threads_made.wrapping_add(1);
        THREAD_IDS.start
            + (self.pid << 12).wrapping_add(self.threads_made) % THREAD_IDS.len() as u32
    }

    pub fn task_on_host(&self, id: u32) -> u32 {
        if THREAD_IDS.contains(&id) {
            self.pid
        } else {
            id
        }
    }

    /// A thread's CPU clock has the complement of its id above three bits.
    pub fn clock_on_host(&self, clock: i32) -> i32 {
        if clock < 0 && !(clock >> 3) as u32 >= THREAD_IDS.start {
            CLOCK_THREAD_CPUTIME_ID as i32
        } else {
            clock
        }
    }

    /// The file's name, if `path` is in this process's own part of `/proc`.
    pub fn own_proc_file<'a>(&self, path: &'a [u8]) -> Option<&'a [u8]> {
        let mut parts = path
            .strip_prefix(b"/proc/")?
            .splitn(2, |&byte| byte == b'/');
        let (owner, file) = (parts.next()?, parts.next()?);
        (owner == b"self" || owner == b"thread-self" || owner == format!("{}", self.pid).as_bytes())
            .then_some(file)
    }

    pub fn real_path<'a>(&'a self, path: &'a [u8]) -> &'a [u8] {
        if self.own_proc_file(path) == Some(b"exe") {
            &self.executable
        } else {
            path
        }
    }
}
