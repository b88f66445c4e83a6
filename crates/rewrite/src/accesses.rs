//! The memory that an instruction reads and writes.

use alloc::vec::Vec;

use iced_x86::{
    CodeSize, Instruction, InstructionInfo, MemorySize, Mnemonic, OpAccess, OpKind, Register,
    UsedMemory,
};

/// The most that the `xsave` family moves, with the components that a thread may use.
const STATE_SIZE: u32 = 2688;

/// How to compute an address from the state before an instruction.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Address {
    pub base: Option<u8>,
    /// With its scale.
    pub index: Option<(u8, u8)>,
    pub displacement: i64,
    /// The displacement is an original address, which moves with the module.
    pub is_original: bool,
    /// With its scale.
    pub term: Option<(Term, u8)>,
    pub is_32_bit: bool,
    /// `%fs` or `%gs`, whose base is added.
    pub segment: Option<Register>,
}

/// A part of an address that `lea` cannot add.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Term {
    Al,
    /// The number of the word that holds the bit which this register counts to.
    Word(Register),
    /// One index of a vector, each of `size` bytes.
    Lane {
        vector: Register,
        lane: u8,
        size: u8,
    },
}

impl Address {
    pub fn plus(self, bytes: i64) -> Self {
        let displacement = self.displacement.wrapping_add(bytes);
        Self {
            displacement,
            ..self
        }
    }

    /// The same for all addresses at known distances from each other.
    pub fn form(self) -> Self {
        Self {
            displacement: 0,
            ..self
        }
    }

    /// The original address that it names outright.
    pub fn original(self) -> Option<u64> {
        let is_fixed = self.is_original && self.segment.is_none() && self.term.is_none();
        is_fixed.then_some(self.displacement as u64)
    }

    /// The register that holds it as it is.
    pub fn register(self) -> Option<u8> {
        let plain = Self {
            base: self.base,
            ..Self::default()
        };
        self.base.filter(|_| self == plain)
    }

