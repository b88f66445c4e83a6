//! Refills, which run in ring 3.

use alloc::boxed::Box;

use abi::layout::{PAGE_SIZE, REFILL_RET_OFFSET};
use defence::{Reading, Touch};
use platform::{
    Cpu,
    cpu::{RBP, RDI, RDX, RSI, RSP},
};
use ring0::{entry::Frame, sensor, tlb};

use super::{core::Core, window};

/// The budget does not pay for these rounds, so a host that upsets each must not keep them going.
const REPEATS: usize = 4;

impl Core {
    /// As [`defence::Tlb::disturbed`].
    pub(super) fn is_disturbed(&mut self) -> bool {
        self.settle();
        self.exited_before_refill |= sensor::take();
        core::mem::replace(&mut self.loss_seen, tlb::last_loss()) != self.loss_seen
    }

    pub(super) fn refill(&mut self, lists: [&[Touch]; 2]) -> Reading {
        let address = |touch: &Touch| (touch.page * PAGE_SIZE + REFILL_RET_OFFSET, touch.how);
        let mut touches = lists.into_iter().flatten().map(address).peekable();
        self.is_disturbed();
        loop {
            let round = self.window.list(&mut touches);
            self.touch_listed(round);
            self.last_round = Some(round);
            if touches.peek().is_none() {
                break;
            }
        }
        Reading::Exact {
            exited: sensor::take(),
        }
    }

    /// Refills while the program stands between two ticks. One round holds all of a hot tier.
    pub(super) fn repeat_last_round(&mut self) {
        let Some(round) = self.last_round else { return };
        for _ in 0..REPEATS {
            let loss = tlb::last_loss();
            self.touch_listed(round);
            // The host's own exits upset a round too.
            self.exited |= sensor::take();
            if tlb::last_loss() == loss {
                break;
            }
        }
    }

    fn touch_listed(&mut self, round: [u64; 3]) {
        let mut cpu = (self.refill_cpu.take()).unwrap_or_else(|| Box::new(Cpu::new(0)));
        [cpu.gpr[RDI], cpu.gpr[RSI], cpu.gpr[RDX]] = round;
        cpu.gpr[RBP] = self.seat.is_some().into();
        let [start, next, stack] = self.window.refill_addresses();
        // A page may lie past the end of its file.
        for rip in [start].into_iter().chain([next; window::LIST_ROOM]) {
            cpu.gpr[RSP] = stack;
            let mut frame = Frame::at(rip, 0);
            let mut stops = core::iter::repeat_with(|| self.enter(&mut cpu, &mut frame));
            if let Some(Ok(_)) = stops.find_map(|stop| stop) {
                break;
            }
        }
        self.refill_cpu = Some(cpu);
    }
}
