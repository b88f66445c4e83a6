//! The time for which Linux lets the kernel run one `run` or `serve`.
//!
//! A shift is a VM in all but name. It lies in memory that Linux has lent, with its own region, and its own
//! copy of the kernel's statics outside this module. Linux's scheduler shares the CPUs among shifts.

use abi::vm::vmpl::{BEGIN, END, GROW, LEND, MOST_SHIFTS, RUN, TAKE_BACK, wish};
use ring0::{cpus, global::Global, tlb};
use snp::svsm::Refusal;

use super::{callers::Words, loans, region};
use crate::{
    memory::{frames, space, tables::Tree},
    shared, turn,
};

/// What a shift does with the rest of the kernel.
#[derive(Clone, Copy)]
pub struct Work {
    /// Makes the first task.
    pub begin: fn(),
    /// A CPU that has no task starts here.
    pub run: extern "C" fn() -> !,
}

/// The tables of each, for the time between its tasks.
static SHIFTS: Global<[Option<Tree>; MOST_SHIFTS]> = Global::new([None; _]);

pub fn serve(work: Work, number: u32, mut words: Words) -> Result<Words, Refusal> {
    let [first, second, shift, _] = words;
    match number {
        BEGIN => words[0] = begin(work, first)?.into(),
        RUN => words = within(shift, || Ok(run(work)))?,
        LEND => within(shift, || region::lend(first, second))?,
        GROW => within(shift, || loans::borrow(first, shift as u8).map(frames::add))?,
        TAKE_BACK => words[0] = loans::take_back(first)?,
        END => end(shift)?,
        _ => return Err(Refusal::CALL),
    }
    Ok(words)
}

fn within<T>(shift: u64, work: impl FnOnce() -> Result<T, Refusal>) -> Result<T, Refusal> {
    let own = SHIFTS.get().get(shift as usize).copied().flatten();
    let (own, boot) = (own.ok_or(Refusal::PARAMETER)?, tlb::root());
    // SAFETY: both map the kernel and this stack. A shift does not end while a CPU is in here.
    unsafe { tlb::switch(own.0) };
    let outcome = work();
    // SAFETY: the same.
    unsafe { tlb::switch(boot) };
    outcome
}

fn begin(work: Work, list: u64) -> Result<u8, Refusal> {
    let shift = (SHIFTS.get().iter().position(Option::is_none)).ok_or(Refusal::BUSY)?;
    let mut block = loans::borrow(list, shift as u8)?.into_iter();
    let own = space::for_shift(&mut block).expect("a block holds the statics");
    SHIFTS.get()[shift] = Some(own);
    within(shift as u64, || {
        frames::start_on_loan();
        frames::add(block);
        (work.begin)();
        Ok(shift as u8)
    })
}

fn run(work: Work) -> Words {
    if let Some(chunk) = shared::missing(0, 1) {
        return [wish::LEND, 0, chunk, 0];
    }
    let mut notes = turn::give(work.run);
    frames::shed(shared::allowance(), loans::give_up);
    region::return_sealed();
    if notes.wishes & wish::LEND != 0 && frames::spare() < region::TABLES {
        notes.wishes |= wish::GROW;
    }
    if loans::has_returns() {
        notes.wishes |= wish::TAKE_BACK;
    }
    let cpu = (cpus::index() as u64) << wish::CPU_SHIFT;
    [notes.wishes | cpu, notes.pokes, notes.chunk, 0]
}

fn end(shift: u64) -> Result<(), Refusal> {
    within(shift, || {
        let is_idle = turn::takers() == 0;
        is_idle.then(region::return_all).ok_or(Refusal::BUSY)
    })?;
    SHIFTS.get()[shift as usize] = None;
    loans::give_up_memory(shift as u8);
    Ok(())
}
