//! How many pages a TLB really holds, laid out as the hot tier lays them out.
//!
//! Where a CPU hashes addresses to sets, some sets overflow long before all entries are in use.

use std::{arch::x86_64::_rdtsc, io, ptr};

use abi::{layout::PAGE_SIZE, tlb::SETS};

const PAGE: usize = PAGE_SIZE as usize;
const LINE: usize = 64;
/// As the hot tier's chunks, each from one of so many places that suit its set.
const CHUNK: usize = 4;
const PLACES: usize = 4;
/// The control has the same number of lines on so many pages: more than a first level holds.
const CONTROL_PAGES: usize = 256;
/// One page in so many may seem to miss: conflicts in the caches look like up to one in ten. They
/// come and go with the count, so the search ends only at one in `HOPELESS`.
const TOLERANCE: u64 = 8;
const HOPELESS: u64 = 4;
/// The best of so many counts, since noise only slows.
const TRIES: usize = 12;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Code,
    Data,
}

/// The most ways, up to `most`, that are walked through with few misses.
pub fn ways(kind: Kind, most: u8) -> io::Result<u8> {
    let pages = usize::from(most) * SETS as usize;
    let (trial, control) = (Arena::new(PLACES * pages)?, Arena::new(CONTROL_PAGES)?);
    let (mut held, mut last_fitted) = (0, true);
    for ways in (1..=most).filter(|ways| *ways < 8 || ways % 2 == 0) {
        let count = usize::from(ways) * SETS as usize;
        let spread = trial.chain(kind, count, |index| {
            let (row, page) = (index / SETS as usize, index % SETS as usize);
            let place = mix(index / CHUNK) % PLACES;
            ((row * PLACES + place) * SETS as usize + page) * PAGE + index % (PAGE / LINE) * LINE
        })?;
        let packed = control.chain(kind, count, |index| {
            let (row, page) = (index / CONTROL_PAGES, index % CONTROL_PAGES);
            page * PAGE + (row + page) % (PAGE / LINE) * LINE
        })?;
        let (mut warm, mut whole, mut cold) = (u64::MAX, u64::MAX, u64::MAX);
        for _ in 0..TRIES {
            trial.flush()?;
            cold = cold.min(spread.time());
            spread.time();
            warm = warm.min(spread.time());
            packed.time();
            whole = whole.min(packed.time());
        }
        let (missed, all) = (warm.saturating_sub(whole), cold.saturating_sub(whole));
        let fits = TOLERANCE * missed < all;
        // Noise in the control can flatter one count, and seldom two in a row.
        if std::mem::replace(&mut last_fitted, fits) && fits {
            held = ways;
        } else if HOPELESS * missed > all {
            break;
        }
    }
    Ok(held)
}

/// Fixed, so that every measurement sees the same layout.
fn mix(number: usize) -> usize {
    let spread = (number + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (spread ^ spread >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 40
}

struct Arena {
    start: *mut u8,
    length: usize,
}

/// Loads, or jumps, each of which needs the one before.
struct Chain<'a> {
    arena: &'a Arena,
    kind: Kind,
    first: usize,
}

impl Arena {
    fn new(pages: usize) -> io::Result<Self> {
        let (length, flags) = (pages * PAGE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: it maps new memory, and advises on that.
        unsafe {
            let start = libc::mmap(ptr::null_mut(), length, libc::PROT_NONE, flags, -1, 0);
            if start == libc::MAP_FAILED {
                return Err(io::Error::last_os_error());
            }
            libc::madvise(start, length, libc::MADV_NOHUGEPAGE);
            let start = start.cast();
            Ok(Self { start, length })
        }
    }

    /// Links `count` different lines, in an order that no prefetcher follows.
    fn chain(
        &self,
        kind: Kind,
        count: usize,
        offset: impl Fn(usize) -> usize,
    ) -> io::Result<Chain<'_>> {
        let mut order = Vec::from_iter(0..count);
        order.sort_unstable_by_key(|&index| mix(index));
        self.protect(libc::PROT_READ | libc::PROT_WRITE)?;
        let mut next: Option<usize> = None;
        for at in order.into_iter().map(offset) {
            assert!(at + LINE <= self.length);
            let link = match (kind, next) {
                (Kind::Data, _) => next.map_or(0, |next| self.start.addr() + next),
                (Kind::Code, Some(next)) => next.wrapping_sub(at + 5) << 8 | 0xe9,
                (Kind::Code, None) => 0xc3,
            };
            // SAFETY: the line is in the arena, which is writable.
            unsafe { self.start.add(at).cast::<usize>().write(link) };
            next = Some(at);
        }
        self.protect(libc::PROT_READ | libc::PROT_EXEC)?;
        let first = next.expect("a chain has a link");
        Ok(Chain {
            arena: self,
            kind,
            first,
        })
    }

    /// Linux must take a page out of the TLB to take a right from it.
    fn flush(&self) -> io::Result<()> {
        self.protect(libc::PROT_READ)?;
        self.protect(libc::PROT_READ | libc::PROT_EXEC)
    }

    fn protect(&self, rights: i32) -> io::Result<()> {
        // SAFETY: the memory is this arena's, and nothing borrows it.
        match unsafe { libc::mprotect(self.start.cast(), self.length, rights) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        // SAFETY: as above.
        unsafe { libc::munmap(self.start.cast(), self.length) };
    }
}

impl Chain<'_> {
    fn time(&self) -> u64 {
        // SAFETY: `Arena::chain` wrote pointers that end in null, or jumps that end in a `ret`.
        unsafe {
            let (start, mut at) = (_rdtsc(), self.arena.start.add(self.first));
            match self.kind {
                Kind::Code => std::mem::transmute::<*mut u8, extern "C" fn()>(at)(),
                Kind::Data => {
                    while !at.is_null() {
                        at = at.cast::<*mut u8>().read_volatile();
                    }
                }
            }
            _rdtsc().wrapping_sub(start)
        }
    }
}
