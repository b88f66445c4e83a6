//! Ticks, landing pads, and the chains of pads that share a lookup-table entry.

use alloc::vec::Vec;

use abi::context::{charge, slot};
use abi::layout::BARE;
use abi::trace;

use super::Emitter;
use super::assembler::{Destination, Saved, Stub};
use super::returns::Way;
use crate::NEAR_LIMIT;
use crate::image::{Chained, Draft, Entry, Relocation};
use crate::program::{Pad, Program};
use crate::script::Step;
use crate::x86::{self, RAX};

struct ChainedPad {
    node: u32,
    is_head: bool,
    next: Option<Destination>,
}

/// All pads, in address order. Their labels follow those of the instructions.
pub struct Chains {
    pads: Vec<ChainedPad>,
    first_label: usize,
}

impl Chains {
    pub fn new(program: &Program, table_entry: &mut dyn FnMut(u64) -> u32) -> Self {
        let first_label = program.nodes.len();
        let mut pads: Vec<_> = (0..first_label)
            .filter(|&index| program.nodes[index].pad != Pad::None)
            .map(|index| ChainedPad {
                node: index as u32,
                is_head: false,
                next: None,
            })
            .collect();
        let node = |pad: &ChainedPad| &program.nodes[pad.node as usize];
        let granule = |pad: &ChainedPad| program.address(node(pad)) / 4;
        let mut label = first_label;
        for chain in pads.chunk_by_mut(|a, b| granule(a) == granule(b)) {
            // Built from the tail, so that the most used pad comes first.
            let mut order = [0, 1, 2, 3];
            let order = &mut order[..chain.len()];
            order.sort_by_key(|&position| node(&chain[position]).pad);
            let older = table_entry(program.address(node(&chain[0])));
            let mut next =
                (older != 0 && older & BARE == 0).then_some(Destination::Absolute(older));
            for &position in order.iter() {
                chain[position].next = next;
                next = Some(Destination::Label((label + position) as u32));
            }
            chain[order[order.len() - 1]].is_head = true;
            label += chain.len();
        }
        Self { pads, first_label }
    }

    pub fn label_count(&self) -> usize {
        self.first_label + self.pads.len() + Way::ALL.len()
    }

    pub fn routine(&self, way: Way) -> u32 {
        (self.first_label + self.pads.len()) as u32 + way as u32
    }

    pub fn nodes(&self) -> impl Iterator<Item = u32> {
        self.pads.iter().map(|pad| pad.node)
    }

    /// The label of an instruction's pad, and the next pad in its chain.
    pub fn of(&self, index: usize) -> (u32, Option<Destination>) {
        let position = self.pads.partition_point(|pad| (pad.node as usize) < index);
        (
            (self.first_label + position) as u32,
            self.pads[position].next,
        )
    }

    /// Lists the pads, which have all been written, in the image.
    pub fn publish(&self, program: &Program, labels: &[u32], draft: &mut Draft) {
        let at = draft.fixed_at;
        for (label, written) in (self.first_label..).zip(&self.pads) {
            let node = &program.nodes[written.node as usize];
            let bare = u32::from(node.pad == Pad::Bare) * BARE;
            let source = node.offset.into();
            let pad = (labels[label] | bare).into();
            if written.is_head {
                draft.entries.push(Entry { source, pad });
            }
            if at != 0 {
                let next = match written.next {
                    Some(Destination::Absolute(address)) => address,
                    Some(Destination::Label(next)) => at + labels[next as usize],
                    _ => 0,
                };
                draft.chained.push(Chained {
                    source,
                    pad,
                    next: next.into(),
                });
            }
        }
    }
}

impl Emitter<'_> {
    /// A pad that falls through with plain program state. It ticks unless its instruction does.
    /// `next_node` is the next instruction to be written.
    pub(super) fn pad(&mut self, index: usize, next_node: usize) {
        let (label, next) = self.chains.of(index);
        self.close_block();
        self.out.bind_apart(label);
        self.fetch_here(next_node);
        // Even where flags are dead: they may be live at a target that this pad turns away.
        self.out.put(x86::FLAGS_TO_AX);
        self.check_target(self.program.address(&self.program.nodes[index]), next);
        self.close_block();
        self.lent = false;
        self.lend(self.program.nodes[index].lent);
        let resume = Destination::Label(index as u32);
        let ticks = !self.ticks.before[index];
        if ticks {
            self.step(Step::Tick(self.ticks.instructions(index)));
        }
        if self.live[index] {
            if ticks {
                self.count(index, Saved::InPad, resume);
            }
            self.out.put(x86::FLAGS_FROM_AX);
        }
        self.out.load(RAX, slot::LOOKUP_SPILL);
        if ticks && !self.live[index] {
            self.count(index, Saved::Nowhere, resume);
        }
    }

    fn check_target(&mut self, address: u64, next: Option<Destination>) {
        const COMPARE: u8 = 7;
        let miss = Stub::Miss { next };
        if address < NEAR_LIMIT {
            x86::on_slot(self.out.code(), true, 0x81, COMPARE, slot::TARGET);
            self.out.put_relocated(address as u32, Relocation::Original);
            return self.out.branch_to_stub(x86::JUMP_IF_UNEQUAL, miss);
        }
        for (slot, half) in [(slot::TARGET, address), (slot::TARGET + 4, address >> 32)] {
            x86::on_slot(self.out.code(), false, 0x81, COMPARE, slot);
            self.out.put(&(half as u32).to_le_bytes());
            self.out.branch_to_stub(x86::JUMP_IF_UNEQUAL, miss);
        }
    }

    pub(super) fn tick(&mut self, index: usize) {
        self.step(Step::Tick(self.ticks.instructions(index)));
        let saved = match self.live[index] {
            true => Saved::InTick,
            false => Saved::Nowhere,
        };
        if saved == Saved::InTick {
            self.out.store(slot::SCRATCH[0], RAX);
            self.out.put(x86::FLAGS_TO_AX);
        }
        let stubs = self.out.stubs();
        self.count(index, saved, Destination::Label(index as u32));
        self.out.restore_flags(saved);
        self.out.resume_here(stubs);
    }

    fn count(&mut self, index: usize, saved: Saved, resume: Destination) {
        const ADD: u8 = 0;
        match self.lent {
            true => self.out.on_busy_slot(true, 0x81, ADD, slot::COUNTER, 4),
            false => self.out.put(x86::ADD_TO_R11),
        }
        self.out
            .put(&charge(self.ticks.instructions(index)).to_le_bytes());
        self.out
            .branch_to_stub(x86::JUMP_IF_NOT_NEGATIVE, Stub::Tick { saved, resume });
        if self.options.trace {
            const TEST: u8 = 0;
            x86::on_slot(self.out.code(), false, 0xf7, TEST, slot::CURSOR);
            self.out.put(&(8 * trace::FULL as u32).to_le_bytes());
            self.out
                .branch_to_stub(x86::JUMP_IF_UNEQUAL, Stub::Tick { saved, resume });
        }
    }
}
