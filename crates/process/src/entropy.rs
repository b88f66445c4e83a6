//! Randomness from the CPU, which the host can neither see nor choose.

use core::arch::x86_64::_rdrand64_step;

use linux::sys::abort;

pub fn word() -> u64 {
    let mut word = 0;
    for _ in 0..100 {
        // SAFETY: the launcher checked that the CPU has RDRAND.
        let ready = unsafe { _rdrand64_step(&mut word) } == 1;
        // Some faulty CPUs report success with a constant.
        if ready && word != 0 && word != u64::MAX {
            return word;
        }
    }
    abort(format_args!("this CPU's RDRAND gives no randomness"))
}

pub fn seed() -> [u8; 32] {
    let mut seed = [0; 32];
    seed.as_chunks_mut().0.fill_with(|| word().to_le_bytes());
    seed
}
