//! Each instruction set, against plain code.

use alloc::vec;
use alloc::vec::Vec;

use rand_chacha::ChaCha8Rng;
use rand_core::{Rng, SeedableRng};

use super::*;
use crate::below;

/// Makes each function a test for each set.
macro_rules! for_each_set {
    ($($name:ident),*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn with_avx2() {
                $name(Simd::avx2().expect("AVX2"), &mut ChaCha8Rng::seed_from_u64(1));
            }

            #[test]
            #[cfg_attr(not(avx512), ignore = "needs AVX-512")]
            fn with_avx512() {
                $name(Simd::avx512().expect("AVX-512"), &mut ChaCha8Rng::seed_from_u64(1));
            }
        }
    )*};
}

for_each_set!(
    ranks_are_counted,
    pages_are_swapped_and_masked,
    scans_match_at_every_length,
    routing_parts_every_pair
);

fn pages_are_swapped_and_masked(simd: Simd, rng: &mut ChaCha8Rng) {
    let (mut a, mut b) = ([0; 4096], [0; 4096]);
    rng.fill_bytes(&mut a);
    rng.fill_bytes(&mut b);
    let mask = [rng.next_u64(), rng.next_u64()];
    let masked = |page: [u8; 4096]| -> [u8; 4096] {
        core::array::from_fn(|i| page[i] ^ mask[i / 8 % 2].to_le_bytes()[i % 8])
    };
    for (swap, expected) in [(Choice::NO, (a, b)), (!Choice::NO, (b, a))] {
        let (mut x, mut y) = (a, b);
        simd.swap_if(&mut x, &mut y, swap, mask);
        assert!((x, y) == (masked(expected.0), masked(expected.1)));
    }
    simd.copy(&a, &mut b, mask);
    assert!(b == masked(a));
    simd.zero(&mut a);
    assert!(a == [0; 4096]);
}

fn scans_match_at_every_length(simd: Simd, rng: &mut ChaCha8Rng) {
    for len in 0..40 {
        let word = |i: u64| {
            if i % 5 == 3 {
                VACANT
            } else {
                (i * 7 % 41) << 35
            }
        };
        let table: Vec<u64> = (0..len).map(word).collect();
        for wanted in (0..41).map(|i| i << 35) {
            assert_eq!(
                simd.position(&table, wanted),
                table.iter().position(|&w| w == wanted)
            );
            let range = wanted..u64::from(below(rng, 42)) << 35;
            let inside: Vec<_> = (0..table.len())
                .filter(|&i| range.contains(&table[i]))
                .collect();
            assert_eq!(simd.positions(&table, range.clone()), inside);

            let (mut updated, mut expected) = (table.clone(), table.clone());
            inside
                .iter()
                .for_each(|&i| expected[i] = (table[i] & !(1 << 36)) + 9);
            let found = simd.update(&mut updated, range, !(1 << 36), 9);
            assert_eq!(updated, expected);
            assert_eq!(found.count, inside.len() as u64);
            assert_eq!(found.sum, inside.iter().map(|&i| table[i]).sum());
        }
    }
}

fn routing_parts_every_pair(simd: Simd, rng: &mut ChaCha8Rng) {
    for switches in 1..70_usize {
        let mut words = vec![0; (2 * switches).next_multiple_of(ROW)];
        for i in 0..2 * switches {
            let rank = below(rng, i as u32 + 1);
            simd.make_room(&mut words, rank);
            words[i] = rank;
        }
        let (mut upper, mut lower) = (
            words[..switches].to_vec(),
            words[switches..2 * switches].to_vec(),
        );
        upper.resize(switches.next_multiple_of(ROW), ROUTED);
        lower.resize(upper.len(), ROUTED);
        simd.route(&mut upper, &mut lower, switches as u32);
        for i in 0..switches {
            let after = (upper[i] ^ ROUTED, lower[i] ^ ROUTED);
            let (a, b) = (words[i], words[switches + i]);
            assert!(after == (a, b) || after == (b, a));
        }
        assert!(lower.contains(&(ROUTED | (2 * switches as u32 - 1))));
        for side in [upper, lower] {
            let mut outputs: Vec<_> = side[..switches]
                .iter()
                .map(|word| (word ^ ROUTED) / 2)
                .collect();
            outputs.sort_unstable();
            assert!(outputs.into_iter().eq(0..switches as u32));
        }
    }
}

fn ranks_are_counted(simd: Simd, rng: &mut ChaCha8Rng) {
    for (length, most) in [(0, 1), (32, 4), (2048, 1 << 15), (65_504, 1 << 15)] {
        let ranks = Vec::from_iter((0..length).map(|_| below(rng, most) as u16));
        for least in [0, 1, 3, 0x4000, 0x7fff] {
            let wanted = ranks.iter().filter(|&&rank| rank >= least).count();
            assert_eq!(simd.count(&ranks, least), wanted as u64);
        }
    }
}
