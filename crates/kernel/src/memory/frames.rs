//! Physical frames, by their addresses, in two partitions of the cache's sets.
//!
//! A shift's frames are on loan from Linux, which has all the sets anyway, and so they have no colours.

use core::ops::Range;

use abi::{
    layout::PAGE_SIZE,
    vm::{
        machine::{
            COLOURS, DIRECT, ENCLAVE_COLOURS, HOLE, KERNEL_COLOURS, MEMORY, colour, snp::LARGE_PAGE,
        },
        vmpl::wish,
    },
};
use defence::Page;
use ring0::{
    global::Global,
    private::{self, Batch},
    tables, tlb,
};

use super::ledger::{self, Shortage};
use crate::turn;

/// How many free frames a shift keeps: under a balloon, and at most.
const KEPT: Range<u64> = 1024..8192;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Partition {
    /// All that belongs to one enclave: its pages and tables, and its shield's stack and heap.
    Enclaves,
    /// The kernel's image, and its own tables.
    Kernel,
}

impl tables::Frames for Partition {
    fn take(self) -> Option<u64> {
        take(self)
    }

    fn give_back(self, frame: u64) {
        give_back(frame);
    }
}

#[derive(Clone, Copy, Default)]
struct Pool {
    /// No frame of this partition from here on was ever given out.
    next: u64,
    /// Each freed frame holds the address of the one before.
    freed: u64,
    spare: u64,
    /// The frame with the latest [`Receipt`].
    released: u64,
    used: u64,
    size: u64,
}

/// Lists freed frames that the host has. They cannot hold their own list.
struct Receipt {
    before: u64,
    frames: Batch,
}

/// The frames on a receipt, and its own.
const RECEIPTS_FRAMES: u64 = (size_of::<Receipt>() / size_of::<u64>()) as u64;

impl Pool {
    /// Nothing may use the frame afterwards.
    fn push(&mut self, frame: u64) {
        // SAFETY: the frame is the pool's again.
        unsafe { pointer(frame).cast::<u64>().write(self.freed) };
        (self.freed, self.spare) = (frame, self.spare + 1);
    }

    /// It must have a spare one.
    fn pop(&mut self) -> u64 {
        // SAFETY: a freed frame is the pool's.
        let before = unsafe { pointer(self.freed).cast::<u64>().read() };
        self.spare -= 1;
        core::mem::replace(&mut self.freed, before)
    }

    /// It must have enough spare frames.
    #[cold]
    fn release(&mut self) {
        let (own, before) = (self.pop(), self.released);
        let frames = core::array::from_fn(|_| self.pop());
        tlb::withdraw_from_ring0();
        // SAFETY: all are the pool's. Each CPU flushes before it is next in ring 0.
        unsafe {
            private::release(&frames);
            pointer(own)
                .cast::<Receipt>()
                .write(Receipt { before, frames });
        }
        tlb::settle();
        self.released = own;
    }

    /// It must have a receipt.
    #[cold]
    fn regain(&mut self) {
        let own = self.released;
        // SAFETY: `release` has written it, and it is read this once.
        let Receipt { before, frames } = unsafe { pointer(own).cast::<Receipt>().read() };
        // SAFETY: the same.
        unsafe { private::regain(&frames) };
        self.released = before;
        (frames.into_iter().chain([own])).for_each(|frame| self.push(frame));
    }
}

struct Frames {
    pools: [Pool; 2],
    end: u64,
    /// No memory from here on has been accepted. It only grows, so none is accepted twice.
    accepted: u64,
    is_coloured: bool,
    is_on_loan: bool,
    reserve: u64,
    shortage: Shortage,
}

static FRAMES: Global<Option<Frames>> = Global::new(None);

fn with<T>(work: impl FnOnce(&mut Frames) -> T) -> T {
    work(FRAMES.get().as_mut().expect("`start` comes first"))
}

/// Memory is free from `first` on, and has `size` bytes in all.
pub fn start(first: u64, size: u64, is_coloured: bool) {
    let pool = |colours: Range<u64>| Pool {
        next: first,
        size: match is_coloured {
            true => (size - first) / PAGE_SIZE / COLOURS * (colours.end - colours.start),
            false => (size - first) / PAGE_SIZE,
        },
        ..Pool::default()
    };
    *FRAMES.get() = Some(Frames {
        pools: [ENCLAVE_COLOURS, KERNEL_COLOURS].map(pool),
        end: size + u64::from(size > HOLE.start) * (HOLE.end - HOLE.start),
        accepted: first.next_multiple_of(LARGE_PAGE),
        is_coloured,
        is_on_loan: false,
        reserve: 0,
        shortage: Shortage::Memory,
    });
}

/// For a new shift, which has no frames until they are [added](add).
pub fn start_on_loan() {
    start(0, 0, false);
    with(|frames| frames.is_on_loan = true);
    set_size(0);
}

/// A shift uses no more than so many bytes.
pub fn set_size(bytes: u64) {
    with(|frames| frames.pools[0].size = bytes.clamp(MEMORY.start, MEMORY.end) / PAGE_SIZE);
}

