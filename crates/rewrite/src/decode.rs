//! Decodes original code, and sorts instructions by how they must be translated.

use iced_x86::{
    Code, Decoder, DecoderError, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind,
    Register,
};

/// Original bytes and their address.
#[derive(Clone, Copy)]
pub struct Text<'a> {
    pub base: u64,
    pub bytes: &'a [u8],
}

impl Text<'_> {
    pub fn address(&self, offset: usize) -> u64 {
        self.base.wrapping_add(offset as u64)
    }

    pub fn offset(&self, address: u64) -> Option<usize> {
        let offset = address.wrapping_sub(self.base);
        (offset < self.bytes.len() as u64).then_some(offset as usize)
    }
}

/// Decodes at any offset of a text.
pub struct Reader<'a> {
    text: Text<'a>,
    decoder: Decoder<'a>,
}

impl<'a> Reader<'a> {
    pub fn new(text: Text<'a>) -> Self {
        let decoder = Decoder::new(64, text.bytes, DecoderOptions::NONE);
        Self { text, decoder }
    }

    /// `None` if the bytes run out. An undecodable byte is an invalid instruction of length one.
    pub fn at(&mut self, offset: usize) -> Option<Instruction> {
        self.decoder.set_position(offset).ok()?;
        self.decoder.set_ip(self.text.address(offset));
        let mut instruction = self.decoder.decode();
        match self.decoder.last_error() {
            DecoderError::None => {}
            DecoderError::NoMoreBytes => return None,
            _ => {
                instruction = Instruction::default();
                instruction.set_len(1);
                instruction.set_ip(self.text.address(offset));
            }
        }
        Some(instruction)
    }

    /// Where the displacement lies within the instruction that was decoded last.
    pub fn displacement_offset(&self, instruction: &Instruction) -> usize {
        let offsets = self.decoder.get_constant_offsets(instruction);
        offsets.displacement_offset()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Runs anywhere as it is.
    Plain,
    /// Plain but for an operand that is relative to `rip` or to `%gs`.
    Relative,
    /// Does nothing, and is left out.
    Nop,
    /// Filler that nothing reaches. It has no translation.
    Padding,
    /// `jcc`.
    Branch,
    /// `jrcxz` and `loop*`, which have no long form.
    CountBranch,
    Jump,
    /// `xbegin`, which always aborts.
    Transaction,
    Call,
    /// A call of the next instruction, which only pushes its address.
    CallNext,
    IndirectJump,
    IndirectCall,
    Return,
    Syscall,
    /// Raises a signal that points after the instruction.
    Trap,
    /// Always faults.
    Halt,
    /// Invalid, or a way out of rewritten code. Becomes `ud2`, and [the runtime's](crate::examine).
    Forbidden,
    /// Stands for an instruction whose translation is [elsewhere](crate::program::Program::elsewhere).
    Bridge,
    /// Stands for an instruction whose work original code there does.
    Detour,
}

impl Kind {
    pub fn of(instruction: &Instruction) -> Self {
        if loads_gs(instruction) {
            return Self::Forbidden;
        }
        match instruction.code() {
            Code::INVALID => Self::Forbidden,
            Code::Jmp_rel8_64 | Code::Jmp_rel32_64 => Self::Jump,
            Code::Call_rel32_64 if instruction.near_branch64() == instruction.next_ip() => {
                Self::CallNext
            }
            Code::Call_rel32_64 => Self::Call,
            Code::Jmp_rm64 => Self::IndirectJump,
            Code::Call_rm64 => Self::IndirectCall,
            Code::Retnq | Code::Retnq_imm16 => Self::Return,
            Code::Syscall => Self::Syscall,
            Code::Xbegin_rel16 | Code::Xbegin_rel32 => Self::Transaction,
            Code::Xabort_imm8 | Code::Xend => Self::Plain,
            Code::Int3 | Code::Int1 => Self::Trap,
            Code::Int_imm8 => match instruction.immediate8() {
                3 | 4 => Self::Trap,
                0x80 => Self::Forbidden,
                _ => Self::Halt,
            },
            Code::Hlt => Self::Halt,
            Code::Endbr64 => Self::Nop,
            code if code.mnemonic() == Mnemonic::Nop => Self::Nop,
            code if code.is_jcc_short_or_near() => Self::Branch,
            code if code.is_jcx_short() || code.is_loop() || code.is_loopcc() => Self::CountBranch,
            code if code.flow_control() != FlowControl::Next => Self::Forbidden,
            _ if instruction.is_ip_rel_memory_operand() || uses_gs(instruction) => Self::Relative,
            _ => Self::Plain,
        }
    }

