//! A process's cores among one another. Each is a task, and the kernel finds it a CPU.

use alloc::boxed::Box;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed};

use abi::calls::Errno;
use defence::{Reading, Touch};
use platform::{
    Cores, Life, Outcome, Request,
    turns::{self, Presence},
};

use super::{
    Ring3,
    core::Core,
    futex, spawn,
    window::{HALT, Window},
};
use crate::{
    proxy,
    task::{self, Awaited},
};

/// What the other cores see of one. It outlasts that core's task, and serves the next.
#[derive(Default)]
pub struct Seat {
    task: AtomicUsize,
    presence: Presence<Word>,
    is_woken: AtomicBool,
}

/// Only ring 0 uses it, so nothing comes between a look and a sleep.
#[derive(Default)]
pub struct Word(AtomicU32);

impl Word {
    fn name(&self) -> Awaited {
        Awaited::Word(self.0.as_ptr() as u64)
    }
}

impl turns::Word for Word {
    const SPINS: u32 = 1;

    fn load(&self) -> u32 {
        self.0.load(Relaxed)
    }

    fn swap(&self, new: u32) -> u32 {
        self.0.swap(new, Relaxed)
    }

    fn replace(&self, old: u32, new: u32) -> bool {
        self.0.compare_exchange(old, new, Relaxed, Relaxed).is_ok()
    }

    fn sleep(&self, seen: u32) {
        if self.load() == seen {
            task::sleep(self.name());
        }
    }

    fn wake_one(&self) {
        task::wake(self.name(), 1);
    }
}

impl Ring3 {
    /// A program that does not keep its ticks stalls only its own process here.
    #[inline]
    pub(super) fn halt(&self) {
        let seats = self.seats.iter().enumerate();
        let present = seats.filter(|(_, seat)| seat.presence.is_there());
        (present.clone()).for_each(|(index, _)| Window::of(index).set(HALT, 1));
        present.for_each(|(_, seat)| seat.presence.await_end());
    }

    /// In a forked child, which has only the first core.
    pub(super) fn forget_cores(&mut self) {
        self.seats.clear();
        self.core.seat = None;
    }

    fn seat(&mut self, index: usize) -> &'static Seat {
        while self.seats.len() <= index {
            self.seats.push(Box::leak(Box::default()));
        }
        self.seats[index]
    }
}

impl Cores for Ring3 {
    type Core = Core;
    type Word = Word;

    fn seat_first(&mut self) {
        let seat = self.seat(0);
        seat.task.store(task::current(), Relaxed);
        self.core.take_seat(seat);
    }

    fn exchange(&mut self, core: &mut Core) {
        core::mem::swap(&mut self.core, core);
    }

    fn begin_run(&mut self) {
        self.core.seat.inspect(|seat| seat.presence.begin());
        // This core may have received it while it waited for a reply of its own.
        if proxy::try_with(|proxy| proxy.has_work()) == Some(true) {
            task::wake(Awaited::Work, 1);
        }
    }

    fn start(&mut self, index: usize, life: Life<Core>) -> Result<(), Errno> {
        let seat = self.seat(index);
        let live = move || {
            let mut core = Core::new(index);
            core.take_seat(seat);
            if let Err(exit) = life(core) {
                spawn::end(exit);
            }
        };
        seat.task.store(task::add(index, Box::new(live))?, Relaxed);
        Ok(())
    }

    fn wake(&mut self, index: usize) {
        if let Some(seat) = self.seats.get(index) {
            seat.is_woken.store(true, Relaxed);
            task::rouse(seat.task.load(Relaxed));
        }
    }

    /// Its task ends before another is in ring 0, so the next can have its stack.
    fn retire(&mut self) {}
}

impl Core {
    fn take_seat(&mut self, seat: &'static Seat) {
        self.seat = Some(seat);
        self.window.heed_halts();
    }
}

impl platform::Core for Core {
    fn disturbed(&mut self) -> bool {
        self.is_disturbed()
    }

    fn touch(&mut self, lists: [&[Touch]; 2]) -> Reading {
        self.refill(lists)
    }

    fn end_run(&mut self) {
        self.seat.inspect(|seat| seat.presence.end());
    }

    fn call(&mut self, request: &mut Request) -> Outcome {
        let outcome = futex::call(request, true);
        if matches!(outcome, Outcome::Replied(..0)) {
            self.raised = proxy::with(|proxy| proxy.take_raised());
        }
        outcome
    }

    fn sleep(&mut self, nanoseconds: Option<u64>) {
        let Some(seat) = self.seat else { return };
        if proxy::with(|proxy| proxy.prepare_wait(nanoseconds)) && !seat.is_woken.load(Relaxed) {
            task::ensure_alive();
            task::sleep(Awaited::Work);
        }
        seat.is_woken.store(false, Relaxed);
        task::ensure_alive();
    }
}
