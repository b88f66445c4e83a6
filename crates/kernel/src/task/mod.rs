//! Processes and their tasks. A process has an address space, a heap, and one proxy to make its calls.
//!
//! A task runs until it sleeps or gives way.

pub mod enclave;
mod line;
pub mod reclaim;
mod resident;
mod schedule;
mod seats;
mod table;

use alloc::boxed::Box;
use core::{
    fmt,
    ops::{ControlFlow, Range},
};

use abi::{calls::Errno, layout::PAGE_SIZE, process::Exit, status, vm::machine::MOST_CPUS};
pub use line::{Line, line, set_quota};
use linux_raw_sys::general::SIGKILL;
pub use resident::Resident;
use ring0::{context, global, tlb};
use schedule::{bury, end_vm};
pub use schedule::{
    demand, end_slice, enter_ring3, let_others_work, rouse, run_next, share_out, sleep, start,
    wake, wind_timer,
};
pub use table::{Awaited, current, owner, process};
use table::{State, TABLE, Task};

use crate::{
    layout::{MESSAGE, PROCESS, SMALL_BLOCKS, STATICS, image, stack},
    memory::{
        frames::{self, Partition},
        objects, sealed, space,
        tables::{FRAME, OWNED, SEALED, Tree},
    },
};

const MOST_LOANS: u8 = 3;

/// What a new process does, given its message. It has its heap by then.
pub type Entry = fn(&[u8]) -> !;

/// Makes a process that is ready to run, and that `line` then belongs to. Gives its number.
pub fn spawn(owner: u64, line: Line, entry: Entry, message: &[u8]) -> Result<usize, Errno> {
    extern "C" fn begin(_: u64) -> ! {
        // SAFETY: `spawn` put these three there, and nothing changes or unmaps them.
        let (entry, message) = unsafe {
            let [entry, length] = (MESSAGE as *const [usize; 2]).read();
            let message = core::slice::from_raw_parts((MESSAGE + 16) as *const u8, length);
            (core::mem::transmute::<usize, Entry>(entry), message)
        };
        entry(message)
    }

    let message_end = MESSAGE + 16 + message.len() as u64;
    reclaim::spare_others(256 + message.len() as u64 / PAGE_SIZE);
    let space = space::new().ok_or(Errno::ENOMEM)?;
    let made = [
        stack(0).start..SMALL_BLOCKS.start,
        MESSAGE..message_end,
        STATICS,
    ]
    .into_iter()
    .try_for_each(|range| space::back(space, range))
    .ok_or(Errno::ENOMEM)
    .and_then(|()| {
        let head = [entry as usize, message.len()].map(usize::to_ne_bytes);
        let mark = prepare_stack(space, 0, begin, 0);
        space::write(space, STATICS.start, image::first_statics());
        space::write(space, MESSAGE, head.as_flattened());
        space::write(space, MESSAGE + 16, message);
        TABLE
            .get()
            .add_process(Task::new(space, mark, owner, line.index()))
    });
    made.inspect_err(|_| space::destroy(space))
}

/// Gives this process a task for a later `core`, whose task before must have ended. Gives its number.
pub fn add(core: usize, work: Box<dyn FnOnce()>) -> Result<usize, Errno> {
    extern "C" fn begin(work: u64) -> ! {
        // SAFETY: it is the box from below.
        let work = unsafe { Box::from_raw(work as *mut Box<dyn FnOnce()>) };
        work();
        TABLE.get().current().state = State::Ended;
        context::abandon(bury)
    }

    (1..MOST_CPUS)
        .contains(&core)
        .then_some(())
        .ok_or(Errno::EAGAIN)?;
    reclaim::spare_others(128);
    space::back(space::current(), stack(core)).ok_or(Errno::ENOMEM)?;
    let work = Box::into_raw(Box::new(work));
    let mark = prepare_stack(space::current(), core, begin, work as u64);
    // SAFETY: no task has got the box.
    (TABLE.get().add_task(mark)).inspect_err(|_| drop(unsafe { Box::from_raw(work) }))
}

/// Gives the mark at which a task calls `entry`.
fn prepare_stack(space: Tree, core: usize, entry: extern "C" fn(u64) -> !, argument: u64) -> u64 {
    let first_words = context::first_words(entry, argument).map(u64::to_ne_bytes);
    let mark = stack(core).end - size_of_val(&first_words) as u64;
    space::write(space, mark, first_words.as_flattened());
    mark
}

