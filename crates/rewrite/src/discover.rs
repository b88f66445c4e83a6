//! Finds where instructions start.
//!
//! Each start is translated as what the CPU would run from there, so a wrong guess costs space
//! and a missed start costs an on-demand translation. Neither changes what the program does.

use alloc::{vec, vec::Vec};
use core::ops::Range;

use crate::bits::Bits;
use crate::decode::{Kind, Reader, Text};
use crate::team::{self, Team};

/// The least bytes that one core searches at a time.
const PART: usize = 32 << 10;
const LONGEST_INSTRUCTION: usize = 15;

/// The starts in a whole segment. `known` are certain, `pointers` may also point at data, and
/// `ranges`, which ascend, hold all code.
pub fn in_segment(
    team: Team,
    text: Text,
    known: &[u64],
    pointers: &[u64],
    ranges: &[Range<usize>],
) -> Bits {
    let mut known = Vec::from_iter(known.iter().filter_map(|&at| text.offset(at)));
    known.sort_unstable();
    let mut search = Search::new(text);
    let mut cuts = vec![0];
    for &offset in &known {
        search.anchors.insert(offset);
        cuts.extend((offset >= cuts[cuts.len() - 1] + PART).then_some(offset));
    }
    cuts.push(text.bytes.len());

    let mut certain = Bits::new(text.bytes.len());
    let parts = cuts.windows(2).map(|cuts| cuts[0]..cuts[1]);
    for part in team::share(team, parts, |part| in_part(text, part, &known, ranges)) {
        search.starts.include(part.origin, &part.starts);
        certain.include(part.origin, &part.certain);
        search.pending.extend(part.targets);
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

/// What one part holds. Its sets count from `origin`.
struct Found {
    origin: usize,
    starts: Bits,
    /// The bytes, other than their first, of instructions that known code reaches.
    certain: Bits,
    /// Offsets in the segment that are still to be followed.
    targets: Vec<usize>,
}

/// Follows the known starts in `part`, and sweeps the gaps between what they reach.
fn in_part(text: Text, part: Range<usize>, known: &[usize], ranges: &[Range<usize>]) -> Found {
    let origin = part.start / 64 * 64;
    let end = text.bytes.len().min(part.end + LONGEST_INSTRUCTION);
    let mut search = Search::new(Text {
        base: text.address(origin),
        bytes: &text.bytes[origin..end],
    });
    search.own = part.start - origin..part.end - origin;
    let place = |offset| known.partition_point(|&own| own < offset);
    for &offset in known[place(part.start)..place(end)].iter().rev() {
        search.anchors.insert(offset - origin);
        search.pending.push(offset - origin);
    }
    search.follow_pending(true);

    // What the gaps refer to must not split an instruction that known code reaches.
    let certain = core::mem::replace(&mut search.interior, Bits::new(end - origin));
    let later = &ranges[ranges.partition_point(|range| range.end <= part.start)..];
    for range in later.iter().take_while(|range| range.start < part.end) {
        let mut offset = range.start.max(part.start) - origin;
        while origin + offset < range.end.min(part.end) {
            if !search.starts.contains(offset) && !certain.contains(offset) {
                offset += search.sweep(offset);
            } else {
                offset += 1;
            }
        }
    }
    let own = search
        .pending
        .iter()
        .map(|&offset| search.text.address(offset));
    let targets = own.chain(search.beyond).filter_map(|at| text.offset(at));
    Found {
        origin,
        targets: targets.collect(),
        starts: search.starts,
        certain,
    }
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
    /// Where it takes instructions, and the addresses outside that which they lead to.
    own: Range<usize>,
    beyond: Vec<u64>,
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
            own: 0..text.bytes.len(),
            beyond: Vec::new(),
            pending: Vec::new(),
        }
    }

    fn follows_lock(&self, offset: usize) -> bool {
        offset > 0 && self.text.bytes[offset - 1] == 0xf0
    }

    fn expect(&mut self, address: u64) {
        match self.text.offset(address) {
            Some(offset) => self.pending.push(offset),
            None => self.beyond.push(address),
        }
    }

    fn follow_pending(&mut self, enter_calls: bool) {
        while let Some(offset) = self.pending.pop() {
            self.follow(offset, enter_calls);
        }
    }

    /// Takes instructions until control leaves or meets code already found.
    fn follow(&mut self, mut offset: usize, enter_calls: bool) {
        while !self.starts.contains(offset) {
            if !self.own.contains(&offset) {
                return self.beyond.push(self.text.address(offset));
            }
            let Some(instruction) = self.reader.at(offset) else {
                return;
            };
            let end = offset + instruction.len();
            if self.anchors.meets(offset + 1..end) && !self.anchors.contains(offset) {
                return;
            }
            let kind = Kind::of(&instruction);
            self.starts.insert(offset);
            self.interior.insert_all(offset + 1..end);
            if kind.has_target() && (enter_calls || kind != Kind::Call) {
                self.expect(instruction.near_branch_target());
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
        let is_start = |byte| self.starts.contains(byte) || self.anchors.contains(byte);
        let overruns = |byte| is_start(byte) && !self.follows_lock(byte);
        if instruction.is_invalid() || (offset + 1..offset + instruction.len()).any(overruns) {
            return 1;
        }
        self.starts.insert(offset);
        if Kind::of(&instruction).has_target() {
            self.expect(instruction.near_branch_target());
        }
        instruction.len()
    }
}
