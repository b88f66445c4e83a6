//! The room that a journal takes on the host, and how it gives some back.
//!
//! If the disk has room for a second copy of the files, that replaces the records. If not, the
//! journal moves on in steps: it appends what is still needed of its oldest records, and punches
//! those out. A sealed folder keeps the room for one step reserved, so it can always do that.

use alloc::{collections::BTreeMap, vec, vec::Vec};
use core::ops::Range;

use abi::{calls::Errno, layout::PAGE_SIZE};
use platform::Platform;
use rangemap::RangeSet;
use trust::sealing::{Change, Damage, Disk, Journal, Window};

use super::{MOST_AT_ONCE, disk::HostFile, tree::Tree};
use crate::{
    error::{Result, ensure, recover},
    memory::Space,
};

/// The size of a record when a whole tree is written.
const BATCH: usize = 256 << 10;
/// A journal is shortened when it has three times the size of its tree, and this much more.
const SLACK: u64 = 4 << 20;
/// Room is reserved this far ahead, to ask for it less often.
const AHEAD: u64 = 256 << 10;
/// A deletion of this much, and of a quarter of what is left, gives its room back at once.
const LARGE: u64 = 1 << 20;
/// For the blocks that a step leaves partly used.
const ROUNDING: u64 = 16 << 10;

/// What one process knows of a journal's room.
#[derive(Default)]
pub struct Room {
    /// The disk has room for the file up to here.
    pub reserved: u64,
    /// The bytes that were deleted since [`Shelf::is_due`] last looked.
    pub freed: u64,
    /// The size at which to try again, after the host had no room for a shorter form.
    retry_at: u64,
}

/// A journal that is up to date, with its tree and its file.
pub struct Shelf<'a, P> {
    pub tree: &'a Tree,
    pub journal: &'a mut Journal,
    pub room: &'a mut Room,
    pub space: &'a mut Space<P>,
    pub fd: i32,
    /// The run's own journal is in memory, and needs no reserve.
    pub is_sealed: bool,
}

/// Parts of files, by node.
type Parts = BTreeMap<u64, RangeSet<u64>>;

