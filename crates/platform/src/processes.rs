//! New processes, and an enclave's monitor.

use alloc::vec::Vec;
use core::sync::atomic::AtomicU64;

pub use abi::process::Exit;
use abi::{
    calls::Errno,
    link::{Kind, Unsent},
};

/// Making and replacing processes.
pub trait Processes {
    /// Whether a process may have children that know each other by other ids.
    const HAS_PID_NAMESPACES: bool = true;

    /// Copies the process, with no page mapped by the pager but [those that it
    /// keeps](crate::Memory::keeps_hot_pages). Gives the child's id, or 0 in it.
    /// `flags` are `clone`'s, with the signal, and share neither memory nor descriptors.
    fn fork(&mut self, flags: u32) -> Result<u32, Errno>;
    /// Runs `child` as a new process in this same memory, until it ends or calls `exec`.
    fn vfork(flags: u32, child: &mut dyn FnMut() -> Exit) -> Result<u32, Errno>;
    /// Starts a new runtime in this process. Returns only if that fails.
    fn exec(&mut self, arguments: &[Vec<u8>], environment: &[Vec<u8>]) -> Errno;
    /// The way to the monitor, if this process belongs to one of its enclaves.
    fn link(&mut self) -> Option<&mut dyn Link> {
        None
    }
    /// As [`Processes::fork`], but the child is the first process of a new enclave, whose link has
    /// this token. Only the monitor learns of its end.
    fn fork_enclave(&mut self, _token: u64) -> Result<u32, Errno> {
        Err(Errno::ENOSYS)
    }
    /// A word that this process shares with all that it forks from now on, and a name by which a
    /// new runtime finds it again. It is the one of that `name` if that is still there.
    fn account(&mut self, _name: Option<u64>) -> Option<(&'static AtomicU64, u64)> {
        None
    }
}

/// An enclave's way to the monitor. All of its processes share one.
pub trait Link {
    /// An encoded [`abi::link::Welcome`], the first time that it is asked for.
    fn welcome(&mut self) -> Vec<u8>;
    /// When this succeeds, the monitor will have the message whatever becomes of the process. If
    /// `patient`, it waits for the allowance to grow.
    fn send(&mut self, kind: Kind, bytes: &[u8], patient: bool) -> Result<(), Unsent>;
    /// An encoded [`abi::link::Order`]. If `patient`, it waits for one or for a caught signal.
    fn receive(&mut self, patient: bool) -> Option<Vec<u8>>;
    /// Takes an encoded [`abi::link::Answer`] to whoever gave the last order.
    fn answer(&mut self, answer: &[u8]);
}
