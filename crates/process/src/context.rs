//! The words of the page at `%gs`.

use core::arch::asm;

use abi::context::slot;

/// Where the platform's own slots start: those of the switch, and those of the sensor.
pub const SWITCH_SLOTS: u32 = slot::END;
pub const SENSOR_SLOTS: u32 = slot::END + 136;

/// Two of the switch's, which the gate uses too.
pub const RUNTIME_STACK: u32 = SWITCH_SLOTS;
pub const SPARE: u32 = SWITCH_SLOTS + 40;

#[inline(always)]
pub fn get(offset: u32) -> u64 {
    let value;
    // SAFETY: it stays within the page at %gs.
    unsafe {
        asm!("mov {}, gs:[{}]", out(reg) value, in(reg) u64::from(offset & 0xff8), options(nostack, preserves_flags))
    };
    value
}

#[inline(always)]
pub fn set(offset: u32, value: u64) {
    // SAFETY: it stays within the page at %gs, which Rust does not otherwise know.
    unsafe {
        asm!("mov gs:[{}], {}", in(reg) u64::from(offset & 0xff8), in(reg) value, options(nostack, preserves_flags))
    };
}
