//! Refills, which run in ring 3.

use alloc::boxed::Box;

use abi::layout::{PAGE_SIZE, REFILL_RET_OFFSET};
use defence::{Reading, Touch, Use};
use platform::{Access, Cpu};

use super::{
    Enclave,
    window::{self, REFILL_STACK},
};
use crate::cpu::{ring3::Frame, sensor, tlb};

/// The budget does not pay for these rounds, so a host that upsets each must not keep them going.
const REPEATS: usize = 4;

impl Enclave {
    pub(super) fn refill(&mut self, lists: [&[Touch]; 2]) -> Reading {
        let address = |touch: &Touch| (touch.page * PAGE_SIZE + REFILL_RET_OFFSET, touch.how);
        let mut touches = lists.into_iter().flatten().map(address).peekable();
        tlb::settle();
        self.exited_before_refill |= sensor::take();
        self.losses_seen = tlb::losses();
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
            let losses = tlb::losses();
            self.touch_listed(round);
            if tlb::losses() == losses {
                break;
            }
        }
    }

    fn touch_listed(&mut self, round: [u64; 3]) {
        let mut cpu = (self.refill_cpu.take()).unwrap_or_else(|| Box::new(Cpu::new(0)));
        [cpu.gpr[7], cpu.gpr[6], cpu.gpr[2]] = round;
        let [start, next] = window::refill_addresses();
        // A page may lie past the end of its file.
        for rip in [start].into_iter().chain([next; window::LIST_ROOM]) {
            cpu.gpr[4] = REFILL_STACK - 16;
            let mut frame = Frame::at(rip, 0);
            let mut stops = core::iter::repeat_with(|| self.enter(&mut cpu, &mut frame));
            if let Some(Ok(_)) = stops.find_map(|stop| stop) {
                break;
            }
        }
        self.refill_cpu = Some(cpu);
    }

    /// `None` for a page that a refill must not touch.
    pub(super) fn use_of_page(&self, page: u64) -> Option<Use> {
        let start = page.checked_mul(PAGE_SIZE)?;
        let area = self.areas.get(&start)?;
        match (area.access.read && !area.is_shared()).then_some(area.access)? {
            Access { execute: true, .. } => Some(Use::Execute),
            Access { write: true, .. } => Some(Use::Write),
            _ => Some(Use::Read),
        }
    }
}
