//! Futexes. Those in memory that other processes share are the host's to serve.

use alloc::vec::Vec;

use platform::{Platform};
use abi::calls::{Arg, Blocks, Call, Errno, Len, Reply, Sysno};
use linux_raw_sys::general::*;

use crate::{error::{Result, ensure}, host::NANOSECONDS, memory::Placement, relay::Step, state::Shield, thread::{State, Wait}};

const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

/// The futex's address crosses as it is: the host shares that memory.
const SHARED_WAIT: Call = Call {
    number: Sysno::futex,
    command: None,
    args: &[
        Arg::Int,
        Arg::Int,
        Arg::Int,
        Arg::In(Len::Fixed(16)),
        Arg::Int,
        Arg::Int,
    ],
    reply: Reply::Zero,
    blocks: Blocks::Maybe,
};
const SHARED_WAKE: Call = Call {
    args: &[Arg::Int; 6],
    reply: Reply::Small,
    blocks: Blocks::Never,
    ..SHARED_WAIT
};

impl<P: Platform> Shield<P> {
    pub fn futex(&mut self, args: [u64; 6]) -> Result<Step> {
        let [address, operation, value, timeout, other, last] = args;
        let (operation, value, last) = (operation as u32, value as u32, last as u32);
        let command = operation & !(FUTEX_PRIVATE_FLAG | FUTEX_CLOCK_REALTIME);
        ensure(address % 4 == 0, Errno::EINVAL)?;
        let waits = matches!(command, FUTEX_WAIT | FUTEX_WAIT_BITSET);
        let bits = if matches!(command, FUTEX_WAIT_BITSET | FUTEX_WAKE_BITSET) {
            last
        } else {
            u32::MAX
        };
        ensure(bits != 0, Errno::EINVAL)?;

        if operation & FUTEX_PRIVATE_FLAG == 0 && self.is_shared(address) {
            let args = [
                address,
                operation.into(),
                value.into(),
                if waits { timeout } else { 0 },
                0,
                bits.into(),
            ];
            return match command {
                _ if waits => self.forward(&SHARED_WAIT, args),
                FUTEX_WAKE | FUTEX_WAKE_BITSET => self.forward(&SHARED_WAKE, args),
                _ => Err(Errno::ENOSYS.into()),
            };
        }
        // Linux wakes one waiter even when asked for none.
        let most = (value as i32).max(1) as usize;
        let woken = match command {
            _ if waits => {
                let clock = if operation & FUTEX_CLOCK_REALTIME != 0 {
                    CLOCK_REALTIME
                } else {
                    CLOCK_MONOTONIC
                };
                let deadline =
                    self.deadline(timeout, (command == FUTEX_WAIT_BITSET).then_some(clock))?;
                ensure(self.space.get::<u32>(address)? == value, Errno::EAGAIN)?;
                self.task.futex_turns += 1;
                let wait = Wait::Futex {
                    address,
                    bits,
                    turn: self.task.futex_turns,
                };
                self.task.thread().state = State::Waiting(wait, deadline);
                return Ok(Step::Handled);
            }
            FUTEX_WAKE | FUTEX_WAKE_BITSET => self.wake(address, bits, most),
            FUTEX_REQUEUE | FUTEX_CMP_REQUEUE => {
                ensure(
                    value as i32 >= 0 && timeout as i32 >= 0 && other % 4 == 0,
                    Errno::EINVAL,
                )?;
                ensure(
                    command == FUTEX_REQUEUE || self.space.get::<u32>(address)? == last,
                    Errno::EAGAIN,
                )?;
                self.wake(address, bits, value as usize)
                    + self.requeue(address, other, timeout as u32 as usize)
            }
            FUTEX_WAKE_OP => {
                let old = self.space.get(other)?;
                let (new, wakes_other) = wake_operation(last, old).ok_or(Errno::ENOSYS)?;
                self.space.put(other, new)?;
                let others = if wakes_other {
                    self.wake(other, bits, (timeout as i32).max(1) as usize)
                } else {
                    0
                };
                self.wake(address, bits, most) + others
            }
            _ => return Err(Errno::ENOSYS.into()),
        };
        Ok(Step::Return(woken as u64))
    }

