//! Moving threads out of rewritten code.

use alloc::format;
use core::ops::Range;

use abi::{context::slot, status};
use defence::{Event, Whereabouts};
use platform::{Cpu, Platform, Stop, cpu::RSP};

use super::{
    Position, Scheduler,
    thread::{Slots, slots_of},
};
use crate::{
    code::run_from,
    error::{Error, Result},
};

impl<P: Platform> Scheduler<'_, P> {
    /// Gives a thread its exact original state, and says where it is.
    pub fn original_address(&mut self, index: usize) -> Result<u64> {
        // Any other thread that stands within an instruction is the current one.
        let mut slots = self.threads.list[index].come_back();
        loop {
            let thread = &mut self.threads.list[index];
            let entrance = match thread.position {
                Position::Original(address) => return Ok(address),
                Position::Rewritten(entrance) => entrance,
            };
            let Some(origin) = self.code.origin(entrance.at) else {
                if !self.threads.is_parallel {
                    return Err(lost(entrance.at));
                }
                let own = slots_of(&self.space.platform);
                slots.inspect(|slots| self.set_slots(slots));
                self.step(index)?;
                if slots.is_some() {
                    slots = Some(slots_of(&self.space.platform));
                    self.set_slots(&own);
                }
                continue;
            };
            for (register, slot) in origin.restore {
                thread.cpu.gpr[usize::from(register) % 16] = match &slots {
                    Some(slots) => slots[slot as usize / 8 % slots.len()],
                    None => self.space.platform.slot(slot),
                };
            }
            thread.cpu.gpr[RSP] = thread.cpu.gpr[RSP].wrapping_add_signed(origin.rsp_adjust);
            if origin.swaps_bases {
                core::mem::swap(&mut thread.cpu.fs_base, &mut thread.cpu.gs_base);
            }
            thread.position = Position::Original(origin.address);
        }
    }

    /// Runs a thread that has faulted on rewritten code between two of the program's instructions.
    #[cold]
    fn step(&mut self, index: usize) -> Result<()> {
        let thread = &mut self.threads.list[index];
        let Position::Rewritten(entrance) = thread.position else {
            return Ok(());
        };
        let in_use = Whereabouts {
            code: entrance.at.into(),
            stack: thread.cpu.gpr[RSP],
        };
        self.space.settle()?;
        while let Some(event) = self.space.defence.resume(&mut self.space.platform, in_use) {
            if let Event::Stop(_) = event {
                return Err(Error::stop(
                    status::ALARM,
                    "stopped: the host spoils every refill".into(),
                ));
            }
        }
        let run = |platform: &mut P, cpu: &mut Cpu| platform.run(cpu, entrance.at, 1);
        let code = (entrance, self.code.has_probes());
        let (ran, next) = run_from(code, &mut self.space.platform, &mut thread.cpu, run);
        thread.position = Position::after(&ran, next);
        match ran.stop {
            Stop::Syscall => thread.restart(),
            Stop::Trap(trap) if self.code.origin(next.at).is_none() => {
                let need = trap.need().ok_or_else(|| lost(next.at))?;
                if self.space.resolve(trap.address, need)?.is_some() {
                    return Err(lost(next.at));
                }
            }
            // The program's own fault comes again when its core goes on.
            _ => {}
        }
        Ok(())
    }

    /// Each core keeps its own ways out.
    fn set_slots(&mut self, slots: &Slots) {
        let all = (0..).step_by(8).zip(slots);
        for (offset, &value) in all.filter(|(at, _)| !(slot::ON_TICK..=slot::ON_MISS).contains(at))
        {
            self.space.platform.set_slot(offset, value);
        }
    }

    /// Moves every thread out of rewritten code, so that any of it can be dropped.
    pub fn leave_code(&mut self) -> Result<()> {
        self.space.platform.halt_others();
        (0..self.threads.list.len()).try_for_each(|index| self.original_address(index).map(drop))
    }

    /// Drops what was translated from `range`, which is about to change.
    pub fn forget_code(&mut self, range: &Range<u64>) -> Result<()> {
        if self.code.covers(range) {
            self.leave_code()?;
            self.code.forget(self.space, range)?;
        }
        Ok(())
    }
}

fn lost(at: u32) -> Error {
    Error::failed(format!(
        "stopped: the program ran {at:#x}, which stands for none of its instructions"
    ))
}
