//! Chooses what to note in the page access map.
//!
//! In straight code, accesses at known distances from each other form a group. A group that
//! spans less than a page touches only the pages of its two ends, so those are all it notes.

use alloc::vec::Vec;

use abi::access_map::NEAR_STACK;
use abi::layout::{PAGE_SIZE, page_floor};
use iced_x86::{Instruction, InstructionInfo, Mnemonic, OpKind, Register};

use crate::accesses::{self, Access, Address, Shape};

const RSP: u8 = 4;

/// Narrower accesses are nearly always aligned, and are noted by their first byte alone.
const WIDE: u32 = 10;
/// A page is noted again after this many others, so that it stays among the most recent.
const LIVE_GROUPS: usize = 8;
/// Keeps displacements within 32 bits, whatever is added to them.
const LARGEST_DISPLACEMENT: u64 = (1 << 31) - 2 * PAGE_SIZE;

struct Group {
    /// The instruction before which it is noted, and its lowest address as seen from there.
    node: u32,
    lowest: Address,
    span: i64,
    /// What has been added to the base register since.
    moved: i64,
    /// Whether all of its accesses happen if the first does, so that it may still grow.
    is_open: bool,
}

#[derive(Default)]
pub struct Planner {
    groups: Vec<Group>,
    /// Indices of the groups whose registers are still known.
    live: Vec<usize>,
    /// Whether this straight code has made room on the stack.
    stack_grew: bool,
}

impl Planner {
    /// Control may arrive from elsewhere.
    pub fn forget(&mut self) {
        self.live.clear();
        self.stack_grew = false;
    }

    /// Control may leave.
    pub fn branch(&mut self) {
        for &group in &self.live {
            self.groups[group].is_open = false;
        }
    }

    pub fn add(
        &mut self,
        node: u32,
        instruction: &Instruction,
        info: &InstructionInfo,
        accesses: &[Access],
        shape: Shape,
    ) {
        if shape == Shape::Repeated {
            self.forget();
        }
        for access in accesses {
            let address = access.address;
            if !self.stack_grew && instruction.mnemonic() != Mnemonic::Push && is_near_stack(access)
            {
                continue;
            }
            if address.is_original {
                let last = address
                    .displacement
                    .wrapping_add(i64::from(access.size) - 1);
                for byte in [address.displacement, last] {
                    let displacement = page_floor(byte as u64) as i64;
                    self.cover(
                        node,
                        Address {
                            displacement,
                            ..address
                        },
                        0,
                    );
                }
            } else if access.size >= WIDE && !is_aligned(instruction) {
                self.cover(node, address, i64::from(access.size) - 1);
            } else {
                self.cover(node, address, 0);
            }
        }
        for used in info.used_registers() {
            let register = used.register().full_register();
            if register.is_gpr64() && accesses::writes(used.access()) {
                let step = step(instruction, register);
                if register == Register::RSP && instruction.stack_pointer_increment() == 0 {
                    self.stack_grew |= step.is_none_or(|step| step < 0);
                }
                self.changed(register.number() as u8, step);
            }
        }
        // Neither a vector of indices nor a segment's base is followed.
        let keeps_bases = !matches!(
            instruction.mnemonic(),
            Mnemonic::Wrfsbase | Mnemonic::Wrgsbase
        );
        self.live
            .retain(|&group| self.groups[group].lowest.term.is_none() && keeps_bases);
    }

    fn cover(&mut self, node: u32, address: Address, span: i64) {
        let form = |address: Address| Address {
            displacement: 0,
            ..address
        };
        for &group in &self.live {
            let group = &mut self.groups[group];
            let distance = address.displacement.wrapping_sub(group.lowest.displacement);
            let start = distance.wrapping_add(group.moved);
            if form(group.lowest) != form(address) || start.unsigned_abs() >= PAGE_SIZE {
                continue;
            }
            let (low, high) = (start.min(0), group.span.max(start + span));
            let may_grow = group.is_open
                && high - low < PAGE_SIZE as i64
                && group.lowest.displacement.unsigned_abs() < LARGEST_DISPLACEMENT;
            if may_grow || (low, high) == (0, group.span) {
                (group.lowest, group.span) = (group.lowest.plus(low), high - low);
                return;
            }
        }
        if self.live.len() == LIVE_GROUPS {
            self.live.remove(0);
        }
        self.live.push(self.groups.len());
        self.groups.push(Group {
            node,
            lowest: address,
            span,
            moved: 0,
            is_open: true,
        });
    }

    fn changed(&mut self, register: u8, step: Option<i64>) {
        self.live.retain(|&group| {
            let group = &mut self.groups[group];
            if group
                .lowest
                .index
                .is_some_and(|(index, _)| index == register)
            {
                return false;
            }
            if group.lowest.base != Some(register) {
                return true;
            }
            group.moved += step.unwrap_or(0);
            step.is_some()
        });
    }

    /// Each note with its instruction, in order.
    pub fn finish(self) -> Vec<(u32, Address)> {
        let ends = |group: Group| {
            let highest = (group.span > 0).then(|| group.lowest.plus(group.span));
            let both = [Some(group.lowest), highest].into_iter().flatten();
            both.map(move |address| (group.node, address))
        };
        self.groups.into_iter().flat_map(ends).collect()
    }
}

/// What the instruction adds to a register that it writes, if that is a known constant.
fn step(instruction: &Instruction, register: Register) -> Option<i64> {
    let is_first =
        instruction.op0_kind() == OpKind::Register && instruction.op0_register() == register;
    let constant = || {
        let immediate = instruction.try_immediate(1).ok();
        immediate.filter(|_| is_first).map(|value| value as i64)
    };
    match instruction.mnemonic() {
        Mnemonic::Add => constant(),
        Mnemonic::Sub => constant().map(|value| -value),
        Mnemonic::Push | Mnemonic::Pop
            if register.number() == RSP.into()
                && instruction.op0_register().full_register() != register =>
        {
            Some(instruction.stack_pointer_increment().into())
        }
        _ => None,
    }
}

fn is_near_stack(access: &Access) -> bool {
    let Address { displacement, .. } = access.address;
    let from_rsp = Address {
        base: Some(RSP),
        displacement,
        ..Address::default()
    };
    let ends = [displacement, displacement.wrapping_add(access.size.into())];
    access.address == from_rsp && ends.iter().all(|end| NEAR_STACK.contains(end))
}

fn is_aligned(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    matches!(
        instruction.mnemonic(),
        Movaps | Movapd | Movdqa | Vmovaps | Vmovapd | Vmovdqa
    )
}
