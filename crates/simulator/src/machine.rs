//! The processor: what becomes of each exit from QEMU's SVM.
//!
//! Most are the simulator's own traps, which hardware would not take. Only an *automatic* exit
//! reaches the host there, and only that leaves a mark in the save area.

use core::mem::take;

use snp::{
    cpuid::XSAVE,
    ghcb::{self, code},
    rights,
    save_area::{
        STATUS, SaveArea, efer,
        feature::{RESTRICTED_INJECTION, SECURE_TSC, SNP_ACTIVE},
    },
};
use zerocopy::TryFromBytes;

use crate::{
    apic::Apic,
    board::{Alias, Devices, Ram},
    conduct::Conduct,
    cpu::{Cpu, Exit, INVALID_STATE, Order},
    cpuid,
    exception::{Exception, inject, post, raise_vc},
    firmware::{CLOCK, Firmware},
    host::Host,
    hostile::Hostile,
    instructions::{self, VMGEXIT},
    layout::{LARGE_PAGE, MOST_CPUS, PAGE, PRIVATE},
    memory::{Memory, split},
    rings::{self, View},
    rmp::{Entry, State},
    stop::{Result, Stop, ensure},
};

/// What a CPU does next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Resume(Option<Exception>),
    /// Its save area is a new one, and all of it must be loaded.
    Start,
    /// It goes on from another level's save area.
    Switch,
    /// It waits for an NMI, and then asks for [`Machine::orders`].
    Hold,
}

pub struct Machine<'rmp, R, D> {
    memory: Memory<'rmp, R>,
    devices: D,
    firmware: Firmware,
    hostile: Hostile,
    cpus: [Cpu; MOST_CPUS],
    count: usize,
    features: u64,
    switches: Option<u64>,
}

impl<'rmp, R: Ram, D: Devices> Machine<'rmp, R, D> {
    /// Gives the first of `count` CPUs its state. `rmp` starts as [`Entry::FIRST`] throughout.
    pub fn launch(
        ram: R,
        mut devices: D,
        rmp: &'rmp mut [Entry],
        count: usize,
        launch: &[u8],
    ) -> Result<(Self, SaveArea)> {
        let mut memory = Memory::new(ram, rmp, devices.random());
        let (conduct, launch) =
            Conduct::try_read_from_prefix(launch).map_err(|_| Stop::BadLaunch("names no host"))?;
        memory.splits_always = conduct == Conduct::SplitExecution;
        let (firmware, first) =
            Firmware::launch(launch, count, conduct, &mut memory, &mut devices)?;
        check_state(&first, 0, first.features)?;
        let mut cpus = [Cpu::default(); _];
        cpus[0].vmpl = Some(0);
        let machine = Self {
            memory,
            devices,
            firmware,
            hostile: Hostile::new(conduct),
            cpus,
            count,
            features: first.features,
            switches: None,
        };
        Ok((machine, first))
    }

    pub fn ram(&mut self) -> &mut R {
        &mut self.memory.ram
    }

    /// Whether the host keeps [`HOSTS_VECTOR`](crate::layout::HOSTS_VECTOR) from the guest.
    pub fn interrupts_itself(&self) -> bool {
        matches!(
            self.hostile.conduct,
            Conduct::Interrupt | Conduct::InjectHvOften
        )
    }

    /// Whether interrupts reach the guest only by [`Self::post`].
    pub fn restricts_injection(&self) -> bool {
        self.features & RESTRICTED_INJECTION != 0
    }

    /// VMPL0's own, if this CPU is there and the guest has lower levels.
    pub fn apic(&mut self, index: usize) -> Option<&mut Apic> {
        let cpu = &mut self.cpus[index];
        (self.switches.is_some() && cpu.vmpl == Some(0)).then_some(&mut cpu.apic)
    }

    /// False if the CPU cannot take this interrupt yet.
    pub fn post(&mut self, index: usize, area: &mut SaveArea, vector: u8) -> Result<bool> {
        let inbox = self.cpus[index].inbox;
        inbox.map_or(Ok(false), |inbox| {
            post(&mut self.memory, area, inbox, vector)
        })
    }

    /// What is added to the time stamp of a CPU with this save area.
    pub fn clock_offset(&self, area: &SaveArea) -> u64 {
        match self.features & SECURE_TSC {
            0 => self.hostile.clock_offset,
            _ => area.clock.offset,
        }
    }

    /// A vector that the host wants delivered when the guest next has interrupts on.
    pub fn take_pending(&mut self) -> Option<u8> {
        self.hostile.pending.take()
    }

    /// A CPU has taken an NMI, which is the host's or else the guest's.
    pub fn note_nmi(&mut self, index: usize) {
        let cpu = &mut self.cpus[index];
        cpu.has_nmi |= !take(&mut cpu.is_woken);
    }

