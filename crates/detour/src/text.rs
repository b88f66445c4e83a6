//! A module's original code.

use iced_x86::{Decoder, DecoderOptions, Instruction};

use crate::pages::FILLER;

const LONGEST: usize = 15;

pub struct Text<'a> {
    /// Fills as much as there is at an address of the module's own.
    pub read: &'a mut dyn FnMut(u64, &mut [u8]),
}

#[derive(Clone, Copy)]
pub struct Decoded {
    pub instruction: Instruction,
    bytes: [u8; LONGEST],
}

impl Text<'_> {
    pub fn at(&mut self, address: u64) -> Decoded {
        // What is not there is no instruction.
        let mut bytes = [FILLER; LONGEST];
        (self.read)(address, &mut bytes);
        Decoded {
            instruction: decode(&bytes, address),
            bytes,
        }
    }
}

impl Decoded {
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.instruction.len().min(LONGEST)]
    }
}

pub fn decode(bytes: &[u8], address: u64) -> Instruction {
    Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).decode()
}
