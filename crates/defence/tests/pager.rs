mod common;

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use abi::settings::Rerandomize;
use common::*;
use oblivious::below;
use pageblind_defence::*;
use rand_chacha::ChaCha8Rng;
use rand_core::SeedableRng;

fn filled(value: u32) -> Page {
    Page(
        [value.to_le_bytes(); 1024]
            .as_flattened()
            .try_into()
            .unwrap(),
    )
}

fn compare_with_a_map(method: Rerandomize, resident: Option<u64>, limit: usize) {
    let (mut defence, mut mock) = start(|s| (s.rerandomize, s.resident) = (method, resident));
    mock.limit = limit;
    let mut rng = ChaCha8Rng::seed_from_u64(limit as u64);
    let mut model: BTreeMap<u64, u32> = BTreeMap::new();
    let mut recent = VecDeque::new();
    for step in 1..12_000 {
        let page = (1 << 34) + u64::from(below(&mut rng, 600));
        let range = page..page + u64::from(below(&mut rng, 24));
        let kind = below(&mut rng, 400);
        match kind {
            0 => rerandomize(&mut defence, &mut mock),
            1 => defence.unmap_range(&mut mock, range.clone()).unwrap(),
            2 | 3 => {
                let to = page + 24;
                let target = to..range.end + 24;
                defence.discard(&mut mock, target.clone()).unwrap();
                model.retain(|page, _| !target.contains(page));
                defence.relocate(&mut mock, range.clone(), to).unwrap();
                let moved =
                    |(page, value)| (page + if range.contains(&page) { 24 } else { 0 }, value);
                model = model.into_iter().map(moved).collect();
            }
            4 => {
                defence.discard(&mut mock, range.clone()).unwrap();
                for page in range.clone() {
                    let frame = defence.load(&mut mock, page, region(page)).unwrap();
                    *mock.page(frame) = filled(step);
                    model.insert(page, step);
                }
                defence.settle(&mut mock).unwrap();
            }
            5..20 => {
                let frame = defence.open(&mut mock, page, region(page)).unwrap();
                let expected = model.insert(page, step).unwrap_or(0);
                assert!(std::mem::replace(mock.page(frame), filled(step)) == filled(expected));
            }
            _ => {
                if !mock.mapped.contains_key(&page) {
                    recent.push_front(page);
                    recent.truncate(40);
                }
                let expected = model.insert(page, step).unwrap_or(0);
                assert!(
                    std::mem::replace(mock.access(&mut defence, page), filled(step))
                        == filled(expected)
                );
                assert!(recent.iter().all(|page| mock.mapped.contains_key(page)));
                assert_eq!(
                    defence.page_in(&mut mock, page, region(page), page..page + 1),
                    Ok(false)
                );
            }
        }
        match kind {
            0..5 => recent.clear(),
            5..20 => recent.retain(|&other| other != page),
            _ => {}
        }
        assert!(
            !(1..5).contains(&kind)
                || !range
                    .into_iter()
                    .any(|page| mock.mapped.contains_key(&page))
        );
        assert!(mock.mapped.len() as u64 <= resident.unwrap_or(u64::MAX) >> 12);
    }
    let uses_pool = resident.is_some() || method == Rerandomize::Evict;
    assert_eq!(defence.stats().oram_reads > 0, uses_pool);
    defence.discard(&mut mock, 0..u64::MAX).unwrap();
    for &page in model.keys() {
        assert!(*mock.access(&mut defence, page) == filled(0));
    }
}

#[test]
fn behaves_as_a_map_in_every_mode() {
    for method in [Rerandomize::Permute, Rerandomize::Evict] {
        for (resident, limit) in [
            (None, 50_000),
            (None, 64),
            (Some(256 << 10), 50_000),
            (Some(1 << 20), 100),
        ] {
            compare_with_a_map(method, resident, limit);
        }
    }
}

#[test]
fn regions_grow_with_use() {
    let (mut defence, mut mock) = start(|_| {});
    assert_eq!(mock.allocated(), 0);
    for round in 0..2 {
        for i in 0..20_000 {
            let page = mock.access(&mut defence, u64::from(i) * 2);
            assert!(std::mem::replace(page, filled(i)) == filled(i * round));
        }
        rerandomize(&mut defence, &mut mock);
    }
    assert!(mock.allocated() < 26_000);
}

