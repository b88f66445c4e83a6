//! The private pages of an SEV-SNP guest.

use core::arch::asm;

use abi::{
    layout::PAGE_SIZE,
    vm::machine::{DIRECT, snp::LARGE_PAGE},
};
use snp::{
    ghcb::{Field, TO_PRIVATE, code},
    reason::Reason,
    save_area::SaveArea,
};

use crate::{guest, host, sensor};

/// The RMP has small pages there.
const SIZE_MISMATCH: u32 = 6;

/// Makes a large page fit for use. Off SEV-SNP it is already.
///
/// # Safety
/// No part of it may ever have been validated: the host could then switch between two frames.
pub unsafe fn accept(page: u64) {
    if !guest::is_snp() {
        return;
    }
    sensor::excuse(|| {
        // A list of one entry, whose first word says which is next.
        host::write(host::buffer(), [0, page | TO_PRIVATE << 52 | 1 << 56]);
        while host::read::<u16>(host::buffer()) == 0 {
            let reply = host::ask(
                code::STATE_CHANGE,
                [0; 2],
                &[(Field::Scratch, host::buffer())],
            );
            host::demand(reply.get(Field::Second) == Some(0));
        }
        let mut small = (page..page + LARGE_PAGE).step_by(PAGE_SIZE as usize);
        // SAFETY: the caller's promise.
        let outcome = match unsafe { validate(page, true) } {
            // SAFETY: the same, since that has changed nothing.
            Err(SIZE_MISMATCH) => small.try_for_each(|page| unsafe { validate(page, false) }),
            outcome => outcome,
        };
        outcome.unwrap_or_else(|_| guest::stop(Reason::ValidatedTwice));
    });
}

/// An error of zero says that it was validated already.
///
/// # Safety
/// As for [`accept`].
unsafe fn validate(page: u64, is_large: bool) -> Result<(), u32> {
    let (status, was_valid): (u64, u8);
    // SAFETY: the caller's promise.
    unsafe {
        asm!(
            "pvalidate", "setc {}", lateout(reg_byte) was_valid,
            inout("rax") DIRECT + page => status, in("ecx") u32::from(is_large), in("edx") 1,
            options(nostack),
        );
    }
    match (status as u32, was_valid) {
        (0, 0) => Ok(()),
        (status, _) => Err(status),
    }
}

/// # Safety
/// The frame must be a validated small page that nothing uses, and `state` fit for a CPU to run.
pub(crate) unsafe fn make_save_area(frame: u64, state: SaveArea) {
    // VMPL1 gets no rights.
    const AS_SAVE_AREA: u64 = 1 | 1 << 16;
    let status: u64;
    // SAFETY: the caller's promise.
    unsafe {
        ((DIRECT + frame) as *mut SaveArea).write(state);
        asm!(
            "rmpadjust", inout("rax") DIRECT + frame => status, in("rcx") 0_u64, in("rdx") AS_SAVE_AREA,
            options(nostack),
        );
    }
    host::demand(status as u32 == 0);
}