    fn of(instruction: &Instruction, used: &UsedMemory) -> Self {
        let number = |register: Register| {
            let full = register.full_register();
            full.is_gpr64().then(|| full.number() as u8)
        };
        let is_al = used.index() == Register::AL;
        let index = number(used.index()).filter(|_| !is_al);
        let base = number(used.base());
        Self {
            base,
            index: index.map(|index| (index, used.scale() as u8)),
            displacement: used.displacement() as i64,
            is_original: base.is_none() && instruction.is_ip_rel_memory_operand(),
            term: is_al.then_some((Term::Al, 1)),
            is_32_bit: used.address_size() == CodeSize::Code32,
            segment: Some(used.segment()).filter(|own| matches!(own, Register::FS | Register::GS)),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Access {
    pub address: Address,
    pub size: u32,
    pub write: bool,
}

/// What more than the addresses decides an instruction's accesses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Fixed,
    /// They are those of the first element of a `rep` string.
    Repeated,
    /// Each happens if its bit is set in a mask register, or its sign in a vector.
    Masked(Register),
    /// `eax` says how much of the processor's state is moved.
    State {
        compact: Option<bool>,
    },
}

/// Fills `accesses`, reads first.
pub fn find(
    instruction: &Instruction,
    info: &InstructionInfo,
    accesses: &mut Vec<Access>,
) -> Shape {
    accesses.clear();
    let is_string = instruction.is_string_instruction();
    for write in [false, true] {
        let happens = if write { writes } else { reads };
        for used in info.used_memory() {
            if happens(used.access()) {
                let size = match used.memory_size() {
                    _ if is_string => instruction.memory_size().size() as u32,
                    MemorySize::Xsave | MemorySize::Xsave64 => STATE_SIZE,
                    size => size.size().max(1) as u32,
                };
                let address = Address::of(instruction, used);
                accesses.push(Access {
                    address,
                    size,
                    write,
                });
            }
        }
    }
    let Some(&first) = accesses.first() else {
        return Shape::Fixed;
    };

    use Mnemonic::*;
    match instruction.mnemonic() {
        _ if is_string && (instruction.has_rep_prefix() || instruction.has_repne_prefix()) => {
            Shape::Repeated
        }
        Bt | Btc | Btr | Bts if instruction.op1_kind() == OpKind::Register => {
            let term = (Term::Word(instruction.op1_register()), first.size as u8);
            accesses
                .iter_mut()
                .for_each(|access| access.address.term = Some(term));
            Shape::Fixed
        }
        Xsave | Xsave64 | Xsaveopt | Xsaveopt64 => Shape::State {
            compact: Some(false),
        },
        Xsavec | Xsavec64 => Shape::State {
            compact: Some(true),
        },
        Xrstor | Xrstor64 => Shape::State { compact: None },
        _ if instruction.is_vsib() => gather(instruction, first, accesses),
        _ => match lane_mask(instruction) {
            Some((mask, size)) => {
                accesses.clear();
                accesses.extend((0..first.size / size).map(|lane| Access {
                    address: first.address.plus((lane * size).into()),
                    size,
                    ..first
                }));
                Shape::Masked(mask)
            }
            None => Shape::Fixed,
        },
    }
}

/// A gather or a scatter.
fn gather(instruction: &Instruction, first: Access, accesses: &mut Vec<Access>) -> Shape {
    let vector = instruction.memory_index();
    let size = if instruction.is_vsib64() { 8 } else { 4 };
    let data = instruction.op_register(first.write.into());
    let lanes = (vector.size() / usize::from(size)).min(data.size() / first.size as usize);
    let scale = instruction.memory_index_scale() as u8;
    accesses.clear();
    accesses.extend((0..lanes as u8).map(|lane| {
        let mut access = first;
        access.address.term = Some((Term::Lane { vector, lane, size }, scale));
        access
    }));
    Shape::Masked(match instruction.op_mask() {
        Register::None => instruction.op2_register(),
        mask => mask,
    })
}

/// The mask and the size of an element, for the moves and comparisons that skip masked memory.
fn lane_mask(instruction: &Instruction) -> Option<(Register, u32)> {
    use Mnemonic::*;
    let element = instruction.memory_size().element_size() as u32;
    match instruction.mnemonic() {
        Maskmovdqu | Vmaskmovdqu => Some((instruction.op2_register(), 1)),
        Vmaskmovps | Vmaskmovpd | Vpmaskmovd | Vpmaskmovq => {
            Some((instruction.op1_register(), element))
        }
        _ if !instruction.has_op_mask() || instruction.is_broadcast() => None,
        Vmovdqu8 | Vmovdqu16 | Vmovdqu32 | Vmovdqu64 | Vmovdqa32 | Vmovdqa64 | Vmovups
        | Vmovupd | Vmovaps | Vmovapd | Vmovss | Vmovsd | Vpcmpb | Vpcmpw | Vpcmpd | Vpcmpq
        | Vpcmpub | Vpcmpuw | Vpcmpud | Vpcmpuq | Vpcmpeqb | Vpcmpeqw | Vpcmpeqd | Vpcmpeqq
        | Vpcmpgtb | Vpcmpgtw | Vpcmpgtd | Vpcmpgtq | Vptestmb | Vptestmw | Vptestmd | Vptestmq
        | Vptestnmb | Vptestnmw | Vptestnmd | Vptestnmq => Some((instruction.op_mask(), element)),
        _ => None,
    }
}

fn reads(access: OpAccess) -> bool {
    use OpAccess::*;
    matches!(access, Read | CondRead | ReadWrite | ReadCondWrite)
}

pub fn writes(access: OpAccess) -> bool {
    use OpAccess::*;
    matches!(access, Write | CondWrite | ReadWrite | ReadCondWrite)
}
