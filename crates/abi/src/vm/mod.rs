//! The `kernel` platform's boundary: what the kernel, its proxies and QEMU agree on.
//!
//! Each process in the VM has a *proxy*, a Linux process that makes its system calls. The *relay* is QEMU's
//! parent, and wakes proxies for the kernel. The kernel trusts none of them.

pub mod machine;
pub mod orders;
pub mod region;
pub mod vmpl;

use alloc::{string::String, vec::Vec};

use serde::{Deserialize, Serialize};

/// Comes before a [`Start`] as JSON, in the last of a proxy's environment strings.
pub const PREFIX: &[u8] = b"PAGEBLIND_PROXY=";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Start {
    /// Boot a VM, whose first enclave gets this process's arguments and environment.
    Boot(Vm),
    /// Go on as the proxy of an enclave that called `execve`.
    Executed { doorbell: i32, channel: usize },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Vm {
    /// `None` below the kernel, whose [device](vmpl::DEVICE) is then the one file.
    pub qemu: Option<Vec<u8>>,
    pub arguments: Vec<String>,
    /// Open files that QEMU gets, from [`descriptor::FIRST_GIVEN`] on.
    pub files: Vec<i32>,
    /// A line for the first proxy to print.
    pub notice: Option<String>,
    /// These five go to the region's [`Header`](region::Header).
    pub memory: u64,
    pub allowance: u64,
    pub cpus: u32,
    pub has_sensor: bool,
    pub insecure_no_colours: bool,
}

/// The descriptors that QEMU starts with.
pub mod descriptor {
    pub const REGION: i32 = 3;
    /// A byte on this socket wakes the kernel.
    pub const DOORBELL: i32 = 4;
    /// The kernel wakes the relay with a byte on this one.
    pub const RELAY: i32 = 5;
    pub const FIRST_GIVEN: i32 = 6;
}

/// A program's arguments and environment as one string: their two counts, then each with a NUL.
pub fn pack(arguments: &[Vec<u8>], environment: &[Vec<u8>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for list in [arguments, environment] {
        bytes.extend((list.len() as u32).to_le_bytes());
    }
    for string in arguments.iter().chain(environment) {
        bytes.extend_from_slice(string);
        bytes.push(0);
    }
    bytes
}

/// Undoes [`pack`].
pub fn unpack(bytes: &[u8]) -> Option<[Vec<Vec<u8>>; 2]> {
    let (first, bytes) = bytes.split_first_chunk()?;
    let (second, bytes) = bytes.split_first_chunk()?;
    let mut strings = bytes.split(|&byte| byte == 0).map(<[u8]>::to_vec);
    let mut list = |count: &[u8; 4]| -> Option<Vec<_>> {
        (0..u32::from_le_bytes(*count))
            .map(|_| strings.next())
            .collect()
    };
    Some([list(first)?, list(second)?])
}
