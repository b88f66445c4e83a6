//! The CPU, and the few ports that wake it.

pub mod context;
mod descriptors;
pub mod interrupts;
pub mod ring3;
pub mod sensor;
pub mod tlb;

use core::{
    arch::x86_64::{__cpuid_count, _rdrand64_step, _xgetbv, _xsetbv, CpuidResult},
    cell::UnsafeCell,
};

use platform::VECTOR_FEATURES;
use x86_64::registers::control::{Cr2, Cr4, Cr4Flags};

#[repr(C, align(16))]
pub struct Stack(UnsafeCell<[u8; 32 << 10]>);

// SAFETY: only the CPU uses it, as a stack.
unsafe impl Sync for Stack {}

impl Stack {
    const fn new() -> Self {
        Self(UnsafeCell::new([0; _]))
    }

    pub(crate) fn top(&self) -> u64 {
        self.0.get() as u64 + size_of::<Self>() as u64
    }
}

/// For booting, and for the time between two tasks.
pub static SPARE_STACK: Stack = Stack::new();

/// An error names a feature that this CPU lacks. `on_fault` is for a fault of the kernel's own.
pub fn start(on_fault: fn(&ring3::Frame) -> !) -> Result<(), &'static str> {
    let (basic, more) = (cpuid(1, 0), cpuid(7, 0));
    let needed = [
        ("XSAVE", basic.ecx >> 26),
        ("RDRAND", basic.ecx >> 30),
        ("FSGSBASE", more.ebx),
        ("AVX2", more.ebx >> 5),
        ("SMEP", more.ebx >> 7),
        ("SMAP", more.ebx >> 20),
    ];
    if let Some((name, _)) = needed.into_iter().find(|(_, bit)| bit & 1 == 0) {
        return Err(name);
    }
    let mut flags = Cr4::read()
        | Cr4Flags::OSXSAVE
        | Cr4Flags::FSGSBASE
        | Cr4Flags::SUPERVISOR_MODE_EXECUTION_PROTECTION
        | Cr4Flags::SUPERVISOR_MODE_ACCESS_PREVENTION;
    flags.set(
        Cr4Flags::USER_MODE_INSTRUCTION_PREVENTION,
        more.ecx >> 2 & 1 != 0,
    );
    // SAFETY: the CPU has all of these, and no page is ring 3's yet.
    unsafe {
        Cr4::write(flags);
        _xsetbv(0, u64::from(cpuid(0xd, 0).eax) & VECTOR_FEATURES);
    }
    ring3::on_fault(on_fault);
    descriptors::load();
    interrupts::start();
    Ok(())
}

pub fn cpuid(leaf: u32, part: u32) -> CpuidResult {
    // SAFETY: every x86-64 CPU has `cpuid`. Newer compilers know that.
    #[allow(unused_unsafe)]
    unsafe {
        __cpuid_count(leaf, part)
    }
}

pub fn vector_features() -> u64 {
    // SAFETY: `start` enabled XSAVE.
    unsafe { _xgetbv(0) }
}

/// Randomness that the host can neither see nor choose, where the CPU is real.
pub fn entropy() -> [u8; 32] {
    let draw = |_| {
        let mut word = 0;
        // SAFETY: `start` checked for RDRAND.
        let ready = unsafe { _rdrand64_step(&mut word) } == 1;
        // Some faulty CPUs report success with a constant.
        (ready && word != 0 && word != u64::MAX).then_some(word.to_le_bytes())
    };
    let mut seed = [0; 32];
    let word = || (0..100).find_map(draw).expect("RDRAND gives randomness");
    seed.as_chunks_mut().0.fill_with(word);
    seed
}

/// Of the last page fault.
pub fn faulted_address() -> u64 {
    Cr2::read_raw()
}
