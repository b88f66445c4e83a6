//! What Linux says of itself and of a module. `module/integrity.c` repeats the layouts.

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Of Linux's virtual addresses.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Span {
    pub start: u64,
    pub end: u64,
}

impl Span {
    pub fn new(start: u64, length: u64) -> Self {
        let end = start.saturating_add(length);
        Self { start, end }
    }

    pub fn length(self) -> u64 {
        self.end.saturating_sub(self.start)
    }

    pub fn holds(self, other: Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }
}

/// The kernel at the seal. A pair of tables is the kernel's own, and that of pageblind's module.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Description {
    /// Where modules may lie, and their variables for each CPU.
    pub module_area: Span,
    pub per_cpu_area: Span,
    /// The symbols for all modules, and those for modules under the GPL.
    pub exports: [Span; 2],
    pub static_keys: [Span; 2],
    pub static_calls: [Span; 2],
    pub trampolines: Span,
    /// The table of paravirtual operations.
    pub operations: Span,
    /// The public keys that the kernel was built with. Those to spare are empty.
    pub keys: [Span; 8],
    /// How many one-byte no-ops come before each function.
    pub padding: u64,
    /// What a return jumps to. It is zero where returns are plain.
    pub return_thunk: u64,
    /// What a conditional static call to no function jumps to.
    pub plain_return: u64,
    /// Each is zero or one.
    pub keeps_retpolines: u64,
    pub fences_branches: u64,
    pub drops_locks: u64,
    /// A bit for each feature by which alternatives are chosen.
    pub features: [u8; 128],
}

/// Where Linux has put a module.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Placement {
    /// As its file was [checked](crate::Sealed::check).
    pub ticket: u64,
    /// In the order of Linux's `enum mod_mem_type`.
    pub parts: [u64; 7],
    pub per_cpu: u64,
}
