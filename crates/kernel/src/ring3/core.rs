//! One core of a process: the task that runs its threads in ring 3.

use alloc::boxed::Box;

use abi::context::{COUNTING_REGISTER, TICK_BITS, slot};
use platform::{Access, Cpu, Processor, Ran, SignalInfo, Stop, Trap};
use ring0::{
    entry::{self, Frame, vector},
    sensor, tlb,
};

use super::{
    cores::Seat,
    pages,
    trap::trap,
    window::{HALT, LIMIT, Way, Window},
};
use crate::task::{self, reclaim};

/// Instructions before other tasks get a turn, and what a stop counts as.
const SLICE: u64 = 2_000_000;
const STOP_COST: u64 = 2_000;
/// The flags that a thread keeps between runs.
const KEPT_FLAGS: u64 = 0xed7;

#[derive(Default)]
pub struct Core {
    pub(super) window: Window,
    /// `None` while it is the only core.
    pub(super) seat: Option<&'static Seat>,
    /// The signal that came with the error of a call outside the shield.
    pub(super) raised: Option<SignalInfo>,

    /// The host took an exit that the defence has not been told of.
    pub(super) exited: bool,
    /// The same, for one that a refill has made good. It waits for the next sample: a stop for it
    /// would bring the host's next fault in the kernel, and so a stop at every tick.
    pub(super) exited_before_refill: bool,
    /// The TLB's last loss when it was last known to be whole.
    pub(super) loss_seen: u64,
    /// The registers of a refill.
    pub(super) refill_cpu: Option<Box<Cpu>>,
    /// Those that name the list in the window, once there is one.
    pub(super) last_round: Option<[u64; 3]>,

    /// Instructions until other tasks get a turn.
    slice: u64,
    /// The timer has fired since they last had one.
    is_overdue: bool,
}

impl Processor for Core {
    fn run(&mut self, cpu: &mut Cpu, at: u32, budget: u32) -> Ran {
        let counter = self.window.begin(budget);
        match self.window.get(slot::LENT) {
            0 => cpu.gpr[COUNTING_REGISTER] = counter,
            _ => self.window.set(slot::COUNTER, counter),
        }
        if self.exited {
            self.window.set(HALT, 1);
        }
        let (mut frame, before) = (Frame::at(at.into(), cpu.flags), self.count(cpu));
        let stopped = loop {
            if let Some(stopped) = self.enter(cpu, &mut frame) {
                break stopped;
            }
            // The shield can take over only at the next tick, and the way there must not show.
            self.settle();
            self.exited |= sensor::take();
            if self.window.has_sensor && tlb::last_loss() != self.loss_seen {
                self.window.set(HALT, 1);
                self.repeat_last_round();
            }
        };
        cpu.flags = frame.flags & KEPT_FLAGS;
        self.window.set(HALT, 0);
        self.exited |= sensor::take();

        let stop = match stopped {
            Ok(Way::Tick | Way::Refilled) => Stop::Tick,
            Ok(Way::Syscall) => Stop::Syscall,
            Err(trap) if !abi::layout::is_miss(frame.rip) => {
                self.window.set(slot::RESUME, frame.rip);
                Stop::Trap(trap)
            }
            Ok(Way::Miss) | Err(_) => Stop::Miss(self.window.get(slot::TARGET)),
        };
        // The program can write the counter, and gains nothing by it.
        let charged = self.count(cpu).wrapping_sub(before);
        let instructions = (charged >> TICK_BITS).min(u32::MAX.into());
        self.slice = self.slice.saturating_sub(instructions + STOP_COST);
        if self.slice == 0 {
            self.give_way();
        }
        Ran {
            stop,
            resume: self.window.get(slot::RESUME) as u32,
            instructions,
            ticks: charged % (1 << TICK_BITS),
        }
    }

    fn slot(&self, offset: u32) -> u64 {
        self.window.get(offset)
    }

    fn set_slot(&mut self, offset: u32, value: u64) {
        if offset < slot::END {
            self.window.set(offset, value);
        }
    }
}

impl Core {
    pub(super) fn new(index: usize) -> Self {
        Self {
            window: pages::with(|pages| Window::open(index, &mut pages.lower)),
            ..Self::default()
        }
    }

    /// It reaches zero when the budget is spent.
    fn count(&self, cpu: &Cpu) -> u64 {
        let counter = match self.window.get(slot::LENT) {
            0 => cpu.gpr[COUNTING_REGISTER],
            _ => self.window.get(slot::COUNTER),
        };
        counter.wrapping_add(self.window.get(LIMIT))
    }

    /// Does all that costs the TLB its entries, and that must come before ring 3 runs.
    #[inline]
    pub(super) fn settle(&mut self) {
        task::share_out();
        self.window.follow_sensor();
        tlb::settle();
    }

    /// Runs until the window is left, or for a fault that is the shield's to see to. `None` after
    /// one that the kernel has seen to.
    pub(super) fn enter(&mut self, cpu: &mut Cpu, frame: &mut Frame) -> Option<Result<Way, Trap>> {
        self.settle();
        let timer_has_fired = task::enter_ring3(cpu, frame, self.window.gs_base());
        let stopped = match frame.vector {
            vector::LEAVE => {
                // The program's own `int` faults, as one for any other vector does.
                let way = self.window.way_before(frame.rip);
                frame.rip = frame.rip.wrapping_sub(2);
                Some(way.ok_or_else(|| trap(frame, cpu, 0)))
            }
            vector::FIRST_INTERRUPT.. => None,
            vector::PAGE_FAULT => {
                let address = entry::faulted_address();
                let need = Access {
                    read: true,
                    write: frame.error & Trap::WRITE != 0,
                    execute: frame.error & Trap::FETCH != 0,
                };
                let is_mended = pages::with(|pages| pages.mend(address, need));
                (!is_mended).then(|| Err(trap(frame, cpu, address)))
            }
            _ => Some(Err(trap(frame, cpu, 0))),
        };
        if timer_has_fired {
            // A program that the timer finds twice in one slice has not kept its ticks.
            if core::mem::replace(&mut self.is_overdue, true) {
                self.give_way();
            }
            task::wind_timer();
        }
        stopped
    }

    fn give_way(&mut self) {
        (self.slice, self.is_overdue) = (SLICE, false);
        reclaim::make_room();
        task::end_slice();
        task::ensure_alive();
    }
}
