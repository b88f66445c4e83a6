//! Above Linux: the turns that a shift gets on Linux's CPUs.
//!
//! Between two turns a CPU's task stands where it stood, as it would wait for the lock. A CPU that has
//! no task starts afresh, since other shifts use its spare stack meanwhile.

use core::{arch::asm, mem::take};

use abi::vm::{machine::MOST_CPUS, vmpl::wish};
use ring0::{
    context, cpus,
    global::{self, Global},
    guest, sensor, tlb,
};

use crate::layout::STACKS;

/// What Linux hears at the end of a turn.
#[derive(Clone, Copy, Default)]
pub struct Notes {
    pub wishes: u64,
    pub pokes: u64,
    pub chunk: u64,
}

#[derive(Clone, Copy)]
struct Place {
    root: u64,
    mark: u64,
}

impl Place {
    fn here(mark: u64) -> Self {
        let root = tlb::root();
        Self { root, mark }
    }
}

#[derive(Clone, Copy)]
struct Cpu {
    /// Where its next turn goes on.
    task: Option<Place>,
    /// During a turn, where [`give`] goes on.
    giver: Option<Place>,
    notes: Notes,
}

struct Turns {
    cpus: [Cpu; MOST_CPUS],
    /// The CPU that is in [`wait_for`], and a bit for each that has halted for that.
    waiter: Option<usize>,
    held_up: u64,
    waits: u64,
    is_urgent: bool,
}

static TURNS: Global<Turns> = Global::new(Turns {
    cpus: [Cpu {
        task: None,
        giver: None,
        notes: Notes {
            wishes: 0,
            pokes: 0,
            chunk: 0,
        },
    }; _],
    waiter: None,
    held_up: 0,
    waits: 0,
    is_urgent: false,
});

fn with_own<T>(work: impl FnOnce(&mut Cpu) -> T) -> T {
    work(&mut TURNS.get().cpus[cpus::index()])
}

/// Runs the shift on this CPU until that [`leave`]s. Its first turn begins with `start`.
pub fn give(start: extern "C" fn() -> !) -> Notes {
    if !is_held_up() {
        // The exits were for Linux's calls, and the selectors may be another shift's.
        sensor::take();
        clear_selectors();
        context::capture(&mut |mark| {
            with_own(|cpu| cpu.giver = Some(Place::here(mark)));
            match with_own(|cpu| cpu.task.take()) {
                // SAFETY: `leave` has made it. A task that a CPU has is not freed, but with the shift.
                Some(task) => unsafe { context::resume(task.root, task.mark) },
                None => context::abandon(start),
            }
        });
    }
    if is_held_up() {
        TURNS.get().held_up |= 1 << cpus::index();
        note(wish::HALT, 0);
    }
    with_own(|cpu| take(&mut cpu.notes))
}

/// Ends this CPU's turn, and returns in its next. Other CPUs have the lock meanwhile, and the TLB is lost.
pub fn leave(wishes: u64) {
    note(wishes, 0);
    sensor::set_aside(|| {
        context::capture(&mut |mark| {
            with_own(|cpu| cpu.task = STACKS.contains(&mark).then(|| Place::here(mark)));
            let giver = with_own(|cpu| cpu.giver.take()).expect("it is in a turn");
            // SAFETY: `give` has not returned, and nothing else runs on its stack.
            unsafe { context::resume(giver.root, giver.mark) }
        });
    });
}

/// Has Linux see to a wish. The shift's other CPUs do nothing in ring 0 meanwhile, so this can come in the
/// middle of any change to the shift's own state. Nothing that shifts have in common may be borrowed.
#[cold]
pub fn wait_for(wish: u64, chunk: u64) {
    assert!(can_wait(), "only a task waits for Linux");
    with_own(|cpu| cpu.notes.chunk = chunk);
    TURNS.get().waiter = Some(cpus::index());
    global::set_aside(|| leave(wish));
    let mut turns = TURNS.get();
    (turns.waiter, turns.waits) = (None, turns.waits + 1);
    turns.cpus[cpus::index()].notes.pokes |= take(&mut turns.held_up);
}

pub fn can_wait() -> bool {
    let local = 0_u8;
    STACKS.contains(&(&raw const local as u64)) && !TURNS.get().is_urgent
}

/// For `work` that has what shifts have in common. It must make do with the memory at hand.
pub fn without_waiting(work: impl FnOnce()) {
    TURNS.get().is_urgent = true;
    work();
    TURNS.get().is_urgent = false;
}

/// Grows with each [`wait_for`].
pub fn waits() -> u64 {
    TURNS.get().waits
}

/// Whether another CPU is in [`wait_for`]. Whoever has just got the lock must then [`leave`].
#[inline]
pub fn is_held_up() -> bool {
    guest::has_linux() && TURNS.get().waiter.is_some_and(|cpu| cpu != cpus::index())
}

/// A bit for each CPU that may be in this shift's ring 3.
pub fn takers() -> u64 {
    let turns = TURNS.get();
    let is_taker = |&cpu: &usize| !guest::has_linux() || turns.cpus[cpu].giver.is_some();
    ((0..MOST_CPUS).filter(is_taker)).fold(0, |bits, cpu| bits | 1 << cpu)
}

/// Linux hears of them when this turn ends, since a turn cannot end just anywhere.
pub fn note(wishes: u64, pokes: u64) {
    with_own(|Cpu { notes, .. }| {
        (notes.wishes, notes.pokes) = (notes.wishes | wishes, notes.pokes | pokes);
    });
}

pub fn has_notes() -> bool {
    with_own(|cpu| cpu.notes.wishes | cpu.notes.pokes != 0)
}

/// Empties those that ring 3 can load.
pub fn clear_selectors() {
    // SAFETY: ring 0 uses none, and their bases are set at each entry to ring 3.
    unsafe {
        asm!(
            "mov ds, {0:x}", "mov es, {0:x}", "mov fs, {0:x}", "mov gs, {0:x}",
            in(reg) 0, options(nostack, preserves_flags),
        )
    };
}
