//! The root of the page tables, and flushes on all CPUs.

use core::{
    arch::asm,
    sync::atomic::Ordering::{Acquire, Relaxed},
};

use abi::vm::machine::{DIRECT, ROOT};

use crate::{
    apic,
    cpus::{self, Record, note_loss},
    guest, sensor,
};

/// Changes whenever this CPU's TLB may have lost its entries, and differs between CPUs.
#[inline]
pub fn last_loss() -> u64 {
    cpus::own().last_loss.load(Relaxed)
}

#[inline]
pub fn root() -> u64 {
    let root: u64;
    // SAFETY: it only reads the register.
    unsafe { asm!("mov {}, cr3", out(reg) root, options(nomem, nostack, preserves_flags)) };
    root & !guest::c_bit()
}

/// Comes before every write to `CR3` by a CPU that has the lock.
pub fn announce(root: u64) {
    // SAFETY: the frame is set aside for this word.
    unsafe { ((DIRECT + ROOT) as *mut u64).write_volatile(root) };
    cpus::own().root.store(root, Relaxed);
    cpus::own().is_stale.store(false, Relaxed);
    note_loss();
}

/// # Safety
/// The tables must map the kernel and the present stack as the present ones do.
pub unsafe fn switch(root: u64) {
    announce(root);
    // SAFETY: the caller's promise.
    unsafe {
        asm!("mov cr3, {}", in(reg) root | guest::c_bit(), options(nostack, preserves_flags))
    };
}

/// Comes before an entry of the present tables loses a right, a mark or its frame. No other CPU uses
/// them until the lock is given up. This one must [`settle`] before it uses that entry.
#[inline]
pub fn withdraw() {
    let own = cpus::own();
    own.is_stale.store(true, Relaxed);
    recall(|other| other.root.load(Relaxed) == own.root.load(Relaxed));
}

/// The same for the tables of every address space that these CPUs may use, with a bit for each.
pub fn withdraw_all(cpus: u64) {
    cpus::own().is_stale.store(true, Relaxed);
    recall(|other| cpus >> other.index.load(Relaxed) & 1 != 0);
}

/// The same for pages that only ring 0 uses, so ring 3 may go on.
pub fn withdraw_from_ring0() {
    cpus::own().is_stale.store(true, Relaxed);
    cpus::others().for_each(|other| other.is_outdated.store(true, Relaxed));
}

#[inline]
pub fn settle() {
    if cpus::own().is_stale.load(Relaxed) {
        // SAFETY: they are the present tables.
        unsafe { switch(root()) }
    }
}

/// A host that withholds the interrupt can only stall the VM.
#[inline]
fn recall(is_concerned: impl Fn(&Record) -> bool) {
    for other in cpus::others().filter(|other| is_concerned(other)) {
        other.is_outdated.store(true, Relaxed);
        if other.is_in_ring3.load(Acquire) {
            sensor::excuse(|| {
                apic::poke(other.index.load(Relaxed));
                while other.is_in_ring3.load(Acquire) {
                    core::hint::spin_loop();
                }
            });
        }
    }
}
