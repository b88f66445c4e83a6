//! Giving pages to the host, when it asks for memory or when frames run short.
//!
//! A clock's hand goes round all processes, and takes the pages that were not used since it last came.
//! Where a pager hides the pages it goes by frame, so the host cannot tell which page it gets.

use core::ops::{ControlFlow, Range};

use abi::layout::{PAGE_SIZE, PROGRAM};
use ring0::{global::Global, guest, tlb};

use super::table::{State, TABLE};
use crate::{
    layout::HOMES,
    memory::{
        frames, homes, sealed, space,
        tables::{ACCESSED, DORMANT, FRAME, OWNED, Slot, Tree},
    },
    shared, turn,
};

/// The frames that stay free for what cannot wait. They are more than a hot tier.
const RESERVE: u64 = 1024;
/// How many go at once. As many may come back before the next go, so programs make progress.
const BATCH: u64 = 256;

struct Hand {
    task: usize,
    address: u64,
    /// How many frames were in use when it last found too few to take, or zero.
    stuck_at: u64,
}

static HAND: Global<Hand> = Global::new(Hand {
    task: 0,
    address: 0,
    stuck_at: 0,
});

/// Keeps within the host's allowance and the reserve. The caller must hold no frame of its own.
#[inline]
pub fn make_room() {
    let ((used, size), allowance) = (frames::usage(), shared::allowance());
    let most = size.saturating_sub(RESERVE);
    if used > allowance.min(most) {
        sweep(allowance.min(most), used > most, None);
    }
    if allowance < size && guest::is_snp() && !guest::has_linux() {
        frames::release_beyond(allowance);
    }
}

/// Frees this many frames beyond the reserve if it can, but none of the current process's.
pub fn spare_others(count: u64) {
    let (used, size) = frames::usage();
    let most = size.saturating_sub(RESERVE + count);
    if used > most {
        let current = TABLE.get().seated();
        let process = current.map(|number| TABLE.get().tasks[number].process);
        sweep(most, true, process);
    }
}

#[cold]
fn sweep(limit: u64, is_urgent: bool, spared: Option<usize>) {
    let mut hand = HAND.get();
    let (used, _) = frames::usage();
    if (hand.stuck_at..hand.stuck_at + BATCH).contains(&used) {
        return;
    }
    tlb::withdraw_all(turn::takers());
    let (target, count) = (limit.saturating_sub(BATCH), TABLE.get().count);
    let mut in_use = 0;
    for turn in 0..=2 * count {
        // A second round also takes what was in use, unless the next refill would bring all that back.
        if turn > count && (!is_urgent || in_use <= RESERVE) {
            break;
        }
        let task = TABLE.get().tasks[hand.task];
        if task.state != State::Free && task.process == hand.task && Some(hand.task) != spared {
            let range = candidates(task.space);
            let rest = hand.address.clamp(range.start, range.end)..range.end;
            let walked = task.space.walk(rest, |address, slot| {
                if frames::usage().0 <= target {
                    return ControlFlow::Break(address);
                }
                in_use += u64::from(consider(task.space, address, slot));
                ControlFlow::Continue(())
            });
            if let ControlFlow::Break(address) = walked {
                hand.address = address;
                break;
            }
        }
        (hand.task, hand.address) = ((hand.task + 1) % count.max(1), 0);
    }
    let (used, _) = frames::usage();
    hand.stuck_at = if used > limit && spared.is_none() {
        used
    } else {
        0
    };
    tlb::settle();
}

/// A walk of a pager's lower half would show which table is which.
fn candidates(space: Tree) -> Range<u64> {
    match space.find_at(HOMES.start, 3) {
        Some(_) => HOMES,
        None => PROGRAM,
    }
}

/// Says whether the page stays only because it was in use.
fn consider(space: Tree, address: u64, slot: Slot) -> bool {
    let entry = slot.get();
    if entry & OWNED == 0 || space::is_shared(entry) {
        return false;
    }
    let is_home = HOMES.contains(&address);
    let mapping = match is_home.then(|| space.entry(homes::mapped_at(address))) {
        None => Some(slot),
        Some(0) => None,
        Some(mapped_at) => space.find(mapped_at),
    };
    if let Some(mapping) = mapping.filter(|mapping| mapping.get() & ACCESSED != 0) {
        mapping.set(mapping.get() & !ACCESSED);
        return true;
    }
    if let Some(sealed) = sealed::seal(entry & FRAME, address) {
        slot.set(sealed);
        if let Some(mapping) = mapping.filter(|_| is_home) {
            mapping.set((homes::number(address) * PAGE_SIZE) | DORMANT);
        }
    }
    false
}
