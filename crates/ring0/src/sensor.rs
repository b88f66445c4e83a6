//! The exact exit sensor: for each CPU, a word that its every exit to the host writes.
//!
//! Under QEMU only the witness writes one. Without that, no exit is ever seen.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use abi::{layout::page_floor, vm::machine::DIRECT};

use crate::{cpus, tlb};

/// The frame that holds this CPU's word, and nothing else.
pub fn frame() -> u64 {
    page_floor(cpus::own().exit_code.load(Relaxed))
}

#[inline]
fn rearm() -> bool {
    let address = DIRECT + cpus::own().exit_code.load(Relaxed);
    // SAFETY: the frame is set aside for this word.
    let code = unsafe { &*(address as *const AtomicU64) };
    let exited = code.load(Relaxed) != 0;
    if exited {
        code.store(0, Relaxed);
        tlb::note_loss();
    }
    exited
}

/// Whether the host has taken an exit of its own since this was last asked.
#[inline]
pub fn take() -> bool {
    let earlier = &cpus::own().has_exited;
    let exited = rearm() | earlier.load(Relaxed);
    earlier.store(false, Relaxed);
    exited
}

/// Does what exits by its nature. Such an exit empties the TLB, but is no sign of an attack.
pub fn excuse<T>(exit: impl FnOnce() -> T) -> T {
    cpus::own().has_exited.store(take(), Relaxed);
    let result = exit();
    rearm();
    tlb::note_loss();
    result
}
