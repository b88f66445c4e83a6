//! The traits that the shield and the defence know this platform by.

mod memory;

use alloc::vec::Vec;
use core::{ops::Range, sync::atomic::AtomicU64};

use abi::{
    calls::Errno,
    layout::{CODE, PAGE_SIZE},
    tlb::TlbRoom,
};
use defence::{
    Frame, Machine, Mapping, OutOfMemory, Page, PageMemory, Reading, Tlb, Touch, Use, sensor::Pace,
};
use linux::{
    call, descriptor, futex,
    highway::Highway,
    signals,
    spawn::{self, Exec},
};
use platform::{Core as _, *};

use crate::{
    account::Account,
    clocks::Clocks,
    cores::{Core, Seats},
    entropy,
    frames::{self, Frames},
    futex::Futex,
    gate,
    link::Segment,
    switch,
    touch::{self, Private},
};

pub struct Process {
    /// The one that is in the shield.
    core: Core,
    seats: Seats,
    tlb_room: TlbRoom,
    account: Option<&'static Account>,
    frames: Frames,
    private: Private,
    highway: Highway,
    clocks: Clocks,
    exec: Exec,
    link: Option<Segment>,
    inherited_signals: (u64, u64),
}

impl Process {
    pub fn new(clocks: Clocks, link: Option<u64>, tlb_room: TlbRoom) -> Result<Self, Errno> {
        Ok(Self {
            core: Core::first()?,
            seats: Seats::default(),
            tlb_room,
            account: None,
            inherited_signals: signals::install(recover)?,
            frames: Frames::default(),
            private: Private::default(),
            highway: Highway::default(),
            clocks,
            exec: Exec::default(),
            link: link.map(Segment::attach).transpose()?,
        })
    }

    /// In a forked child, which has no workers and only the first core.
    fn forget_threads(&mut self) {
        self.highway.forget_workers();
        self.seats.forget(&mut self.core);
    }

    fn home(&self, frame: Frame) -> *mut Page {
        assert!(
            self.frames.holds(frame),
            "the pager names only frames that it was given"
        );
        frames::home(frame) as *mut Page
    }
}

fn recover(rip: u64, trap: Trap) -> Option<u64> {
    match CODE.contains(&rip) || abi::layout::is_miss(rip) {
        true => Some(switch::leave_after_trap(rip, trap)),
        false => touch::recovery(rip).or_else(|| gate::recovery(rip)),
    }
}

impl PageMemory for Process {
    fn page(&mut self, frame: Frame) -> &mut Page {
        let home = self.home(frame);
        // SAFETY: a frame's home is mapped for good, and only `self` lends it.
        (self.frames.stage.page(frame)).unwrap_or_else(|| unsafe { &mut *home })
    }

    fn pair(&mut self, a: Frame, b: Frame) -> (&mut Page, &mut Page) {
        assert_ne!(a, b, "a pair is two frames");
        if !self.frames.stage.is_empty() {
            self.frames.stage.send_home();
        }
        // SAFETY: as above, and they differ.
        unsafe { (&mut *self.home(a), &mut *self.home(b)) }
    }
}

impl Machine for Process {
    fn allocate(&mut self, count: u32) -> Result<Frame, OutOfMemory> {
        self.frames.allocate(count).map_err(|_| OutOfMemory)
    }

    fn give_back(&mut self, frames: &[Frame]) {
        self.frames.give_back(frames);
    }

    fn expect(&mut self, frame: Frame) {
        if self.frames.are_moved() {
            self.frames.stage.admit(frame);
        }
    }

    fn map(&mut self, mappings: &[Mapping], is_hot: bool) -> Result<(), OutOfMemory> {
        if is_hot || self.frames.must_open(mappings) {
            self.seats.halt();
        }
        self.frames.map(mappings, is_hot).map_err(|_| OutOfMemory)
    }

    fn map_new(&mut self, mappings: &[Mapping], is_hot: bool) -> Result<(), OutOfMemory> {
        if is_hot {
            self.seats.halt();
        }
        self.frames.map_new(mappings).map_err(|_| OutOfMemory)
    }

    fn unmap(&mut self, mappings: &[Mapping]) -> Result<(), OutOfMemory> {
        self.seats.halt();
        self.frames.unmap(mappings).map_err(|_| OutOfMemory)
    }

    fn set_blank(&mut self, pages: Range<u64>, is_blank: bool) -> Result<bool, OutOfMemory> {
        self.seats.halt();
        let range = pages.start * PAGE_SIZE..pages.end * PAGE_SIZE;
        let done = self.frames.set_blank(range, is_blank);
        done.map(|()| true).map_err(|_| OutOfMemory)
    }

    fn mapping_limit(&self) -> usize {
        self.frames.mapping_limit()
    }

    fn sense(&mut self) -> Reading {
        Reading::Timed(self.core.sensor.take_timing())
    }

    fn set_pace(&mut self, pace: Pace) {
        self.core.sensor.set_pace(pace);
    }
}

impl Tlb for Process {
    #[inline]
    fn disturbed(&mut self) -> bool {
        self.core.sensor.is_stirred()
    }

    fn use_of(&self, page: u64) -> Option<Use> {
        Some(self.touch_of(page)?.how)
    }

    fn touch_of(&self, page: u64) -> Option<Touch> {
        self.private.touch_of(page)
    }

    fn touch(&mut self, lists: [&[Touch]; 2]) -> Reading {
        self.frames.reprotect();
        self.core.touch(lists)
    }

    fn sleeps_in_storm(&mut self, milliseconds: u32) -> bool {
        crate::sensor::sleeps_in_storm(milliseconds)
    }

