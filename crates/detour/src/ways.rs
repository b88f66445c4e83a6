//! A branch whose two ways both run, one after the other, with their calls inlined.
//!
//! That is sound where a way only computes in general registers, and cannot fault.

use alloc::{collections::BTreeSet, vec::Vec};

use iced_x86::{
    Code, CpuidFeature, FlowControl, Instruction, InstructionInfo, InstructionInfoFactory,
    Mnemonic, OpAccess, Register,
};

use crate::{
    Unfit,
    text::{Decoded, Text},
    writer::{LOAD, POP_FLAGS, PUSH_FLAGS, RED_ZONE, STORE, Writer},
};

/// In instructions.
const LONGEST_WAY: usize = 512;

/// As much of one way as may run without being taken.
#[derive(Default)]
struct Way {
    instructions: Vec<Decoded>,
    /// Each address at which the stack is as it was, and how many instructions come before it.
    places: Vec<(u64, usize)>,
}

/// Where the ways of the branch at `address` meet, if they can both run.
pub fn merge(address: u64, text: &mut Text) -> Option<u64> {
    let [taken, other] = ways(&text.at(address).instruction, text).ok()?;
    let mut places = taken.places.iter().map(|place| place.0);
    places.find(|&place| other.up_to(place).is_some())
}

pub fn write(out: &mut Writer, address: u64, merge: u64, text: &mut Text) -> Result<(), Unfit> {
    let branch = text.at(address).instruction;
    let [taken, other] = ways(&branch, text)?;
    let both = taken.up_to(merge).zip(other.up_to(merge));
    let (taken, other) = both.ok_or("one of its ways does more than compute in registers")?;
    let registers = Vec::from_iter(written(taken.iter().chain(other)));
    // The decoder numbers conditions as the opcodes do, but from one.
    let select = [0x0f, 0x40 | (branch.condition_code() as u8 - 1)];

    // A set is the registers, the first of them lowest, and then the flags.
    let flags = 8 * registers.len() as i32;
    let set = flags + 8;
    let save = |out: &mut Writer| {
        out.put(PUSH_FLAGS);
        registers.iter().rev().for_each(|&own| out.push(own));
    };
    let take = |out: &mut Writer, opcode: &[u8], from: i32| {
        for (offset, &register) in (from..).step_by(8).zip(&registers) {
            out.on_stack(opcode, register, offset);
        }
    };
    let take_flags = |out: &mut Writer, offset: i32| {
        // push [rsp + offset]
        out.on_stack(&[0xff], 6, offset);
        out.put(POP_FLAGS);
    };

    out.move_stack(-RED_ZONE);
    save(out);
    taken.iter().for_each(|own| out.put(own.bytes()));
    save(out);
    take(out, LOAD, set);
    take_flags(out, set + flags);
    other.iter().for_each(|own| out.put(own.bytes()));
    // Below both sets: the other way's flags, and `rax` while it selects among flags.
    out.put(PUSH_FLAGS);
    take_flags(out, 8 + set + flags);
    take(out, &select, 8);
    out.push(0);
    out.on_stack(LOAD, 0, 8);
    out.on_stack(&select, 0, 16 + flags);
    out.on_stack(STORE, 0, 8);
    // pop rax
    out.put(&[0x58]);
    out.put(POP_FLAGS);
    out.move_stack(2 * set + RED_ZONE);
    out.go_back(merge);
    Ok(())
}

fn ways(branch: &Instruction, text: &mut Text) -> Result<[Way; 2], Unfit> {
    match branch.is_jcc_short_or_near() {
        true => Ok([branch.near_branch_target(), branch.next_ip()].map(|at| Way::from(at, text))),
        false => Err("it is no conditional branch"),
    }
}

impl Way {
    fn from(mut address: u64, text: &mut Text) -> Self {
        let (mut way, mut factory) = (Self::default(), InstructionInfoFactory::new());
        // What the way has pushed: a return address, or a register.
        let mut stack: Vec<Option<u64>> = Vec::new();
        for _ in 0..LONGEST_WAY {
            if stack.is_empty() {
                way.places.push((address, way.instructions.len()));
            }
            let next = text.at(address);
            let instruction = &next.instruction;
            let moves_register = instruction.op0_register() != Register::RSP;
            address = instruction.next_ip();
            match instruction.code() {
                Code::Jmp_rel8_64 | Code::Jmp_rel32_64 => address = instruction.near_branch64(),
                Code::Call_rel32_64 => {
                    stack.push(Some(address));
                    address = instruction.near_branch64();
                }
                Code::Retnq => match stack.pop() {
                    Some(Some(back)) => address = back,
                    _ => break,
                },
                Code::Push_r64 if moves_register => {
                    stack.push(None);
                    way.instructions.push(next);
                }
                Code::Pop_r64 if moves_register && stack.pop() == Some(None) => {
                    way.instructions.push(next);
                }
                _ if matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Endbr64) => {}
                _ if only_computes(instruction, factory.info(instruction)) => {
                    way.instructions.push(next);
                }
                _ => break,
            }
        }
        way
    }

    fn up_to(&self, address: u64) -> Option<&[Decoded]> {
        let place = self.places.iter().find(|place| place.0 == address)?;
        Some(&self.instructions[..place.1])
    }
}

fn only_computes(instruction: &Instruction, info: &InstructionInfo) -> bool {
    use {CpuidFeature::*, Mnemonic::*};
    let is_arithmetic = match instruction.mnemonic() {
        Mov | Movzx | Movsx | Movsxd | Lea | Xchg | Bswap | Cbw | Cwde | Cdqe | Cdq | Cqo => true,
        Add | Adc | Sub | Sbb | Inc | Dec | Neg | Mul | Imul | Cmp | Test | And | Or | Xor => true,
        Not | Shl | Shr | Sar | Rol | Ror | Shld | Shrd | Bt | Bts | Btr | Btc | Bsf | Bsr => true,
        Seto | Setno | Setb | Setae | Sete | Setne | Setbe | Seta | Sets | Setns => true,
        Setp | Setnp | Setl | Setge | Setle | Setg => true,
        _ => matches!(
            instruction.cpuid_features(),
            [CMOV | BMI1 | BMI2 | POPCNT | LZCNT]
        ),
    };
    let is_general = |register: Register| register.is_gpr64() && register != Register::RSP;
    is_arithmetic
        && instruction.flow_control() == FlowControl::Next
        && !instruction.is_ip_rel_memory_operand()
        && info.used_memory().is_empty()
        && (info.used_registers().iter()).all(|used| is_general(used.register().full_register()))
}

/// The registers that these may change, but for `rsp`.
fn written<'a>(instructions: impl Iterator<Item = &'a Decoded>) -> BTreeSet<u8> {
    let (mut registers, mut factory) = (BTreeSet::new(), InstructionInfoFactory::new());
    for Decoded { instruction, .. } in instructions {
        let used = factory.info(instruction).used_registers().iter();
        let changed = used.filter(|used| !matches!(used.access(), OpAccess::Read));
        let changed = changed.map(|used| used.register().full_register());
        registers.extend(
            changed
                .filter(|&own| own != Register::RSP)
                .map(|own| own.number() as u8),
        );
    }
    registers
}
