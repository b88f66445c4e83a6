//! The Highway: two rings in shared memory, for calls that may wait and for their answers.
//!
//! Any number of threads may push and pop. Each slot, each end of a ring and each bell has its own
//! cache line. A reader spins for a moment and then sleeps; a writer wakes one only if none is
//! looking, so a batch of entries costs it one wake-up. Memory that is all zeros is an empty
//! Highway. Entries are copied out once, and nothing that the other side writes can cause a panic.

use core::{
    hint::spin_loop,
    sync::atomic::{
        AtomicU32, AtomicU64,
        Ordering::{Relaxed, SeqCst},
    },
};

/// More calls than this may be in flight: an order leaves its slot when a worker takes it.
pub const SLOTS: u64 = 64;
/// A ticket has this many bits.
pub const TICKET_BITS: u32 = 48;

#[repr(C)]
pub struct Highway {
    pub orders: Ring,
    pub answers: Ring,
}

/// A call's number and arguments, or what became of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The answer has its order's.
    pub ticket: u64,
    pub kind: u16,
    pub words: [u64; 6],
}

#[repr(C)]
pub struct Ring {
    writers: Line<Writers>,
    popped: Line<AtomicU64>,
    spinners: Line<AtomicU32>,
    bell: Line<Bell>,
    slots: [Line<Slot>; SLOTS as usize],
}

/// Two lines, since CPUs fetch them in pairs.
#[repr(C, align(128))]
struct Line<T>(T);

#[repr(C)]
struct Writers {
    pushed: AtomicU64,
    /// What `popped` was when the ring last seemed full, so that its line stays with the readers.
    popped_lately: AtomicU64,
}

#[repr(C)]
struct Slot {
    /// One more than the place of its entry. Readers never write a slot, which would cost them a
    /// second wait for its line.
    turn: AtomicU64,
    head: AtomicU64,
    words: [AtomicU64; 6],
}

#[repr(C)]
struct Bell {
    /// The word to sleep on.
    rings: AtomicU32,
    sleepers: AtomicU32,
    /// A sleeper was woken, and has not looked yet.
    waking: AtomicU32,
}

#[expect(clippy::new_without_default, reason = "it is made for a static")]
impl Highway {
    pub const fn new() -> Self {
        Self {
            orders: Ring::new(),
            answers: Ring::new(),
        }
    }
}

impl Slot {
    #[inline]
    fn entry(&self) -> Entry {
        let head = self.head.load(Relaxed);
        Entry {
            ticket: head >> (64 - TICKET_BITS),
            kind: head as u16,
            words: self.words.each_ref().map(|word| word.load(Relaxed)),
        }
    }
}

impl Ring {
    const fn new() -> Self {
        Self {
            writers: Line(Writers {
                pushed: AtomicU64::new(0),
                popped_lately: AtomicU64::new(0),
            }),
            popped: Line(AtomicU64::new(0)),
            spinners: Line(AtomicU32::new(0)),
            bell: Line(Bell {
                rings: AtomicU32::new(0),
                sleepers: AtomicU32::new(0),
                waking: AtomicU32::new(0),
            }),
            slots: [const {
                Line(Slot {
                    turn: AtomicU64::new(0),
                    head: AtomicU64::new(0),
                    words: [const { AtomicU64::new(0) }; 6],
                })
            }; SLOTS as usize],
        }
    }

    /// False if the ring is full. [`Ring::notify`] must follow, after one entry or many.
    pub fn push(&self, entry: &Entry) -> bool {
        let Some(place) = self.claim() else {
            return false;
        };
        let slot = self.slot(place);
        let head = entry.ticket << (64 - TICKET_BITS) | u64::from(entry.kind);
        slot.head.store(head, Relaxed);
        for (to, word) in slot.words.iter().zip(entry.words) {
            to.store(word, Relaxed);
        }
        slot.turn.store(place.wrapping_add(1), SeqCst);
        true
    }

    /// Where several read, [`Ring::notify`] must follow, to pass on what is left of a batch.
    pub fn pop(&self) -> Option<Entry> {
        loop {
            let place = self.next_full()?;
            let entry = self.slot(place).entry();
            // No writer comes to the slot before this, so the copy is whole.
            if advance(&self.popped.0, place) {
                return Some(entry);
            }
        }
    }

    /// For an onlooker: the entry that was pushed after `place` others, even if it was popped. One
    /// who lags by a lap gets a later entry.
    pub fn peek(&self, place: u64) -> Option<Entry> {
        let slot = self.slot(place);
        (slot.turn.load(SeqCst) > place).then(|| slot.entry())
    }

    pub fn is_empty(&self) -> bool {
        self.next_full().is_none()
    }

