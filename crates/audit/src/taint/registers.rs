//! Which bytes of a thread's registers depend on the secret.

use std::ops::{Index, IndexMut, Range};

use iced_x86::Register;

/// One register. It has a bit for each of its bytes, lowest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cell(u8);

impl Cell {
    /// Has iced's bit for each flag.
    pub const FLAGS: Self = Self(56);
    /// The exceptions that `mxcsr` has noted.
    pub const STATUS: Self = Self(57);
    /// The bases of `%fs` and `%gs`.
    pub const SEGMENTS: Self = Self(58);
    /// All other state as one, x87's above all. Once tainted, it stays so.
    pub const REST: Self = Self(59);
    /// What the running instruction has read from memory, and what it will write there.
    pub const LOADED: Self = Self(60);
    pub const STORED: Self = Self(61);

    pub const fn general(number: usize) -> Self {
        Self(number as u8)
    }

    pub const fn vector(number: usize) -> Self {
        Self(16 + number as u8)
    }

    pub const fn mask(number: usize) -> Self {
        Self(48 + number as u8)
    }

    /// Its place in a set of cells.
    pub const fn bit(self) -> u64 {
        1 << self.0
    }

    pub const fn whole(self) -> Part {
        self.part(u64::MAX)
    }

    /// Of a general register: set if its lowest byte is tainted and the others are zero.
    pub const fn narrow(self) -> Part {
        self.part(1 << 8)
    }

    pub const fn part(self, bytes: u64) -> Part {
        Part { cell: self, bytes }
    }
}

/// Some bytes of a cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    pub cell: Cell,
    pub bytes: u64,
}

impl Part {
    /// Stands for a constant.
    pub const NONE: Self = Cell::REST.part(0);

    pub fn of(register: Register) -> Self {
        let (full, bytes) = (register.full_register(), first(register.size()));
        match register {
            Register::None | Register::RIP | Register::EIP => Self::NONE,
            Register::AH | Register::CH | Register::DH | Register::BH => {
                Cell::general(full.number()).part(0b10)
            }
            Register::FS | Register::GS => Cell::SEGMENTS.whole(),
            _ if register.is_gpr() => Cell::general(full.number()).part(bytes),
            _ if register.is_vector_register() => Cell::vector(full.number()).part(bytes),
            _ if register.is_k() => Cell::mask(full.number()).part(bytes),
            _ => Cell::REST.whole(),
        }
    }

    pub fn size(self) -> usize {
        self.bytes.count_ones() as usize
    }

    /// Those of its bytes that `chosen` has, counted from its own first.
    pub fn select(self, chosen: u64) -> Self {
        (self.cell).part(self.bytes & chosen.unbounded_shl(self.bytes.trailing_zeros()))
    }

    pub fn slice(self, range: Range<usize>) -> Self {
        self.select(first(range.end) & !first(range.start))
    }
}

/// The lowest `count` bits.
#[inline]
pub fn first(count: usize) -> u64 {
    !u64::MAX.unbounded_shl(count as u32)
}

#[derive(Clone, Debug)]
pub struct Registers([u64; 64]);

impl Default for Registers {
    fn default() -> Self {
        Self([0; 64])
    }
}

impl Registers {
    #[inline]
    pub fn tainted(&self, part: Part) -> u64 {
        self[part.cell] & part.bytes
    }

    #[inline]
    pub fn any(&self, parts: &[Part]) -> bool {
        parts.iter().any(|&part| self.tainted(part) != 0)
    }

    pub fn add(&mut self, other: &Self) {
        (self.0.iter_mut().zip(other.0)).for_each(|(own, other)| *own |= other);
        self.widen();
    }

    /// Forgets which registers are narrow.
    pub fn widen(&mut self) {
        for narrow in (0..16).map(|number| Cell::general(number).narrow()) {
            self[narrow.cell] &= !narrow.bytes;
        }
    }
}

impl Index<Cell> for Registers {
    type Output = u64;

    #[inline]
    fn index(&self, cell: Cell) -> &u64 {
        &self.0[usize::from(cell.0 % 64)]
    }
}

impl IndexMut<Cell> for Registers {
    #[inline]
    fn index_mut(&mut self, cell: Cell) -> &mut u64 {
        &mut self.0[usize::from(cell.0 % 64)]
    }
}
