//! Uniform numbers.

use rand_core::CryptoRng;

/// An exactly uniform number below `bound`, which must not be zero.
///
/// Oblivious: a retry (at most one in 2^32) says nothing of the number returned.
pub fn below(rng: &mut impl CryptoRng, bound: u32) -> u32 {
    let bound = u64::from(bound);
    let surplus = bound.wrapping_neg() % bound;
    loop {
        let product = u128::from(rng.next_u64()) * u128::from(bound);
        if product as u64 >= surplus {
            return (product >> 64) as u32;
        }
    }
}
