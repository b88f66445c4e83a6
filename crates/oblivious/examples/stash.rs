//! Simulates a full ORAM and prints how often its stash holds each number of pages.

#[path = "../tests/common/mod.rs"]
mod common;

use common::{Trace, rng};
use pageblind_oblivious::{Frame, Oram, STASH_PAGES};

const STORES: u64 = 1_000_000;

fn main() {
    // Each size fills its tree. Pages leave in batches, oldest first, and then return.
    for (pages, batch) in [(384, 1), (6_144, 1), (6_144, 1_024)] {
        let (mut oram, mut trace, mut rng) = (Oram::default(), Trace::default(), rng(pages));
        let mut counts = [0_u64; STASH_PAGES + 1];
        for step in 0..pages + STORES {
            if step >= pages && step % batch == 0 {
                for page in step..step + batch {
                    assert!(oram.fetch(&mut trace, &mut rng, page % pages, Frame(0)));
                }
            }
            oram.reserve(|count| trace.allocate(count)).unwrap();
            oram.store(&mut trace, &mut rng, step % pages, Frame(0))
                .unwrap();
            counts[oram.stashed()] += 1;
            trace.touched.clear();
        }
        let most = counts.iter().rposition(|&count| count > 0).unwrap();
        println!("{pages} pages, batches of {batch}: {:?}", &counts[..=most]);
    }
}