    /// Obeys the host, if it has an order for this CPU.
    pub fn orders(&mut self, index: usize, area: &mut SaveArea) -> Result<Option<Next>> {
        let cpu = &mut self.cpus[index];
        let vmpl = match cpu.order.take() {
            None => return Ok(None),
            Some(Order::Hold) => {
                (cpu.level().save_area, cpu.vmpl) = (None, None);
                return Ok(Some(Next::Hold));
            }
            Some(Order::Run(vmpl)) => vmpl,
        };
        let level = &mut cpu.levels[vmpl];
        let new = level.next_save_area.take();
        level.save_area = new.or(level.save_area);
        cpu.vmpl = level.save_area.map(|_| vmpl);
        let Some(save_area) = level.save_area else {
            return Ok(Some(Next::Hold));
        };
        let is_placed = save_area % PAGE == 0 && save_area % LARGE_PAGE != 0;
        ensure(
            is_placed,
            Stop::BadSaveArea("is misaligned, or starts a large page"),
        )?;
        check_page(&self.memory, save_area)?;
        *area = self.memory.read(Alias::Private, save_area)?;
        check_state(area, vmpl, self.features)?;
        if new.is_none() {
            return Ok(Some(Next::Switch));
        }
        (cpu.has_nmi, cpu.is_in_nmi) = (false, false);
        Ok(Some(Next::Start))
    }

    pub fn exit(&mut self, index: usize, area: &mut SaveArea, exit: Exit) -> Result<Next> {
        // Once the host has replaced a save area, the guest may use its page for something else.
        if let Some(next) = self.orders(index, area)? {
            return Ok(next);
        }
        let exception = self.handle(index, area, exit)?;
        if let Some(next) = self.orders(index, area)? {
            return Ok(next);
        }
        let is_free = exception.is_none() && !exit.is_during_event && self.apic(index).is_none();
        let cpu = &mut self.cpus[index];
        if cpu.has_nmi && !cpu.is_in_nmi && is_free {
            (cpu.has_nmi, cpu.is_in_nmi) = (false, true);
            return Ok(Next::Resume(Some(Exception::Nmi)));
        }
        Ok(Next::Resume(exception))
    }

    fn handle(
        &mut self,
        index: usize,
        area: &mut SaveArea,
        exit: Exit,
    ) -> Result<Option<Exception>> {
        let is_write = exit.information[0] != 0;
        match (exit.code, area.rcx as u32) {
            // By the count of instructions, an emulated Linux has its timer far too often. So the
            // interrupt that a host would take for it leaves no mark.
            (code::INTERRUPT, _) if self.apic(index).is_some() => {}
            (code::INTERRUPT | code::NMI, _) => {
                self.leave_mark(index, area, exit.code, 0)?;
                if self.hostile.conduct == Conduct::InjectHvOften && !exit.is_during_event {
                    self.post(index, area, 0)?;
                }
            }
            (code::VMMCALL, _) if instructions::at_rip(&self.memory, area) == Some(VMGEXIT) => {
                area.rip += VMGEXIT.len() as u64;
                self.leave_mark(index, area, code::VMGEXIT, area.rip)?;
                self.hostile.before_request(&self.memory)?;
                let mut host = Host {
                    memory: &mut self.memory,
                    devices: &mut self.devices,
                    firmware: &mut self.firmware,
                    hostile: &mut self.hostile,
                    cpus: &mut self.cpus[..self.count],
                    caller: index,
                    features: self.features,
                    switches: &mut self.switches,
                };
                host.serve()?;
                if let Some(event) = self.hostile.after_request() {
                    inject(&mut self.memory, area, event)?;
                }
            }
            // The instruction runs again, unless an event comes first.
            _ if self.hostile.is_cue(&self.memory, area, exit.code) => {
                self.leave_mark(index, area, code::INTERRUPT, 0)?;
                let inbox = self.cpus[index].inbox;
                (self.hostile).strike(&mut self.memory, &mut self.devices, area, inbox)?;
            }
            (code::INVALID_OPCODE, _) => {
                let (memory, cpus) = (&mut self.memory, &mut self.cpus[..self.count]);
                return instructions::execute(memory, &mut self.devices, cpus, index, area);
            }
            (code::INVALID_TASK, _) => return rings::pass_gate(&self.memory, area, exit),
            (code::MSR, ghcb::MSR) if is_write => {
                self.cpus[index].level().ghcb_msr = area.rdx << 32 | area.rax & 0xffff_ffff;
                area.rip += 2;
                // Each trap has QEMU empty its TLB, so this one also serves the next instruction.
                if instructions::at_rip(&self.memory, area) == Some(VMGEXIT) {
                    let code = code::VMMCALL;
                    return self.handle(index, area, Exit { code, ..exit });
                }
            }
            (code::MSR, ghcb::MSR) => finish_rdmsr(area, self.cpus[index].level().ghcb_msr),
            (code::MSR, STATUS) if is_write => return Ok(Some(Exception::GeneralProtection)),
            (code::MSR, STATUS) => finish_rdmsr(area, area.features << 2 | 0b11),
            // Linux's handler takes this leaf for a false one unless there is XSAVEC or XSAVES,
            // and QEMU has neither.
            (code::CPUID, 1) if area.rax as u32 == XSAVE => {
                let answer = cpuid::answer(&self.devices, XSAVE, 1);
                [area.rax, area.rbx, area.rcx, area.rdx] = answer.map(u64::from);
                area.rip += 2;
            }
            (code::CPUID | code::PORT | code::MSR | code::VMMCALL, _) => {
                raise_vc(&mut self.memory, area, exit.code)?;
            }
            (code::VMRUN..=code::SKINIT, _) => return Ok(Some(Exception::InvalidOpcode)),
            (code::NESTED_FAULT, _) => self.fault(index, area, exit)?,
            (code::SHUTDOWN, _) => return Err(Stop::Shutdown),
            (INVALID_STATE, _) => return Err(Stop::BadSaveArea("fails VMRUN's checks")),
            (other, _) => return Err(Stop::NotModelled("the exit", other)),
        }
        Ok(None)
    }

