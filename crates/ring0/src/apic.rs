//! The interrupt controllers. Each write to one is an exit.

use core::sync::atomic::Ordering::Relaxed;

use abi::vm::machine::{DIRECT, INTERRUPTS, IO_APIC, LOCAL_APIC};

use crate::{cpus, devices};

/// The vectors of interrupts.
pub const TIMER: u64 = INTERRUPTS.start;
pub const DOORBELL: u64 = TIMER + 1;
/// From another CPU. It only ends a halt, or a stay in ring 3.
pub const POKE: u64 = TIMER + 2;
pub const SPURIOUS: u64 = INTERRUPTS.end - 1;

pub const END_OF_INTERRUPT: u64 = DIRECT + LOCAL_APIC + 0xb0;
const SWITCH: u64 = DIRECT + LOCAL_APIC + 0xf0;
/// A write sends it to the CPU in the top byte of the [`ADDRESSEE`].
pub const COMMAND: u64 = DIRECT + LOCAL_APIC + 0x300;
pub const ADDRESSEE: u64 = DIRECT + LOCAL_APIC + 0x310;
const TIMER_VECTOR: u64 = DIRECT + LOCAL_APIC + 0x320;
const LEGACY_LINE: u64 = DIRECT + LOCAL_APIC + 0x350;
const TIMER_COUNT: u64 = DIRECT + LOCAL_APIC + 0x380;
const TIMER_DIVISOR: u64 = DIRECT + LOCAL_APIC + 0x3e0;

pub const ASSERT: u64 = 1 << 14;
/// The serial port's entry in the I/O APIC, which is two registers.
const DOORBELL_ENTRY: u64 = 0x10 + 2 * 4;

fn write(register: u64, value: u64) {
    // SAFETY: it is one of this module's, and none of them reaches memory.
    unsafe { devices::store(register - DIRECT, value as u32) }
}

pub fn enable() {
    write(SWITCH, 0x100 | SPURIOUS);
    // KVM always has a PIC, which would repeat the doorbell under an exception's vector.
    write(LEGACY_LINE, 1 << 16);
    // It counts in steps of 32 ns, and fires once.
    write(TIMER_DIVISOR, 0x8);
    write(TIMER_VECTOR, TIMER);
}

pub fn set_timer(milliseconds: u32) {
    write(TIMER_COUNT, u64::from(milliseconds) * (1_000_000 / 32));
}

pub fn send(cpu: usize, command: u64) {
    write(ADDRESSEE, (cpu as u64) << 24);
    write(COMMAND, ASSERT | command);
}

pub fn poke(cpu: usize) {
    cpus::record(cpu).awaits_poke.store(true, Relaxed);
    send(cpu, POKE);
}

pub fn end_interrupt() {
    write(END_OF_INTERRUPT, 0);
}

pub fn enable_doorbell() {
    write_entry(DOORBELL_ENTRY, DOORBELL);
}

pub fn route_doorbell(cpu: usize) {
    write_entry(DOORBELL_ENTRY + 1, (cpu as u64) << 24);
}

fn write_entry(index: u64, value: u64) {
    write(DIRECT + IO_APIC, index);
    write(DIRECT + IO_APIC + 0x10, value);
}