/// Copies this process, but for the lower half of its address space and its other tasks. Gives the
/// copy's number, and `None` in the copy.
pub fn fork(line: Line) -> Result<Option<usize>, Errno> {
    let mut made = Ok(0);
    let is_copy = context::capture(&mut |mark| {
        made = space::new().ok_or(Errno::ENOMEM).and_then(|copy| {
            let owner = owner();
            let added = [PROCESS, STATICS]
                .into_iter()
                .try_for_each(|range| copy_pages(copy, range))
                .and_then(|()| {
                    TABLE
                        .get()
                        .add_process(Task::new(copy, mark, owner, line.index()))
                });
            added.inspect_err(|_| space::destroy(copy))
        });
    });
    if is_copy {
        return Ok(None);
    }
    objects::inherit(process(), made?);
    made.map(Some)
}

fn copy_pages(copy: Tree, range: Range<u64>) -> Result<(), Errno> {
    let copied = space::current().walk(range, |address, slot| {
        let entry = slot.get();
        if entry & (OWNED | SEALED) == 0 {
            return ControlFlow::Continue(());
        }
        reclaim::spare_others(1);
        let Some(place) = copy.make(address, Partition::Enclaves) else {
            return ControlFlow::Break(());
        };
        let made = match entry & SEALED {
            0 => frames::take_copy(entry & FRAME).map(|frame| frame | entry & !FRAME),
            // A forgery fails the fork here, and stops this task when it needs the page.
            _ => sealed::open(entry, address).ok().map(|frame| frame | OWNED),
        };
        made.map_or(ControlFlow::Break(()), |entry| {
            place.set(entry);
            ControlFlow::Continue(())
        })
    });
    copied.continue_value().ok_or(Errno::ENOMEM)
}

/// Each loan takes a part of the stack.
pub fn can_lend() -> bool {
    TABLE.get().current().loans < MOST_LOANS
}

/// Runs `child` in this task as the process behind `line`, until it ends or hands `line` over.
pub fn lend(line: Line, child: &mut dyn FnMut() -> Exit) {
    let number = current();
    let before = TABLE.get().tasks[number];
    context::capture(&mut |mark| {
        TABLE.get().attach(number, line.index());
        TABLE.get().tasks[number].lent_at = mark;
        TABLE.get().tasks[number].loans += 1;
        end(child())
    });
    let task = &mut TABLE.get().tasks[number];
    (task.line, task.lent_at, task.loans) = (before.line, before.lent_at, before.loans);
}

/// Ends the process that this task is running, and its proxy.
pub fn end(ending: Exit) -> ! {
    enclave::leave(line(), ending);
    line().close(ending);
    leave()
}

/// The same, after the proxy has printed one line. That can come in the middle of anything, so the
/// parents whose memory the process has borrowed end with it.
pub fn stop(status: u8, why: fmt::Arguments) -> ! {
    TABLE.get().current().lent_at = 0;
    line().channel().last_words.set(why);
    end(Exit::Status(status))
}

/// Leaves the process that this task is running, whose line is closed or another task's by now.
pub fn leave() -> ! {
    let Task {
        process, lent_at, ..
    } = *TABLE.get().current();
    if lent_at != 0 {
        // SAFETY: `lend` has not returned, so its part of this stack is as it left it.
        unsafe { context::resume(tlb::root(), lent_at) }
    }
    tlb::withdraw();
    let mut table = TABLE.get();
    let seated = table.tasks_of(process).fold(0_u64, |cpus, task| {
        task.state = State::Ended;
        cpus | task.cpu.map_or(0, |cpu| 1 << cpu)
    });
    (0..MOST_CPUS)
        .filter(|cpu| seated >> cpu & 1 != 0)
        .for_each(|cpu| table.poke(cpu));
    drop(table);
    context::abandon(bury)
}

/// Ends this process if its proxy was killed, or its enclave has been ended.
pub fn ensure_alive() {
    let line = line();
    if line.is_gone() || enclave::is_doomed(line) {
        end(Exit::Signal(SIGKILL as u8));
    }
}

/// For a fault of the kernel's own: ends the process that met it, or else the VM.
pub fn fail(why: fmt::Arguments) -> ! {
    if global::none_is_borrowed() && TABLE.get().seated().is_some() {
        stop(status::FAILED, why)
    }
    end_vm(why)
}

pub fn has_several_cpus() -> bool {
    TABLE.get().seats.count > 1
}
