//! A call of `memcpy` or its like, which a sweep serves.

use abi::plan::{Function, Pointer};
use iced_x86::Code;

use crate::{
    Unfit,
    routines::{self, LABELS},
    text::Decoded,
    writer::{CALL, JUMP, Writer},
};

const JUMP_IF_NO_CARRY: &[u8] = &[0x0f, 0x83];
const RET: u8 = 0xc3;

/// The registers that it changes are those that a callee may.
pub fn write(
    out: &mut Writer,
    (record, pad): (u32, u32),
    (function, pointer): (Function, Pointer),
    site: &Decoded,
) -> Result<(), Unfit> {
    let instruction = &site.instruction;
    let target = match instruction.code() {
        Code::Call_rel32_64 | Code::Jmp_rel32_64 => instruction.near_branch_target(),
        Code::Call_rm64 | Code::Jmp_rm64 if instruction.is_ip_rel_memory_operand() => {
            instruction.ip_rel_memory_address()
        }
        _ => return Err("it is no call of a function by its name"),
    };
    let mode = u32::from(pointer == Pointer::First) | u32::from(function == Function::Compare) << 1;
    out.set(0, mode);
    out.set(8, record);
    out.set(9, pad);
    if function == Function::CheckedCopy {
        // cmp rcx, rdx; jb past the call
        out.put(&[0x48, 0x39, 0xd1, 0x72, 0x05]);
    }
    out.relative(CALL, routines::address(LABELS.call));
    match instruction.code() {
        Code::Call_rel32_64 | Code::Call_rm64 => {
            out.relative(JUMP_IF_NO_CARRY, instruction.next_ip());
        }
        // jc past the return
        _ => out.put(&[0x72, 0x01, RET]),
    }
    out.relative(&site.bytes()[..site.bytes().len() - 4], target);
    out.relative(JUMP, instruction.next_ip());
    Ok(())
}
