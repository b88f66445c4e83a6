//! Prints what moving a page costs: the best of several runs, in microseconds.

#[path = "../tests/common/mod.rs"]
mod common;

use std::hint::black_box;
use std::time::Instant;

use common::{Memory, rng};
use pageblind_oblivious::{Frame, Oram, Simd, Tag, permute};

fn best(runs: u32, units: u32, mut work: impl FnMut()) -> f64 {
    let time = |_| {
        let start = Instant::now();
        work();
        start.elapsed().as_secs_f64() * 1e6 / f64::from(units)
    };
    (0..runs).map(time).fold(f64::MAX, f64::min)
}

fn main() {
    let mut rng = rng(1);
    println!("{:?}", Simd::best());
    for pages in [128, 512, 2_048, 25_000, 262_144] {
        let mut memory = Memory::default();
        memory.allocate(pages).unwrap();
        let frames: Vec<_> = (0..pages).map(Frame).collect();
        let owners: Vec<_> = (0..pages.into()).collect();
        let mut tags: Vec<_> = owners.iter().copied().map(Tag::new).collect();
        let moving = best(1 + 50_000 / pages, pages, || {
            permute(&mut memory, &mut rng, &frames, &mut tags)
        });
        let scan = best(50, 1, || {
            assert!(Simd::best().position(black_box(&owners), 5).is_some())
        });
        println!("{pages} pages: permute {moving:.2} a page, scan {scan:.2}");
    }
    for pages in [1_000, 20_000, 100_000] {
        let (mut memory, mut oram) = (Memory::default(), Oram::default());
        let outside = memory.allocate(1).unwrap();
        let [mut store, mut search, mut fetch] = [f64::MAX; _];
        for _ in 0..2 {
            let (mut stored, mut fetched) = (0..u64::from(pages), 0..u64::from(pages));
            store = best(pages / 100, 100, || {
                for page in stored.by_ref().take(100) {
                    oram.reserve(|count| memory.allocate(count)).unwrap();
                    oram.store(&mut memory, &mut rng, page, outside).unwrap();
                }
            });
            // A page that it lacks costs only the sweep of the position map.
            search = best(50, 1, || {
                assert!(!oram.fetch(&mut memory, &mut rng, pages.into(), outside))
            });
            fetch = best(pages / 100, 100, || {
                for page in fetched.by_ref().take(100) {
                    assert!(oram.fetch(&mut memory, &mut rng, page, outside));
                }
            });
        }
        println!("ORAM of {pages} pages: store {store:.1}, fetch {fetch:.1}, sweep {search:.2}");
    }
}
