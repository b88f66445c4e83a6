//! A host that gives plausible answers, but for those that the fuzzer replaces.

use std::collections::BTreeMap;

use abi::{
    calls::{self, Reply, Sysno},
    manifest::Private,
};
use platform::Request;
use zerocopy::IntoBytes;

use crate::input::Input;

/// Where the host sees a request's bytes.
const SHARED: u64 = 0x7d00_0000_0000;
const F_DUPFD: u64 = 0;
const ENOENT: i64 = 2;
const O_CREAT: u64 = 0o100;
const PR_GET_NO_NEW_PRIVS: u64 = 39;
const LARGEST_FILE: usize = 1 << 20;

pub struct Host<'a> {
    /// Each file that is opened and not made starts as this.
    pub file: &'a [u8],
    /// Each lie is a count of true answers that come first, a word for the reply, and a chunk to put
    /// at the end of the request's bytes, where outputs tend to be.
    lies: Input<'a>,
    truths_left: Option<u8>,
    open: BTreeMap<u64, Vec<u8>>,
}

impl<'a> Host<'a> {
    pub fn new(file: &'a [u8], lies: &'a [u8]) -> Self {
        Self {
            file,
            lies: Input(lies),
            truths_left: None,
            open: BTreeMap::new(),
        }
    }

    pub fn start_lying(&mut self) {
        if self.truths_left.is_none() && !self.lies.is_empty() {
            self.truths_left = Some(self.lies.byte());
        }
    }

    pub fn answer(&mut self, request: &mut Request) -> i64 {
        let (call, args) = (Sysno::from(request.number()), request.place(SHARED));
        let data = request.data_mut();
        let truth = self.truth(call, args, data);
        let is_due = self.truths_left == Some(0);
        self.truths_left = self.truths_left.and_then(|left| left.checked_sub(1));
        if !is_due {
            return truth;
        }
        let (reply, bytes) = (self.lies.word() as i64, self.lies.chunk());
        let start = data.len().saturating_sub(bytes.len());
        data[start..]
            .iter_mut()
            .zip(bytes)
            .for_each(|(to, &byte)| *to = byte);
        self.start_lying();
        reply
    }

    fn truth(&mut self, call: Sysno, args: [u64; 6], data: &mut [u8]) -> i64 {
        let [fd, second, third, offset, ..] = args;
        let place = |pointer: u64| (pointer.wrapping_sub(SHARED) as usize).min(data.len());
        let [first_at, second_at, third_at] = [fd, second, third].map(place);
        let file = self.open.get_mut(&fd);
        let size = file.as_ref().map(|file| file.len() as u64);
        let status: [u64; 7] = [
            1,
            1,
            1,
            size.map_or(0o040_755, |_| 0o100_755),
            0,
            0,
            size.unwrap_or(0),
        ];
        match (call, file) {
            (Sysno::pread64, Some(file)) => {
                let part = file.get(offset as usize..).unwrap_or_default();
                return put(&mut data[second_at..], part) as i64;
            }
            (Sysno::pwrite64, Some(file)) if offset as usize <= LARGEST_FILE => {
                let (start, bytes) = (offset as usize, &data[second_at..]);
                file.resize(file.len().max(start + bytes.len()), 0);
                return put(&mut file[start..], bytes) as i64;
            }
            (Sysno::fcntl, Some(file)) if second == F_DUPFD => {
                let file = file.clone();
                return self.add(third % 1024, file);
            }
            (Sysno::ftruncate, Some(file)) => file.truncate(second as usize),
            // A tenant has no store yet.
            (Sysno::openat, _) if third & O_CREAT == 0 && names_tenants(data) => return -ENOENT,
            (Sysno::openat, _) if third & O_CREAT == 0 => return self.add(3, self.file.into()),
            (Sysno::open, _) if second & O_CREAT == 0 => return self.add(3, self.file.into()),
            (Sysno::close, _) => _ = self.open.remove(&fd),
            (Sysno::fstat, _) => _ = put(&mut data[second_at..], status.as_bytes()),
            (Sysno::newfstatat, _) => _ = put(&mut data[third_at..], status.as_bytes()),
            (Sysno::getrlimit, _) => _ = put(&mut data[second_at..], [1024_u64; 2].as_bytes()),
            (Sysno::getcwd, _) => return put(&mut data[first_at..], b"/\0") as i64,
            (Sysno::getpid, _) => return 1234,
            (Sysno::prctl, _) if fd == PR_GET_NO_NEW_PRIVS => return 1,
            // A type, and a segment's size.
            (Sysno::msgrcv, _) => _ = put(&mut data[second_at..], offset.max(1).as_bytes()),
            (Sysno::shmctl, _) => _ = put(&mut data[third_at..], [1_u64; 7].as_bytes()),
            (Sysno::write, _) => return third as i64,
            (Sysno::dup2 | Sysno::dup3, _) => return second as i64,
            _ if opens(call) => return self.add(3, Vec::new()),
            _ => {}
        }
        0
    }

    fn add(&mut self, lowest: u64, contents: Vec<u8>) -> i64 {
        let fd = (lowest..).find(|fd| !self.open.contains_key(fd)).unwrap();
        self.open.insert(fd, contents);
        fd as i64
    }
}

fn names_tenants(data: &[u8]) -> bool {
    let name = Private::TENANTS.as_bytes();
    data.windows(name.len()).any(|part| part == name)
}

fn opens(number: Sysno) -> bool {
    calls::all()
        .any(|call| call.number == number && call.command.is_none() && call.reply == Reply::NewFd)
}

/// As much as fits.
pub fn put(to: &mut [u8], bytes: &[u8]) -> usize {
    let count = to.len().min(bytes.len());
    to[..count].copy_from_slice(&bytes[..count]);
    count
}
