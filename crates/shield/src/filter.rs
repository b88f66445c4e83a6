//! `seccomp` filters: programs in classic BPF, with which a thread judges its own calls.

use alloc::{sync::Arc, vec::Vec};

use abi::calls::Errno;

use crate::error::{Result, ensure};

pub const LONGEST: usize = 4096;
/// For all of a thread's filters, each of which counts for four more.
const MOST_IN_ALL: usize = 32768;
const SCRATCH_WORDS: usize = 16;

/// Linux's `seccomp_data`.
pub type Data = [u32; 16];

#[derive(Clone, Copy)]
enum Register {
    A,
    X,
}

#[derive(Clone, Copy)]
enum Value {
    Constant(u32),
    Register(Register),
    Scratch(usize),
    Data(usize),
}

#[derive(Clone, Copy)]
enum Instruction {
    Load(Register, Value),
    Store(usize, Register),
    /// `None` is a division by zero.
    Compute(fn(u32, u32) -> Option<u32>, Value),
    /// With how many to skip if it holds, and if not.
    Branch(fn(u32, u32) -> bool, Value, [usize; 2]),
    Return(Value),
}

/// One filter, which Linux would take.
pub struct Filter {
    /// As `sock_filter`s, for the next runtime.
    pub source: Vec<u64>,
    code: Vec<Instruction>,
}

/// A thread's filters, the oldest first.
#[derive(Clone, Default)]
pub struct Filters(pub Vec<Arc<Filter>>);

#[derive(Clone)]
pub enum Seccomp {
    Strict,
    Filtered(Filters),
}

fn decode(word: u64) -> Option<Instruction> {
    use Instruction::*;
    use Register::*;
    let (code, k) = (word as u16, (word >> 32) as u32);
    let skips = [word >> 16, word >> 24].map(|skip| usize::from(skip as u8));
    let scratch = Some(k as usize).filter(|&index| index < SCRATCH_WORDS);
    let size = size_of::<Data>() as u32;
    let (is_constant, constant) = (code & 8 == 0, Value::Constant(k));
    let operand = if is_constant {
        constant
    } else {
        Value::Register(X)
    };
    Some(match code {
        0x00 => Load(A, constant),
        0x01 => Load(X, constant),
        0x20 if k < size && k % 4 == 0 => Load(A, Value::Data(k as usize / 4)),
        0x60 => Load(A, Value::Scratch(scratch?)),
        0x61 => Load(X, Value::Scratch(scratch?)),
        0x80 => Load(A, Value::Constant(size)),
        0x81 => Load(X, Value::Constant(size)),
        0x07 => Load(X, Value::Register(A)),
        0x87 => Load(A, Value::Register(X)),
        0x02 => Store(scratch?, A),
        0x03 => Store(scratch?, X),
        0x04 | 0x0c => Compute(|a, b| Some(a.wrapping_add(b)), operand),
        0x14 | 0x1c => Compute(|a, b| Some(a.wrapping_sub(b)), operand),
        0x24 | 0x2c => Compute(|a, b| Some(a.wrapping_mul(b)), operand),
        0x34 | 0x3c if !is_constant || k != 0 => Compute(u32::checked_div, operand),
        0x44 | 0x4c => Compute(|a, b| Some(a | b), operand),
        0x54 | 0x5c => Compute(|a, b| Some(a & b), operand),
        0x64 | 0x6c if !is_constant || k < 32 => Compute(|a, b| Some(a.wrapping_shl(b)), operand),
        0x74 | 0x7c if !is_constant || k < 32 => Compute(|a, b| Some(a.wrapping_shr(b)), operand),
        0x84 => Compute(|a, _| Some(a.wrapping_neg()), operand),
        0xa4 | 0xac => Compute(|a, b| Some(a ^ b), operand),
        0x05 => Branch(|_, _| true, operand, [k as usize; 2]),
        0x15 | 0x1d => Branch(|a, b| a == b, operand, skips),
        0x25 | 0x2d => Branch(|a, b| a > b, operand, skips),
        0x35 | 0x3d => Branch(|a, b| a >= b, operand, skips),
        0x45 | 0x4d => Branch(|a, b| a & b != 0, operand, skips),
        0x06 => Return(constant),
        0x16 => Return(Value::Register(A)),
        _ => return None,
    })
}

