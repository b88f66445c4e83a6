//! The link on the `process` platform: memory that the monitor shares with all processes of one
//! enclave. Memory that is all zeros is an idle link. Nothing written there can cause a panic.

use alloc::vec::Vec;
use core::sync::atomic::{
    AtomicU32, AtomicU64,
    Ordering::{Acquire, Relaxed, Release, SeqCst},
};

use super::{Amount, Kind, MOST_BUFFER, MOST_MESSAGE, MOST_WELCOME};
use crate::highway::{Entry, Highway};

/// Of this layout.
pub const VERSION: u32 = 1;
/// `SIGURG` tells the monitor to look. It does nothing to another process that has its id by now.
pub const BELL: u32 = 23;
/// Of [`Shared::welcome`].
pub const WELCOME_TICKET: u64 = 1;

const OUTBOX_WORDS: u64 = 1 << 16;
/// A buffer, and room for the rest of its order.
const MAILBOX_WORDS: usize = (MOST_BUFFER + 4096) / 8;

#[repr(C)]
pub struct Shared {
    pub version: AtomicU32,
    pub monitor: AtomicU32,
    /// Random, so that the owner can tell that this is the memory that the monitor meant.
    pub proof: [AtomicU64; 2],
    /// The process that the last order to fork made.
    pub forked: AtomicU32,
    /// The bell was rung, and the monitor has not looked since.
    pub rung: AtomicU32,
    pub outbox: Outbox,
    /// An order's kind is the index of its mailbox. Only [`Shared::OWNER`]'s get an answer here.
    pub highway: Highway,
    pub mailboxes: [Mailbox; 2],
    pub welcome: Letter<{ MOST_WELCOME / 8 }>,
}

impl Shared {
    pub const MONITOR: u16 = 0;
    pub const OWNER: u16 = 1;

    /// Leaves an order, and gives the ticket of its answer. `None` if there is no room.
    pub fn post(&self, sender: u16, order: &[u8], wake: impl FnOnce(&AtomicU32)) -> Option<u64> {
        let mailbox = self.mailboxes.get(usize::from(sender))?;
        let entry = Entry {
            ticket: mailbox.tickets.fetch_add(1, SeqCst).wrapping_add(1),
            kind: sender,
            words: [0; 6],
        };
        let posted = mailbox.order.write(entry.ticket, order) && self.highway.orders.push(&entry);
        self.highway.orders.notify(wake);
        posted.then_some(entry.ticket)
    }
}

#[repr(C)]
pub struct Mailbox {
    /// The last ticket that was given out.
    tickets: AtomicU64,
    pub order: Letter<MAILBOX_WORDS>,
    pub answer: Letter<MAILBOX_WORDS>,
}

/// Bytes under a ticket, which is never zero and never used twice.
#[repr(C)]
pub struct Letter<const WORDS: usize> {
    ticket: AtomicU64,
    length: AtomicU64,
    words: [AtomicU64; WORDS],
}

impl<const WORDS: usize> Letter<WORDS> {
    /// False if it does not fit.
    pub fn write(&self, ticket: u64, bytes: &[u8]) -> bool {
        self.ticket.store(0, SeqCst);
        self.length.store(bytes.len() as u64, Relaxed);
        store(self.words.iter(), bytes);
        let fits = bytes.len() <= 8 * WORDS;
        self.ticket.store(if fits { ticket } else { 0 }, SeqCst);
        fits
    }

    pub fn read(&self, ticket: u64) -> Option<Vec<u8>> {
        let is_there = || self.ticket.load(SeqCst) == ticket;
        let length = is_there().then(|| self.length.load(Relaxed))?;
        let mut bytes = Vec::new();
        load(
            self.words.iter(),
            (length as usize).min(8 * WORDS),
            &mut bytes,
        );
        is_there().then_some(bytes)
    }
}

/// Messages to the monitor, in a ring.
#[repr(C)]
pub struct Outbox {
    pub writers: Writers,
    pub reader: Reader,
    words: [AtomicU64; OUTBOX_WORDS as usize],
}

#[derive(Default)]
#[repr(C, align(128))]
pub struct Writers {
    /// A robust futex, so that Linux frees it if a process dies within [`Outbox::append`].
    pub lock: AtomicU32,
    written: AtomicU64,
    spent: [AtomicU64; 2],
}

