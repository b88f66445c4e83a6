//! Interrupts under restricted injection: each CPU has a shared page in which the host leaves one.

use core::sync::atomic::{AtomicU16, Ordering::SeqCst};

use abi::{
    layout::PAGE_SIZE,
    vm::machine::{SHARED_ALIAS, snp::INBOXES},
};
use snp::{
    ghcb::code,
    inbox::{IS_RAISED, SET},
    reason::Reason,
    save_area::feature::RESTRICTED_INJECTION,
};

use crate::{apic, cpus, guest, host};

fn page() -> u64 {
    INBOXES + cpus::index() as u64 * PAGE_SIZE
}

/// Once on each CPU, when it has its gates and before its APIC is on.
pub fn open() {
    if guest::has(RESTRICTED_INJECTION) {
        host::share(page());
        host::write(page(), [0_u64; 8]);
        host::ask(code::INBOX, [SET, page()], &[]);
    }
}

/// Gives the interrupt's vector, if there is one. From now on the host may raise #HV again.
pub fn empty() -> Option<u64> {
    // SAFETY: `open` has shared the page, and any bits are a valid word.
    let word = unsafe { AtomicU16::from_ptr((SHARED_ALIAS + page()) as *mut u16) };
    match u64::from(word.swap(0, SeqCst) & !IS_RAISED) {
        0 => None,
        vector @ (apic::TIMER..=apic::POKE | apic::SPURIOUS) => Some(vector),
        _ => guest::stop(Reason::FalseEvent),
    }
}
