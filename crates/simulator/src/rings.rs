//! Telling execution in ring 3 from that in the others, as the RMP does and QEMU's nested tables cannot.
//!
//! A level has two sets of tables, its [`View`]s, and a CPU changes between them at an exit. On the
//! way out that is the fault of ring 3's first fetch. The way in might lead to a page that ring 3 may
//! execute, so each one is shut while it runs: exceptions are intercepted, as interrupts always are, and the
//! [`Entries`] lead to exceptions.

use core::mem::replace;

use snp::{
    rights::{EXECUTE_SUPERVISOR, EXECUTE_USER},
    save_area::SaveArea,
};

use crate::{
    board::Ram,
    cpu::Exit,
    exception::Exception,
    memory::Memory,
    stop::{Result, Stop, ensure},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    /// Also ring 3's, as long as no page tells the two apart.
    Supervisor,
    User,
}

impl View {
    pub fn of_ring(ring: u8) -> Self {
        if ring == 3 {
            Self::User
        } else {
            Self::Supervisor
        }
    }

    /// That of the pages which it lets a CPU execute.
    pub fn right(self) -> u8 {
        [EXECUTE_SUPERVISOR, EXECUTE_USER][self as usize]
    }
}

/// No address is less canonical, so a fetch there raises #GP.
const NOWHERE: [u64; 2] = [1 << 63, 1 << 63 | 1];

/// What the instructions that leave ring 3 depend on. Ring 3 can neither read nor change it.
pub struct Entries {
    targets: [u64; 2],
    sysenter_cs: u64,
    task_limit: u32,
}

impl Entries {
    /// `syscall` then ends in #GP, and a gate finds no stack in the TSS, which raises #TS. `sysenter`
    /// only faults, as in the long mode of AMD's CPUs.
    pub fn shut(area: &mut SaveArea) -> Self {
        let shut = Self {
            targets: NOWHERE,
            sysenter_cs: 0,
            task_limit: 0,
        };
        shut.exchange(area)
    }

    /// Says whether the CPU has just made a system call, which then goes on at its target.
    pub fn open(self, area: &mut SaveArea) -> bool {
        let taken = (NOWHERE.iter()).position(|&rip| area.cpl != 3 && area.rip == rip);
        area.rip = taken.map_or(area.rip, |index| self.targets[index]);
        self.exchange(area);
        taken.is_some()
    }

    fn exchange(self, area: &mut SaveArea) -> Self {
        let [lstar, cstar] = self.targets;
        Self {
            targets: [
                replace(&mut area.lstar, lstar),
                replace(&mut area.cstar, cstar),
            ],
            sysenter_cs: replace(&mut area.sysenter_cs, self.sysenter_cs),
            task_limit: replace(&mut area.tr.limit, self.task_limit),
        }
    }
}

/// For the #TS of shut [`Entries`]. QEMU delivers the interrupt of an `int` again, as from its end.
pub(crate) fn pass_gate(
    memory: &Memory<impl Ram>,
    area: &mut SaveArea,
    exit: Exit,
) -> Result<Option<Exception>> {
    let call = Stop::NotModelled("a call gate out of ring 3, as at", area.rip);
    ensure(exit.is_during_event, call)?;
    let start = area.cs.base.wrapping_add(area.rip);
    for offset in 0..15 {
        area.rip += match memory.fetch(area, start.wrapping_add(offset)) {
            Ok(0xcc_u8 | 0xce) => offset + 1,
            Ok(0xcd) => offset + 2,
            Ok(_) => continue,
            Err(_) => break,
        };
        return Ok(None);
    }
    // Another CPU has taken the instruction away.
    area.cr2 = start;
    Ok(Some(Exception::PageFault))
}