    /// For a ring's only writer: whether the next slot is as the lap before left it, and the readers
    /// are within a lap behind.
    pub fn is_sound_to_write(&self) -> bool {
        let place = self.writers.0.pushed.load(SeqCst);
        self.slot(place).turn.load(SeqCst) == last_turn(place)
            && place.wrapping_sub(self.popped.0.load(SeqCst)) <= SLOTS
    }

    /// For a ring's only reader: whether the next slot is as this lap or the one before left it.
    pub fn is_sound_to_read(&self) -> bool {
        let place = self.popped.0.load(SeqCst);
        [last_turn(place), place.wrapping_add(1)].contains(&self.slot(place).turn.load(SeqCst))
    }

    /// Has `wake` wake one sleeper on a word, if entries wait and no reader is about to see them.
    pub fn notify(&self, wake: impl FnOnce(&AtomicU32)) {
        let bell = &self.bell.0;
        if bell.sleepers.load(SeqCst) != 0
            && self.spinners.0.load(SeqCst) == 0
            && !self.is_empty()
            && bell.waking.swap(1, SeqCst) == 0
        {
            self.rouse(wake);
        }
    }

    /// Has `wake` wake sleepers on a word, whether or not entries wait.
    pub fn rouse(&self, wake: impl FnOnce(&AtomicU32)) {
        self.bell.0.rings.fetch_add(1, SeqCst);
        wake(&self.bell.0.rings);
    }

    /// The same, if any reader is asleep or about to be.
    pub fn rouse_sleepers(&self, wake: impl FnOnce(&AtomicU32)) {
        if self.bell.0.sleepers.load(SeqCst) != 0 {
            self.rouse(wake);
        }
    }

    /// Waits for an entry: spins while `patient`, then has `sleep` sleep while a word has a value.
    /// It may return early. Says whether spinning was enough.
    pub fn wait(
        &self,
        mut patient: impl FnMut() -> bool,
        sleep: impl FnOnce(&AtomicU32, u32),
    ) -> bool {
        let bell = &self.bell.0;
        self.spinners.0.fetch_add(1, SeqCst);
        while self.is_empty() && patient() {
            spin_loop();
        }
        self.spinners.0.fetch_sub(1, SeqCst);
        if !self.is_empty() {
            return true;
        }
        bell.sleepers.fetch_add(1, SeqCst);
        let seen = bell.rings.load(SeqCst);
        bell.waking.store(0, SeqCst);
        if self.is_empty() {
            sleep(&bell.rings, seen);
        }
        bell.sleepers.fetch_sub(1, SeqCst);
        bell.waking.store(0, SeqCst);
        false
    }

    /// Starts over, once all other users are gone.
    pub fn clear(&self) {
        let bell = &self.bell.0;
        for word in [&self.spinners.0, &bell.sleepers, &bell.waking] {
            word.store(0, SeqCst);
        }
        let turns = self.slots.iter().map(|slot| &slot.0.turn);
        let Writers {
            pushed,
            popped_lately,
        } = &self.writers.0;
        for word in turns.chain([pushed, popped_lately, &self.popped.0]) {
            word.store(0, SeqCst);
        }
    }

    fn slot(&self, place: u64) -> &Slot {
        &self.slots[(place % SLOTS) as usize].0
    }

    /// The oldest place that was not popped, if its entry is there.
    fn next_full(&self) -> Option<u64> {
        let mut place = self.popped.0.load(SeqCst);
        loop {
            if self.slot(place).turn.load(SeqCst) == place.wrapping_add(1) {
                return Some(place);
            }
            if core::mem::replace(&mut place, self.popped.0.load(SeqCst)) == place {
                return None;
            }
        }
    }

    /// Takes the next place to write, if its slot is free.
    fn claim(&self) -> Option<u64> {
        let Writers {
            pushed,
            popped_lately,
        } = &self.writers.0;
        loop {
            let place = pushed.load(SeqCst);
            let is_free = |popped: u64| place.wrapping_sub(popped) < SLOTS;
            if !is_free(popped_lately.load(SeqCst)) {
                let popped = self.popped.0.load(SeqCst);
                popped_lately.store(popped, SeqCst);
                if !is_free(popped) && pushed.load(SeqCst) == place {
                    return None;
                }
            } else if advance(pushed, place) {
                return Some(place);
            }
        }
    }
}

/// The turn that the slot of `place` had a lap before, which is zero in the first.
fn last_turn(place: u64) -> u64 {
    place.saturating_sub(SLOTS - 1)
}

/// False if another has moved the end from `place` first.
fn advance(end: &AtomicU64, place: u64) -> bool {
    end.compare_exchange(place, place.wrapping_add(1), SeqCst, Relaxed)
        .is_ok()
}