impl<P: Platform> Shelf<'_, P> {
    /// Before a record of this length. One that `deletes` may use up the reserve.
    pub fn make_room(&mut self, length: u64, deletes: bool) -> Result<()> {
        if !self.is_sealed {
            return Ok(());
        }
        let needed = match deletes {
            true => length + self.step_room(0),
            false => length + self.step_room(length) + self.margin(),
        };
        if self.reserve(needed)? {
            return Ok(());
        }
        if deletes || self.garbage() > self.margin() / 2 {
            self.shorten()?;
        }
        ensure(self.reserve(needed)? || deletes, Errno::ENOSPC)
    }

    pub fn is_due(&mut self) -> Result<bool> {
        let (freed, garbage) = (core::mem::take(&mut self.room.freed), self.garbage());
        Ok(
            self.size() > self.room.retry_at.max(3 * self.tree.weight() + SLACK)
                || freed >= LARGE.max(self.tree.lean_size() / 4)
                || freed > 0 && garbage > self.margin() && garbage > self.disk().room()?,
        )
    }

    /// A host without room only puts it off.
    pub fn shorten(&mut self) -> Result<()> {
        let has_room = self.disk().room()? > self.tree.lean_size() + BATCH as u64;
        let is_done = has_room && recover(self.replace())?.is_ok()
            || self.is_sealed && recover(self.move_on())?.is_ok();
        self.room.retry_at = if is_done { 0 } else { self.size() + SLACK };
        // Truncating the file has dropped the reserve.
        if self.is_sealed {
            self.room.reserved = 0;
            _ = self.reserve(self.step_room(0) + self.margin())?
                || self.reserve(self.step_room(0))?;
        }
        Ok(())
    }

    /// Puts the tree in the place of the records.
    pub fn rewrite(&mut self) -> Result<()> {
        let (room, end, fd) = (self.draft_room(), self.journal.records().end, self.fd);
        let mut draft = (self.journal).draft(&mut HostFile(&mut self.space.platform, fd), room)?;
        let mut payload = Vec::new();
        let written = self.tree.describe(self.space, |platform, change| {
            change.encode(&mut payload);
            if payload.len() >= BATCH {
                draft.append(&mut HostFile(platform, fd), &payload)?;
                payload.clear();
            }
            Ok(())
        });
        let disk = &mut HostFile(&mut self.space.platform, fd);
        written
            .and_then(|()| draft.append(disk, &payload))
            .inspect_err(|_| _ = disk.truncate(end))?;
        self.journal.adopt(disk, draft)
    }

    /// The first form may lie behind the old records. Then a second takes their place.
    fn replace(&mut self) -> Result<()> {
        self.rewrite()?;
        let front = self.journal.front();
        _ = recover(self.disk().release(front.clone()))?;
        if front.end - front.start >= self.draft_room() {
            _ = recover(self.rewrite())?;
        }
        Ok(())
    }

    fn move_on(&mut self) -> Result<()> {
        let (described, mut reader) = (self.journal.records().end, self.journal.rewound()?);
        // Past the end there is nothing to lose by asking whether holes can be punched.
        let (front, probe) = (self.journal.front(), described + SLACK);
        self.disk().release(probe..probe + 1)?;
        self.disk().release(front)?;
        let first_step = described..described + self.step_room(0) - ROUNDING;
        ensure(self.disk().reserve(first_step)?, Errno::ENOSPC)?;

        let (tree, mut payload) = (self.tree, Vec::new());
        (tree.describe_nodes()).try_for_each(|change| self.add(&mut payload, change))?;
        let (mut unmoved, mut window) = (contents(tree), Window::default());
        while reader.records().end < described {
            let (mut step, mut length) = (Parts::new(), 0);
            while reader.records().end < described && length < self.stride() {
                let record = reader.next(&mut self.disk(), &mut window)?;
                length += take_written(record.ok_or(Damage::Records)?, &mut unmoved, &mut step)?;
            }
            for (&node, ranges) in &step {
                (ranges.iter()).try_for_each(|range| self.copy(&mut payload, node, range))?;
            }
            self.flush(&mut payload)?;
            let disk = &mut HostFile(&mut self.space.platform, self.fd);
            self.journal.advance(disk, &reader, described)?;
            disk.release(self.journal.front())?;
        }
        Ok(())
    }

    fn copy(&mut self, payload: &mut Vec<u8>, node: u64, range: &Range<u64>) -> Result<()> {
        let content = &self.tree.nodes.get(&node).ok_or(Damage::Content)?.content;
        for offset in range.clone().step_by(MOST_AT_ONCE) {
            let bytes = &mut vec![0; MOST_AT_ONCE.min((range.end - offset) as usize)];
            content.read(self.space, offset, bytes)?;
            let write = Change::Write {
                node,
                offset,
                bytes,
            };
            self.add(payload, write)?;
        }
        Ok(())
    }

    fn add(&mut self, payload: &mut Vec<u8>, change: Change) -> Result<()> {
        change.encode(payload);
        if payload.len() >= BATCH {
            self.flush(payload)?;
        }
        Ok(())
    }

    fn flush(&mut self, payload: &mut Vec<u8>) -> Result<()> {
        if payload.is_empty() {
            return Ok(());
        }
        let disk = &mut HostFile(&mut self.space.platform, self.fd);
        self.journal.append(disk, &core::mem::take(payload))
    }

    /// Whether the disk has that much for the journal to grow by.
    fn reserve(&mut self, length: u64) -> Result<bool> {
        let end = self.journal.records().end;
        for wanted in [end + length + AHEAD.min(length), end + length] {
            let missing = self.room.reserved.max(end)..wanted;
            if self.room.reserved < end + length && self.disk().reserve(missing)? {
                self.room.reserved = wanted;
            }
        }
        Ok(self.room.reserved >= end + length)
    }

    /// A step ends once it has this much to move.
    fn stride(&self) -> u64 {
        (128 << 10) + self.tree.lean_size() / 128
    }

    /// What a step can take before it has given any back, if the files grow by `more`.
    fn step_room(&self, more: u64) -> u64 {
        let lean = self.tree.lean_size() + more;
        let moved = lean.min(self.stride() + (MOST_AT_ONCE + BATCH / 16) as u64);
        self.tree.outline_size() + moved + lean / 128 + ROUNDING
    }

    /// What is kept for the records of deletions.
    fn margin(&self) -> u64 {
        (32 << 10) + self.tree.lean_size() / 128
    }

    fn draft_room(&self) -> u64 {
        self.tree.weight() + BATCH as u64
    }

    fn size(&self) -> u64 {
        let records = self.journal.records();
        records.end - records.start
    }

    fn garbage(&self) -> u64 {
        self.size().saturating_sub(self.tree.lean_size())
    }

    fn disk(&mut self) -> HostFile<'_, P> {
        HostFile(&mut self.space.platform, self.fd)
    }
}

/// All that is no hole.
fn contents(tree: &Tree) -> Parts {
    let nodes = tree.nodes.iter().map(|(&node, own)| {
        let pages = own.content.offsets();
        let pages = pages.map(|page| page..own.content.size.min(page + PAGE_SIZE));
        (node, pages.filter(|page| !page.is_empty()).collect())
    });
    nodes.collect()
}

/// Moves the parts that a record wrote from `unmoved` to `step`, and gives their length.
fn take_written(mut record: &[u8], unmoved: &mut Parts, step: &mut Parts) -> Result<u64> {
    let mut length = 0;
    while let Some(change) = Change::decode(&mut record)? {
        if let Change::Write {
            node,
            offset,
            bytes: bytes @ [_, ..],
        } = change
            && let Some(left) = unmoved.get_mut(&node)
        {
            let written = offset..offset.saturating_add(bytes.len() as u64);
            for range in left.overlapping(&written) {
                let part = range.start.max(written.start)..range.end.min(written.end);
                length += part.end - part.start;
                step.entry(node).or_default().insert(part);
            }
            left.remove(written);
        }
    }
    Ok(length)
}
