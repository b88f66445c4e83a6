mod common;

use std::collections::BTreeMap;

use common::*;
use pageblind_oblivious::*;
use rand_core::CryptoRng;

fn permuted(memory: &mut impl PageOps, rng: &mut impl CryptoRng, count: u32) -> Vec<Tag> {
    let frames: Vec<_> = (0..count).map(Frame).collect();
    let mut tags: Vec<_> = (0..count.into()).map(Tag::new).collect();
    permute(memory, rng, &frames, &mut tags);
    tags
}

fn order(rng: &mut impl CryptoRng, count: u32) -> Vec<u64> {
    permuted(&mut Trace::default(), rng, count)
        .iter()
        .map(|tag| tag.name)
        .collect()
}

#[test]
fn pages_follow_their_tags() {
    for count in (0..70).chain([255, 513]) {
        let mut memory = Memory((0..=count.into()).map(pattern).collect());
        let tags = permuted(&mut memory, &mut rng(count.into()), count);
        for (place, tag) in tags.iter().enumerate() {
            assert!(count < 2 || tag.mask != Mask::NONE);
            memory.copy(Frame(place as u32), Frame(count), tag.mask);
            assert!(*memory.page(Frame(count)) == pattern(tag.name));
        }
    }
}

/// Uniformity then rests on `below` alone.
#[test]
fn the_network_gives_exactly_the_order_drawn() {
    for count in (0..200).chain([1_000, 4_097, 20_001]) {
        let (mut replay, mut expected) = (rng(count.into()), Vec::new());
        for page in 0..count {
            expected.insert(below(&mut replay, page + 1) as usize, u64::from(page));
        }
        assert_eq!(order(&mut rng(count.into()), count), expected);
    }
}

#[test]
fn all_orders_of_few_pages_are_equally_likely() {
    let mut rng = rng(1);
    for (count, orders) in [(2, 2), (3, 6), (4, 24), (5, 120), (6, 720)] {
        let mut seen = BTreeMap::new();
        for _ in 0..orders * 200 {
            *seen.entry(order(&mut rng, count)).or_default() += 1;
        }
        assert_eq!(seen.len(), orders);
        assert!(unevenness(&seen.into_values().collect::<Vec<_>>()) < 5.0);
    }
}

#[test]
fn each_of_many_pages_lands_anywhere() {
    let (mut rng, mut counts) = (rng(2), vec![0; 301 * 301]);
    for _ in 0..3_000 {
        for (place, page) in order(&mut rng, 301).into_iter().enumerate() {
            counts[place * 301 + page as usize] += 1;
        }
    }
    assert!(unevenness(&counts).abs() < 5.0);
}

#[test]
fn the_frames_touched_do_not_depend_on_the_order() {
    let [a, b] = [1, 2].map(|seed| {
        let mut trace = Trace::default();
        permuted(&mut trace, &mut rng(seed), 333);
        trace.touched
    });
    assert!(!a.is_empty() && a == b);
}
