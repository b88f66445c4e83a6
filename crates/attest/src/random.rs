//! The system's randomness.

use ring::rand::{SecureRandom, SystemRandom};

use crate::input::{Unusable, unusable};

pub fn random<const N: usize>() -> Result<[u8; N], Unusable> {
    let mut bytes = [0; N];
    let filled = SystemRandom::new().fill(&mut bytes);
    filled
        .map(|()| bytes)
        .map_err(|_| unusable!("the system gives no random numbers"))
}
