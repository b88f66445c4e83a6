//! The time for which Linux lets the kernel run enclaves.
//!
//! Linux's scheduler has the CPUs, and gives the kernel turns on them. Between two turns a CPU's work
//! waits where it stood, as it would wait for the lock.

use core::mem::take;

use abi::vm::{
    machine::MOST_CPUS,
    region::Header,
    vmpl::{END, LEND, RUN, TAKE_BACK, wish},
};
use ring0::{context, cpus, global::Global, sensor, tlb};
use snp::svsm::Refusal;

use super::{callers::Words, region};

/// What a shift does with the rest of the kernel.
#[derive(Clone, Copy)]
pub struct Work {
    /// Makes the first task.
    pub begin: fn(),
    /// Each CPU starts here.
    pub run: extern "C" fn() -> !,
    /// Forgets all tasks, and all that they had.
    pub end: fn(),
}

#[derive(Clone, Copy)]
enum Place {
    Nowhere,
    Running,
    Waiting { root: u64, mark: u64 },
}

#[derive(Clone, Copy)]
struct Cpu {
    place: Place,
    /// What Linux is to hear at the end of this turn.
    wishes: u64,
    pokes: u64,
}

const IDLE: Cpu = Cpu {
    place: Place::Nowhere,
    wishes: 0,
    pokes: 0,
};

struct Shift {
    has_begun: bool,
    cpus: [Cpu; MOST_CPUS],
}

static SHIFT: Global<Shift> = Global::new(Shift {
    has_begun: false,
    cpus: [IDLE; _],
});

/// It does not return if the CPU gets a turn. [`end_turn`] then has the answer.
pub fn serve(work: Work, number: u32, mut words: Words) -> Result<Words, Refusal> {
    match number {
        RUN => match region::missing(0, size_of::<Header>() as u64) {
            Some(chunk) => words = [wish::LEND, 0, chunk, 0],
            None => begin_turn(work),
        },
        LEND => region::lend(words[0], words[1])?,
        TAKE_BACK => words[0] = region::take_back(words[0])?,
        END => end(work)?,
        _ => return Err(Refusal::CALL),
    }
    Ok(words)
}

fn begin_turn(work: Work) -> ! {
    if !core::mem::replace(&mut SHIFT.get().has_begun, true) {
        (work.begin)();
    }
    let place = core::mem::replace(&mut SHIFT.get().cpus[cpus::index()].place, Place::Running);
    if let Place::Waiting { root, mark } = place {
        // SAFETY: `end_turn` was given them. A task that a CPU has is not freed, but with the shift.
        unsafe { context::resume(root, mark) }
    }
    // Those were exits for Linux's calls.
    sensor::take();
    context::abandon(work.run)
}

/// The next turn goes on at `mark`, under the present tables.
pub fn end_turn(mark: u64, wishes: u64, chunk: u64) -> Words {
    let (index, root) = (cpus::index(), tlb::root());
    let cpu = &mut SHIFT.get().cpus[index];
    cpu.place = Place::Waiting { root, mark };
    let more =
        (u64::from(region::has_returned()) * wish::TAKE_BACK) | (index as u64) << wish::CPU_SHIFT;
    [
        wishes | take(&mut cpu.wishes) | more,
        take(&mut cpu.pokes),
        chunk,
        0,
    ]
}

fn end(work: Work) -> Result<(), Refusal> {
    let mut shift = SHIFT.get();
    if shift
        .cpus
        .iter()
        .any(|cpu| matches!(cpu.place, Place::Running))
    {
        return Err(Refusal::BUSY);
    }
    (shift.has_begun, shift.cpus) = (false, [IDLE; _]);
    region::return_all();
    (work.end)();
    Ok(())
}

/// Linux hears of them when this turn ends, since a turn cannot end just anywhere.
pub fn note(wishes: u64, pokes: u64) {
    let cpu = &mut SHIFT.get().cpus[cpus::index()];
    (cpu.wishes, cpu.pokes) = (cpu.wishes | wishes, cpu.pokes | pokes);
}

pub fn has_notes() -> bool {
    let cpu = SHIFT.get().cpus[cpus::index()];
    cpu.wishes | cpu.pokes != 0
}
