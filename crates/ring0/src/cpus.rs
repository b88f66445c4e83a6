//! What each CPU has of its own.

use core::{
    cell::UnsafeCell,
    mem::MaybeUninit,
    sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed},
};

use abi::vm::machine::MOST_CPUS;
use x86_64::structures::{gdt::GlobalDescriptorTable, tss::TaskStateSegment};

/// It is aligned to this too, so that code on one of its stacks finds it.
pub(crate) const RECORD_BYTES: u64 = 16 << 10;

/// The tops of a CPU's stacks, as offsets in its [`Record`].
pub(crate) mod stack {
    /// For what ring 3 causes.
    pub const ENTRY: u64 = super::RECORD_BYTES;
    pub const INTERRUPT: u64 = ENTRY - 256;
    /// For the time without the lock.
    pub const WAIT: u64 = INTERRUPT - 256;
    /// For what may find the stack broken.
    pub const EMERGENCY: u64 = WAIT - 256;
    /// For the time between two tasks.
    pub const SPARE: u64 = EMERGENCY - 256;
}

/// Only a CPU that has the lock uses these words, except as they say.
#[repr(C, align(16384))]
pub(crate) struct Record {
    pub index: AtomicUsize,
    /// Where its own stack stands meanwhile.
    pub left_stack: AtomicU64,
    /// It clears this by itself, once it has saved ring 3's registers.
    pub is_in_ring3: AtomicBool,
    /// A bit for each interrupt that has come. Its handlers set them.
    pub interrupts: AtomicU64,
    /// It watches this while it spins.
    pub is_poked: AtomicBool,
    /// How often it looks for the lock before it halts. Zero stands for ever.
    pub patience: AtomicU64,
    pub timer_runs: AtomicBool,

    pub root: AtomicU64,
    /// It has changed an entry itself, and must flush before it uses that.
    pub is_stale: AtomicBool,
    /// Another CPU has, so it must flush as soon as it gets the lock.
    pub is_outdated: AtomicBool,
    pub last_loss: AtomicU64,

    /// The physical address of its sensor's word.
    pub exit_code: AtomicU64,
    /// An exit was seen just before one that it asked for.
    pub has_exited: AtomicBool,
    /// There was an exit since it last left ring 3, so the host may have left an event pending.
    pub is_suspicious: AtomicBool,
    /// Another CPU has poked it, and so the exit for that is no sign of an attack.
    pub awaits_poke: AtomicBool,

    pub tables: UnsafeCell<MaybeUninit<(GlobalDescriptorTable<9>, TaskStateSegment)>>,
    stacks: UnsafeCell<[u8; RECORD_BYTES as usize - 512]>,
}

const _: () = assert!(size_of::<Record>() as u64 == RECORD_BYTES);

// SAFETY: only its own CPU uses its tables and its stacks.
unsafe impl Sync for Record {}

// SAFETY: zero is valid for each field.
static RECORDS: [Record; MOST_CPUS] = unsafe { core::mem::zeroed() };
/// The CPU that has the lock, and how many have been started.
pub(crate) static HOLDER: AtomicUsize = AtomicUsize::new(0);
pub(crate) static STARTED: AtomicUsize = AtomicUsize::new(1);
static LOSSES: AtomicU64 = AtomicU64::new(0);

/// This CPU's number.
#[inline]
pub fn index() -> usize {
    HOLDER.load(Relaxed) % MOST_CPUS
}

#[inline]
pub(crate) fn own() -> &'static Record {
    &RECORDS[index()]
}

/// This CPU's TLB may have lost its entries.
#[inline]
pub(crate) fn note_loss() {
    let number = LOSSES.load(Relaxed) + 1;
    LOSSES.store(number, Relaxed);
    own().last_loss.store(number, Relaxed);
}

pub(crate) fn record(cpu: usize) -> &'static Record {
    &RECORDS[cpu]
}

pub(crate) fn others() -> impl Iterator<Item = &'static Record> {
    let started = RECORDS.iter().take(STARTED.load(Relaxed));
    started.filter(|record| record.index.load(Relaxed) != index())
}

impl Record {
    pub fn top(&self, stack: u64) -> u64 {
        core::ptr::from_ref(self) as u64 + stack
    }
}