    fn access_map(&mut self) -> &mut [u64] {
        self.core.switch.access_map()
    }
}

impl Platform for Process {}

impl Processor for Process {
    #[inline(always)]
    fn run(&mut self, cpu: &mut Cpu, at: u32, budget: u32) -> Ran {
        self.frames.reprotect();
        self.core.run(cpu, at, budget)
    }

    #[inline(always)]
    fn slot(&self, offset: u32) -> u64 {
        self.core.slot(offset)
    }

    #[inline(always)]
    fn set_slot(&mut self, offset: u32, value: u64) {
        self.core.set_slot(offset, value);
    }
}

impl Hardware for Process {
    #[inline(always)]
    fn has_sensed(&self) -> bool {
        self.core.sensor.has_sensed()
    }

    fn start_sensor(&mut self, probing: bool) -> Result<bool, Errno> {
        self.core.sensor.start(probing)
    }

    fn tlb_room(&self) -> TlbRoom {
        self.tlb_room
    }

    fn in_team(most: usize, job: &(dyn Fn() + Sync)) {
        linux::team::run(most, job);
    }

    fn vector_features(&self) -> u64 {
        switch::vector_features()
    }

    fn entropy(&mut self) -> [u8; 32] {
        entropy::seed()
    }
}

impl Calls for Process {
    #[inline(always)]
    fn call(&mut self, request: &mut Request, interruptible: bool) -> Outcome {
        let words = call::words(request);
        if request.holes().is_empty()
            // SAFETY: the call table lets a call point only into its request, with room enough.
            && let Some(reply) = unsafe { self.clocks.answer(&words) }
        {
            return Outcome::Replied(reply);
        }
        self.core.make_call(request, &words, interruptible)
    }

    fn submit(&mut self, ticket: u32, request: Request) -> Result<(), Errno> {
        self.core.sensor.note_call();
        self.highway.submit(ticket, request)
    }

    fn complete(&mut self) -> Option<Completion> {
        if spawn::borrows_memory() {
            None
        } else {
            self.highway.complete()
        }
    }

    fn reserve_workers(&mut self, count: u32) -> Result<(), Errno> {
        self.highway.reserve_workers(count as usize)
    }

    fn cancel(&mut self, ticket: u32) {
        self.highway.cancel(ticket);
    }

    fn wait(&mut self, nanoseconds: Option<u64>) {
        if spawn::borrows_memory() {
            futex::sleep(nanoseconds)
        } else {
            self.highway.wait(nanoseconds)
        }
    }

    fn answer_clocks(&mut self, may: bool) {
        self.clocks.open_gate(may);
    }

    fn identity_changed(&mut self) {
        if !spawn::borrows_memory() {
            self.highway.retire_workers();
        }
    }

    fn own_descriptor(&self) -> Option<i32> {
        descriptor::get()
    }

    fn move_own_descriptor(&mut self) -> Result<(), Errno> {
        descriptor::adopt(descriptor::word())
    }
}

impl Signals for Process {
    fn inherited_signals(&mut self) -> (u64, u64) {
        self.inherited_signals
    }

    fn dispose(&mut self, signal: u8, disposition: Disposition, flags: u64) {
        signals::dispose(signal.into(), disposition, flags);
    }

    fn block_signals(&mut self, mask: u64) {
        signals::block(mask);
    }

    #[inline(always)]
    fn take_signal(&mut self) -> Option<SignalInfo> {
        self.core.take_signal()
    }
}

impl Processes for Process {
    fn fork(&mut self, flags: u32) -> Result<u32, Errno> {
        self.seats.prepare_fork();
        let pid = self.frames.fork(|| spawn::fork(flags))?;
        if pid == 0 {
            self.forget_threads();
            self.link.iter_mut().for_each(Segment::forked);
        }
        Ok(pid)
    }

    fn vfork(flags: u32, child: &mut dyn FnMut() -> Exit) -> Result<u32, Errno> {
        // The child has shared the words at `%gs`, but not the registers.
        spawn::vfork(flags, child).inspect(|_| switch::forget_fs_base())
    }

    fn exec(&mut self, arguments: &[Vec<u8>], environment: &[Vec<u8>]) -> Errno {
        self.exec.run(arguments, environment)
    }

    #[inline]
    fn link(&mut self) -> Option<&mut dyn platform::Link> {
        self.link.as_mut().map(|link| link as _)
    }

    fn fork_enclave(&mut self, token: u64) -> Result<u32, Errno> {
        let link = self.link.as_mut().ok_or(Errno::ENOSYS)?;
        self.seats.prepare_fork();
        let pid = self.frames.fork(|| link.fork_enclave(token))?;
        if pid == 0 {
            self.forget_threads();
        }
        Ok(pid)
    }

    fn account(&mut self, name: Option<u64>) -> Option<(&'static AtomicU64, u64)> {
        self.account = self.account.or_else(|| Account::open(name));
        self.account.map(|account| (&account.debt, account.name()))
    }
}

impl Cores for Process {
    type Core = Core;
    type Word = Futex;

    fn seat_first(&mut self) {
        self.seats.seat_first(&mut self.core);
    }

    fn exchange(&mut self, core: &mut Core) {
        core::mem::swap(&mut self.core, core);
        crate::sensor::go_on();
        crate::sensor::end_lap();
    }

    fn begin_run(&mut self) {
        self.frames.reprotect();
        crate::sensor::end_lap();
        self.core.begin_run();
    }

    fn start(&mut self, index: usize, life: Life<Core>) -> Result<(), Errno> {
        self.seats.start(index, &self.core, life)
    }

    fn wake(&mut self, index: usize) {
        self.seats.wake(index);
    }

    fn retire(&mut self) {
        self.core.retire();
    }
}
