//! What the CPU offers.

use core::arch::x86_64::{__cpuid_count, _rdrand64_step, _xgetbv, _xsetbv, CpuidResult};

use abi::vm::machine::{DIRECT, snp::CPUID};
use platform::VECTOR_FEATURES;
use snp::{
    cpuid::{Table, XSAVE},
    reason::Reason,
};
use x86_64::registers::control::{Cr4, Cr4Flags};

use crate::guest;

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
    if guest::is_snp() {
        let [eax, ebx, ecx, edx] = checked_cpuid(leaf, part);
        return CpuidResult { eax, ebx, ecx, edx };
    }
    // SAFETY: every x86-64 CPU has `cpuid`. Newer compilers know that.
    #[allow(unused_unsafe)]
    unsafe {
        __cpuid_count(leaf, part)
    }
}

/// From the CPUID page, and never from the host. What depends on this CPU's state is worked out.
pub(crate) fn checked_cpuid(leaf: u32, part: u32) -> [u32; 4] {
    // SAFETY: the launch has put it there, and nothing writes it.
    let table = unsafe { &*((DIRECT + CPUID) as *const Table) };
    let [eax, mut ebx, mut ecx, edx] = table.find(leaf, part).unwrap_or_default();
    let has_xsave = Cr4::read().contains(Cr4Flags::OSXSAVE);
    match (leaf, part) {
        (1, _) => ecx = ecx & !(1 << 27) | u32::from(has_xsave) << 27,
        // Protection keys stay off.
        (7, 0) => ecx &= !(1 << 4),
        // Programs make room for XSAVE by this, so no part of it may be left out.
        (XSAVE, 0 | 1) => {
            let enabled = if has_xsave { vector_features() } else { 0 };
            let ends = (2..8).filter(|part| enabled >> part & 1 != 0).map(|part| {
                let found = table.find(XSAVE, part).filter(|&[size, ..]| size != 0);
                let [size, offset, ..] = found.unwrap_or_else(|| guest::stop(Reason::FalseCpuid));
                offset.saturating_add(size)
            });
            ebx = ends.fold(576, u32::max);
        }
        _ => {}
    }
    [eax, ebx, ecx, edx]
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
