//! Who the process is, and how Linux names its parts.

use alloc::{borrow::Cow, collections::BTreeSet, format, vec::Vec};
use core::ops::Range;

use linux_raw_sys::general::*;

/// The flags of `clone` for new ones.
pub const NAMESPACES: u32 = CLONE_NEWNS
    | CLONE_NEWUSER
    | CLONE_NEWPID
    | CLONE_NEWNET
    | CLONE_NEWIPC
    | CLONE_NEWUTS
    | CLONE_NEWCGROUP;

/// Ids of threads other than the first: above every real id, and within a CPU clock's 28 bits.
const THREAD_IDS: Range<u32> = 1 << 22..1 << 28;

#[derive(Clone)]
pub struct Identity {
    pub pid: u32,
    /// The program's own file, which `/proc/self/exe` would not name.
    pub executable: Vec<u8>,
    threads_made: u32,
    /// The ids of the living threads that Linux does not know.
    threads: BTreeSet<u32>,
}

impl Identity {
    pub fn new(pid: u32, executable: Vec<u8>) -> Self {
        Self {
            pid,
            executable,
            threads_made: 0,
            threads: BTreeSet::new(),
        }
    }

    /// Starts at a place of this process's own, since robust mutexes compare ids across processes.
    pub fn add_thread(&mut self) -> u32 {
        loop {
            self.threads_made = self.threads_made.wrapping_add(1);
            let id = THREAD_IDS.start
                + (self.pid << 12).wrapping_add(self.threads_made) % THREAD_IDS.len() as u32;
            if self.threads.insert(id) {
                return id;
            }
        }
    }

    pub fn has_had_threads(&self) -> bool {
        self.threads_made != 0
    }

    pub fn remove_thread(&mut self, id: u32) {
        self.threads.remove(&id);
    }

    pub fn id_on_linux(&self, id: u32) -> u32 {
        if self.threads.contains(&id) {
            self.pid
        } else {
            id
        }
    }

    pub fn clock_on_linux(&self, clock: i32) -> i32 {
        match thread_of_clock(clock) {
            Some(id) if self.threads.contains(&id) => clock | !7,
            _ => clock,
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

    /// The thread and the rest of the path, if `path` is in a thread's part of `/proc`.
    pub fn thread_file<'a>(&self, path: &'a [u8]) -> Option<(u32, &'a [u8])> {
        let rest = self.own_proc_file(path)?.strip_prefix(b"task/")?;
        let (id, rest) = rest.split_at(rest.iter().take_while(|&&byte| byte != b'/').count());
        Some((str::from_utf8(id).ok()?.parse().ok()?, rest))
    }

    pub fn real_path<'a>(&'a self, path: &'a [u8]) -> Cow<'a, [u8]> {
        match self.thread_file(path) {
            Some((id, rest)) if self.threads.contains(&id) => {
                let first = format!("/proc/self/task/{}", self.pid);
                [first.as_bytes(), rest].concat().into()
            }
            _ if self.own_proc_file(path) == Some(b"exe") => self.executable[..].into(),
            _ => path.into(),
        }
    }
}

/// A thread's CPU clock has the complement of its id above three bits. Id 0 is the caller's.
#[inline]
pub fn thread_of_clock(clock: i32) -> Option<u32> {
    const PER_THREAD: i32 = 4;
    (clock < 0 && clock & PER_THREAD != 0).then_some(!(clock >> 3) as u32)
}
