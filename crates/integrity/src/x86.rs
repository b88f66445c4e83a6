//! The instructions that Linux writes into code, in the very bytes that it uses.

use alloc::vec::Vec;

use iced_x86::{Code, Decoder, DecoderOptions, Mnemonic};

use crate::{Refusal, Result};

pub const CALL: u8 = 0xe8;
pub const JUMP: u8 = 0xe9;
pub const SHORT_JUMP: u8 = 0xeb;
/// Starts a long conditional jump, and the no-op of five bytes.
pub const ESCAPE: u8 = 0x0f;
pub const NOP: u8 = 0x90;
pub const TRAP: u8 = 0xcc;
pub const RETURN: [u8; 5] = [0xc3, TRAP, TRAP, TRAP, TRAP];

/// By their length.
pub const NOPS: [&[u8]; 12] = [
    b"",
    b"\x90",
    b"\x66\x90",
    b"\x0f\x1f\0",
    b"\x0f\x1f\x40\0",
    b"\x0f\x1f\x44\0\0",
    b"\x66\x0f\x1f\x44\0\0",
    b"\x0f\x1f\x80\0\0\0\0",
    b"\x0f\x1f\x84\0\0\0\0\0",
    b"\x66\x0f\x1f\x84\0\0\0\0\0",
    b"\x66\x2e\x0f\x1f\x84\0\0\0\0\0",
    b"\x66\x66\x2e\x0f\x1f\x84\0\0\0\0\0",
];

/// A call or a jump at `address`.
pub fn branch(opcode: u8, address: u64, target: u64) -> [u8; 5] {
    let [a, b, c, d, ..] = target.wrapping_sub(address.wrapping_add(5)).to_le_bytes();
    [opcode, a, b, c, d]
}

/// Of an instruction at `address` that ends with a distance of 32 bits.
pub fn target(address: u64, instruction: &[u8]) -> Option<u64> {
    let distance = i32::from_le_bytes(*instruction.last_chunk()?);
    Some((address.wrapping_add(instruction.len() as u64)).wrapping_add_signed(distance.into()))
}

/// Each run of no-ops becomes one, or a jump over traps.
pub fn merge_nops(bytes: &mut [u8]) {
    let mut lengths = Vec::new();
    for instruction in Decoder::new(64, bytes, DecoderOptions::NONE) {
        match (instruction.mnemonic(), lengths.last_mut()) {
            (Mnemonic::INVALID, _) => break,
            (Mnemonic::Nop, Some((length, count @ 1..))) => {
                (*length, *count) = (*length + instruction.len(), *count + 1);
            }
            (mnemonic, _) => lengths.push((instruction.len(), u8::from(mnemonic == Mnemonic::Nop))),
        }
    }
    let mut rest = bytes;
    for (length, nops) in lengths {
        let run;
        (run, rest) = rest.split_at_mut(length);
        // Linux leaves a single one at the end as it is.
        if nops > u8::from(rest.is_empty()) {
            skip(run);
        }
    }
}

fn skip(run: &mut [u8]) {
    run.fill(TRAP);
    match run.len() {
        length @ ..12 => run.copy_from_slice(NOPS[length]),
        length @ ..128 => run[..2].copy_from_slice(&[SHORT_JUMP, length as u8 - 2]),
        length => run[..5].copy_from_slice(&branch(JUMP, 0, length as u64)),
    }
}

/// Instructions that were made for `from`, as they must be at `to`.
pub fn moved(original: &[u8], from: u64, to: u64) -> Result<Vec<u8>> {
    let (mut bytes, shift) = (original.to_vec(), from.wrapping_sub(to) as i64);
    let mut decoder = Decoder::with_ip(64, original, from, DecoderOptions::NONE);
    while decoder.can_decode() {
        let (start, instruction) = (decoder.position(), decoder.decode());
        let fields = decoder.get_constant_offsets(&instruction);
        let (target, offset, size) = if instruction.is_invalid() {
            return Err(Refusal::Form);
        } else if instruction.is_ip_rel_memory_operand() {
            let target = instruction.ip_rel_memory_address();
            (target, fields.displacement_offset(), 4)
        } else if instruction.near_branch_target() != 0 {
            let target = instruction.near_branch_target();
            (target, fields.immediate_offset(), fields.immediate_size())
        } else {
            continue;
        };
        let bytes = &mut bytes[start..][..instruction.len()];
        let distance = (target.wrapping_sub(instruction.next_ip()) as i64).wrapping_add(shift);
        if target.wrapping_sub(from) > original.len() as u64 {
            let fits = matches!(distance >> (8 * size - 1), 0 | -1);
            fits.then_some(()).ok_or(Refusal::Form)?;
            bytes[offset..][..size].copy_from_slice(&distance.to_le_bytes()[..size]);
        }
        if instruction.code() == Code::Jmp_rel32_64
            && let Ok(short) = i8::try_from(distance.wrapping_add(3))
        {
            bytes.fill(TRAP);
            bytes[..2].copy_from_slice(&[SHORT_JUMP, short as u8]);
        }
    }
    Ok(bytes)
}
