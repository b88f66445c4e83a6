//! The exact exit sensor: for each CPU, a word that its every exit to the host writes.
//!
//! On SEV-SNP it is the exit code in the CPU's save area. Under QEMU only the witness writes one, and
//! without that no exit is ever seen.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use abi::{
    layout::page_floor,
    vm::machine::{DIRECT, EXIT_CODE},
};

use crate::{cpus, guest};

/// A save area has the kernel's registers too, so ring 3 must not read it. Instead the word is the
/// CPU's whole LDT, and until an exit it holds this descriptor, whose limit is zero. `lsl` of the
/// [`SELECTOR`] then tells ring 3 just that one bit.
pub(crate) const DESCRIPTOR: u64 = 0xf3 << 40;
pub const SELECTOR: u16 = 7;

/// The frame that ring 3 may see. Off SEV-SNP it holds this CPU's word, and nothing else.
pub fn frame() -> u64 {
    match guest::is_snp() {
        true => page_floor(EXIT_CODE),
        false => page_floor(cpus::own().exit_code.load(Relaxed)),
    }
}

/// Forgets an exit, and says whether there was one.
#[inline]
pub(crate) fn rearm() -> bool {
    let address = DIRECT + cpus::own().exit_code.load(Relaxed);
    // SAFETY: the frame is set aside for this word.
    let code = unsafe { &*(address as *const AtomicU64) };
    let armed = if guest::is_snp() { DESCRIPTOR } else { 0 };
    let exited = code.load(Relaxed) != armed;
    if exited {
        code.store(armed, Relaxed);
        cpus::own().is_suspicious.store(true, Relaxed);
        cpus::note_loss();
    }
    exited
}

/// Whether there was an exit since the word was last armed. [`take`] will still tell of it.
pub(crate) fn look() -> bool {
    let exited = rearm();
    cpus::own().has_exited.fetch_or(exited, Relaxed);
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
    cpus::note_loss();
    result
}

/// The same, where others use this CPU's sensor meanwhile. They neither take an earlier exit nor leave one.
pub fn set_aside(exit: impl FnOnce()) {
    let exited = take();
    excuse(exit);
    cpus::own().has_exited.store(exited, Relaxed);
}
