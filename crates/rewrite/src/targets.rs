//! Chooses the instructions of a segment that get landing pads.

use alloc::{vec, vec::Vec};

use iced_x86::{Instruction, Mnemonic, OpKind};

use crate::decode::Kind;
use crate::elf::{Hints, Module};
use crate::program::{Pad, Program};

/// How far from the code that names it a table of label differences has its base label.
const LABEL_REACH: u64 = 1 << 14;

/// A table of label differences must show this many plausible entries to be believed.
const MIN_LABELS: usize = 8;

/// The addresses that instructions name.
#[derive(Default)]
pub struct References {
    /// The address of each `rip`-relative `lea`, and its result.
    computed: Vec<(u64, u64)>,
    immediates: Vec<u64>,
}

impl References {
    pub fn join(parts: Vec<Self>) -> Self {
        let mut all = Self::default();
        for Self {
            computed,
            immediates,
        } in parts
        {
            all.computed.extend(computed);
            all.immediates.extend(immediates);
        }
        all
    }

    pub fn note(&mut self, instruction: &Instruction) {
        match instruction.mnemonic() {
            Mnemonic::Lea if instruction.is_ip_rel_memory_operand() => {
                self.computed
                    .push((instruction.ip(), instruction.ip_rel_memory_address()));
            }
            Mnemonic::Mov | Mnemonic::Push => {
                use OpKind::*;
                let last = instruction.op_count() - 1;
                if matches!(
                    instruction.op_kind(last),
                    Immediate32 | Immediate32to64 | Immediate64
                ) {
                    self.immediates.push(instruction.immediate(last));
                }
            }
            _ => {}
        }
    }
}

pub fn choose(program: &mut Program, module: &Module, hints: &Hints, references: &References) {
    for &address in &hints.starts {
        program.want_pad(address, Pad::Cold);
    }
    let computed = references.computed.iter().map(|(_, address)| address);
    for &address in hints.exported.iter().chain(&hints.pointers).chain(computed) {
        program.want_pad(address, Pad::Likely);
    }
    if module.is_fixed() {
        for address in module.words().chain(references.immediates.iter().copied()) {
            program.want_pad(address, Pad::Likely);
        }
    }
    relative_tables(program, module, &references.computed);
    unreached(program);
    bare_sites(program);
}

/// A return site needs no pad if it has its entry of the table to itself, and only returns use that.
fn bare_sites(program: &mut Program) {
    for index in 1..program.nodes.len() {
        let (call, site) = (&program.nodes[index - 1], &program.nodes[index]);
        let follows = call.kind.is_call() && call.next.get() == Some(index);
        if !follows || site.pad != Pad::ReturnSite || site.is_named || site.called {
            continue;
        }
        let granule = |node| program.address(node) / 4;
        let around = program.nodes[index.saturating_sub(3)..].iter().take(7);
        let pads = around.filter(|node| node.pad != Pad::None && granule(node) == granule(site));
        if pads.count() == 1 {
            program.nodes[index].pad = Pad::Bare;
        }
    }
}

/// Jump tables hold 32-bit offsets from themselves or, for computed `goto`, from a label.
fn relative_tables(program: &mut Program, module: &Module, computed: &[(u64, u64)]) {
    let is_label = |&(site, address): &(u64, u64)| {
        site.abs_diff(address) < LABEL_REACH && program.index(address).is_some()
    };
    let labels: Vec<_> = computed.iter().copied().filter(is_label).collect();
    let mut tables: Vec<_> = computed
        .iter()
        .map(|&(site, table)| (table, site))
        .collect();
    tables.sort_unstable();
    tables.dedup_by_key(|(table, _)| *table);

    for (position, &(table, site)) in tables.iter().enumerate() {
        let bytes = module.bytes_from(table);
        let room = tables
            .get(position + 1)
            .map_or(u64::MAX, |(next, _)| next - table);
        let (entries, _) = bytes[..bytes.len().min(room as usize)].as_chunks::<4>();
        let after = labels.partition_point(|&(other, _)| other < site);
        let near = labels.iter().skip(after.saturating_sub(1)).take(2);
        let near = near.filter(|(other, _)| other.abs_diff(site) < LABEL_REACH);
        let bases = near.map(|&(_, label)| (label, MIN_LABELS));
        for (base, least) in [(table, 1)].into_iter().chain(bases) {
            let target = |entry: &[u8; 4]| base.wrapping_add(i32::from_le_bytes(*entry) as u64);
            let targets = entries.iter().map(target);
            let count = targets
                .clone()
                .take_while(|&at| program.index(at).is_some())
                .count();
            if count >= least {
                targets
                    .take(count)
                    .for_each(|at| program.want_pad(at, Pad::Likely));
                break;
            }
        }
    }
}

/// What nothing is known to reach is either filler or the target of an indirect branch.
fn unreached(program: &mut Program) {
    let mut reached = vec![false; program.nodes.len()];
    for target in program.nodes.iter().filter_map(|node| node.target.get()) {
        reached[target] = true;
    }
    for index in 0..program.nodes.len() {
        let bytes = program.bytes(&program.nodes[index]);
        let is_endbr = bytes == [0xf3, 0x0f, 0x1e, 0xfa];
        let node = &mut program.nodes[index];
        if !reached[index] && node.pad == Pad::None {
            match node.kind {
                Kind::Nop | Kind::Trap | Kind::Forbidden if !is_endbr => node.kind = Kind::Padding,
                _ => node.pad = Pad::Likely,
            }
        } else if is_endbr {
            // Compilers put it after `setjmp`.
            (node.pad, node.is_named) = (node.pad.max(Pad::Cold), true);
        }
        if let [Some(next), _] = node.successors() {
            reached[next] = true;
        }
    }
}
