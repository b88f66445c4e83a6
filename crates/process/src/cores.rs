//! Cores, each of which is a thread of Linux's. The first is the one that signals come to.

use alloc::{boxed::Box, vec::Vec};
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

use abi::{calls::Errno, context::slot};
use defence::{Reading, Touch};
use linux::{
    call::{self, NEVER},
    futex::give_way,
    highway::Sleeper,
    holes,
    signals::{self, CAUGHT},
    spawn,
    sys::{self, address},
    thread,
};
use platform::{Cpu, Life, Outcome, Processor, Ran, Request, SignalInfo, turns::Presence};
use spin::Mutex;

use crate::{
    context,
    futex::Futex,
    sensor::{self, Sensor},
    switch::Switch,
    touch,
};

const STACK_SIZE: u64 = 2 << 20;

#[derive(Default)]
pub struct Core {
    pub switch: Switch,
    pub sensor: Sensor,
    /// `None` while it is the only core.
    seat: Option<&'static Seat>,
    /// On a later core: what its thread blocks, and the signal that came with a call's error.
    mask: u64,
    raised: Option<[u64; 16]>,
}

/// What the other cores see of one. It outlasts that core's thread, and serves the next.
struct Seat {
    index: usize,
    context: u64,
    stack: u64,
    /// Its thread's, until Linux has ended that.
    id: AtomicU32,
    is_retiring: AtomicBool,
    presence: Presence<Futex>,
    sleeper: Sleeper,
    /// What its next thread starts with.
    core: Mutex<Core>,
    life: Mutex<Option<Life<Core>>>,
}

