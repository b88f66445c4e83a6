//! Futexes in memory that processes share.
//!
//! The host cannot see that memory, so it waits on a stand-in that changes with every wake-up. All
//! who wait on one stand-in wake together, which a futex allows.

use core::sync::atomic::Ordering::SeqCst;

use abi::{
    calls::{Errno, Sysno},
    layout::PAGE_SIZE,
    vm::{orders::Words, region::IN_PROXY},
};
use linux_raw_sys::general::*;
use platform::{Outcome, Request};

use super::pages;
use crate::{
    layout::REGION,
    memory::{space, tables::FRAME},
    proxy, shared,
};

const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

/// What the host gets in place of a futex's address and value.
#[derive(Clone, Copy)]
pub struct StandIn {
    address: u64,
    value: u32,
    /// How many the program asked to wake.
    most: Option<i64>,
}

impl StandIn {
    pub fn apply(self, words: &mut Words) {
        (words[1], words[3]) = (self.address, self.value.into());
        words[6] = FUTEX_BITSET_MATCH_ANY.into();
    }

    fn limit(self, outcome: Outcome) -> Outcome {
        match (outcome, self.most) {
            (Outcome::Replied(woken), Some(most)) => Outcome::Replied(woken.min(most)),
            _ => outcome,
        }
    }
}

/// Has the proxy make any call, a futex's on its stand-in.
#[inline]
pub fn call(request: &mut Request, interruptible: bool) -> Outcome {
    let Some(futex) = stand_in(request) else {
        return proxy::with(|proxy| proxy.call(request, interruptible, |_| ()));
    };
    let outcome = proxy::with(|proxy| proxy.call(request, interruptible, |call| futex.apply(call)));
    futex.limit(review(request, outcome))
}

/// The host also refuses a wait that a wake-up has overtaken, and that wake-up did not count it. So
/// unless the word itself has changed, the wait starts again.
#[inline]
pub fn review(request: &Request, outcome: Outcome) -> Outcome {
    let is_refused = outcome == Outcome::failed(Errno::EAGAIN);
    let is_overtaken = is_refused
        && request.number() == Sysno::futex as u32
        && waits(request.get(1))
        && read(request.get(0)) == Some(request.get(2) as u32);
    match is_overtaken {
        true => Outcome::NotStarted,
        false => outcome,
    }
}

fn waits(operation: u64) -> bool {
    let command = operation as u32 & !(FUTEX_PRIVATE_FLAG | FUTEX_CLOCK_REALTIME);
    matches!(command, FUTEX_WAIT | FUTEX_WAIT_BITSET)
}

fn read(address: u64) -> Option<u32> {
    let mut word = [0; 4];
    pages::with(|pages| pages.read(address, &mut word)).ok()?;
    Some(u32::from_le_bytes(word))
}

/// `None` for any other call.
#[inline]
pub fn stand_in(request: &mut Request) -> Option<StandIn> {
    if request.number() != Sysno::futex as u32 {
        return None;
    }
    let [address, operation, value, ..] = request.place(0);
    let word = read(address);
    let physical = space::current().entry(address) & FRAME | (address % PAGE_SIZE);
    let all = &shared::header().futexes;
    let own = &all[(physical.wrapping_mul(GOLDEN_RATIO) >> 32) as usize % all.len()];
    let (value, most) = if waits(operation) {
        let has_changed = word != Some(value as u32);
        (own.load(SeqCst) ^ u32::from(has_changed) << 31, None)
    } else {
        own.fetch_add(1, SeqCst);
        (i32::MAX as u32, Some((value as i32).max(1).into()))
    };
    Some(StandIn {
        address: u64::from(word.is_some()) * (own.as_ptr() as u64 - REGION + IN_PROXY),
        value,
        most,
    })
}
