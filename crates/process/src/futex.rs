//! A word that cores can sleep on.

use core::sync::atomic::{AtomicU32, Ordering::SeqCst};

use linux::{
    call::NEVER,
    futex::{self, Scope},
};
use platform::turns::Word;

use crate::sensor;

#[derive(Default)]
pub struct Futex(AtomicU32);

impl Word for Futex {
    /// About as long as a sleep and a wake-up take.
    const SPINS: u32 = 400;

    /// The sensor goes on while a core spins on this.
    fn load(&self) -> u32 {
        sensor::end_lap();
        self.0.load(SeqCst)
    }

    fn swap(&self, new: u32) -> u32 {
        self.0.swap(new, SeqCst)
    }

    fn replace(&self, old: u32, new: u32) -> bool {
        self.0.compare_exchange(old, new, SeqCst, SeqCst).is_ok()
    }

    fn sleep(&self, seen: u32) {
        futex::wait(&self.0, Scope::Private, seen, None, &NEVER);
    }

    fn wake_one(&self) {
        futex::wake_one(&self.0);
    }
}