#[derive(Default)]
pub struct Seats(Vec<&'static Seat>);

impl Core {
    /// For the calling thread, which has no sensor yet.
    pub fn first() -> Result<Self, Errno> {
        let switch = Switch::new()?;
        switch.adopt();
        Ok(Self {
            switch,
            ..Self::default()
        })
    }

    #[inline(always)]
    fn is_first(&self) -> bool {
        self.seat.is_none_or(|seat| seat.index == 0)
    }

    /// If `interruptible`, a caught signal ends the wait.
    #[inline(always)]
    pub fn make_call(
        &mut self,
        request: &mut Request,
        words: &[u64; 7],
        interruptible: bool,
    ) -> Outcome {
        if let Err(errno) = holes::open(request) {
            return Outcome::failed(errno);
        }
        self.sensor.note_call();
        let is_first = self.is_first();
        if !is_first && core::mem::replace(&mut self.mask, signals::worker_mask()) != self.mask {
            signals::set_mask(self.mask);
        }
        let interruptible = interruptible && is_first;
        loop {
            // SAFETY: the call table lets a call point only into its request, with room enough.
            let raw = unsafe { call::unless(if interruptible { &CAUGHT } else { &NEVER }, words) };
            if !is_first {
                self.raised = self.raised.or(signals::take_raised(&raw));
            }
            if interruptible || raw.cut == 0 {
                holes::fill(request);
                return raw.into();
            }
        }
    }

    #[inline(always)]
    pub fn take_signal(&mut self) -> Option<SignalInfo> {
        match self.is_first() {
            true => signals::take(),
            false => self.raised.take().map(signals::information),
        }
    }

    pub fn begin_run(&mut self) {
        self.seat.inspect(|seat| seat.presence.begin());
    }

    pub fn retire(&self) {
        self.seat
            .inspect(|seat| seat.is_retiring.store(true, SeqCst));
    }
}

impl Processor for Core {
    #[inline(always)]
    fn run(&mut self, cpu: &mut Cpu, at: u32, budget: u32) -> Ran {
        self.switch.run(&mut self.sensor, cpu, at, budget)
    }

    #[inline(always)]
    fn slot(&self, offset: u32) -> u64 {
        context::get(offset)
    }

    #[inline(always)]
    fn set_slot(&mut self, offset: u32, value: u64) {
        if offset < slot::END {
            context::set(offset, value);
        }
    }
}

impl platform::Core for Core {
    #[inline]
    fn disturbed(&mut self) -> bool {
        self.sensor.is_stirred()
    }

    fn touch(&mut self, lists: [&[Touch]; 2]) -> Reading {
        let (own, among) = (
            core::iter::once_with(|| self.switch.touch_context()),
            self.seat.map(|seat| seat.index),
        );
        // SAFETY: the defence asks for the use of each page again whenever its mapping changes,
        // and no mapping changes while a core is present.
        let steps = touch::steps(lists, self.sensor.spoilt_passes, among.is_some())
            .map(|(row, step)| unsafe { touch::touch(row, step, among) });
        Reading::Timed(self.sensor.watch_pass(own.chain(steps)))
    }

    fn end_run(&mut self) {
        self.seat.inspect(|seat| seat.presence.end());
    }

    fn call(&mut self, request: &mut Request) -> Outcome {
        let words = call::words(request);
        self.make_call(request, &words, true)
    }

    fn sleep(&mut self, nanoseconds: Option<u64>) {
        let stop = if self.is_first() { &CAUGHT } else { &NEVER };
        self.seat
            .inspect(|seat| seat.sleeper.sleep(nanoseconds, stop));
    }
}

impl Seats {
    /// Comes before a core first leaves the shield.
    pub fn seat_first(&mut self, first: &mut Core) {
        if self.0.is_empty() {
            self.0.push(Seat::new(0, &first.switch, 0));
        }
        first.seat = Some(self.0[0]);
        first.sensor.heed_halts();
    }

    /// The new core senses as `present` does.
    pub fn start(&mut self, index: usize, present: &Core, life: Life<Core>) -> Result<(), Errno> {
        while self.0.len() <= index {
            let (switch, sensor) = (Switch::new()?, present.sensor.another()?);
            let seat = Seat::new(self.0.len(), &switch, sys::allocate(STACK_SIZE)?);
            *seat.core.lock() = Core {
                switch,
                sensor,
                seat: Some(seat),
                ..Core::default()
            };
            self.0.push(seat);
        }
        let seat = self.0[index];
        seat.await_retirement();
        *seat.life.lock() = Some(life);
        // SAFETY: the seat has no thread now, and is never freed.
        unsafe { thread::spawn(seat.stack + STACK_SIZE, &seat.id, live, address(seat)) }.map(drop)
    }

    pub fn wake(&self, index: usize) {
        self.0.get(index).inspect(|seat| seat.sleeper.wake());
    }

    #[inline]
    pub fn halt(&self) {
        let present = || self.0.iter().filter(|seat| seat.presence.is_there());
        // SAFETY: a seat's context is never freed.
        present().for_each(|seat| unsafe { sensor::halt(seat.context) });
        present().for_each(|seat| seat.presence.await_end());
    }

    /// A core that is ending may hold the heap's lock, which a forked child would wait for.
    pub fn prepare_fork(&self) {
        self.0.iter().for_each(|seat| seat.await_retirement());
    }

    /// In a forked child, which has only the first core.
    pub fn forget(&mut self, first: &mut Core) {
        self.0.truncate(1);
        first.seat = None;
    }
}

impl Seat {
    fn new(index: usize, switch: &Switch, stack: u64) -> &'static Self {
        Box::leak(Box::new(Self {
            index,
            context: switch.context(),
            stack,
            id: AtomicU32::new(0),
            is_retiring: AtomicBool::new(false),
            presence: Presence::default(),
            sleeper: Sleeper::new(index),
            core: Mutex::default(),
            life: Mutex::new(None),
        }))
    }

    fn await_retirement(&self) {
        while self.is_retiring.load(SeqCst) && self.id.load(SeqCst) != 0 {
            give_way();
        }
        self.is_retiring.store(false, SeqCst);
    }
}

extern "C" fn live(seat: u64) -> ! {
    // SAFETY: `Seats::start` passes one, and its stack is far larger than the thread's own needs.
    let seat = unsafe {
        let seat = &*(seat as *const Seat);
        _ = signals::use_stack(seat.stack);
        seat
    };
    let mut core = core::mem::take(&mut *seat.core.lock());
    core.switch.adopt();
    core.sensor.adopt();
    core.mask = signals::worker_mask();
    signals::set_mask(core.mask);
    let life = seat.life.lock().take();
    match life.map(|life| life(core)) {
        Some(Ok(core)) => *seat.core.lock() = core,
        Some(Err(exit)) => spawn::end(exit),
        None => {}
    }
    thread::exit()
}