#[test]
fn every_touched_page_moves() {
    for method in [Rerandomize::Permute, Rerandomize::Evict] {
        let (mut defence, mut mock) = start(|s| s.rerandomize = method);
        for page in 0..300 {
            mock.access(&mut defence, page);
        }
        let mut before = mock.mapped.clone();
        before.insert(300, defence.open(&mut mock, 300, region(300)).unwrap());
        before.insert(301, defence.load(&mut mock, 301, region(301)).unwrap());
        defence.unmap_range(&mut mock, 0..50).unwrap();
        rerandomize(&mut defence, &mut mock);
        let stats = defence.stats();
        assert_eq!(stats.pages_permuted + stats.oram_writes, 302);
        for (page, frame) in before {
            assert_ne!(defence.open(&mut mock, page, region(page)), Ok(frame));
        }
    }
}

#[test]
fn slots_have_full_entropy() {
    const DRAWS: u32 = 200_000;
    for by_permutation in [false, true] {
        let (mut defence, mut mock) = start(|_| {});
        let mut counts: HashMap<Frame, u32> = HashMap::new();
        for _ in 0..DRAWS {
            *counts
                .entry(defence.open(&mut mock, 0, Region::Data).unwrap())
                .or_default() += 1;
            if by_permutation {
                rerandomize(&mut defence, &mut mock);
            } else {
                defence.discard(&mut mock, 0..1).unwrap();
            }
        }
        let shares = counts
            .values()
            .map(|&count| f64::from(count) / f64::from(DRAWS));
        let bits: f64 = shares.map(|share| -share * share.log2()).sum();
        println!("{bits:.3} bits");
        assert_eq!(mock.allocated(), 8_192);
        assert!(bits >= 12.9);
    }
}

#[test]
fn the_mapped_set_follows_the_working_set() {
    let (mut defence, mut mock) = start(|_| {});
    let mut run = |pages: &dyn Fn(u64) -> std::ops::Range<u64>| {
        let mut faults = 0;
        for period in 0..30 {
            faults = defence.stats().page_ins;
            pages(period).for_each(|page| _ = mock.access(&mut defence, page));
            rerandomize(&mut defence, &mut mock);
        }
        (mock.mapped.len(), defence.stats().page_ins - faults)
    };
    let (mapped, faults) = run(&|_| 0..1_000);
    assert!(mapped > 950 && faults < 50, "steady: {mapped} {faults}");
    let (mapped, _) = run(&|_| 0..100);
    assert!(mapped < 150, "shrunk: {mapped}");
    let (mapped, _) = run(&|period| period * 300..period * 300 + 300);
    assert!(mapped < 30, "streaming: {mapped}");
}

#[test]
fn reseeding_parts_a_child_from_its_parent() {
    let frames = |seed: Option<u8>| {
        let (mut defence, mut mock) = start(|_| {});
        seed.inspect(|&seed| defence.reseed([seed; 32]));
        (0..50).for_each(|page| _ = mock.access(&mut defence, page));
        mock.mapped.into_values().collect::<HashSet<_>>()
    };
    assert_eq!(frames(None), frames(None));
    assert!(frames(None).intersection(&frames(Some(1))).count() < 5);
}

#[test]
fn thrashing_is_reported_once_and_only_under_a_resident_limit() {
    for (resident, instructions, expected) in [
        (Some(256 << 10), 1_000, 1),
        (Some(256 << 10), 100_000, 0),
        (None, 1_000, 0),
    ] {
        let (mut defence, mut mock) = start(|s| {
            (s.resident, s.rerandomize_every) = (resident, Some(100 * instructions));
            s.rerandomize = if resident.is_some() {
                Rerandomize::Permute
            } else {
                Rerandomize::Evict
            };
        });
        let thrashes = |&step: &u64| {
            mock.access(&mut defence, step % 300);
            defence.tick(&mut mock, instructions, 1).unwrap() == Some(Event::Thrashing)
        };
        assert_eq!((0..10_000).filter(thrashes).count(), expected);
    }
}

#[test]
fn limits_are_errors() {
    let (mut defence, mut mock) = start(|_| {});
    assert_eq!(
        defence.page_in(&mut mock, u64::MAX, Region::Data, 0..u64::MAX),
        Err(Error::PageOutOfRange)
    );
    assert_eq!(
        defence.relocate(&mut mock, 0..9, u64::MAX),
        Err(Error::PageOutOfRange)
    );
    mock.frame_limit = 100;
    assert_eq!(
        defence.page_in(&mut mock, 0, Region::Data, 0..1),
        Err(Error::OutOfMemory)
    );
}
