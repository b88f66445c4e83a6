//! What an instruction does to the six status flags, which ticks and pads overwrite.

use iced_x86::{Instruction, Mnemonic, OpKind, RflagsBits};

pub const ALL: u8 = (RflagsBits::OF
    | RflagsBits::SF
    | RflagsBits::ZF
    | RflagsBits::AF
    | RflagsBits::CF
    | RflagsBits::PF) as u8;

#[derive(Clone, Copy)]
pub struct Effect {
    reads: u8,
    /// Flags whose old value is surely gone. An undefined flag may keep its value.
    kills: u8,
}

impl Effect {
    pub fn of(instruction: &Instruction) -> Self {
        use Mnemonic::*;
        let defined =
            instruction.rflags_written() | instruction.rflags_cleared() | instruction.rflags_set();
        let repeats = instruction.has_repe_prefix() || instruction.has_repne_prefix();
        let kills = match instruction.mnemonic() {
            And | Or | Xor | Test => defined | RflagsBits::AF,
            // A count of zero leaves the flags alone.
            Shl | Sal | Shr | Sar | Rol | Ror | Rcl | Rcr | Shld | Shrd
                if instruction.op_kind(instruction.op_count() - 1) == OpKind::Register =>
            {
                0
            }
            _ if repeats && instruction.is_string_instruction() => 0,
            _ => defined,
        };
        Self {
            reads: instruction.rflags_read() as u8 & ALL,
            kills: kills as u8 & ALL,
        }
    }

    /// The flags that are live before the instruction, given those live after it.
    pub fn live_before(self, after: u8) -> u8 {
        self.reads | after & !self.kills
    }
}