#[derive(Default)]
#[repr(C, align(128))]
pub struct Reader {
    /// Nothing more will be read.
    pub closed: AtomicU32,
    /// A futex, set by a writer that waits for room.
    pub awaited: AtomicU32,
    read: AtomicU64,
    allowance: [AtomicU64; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Appended {
    Yes,
    /// Yes, and the monitor should look before the ring fills.
    Crowded,
    NoRoom,
    NotAllowed,
}

impl Outbox {
    /// The caller holds the lock. A message is at most [`MOST_MESSAGE`] long.
    #[inline]
    pub fn append(&self, kind: Kind, bytes: &[u8]) -> Appended {
        let (cost, allowance) = (kind.cost(bytes.len()), amount(&self.reader.allowance));
        if allowance.holds_back(cost) {
            return Appended::NoRoom;
        }
        let spent = amount(&self.writers.spent).plus(cost);
        if allowance.log > 0 && !spent.is_within(allowance) {
            return Appended::NotAllowed;
        }
        let start = self.writers.written.load(Relaxed);
        let end = start.wrapping_add(1 + bytes.len().div_ceil(8) as u64);
        let used = end.wrapping_sub(self.reader.read.load(Acquire));
        if used > OUTBOX_WORDS {
            return Appended::NoRoom;
        }
        (self.word(start)).store((bytes.len() as u64) << 8 | kind as u64, Relaxed);
        store(self.after(start), bytes);
        set_amount(&self.writers.spent, spent);
        self.writers.written.store(end, Release);
        if used > OUTBOX_WORDS / 2 {
            Appended::Crowded
        } else {
            Appended::Yes
        }
    }

    /// Hands over each message that is there now. False if they make no sense.
    pub fn drain(&self, mut take: impl FnMut(Kind, &[u8])) -> bool {
        let (start, end) = (
            self.reader.read.load(Relaxed),
            self.writers.written.load(SeqCst),
        );
        let (mut left, mut bytes) = (end.wrapping_sub(start), Vec::new());
        if left > OUTBOX_WORDS {
            return false;
        }
        while left > 0 {
            let at = end.wrapping_sub(left);
            let head = self.word(at).load(Relaxed);
            let length = (head >> 8) as usize;
            let rest = left.checked_sub(1 + length.div_ceil(8) as u64);
            let (Some(&kind), Some(rest), ..=MOST_MESSAGE) =
                (Kind::ALL.get(usize::from(head as u8)), rest, length)
            else {
                return false;
            };
            load(self.after(at), length, &mut bytes);
            take(kind, &bytes);
            left = rest;
        }
        if start != end {
            self.reader.read.store(end, SeqCst);
        }
        true
    }

    pub fn allow(&self, allowance: Amount) {
        set_amount(&self.reader.allowance, allowance);
    }

    #[inline]
    fn word(&self, place: u64) -> &AtomicU64 {
        &self.words[(place % OUTBOX_WORDS) as usize]
    }

    #[inline]
    fn after(&self, place: u64) -> impl Iterator<Item = &AtomicU64> {
        (1..).map(move |step| self.word(place.wrapping_add(step)))
    }
}

#[inline]
fn amount([log, output]: &[AtomicU64; 2]) -> Amount {
    Amount {
        log: log.load(Relaxed),
        output: output.load(Relaxed),
    }
}

#[inline]
fn set_amount([log, output]: &[AtomicU64; 2], amount: Amount) {
    log.store(amount.log, Relaxed);
    output.store(amount.output, Relaxed);
}

#[inline]
fn store<'a>(mut words: impl Iterator<Item = &'a AtomicU64>, bytes: &[u8]) {
    let (whole, rest) = bytes.as_chunks();
    for (chunk, word) in whole.iter().zip(&mut words) {
        word.store(u64::from_le_bytes(*chunk), Relaxed);
    }
    if let Some(word) = words.next().filter(|_| !rest.is_empty()) {
        let last = rest
            .iter()
            .rfold(0, |last, &byte| last << 8 | u64::from(byte));
        word.store(last, Relaxed);
    }
}

fn load<'a>(words: impl Iterator<Item = &'a AtomicU64>, length: usize, bytes: &mut Vec<u8>) {
    bytes.resize(length.next_multiple_of(8), 0);
    for (chunk, word) in bytes.as_chunks_mut().0.iter_mut().zip(words) {
        *chunk = word.load(Relaxed).to_le_bytes();
    }
    bytes.truncate(length);
}

#[cfg(test)]
mod tests {
    use alloc::vec;

    use super::*;

    fn outbox(allowance: u64) -> Outbox {
        let outbox = Outbox {
            writers: Writers::default(),
            reader: Reader::default(),
            words: [const { AtomicU64::new(0) }; OUTBOX_WORDS as usize],
        };
        outbox.allow(Amount {
            log: allowance,
            output: 0,
        });
        outbox
    }

    #[test]
    fn messages_come_out_as_they_went_in_over_many_laps() {
        let outbox = outbox(u64::MAX);
        let message = |index: usize| vec![index as u8; index * 7919 % 3001];
        let (mut sent, mut taken) = (0, 0);
        for _ in 0..5 {
            while outbox.append(Kind::Record, &message(sent)) != Appended::NoRoom {
                sent += 1;
            }
            assert!(outbox.drain(|kind, bytes| {
                assert_eq!((kind, bytes), (Kind::Record, &message(taken)[..]));
                taken += 1;
            }));
            assert_eq!(taken, sent);
        }
    }

    #[test]
    fn a_spent_allowance_still_lets_the_enclave_say_so() {
        let outbox = outbox(Kind::Record.cost(5).log);
        assert_eq!(outbox.append(Kind::Record, b"123456"), Appended::NotAllowed);
        assert_eq!(outbox.append(Kind::Record, b"12345"), Appended::Yes);
        assert_eq!(outbox.append(Kind::Record, b""), Appended::NotAllowed);
        assert_eq!(outbox.append(Kind::LogFull, b""), Appended::Yes);
    }

    #[test]
    fn a_damaged_ring_is_noticed() {
        for (head, written) in [
            (0xff, 1),
            (9 << 8, 2),
            (u64::MAX << 8, 1),
            (0, OUTBOX_WORDS + 1),
        ] {
            let outbox = outbox(0);
            outbox.words[0].store(head, Relaxed);
            outbox.writers.written.store(written, Relaxed);
            assert!(!outbox.drain(|_, _| panic!("nothing is sound")));
        }
    }
}
