//! The threads that wait on futexes.

use alloc::vec::Vec;

use abi::calls::Sysno;
use linux_raw_sys::general::*;
use platform::Platform;
use space::Placement;

use super::{Scheduler, State, Wait};
use crate::{error::Result, own};

const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

impl<P: Platform> Scheduler<'_, P> {
    /// Wakes one waiter, wherever it waits.
    pub fn wake_one(&mut self, address: u64) -> Result<()> {
        if self.wake(address, u32::MAX, 1) == 0 && self.is_shared(address) {
            own::simple(
                &mut self.space.platform,
                Sysno::futex,
                [address, FUTEX_WAKE.into(), 1],
            )?;
        }
        Ok(())
    }

    /// Marks the robust mutexes that a dying thread holds, and wakes their waiters.
    pub fn release_robust_futexes(&mut self, index: usize) -> Result<()> {
        let thread = &mut self.threads.list[index];
        let (head, id) = (core::mem::take(&mut thread.robust_list), thread.id);
        let Some([mut entry, offset, pending]) = self.space.get_unless_null::<[u64; 3]>(head)?
        else {
            return Ok(());
        };
        let mut entries = Vec::from_iter((pending != 0).then_some(pending & !1));
        while entry & !1 != head && entries.len() < ROBUST_LIST_LIMIT as usize {
            entries.push(entry & !1);
            entry = self.space.get(entry & !1)?;
        }
        // Each word is read and then written.
        if !entries.is_empty() {
            self.space.platform.halt_others();
        }
        for address in entries.into_iter().map(|entry| entry.wrapping_add(offset)) {
            let word: u32 = self.space.get(address)?;
            if word & FUTEX_TID_MASK == id {
                // Another process may add itself as a waiter meanwhile, so one is woken anyway.
                self.space
                    .put(address, word & FUTEX_WAITERS | FUTEX_OWNER_DIED)?;
                self.wake_one(address)?;
            }
        }
        Ok(())
    }

    pub fn is_shared(&self, address: u64) -> bool {
        self.space
            .area(address)
            .is_some_and(|area| area.placement == Placement::Shared)
    }

    /// The first `most` threads that wait at `address`, in the order they came.
    fn waiters(&self, address: u64, wanted: u32, most: usize) -> Vec<usize> {
        let turn = |(index, state): (usize, &State)| match *state {
            State::Waiting(
                Wait::Futex {
                    address: own,
                    bits,
                    turn,
                },
                _,
            ) if own == address && bits & wanted != 0 => Some((turn, index)),
            _ => None,
        };
        let mut waiters: Vec<_> = self
            .threads
            .list
            .iter()
            .map(|thread| &thread.state)
            .enumerate()
            .filter_map(turn)
            .collect();
        waiters.sort_unstable();
        waiters
            .into_iter()
            .take(most)
            .map(|(_, index)| index)
            .collect()
    }

    pub fn wake(&mut self, address: u64, bits: u32, most: usize) -> usize {
        let waiters = self.waiters(address, bits, most);
        for &index in &waiters {
            self.threads.list[index].finish(Ok(0));
        }
        // On one core, a thread that takes its lock again at once would starve the waiter. So the
        // waker gives way one time in eight, at no fixed beat that a loop could fall in with.
        if !waiters.is_empty()
            && !self.threads.is_parallel
            && self.threads.futex_turns.wrapping_mul(GOLDEN_RATIO) >> 61 == 0
        {
            self.threads.slice = 0;
        }
        waiters.len()
    }

    pub fn requeue(&mut self, from: u64, to: u64, most: usize) -> usize {
        let waiters = self.waiters(from, u32::MAX, most);
        for &index in &waiters {
            if let State::Waiting(Wait::Futex { address, .. }, _) =
                &mut self.threads.list[index].state
            {
                *address = to;
            }
        }
        waiters.len()
    }
}
