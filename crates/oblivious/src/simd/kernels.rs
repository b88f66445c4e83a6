//! The vector loops, written once over the operations of `avx2` and `avx512`.

/// Compiles each function for the instruction set.
macro_rules! operations {
    ($feature:literal; $($function:item)*) => {
        $(#[inline] #[target_feature(enable = $feature)] $function)*
    };
}

macro_rules! kernels {
    ($feature:literal, $register:ident) => {
        use alloc::vec::Vec;
        use core::ops::Range;

        use super::{Choice, Matches, ROUTED, VACANT};

        const BYTES: usize = size_of::<Vector>();
        const WORDS: usize = BYTES / 8;
        const HALVES: usize = BYTES / 4;

        /// An integer: it has no padding, and any bits are a value.
        trait Lane: Copy {}
        impl Lane for u8 {}
        impl Lane for u16 {}
        impl Lane for u32 {}
        impl Lane for u64 {}

        /// Hides a value from the optimiser, which could otherwise fold a selection
        /// into a masked load or store, or turn it into a branch.
        #[inline]
        #[target_feature(enable = $feature)]
        fn opaque(mut vector: Vector) -> Vector {
            // SAFETY: there is no instruction.
            unsafe {
                core::arch::asm!(
                    "/* {0} */",
                    inout($register) vector,
                    options(pure, nomem, nostack, preserves_flags),
                );
            }
            vector
        }

        #[inline]
        #[target_feature(enable = $feature)]
        fn load<T: Lane, const N: usize>(lanes: &[T; N]) -> Vector {
            const { assert!(size_of::<[T; N]>() == BYTES) };
            // SAFETY: the array is one vector long, and any bits are a vector.
            opaque(unsafe { lanes.as_ptr().cast::<Vector>().read_unaligned() })
        }

        #[inline]
        #[target_feature(enable = $feature)]
        fn store<T: Lane, const N: usize>(lanes: &mut [T; N], vector: Vector) {
            const { assert!(size_of::<[T; N]>() == BYTES) };
            // SAFETY: the array is one vector long, and any bits are a `Lane`.
            unsafe { lanes.as_mut_ptr().cast::<Vector>().write_unaligned(opaque(vector)) }
        }

        #[inline]
        #[target_feature(enable = $feature)]
        fn sum64(vector: Vector) -> u64 {
            let mut words = [0; WORDS];
            store(&mut words, vector);
            words.into_iter().fold(0, u64::wrapping_add)
        }

        #[target_feature(enable = $feature)]
        pub fn zero(page: &mut [u8; 4096]) {
            for line in page.as_chunks_mut::<BYTES>().0 {
                store(line, splat64(0));
            }
        }

        #[target_feature(enable = $feature)]
        pub fn copy(from: &[u8; 4096], to: &mut [u8; 4096], mask: [u64; 2]) {
            let mask = splat128(mask);
            for (from, to) in from.as_chunks::<BYTES>().0.iter().zip(to.as_chunks_mut::<BYTES>().0) {
                store(to, xor(load(from), mask));
            }
        }

        #[target_feature(enable = $feature)]
        pub fn swap_if(a: &mut [u8; 4096], b: &mut [u8; 4096], swap: Choice, mask: [u64; 2]) {
            let (swap, mask) = (opaque(splat64(swap.0)), splat128(mask));
            let (a, b) = (a.as_chunks_mut::<BYTES>().0, b.as_chunks_mut::<BYTES>().0);
            for (a, b) in a.iter_mut().zip(b) {
                let (x, y) = (load(a), load(b));
                let change = xor(and(xor(x, y), swap), mask);
                store(a, xor(x, change));
                store(b, xor(y, change));
            }
        }

        #[target_feature(enable = $feature)]
        pub fn position(table: &[u64], word: u64) -> Option<usize> {
            // Indices count from one, so that zero can stand for no match.
            let mut indices = load(&core::array::from_fn::<_, WORDS, _>(|lane| lane as u64 + 1));
            let (wanted, mut found) = (splat64(word), splat64(0));
            let (rows, rest) = table.as_chunks::<WORDS>();
            for row in rows {
                found = or(found, select64(equal64(load(row), wanted), indices, splat64(0)));
                indices = add64(indices, splat64(WORDS as u64));
            }
            let mut found = sum64(found);
            for (index, &other) in (rows.len() * WORDS + 1..).zip(rest) {
                found = Choice::equal(other, word).select(index as u64, found);
            }
            (found as usize).checked_sub(1)
        }

        #[target_feature(enable = $feature)]
        pub fn positions(table: &[u64], range: Range<u64>) -> Vec<usize> {
            let (start, end) = (splat64(range.start), splat64(range.end));
            let mut found = Vec::new();
            let mut scan = |first: usize, row: &[u64; WORDS]| {
                let mut lanes = bits64(within64(load(row), start, end));
                while lanes != 0 {
                    found.push(first + lanes.trailing_zeros() as usize);
                    lanes &= lanes - 1;
                }
            };
            let (rows, rest) = table.as_chunks::<WORDS>();
            for (index, row) in rows.iter().enumerate() {
                scan(index * WORDS, row);
            }
            let mut last = [VACANT; WORDS];
            last[..rest.len()].copy_from_slice(rest);
            scan(rows.len() * WORDS, &last);
            found
        }

        #[target_feature(enable = $feature)]
        pub fn count(ranks: &[u16], least: u16) -> u64 {
            // Adding this carries into a rank's top bit if it is at least `least`.
            const EACH: u64 = 0x0001_0001_0001_0001;
            let lift = opaque(splat64(u64::from(0x8000_u16.wrapping_sub(least)) * EACH));
            let carries = |row| and(fall15(add64(load(row), lift)), splat64(EACH));
            let rows = ranks.as_chunks::<{ BYTES / 2 }>().0.iter();
            sum64(rows.fold(splat64(0), |sums, row| add64(sums, carries(row)))).wrapping_mul(EACH) >> 48
        }

        #[target_feature(enable = $feature)]
        pub fn absorb(table: &mut [u64], news: &mut [u64], range: Range<u64>, step: u64, bonus: u64) {
            let (start, end, none) = (splat64(range.start), splat64(range.end), splat64(0));
            let (least, most) = (splat64(step), splat64(i64::MAX as u64));
            let (fall, bonus) = (splat64(step.wrapping_neg()), splat64(bonus));
            for (row, news) in table.as_chunks_mut::<WORDS>().0.iter_mut().zip(news.as_chunks_mut::<WORDS>().0) {
                let (old, new) = (load(row), load(news));
                let aged = select64(within64(old, least, most), add64(old, fall), none);
                let taken = within64(new, start, end);
                store(row, select64(taken, add64(new, bonus), aged));
                store(news, select64(taken, none, new));
            }
        }

        #[target_feature(enable = $feature)]
        pub fn update(table: &mut [u64], range: Range<u64>, keep: u64, add: u64) -> Matches {
            let (start, end) = (splat64(range.start), splat64(range.end));
            let (keep, add, none) = (splat64(keep), splat64(add), splat64(0));
            let (mut count, mut sum) = (none, none);
            let mut scan = |row: &mut [u64; WORDS]| {
                let words = load(row);
                let inside = within64(words, start, end);
                count = add64(count, select64(inside, splat64(1), none));
                sum = add64(sum, select64(inside, words, none));
                store(row, select64(inside, add64(and(words, keep), add), words));
            };
            let (rows, rest) = table.as_chunks_mut::<WORDS>();
            for row in rows {
                scan(row);
            }
            let mut last = [VACANT; WORDS];
            last[..rest.len()].copy_from_slice(rest);
            scan(&mut last);
            rest.copy_from_slice(&last[..rest.len()]);
            Matches { count: sum64(count), sum: sum64(sum) }
        }

        #[target_feature(enable = $feature)]
        pub fn make_room(ranks: &mut [u32], rank: u32) {
            let rank = splat32(rank);
            for row in ranks.as_chunks_mut::<HALVES>().0 {
                let ranks = load(row);
                store(row, select32(less32(ranks, rank), ranks, add32(ranks, splat32(1))));
            }
        }

        /// The looping algorithm, one switch a scan. Each scan sends the word `wanted`
        /// down and its neighbour up; the neighbour's partner must go down next.
        /// When that closes a cycle, any word of an unset switch opens another.
        #[target_feature(enable = $feature)]
        pub fn route(upper: &mut [u32], lower: &mut [u32], switches: u32) {
            // Bids for the next `wanted`, least first: a partner, a spare word, a routed one.
            const SPARE: u32 = ROUTED >> 1;
            let (upper, lower) = (upper.as_chunks_mut::<HALVES>().0, lower.as_chunks_mut::<HALVES>().0);
            let (routed, spare) = (splat32(ROUTED), splat32(SPARE));
            let mut wanted = splat32(2 * switches - 1);
            let mut opener = wanted;
            for _ in 0..switches {
                let mut best = splat32(u32::MAX);
                for (upper, lower) in upper.iter_mut().zip(lower.iter_mut()) {
                    let (up, down) = (load(upper), load(lower));
                    let crossed = equal32(up, wanted);
                    let (up, down) = (select32(crossed, down, up), select32(crossed, up, down));
                    let here = equal32(down, wanted);
                    let partner = xor(up, splat32(1));
                    let partner = select32(equal32(partner, opener), routed, partner);
                    best = min32(best, select32(here, partner, or(up, spare)));
                    store(upper, select32(here, or(up, routed), up));
                    store(lower, select32(here, or(down, routed), down));
                }
                let best = opaque(spread_min32(best));
                wanted = and(best, splat32(SPARE - 1));
                opener = select32(equal32(best, wanted), opener, wanted);
            }
        }
    };
}