    /// The monotonic time at which a `timespec` ends: a time of `clock`, or else a duration.
    pub fn deadline(&mut self, address: u64, clock: Option<u32>) -> Result<Option<u64>> {
        let Some([seconds, nanoseconds]) = self.space.get_unless_null::<[u64; 2]>(address)? else {
            return Ok(None);
        };
        ensure(
            seconds as i64 >= 0 && nanoseconds < NANOSECONDS,
            Errno::EINVAL,
        )?;
        let time = seconds
            .saturating_mul(NANOSECONDS)
            .saturating_add(nanoseconds);
        let duration = match clock {
            Some(CLOCK_MONOTONIC) => return Ok(Some(time)),
            Some(clock) => time.saturating_sub(self.clock(clock)?),
            None => time,
        };
        Ok(Some(self.now()?.saturating_add(duration)))
    }

    /// Wakes one waiter, wherever it waits.
    pub fn wake_one(&mut self, address: u64) -> Result<()> {
        if self.wake(address, u32::MAX, 1) == 0 && self.is_shared(address) {
            self.forward_now(&SHARED_WAKE, [address, FUTEX_WAKE.into(), 1, 0, 0, 0])?;
        }
        Ok(())
    }

    /// Marks the robust mutexes that a dying thread holds, and wakes their waiters.
    pub fn release_robust_futexes(&mut self, index: usize) -> Result<()> {
        let thread = &mut self.task.threads[index];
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

    fn is_shared(&self, address: u64) -> bool {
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
            .task
            .threads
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

    fn wake(&mut self, address: u64, bits: u32, most: usize) -> usize {
        let waiters = self.waiters(address, bits, most);
        for &index in &waiters {
            self.task.threads[index].finish(Ok(0));
        }
        // On one CPU, a thread that takes its lock again at once would starve the waiter. So the
        // waker gives way one time in eight, at no fixed beat that a loop could fall in with.
        if !waiters.is_empty() && self.task.futex_turns.wrapping_mul(GOLDEN_RATIO) >> 61 == 0 {
            self.task.slice = 0;
        }
        waiters.len()
    }

    fn requeue(&mut self, from: u64, to: u64, most: usize) -> usize {
        let waiters = self.waiters(from, u32::MAX, most);
        for &index in &waiters {
            if let State::Waiting(Wait::Futex { address, .. }, _) =
                &mut self.task.threads[index].state
            {
                *address = to;
            }
        }
        waiters.len()
    }
}

/// The word's new value under `FUTEX_WAKE_OP`, and whether its waiters wake.
fn wake_operation(encoded: u32, old: i32) -> Option<(i32, bool)> {
    let (operand, comparand) = ((encoded << 8) as i32 >> 20, (encoded << 20) as i32 >> 20);
    let operand = if encoded >> 28 & FUTEX_OP_OPARG_SHIFT != 0 {
        1 << (operand & 31)
    } else {
        operand
    };
    let new = match encoded >> 28 & 7 {
        FUTEX_OP_SET => operand,
        FUTEX_OP_ADD => old.wrapping_add(operand),
        FUTEX_OP_OR => old | operand,
        FUTEX_OP_ANDN => old & !operand,
        FUTEX_OP_XOR => old ^ operand,
        _ => return None,
    };
    let wakes = match encoded >> 24 & 15 {
        FUTEX_OP_CMP_EQ => old == comparand,
        FUTEX_OP_CMP_NE => old != comparand,
        FUTEX_OP_CMP_LT => old < comparand,
        FUTEX_OP_CMP_LE => old <= comparand,
        FUTEX_OP_CMP_GT => old > comparand,
        FUTEX_OP_CMP_GE => old >= comparand,
        _ => return None,
    };
    Some((new, wakes))
}
