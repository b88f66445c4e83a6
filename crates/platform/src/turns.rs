//! How cores take turns in the shield, and how one waits for the others to halt.

/// An atomic word that starts as zero, and that a core can sleep on.
pub trait Word: Default + Send + Sync {
    /// How often to look before sleeping.
    const SPINS: u32;

    fn load(&self) -> u32;
    fn swap(&self, new: u32) -> u32;
    /// Says whether it was `old`, and so has become `new`.
    fn replace(&self, old: u32, new: u32) -> bool;
    /// Unless it has changed from `seen`. It may return early.
    fn sleep(&self, seen: u32);
    fn wake_one(&self);
}

const CLEAR: u32 = 0;
const SET: u32 = 1;
/// And a core may be asleep until it is clear.
const AWAITED: u32 = 2;

/// The right to be in the shield.
#[derive(Default)]
pub struct Turn<W>(W);

/// Whether one core may be running the program. Only a core that has the [`Turn`] sets or awaits it.
#[derive(Default)]
pub struct Presence<W>(W);

impl<W: Word> Turn<W> {
    #[inline]
    pub fn take(&self) {
        if !spin::<W>(|| self.0.load() == CLEAR && self.0.replace(CLEAR, SET)) {
            while self.0.swap(AWAITED) != CLEAR {
                self.0.sleep(AWAITED);
            }
        }
    }

    #[inline]
    pub fn give(&self) {
        clear(&self.0);
    }
}

impl<W: Word> Presence<W> {
    pub fn begin(&self) {
        self.0.swap(SET);
    }

    pub fn end(&self) {
        clear(&self.0);
    }

    pub fn is_there(&self) -> bool {
        self.0.load() != CLEAR
    }

    pub fn await_end(&self) {
        if !spin::<W>(|| !self.is_there()) && self.0.replace(SET, AWAITED) {
            while self.is_there() {
                self.0.sleep(AWAITED);
            }
        }
    }
}

fn spin<W: Word>(mut is_done: impl FnMut() -> bool) -> bool {
    (0..W::SPINS).any(|_| {
        let is_done = is_done();
        if !is_done {
            core::hint::spin_loop();
        }
        is_done
    })
}

fn clear(word: &impl Word) {
    if word.swap(CLEAR) == AWAITED {
        word.wake_one();
    }
}
