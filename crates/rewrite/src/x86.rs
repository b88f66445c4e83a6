//! The few instructions that the rewriter adds, as bytes.

use alloc::vec::Vec;

pub const RAX: u8 = 0;
pub const RCX: u8 = 1;
pub const RSP: u8 = 4;
pub const R9: u8 = 9;
pub const R10: u8 = 10;
pub const R11: u8 = 11;

// Opcodes that a 32-bit displacement follows.
pub const CALL: &[u8] = &[0xe8];
pub const JUMP: &[u8] = &[0xe9];
pub const JUMP_IF_UNEQUAL: &[u8] = &[0x0f, 0x85];
/// `jge`, which unlike `jns` fuses with an `add` on every CPU.
pub const JUMP_IF_NOT_NEGATIVE: &[u8] = &[0x0f, 0x8d];

pub const SHORT_JUMP: u8 = 0xeb;
/// Of a register into memory.
pub const OR: u8 = 0x09;
pub const NOP: u8 = 0x90;
pub const RET: u8 = 0xc3;
pub const INT3: u8 = 0xcc;
pub const UD2: &[u8] = &[0x0f, 0x0b];

/// `lahf; seto al`
pub const FLAGS_TO_AX: &[u8] = &[0x9f, 0x0f, 0x90, 0xc0];
/// `add al, 0x7f; sahf`
pub const FLAGS_FROM_AX: &[u8] = &[0x04, 0x7f, 0x9e];
/// `mov rax, [rsp]`
pub const STACK_TO_RAX: &[u8] = &[0x48, 0x8b, 0x04, 0x24];
/// `mov [rsp], rax`
pub const STACK_FROM_RAX: &[u8] = &[0x48, 0x89, 0x04, 0x24];
/// `push qword [rsp]`
pub const PUSH_STACK_TOP: &[u8] = &[0xff, 0x34, 0x24];
/// `jmp rax`
pub const JUMP_TO_RAX: &[u8] = &[0xff, 0xe0];
/// `add r11`, which 32 bits follow.
pub const ADD_TO_R11: &[u8] = &[0x49, 0x81, 0xc3];
/// `lea rsp, [rsp + 8]`
pub const DROP_WORD: &[u8] = &[0x48, 0x8d, 0x64, 0x24, 0x08];
/// The start of a `nop` whose operand is the next five bytes.
pub const SKIP_FIVE: &[u8] = &[0x0f, 0x1f, 0x84];

/// An instruction on `gs:[slot]`. `field` is a register, or the rest of the opcode.
pub fn on_slot(code: &mut Vec<u8>, wide: bool, opcode: u8, field: u8, slot: u32) {
    in_gs(code, wide, opcode, field, 4);
    code.push(0x25);
    code.extend(slot.to_le_bytes());
}

/// The same on `gs:[rip + displacement]`, up to the displacement.
pub fn on_relative_slot(code: &mut Vec<u8>, wide: bool, opcode: u8, field: u8) {
    in_gs(code, wide, opcode, field, 5);
}

fn in_gs(code: &mut Vec<u8>, wide: bool, opcode: u8, field: u8, form: u8) {
    code.push(0x65);
    if wide {
        code.push(0x48 | (field >> 3) << 2);
    }
    code.extend([opcode, (field & 7) << 3 | form]);
}

/// `jmp gs:[slot]`
pub fn exit(code: &mut Vec<u8>, slot: u32) {
    on_slot(code, false, 0xff, 4, slot);
}

/// A `ret` that pops so many more bytes.
pub fn ret(code: &mut Vec<u8>, popped: u16) {
    code.push(0xc2);
    code.extend(popped.to_le_bytes());
}

/// `lea to, [base + index * scale + displacement]`
pub fn lea(
    code: &mut Vec<u8>,
    to: u8,
    base: Option<u8>,
    index: Option<(u8, u8)>,
    displacement: i32,
) {
    // These two numbers stand for no register.
    let ((index, scale), base_field) = (index.unwrap_or((4, 1)), base.unwrap_or(5));
    let (mode, len) = match base {
        None => (0, 4),
        Some(_) if i8::try_from(displacement).is_ok() => (0x40, 1),
        Some(_) => (0x80, 4),
    };
    code.extend([
        0x48 | to >> 3 << 2 | index >> 3 << 1 | base_field >> 3,
        0x8d,
    ]);
    if index == 4 && base_field & 7 != 4 && base.is_some() {
        code.push(mode | (to & 7) << 3 | base_field & 7);
    } else {
        let scale = scale.trailing_zeros() as u8;
        code.extend([
            mode | (to & 7) << 3 | 4,
            scale << 6 | (index & 7) << 3 | base_field & 7,
        ]);
    }
    code.extend(&displacement.to_le_bytes()[..len]);
}
