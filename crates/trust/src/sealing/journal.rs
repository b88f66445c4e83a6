//! Following, extending and shortening a journal, so that a crash at any point loses nothing synced.

use alloc::vec::Vec;
use core::{cmp::Ordering, ops::Range};

use super::{
    Damage, Disk, Key, Position,
    frame::{self, Cipher, HEAD_SIZE, Head, Mac},
};

/// The head has a block to itself, so that a torn record cannot take it along.
const FIRST_RECORD: u64 = 4096;
/// A first read is short, since it mostly finds nothing.
const READS: Range<usize> = 1 << 10..256 << 10;

/// Whoever changes a journal must have followed it to its end, and must be alone with it.
#[derive(Clone)]
pub struct Journal {
    cipher: Cipher,
    /// `None` until it is read.
    head: Option<Head>,
    end: u64,
    /// That of the last frame, to which the next is chained.
    mac: Mac,
    /// The host may show only what follows from this.
    seen: Position,
    /// That is a mark, which other runs may have gone on from.
    is_opening: bool,
    /// What this process has itself made durable.
    durable: Position,
}

/// Bytes that were read ahead, for one pass over the records.
#[derive(Default)]
pub struct Window {
    at: u64,
    bytes: Vec<u8>,
}

/// Records that will replace all of a journal's.
pub struct Draft {
    next: Journal,
    /// Where the records begin that are still needed.
    limit: u64,
}

impl Journal {
    pub fn new(key: &Key, name: &[u8], seen: Position) -> Self {
        Self {
            cipher: Cipher::new(key, name),
            head: None,
            end: 0,
            mac: Mac::default(),
            seen,
            is_opening: false,
            durable: Position::default(),
        }
    }

    /// For a new run, which follows it to its end and then [begins](Self::begin).
    pub fn from_mark(key: &Key, name: &[u8], mark: Position) -> Self {
        Self {
            is_opening: true,
            ..Self::new(key, name, mark)
        }
    }

    /// `run` comes after that of every mark so far.
    pub fn begin(&mut self, run: [u8; 16]) {
        self.seen = Position {
            run,
            ..self.position()
        };
        self.is_opening = false;
    }

    /// Whether the file has a head that this key and name open.
    pub fn fits<D: Disk>(&self, disk: &mut D) -> Result<bool, D::Error> {
        let mut bytes = [0; HEAD_SIZE];
        disk.read(0, &mut bytes)?;
        Ok(self.cipher.open_head(&mut bytes).is_ok())
    }

    pub fn position(&self) -> Position {
        let own = self.head.map(|head| Position {
            generation: head.generation,
            end: self.end,
            link: self.mac,
            run: self.seen.run,
            store: head.store,
        });
        own.unwrap_or_default().max(self.seen)
    }

    /// Where its records lie in the file.
    pub fn records(&self) -> Range<u64> {
        self.head.map_or(self.end, |head| head.start)..self.end
    }

    /// The part of the file in front of them, which is not needed.
    pub fn front(&self) -> Range<u64> {
        FIRST_RECORD..self.records().start
    }

    /// Whether only the files' contents count in the next record.
    pub fn is_at_leftover(&self) -> bool {
        self.head.is_some_and(|head| self.end < head.described)
    }

    /// Reads the head, or writes one into an empty file. True if the records start over.
    pub fn refresh<D: Disk>(&mut self, disk: &mut D) -> Result<bool, D::Error> {
        let mut bytes = [0; HEAD_SIZE];
        let length = disk.read(0, &mut bytes)?;
        self.seen = self.position();
        let is_first = self.seen.end == 0;
        if is_first {
            self.seen.run = random(disk);
        }
        let head = match length {
            0 if is_first => {
                let head = self.fresh_head(disk, 0, FIRST_RECORD);
                self.write_head(disk, head)?;
                disk.sync()?;
                head
            }
            0 => return Err(self.rolled_back().into()),
            _ => self.cipher.open_head(&mut bytes[..length.min(HEAD_SIZE)])?,
        };
        let follows = match head.generation.cmp(&self.seen.generation) {
            Ordering::Less => false,
            Ordering::Equal => head.start <= self.seen.end,
            Ordering::Greater if self.is_opening => head.author >= self.seen.run,
            Ordering::Greater => head.author == self.seen.run,
        };
        if !(is_first || follows && head.store == self.seen.store) {
            return Err(self.rolled_back().into());
        }
        let starts_over = self.head.is_none_or(|old| old.seed != head.seed);
        if starts_over {
            (self.end, self.mac) = (head.start, head.seed);
        }
        self.head = Some(head);
        Ok(starts_over)
    }

