//! The doorbell, which ends a halt, and each CPU's timer, which catches a program that cheats on its
//! ticks. A host that withholds either can only stall what it could stall anyway.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use abi::vm::machine::RELAY_PORT;
use snp::inbox::HV;

use crate::{apic, cpus, devices, guest, inbox, sensor};

const SERIAL: u16 = 0x3f8;

/// The CPU that hears the doorbell.
static LISTENER: AtomicUsize = AtomicUsize::new(0);

/// Which have come.
#[derive(Default)]
pub struct Interrupts {
    pub timer: bool,
    pub doorbell: bool,
}

fn write(port: u16, value: u8) {
    // SAFETY: none of this module's ports reaches memory.
    unsafe { devices::output(port, value) }
}

/// Has the serial port interrupt the first CPU when a byte comes.
pub(crate) fn connect_doorbell() {
    apic::route_doorbell(0);
    apic::enable_doorbell();
    write(SERIAL + 4, 8);
    write(SERIAL + 1, 1);
}

#[inline]
pub fn listener() -> usize {
    LISTENER.load(Relaxed)
}

pub fn set_listener(cpu: usize) {
    if LISTENER.swap(cpu, Relaxed) != cpu && !guest::has_linux() {
        sensor::excuse(|| apic::route_doorbell(cpu));
    }
}

/// Has this CPU's timer fire after so long, at most two minutes, unless it is running.
#[inline]
pub fn wind_timer(milliseconds: u32) {
    let runs = &cpus::own().timer_runs;
    if !runs.load(Relaxed) {
        runs.store(true, Relaxed);
        sensor::excuse(|| apic::set_timer(milliseconds));
    }
}

/// Those that have come to this CPU. It sees to their devices.
#[inline]
pub fn take() -> Interrupts {
    let own = cpus::own();
    if own.interrupts.load(Relaxed) == 0 {
        return Interrupts::default();
    }
    // Each is an exit, also one that needs nothing done.
    cpus::note_loss();
    let mut bits = own.interrupts.swap(0, Relaxed);
    if bits >> HV & 1 != 0 {
        bits = inbox::empty().map_or(0, |vector| 1 << vector);
    }
    let [timer, doorbell] = [apic::TIMER, apic::DOORBELL].map(|vector| bits >> vector & 1 != 0);
    let was_poked = bits >> apic::POKE & 1 != 0 && own.awaits_poke.swap(false, Relaxed);
    if was_poked && guest::is_snp() {
        sensor::rearm();
    }
    // There a handler cannot ask the host, and no CPU halts for the lock.
    if guest::is_snp() && bits != 0 {
        sensor::excuse(apic::end_interrupt);
    }
    if timer {
        own.timer_runs.store(false, Relaxed);
    }
    if doorbell && !guest::has_linux() {
        // SAFETY: it takes the byte, and reaches no memory.
        sensor::excuse(|| unsafe { devices::input::<u8>(SERIAL) });
    }
    Interrupts { timer, doorbell }
}

pub fn wake_relay() {
    sensor::excuse(|| write(RELAY_PORT, 0));
}
