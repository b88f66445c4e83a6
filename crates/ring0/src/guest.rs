//! Whether this is an SEV-SNP guest, and how one stops.

use core::{
    arch::global_asm,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use abi::vm::machine::DIRECT;
use snp::{
    ghcb,
    handover::{self, Handover},
    reason::Reason,
    save_area::STATUS,
};
use x86_64::registers::model_specific::Msr;

pub(crate) static C_BIT: AtomicU64 = AtomicU64::new(0);
static FEATURES: AtomicU64 = AtomicU64::new(0);
static HAS_LINUX: AtomicBool = AtomicBool::new(false);
static IS_OPEN: AtomicBool = AtomicBool::new(false);

// It takes the request in EDI, and uses no stack. A host that runs it on gets the same again.
global_asm!(
    r#"
    .section .fixed, "ax"
    .globl pageblind_stop
pageblind_stop:
    mov ecx, {msr}
    mov eax, edi
    xor edx, edx
    wrmsr
    rep vmmcall
    jmp pageblind_stop
    .text
"#,
    msr = const ghcb::MSR,
);

unsafe extern "C" {
    safe fn pageblind_stop(request: u64) -> !;
}

/// # Safety
/// It must come first, with the bit that the present tables have, or with zero off SEV-SNP.
pub unsafe fn set_c_bit(mask: u64) {
    C_BIT.store(mask, Relaxed);
    if is_snp() {
        // SAFETY: every SEV guest has it.
        FEATURES.store(unsafe { Msr::new(STATUS).read() } >> 2, Relaxed);
        HAS_LINUX.store(handover().cpus != 0, Relaxed);
        IS_OPEN.store(handover().insecure_is_open != 0, Relaxed);
    }
}

/// Only on SEV-SNP.
pub fn handover() -> Handover {
    // SAFETY: each launch has that page, and any bytes are valid.
    unsafe { ((DIRECT + handover::ADDRESS) as *const Handover).read() }
}

/// Whether the launch has asked that Linux be kept from nothing.
pub fn insecure_is_open() -> bool {
    IS_OPEN.load(Relaxed)
}

/// The launch's, which its measurement covers.
pub(crate) fn features() -> u64 {
    FEATURES.load(Relaxed)
}

pub(crate) fn has(feature: u64) -> bool {
    features() & feature != 0
}

/// The bit that makes a page private, or zero.
#[inline]
pub fn c_bit() -> u64 {
    C_BIT.load(Relaxed)
}

#[inline]
pub fn is_snp() -> bool {
    c_bit() != 0
}

/// Whether Linux runs [below](crate::lower) this kernel. The machine's devices are then Linux's.
#[inline]
pub fn has_linux() -> bool {
    HAS_LINUX.load(Relaxed)
}

/// Asks the host to end the VM. Whatever it does, this CPU never goes on, nor gives the lock up.
#[cold]
pub fn stop(reason: Reason) -> ! {
    pageblind_stop(reason.request())
}
