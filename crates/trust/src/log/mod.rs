//! The protected log: one for each enclave, kept by the monitor and read by the owner.
//!
//! Records are kept compact, and become lines of JSON when they are fetched. The chain is over
//! those lines: each hash is SHA-256 of the one before and a line, and the first is of zeros.
//!
//! A line is hashed without its line end. A checkpoint follows each 32 KiB of compact records, and
//! ends each fetch. Its Ed25519 signature is of `pageblind log checkpoint 1` and a zero byte; `owner`,
//! `previous` and `hash`; and `enclave`, `first`, `next` and the extent (0 to 3: `more`, `current`,
//! `ended`, `cut`) in 64 little-endian bits each.

mod checkpoint;
mod line;
mod linux_log;
mod saving;
#[cfg(test)]
mod tests;
mod verify;

use alloc::{collections::VecDeque, vec::Vec};

use abi::link::record::OVERHEAD;
pub use checkpoint::{Checkpoint, Extent};
use ed25519_dalek::SigningKey;
pub use line::Event;
pub use linux_log::LinuxLog;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
pub use verify::{Expected, Flaw, MOST_LINE, Summary, Verifier};

/// The most that the host says in one record.
pub const MOST_HOST_TEXT: usize = 4096;
/// A segment takes no more records once it has this many bytes.
const SEGMENT_BYTES: usize = 32 << 10;
/// The host's records have room of their own, this many times less than the enclave's.
const HOST_SHARE: u64 = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    Enclave,
    Host,
    Monitor,
}

const SOURCES: [Source; 3] = [Source::Enclave, Source::Host, Source::Monitor];

/// The records between two checkpoints.
#[derive(Clone, Default)]
struct Segment {
    first: u64,
    count: u64,
    /// Each record follows its source, its length in 16 bits and its time in 64.
    bytes: Vec<u8>,
    /// How many of those are on the disk.
    saved: usize,
    /// By source.
    costs: [u64; 3],
    /// The hashes before and after it, once it takes no more records.
    chain: Option<[[u8; 32]; 2]>,
}

pub struct Log {
    owner: [u8; 32],
    enclave: u64,
    capacity: u64,
    segments: VecDeque<Segment>,
    /// Records so far, trimmed ones included.
    length: u64,
    /// The hash after the last segment that has one.
    head: [u8; 32],
    /// By source: what is kept, and what was trimmed.
    kept: [u64; 3],
    trimmed: [u64; 3],
    /// What comes after its last record, once it takes no more.
    closed: Option<Extent>,
    /// The records that are on the disk, or need not be.
    saved: u64,
}

/// Where the records begin that are kept: the number of the first, and the hash before it.
pub type Start = (u64, [u8; 32]);

/// Some lines, of which the last is a checkpoint.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Page {
    pub lines: Vec<u8>,
    pub first: u64,
    /// The record after these.
    pub next: u64,
    /// How many the log had then.
    pub length: u64,
    pub extent: Extent,
}

impl Log {
    pub fn new(owner: [u8; 32], enclave: u64, capacity: u64) -> Self {
        Self {
            owner,
            enclave,
            capacity,
            segments: VecDeque::new(),
            length: 0,
            head: [0; 32],
            kept: [0; 3],
            trimmed: [0; 3],
            closed: None,
            saved: 0,
        }
    }

    /// The numbers of the records that are kept.
    pub fn range(&self) -> core::ops::Range<u64> {
        let first = self.segments.front().map(|segment| segment.first);
        first.unwrap_or(self.length)..self.length
    }

    /// What the enclave's records may have cost, in all, by now.
    pub fn allowance(&self) -> u64 {
        self.capacity + self.trimmed[Source::Enclave as usize]
    }

    /// Adds a [record](abi::link::record) that is within the allowance. Times are microseconds.
    pub fn add_call(&mut self, time: u64, record: &[u8]) {
        self.add(Source::Enclave, time, record);
    }

    /// False if the log has ended, or the host has used its share.
    pub fn add_host_text(&mut self, time: u64, text: &[u8]) -> bool {
        let cost = self.kept[Source::Host as usize] + (OVERHEAD + text.len()) as u64;
        let fits = text.len() <= MOST_HOST_TEXT && cost <= self.capacity / HOST_SHARE;
        if fits {
            self.add(Source::Host, time, text);
        }
        fits && self.closed.is_none()
    }

    /// There is always room for the monitor's own few.
    pub fn add_event(&mut self, time: u64, event: &Event) {
        self.add(Source::Monitor, time, &event.to_json());
        if matches!(event, Event::Ended { .. }) {
            self.close(Extent::Ended);
        }
    }

    /// Adds the calls of another log, and gives their cost.
    pub fn copy_calls(&mut self, other: &Self) -> u64 {
        let records = other.segments.iter().flat_map(Segment::records);
        for (_, time, record) in records.filter(|(source, ..)| *source == Source::Enclave) {
            self.add_call(time, record);
        }
        other.kept[Source::Enclave as usize]
    }