    /// Whether the next instruction can run with no lookup in between.
    pub fn falls_through(self) -> bool {
        use Kind::*;
        matches!(
            self,
            Plain | Relative | Nop | Branch | CountBranch | CallNext | Syscall | Trap
        )
    }

    /// Whether the translation does what the original bytes say.
    pub fn runs(self) -> bool {
        !matches!(
            self,
            Self::Nop | Self::Padding | Self::Forbidden | Self::Bridge | Self::Detour
        )
    }

    pub fn has_target(self) -> bool {
        use Kind::*;
        matches!(self, Branch | CountBranch | Jump | Transaction | Call)
    }

    pub fn is_call(self) -> bool {
        matches!(self, Self::Call | Self::IndirectCall)
    }
}

/// Whether the instruction uses or sets the `%gs` base.
pub fn uses_gs(instruction: &Instruction) -> bool {
    instruction.segment_prefix() == Register::GS
        || matches!(
            instruction.mnemonic(),
            Mnemonic::Rdgsbase | Mnemonic::Wrgsbase
        )
}

/// Whether it would change the real `%gs`, which is the runtime's, or `%fs` while that stands in.
pub fn loads_gs(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    let loaded = match instruction.mnemonic() {
        Lgs => Register::GS,
        Lfs | Rdfsbase | Wrfsbase => Register::FS,
        Mov | Pop if instruction.op0_kind() == OpKind::Register => instruction.op0_register(),
        _ => Register::None,
    };
    loaded == Register::GS || loaded == Register::FS && uses_gs(instruction)
}

/// Whether it may change the `%fs` base.
pub fn sets_fs(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    match instruction.mnemonic() {
        Lfs | Wrfsbase => true,
        Mov | Pop => instruction.op0_register() == Register::FS,
        _ => false,
    }
}

/// Whether it gives `rsp` a value that may come from anywhere.
pub fn switches_stacks(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    matches!(instruction.mnemonic(), Mov | Pop | Xchg)
        && instruction.op0_register() == Register::RSP
}

/// Why one instruction may take as long as an exit to the host, or waits for another thread.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Slow {
    /// It repeats `rcx` times.
    ByCount,
    /// It exits, waits, or runs long microcode.
    ByNature,
    Spin,
}

impl Slow {
    pub fn of(instruction: &Instruction) -> Option<Self> {
        use Mnemonic::*;
        let repeats = instruction.has_rep_prefix() || instruction.has_repne_prefix();
        match instruction.mnemonic() {
            Cpuid | Rdrand | Rdseed | Rdpmc | Rdpru | Tpause | Umwait | Mwaitx => {
                Some(Self::ByNature)
            }
            Pause => Some(Self::Spin),
            _ => (repeats && instruction.is_string_instruction()).then_some(Self::ByCount),
        }
    }
}

/// Only `syscall` uses `r11` without naming it, and the runtime sees to that.
pub fn names_r11(instruction: &Instruction) -> bool {
    use Register::*;
    let operands = (0..instruction.op_count()).map(|index| instruction.op_register(index));
    operands
        .chain([instruction.memory_base(), instruction.memory_index()])
        .any(|register| matches!(register, R11 | R11D | R11W | R11L))
}