    /// The payload of the next record. What fails its check ends the journal, as a crash would.
    pub fn next<'a, D: Disk>(
        &mut self,
        disk: &mut D,
        window: &'a mut Window,
    ) -> Result<Option<&'a [u8]>, D::Error> {
        let head = self.head()?;
        let seen = (head.generation == self.seen.generation).then_some(self.seen);
        if seen.is_some_and(|seen| seen.end == self.end && seen.link != self.mac) {
            return Err(self.rolled_back().into());
        }
        let behind = seen.map_or(0, |seen| seen.end.saturating_sub(self.end));
        let size = frame::size(window.view(disk, self.end, frame::LENGTH)?).unwrap_or(0);
        let frame = window.view(disk, self.end, size)?;
        match self.cipher.open_record(&self.mac, frame) {
            Some(_) if (1..size as u64).contains(&behind) => Err(self.rolled_back().into()),
            Some((payload, mac)) => {
                (self.end, self.mac) = (self.end + size as u64, mac);
                Ok(Some(payload))
            }
            None if self.end < head.synced => Err(Damage::Records.into()),
            None if behind > 0 => Err(self.rolled_back().into()),
            None => Ok(None),
        }
    }

    pub fn append<D: Disk>(&mut self, disk: &mut D, payload: &[u8]) -> Result<(), D::Error> {
        self.append_before(disk, payload, u64::MAX)
    }

    /// Makes all records durable, and then says so in the head.
    pub fn sync<D: Disk>(&mut self, disk: &mut D) -> Result<(), D::Error> {
        let (head, synced) = (self.head()?, self.end);
        // Whoever wrote the head may have been killed before that was durable.
        if self.durable != self.position() {
            disk.sync()?;
            self.durable = self.position();
        }
        if head.synced < synced {
            let head = Head { synced, ..head };
            self.write_head(disk, head)?;
            self.head = Some(head);
        }
        Ok(())
    }

    /// A draft of at most `room` bytes: before the present records if it fits, and else after them.
    pub fn draft<D: Disk>(&self, disk: &mut D, room: u64) -> Result<Draft, D::Error> {
        let old = self.head()?;
        // The disk may still hold a head that points to the room in front.
        disk.sync()?;
        let (start, limit) = match FIRST_RECORD.saturating_add(room) <= old.start {
            true => (FIRST_RECORD, old.start),
            false => (self.end, u64::MAX),
        };
        let head = self.fresh_head(disk, old.generation + 1, start);
        let next = Self {
            head: Some(head),
            end: start,
            mac: head.seed,
            ..self.clone()
        };
        Ok(Draft { next, limit })
    }

    /// Puts `draft` in the place of the records.
    pub fn adopt<D: Disk>(&mut self, disk: &mut D, draft: Draft) -> Result<(), D::Error> {
        let mut next = draft.next;
        let head = Head {
            synced: next.end,
            ..next.head()?
        };
        disk.sync()?;
        self.write_head(disk, head)?;
        next.head = Some(head);
        *self = next;
        disk.sync()?;
        disk.truncate(self.end)
    }

    /// Reads the records again, from the first.
    pub fn rewound(&self) -> Result<Self, Damage> {
        let head = self.head()?;
        Ok(Self {
            end: head.start,
            mac: head.seed,
            ..self.clone()
        })
    }

    /// Lets go of the records that a [rewound](Self::rewound) `reader` has passed. What is needed
    /// of them has been appended again, and a description of all files starts at `described`.
    pub fn advance<D: Disk>(
        &mut self,
        disk: &mut D,
        reader: &Self,
        described: u64,
    ) -> Result<(), D::Error> {
        let old = self.head()?;
        let head = Head {
            generation: old.generation + 1,
            start: reader.end,
            synced: self.end,
            seed: reader.mac,
            author: self.seen.run,
            described,
            ..old
        };
        disk.sync()?;
        self.write_head(disk, head)?;
        self.head = Some(head);
        disk.sync()
    }

    fn rolled_back(&self) -> Damage {
        match self.is_opening {
            true => Damage::BeforeMark,
            false => Damage::RolledBack,
        }
    }

    fn head(&self) -> Result<Head, Damage> {
        self.head.ok_or(Damage::NotAJournal)
    }

    fn fresh_head(&self, disk: &mut impl Disk, generation: u64, start: u64) -> Head {
        Head {
            generation,
            start,
            synced: start,
            seed: random(disk),
            author: self.seen.run,
            described: start,
            store: self.head.map_or_else(|| random(disk), |old| old.store),
        }
    }

    fn write_head<D: Disk>(&self, disk: &mut D, head: Head) -> Result<(), D::Error> {
        let bytes = self.cipher.seal_head(&head, disk.entropy());
        disk.write(0, &bytes.ok_or(Damage::Content)?)
    }

    fn append_before<D: Disk>(
        &mut self,
        disk: &mut D,
        payload: &[u8],
        limit: u64,
    ) -> Result<(), D::Error> {
        self.head()?;
        let frame = self.cipher.seal_record(&self.mac, payload, disk.entropy());
        let frame = frame.filter(|frame| self.end + frame.len() as u64 <= limit);
        let frame = frame.ok_or(Damage::Content)?;
        disk.write(self.end, &frame)?;
        self.mac = *frame.last_chunk().ok_or(Damage::Content)?;
        self.end += frame.len() as u64;
        Ok(())
    }
}

impl Draft {
    pub fn append<D: Disk>(&mut self, disk: &mut D, payload: &[u8]) -> Result<(), D::Error> {
        self.next.append_before(disk, payload, self.limit)
    }
}

impl Window {
    /// As much of `length` bytes from `at` as the file has.
    fn view<D: Disk>(
        &mut self,
        disk: &mut D,
        at: u64,
        length: usize,
    ) -> Result<&mut [u8], D::Error> {
        let skipped = at.wrapping_sub(self.at);
        if skipped.saturating_add(length as u64) > self.bytes.len() as u64 && length > 0 {
            let ahead = (self.bytes.len() * 2).clamp(READS.start, READS.end);
            self.bytes.resize(ahead.max(length), 0);
            let count = disk.read(at, &mut self.bytes)?;
            self.bytes.truncate(count);
            self.at = at;
        }
        let start = at.wrapping_sub(self.at) as usize;
        let rest = self.bytes.get_mut(start..).unwrap_or_default();
        let length = length.min(rest.len());
        Ok(&mut rest[..length])
    }
}

fn random(disk: &mut impl Disk) -> [u8; 16] {
    disk.entropy().as_chunks().0[0]
}
