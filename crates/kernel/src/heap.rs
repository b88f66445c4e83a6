//! The allocator. Every process has a heap of its own at the same addresses, which a fork copies.

use core::{
    alloc::{GlobalAlloc, Layout},
    ptr::NonNull,
};

use abi::{layout::PAGE_SIZE, status};
use ring0::tlb;
use talc::{DefaultBinning, base::Talc, source::Manual};

use crate::{
    layout::{ALLOCATOR, LARGE_BLOCKS, SMALL_BLOCKS},
    memory::{
        frames::{self, Partition},
        ledger::Shortage,
        mover::FIXED_BLOCK,
        space,
        tables::{self, span},
    },
    task::{self, reclaim},
    vmpl::arena,
};

const GROWTH: u64 = 2 * FIXED_BLOCK as u64;

#[repr(C)]
struct State {
    /// Of the small blocks' pages. Zero while there are none, and `talc` is not yet written.
    end: u64,
    talc: Talc<Manual, DefaultBinning>,
}

const STATE: *mut State = ALLOCATOR as *mut State;
const _: () = assert!(size_of::<State>() as u64 <= PAGE_SIZE);

pub struct Heap;

/// Ends the process for which a frame could not be found.
#[cold]
pub fn out_of_memory() -> ! {
    let why = match frames::shortage() {
        Shortage::Memory => "the VM is out of memory; raise --memory",
        Shortage::Quota => "this tenant is out of memory; raise --max-memory",
        Shortage::Loan => "out of memory: Linux lends no more",
    };
    task::stop(status::FAILED, format_args!("{why}"))
}

/// Where the small blocks end.
pub fn end() -> u64 {
    // SAFETY: every process has that page, which starts as zeros.
    unsafe { (*STATE).end }.max(SMALL_BLOCKS.start)
}

fn back(start: u64, length: u64) {
    reclaim::spare_others(length / PAGE_SIZE + length / span(2));
    space::back(space::current(), start..start + length).unwrap_or_else(|| out_of_memory());
}

/// Each large block has page tables of its own, by which it is known to be there.
fn allocate_large(size: u64) -> *mut u8 {
    let is_taken = |address| {
        let slot = space::current().find_at(address, 2);
        slot.is_some_and(|slot| slot.get() != 0)
    };
    let mut start = LARGE_BLOCKS.start;
    let taken = |start: u64| {
        (start..start + size)
            .step_by(span(2) as usize)
            .find(|&address| is_taken(address))
    };
    while size <= LARGE_BLOCKS.end - start {
        let Some(address) = taken(start) else {
            back(start, size);
            return start as *mut u8;
        };
        start = address + span(2);
    }
    out_of_memory()
}

fn free_large(start: u64, size: u64) {
    (start..start + size)
        .step_by(span(2) as usize)
        .filter_map(|address| space::current().find_at(address, 2))
        .for_each(|slot| tables::clear(slot, 2, Partition::Enclaves, &mut space::release));
    tlb::withdraw_from_ring0();
    tlb::settle();
}

/// # Safety
/// Nothing else may be using the state.
unsafe fn grow() {
    let start = end();
    if start + GROWTH > SMALL_BLOCKS.end {
        out_of_memory();
    }
    back(start, GROWTH);
    // SAFETY: the caller's promise. The new pages are the heap's first, or follow its last.
    unsafe {
        if start == SMALL_BLOCKS.start {
            (&raw mut (*STATE).talc).write(Talc::new(Manual));
            (*STATE).talc.claim(start as *mut u8, GROWTH as usize);
        } else {
            let old_end = NonNull::new_unchecked(start as *mut u8);
            (*STATE).talc.extend(old_end, (start + GROWTH) as *mut u8);
        }
        (*STATE).end = start + GROWTH;
    }
}

// SAFETY: only tasks allocate, one at a time and each from its process's state. A layout tells whether
// its block is talc's.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if arena::is_in_use() {
            // SAFETY: the size is not zero.
            return unsafe { arena::allocate(layout) };
        } else if layout.size() >= FIXED_BLOCK {
            return allocate_large(layout.size() as u64);
        }
        loop {
            // SAFETY: as above, and the size is not zero.
            unsafe {
                if (*STATE).end != 0
                    && let Some(block) = (*STATE).talc.allocate(layout)
                {
                    return block.as_ptr();
                }
                grow();
            }
        }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's layout is valid, and the block has its size.
        unsafe {
            let block = self.alloc(layout);
            if !block.is_null() && (layout.size() < FIXED_BLOCK || arena::is_in_use()) {
                block.write_bytes(0, layout.size());
            }
            block
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if arena::is_in_use() {
            // SAFETY: only the arena's blocks are freed meanwhile.
            return unsafe { arena::free(block, layout) };
        } else if layout.size() >= FIXED_BLOCK {
            return free_large(block as u64, layout.size() as u64);
        }
        // SAFETY: the block came from `alloc` with this layout.
        unsafe { (*STATE).talc.deallocate(block, layout) }
    }
}
