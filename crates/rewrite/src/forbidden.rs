//! The legal instructions that become `ud2`, for the runtime to serve or to name.

use iced_x86::{Code, Mnemonic, Register};

use crate::decode::{Reader, Text, loads_gs};

pub enum Forbidden {
    /// A transfer that names a segment, with words of so many bytes.
    Far(Far, u64),
    /// It is for ring 0.
    Privileged,
    /// With its name.
    Unsupported(&'static str),
}

#[derive(Clone, Copy)]
pub enum Far {
    /// Where its pointer lies.
    Jump(u64),
    /// The same, and the address to come back to.
    Call(u64, u64),
    /// How many more bytes it pops.
    Return(u16),
    InterruptReturn,
}

/// `None` for an instruction that is invalid natively too. `bases` are those of `%fs` and `%gs`.
pub fn examine(
    bytes: &[u8],
    address: u64,
    registers: &[u64; 16],
    bases: [u64; 2],
) -> Option<Forbidden> {
    let instruction = Reader::new(Text {
        base: address,
        bytes,
    })
    .at(0)?;
    let value = |register: Register, _, _| {
        Some(match register {
            Register::FS => bases[0],
            Register::GS => bases[1],
            _ if register.is_gpr() => registers[register.full_register().number()],
            _ => 0,
        })
    };
    let pointer = || instruction.virtual_address(0, 0, value);
    let far = match instruction.mnemonic() {
        _ if instruction.is_jmp_far_indirect() => Far::Jump(pointer()?),
        _ if instruction.is_call_far_indirect() => Far::Call(pointer()?, instruction.next_ip()),
        Mnemonic::Retf => Far::Return(instruction.immediate16()),
        Mnemonic::Iret | Mnemonic::Iretd | Mnemonic::Iretq => Far::InterruptReturn,
        Mnemonic::Sysret | Mnemonic::Sysretq => return Some(Forbidden::Privileged),
        Mnemonic::Int => return Some(Forbidden::Unsupported("int 0x80, a 32-bit system call")),
        Mnemonic::Sysenter => {
            return Some(Forbidden::Unsupported("sysenter, a 32-bit system call"));
        }
        _ => {
            return loads_gs(&instruction)
                .then_some(Forbidden::Unsupported("a load of %gs's selector"));
        }
    };
    let width = match instruction.code() {
        Code::Jmp_m1616 | Code::Call_m1616 | Code::Retfw | Code::Retfw_imm16 | Code::Iretw => 2,
        Code::Jmp_m1632 | Code::Call_m1632 | Code::Retfd | Code::Retfd_imm16 | Code::Iretd => 4,
        _ => 8,
    };
    Some(Forbidden::Far(far, width))
}
