//! Pages that nothing else uses, and how long it takes to load through them.

use core::arch::x86_64::{_mm_lfence, _rdtsc};

use abi::{
    calls::{Errno, Sysno},
    layout::PAGE_SIZE,
};
use defence::sensor;
use linux::sys;
use linux_raw_sys::general::PROT_READ;

/// Fewer would not stand out from a time stamp that moves in steps of 26 cycles.
pub const PAGES: u64 = 12;
/// Each has a page table of its own, so that its walk is long, and other sets of the TLB and cache.
const STRIDE: u64 = 521 * PAGE_SIZE + 64;
const LENGTH: u64 = PAGES * STRIDE;
/// Of the check that it works.
const ROUNDS: usize = 8;
const TRIES: usize = 3;

/// A chain of pointers, one a page.
#[derive(Clone, Copy)]
pub struct Canary {
    pub start: u64,
}

impl Canary {
    pub fn new() -> Result<Self, Errno> {
        let start = sys::allocate(LENGTH)?;
        sys::keep_pages_small(&(start..start + LENGTH));
        // Out of order, so that no prefetcher follows it.
        let place = |index: u64| start + index * 5 % PAGES * STRIDE;
        for index in 0..PAGES {
            // SAFETY: it lies in the new memory, aligned.
            unsafe { (place(index) as *mut u64).write(place(index + 1)) };
        }
        Ok(Self { start })
    }

    /// Puts it in the TLB.
    #[inline(always)]
    pub fn load(self) {
        // SAFETY: each word points to the next, for good.
        (0..PAGES).fold(self.start, |at, _| unsafe {
            (at as *const u64).read_volatile()
        });
    }

    /// Whether it had left the TLB, where it is afterwards.
    #[inline]
    pub fn is_lost(self) -> bool {
        let [cycles, control] = self.time();
        sensor::is_lost(cycles, control)
    }

    /// Whether a probe tells a TLB that must miss from one that must hit.
    ///
    /// Any system call leaves the caches so cold that the canary may look lost. So a flush must also
    /// make it much slower than the same calls do when they flush nothing.
    pub fn works(self) -> bool {
        (0..ROUNDS).any(|_| {
            // Linux must take a page out of the TLB to take a right from it.
            let flushed = self.quickest_after([sys::READ_WRITE, PROT_READ]);
            let spared = self.quickest_after([PROT_READ; 2]);
            flushed.zip(spared).is_some_and(|(flushed, spared)| {
                sensor::is_lost(flushed[0], flushed[1])
                    && flushed[0] > spared[0].saturating_add(spared[0] / 2)
                    && !self.is_lost()
            })
        })
    }

    /// The quickest probe after these changes of its rights. Noise only makes one slower. It is not
    /// inlined, so that both kinds run the same code.
    #[inline(never)]
    fn quickest_after(self, rights: [u32; 2]) -> Option<[u64; 2]> {
        (0..TRIES).try_fold([u64::MAX; 2], |quickest, _| {
            self.load();
            for rights in rights {
                // SAFETY: the chain stays readable.
                unsafe { sys::raw(Sysno::mprotect, [self.start, LENGTH, rights.into()]) }.ok()?;
            }
            Some(quickest.min(self.time()))
        })
    }

    /// The cycles of the chain, and of its control.
    #[inline(always)]
    fn time(self) -> [u64; 2] {
        let start = fenced_now();
        self.load();
        let middle = fenced_now();
        self.load();
        [
            middle.wrapping_sub(start),
            fenced_now().wrapping_sub(middle),
        ]
    }
}

#[inline(always)]
fn fenced_now() -> u64 {
    // SAFETY: every x86-64 CPU has these.
    unsafe {
        _mm_lfence();
        let now = _rdtsc();
        _mm_lfence();
        now
    }
}