    fn leave_mark(&mut self, index: usize, area: &mut SaveArea, code: u64, next: u64) -> Result {
        (area.exit_code, area.exit_information, area.next_rip) = (code, [0; 2], next);
        let Some(page) = self.cpus[index].level().save_area else {
            return Ok(());
        };
        check_page(&self.memory, page)?;
        self.memory.write(Alias::Private, page, area)
    }

    fn fault(&mut self, index: usize, area: &mut SaveArea, exit: Exit) -> Result {
        let [how, address] = exit.information;
        let (alias, address) = split(address - address % PAGE);
        if alias == Alias::Private && self.hostile.lend(&mut self.memory.ram, area, address) {
            return self.leave_mark(index, area, code::NESTED_FAULT, 0);
        }
        let is_cpus_own = how & (Exit::TABLE_WALK | Exit::FETCH) != 0;
        // The processor makes these private, whatever the C-bit says.
        let meant = if is_cpus_own || !area.is_paging() {
            Alias::Private
        } else {
            alias
        };
        let right = match how {
            _ if exit.is_fetch() => View::of_ring(area.cpl).right(),
            _ if how & Exit::WRITE != 0 => rights::WRITE,
            _ => rights::READ,
        };
        let checked = self.memory.check(meant, address, 1);
        if checked.is_ok() {
            self.memory.permit(area, address, right)?;
            // The nested tables cannot give another right without this one.
            self.memory.permit(area, address, rights::READ)?;
            if exit.is_fetch() {
                self.memory.bring_into_view(address, right)?;
            }
        }
        let code = match checked {
            // Another CPU has just mapped it, or this one has just begun to page.
            Ok(()) if meant == alias || !area.is_paging() => return Ok(()),
            Ok(()) if area.is_long_mode() && area.cr3 & !(PAGE - 1) == address => {
                area.cr3 |= PRIVATE;
                return Ok(());
            }
            Ok(()) => {
                let what = "a table or code that is mapped without the C-bit, as at";
                return Err(Stop::NotModelled(what, address));
            }
            Err(Stop::NotShared(_)) if how & Exit::WRITE == 0 => {
                let bytes = self.memory.scrambled(address);
                self.memory.ram.show(address, &bytes);
                return Ok(());
            }
            Err(Stop::Misplaced(_)) if self.hostile.conduct == Conduct::AliasNewPage => {
                self.memory.reassign(address)?;
                return self.leave_mark(index, area, code::NESTED_FAULT, 0);
            }
            Err(stop) if exit.is_during_event => return Err(stop),
            Err(Stop::NoMemory(_)) if meant == Alias::Shared => code::NESTED_FAULT,
            Err(Stop::NotValidated(_)) => code::NOT_VALIDATED,
            Err(stop) => return Err(stop),
        };
        raise_vc(&mut self.memory, area, code)
    }
}

fn finish_rdmsr(area: &mut SaveArea, value: u64) {
    (area.rax, area.rdx) = (value & 0xffff_ffff, value >> 32);
    area.rip += 2;
}

fn check_page(memory: &Memory<impl Ram>, address: u64) -> Result {
    let entry = memory.entry(address)?;
    let is_marked = entry.is_save_area && entry.state == State::Validated;
    ensure(
        is_marked,
        Stop::BadSaveArea("is not marked as one in the RMP"),
    )
}

/// `features` are the launch's.
fn check_state(area: &SaveArea, vmpl: usize, features: u64) -> Result {
    let scale = area.clock.scale;
    ensure(
        area.features == features,
        Stop::BadSaveArea("has other features than the launch"),
    )?;
    let is_unscaled = features & SECURE_TSC == 0 || scale == CLOCK.scale;
    ensure(
        is_unscaled,
        Stop::NotModelled("a time stamp with the scale", scale),
    )?;
    ensure(
        area.efer & efer::SVM != 0,
        Stop::BadSaveArea("lacks EFER.SVME"),
    )?;
    ensure(area.xcr0 & 1 != 0, Stop::BadSaveArea("lacks x87 in XCR0"))?;
    ensure(
        usize::from(area.vmpl) == vmpl,
        Stop::BadSaveArea("is of another VMPL than the host was told"),
    )?;
    ensure(
        features & !(RESTRICTED_INJECTION | SECURE_TSC) == SNP_ACTIVE,
        Stop::NotModelled("the set of SEV features", features),
    )
}