/// They must be this shift's alone.
pub fn add(lent: impl IntoIterator<Item = u64>) {
    with(|frames| (lent.into_iter()).for_each(|frame| frames.pools[0].push(frame)));
}

pub fn spare() -> u64 {
    with(|frames| frames.pools[0].spare)
}

/// Has Linux lend more until so many are free. False if it refuses.
#[inline]
pub fn stock(count: u64) -> bool {
    while with(|frames| frames.is_on_loan) && spare() < count {
        let before = spare();
        if turn::can_wait() {
            turn::wait_for(wish::GROW, 0);
        }
        if spare() == before {
            with(|frames| frames.shortage = Shortage::Loan);
            return false;
        }
    }
    true
}

/// Lets go of a shift's free frames, once it has twice as many as it is to keep.
pub fn shed(allowance: u64, mut give_up: impl FnMut(u64)) {
    with(
        |Frames {
             pools: [pool, _], ..
         }| {
            let kept = (allowance.saturating_sub(pool.used)).clamp(KEPT.start, KEPT.end);
            if pool.spare > 2 * kept {
                (kept..pool.spare).for_each(|_| give_up(pool.pop()));
            }
        },
    );
}

/// From now on, this many of the enclaves' frames are not given out.
pub fn set_reserve(count: u64) {
    with(|frames| frames.reserve = count);
}

/// A frame that holds what it held last, which the caller must overwrite whole.
pub fn take_dirty(partition: Partition) -> Option<u64> {
    let is_paid = partition == Partition::Enclaves;
    stock(1 + u64::from(is_paid) * with(|frames| frames.reserve)).then_some(())?;
    let frame = take_free(partition);
    let charged = frame
        .ok_or(Shortage::Memory)
        .and_then(|frame| match is_paid {
            true => ledger::charge(frame, Partition::Kernel).inspect_err(|_| give_back(frame)),
            false => Ok(()),
        });
    let noted = charged.map_err(|shortage| with(|frames| frames.shortage = shortage));
    noted.ok().and(frame)
}

/// Why the last frame that could not be had was not.
pub fn shortage() -> Shortage {
    with(|frames| frames.shortage)
}

fn take_free(partition: Partition) -> Option<u64> {
    with(|frames| {
        let (index, colours) = match partition {
            _ if !frames.is_coloured => (0, 0..COLOURS),
            Partition::Enclaves => (0, ENCLAVE_COLOURS),
            Partition::Kernel => (1, KERNEL_COLOURS),
        };
        let is_exempt = index != 0 || frames.is_on_loan && partition == Partition::Kernel;
        let pool = &mut frames.pools[index];
        (is_exempt || pool.used + frames.reserve < pool.size).then_some(())?;
        if pool.spare == 0 && pool.released != 0 {
            pool.regain();
        }
        let frame = if pool.spare != 0 {
            pool.pop()
        } else {
            let fresh = (pool.next..frames.end)
                .step_by(PAGE_SIZE as usize)
                .find(|frame| colours.contains(&colour(*frame)) && !HOLE.contains(frame))?;
            pool.next = fresh + PAGE_SIZE;
            while frames.accepted <= fresh {
                if !HOLE.contains(&frames.accepted) {
                    // SAFETY: it lies above the launch, and above all that was accepted.
                    unsafe { private::accept(frames.accepted) };
                }
                frames.accepted += LARGE_PAGE;
            }
            fresh
        };
        pool.used += 1;
        Some(frame)
    })
}

/// A frame of zeros.
pub fn take(partition: Partition) -> Option<u64> {
    let frame = take_dirty(partition)?;
    // SAFETY: the frame is ours alone.
    unsafe { pointer(frame).write_bytes(0, 1) };
    Some(frame)
}

/// An enclave's frame with the contents of another.
pub fn take_copy(of: u64) -> Option<u64> {
    let frame = take_dirty(Partition::Enclaves)?;
    // SAFETY: the new frame is ours alone, and the old one is only read.
    unsafe { pointer(frame).copy_from_nonoverlapping(pointer(of), 1) };
    Some(frame)
}

/// Nothing may use the frame afterwards.
pub fn give_back(frame: u64) {
    ledger::refund(frame);
    with(|frames| {
        let is_kernels = frames.is_coloured && KERNEL_COLOURS.contains(&colour(frame));
        let pool = &mut frames.pools[usize::from(is_kernels)];
        pool.push(frame);
        pool.used -= 1;
    });
}

/// Lets an SEV-SNP host have the enclaves' freed frames, until they keep about so many in all.
pub fn release_beyond(allowance: u64) {
    with(|frames| {
        let pool = &mut frames.pools[0];
        let most = allowance.saturating_add(RECEIPTS_FRAMES);
        while pool.spare >= RECEIPTS_FRAMES && pool.used + pool.spare > most {
            pool.release();
        }
    });
}

/// How many frames enclaves have, and how many they could have.
pub fn usage() -> (u64, u64) {
    with(|frames| (frames.pools[0].used, frames.pools[0].size))
}

pub fn pointer(frame: u64) -> *mut Page {
    (DIRECT + frame) as *mut Page
}
