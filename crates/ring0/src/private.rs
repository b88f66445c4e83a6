//! The private pages of an SEV-SNP guest.

use core::arch::asm;

use abi::{
    layout::PAGE_SIZE,
    vm::machine::{DIRECT, snp::LARGE_PAGE},
};
use snp::{
    ghcb::{Field, MOST_CHANGES, TO_PRIVATE, TO_SHARED, code},
    reason::Reason,
    rights::{ALL, failure::SIZE_MISMATCH},
    save_area::SaveArea,
};

use crate::{guest, host, sensor};

/// Frames that change their state together.
pub type Batch = [u64; MOST_CHANGES];

/// Makes a large page fit for use. Off SEV-SNP it is already.
///
/// # Safety
/// No part of it may be validated, in any frame: the host could then switch between two.
pub unsafe fn accept(page: u64) {
    if !guest::is_snp() {
        return;
    }
    sensor::excuse(|| {
        change_states(&[page | 1 << 56], TO_PRIVATE);
        let small = (page..page + LARGE_PAGE).step_by(PAGE_SIZE as usize);
        // SAFETY: the caller's promise. A try that fails changes nothing.
        let try_as = |page, is_large| unsafe { validate(page, is_large, true) };
        let outcome = match try_as(page, true) {
            Err(SIZE_MISMATCH) => small.clone().try_for_each(|page| try_as(page, false)),
            outcome => outcome,
        };
        outcome.unwrap_or_else(|_| guest::stop(Reason::ValidatedTwice));
        small.for_each(evict_lines);
        if guest::insecure_is_open() {
            // SAFETY: it is not safe, as the launch's measurement says.
            _ = unsafe { adjust(page, true, ALL, false) };
        }
    });
}

/// Lets the host have these frames. It cannot read what they held.
///
/// # Safety
/// Nothing may use them until [`regain`], and every CPU must flush its TLB before then.
pub unsafe fn release(frames: &Batch) {
    sensor::excuse(|| {
        for &frame in frames {
            // SAFETY: the caller's promise. If this changes nothing, the validated frame is elsewhere.
            unsafe { validate(frame, false, false) }
                .unwrap_or_else(|_| guest::stop(Reason::Replaced));
        }
        change_states(frames, TO_SHARED);
    });
}

/// # Safety
/// It must come once for each [`release`].
pub unsafe fn regain(frames: &Batch) {
    sensor::excuse(|| {
        change_states(frames, TO_PRIVATE);
        for &frame in frames {
            // SAFETY: `release` has taken the one validation back.
            unsafe { validate(frame, false, true) }
                .unwrap_or_else(|_| guest::stop(Reason::ValidatedTwice));
            evict_lines(frame);
        }
    });
}

fn change_states(pages: &[u64], state: u64) {
    // The list starts with the numbers of the next page and of the last.
    let (list, last) = (host::buffer(), pages.len() as u16 - 1);
    host::write(list, [0, last, 0, 0]);
    for (page, place) in pages.iter().zip((list + 8..).step_by(8)) {
        host::write(place, page | state << 52);
    }
    while host::read::<u16>(list) <= last {
        let reply = host::ask(code::STATE_CHANGE, [0; 2], &[(Field::Scratch, list)]);
        host::demand(reply.get(Field::Second) == Some(0));
    }
}

/// AMD's remedy for CPUs on which a host could keep stale lines of a new page in the cache.
pub(crate) fn evict_lines(page: u64) {
    for offset in [0, PAGE_SIZE - 1] {
        // SAFETY: the page has just been validated.
        unsafe { ((DIRECT + page + offset) as *const u8).read_volatile() };
    }
}

/// An error of zero says that it was so already.
///
/// # Safety
/// As for [`accept`] or, to take a validation back, for [`release`].
pub(crate) unsafe fn validate(page: u64, is_large: bool, is_valid: bool) -> Result<(), u32> {
    let (status, is_unchanged): (u64, u8);
    // SAFETY: the caller's promise.
    unsafe {
        asm!(
            "pvalidate", "setc {}", lateout(reg_byte) is_unchanged,
            inout("rax") DIRECT + page => status, in("ecx") u32::from(is_large),
            in("edx") u32::from(is_valid), options(nostack),
        );
    }
    match (status as u32, is_unchanged) {
        (0, 0) => Ok(()),
        (status, _) => Err(status),
    }
}

/// # Safety
/// The frame must be a validated small page that nothing uses, and `state` fit for a CPU to run.
pub(crate) unsafe fn make_save_area(frame: u64, state: SaveArea) {
    // SAFETY: the caller's promise.
    host::demand(unsafe {
        ((DIRECT + frame) as *mut SaveArea).write(state);
        adjust(
            frame,
            false,
            u8::from(guest::insecure_is_open()) * ALL,
            true,
        )
        .is_ok()
    });
}

/// Sets VMPL1's rights to a validated page, and whether a CPU can run from it.
///
/// # Safety
/// The page must be fit for both.
pub(crate) unsafe fn adjust(
    page: u64,
    is_large: bool,
    rights: u8,
    is_save_area: bool,
) -> Result<(), u32> {
    let wish = u32::from_le_bytes([1, rights, is_save_area.into(), 0]);
    let status: u64;
    // SAFETY: the caller's promise.
    unsafe {
        asm!(
            "rmpadjust", inout("rax") DIRECT + page => status, in("rcx") u64::from(is_large),
            in("rdx") u64::from(wish), options(nostack),
        );
    }
    match status as u32 {
        0 => Ok(()),
        status => Err(status),
    }
}
