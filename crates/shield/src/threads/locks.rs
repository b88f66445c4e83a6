//! Futexes with priority inheritance: locks whose word names their owner, and that are handed on.
//!
//! Threads take turns whatever their priority, so an owner is never starved and needs no boost.

use alloc::vec::Vec;
use core::cmp::Reverse;

use abi::calls::Errno;
use linux_raw_sys::general::{FUTEX_OWNER_DIED, FUTEX_TID_MASK, FUTEX_WAITERS};
use platform::Platform;

use super::{Scheduler, State, Thread, Wait};
use crate::error::{Result, ensure};

impl<P: Platform> Scheduler<'_, P> {
    /// Takes the lock for the thread `id`, or else marks it as waited for. Gives its word.
    pub fn claim(&mut self, address: u64, id: u32) -> Result<u32> {
        loop {
            let word: u32 = self.space.get(address)?;
            ensure(word & FUTEX_TID_MASK != id, Errno::EDEADLK)?;
            let new = word
                | if word & FUTEX_TID_MASK == 0 {
                    id
                } else {
                    FUTEX_WAITERS
                };
            if self.space.exchange(address, word, new)? {
                return Ok(new);
            }
        }
    }

    /// Replaces the word of a lock that the current thread holds.
    pub fn disown(&mut self, address: u64, new: u32) -> Result<()> {
        loop {
            let word: u32 = self.space.get(address)?;
            ensure(
                word & FUTEX_TID_MASK == self.threads.current().id,
                Errno::EPERM,
            )?;
            if self.space.exchange(address, word, new)? {
                return Ok(());
            }
        }
    }

    /// Fails unless the thread `id` could ever get a lock from its `owner`.
    pub fn check_owner(&mut self, mut owner: u32, id: u32) -> Result<()> {
        ensure(
            self.threads.living().any(|own| own.id == owner),
            Errno::ESRCH,
        )?;
        for _ in 0..self.threads.list.len() {
            let state = (self.threads.index_of(owner)).map(|index| &self.threads.list[index].state);
            let Some(&State::Waiting(Wait::Lock { address, .. }, _)) = state else {
                break;
            };
            owner = self.space.get::<u32>(address)? & FUTEX_TID_MASK;
            ensure(owner != id, Errno::EDEADLK)?;
        }
        Ok(())
    }

    pub fn unlock(&mut self, address: u64) -> Result<()> {
        let heir = self.heir(address);
        let word = heir.map_or(0, |index| self.threads.list[index].id | FUTEX_WAITERS);
        self.disown(address, word)?;
        if let Some(index) = heir {
            self.threads.list[index].finish(Ok(0));
        }
        Ok(())
    }

    /// Hands on the locks that a dying thread holds, robust or not.
    pub fn bequeath_locks(&mut self, id: u32) -> Result<()> {
        for index in 0..self.threads.list.len() {
            if let State::Waiting(Wait::Lock { address, .. }, _) = self.threads.list[index].state
                && [0, id].contains(&(self.space.get::<u32>(address)? & FUTEX_TID_MASK))
                && let Some(heir) = self.heir(address)
            {
                let heir = &mut self.threads.list[heir];
                (self.space).put(address, heir.id | FUTEX_WAITERS | FUTEX_OWNER_DIED)?;
                heir.finish(Ok(0));
            }
        }
        Ok(())
    }

    /// Has at most `most` of the threads that wait at `from` get the lock `to`, or wait for it.
    pub fn move_to_lock(&mut self, from: u64, to: u64, most: usize) -> Result<usize> {
        let mut waiters = self.in_line(|wait| match wait {
            Wait::Move { address, turn, .. } if address == from => Some(turn),
            _ => None,
        });
        waiters.truncate(most);
        for &index in &waiters {
            let Thread { id, ref state, .. } = self.threads.list[index];
            let State::Waiting(Wait::Move { turn, lock, .. }, deadline) = *state else {
                continue;
            };
            ensure(lock == to, Errno::EINVAL)?;
            let owner = self.claim(to, id)? & FUTEX_TID_MASK;
            if owner == id {
                self.threads.list[index].finish(Ok(0));
                continue;
            }
            self.check_owner(owner, id)?;
            let wait = Wait::Lock {
                address: to,
                turn,
                was_moved: true,
            };
            self.threads.list[index].state = State::Waiting(wait, deadline);
        }
        Ok(waiters.len())
    }

    fn heir(&self, lock: u64) -> Option<usize> {
        let waiters = self.in_line(|wait| match wait {
            Wait::Lock { address, turn, .. } if address == lock => Some(turn),
            _ => None,
        });
        waiters.first().copied()
    }

    /// The threads for whose wait `turn` gives one, by their real-time priority and then by that.
    fn in_line(&self, turn: impl Fn(Wait) -> Option<u64>) -> Vec<usize> {
        let place = |(index, thread): (usize, &Thread)| {
            let State::Waiting(wait, _) = thread.state else {
                return None;
            };
            let priority = thread.settings.as_ref().map_or(0, |own| own.policy[1]);
            Some((Reverse(priority), turn(wait)?, index))
        };
        let mut places = Vec::from_iter(self.threads.list.iter().enumerate().filter_map(place));
        places.sort_unstable();
        places.into_iter().map(|(.., index)| index).collect()
    }
}
