//! VMPL0's own APIC, in a guest with lower levels. The machine's APICs are theirs.
//!
//! It sends interrupts between CPUs, and has no timer. Its first line is raised for as long as an
//! interrupt waits for a lower level.

use crate::layout::{APIC_COMMAND, LOCAL_APIC};

const ADDRESSEE: u64 = APIC_COMMAND + 0x10;
const FIRST_LINE: u64 = LOCAL_APIC + 0x350;
const MASKED: u64 = 1 << 16;

#[derive(Clone, Copy, Default)]
pub struct Apic {
    addressee: usize,
    /// The vector of the first line.
    line: Option<u8>,
    received: Option<u8>,
}

impl Apic {
    /// Gives the CPU and the vector, if this sends an interrupt.
    pub(crate) fn store(&mut self, address: u64, value: u64) -> Option<(usize, u8)> {
        match address {
            ADDRESSEE => self.addressee = (value >> 24) as usize,
            FIRST_LINE => self.line = (value & MASKED == 0).then_some(value as u8),
            _ => {}
        }
        (address == APIC_COMMAND).then_some((self.addressee, value as u8))
    }

    /// Also for one that was taken, and that the guest did not get.
    pub fn receive(&mut self, vector: u8) {
        if Some(vector) != self.line {
            self.received = Some(vector);
        }
    }

    pub fn take(&mut self, is_line_raised: bool) -> Option<u8> {
        (self.received.take()).or(self.line.filter(|_| is_line_raised))
    }
}
