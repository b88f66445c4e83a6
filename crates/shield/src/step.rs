//! What a stage decides about a system call. No stage calls the next.

use alloc::boxed::Box;

use abi::calls::{Call, Sysno};
use linux_raw_sys::general::{CLONE_FS, CLONE_IO, CLONE_PARENT, CLONE_SYSVSEM};

use crate::identity::NAMESPACES;

pub enum Step {
    Return(u64),
    /// The thread waits, has ended, or has its registers set already.
    Handled,
    /// To Linux, by the call table.
    Forward(Sysno, [u64; 6]),
    /// The same, for a call that is not in the table.
    ForwardAs(&'static Call, [u64; 6]),
    /// A child is to run in this very memory, as after `vfork`.
    Lend(Box<Child>),
}

/// What `clone` asks for.
#[derive(Clone, Copy, Default)]
pub struct Child {
    pub flags: u32,
    pub exit_signal: u8,
    pub clears_handlers: bool,
    pub stack: u64,
    pub parent_id: u64,
    pub child_id: u64,
    /// With `CLONE_PIDFD`, where the parent gets a descriptor for it.
    pub pidfd: u64,
    pub tls: u64,
    /// The token of its link, if it is a new enclave.
    pub enclave: Option<u64>,
}

impl Child {
    /// What Linux does by itself for a new process.
    pub const FOR_LINUX: u32 = NAMESPACES | CLONE_FS | CLONE_IO | CLONE_PARENT | CLONE_SYSVSEM;

    /// For Linux's `clone`, with the signal.
    pub fn linux_flags(&self) -> u32 {
        self.flags & Self::FOR_LINUX | u32::from(self.exit_signal)
    }

    pub fn asks(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }
}

impl From<u64> for Step {
    fn from(value: u64) -> Self {
        Self::Return(value)
    }
}

impl From<()> for Step {
    fn from((): ()) -> Self {
        Self::Return(0)
    }
}
