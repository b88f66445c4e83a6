//! VMPL0's own APIC, in a guest with lower levels. It sends interrupts between CPUs, and has no timer.
//!
//! The machine's APICs are the lower levels', whose interrupts wait while VMPL0 runs.

use crate::layout::APIC_COMMAND;

const ADDRESSEE: u64 = APIC_COMMAND + 0x10;

#[derive(Clone, Copy, Default)]
pub struct Apic {
    addressee: usize,
    /// A vector that VMPL0 has yet to get.
    pub received: Option<u8>,
}

impl Apic {
    /// Gives the CPU and the vector, if this sends an interrupt.
    pub(crate) fn store(&mut self, address: u64, value: u64) -> Option<(usize, u8)> {
        if address == ADDRESSEE {
            self.addressee = (value >> 24) as usize;
        }
        (address == APIC_COMMAND).then_some((self.addressee, value as u8))
    }
}
