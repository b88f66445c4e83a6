//! What the CPU offers.

use core::arch::x86_64::{__cpuid_count, _rdrand64_step, _xgetbv, _xsetbv, CpuidResult};

use platform::VECTOR_FEATURES;
use x86_64::registers::control::{Cr4, Cr4Flags};

/// An error names a feature that this CPU lacks.
pub(crate) fn enable() -> Result<(), &'static str> {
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
    // SAFETY: the CPU has all of these, and has not been in ring 3 yet.
    unsafe {
        Cr4::write(flags);
        _xsetbv(0, u64::from(cpuid(0xd, 0).eax) & VECTOR_FEATURES);
    }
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
    // SAFETY: `enable` enabled XSAVE.
    unsafe { _xgetbv(0) }
}

/// Randomness that the host can neither see nor choose, where the CPU is real.
pub fn entropy() -> [u8; 32] {
    let draw = |_| {
        let mut word = 0;
        // SAFETY: `enable` checked for RDRAND.
        let ready = unsafe { _rdrand64_step(&mut word) } == 1;
        // Some faulty CPUs report success with a constant.
        (ready && word != 0 && word != u64::MAX).then_some(word.to_le_bytes())
    };
    let mut seed = [0; 32];
    let word = || (0..100).find_map(draw).expect("RDRAND gives randomness");
    seed.as_chunks_mut().0.fill_with(word);
    seed
}
