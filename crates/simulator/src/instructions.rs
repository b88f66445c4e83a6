//! PVALIDATE, RMPADJUST, INVLPGB and TLBSYNC, as in volume 3 of AMD's manual.

use snp::{
    ghcb::code::NOT_VALIDATED,
    rights::failure,
    save_area::{INTERRUPTS, SaveArea},
};

use crate::{
    board::{Alias, Devices, Ram, Size},
    cpu::{Cpu, Exit},
    exception::{Exception, raise_vc},
    memory::Memory,
    rmp::{Entry, State},
    stop::{Result, Stop, ensure},
};

pub type Encoding = [u8; 4];

pub const PVALIDATE: Encoding = [0xf2, 0x0f, 0x01, 0xff];
pub const RMPADJUST: Encoding = [0xf3, 0x0f, 0x01, 0xfe];
pub const VMGEXIT: Encoding = [0xf3, 0x0f, 0x01, 0xd9];

const INVLPGB: [u8; 3] = [0x0f, 0x01, 0xfe];
const TLBSYNC: [u8; 3] = [0x0f, 0x01, 0xff];

const STI_HLT: [u8; 2] = [0xfb, 0xf4];

const CARRY: u64 = 1;

pub fn at_rip(memory: &Memory<impl Ram>, area: &SaveArea) -> Option<Encoding> {
    memory.fetch(area, area.cs.base.wrapping_add(area.rip)).ok()
}

/// VMRUN forgets the shadow of `sti`. An interrupt could then come before the `hlt` that it is to end.
pub fn keep_shadow(memory: &Memory<impl Ram>, area: &mut SaveArea, exit: Exit) {
    let before = area.rip.wrapping_sub(1);
    if exit.is_in_shadow && memory.fetch(area, before) == Ok(STI_HLT) {
        (area.rip, area.rflags) = (before, area.rflags & !INTERRUPTS);
    }
}

/// Executes an instruction that QEMU does not know, if it is one of the four.
pub fn execute(
    memory: &mut Memory<impl Ram>,
    devices: &mut impl Devices,
    cpus: &mut [Cpu],
    caller: usize,
    area: &mut SaveArea,
) -> Result<Option<Exception>> {
    let instruction = at_rip(memory, area).unwrap_or_default();
    let mut others = (cpus.iter_mut().enumerate()).filter(|(index, _)| *index != caller);
    match instruction {
        PVALIDATE | RMPADJUST => return change_entry(memory, cpus, area, instruction),
        _ if area.cpl != 0 => return Ok(Some(Exception::InvalidOpcode)),
        [start @ .., _] if start == INVLPGB => {
            others.for_each(|(index, cpu)| cpu.wake(index, devices))
        }
        // It runs again until all have exited.
        [start @ .., _] if start == TLBSYNC => {
            if others.any(|(_, cpu)| cpu.is_woken) {
                return Ok(None);
            }
        }
        _ => return Ok(Some(Exception::InvalidOpcode)),
    }
    area.rip += TLBSYNC.len() as u64;
    Ok(None)
}

fn change_entry(
    memory: &mut Memory<impl Ram>,
    cpus: &[Cpu],
    area: &mut SaveArea,
    instruction: Encoding,
) -> Result<Option<Exception>> {
    if area.cpl != 0 || instruction == PVALIDATE && area.vmpl != 0 {
        return Ok(Some(Exception::GeneralProtection));
    }
    let address = match memory.translate(area, area.rax) {
        Ok((Alias::Private, address)) => address,
        Ok((Alias::Shared, _)) => return Err(Stop::NoCBit(area.rax)),
        Err(Stop::NotMapped(address)) => {
            area.cr2 = address;
            return Ok(Some(Exception::PageFault));
        }
        Err(stop) => return Err(stop),
    };
    let (entry, size) = (memory.entry(address)?, Size::from_bit(area.rcx));
    ensure(entry.state != State::Shared, Stop::NotPrivate(address))?;
    if instruction == RMPADJUST && entry.state != State::Validated {
        return raise_vc(memory, area, NOT_VALIDATED).map(|()| None);
    }

    let outcome = match entry.sized(size) {
        _ if size == Size::Large && address % size.bytes() != 0 => Err(failure::INPUT),
        None => Err(failure::SIZE_MISMATCH),
        Some(entry) if instruction == PVALIDATE => Ok(validate(entry, area.rdx)),
        Some(_) if cpus.iter().any(|cpu| cpu.runs_from(address)) => Err(failure::IN_USE),
        Some(entry) => adjust(entry, area.vmpl, area.rdx),
    };
    if let Ok(changed) = outcome {
        memory.set_entry(address, changed)?;
    }
    if instruction == PVALIDATE {
        let is_unchanged = outcome.is_ok_and(|changed| changed.state == entry.state);
        area.rflags = area.rflags & !CARRY | u64::from(is_unchanged);
    }
    area.rax = outcome.err().unwrap_or(0).into();
    area.rip += instruction.len() as u64;
    Ok(None)
}

fn validate(mut entry: Entry, wish: u64) -> Entry {
    entry.state = [State::Assigned, State::Validated][wish as usize & 1];
    entry
}

/// A level changes only less privileged ones, and grants no more than it has.
fn adjust(mut entry: Entry, vmpl: u8, wish: u64) -> core::result::Result<Entry, u32> {
    let [target, granted, save_area, ..] = wish.to_le_bytes();
    let own = entry.rights()[usize::from(vmpl)];
    if target > 3 {
        return Err(failure::INPUT);
    }
    if target <= vmpl || granted & !own != 0 {
        return Err(failure::PERMISSION);
    }
    entry.permissions[usize::from(target - 1)] = granted;
    if vmpl == 0 {
        entry.is_save_area = save_area & 1 != 0;
    }
    Ok(entry)
}
