//! The few instructions that detours are made of. Only `POP_FLAGS` changes a flag.

use alloc::vec::Vec;

use crate::{
    Unfit,
    pages::{self, EXITS, Page},
};

/// What a function may use below `rsp`.
pub const RED_ZONE: i32 = 128;
pub const RSP: u8 = 4;

/// These three take an address relative to `rip`.
pub const CALL_THROUGH: &[u8] = &[0xff, 0x15];
pub const JUMP_THROUGH: &[u8] = &[0xff, 0x25];
pub const LOAD_RAX: &[u8] = &[0x48, 0x8b, 0x05];
pub const LOAD: &[u8] = &[0x8b];
pub const STORE: &[u8] = &[0x89];
pub const PUSH_FLAGS: &[u8] = &[0x9c];
pub const POP_FLAGS: &[u8] = &[0x9d];

pub struct Writer {
    start: u64,
    code: Vec<u8>,
    exits: [u64; 2],
}

impl Writer {
    pub fn new(start: u64) -> Self {
        Self {
            start,
            code: Vec::new(),
            exits: [0; 2],
        }
    }

    pub fn put(&mut self, bytes: &[u8]) {
        self.code.extend(bytes);
    }

    pub fn call(&mut self, routine: u64) {
        self.relative(&[0xe8], routine);
    }

    /// Goes on in the module, which is always at the same `address`.
    pub fn go_back(&mut self, address: u64) {
        self.exits[0] = address;
        self.relative(JUMP_THROUGH, self.start + EXITS as u64);
    }

    /// An instruction whose operand holds the one other `address` of the module's.
    pub fn on_exit(&mut self, opcode: &[u8], address: u64) {
        self.exits[1] = address;
        self.relative(opcode, self.start + EXITS as u64 + 8);
    }

    /// An instruction that ends in the distance to `target`, which is among the detours.
    fn relative(&mut self, opcode: &[u8], target: u64) {
        self.put(opcode);
        let end = self.start + self.code.len() as u64 + 4;
        self.put(&(target.wrapping_sub(end) as u32).to_le_bytes());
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

    pub fn finish(self) -> Result<Page, Unfit> {
        pages::of(&self.code, self.exits).ok_or("its code does not fit a page")
    }
}