    fn add(&mut self, source: Source, time: u64, record: &[u8]) {
        if self.closed.is_some() {
            return;
        }
        let is_open = |last: &Segment| last.chain.is_none() && last.bytes.len() < SEGMENT_BYTES;
        if !self.segments.back().is_some_and(is_open) {
            self.begin_segment();
        }
        self.push(source, time, record);
    }

    fn begin_segment(&mut self) {
        let size = self.segments.back_mut().map_or(0, |last| {
            last.bytes.shrink_to_fit();
            last.bytes.len()
        });
        self.segments.push_back(Segment {
            first: self.length,
            bytes: Vec::with_capacity(size + size / 64),
            ..Segment::default()
        });
    }

    fn push(&mut self, source: Source, time: u64, record: &[u8]) {
        let Some(segment) = self.segments.back_mut() else {
            return;
        };
        segment
            .bytes
            .extend_from_slice(&header(source, time, record));
        segment.bytes.extend_from_slice(record);
        let cost = (OVERHEAD + record.len()) as u64;
        segment.costs[source as usize] += cost;
        segment.count += 1;
        self.kept[source as usize] += cost;
        self.length += 1;
    }

    /// The page that starts at record `from`, if one does. It is a fetch's last if it reaches
    /// `until`, or the end.
    pub fn fetch(&mut self, from: u64, until: u64, key: &SigningKey) -> Option<Page> {
        let index = self
            .segments
            .partition_point(|segment| segment.first < from);
        self.seal(index);
        let mut lines = Vec::new();
        let ([previous, hash], next) = match self.segments.get_mut(index) {
            Some(segment) if segment.first == from => {
                (segment.render(&mut self.head, &mut lines), segment.next())
            }
            None if from == self.length => ([self.head; 2], from),
            _ => return None,
        };
        let extent = match self.closed {
            Some(extent) if next == self.length => extent,
            None if next >= until.min(self.length) => Extent::Current,
            _ => Extent::More,
        };
        let checkpoint = Checkpoint {
            owner: self.owner,
            enclave: self.enclave,
            first: from,
            next,
            previous,
            hash,
            extent,
        };
        checkpoint.write_signed(key, &mut lines);
        Some(Page {
            lines,
            first: from,
            next,
            length: self.length,
            extent,
        })
    }

    /// Drops the pages whose records all come before `before`.
    pub fn trim(&mut self, before: u64) {
        let count = (self.segments).partition_point(|segment| segment.next() <= before);
        self.seal(count);
        for segment in self.segments.drain(..count) {
            for (source, cost) in segment.costs.into_iter().enumerate() {
                self.kept[source] -= cost;
                self.trimmed[source] += cost;
            }
        }
        self.saved = self.saved.max(self.range().start);
    }

    /// It takes no more records.
    pub fn close(&mut self, extent: Extent) {
        self.closed.get_or_insert(extent);
    }

    /// Brings the chain through the first `count` segments.
    fn seal(&mut self, count: usize) {
        let sealed = (self.segments).partition_point(|segment| segment.chain.is_some());
        for segment in self.segments.range_mut(sealed.min(count)..count) {
            segment.render(&mut self.head, &mut Vec::new());
        }
    }
}

impl Segment {
    fn next(&self) -> u64 {
        self.first + self.count
    }

    fn records(&self) -> impl Iterator<Item = (Source, u64, &[u8])> {
        records(&self.bytes)
    }

    /// Writes its lines, and gives its chain. The first time, that goes on from `head`.
    fn render(&mut self, head: &mut [u8; 32], lines: &mut Vec<u8>) -> [[u8; 32]; 2] {
        let previous = *head;
        for (seq, (source, time, record)) in (self.first..).zip(self.records()) {
            let start = lines.len();
            line::write(lines, seq, time, source, record);
            if self.chain.is_none() {
                *head = extend(head, &lines[start..]);
            }
            lines.push(b'\n');
        }
        *self.chain.get_or_insert([previous, *head])
    }
}

fn header(source: Source, time: u64, record: &[u8]) -> [u8; OVERHEAD] {
    let mut header = [source as u8; OVERHEAD];
    header[1..3].copy_from_slice(&(record.len() as u16).to_le_bytes());
    header[3..].copy_from_slice(&time.to_le_bytes());
    header
}

fn records(mut rest: &[u8]) -> impl Iterator<Item = (Source, u64, &[u8])> {
    core::iter::from_fn(move || {
        let (&[source, low, high, ref time @ ..], tail) = rest.split_first_chunk::<OVERHEAD>()?;
        let record;
        (record, rest) = tail.split_at_checked(u16::from_le_bytes([low, high]).into())?;
        Some((
            *SOURCES.get(usize::from(source))?,
            u64::from_le_bytes(*time),
            record,
        ))
    })
}

fn extend(hash: &[u8; 32], line: &[u8]) -> [u8; 32] {
    let hasher = Sha256::new().chain_update(hash).chain_update(line);
    hasher.finalize().into()
}
