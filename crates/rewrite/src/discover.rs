//! Finds where instructions start.
//!
//! Each start is translated as what the CPU would run from there, so a wrong guess costs space
//! and a missed start costs an on-demand translation. Neither changes what the program does.

use alloc::{vec, vec::Vec};
use core::ops::Range;

use crate::bits::Bits;
use crate::decode::{Kind, Reader, Text};

/// The starts in a whole segment. `known` are certain, `pointers` may also point at data, and
/// `ranges`, which ascend, hold all code.
pub fn in_segment(text: Text, known: &[u64], pointers: &[u64], ranges: &[Range<usize>]) -> Bits {
    let mut search = Search::new(text);
    search.pending = known.iter().filter_map(|&at| text.offset(at)).collect();
    for &offset in &search.pending {
        search.anchors.insert(offset);
    }
    search.follow_pending(true);

    // What the gaps refer to must not split an instruction that known code reaches.
    let certain = core::mem::replace(&mut search.interior, Bits::new(text.bytes.len()));
    for range in ranges {
        let mut offset = range.start;
        while offset < range.end {
            if !search.starts.contains(offset) && !certain.contains(offset) {
                offset += search.sweep(offset);
            } else {
                offset += 1;
            }
        }
    }
    let pointers = pointers.iter().filter_map(|&at| text.offset(at));
    search.pending.extend(pointers);
    while let Some(offset) = search.pending.pop() {
        let range = ranges.get(ranges.partition_point(|range| range.end <= offset));
        let splits = certain.contains(offset) && !search.follows_lock(offset);
        if !splits && range.is_some_and(|range| range.contains(&offset)) {
            search.follow(offset, true);
        }
    }
    search.starts
}

/// The starts that the first byte reaches without entering a call.
pub fn from_entry(text: Text) -> Bits {
    let mut search = Search::new(text);
    search.pending = vec![0];
    search.follow_pending(false);
    search.starts.insert(0);
    search.starts
}

struct Search<'a> {
    text: Text<'a>,
    reader: Reader<'a>,
    starts: Bits,
    /// Bytes of instructions, other than their first.
    interior: Bits,
    /// Starts that no instruction may run over.
    anchors: Bits,
    pending: Vec<usize>,
}

impl<'a> Search<'a> {
    fn new(text: Text<'a>) -> Self {
        Self {
            text,
            reader: Reader::new(text),
            starts: Bits::new(text.bytes.len()),
            interior: Bits::new(text.bytes.len()),
            anchors: Bits::new(text.bytes.len()),
            pending: Vec::new(),
        }
    }

    fn follows_lock(&self, offset: usize) -> bool {
        offset > 0 && self.text.bytes[offset - 1] == 0xf0
    }

    fn follow_pending(&mut self, enter_calls: bool) {
        while let Some(offset) = self.pending.pop() {
            self.follow(offset, enter_calls);
        }
    }

    /// Takes instructions until control leaves or meets code already found.
    fn follow(&mut self, mut offset: usize, enter_calls: bool) {
        while !self.starts.contains(offset) {
            let Some(instruction) = self.reader.at(offset) else {
                return;
            };
            let end = offset + instruction.len();
            let overruns = (offset + 1..end).any(|byte| self.anchors.contains(byte));
            if overruns && !self.anchors.contains(offset) {
                return;
            }
            let kind = Kind::of(&instruction);
            self.starts.insert(offset);
            (offset + 1..end).for_each(|byte| self.interior.insert(byte));
            if kind.has_target() && (enter_calls || kind != Kind::Call) {
                self.pending
                    .extend(self.text.offset(instruction.near_branch_target()));
            }
            if !kind.falls_through() && !kind.is_call() {
                return;
            }
            offset = end;
        }
    }

    /// Takes one instruction of a gap unless it runs into other code. Returns how far to go on.
    fn sweep(&mut self, offset: usize) -> usize {
        let Some(instruction) = self.reader.at(offset) else {
            return 1;
        };
        let overruns = |byte| self.starts.contains(byte) && !self.follows_lock(byte);
        if instruction.is_invalid() || (offset + 1..offset + instruction.len()).any(overruns) {
            return 1;
        }
        self.starts.insert(offset);
        if Kind::of(&instruction).has_target() {
            self.pending
                .extend(self.text.offset(instruction.near_branch_target()));
        }
        instruction.len()
    }
}
