//! What CPUID says of the TLBs. A host can make that up.

use std::arch::x86_64::{__cpuid_count, CpuidResult};

/// More than any TLB has, which bounds what a host gains by a lie that timing misses.
const MOST_ENTRIES: u32 = 4_096;
/// Intel's servers have had at least so many since before CPUID said.
const UNSAID_ENTRIES: u32 = 1_536;

/// Second-level entries for small pages.
pub struct Claim {
    pub code: u32,
    pub data: u32,
    /// Whether those are the same entries.
    pub shared: bool,
}

pub fn claim() -> Claim {
    let amd = cpuid(0x8000_0006, 0).ebx;
    if amd != 0 {
        // From Zen 5 on they count in 32s, and hypervisors hide the bit that says so.
        let entries = |field: u32| match field & 0xfff {
            few @ ..256 => (32 * few).min(MOST_ENTRIES),
            many => many,
        };
        return Claim {
            code: entries(amd),
            data: entries(amd >> 16),
            shared: false,
        };
    }
    const UNIFIED_SECOND_LEVEL: u32 = 2 << 5 | 3;
    let parts = (cpuid(0, 0).eax >= 0x18).then(|| 0..=cpuid(0x18, 0).eax.min(16));
    let parts = parts.into_iter().flatten().map(|part| cpuid(0x18, part));
    let small = parts.filter(|tlb| tlb.edx & 0xff == UNIFIED_SECOND_LEVEL && tlb.ebx & 1 != 0);
    let entries = small.map(|tlb| (tlb.ebx >> 16) * tlb.ecx.min(MOST_ENTRIES));
    let entries = entries.reduce(|a, b| a.saturating_add(b).min(MOST_ENTRIES));
    let entries = entries.unwrap_or(UNSAID_ENTRIES).min(MOST_ENTRIES);
    Claim {
        code: entries,
        data: entries,
        shared: true,
    }
}

fn cpuid(leaf: u32, part: u32) -> CpuidResult {
    // SAFETY: every x86-64 CPU has `cpuid`. Newer compilers know that.
    #[allow(unused_unsafe)]
    unsafe {
        __cpuid_count(leaf, part)
    }
}
