//! A call of `memcpy` or its like, which a sweep serves.

use abi::plan::{Function, Pointer};
use iced_x86::Code;

use crate::{
    Unfit,
    routines::{self, LABELS},
    text::Decoded,
    writer::{CALL_THROUGH, JUMP_THROUGH, LOAD_RAX, Writer},
};

const JUMP_IF_CARRY: u8 = 0x72;
const RET: u8 = 0xc3;

/// The registers that it changes are those that a callee may.
pub fn write(
    out: &mut Writer,
    (record, pad): (u32, u32),
    (function, pointer, has_oram): (Function, Pointer, bool),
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
    if has_oram && !function.only_reads(pointer) {
        return Err("the ORAM serves no pointer that is written");
    }
    let mode = u32::from(pointer == Pointer::First)
        | u32::from(function == Function::Compare) << 1
        | u32::from(has_oram) << 2;
    out.set(0, mode);
    out.set(8, record);
    out.set(9, pad);
    if function == Function::CheckedCopy {
        // cmp rcx, rdx; jb past the call
        out.put(&[0x48, 0x39, 0xd1, JUMP_IF_CARRY, 5]);
    }
    out.call(routines::address(LABELS.call));
    let is_call = matches!(instruction.code(), Code::Call_rel32_64 | Code::Call_rm64);
    if is_call {
        out.put(&[JUMP_IF_CARRY, 6]);
        out.go_back(instruction.next_ip());
    } else {
        out.put(&[JUMP_IF_CARRY, 1, RET]);
    }
    // The original call, where no sweep has served it.
    match (instruction.is_ip_rel_memory_operand(), is_call) {
        (false, true) => out.on_exit(CALL_THROUGH, target),
        (false, false) => out.on_exit(JUMP_THROUGH, target),
        (true, _) => {
            out.on_exit(LOAD_RAX, target);
            // call [rax], or jmp [rax]
            out.put(&[0xff, if is_call { 0x10 } else { 0x20 }]);
        }
    }
    out.go_back(instruction.next_ip());
    Ok(())
}
