//! Interrupts. The host takes each from the machine's APIC, and enters the guest's handler by itself.
//!
//! QEMU's own two ways are unsound. It may deliver an injected interrupt twice. And VMRUN notes a
//! virtual one without a lock, so that it is lost if another thread signals that CPU just then.
//!
//! In a guest with lower levels the machine's APICs are theirs, and VMPL0 has a modelled one.

use crate::{
    board::Devices,
    layout::{APIC_COMMAND, LOCAL_APIC},
};

const PRIORITY: u64 = LOCAL_APIC + 0x80;
const END_OF_INTERRUPT: u64 = LOCAL_APIC + 0xb0;
const ADDRESSEE: u64 = APIC_COMMAND + 0x10;
const TIMER: u64 = LOCAL_APIC + 0x320;
const TIMER_COUNT: u64 = LOCAL_APIC + 0x380;
const TIMER_DIVISOR: u64 = LOCAL_APIC + 0x3e0;

const PERIODIC: u64 = 1 << 17;
const TO_SELF: u64 = 1 << 18;
/// It holds back devices' interrupts, and not Linux's timer.
const ABOVE_DEVICES: u64 = 0xd0;

/// The host's own interrupt.
pub(crate) const HOSTS_VECTOR: u8 = 0xf0;
/// Makes a CPU exit as soon as its guest can take an interrupt.
pub(crate) const WINDOW: u8 = 0xf1;
/// The nanoseconds between the host's looks at VMPL0's timer.
pub(crate) const TICK: u64 = 4_000_000;
/// By the count of instructions, an emulated Linux is interrupted about so many times too often.
const SLOWNESS: u64 = 1000;

#[derive(Clone, Copy, Default)]
pub(crate) struct Vectors([u64; 4]);

impl Vectors {
    pub fn insert(&mut self, vector: u8) {
        self.0[usize::from(vector / 64)] |= 1 << (vector % 64);
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|&word| word == 0)
    }

    /// The one with the highest priority.
    pub fn pop(&mut self) -> Option<u8> {
        let index = self.0.iter().rposition(|&word| word != 0)?;
        let bit = self.0[index].ilog2();
        self.0[index] ^= 1 << bit;
        Some(index as u8 * 64 + bit as u8)
    }
}

pub(crate) fn end_interrupt(devices: &mut impl Devices) {
    devices.store(END_OF_INTERRUPT, 4, 0);
}

pub(crate) fn interrupt_self(devices: &mut impl Devices, vector: u8) {
    devices.store(APIC_COMMAND, 4, TO_SELF | u64::from(vector));
}

/// Takes the timer from the guest, for [`HOSTS_VECTOR`].
pub(crate) fn interrupt_every(devices: &mut impl Devices, nanoseconds: u64) {
    devices.store(TIMER, 4, PERIODIC | u64::from(HOSTS_VECTOR));
    wind(devices, nanoseconds);
}

fn wind(devices: &mut impl Devices, nanoseconds: u64) {
    let count = nanoseconds / step(devices.load(TIMER_DIVISOR, 4));
    devices.store(TIMER_COUNT, 4, count);
}

/// Of a timer with this in its divisor's register, in nanoseconds.
fn step(divisor: u64) -> u64 {
    1 << (((divisor & 3 | divisor >> 1 & 4) + 1) % 8)
}

/// VMPL0's. It sends interrupts between CPUs, and has a timer that fires once and runs while VMPL0 does.
#[derive(Clone, Copy, Default)]
pub(crate) struct Apic {
    /// What VMPL0 has yet to get.
    pub waiting: Vectors,
    addressee: usize,
    timer_vector: u8,
    divisor: u64,
    /// The nanoseconds that the timer has left, if it runs.
    left: Option<u64>,
    /// The lower levels' priority while VMPL0 runs, what has come for them since, and how many ever have.
    lower_priority: Option<u64>,
    deferred: Vectors,
    count: u64,
}

impl Apic {
    /// Gives the CPU and the vector, if this sends an interrupt.
    pub fn store(&mut self, address: u64, value: u64) -> Option<(usize, u8)> {
        match address {
            ADDRESSEE => self.addressee = (value >> 24) as usize,
            TIMER => self.timer_vector = value as u8,
            TIMER_DIVISOR => self.divisor = value,
            TIMER_COUNT => {
                self.left = (value != 0).then(|| value.saturating_mul(step(self.divisor)))
            }
            _ => {}
        }
        (address == APIC_COMMAND).then_some((self.addressee, value as u8))
    }

    /// The CPU goes to VMPL0.
    pub fn ascend(&mut self, devices: &mut impl Devices) {
        self.lower_priority
            .get_or_insert_with(|| devices.load(PRIORITY, 4));
        devices.store(PRIORITY, 4, ABOVE_DEVICES);
    }

    pub fn descend(&mut self, devices: &mut impl Devices) {
        if let Some(priority) = self.lower_priority.take() {
            devices.store(PRIORITY, 4, priority);
        }
        while let Some(vector) = self.deferred.pop() {
            interrupt_self(devices, vector);
        }
    }

    /// Keeps a lower level's interrupt until VMPL0 is done. That level's timer goes on every `tick`, as
    /// the host's. Says whether a host of real speed would have taken this exit.
    pub fn defer(&mut self, devices: &mut impl Devices, vector: u8, tick: u64) -> bool {
        end_interrupt(devices);
        self.deferred.insert(vector);
        self.count += 1;
        let timer = devices.load(TIMER, 4);
        if timer as u8 == vector {
            if timer & PERIODIC == 0 {
                wind(devices, tick);
            }
            self.left = self.left.map(|left| left.saturating_sub(tick));
            if self.left.take_if(|left| *left == 0).is_some() {
                self.waiting.insert(self.timer_vector);
                return true;
            }
        }
        self.count.is_multiple_of(SLOWNESS)
    }
}
