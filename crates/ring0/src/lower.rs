//! The level below the kernel, where Linux runs: its CPUs, and its rights to pages.

use core::{
    arch::asm,
    sync::atomic::{AtomicU8, Ordering::Relaxed},
};

use abi::{
    layout::PAGE_SIZE,
    vm::machine::{DIRECT, snp::LARGE_PAGE},
};
use snp::{
    ghcb::{HAS_LEVELS, creation},
    reason::Reason,
    rights::{ALL, EXECUTE_SUPERVISOR, READ, failure::SIZE_MISMATCH},
    save_area::{SaveArea, efer},
};

use crate::{guest, host, lock, private};

pub const VMPL: u8 = 1;

/// What Linux may do with a page that it can write.
static GRANTED: AtomicU8 = AtomicU8::new(ALL);

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Page {
    pub address: u64,
    pub is_large: bool,
}

impl Page {
    pub fn small(address: u64) -> Self {
        let is_large = false;
        Self { address, is_large }
    }

    pub fn bytes(self) -> u64 {
        if self.is_large { LARGE_PAGE } else { PAGE_SIZE }
    }

    pub fn parts(self) -> impl Iterator<Item = u64> + Clone {
        (self.address..self.address + self.bytes()).step_by(PAGE_SIZE as usize)
    }
}

/// Gives the first CPU a save area for Linux. It comes before that CPU is started.
///
/// # Safety
/// The frame must be a small page of the launch that holds a CPU's state, and nothing else may use it.
pub unsafe fn create_first(frame: u64) {
    host::demand_features(HAS_LEVELS);
    // SAFETY: the caller's promise. At that level no state reaches anything of the kernel's.
    unsafe {
        let mut state = ((DIRECT + frame) as *const SaveArea).read();
        (state.vmpl, state.features) = (VMPL, guest::features());
        private::make_save_area(frame, state);
    }
    host::create_cpu(0, VMPL, creation::LATER, frame);
}

/// Lets Linux have this CPU, and other CPUs the lock. The host may bring it back at any time.
pub fn run() {
    lock::descend(VMPL);
}

/// # Safety
/// The page must be validated, and hold nothing of the kernel's, now or later.
pub unsafe fn grant(page: Page) {
    // SAFETY: the caller's promise.
    unsafe { set_rights(page, GRANTED.load(Relaxed)) }
}

/// No later [`grant`] lets ring 0 execute the page.
pub fn grant_no_more_code() {
    GRANTED.store(ALL & !EXECUTE_SUPERVISOR, Relaxed);
}

/// Linux's ring 0 can then execute it, and nothing below can write it.
///
/// # Safety
/// As for [`grant`].
pub unsafe fn grant_code(page: Page) {
    // SAFETY: the caller's promise.
    unsafe { set_rights(page, READ | EXECUTE_SUPERVISOR) }
}

/// On every CPU, Linux can then only read these small pages.
///
/// # Safety
/// As for [`grant`].
pub unsafe fn freeze(pages: &[u64]) {
    for &page in pages {
        // SAFETY: the caller's promise.
        unsafe { set_rights(Page::small(page), READ) };
    }
    flush_all_cpus();
}

/// # Safety
/// Linux must be fit to have them.
unsafe fn set_rights(page: Page, rights: u8) {
    // SAFETY: the caller's promise.
    let give = |page: Page| unsafe { private::adjust(page.address, page.is_large, rights, false) };
    let outcome = match give(page) {
        Err(SIZE_MISMATCH) => page.parts().map(Page::small).try_for_each(give),
        outcome => outcome,
    };
    host::demand(outcome.is_ok());
}

/// As [`grant`], for a page that has just been validated. The host may have put any frame of this
/// guest's there, and the guest's key would show what that held.
///
/// # Safety
/// As for [`grant`].
pub unsafe fn grant_new(page: Page) {
    // SAFETY: the caller's promise.
    unsafe {
        ((DIRECT + page.address) as *mut u8).write_bytes(0, page.bytes() as usize);
        grant(page);
    }
}

/// Validates a page, and grants it. An error is the instruction's status.
///
/// # Safety
/// As for [`grant`], but no part of it may be validated, in any frame.
pub unsafe fn validate(page: Page) -> Result<(), u32> {
    // SAFETY: the caller's promise.
    match unsafe { private::validate(page.address, page.is_large, true) } {
        Err(0) => guest::stop(Reason::ValidatedTwice),
        outcome => outcome?,
    }
    page.parts().for_each(private::evict_lines);
    // SAFETY: the same.
    unsafe { grant_new(page) };
    Ok(())
}

/// Afterwards no frame is validated for this page.
///
/// # Safety
/// It must be a page of Linux's that the kernel does not use.
pub unsafe fn invalidate(page: Page) -> Result<(), u32> {
    // SAFETY: the caller's promise.
    unsafe {
        // The RMP keeps the rights, and a later validation would bring them back.
        set_rights(page, 0);
        match private::validate(page.address, page.is_large, false) {
            Err(0) => guest::stop(Reason::Replaced),
            outcome => outcome.inspect_err(|_| grant(page)),
        }
    }
}

/// False unless the page holds a state for Linux's own level. Linux can then only read it.
///
/// # Safety
/// It must be a page of Linux's. The kernel must never write the level or the features in it.
pub unsafe fn make_save_area(frame: u64) -> bool {
    let state = (DIRECT + frame) as *const SaveArea;
    // SAFETY: the caller's promise. No CPU can change the state once it is judged.
    unsafe {
        host::demand(private::adjust(frame, false, READ, false).is_ok());
        flush_all_cpus();
        let state = state.read_volatile();
        let is_lower = state.vmpl == VMPL || guest::insecure_is_open();
        let is_fit = is_lower && state.features == guest::features() && state.efer & efer::SVM != 0;
        let is_guarded = is_fit && !guest::insecure_is_open();
        let rights = if is_guarded {
            READ
        } else {
            GRANTED.load(Relaxed)
        };
        host::demand(private::adjust(frame, false, rights, is_fit).is_ok());
        is_fit
    }
}

/// It fails while a CPU runs from it.
///
/// # Safety
/// [`make_save_area`] must have made it.
pub unsafe fn unmake_save_area(frame: u64) -> Result<(), u32> {
    // SAFETY: the caller's promise.
    unsafe { private::adjust(frame, false, GRANTED.load(Relaxed), false) }
}

/// RMPADJUST leaves the old rights in other CPUs' TLBs, and those that run Linux would heed no poke.
pub fn flush_all_cpus() {
    // By the address space of this guest, with the global pages.
    const ALL_OF_GUEST: u64 = 0b1100;
    // SAFETY: it changes no memory.
    unsafe {
        asm!("invlpgb", "tlbsync", in("rax") ALL_OF_GUEST, in("ecx") 0, in("edx") 0, options(nostack))
    };
}

/// Takes all of Linux's rights to these pages. It may have handed them on, but no CPU runs below it.
///
/// # Safety
/// They must be validated, and no save areas.
pub unsafe fn withdraw(pages: impl IntoIterator<Item = Page>) {
    // SAFETY: the caller's promise.
    let take = |page: Page| unsafe { private::adjust(page.address, page.is_large, 0, false) };
    for page in pages {
        let outcome = match take(page) {
            Err(SIZE_MISMATCH) => page.parts().map(Page::small).try_for_each(take),
            outcome => outcome,
        };
        host::demand(outcome.is_ok());
    }
    flush_all_cpus();
    // So that their enclaves refill.
    crate::tlb::withdraw_from_ring0();
}
