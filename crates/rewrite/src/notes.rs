//! Chooses what to note in the page access map.
//!
//! A note stands for its page and the next, so for a page's length of bytes from its address on.
//! Accesses at known distances within that length form a group, which has one note. It serves
//! every access that no way reaches without passing it, unless a loop or a call lies between.

use alloc::{collections::BTreeMap, vec::Vec};

use abi::access_map::NEAR_STACK;
use abi::layout::{PAGE_SIZE, page_floor};
use iced_x86::{Instruction, InstructionInfo, Mnemonic, OpKind, Register};

use crate::accesses::{self, Access, Address, Shape};
use crate::x86::RSP;

/// Up to this displacement a register is noted as it is, which saves an instruction.
const SMALL: i64 = 1024;
/// A page is noted again after this many others, so that it stays among the most recent.
const LIVE_GROUPS: u8 = 8;
/// Keeps displacements within 32 bits, whatever is added to them.
const LARGEST_DISPLACEMENT: u64 = (1 << 31) - 2 * PAGE_SIZE;

struct Group {
    /// The instruction before which it is noted, and its lowest address as seen from there.
    node: u32,
    lowest: Address,
    span: i64,
    /// Whether all of its accesses happen if the first does, so that its note may still sink.
    is_open: bool,
}

/// A group whose registers are still known.
#[derive(Clone, Copy)]
struct Live {
    group: usize,
    /// What has been added to the base register since.
    moved: i64,
    /// How many others have been noted since, at most.
    age: u8,
}

#[derive(Default)]
pub struct Planner {
    groups: Vec<Group>,
    live: Vec<Live>,
    /// What is live on all branches so far to each instruction that is still to come.
    ahead: BTreeMap<u32, Vec<Live>>,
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
    pub fn close(&mut self) {
        for live in &self.live {
            self.groups[live.group].is_open = false;
        }
    }

    /// Control may leave for a later instruction.
    pub fn branch(&mut self, to: u32) {
        self.close();
        (self.ahead.entry(to))
            .and_modify(|others| keep_common(others, &self.live))
            .or_insert_with(|| self.live.clone());
    }

    /// Control may arrive by the branches to this instruction.
    pub fn join(&mut self, node: u32, falls_in: bool) {
        let mut live = self.ahead.remove(&node).unwrap_or_default();
        if falls_in {
            keep_common(&mut live, &self.live);
        }
        (self.live, self.stack_grew) = (live, false);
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
                let displacement = page_floor(address.displacement as u64) as i64;
                let page = Address {
                    displacement,
                    ..address
                };
                self.cover(node, page, 0);
            } else {
                self.cover(node, address, i64::from(access.size) - 1);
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
            .retain(|live| self.groups[live.group].lowest.term.is_none() && keeps_bases);
    }

    fn cover(&mut self, node: u32, address: Address, span: i64) {
        for live in &self.live {
            let group = &mut self.groups[live.group];
            let distance = address.displacement.wrapping_sub(group.lowest.displacement);
            let start = distance.wrapping_add(live.moved);
            if group.lowest.form() != address.form() || start.unsigned_abs() >= PAGE_SIZE {
                continue;
            }
            let (low, high) = (start.min(0), group.span.max(start + span));
            let may_sink =
                group.is_open && group.lowest.displacement.unsigned_abs() < LARGEST_DISPLACEMENT;
            if high - low < PAGE_SIZE as i64 && (low == 0 || may_sink) {
                (group.lowest, group.span) = (group.lowest.plus(low), high - low);
                return;
            }
        }
        self.live.retain_mut(|live| {
            live.age += 1;
            live.age < LIVE_GROUPS
        });
        self.live.push(Live {
            group: self.groups.len(),
            moved: 0,
            age: 0,
        });
        let is_small = (0..SMALL).contains(&address.displacement) && span < SMALL;
        let slack = match address.form().register() {
            Some(_) if is_small => address.displacement,
            _ => 0,
        };
        self.groups.push(Group {
            node,
            lowest: address.plus(-slack),
            span: span + slack,
            is_open: true,
        });
    }

    fn changed(&mut self, register: u8, step: Option<i64>) {
        self.live.retain_mut(|live| {
            let group = &self.groups[live.group];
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
            live.moved += step.unwrap_or(0);
            step.is_some()
        });
    }

    /// Each note with its instruction, in order.
    pub fn finish(self) -> Vec<(u32, Address)> {
        Vec::from_iter(self.groups.iter().map(|group| (group.node, group.lowest)))
    }
}

fn keep_common(live: &mut Vec<Live>, others: &[Live]) {
    live.retain_mut(|live| {
        let is_same = |other: &&Live| (other.group, other.moved) == (live.group, live.moved);
        let other = others.iter().find(is_same);
        other
            .map(|other| live.age = live.age.max(other.age))
            .is_some()
    });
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
        Mnemonic::Inc if is_first => Some(1),
        Mnemonic::Dec if is_first => Some(-1),
        Mnemonic::Lea if is_first && instruction.memory_index() == Register::None => {
            (instruction.memory_base() == register)
                .then_some(instruction.memory_displacement64() as i64)
        }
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
    let ends = [displacement, displacement.wrapping_add(access.size.into())];
    access.address.form().register() == Some(RSP) && ends.iter().all(|end| NEAR_STACK.contains(end))
}
