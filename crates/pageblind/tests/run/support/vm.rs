//! A VM that a test has started, as its host sees it.

use std::{
    fs::{self, File},
    os::{fd::AsRawFd, unix::fs::FileExt},
    thread::sleep,
    time::Duration,
};

use abi::vm::{descriptor::REGION, region::Header};

use super::{Folder, Launch, Running, data, group, guest};

pub struct Vm {
    pub qemu: i32,
    pub relay: i32,
    pub region: File,
}

/// Starts a program on `kernel`, with more arguments for QEMU. It returns after the first line.
/// Below the monitor, the first lender of a CPU stands for QEMU.
pub fn start(folder: &Folder, qemu: &str, options: &[&str], words: &[&str]) -> (Running, Vm) {
    let script = format!("#!/bin/sh\necho $$ $PPID > ids\nexec /usr/bin/${{0##*/}} \"$@\" {qemu}");
    folder.write_executable("qemu-system-x86_64", script);
    super::platform::use_kernel();
    let mut command = folder.shielded(options, words);
    let earlier = guest::is_inside().then(guest::lenders);
    let mut running = command.env("PATH", format!(".:{}", data::PATH)).start();
    running.wait_for_output("\n");
    let ids = earlier.map_or_else(
        || fs::read_to_string(folder.path("ids")).unwrap(),
        new_lender,
    );
    let [qemu, relay] = [0, 1].map(|n| ids.split_whitespace().nth(n).unwrap().parse().unwrap());
    let path = format!("/proc/{qemu}/fd/{REGION}");
    let region = File::options().read(true).write(true).open(path).unwrap();
    (
        running,
        Vm {
            qemu,
            relay,
            region,
        },
    )
}

/// Its id and its parent's.
fn new_lender(earlier: Vec<i32>) -> String {
    let id = (guest::lenders()
        .into_iter()
        .find(|id| !earlier.contains(id)))
    .unwrap();
    let stat = fs::read_to_string(format!("/proc/{id}/stat")).unwrap();
    format!("{id} {}", stat.split(' ').nth(3).unwrap())
}

impl Vm {
    pub fn header(&self) -> &'static Header {
        let (rights, fd) = (libc::PROT_READ | libc::PROT_WRITE, self.region.as_raw_fd());
        // SAFETY: the mapping is new and stays, and the header is all atomic words.
        unsafe {
            let start = libc::mmap(
                std::ptr::null_mut(),
                size_of::<Header>(),
                rights,
                libc::MAP_SHARED,
                fd,
                0,
            );
            assert_ne!(start, libc::MAP_FAILED);
            &*start.cast()
        }
    }

    pub fn read(&self, offset: u64, length: u64) -> Vec<u8> {
        let mut bytes = vec![0; length as usize];
        self.region.read_exact_at(&mut bytes, offset).unwrap();
        bytes
    }

    /// Whether any part of the region holds these bytes now.
    pub fn shows(&self, text: &[u8]) -> bool {
        let seek = |from: u64, what| {
            // SAFETY: it takes no pointer.
            u64::try_from(unsafe { libc::lseek(self.region.as_raw_fd(), from as i64, what) }).ok()
        };
        let mut end = 0;
        std::iter::from_fn(|| {
            let start = seek(end, libc::SEEK_DATA)?;
            end = seek(start, libc::SEEK_HOLE)?;
            Some(self.read(start, end - start))
        })
        .any(|part| {
            part.windows(text.len())
                .any(|window| window[0] == text[0] && window == text)
        })
    }

    /// Of QEMU and the relay.
    pub fn cpu_nanoseconds(&self) -> u64 {
        group::cpu_nanoseconds(self.relay)
    }

    /// Returns once nothing is left of the VM or of the process group of its proxies.
    #[track_caller]
    pub fn assert_ends_with(&self, proxies: i32) {
        let left = || [self.relay, proxies].map(group::members).concat();
        for _ in 0..6000 {
            if left().is_empty() {
                return;
            }
            sleep(Duration::from_millis(10));
        }
        panic!("still there: {:?}", left());
    }
}
