//! The runtime's allocator.

use core::{
    alloc::{GlobalAlloc, Layout},
    ptr::{self, NonNull},
};

use abi::calls::Sysno;
use linux_raw_sys::general::{MADV_HUGEPAGE, MREMAP_FIXED, MREMAP_MAYMOVE};
use spin::Mutex;
use talc::{DefaultBinning, base::Talc, source::Manual};

use crate::sys;

/// Larger blocks have a mapping of their own, which starts as zeros and goes back to Linux.
const LARGE: usize = 256 << 10;
/// The allocator writes both ends of it at once.
const GROWTH: usize = HUGE_PAGE;
const HUGE_PAGE: usize = sys::HUGE_PAGE as usize;

pub struct Heap(Mutex<Talc<Manual, DefaultBinning>>);

// SAFETY: any thread may use the memory, and signal handlers never allocate.
unsafe impl Sync for Heap {}

impl Heap {
    #[expect(clippy::new_without_default, reason = "it is only ever a static")]
    pub const fn new() -> Self {
        Self(Mutex::new(Talc::new(Manual)))
    }
}

/// First touches take most of a program's start, and a huge page has but one.
fn mapped_size(size: usize) -> usize {
    match size % HUGE_PAGE >= HUGE_PAGE / 4 {
        true => size.next_multiple_of(HUGE_PAGE),
        false => size,
    }
}

fn fresh(size: usize) -> *mut u8 {
    sys::allocate(size as u64).map_or(ptr::null_mut(), |at| with_huge_pages(at, size))
}

fn with_huge_pages(at: u64, size: usize) -> *mut u8 {
    if size >= HUGE_PAGE {
        // SAFETY: it changes no byte. Kernels without huge pages refuse it.
        _ = unsafe { sys::raw(Sysno::madvise, [at, size as u64, MADV_HUGEPAGE.into()]) };
    }
    at as *mut u8
}

/// Moves a large block's pages to a larger mapping, which spares a copy and their first touches.
///
/// # Safety
/// The block must have the `old` size. It is gone if this succeeds.
unsafe fn grow(block: *mut u8, old: usize, new: usize) -> Option<*mut u8> {
    let [old, new] = [old, new].map(|size| mapped_size(size) as u64);
    let (at, flags) = (sys::allocate(new).ok()?, MREMAP_MAYMOVE | MREMAP_FIXED);
    // SAFETY: the caller's promise, and nothing else knows of the new place.
    unsafe {
        let moved = sys::raw(Sysno::mremap, [block as u64, old, new, flags.into(), at]);
        moved
            .inspect_err(|_| _ = sys::raw(Sysno::munmap, [at, new]))
            .ok()?;
    }
    Some(with_huge_pages(at, new as usize))
}

// SAFETY: small blocks come from talc and large ones from Linux, and a layout tells which.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.size() >= LARGE {
            return fresh(mapped_size(layout.size()));
        }
        // SAFETY: the size is not zero, and `more` is new memory.
        unsafe {
            let talc = &mut *self.0.lock();
            let block = talc.allocate(layout).or_else(|| {
                let more = NonNull::new(fresh(GROWTH))?;
                talc.claim(more.as_ptr(), GROWTH)?;
                talc.allocate(layout)
            });
            block.map_or(ptr::null_mut(), NonNull::as_ptr)
        }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's layout is valid, and the block has its size.
        unsafe {
            let block = self.alloc(layout);
            if layout.size() < LARGE && !block.is_null() {
                block.write_bytes(0, layout.size());
            }
            block
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's sizes are valid, and each block has its size.
        unsafe {
            if (LARGE..size).contains(&layout.size())
                && let Some(grown) = grow(block, layout.size(), size)
            {
                return grown;
            }
            let new = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !new.is_null() {
                new.copy_from_nonoverlapping(block, layout.size().min(size));
                self.dealloc(block, layout);
            }
            new
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block came from `alloc` with this layout.
        unsafe {
            if layout.size() >= LARGE {
                _ = sys::raw(
                    Sysno::munmap,
                    [block as u64, mapped_size(layout.size()) as u64],
                );
            } else {
                self.0.lock().deallocate(block, layout);
            }
        }
    }
}
