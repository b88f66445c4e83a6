//! The log of the Linux below our kernel. It lies in memory that outlives any monitor, and adding to it
//! takes no heap.

use alloc::vec::Vec;
use core::ops::Range;

use abi::link::record::OVERHEAD;
use ed25519_dalek::SigningKey;

use super::{
    Checkpoint, Extent, MOST_HOST_TEXT, Page, SEGMENT_BYTES, Source, extend, header, line, records,
};

/// Stands where records are missing.
const FULL: &[u8] = br#"{"event":"full"}"#;

/// Between two records.
#[derive(Clone, Copy)]
struct Place {
    record: u64,
    offset: usize,
    hash: [u8; 32],
}

pub struct LinuxLog {
    pub owner: [u8; 32],
    bytes: &'static mut [u8],
    used: usize,
    /// Records so far, trimmed ones included.
    length: u64,
    is_full: bool,
    start: Place,
    /// Where the last page has ended, and the next is likely to begin.
    last: Place,
}

impl LinuxLog {
    /// Stands for an enclave's number. No enclave has it.
    pub const NUMBER: u64 = 0;

    /// The chain starts from a random `seed`, so that no other VM can go on with it.
    pub fn new(owner: [u8; 32], seed: [u8; 32], bytes: &'static mut [u8]) -> Self {
        let start = Place {
            record: 0,
            offset: 0,
            hash: seed,
        };
        Self {
            owner,
            bytes,
            used: 0,
            length: 0,
            is_full: false,
            start,
            last: start,
        }
    }

    pub fn range(&self) -> Range<u64> {
        self.start.record..self.length
    }

    /// False if it is too long, or there is no room. No record ever makes room for another.
    pub fn add(&mut self, time: u64, text: &[u8]) -> bool {
        if self.is_full || text.len() > MOST_HOST_TEXT {
            return false;
        }
        self.is_full = self.used + 2 * OVERHEAD + text.len() + FULL.len() > self.bytes.len();
        match self.is_full {
            true => self.push(Source::Monitor, time, FULL),
            false => self.push(Source::Host, time, text),
        }
        !self.is_full
    }

    fn push(&mut self, source: Source, time: u64, record: &[u8]) {
        for part in [&header(source, time, record), record] {
            self.bytes[self.used..][..part.len()].copy_from_slice(part);
            self.used += part.len();
        }
        self.length += 1;
    }

    /// Gives the place at most a page further, and not past record `until`, with the lines up to it.
    fn step(&self, mut place: Place, until: u64) -> (Place, Vec<u8>) {
        let (mut lines, end) = (Vec::new(), place.offset + SEGMENT_BYTES);
        for (source, time, record) in records(&self.bytes[place.offset..self.used]) {
            if place.record >= until || place.offset >= end {
                break;
            }
            let start = lines.len();
            line::write(&mut lines, place.record, time, source, record);
            place = Place {
                record: place.record + 1,
                offset: place.offset + OVERHEAD + record.len(),
                hash: extend(&place.hash, &lines[start..]),
            };
            lines.push(b'\n');
        }
        (place, lines)
    }

    /// The place before a record, or the nearest one.
    fn find(&self, record: u64) -> Place {
        let mut place = if self.last.record <= record {
            self.last
        } else {
            self.start
        };
        while place.record < record.min(self.length) {
            (place, _) = self.step(place, record);
        }
        place
    }

    /// As [`Log::fetch`](super::Log::fetch).
    pub fn fetch(&mut self, from: u64, until: u64, key: &SigningKey) -> Option<Page> {
        let first = Some(self.find(from)).filter(|place| place.record == from)?;
        let (last, mut lines) = self.step(first, u64::MAX);
        let (next, length) = (last.record, self.length);
        let extent = if next >= until.min(length) {
            Extent::Current
        } else {
            Extent::More
        };
        let checkpoint = Checkpoint {
            owner: self.owner,
            enclave: Self::NUMBER,
            first: from,
            next,
            previous: first.hash,
            hash: last.hash,
            extent,
        };
        checkpoint.write_signed(key, &mut lines);
        self.last = last;
        Some(Page {
            lines,
            first: from,
            next,
            length,
            extent,
        })
    }

    pub fn trim(&mut self, before: u64) {
        let place = self.find(before);
        self.bytes.copy_within(place.offset..self.used, 0);
        self.used -= place.offset;
        self.is_full &= self.used + OVERHEAD + FULL.len() > self.bytes.len();
        self.start = Place { offset: 0, ..place };
        self.last = self.start;
    }
}
