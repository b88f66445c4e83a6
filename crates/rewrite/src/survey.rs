//! What probes need to know of each instruction.

use alloc::{vec, vec::Vec};

use abi::context::PROBE_REGISTERS;
use iced_x86::{InstructionInfo, InstructionInfoFactory, Mnemonic, OpAccess};

use crate::accesses::{self, Address};
use crate::decode::{Kind, Reader, sets_fs};
use crate::notes::Planner;
use crate::program::{Node, Pad, Program};
use crate::team::{self, Team};

#[derive(Clone, Copy, Default)]
pub struct Facts {
    /// The lowest and highest index of the instructions that jump here.
    pub jumpers: Option<(u32, u32)>,
    /// For each of the probes' registers, whether the instruction needs the program's value.
    pub needs: [bool; 2],
    /// Whether it may change that value.
    pub changes: [bool; 2],
    /// Whether it is a `rep` string, whose notes are made again after it.
    pub repeats: bool,
    /// Whether it may change the `%fs` base.
    pub sets_fs: bool,
    first_note: u32,
}

#[derive(Default)]
pub struct Survey {
    pub facts: Vec<Facts>,
    notes: Vec<Address>,
}

impl Survey {
    pub fn new(team: Team, program: &Program, blur: bool) -> Self {
        let nodes = &program.nodes;
        let mut facts = vec![Facts::default(); nodes.len()];
        for (index, node) in (0..).zip(nodes) {
            for to in jumps(index as usize, node) {
                facts[to].jumpers.get_or_insert((index, index)).1 = index;
            }
        }

        let survey = |first, facts: &mut _| survey_part(program, first, facts, blur);
        let notes = team::share_out(team, &mut facts, &program.parts, survey).concat();
        let mut first = 0;
        for (index, facts) in (0..).zip(&mut facts) {
            facts.first_note = first as u32;
            first += notes[first..]
                .iter()
                .take_while(|note| note.0 == index)
                .count();
        }
        let notes = notes.into_iter().map(|(_, address)| address).collect();
        Self { facts, notes }
    }

    /// The addresses to note in the access map before an instruction.
    pub fn notes(&self, index: usize) -> &[Address] {
        let next = self.facts.get(index + 1);
        let end = next.map_or(self.notes.len(), |next| next.first_note as usize);
        &self.notes[self.facts[index].first_note as usize..end]
    }
}

/// Completes the `facts` from the `first` instruction on, and gives their notes.
fn survey_part(
    program: &Program,
    first: usize,
    facts: &mut [Facts],
    blur: bool,
) -> Vec<(u32, Address)> {
    let mut reader = Reader::new(program.text);
    let mut factory = InstructionInfoFactory::new();
    let (mut planner, mut found) = (Planner::default(), Vec::new());
    let mut falls_in = false;
    for ((index, node), facts) in (first..).zip(&program.nodes[first..]).zip(facts) {
        let jumpers = facts.jumpers;
        if jumpers.is_some() {
            planner.join(index as u32, falls_in);
        }
        let is_unseen = |(low, high)| (low as usize) < first || high as usize >= index;
        if node.pad != Pad::None || jumpers.is_some_and(is_unseen) {
            planner.forget();
        }
        if node.kind.runs() {
            let instruction = reader.at(node.offset as usize).unwrap_or_default();
            let info = factory.info(&instruction);
            facts.note_registers(instruction.mnemonic(), info);
            facts.sets_fs = sets_fs(&instruction);
            if blur {
                let shape = accesses::find(&instruction, info, &mut found);
                facts.repeats = shape == accesses::Shape::Repeated;
                planner.add(index as u32, &instruction, info, &found, shape);
            }
        }
        use Kind::*;
        if !matches!(node.kind, Plain | Relative | Nop | Branch | Jump) {
            planner.forget();
        }
        for to in jumps(index, node).filter(|&to| to > index && blur) {
            planner.branch(to as u32);
        }
        falls_in = node.successors()[0] == Some(index + 1);
        match node.kind {
            _ if !falls_in => planner.forget(),
            Branch => planner.close(),
            _ => {}
        }
    }
    planner.finish()
}

/// The successors of an instruction, but for the one that is written after it.
fn jumps(index: usize, node: &Node) -> impl Iterator<Item = usize> {
    let [next, target] = node.successors();
    next.filter(|&next| next != index + 1)
        .into_iter()
        .chain(target)
}

impl Facts {
    fn note_registers(&mut self, mnemonic: Mnemonic, info: &InstructionInfo) {
        // These count as writes, yet keep the old value for a zero input.
        use Mnemonic::*;
        let may_keep_destination = matches!(mnemonic, Bsf | Bsr | Lzcnt | Tzcnt);
        for used in info.used_registers() {
            let (register, full) = (used.register(), used.register().full_register());
            let is_it =
                |&(number, _): &(u8, u32)| full.is_gpr64() && full.number() == number.into();
            if let Some(which) = PROBE_REGISTERS.iter().position(is_it) {
                let replaces = used.access() == OpAccess::Write
                    && register.size() >= 4
                    && !may_keep_destination;
                self.needs[which] |= !replaces;
                self.changes[which] |= accesses::writes(used.access());
            }
        }
    }
}