/// Whether it ends in a return, jumps only within itself, and reads no word before storing it.
fn is_sound(code: &[Instruction]) -> bool {
    let (mut stored_at, mut stored) = (alloc::vec![u16::MAX; code.len()], 0);
    for (at, instruction) in code.iter().enumerate() {
        stored &= stored_at[at];
        match *instruction {
            Instruction::Store(index, _) => stored |= 1 << index,
            Instruction::Load(_, Value::Scratch(index)) if stored >> index & 1 == 0 => {
                return false;
            }
            Instruction::Branch(_, _, skips) => {
                for skip in skips {
                    match stored_at.get_mut(at + 1 + skip) {
                        Some(there) => *there &= stored,
                        None => return false,
                    }
                }
                stored = u16::MAX;
            }
            _ => {}
        }
    }
    matches!(code.last(), Some(Instruction::Return(_)))
}

impl Filter {
    pub fn new(source: Vec<u64>) -> Result<Self> {
        let code: Option<Vec<_>> = source.iter().map(|&word| decode(word)).collect();
        let code = code.filter(|code| is_sound(code)).ok_or(Errno::EINVAL)?;
        Ok(Self { source, code })
    }

    fn run(&self, data: &Data) -> u32 {
        let (mut registers, mut scratch, mut next) = ([0; 2], [0; SCRATCH_WORDS], 0);
        while let Some(&instruction) = self.code.get(next) {
            let get = |value| match value {
                Value::Constant(value) => value,
                Value::Register(register) => registers[register as usize],
                Value::Scratch(index) => scratch[index],
                Value::Data(index) => data[index],
            };
            next += 1;
            match instruction {
                Instruction::Load(to, value) => registers[to as usize] = get(value),
                Instruction::Store(index, from) => scratch[index] = registers[from as usize],
                Instruction::Compute(work, value) => match work(registers[0], get(value)) {
                    Some(result) => registers[0] = result,
                    None => break,
                },
                Instruction::Branch(holds, value, skips) => {
                    next += skips[usize::from(!holds(registers[0], get(value)))];
                }
                Instruction::Return(value) => return get(value),
            }
        }
        0
    }
}

impl Filters {
    pub fn add(&mut self, filter: Filter) -> Result<()> {
        let before: usize = self.0.iter().map(|own| own.code.len() + 4).sum();
        ensure(before + filter.code.len() <= MOST_IN_ALL, Errno::ENOMEM)?;
        self.0.push(Arc::new(filter));
        Ok(())
    }

    /// The harshest of their answers, and of those the newest filter's.
    pub fn run(&self, data: &Data) -> Option<u32> {
        let answers = self.0.iter().rev().map(|filter| filter.run(data));
        answers.min_by_key(|&answer| answer as i32 >> 16)
    }

    /// Whether these came from `older` by adding to them.
    pub fn extends(&self, older: &Self) -> bool {
        let mut pairs = self.0.iter().zip(&older.0);
        older.0.len() <= self.0.len() && pairs.all(|(own, other)| Arc::ptr_eq(own, other))
    }
}

impl Seccomp {
    /// What the last runtime has passed on.
    pub fn inherited(sources: &[Vec<u64>]) -> Result<Option<Self>> {
        let mut filters = Filters::default();
        for source in sources {
            filters.add(Filter::new(source.clone())?)?;
        }
        Ok((!sources.is_empty()).then_some(Self::Filtered(filters)))
    }

    /// What to pass on. Strict mode allows no `execve`.
    pub fn sources(&self) -> Vec<Vec<u64>> {
        match self {
            Self::Strict => Vec::new(),
            Self::Filtered(filters) => filters.0.iter().map(|own| own.source.clone()).collect(),
        }
    }
}
