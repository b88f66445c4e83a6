//! Exceptions for the guest.

use snp::{
    inbox::{HV, IS_RAISED, VECTOR},
    save_area::{INTERRUPTS, SaveArea, Segment, feature::RESTRICTED_INJECTION},
};
use zerocopy::{FromBytes, IntoBytes};

use crate::{
    board::{Alias, Ram},
    memory::Memory,
    stop::{Result, Stop, ensure},
};

/// One that QEMU can inject.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exception {
    Nmi = 2,
    InvalidOpcode = 6,
    /// With an error code of zero, as has the next.
    GeneralProtection = 13,
    PageFault = 14,
}

/// One that the simulator delivers by itself.
#[derive(Clone, Copy)]
pub(crate) struct Event {
    pub vector: u64,
    pub code: Option<u64>,
}

impl Event {
    pub fn interrupt(vector: u8) -> Self {
        let (vector, code) = (vector.into(), None);
        Self { vector, code }
    }
}

pub(crate) const VC: u64 = 29;
const NOT_PRESENT: u64 = 11;

/// Trap, nested task and resume.
const CLEARED_FLAGS: u64 = 1 << 8 | 1 << 14 | 1 << 16;

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Gate {
    low: u16,
    selector: u16,
    stack: u8,
    kind: u8,
    middle: u16,
    high: u64,
}

/// QEMU would push no error code for it.
pub(crate) fn raise_vc(memory: &mut Memory<impl Ram>, area: &mut SaveArea, code: u64) -> Result {
    let has_gate = area.is_long_mode() && u64::from(area.idt.limit) >= VC * 16 + 15;
    ensure(has_gate, Stop::NoHandler(code))?;
    let (vector, code) = (VC, Some(code));
    raise(memory, area, Event { vector, code })
}

/// For `int3` or `int` in ring 0.
///
/// Linux patches its code by way of an `int3`. If one CPU translates that just as another replaces it,
/// QEMU before 8.1 keeps the translation, and Linux dies of a trap that is not there. A write drops it.
pub(crate) fn trap(memory: &mut Memory<impl Ram>, area: &mut SaveArea) -> Result {
    let (vector, length) = match memory.fetch::<u8>(area, area.rip)? {
        0xcc => (3, 1),
        0xcd => (memory.fetch(area, area.rip.wrapping_add(1))?, 2),
        _ => {
            let (_, address) = memory.translate(area, area.rip)?;
            memory.ram.touch(address);
            return Ok(());
        }
    };
    // So Linux reboots.
    ensure(area.idt.limit != 0, Stop::Shutdown)?;
    area.rip += length;
    raise(memory, area, Event::interrupt(vector))
}

/// As VMRUN delivers an event of the host's.
pub(crate) fn inject(memory: &mut Memory<impl Ram>, area: &mut SaveArea, event: Event) -> Result {
    let is_free = area.features & RESTRICTED_INJECTION == 0;
    let is_hv = (event.vector, event.code) == (HV, None);
    ensure(is_free || is_hv, Stop::Restricted(event.vector))?;
    raise(memory, area, event)
}

/// Leaves a vector in an inbox, and raises #HV if the guest awaits one. False if it is full.
pub(crate) fn post(
    memory: &mut Memory<impl Ram>,
    area: &mut SaveArea,
    inbox: u64,
    vector: u8,
) -> Result<bool> {
    let word: u16 = memory.read(Alias::Shared, inbox)?;
    if word & VECTOR != 0 {
        return Ok(false);
    }
    memory.write(
        Alias::Shared,
        inbox,
        &(word | IS_RAISED | u16::from(vector)),
    )?;
    if word & IS_RAISED == 0 {
        inject(
            memory,
            area,
            Event {
                vector: HV,
                code: None,
            },
        )?;
    }
    Ok(true)
}

/// Enters the guest's handler, in ring 0.
fn raise(memory: &mut Memory<impl Ram>, area: &mut SaveArea, event: Event) -> Result {
    let gate = |vector: u64| -> Result<Gate> {
        memory.fetch(area, area.idt.base.wrapping_add(vector * 16))
    };
    // It names an entry of the IDT, and an event from outside.
    let complaint = Some(event.vector << 3 | 3);
    let is_listed = event.vector * 16 + 15 <= area.idt.limit.into();
    let (gate, code) = match is_listed.then(|| gate(event.vector)).transpose()? {
        None => (gate(Exception::GeneralProtection as u64)?, complaint),
        Some(own) if own.kind & 0x80 == 0 => (gate(NOT_PRESENT)?, complaint),
        Some(own) => (own, event.code),
    };
    ensure(gate.kind & 0x9e == 0x8e, Stop::NoHandler(code.unwrap_or(0)))?;

    let in_task = |offset| memory.fetch(area, area.tr.base.wrapping_add(offset));
    let top: u64 = match (u64::from(gate.stack % 8), area.cpl) {
        (0, 0) => area.rsp,
        (0, _) => in_task(4)?,
        (index, _) => in_task(28 + 8 * index)?,
    };
    let (ss, cs) = (area.ss.selector.into(), area.cs.selector.into());
    let words = [code.unwrap_or(0), area.rip, cs, area.rflags, area.rsp, ss];
    let frame = words[usize::from(code.is_none())..].as_bytes();
    let rsp = (top & !15).wrapping_sub(frame.len() as u64);
    memory.store(area, rsp, frame)?;

    if area.cpl != 0 {
        (area.cpl, area.ss) = (0, Segment::default());
    }
    area.cs = Segment::flat(gate.selector & !3, Segment::CODE);
    area.rip = gate.high << 32 | u64::from(gate.middle) << 16 | u64::from(gate.low);
    area.rsp = rsp;
    let is_trap_gate = gate.kind & 1 != 0;
    area.rflags &= !(CLEARED_FLAGS | if is_trap_gate { 0 } else { INTERRUPTS });
    Ok(())
}
