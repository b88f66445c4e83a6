//! The few instructions that detours are made of. Only `POP_FLAGS` changes a flag.

use alloc::vec::Vec;

use abi::layout::PAGE_SIZE;

use crate::Unfit;

/// What a function may use below `rsp`.
pub const RED_ZONE: i32 = 128;
pub const RSP: u8 = 4;

pub const CALL: &[u8] = &[0xe8];
pub const JUMP: &[u8] = &[0xe9];
pub const LOAD: &[u8] = &[0x8b];
pub const STORE: &[u8] = &[0x89];
pub const PUSH_FLAGS: &[u8] = &[0x9c];
pub const POP_FLAGS: &[u8] = &[0x9d];

pub struct Writer {
    start: u64,
    code: Vec<u8>,
    is_too_far: bool,
}

impl Writer {
    pub fn new(start: u64) -> Self {
        Self {
            start,
            code: Vec::new(),
            is_too_far: false,
        }
    }

    pub fn put(&mut self, bytes: &[u8]) {
        self.code.extend(bytes);
    }

    /// An instruction that ends in the distance to `target`.
    pub fn relative(&mut self, opcode: &[u8], target: u64) {
        self.put(opcode);
        let end = self.start + self.code.len() as u64 + 4;
        let distance = i32::try_from(target.wrapping_sub(end) as i64);
        self.is_too_far |= distance.is_err();
        self.put(&distance.unwrap_or_default().to_le_bytes());
    }

    pub fn push(&mut self, register: u8) {
        self.put(&[0x40 | register >> 3, 0x50 | register & 7]);
    }

    pub fn push_number(&mut self, number: u32) {
        self.put(&[0x68]);
        self.put(&number.to_le_bytes());
    }

    pub fn set(&mut self, register: u8, number: u32) {
        self.put(&[0x40 | register >> 3, 0xb8 | register & 7]);
        self.put(&number.to_le_bytes());
    }

    /// An instruction on a register and the word at `rsp + offset`.
    pub fn on_stack(&mut self, opcode: &[u8], register: u8, offset: i32) {
        self.on_memory(opcode, register, (Some(RSP), None), offset);
    }

    /// The same at `base + index * scale + offset`.
    pub fn on_memory(
        &mut self,
        opcode: &[u8],
        register: u8,
        (base, index): (Option<u8>, Option<(u8, u32)>),
        offset: i32,
    ) {
        // These two numbers stand for no register.
        let ((index, scale), base_field) = (index.unwrap_or((4, 1)), base.unwrap_or(5));
        self.put(&[0x48 | register >> 3 << 2 | index >> 3 << 1 | base_field >> 3]);
        self.put(opcode);
        self.put(&[
            base.map_or(0, |_| 0x80) | (register & 7) << 3 | 4,
            (scale.trailing_zeros() as u8) << 6 | (index & 7) << 3 | base_field & 7,
        ]);
        self.put(&offset.to_le_bytes());
    }

    pub fn move_stack(&mut self, bytes: i32) {
        self.on_stack(&[0x8d], RSP, bytes);
    }

    pub fn finish(self) -> Result<Vec<u8>, Unfit> {
        match self.code.len() as u64 {
            _ if self.is_too_far => Err("its module lies too high"),
            0..=PAGE_SIZE => Ok(self.code),
            _ => Err("its code does not fit a page"),
        }
    }
}
