//! The instructions of one unit of rewriting, in address order, as a graph.

use alloc::{collections::BTreeMap, vec, vec::Vec};
use core::ops::Range;

use iced_x86::{ConditionCode, Instruction};

use crate::bits::{Bits, Ranked};
use crate::decode::{Kind, Reader, Slow, Text, names_r11, uses_gs};
use crate::flags::Effect;
use crate::team::{self, ALONE, Team};

/// The instructions that one core decodes at a time.
const BATCH: usize = 1 << 13;
/// The least instructions of a part. Each costs half a page of rewritten code.
const LEAST_PART: usize = 1 << 14;
/// Beyond so many, parts grow instead, since only large buffers go back to Linux.
const MOST_PARTS: usize = 16;

/// The index of a node, or none where control leaves the unit.
#[derive(Clone, Copy)]
pub struct Edge(u32);

impl Edge {
    pub fn new(index: Option<usize>) -> Self {
        Self(index.map_or(u32::MAX, |index| index as u32))
    }

    pub fn get(self) -> Option<usize> {
        (self.0 != u32::MAX).then_some(self.0 as usize)
    }
}

/// How much an instruction needs a landing pad.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pad {
    None,
    /// Seldom used, so kept off the pages of the code.
    Cold,
    Likely,
    ReturnSite,
    /// A return site with no pad, which only the [routines](crate::emit) can enter.
    Bare,
}

#[derive(Clone, Copy)]
pub struct Node {
    pub offset: u32,
    pub len: u8,
    pub kind: Kind,
    pub condition: ConditionCode,
    pub effect: Effect,
    /// The instruction that follows in memory.
    pub next: Edge,
    /// Where a direct branch or call goes.
    pub target: Edge,
    pub pad: Pad,
    /// Whether anything but a return is known to look it up.
    pub is_named: bool,
    /// Whether a direct call goes here.
    pub called: bool,
    /// Whether the program has its `r11` here, and the counter is in its slot.
    pub lent: bool,
    pub uses_gs: bool,
    pub starts_page: bool,
    pub slow: Option<Slow>,
}

impl Node {
    /// The instructions that can run next with no landing pad in between.
    pub fn successors(&self) -> [Option<usize>; 2] {
        let next = self.next.get().filter(|_| self.kind.falls_through());
        [next, self.target.get()]
    }
}

pub struct Program<'a> {
    pub text: Text<'a>,
    pub nodes: Vec<Node>,
    /// What one core works on at a time. No instruction runs on into the next part.
    pub parts: Vec<Range<usize>>,
    /// The address that each bridge or detour leads to, by its index.
    pub elsewhere: BTreeMap<usize, u32>,
    starts: Ranked,
}

impl<'a> Program<'a> {
    /// Decodes at each start. Return sites get pads.
    pub fn new(text: Text<'a>, starts: Bits) -> Self {
        Self::in_team(ALONE, text, starts, |(): &mut (), _| {}).0
    }

    /// The same in parts. Each has notes of its own, which `visit` makes of every instruction.
    pub fn in_team<Notes: Default + Send>(
        team: Team,
        text: Text<'a>,
        starts: Bits,
        visit: impl Fn(&mut Notes, &Instruction) + Sync,
    ) -> (Self, Vec<Notes>) {
        let starts = Ranked::new(starts);
        let node = |offset: usize, instruction: Instruction| {
            let kind = Kind::of(&instruction);
            let len = instruction.len().max(1);
            let target = kind.has_target().then(|| instruction.near_branch_target());
            Node {
                offset: offset as u32,
                len: len as u8,
                kind,
                condition: instruction.condition_code(),
                effect: Effect::of(&instruction),
                next: Edge::new(starts.rank(offset + len)),
                target: Edge::new(target.and_then(|at| starts.rank(text.offset(at)?))),
                pad: Pad::None,
                is_named: false,
                called: false,
                lent: names_r11(&instruction),
                uses_gs: uses_gs(&instruction),
                starts_page: false,
                slow: Slow::of(&instruction),
            }
        };
        let mut nodes = vec![node(0, Instruction::default()); starts.len];
        let notes = team::share(
            team,
            nodes.chunks_mut(BATCH).enumerate(),
            |(batch, nodes)| {
                let (mut reader, mut notes) = (Reader::new(text), Notes::default());
                for (offset, slot) in starts.since(batch * BATCH).zip(nodes) {
                    let instruction = reader.at(offset).unwrap_or_default();
                    visit(&mut notes, &instruction);
                    *slot = node(offset, instruction);
                }
                notes
            },
        );
        for index in 0..nodes.len() {
            let Node {
                kind, next, target, ..
            } = nodes[index];
            if let Some(next) = next.get().filter(|_| kind.is_call()) {
                nodes[next].pad = Pad::ReturnSite;
            }
            if let Some(target) = target.get().filter(|_| kind == Kind::Call) {
                nodes[target].called = true;
            }
        }
        let program = Self {
            text,
            parts: parts(&nodes),
            nodes,
            elsewhere: BTreeMap::new(),
            starts,
        };
        (program, notes)
    }

    pub fn index(&self, address: u64) -> Option<usize> {
        self.starts.rank(self.text.offset(address)?)
    }

    pub fn address(&self, node: &Node) -> u64 {
        self.text.address(node.offset as usize)
    }

    pub fn next_address(&self, node: &Node) -> u64 {
        self.address(node).wrapping_add(node.len.into())
    }

    pub fn bytes(&self, node: &Node) -> &'a [u8] {
        &self.text.bytes[node.offset as usize..][..node.len.into()]
    }

    /// Asks for a pad at `address`, if an instruction starts there.
    pub fn want_pad(&mut self, address: u64, pad: Pad) {
        if let Some(index) = self.index(address) {
            self.nodes[index].pad = self.nodes[index].pad.max(pad);
            self.nodes[index].is_named = true;
        }
    }
}

fn parts(nodes: &[Node]) -> Vec<Range<usize>> {
    let is_last = |node: &Node| matches!(node.kind, Kind::Return | Kind::Jump | Kind::IndirectJump);
    let (mut parts, mut start) = (Vec::new(), 0);
    let least = LEAST_PART.max(nodes.len() / MOST_PARTS);
    loop {
        let last = nodes.iter().skip(start + least).position(is_last);
        let end = last.map_or(nodes.len(), |last| start + least + last + 1);
        parts.push(start..end);
        if end == nodes.len() {
            return parts;
        }
        start = end;
    }
}
