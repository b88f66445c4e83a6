mod common;

use std::collections::BTreeMap;
use std::convert::Infallible;

use common::*;
use pageblind_oblivious::*;
use rand_core::{CryptoRng, TryCryptoRng, TryRng};

const OUTSIDE: Frame = Frame(0);

#[test]
fn behaves_as_a_map() {
    let (mut rng, mut memory, mut oram) = (rng(1), Memory(vec![pattern(0)]), Oram::default());
    let mut model = BTreeMap::new();
    let (mut fetched, mut most) = (0, 0);
    for step in 0..40_000 {
        let page = PAGE_LIMIT - 1 - u64::from(below(&mut rng, 2_000));
        let span = if step % 5_000 == 4_999 {
            1 << 30
        } else {
            below(&mut rng, 30).into()
        };
        let range = page - span..page + 1;
        match below(&mut rng, 100) {
            kind if kind == 0 || span > 30 => {
                oram.discard(range.clone());
                model.retain(|page, _| !range.contains(page));
            }
            1 => {
                let to = range.start - 40;
                oram.discard(to..to + span + 1);
                model.retain(|page, _| !(to..=to + span).contains(page));
                oram.relocate(range.clone(), to);
                let moved =
                    |(page, value)| (page - if range.contains(&page) { 40 } else { 0 }, value);
                model = model.into_iter().map(moved).collect();
            }
            kind => {
                let expected = model.remove(&page);
                assert_eq!(
                    oram.fetch(&mut memory, &mut rng, page, OUTSIDE),
                    expected.is_some()
                );
                if let Some(value) = expected {
                    assert!(*memory.page(OUTSIDE) == pattern(value));
                    fetched += 1;
                }
                if kind > 10 {
                    *memory.page(OUTSIDE) = pattern(step);
                    oram.reserve(|count| memory.allocate(count)).unwrap();
                    oram.store(&mut memory, &mut rng, page, OUTSIDE).unwrap();
                    model.insert(page, step);
                }
            }
        }
        most = most.max(model.len());
        assert_eq!(oram.len(), model.len());
        assert!(oram.stashed() <= STASH_PAGES / 2);
        assert!(memory.0.len() <= 4 * most + STASH_PAGES + 2);
    }
    assert!(fetched > 10_000 && most > 1_000);
}

fn store(
    oram: &mut Oram,
    trace: &mut Trace,
    rng: &mut impl CryptoRng,
    page: u64,
) -> Result<(), StashOverflow> {
    oram.reserve(|count| trace.allocate(count)).unwrap();
    oram.store(trace, rng, page, OUTSIDE)
}

const PAGES: u64 = 48;
const LEAVES: usize = 16;
const REQUESTS: [fn(u64) -> u64; 3] = [|_| 7, |i| i % PAGES, |i| (i * i + i / 5) % PAGES];

/// The frames that stores touch, and how uneven successive pairs of fetched paths are.
fn observe<R: CryptoRng>(
    request: fn(u64) -> u64,
    mut rng_for: impl FnMut(u64) -> R,
) -> (Vec<Frame>, f64) {
    let (mut oram, mut trace) = (Oram::default(), Trace::default());
    for page in 0..PAGES {
        store(&mut oram, &mut trace, &mut rng_for(page), page).unwrap();
    }
    let (mut paths, mut pairs, mut previous) = (BTreeMap::new(), [0; LEAVES * LEAVES], 0);
    for page in (0..10_000).map(request) {
        let mut fetch = Trace::default();
        assert!(oram.fetch(&mut fetch, &mut rng_for(page), page, OUTSIDE));
        let known = paths.len();
        let path = *paths.entry(fetch.touched).or_insert(known);
        assert!(path < LEAVES, "a fetch shows more than its path");
        pairs[previous * LEAVES + path] += 1;
        previous = path;
        store(&mut oram, &mut trace, &mut rng_for(page), page).unwrap();
    }
    (trace.touched, unevenness(&pairs))
}

#[test]
fn any_requests_touch_frames_alike() {
    let mut seeds = 0..;
    let seen = REQUESTS.map(|request| observe(request, |_| rng(seeds.next().unwrap())));
    for (stores, unevenness) in &seen {
        assert!(*stores == seen[0].0);
        assert!(unevenness.abs() < 4.0, "{unevenness}");
    }
}

/// The control: an ORAM that gives a page the same leaf each time.
#[test]
fn the_same_test_catches_reused_leaves() {
    for request in REQUESTS {
        assert!(observe(request, rng).1 > 100.0);
    }
}

/// Gives every page the same leaf.
struct Stuck;

impl TryRng for Stuck {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        Ok(0)
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        Ok(0)
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        bytes.fill(0);
        Ok(())
    }
}

impl TryCryptoRng for Stuck {}

#[test]
fn overflow_is_an_error_and_loses_nothing() {
    let (mut oram, mut trace) = (Oram::default(), Trace::default());
    let refused = (0..100).find(|&page| store(&mut oram, &mut trace, &mut Stuck, page).is_err());
    let refused = refused.expect("one path cannot hold 100 pages");
    for page in 0..=refused {
        assert_eq!(
            oram.fetch(&mut trace, &mut Stuck, page, OUTSIDE),
            page < refused
        );
    }
}

/// Fails on a write that gives a block of a frame bytes that it has held before.
struct Fresh {
    memory: Memory,
    history: std::collections::HashSet<(Frame, [u8; 16])>,
}

impl Fresh {
    fn check(&mut self, frame: Frame) {
        let last_block = *self.memory.page(frame).0.last_chunk().unwrap();
        assert!(frame == OUTSIDE || self.history.insert((frame, last_block)));
    }
}

impl PageOps for Fresh {
    fn zero(&mut self, _: Frame) {
        panic!("zeros would repeat");
    }

    fn copy(&mut self, from: Frame, to: Frame, mask: Mask) {
        self.memory.copy(from, to, mask);
        self.check(to);
    }

    fn swap_if(&mut self, a: Frame, b: Frame, swap: Choice, mask: Mask) {
        self.memory.swap_if(a, b, swap, mask);
        self.check(a);
        self.check(b);
    }
}

#[test]
fn every_write_gives_new_bytes_even_for_equal_pages() {
    let mut fresh = Fresh {
        memory: Memory(vec![Page([0; 4096])]),
        history: Default::default(),
    };
    let (mut rng, mut oram) = (rng(3), Oram::default());
    for page in (0..500).map(|i| i % 40) {
        oram.fetch(&mut fresh, &mut rng, page, OUTSIDE);
        oram.reserve(|count| fresh.memory.allocate(count)).unwrap();
        oram.store(&mut fresh, &mut rng, page, OUTSIDE).unwrap();
    }
    assert!(fresh.history.len() > 100_000);
}
