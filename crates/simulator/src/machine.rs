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
    apic::{self, HOSTS_VECTOR, WINDOW},
    board::{Alias, Devices, Ram},
    conduct::Conduct,
    cpu::{Cpu, Exit, INVALID_STATE, Order},
    cpuid,
    exception::{Event, Exception, inject, post, raise_vc, trap},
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

    fn is_above(&self, index: usize) -> bool {
        self.cpus[index].is_above(self.switches.is_some())
    }

    /// False if the CPU cannot take this interrupt yet.
    fn post(&mut self, index: usize, area: &mut SaveArea, vector: u8) -> Result<bool> {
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

    /// Whether the host has sent this CPU an NMI that is not yet noted.
    pub fn is_woken(&self, index: usize) -> bool {
        self.cpus[index].is_woken
    }

    /// A CPU has taken an NMI, which is the host's or else the guest's.
    pub fn note_nmi(&mut self, index: usize) {
        let cpu = &mut self.cpus[index];
        cpu.has_nmi |= !take(&mut cpu.is_woken);
    }

    /// Obeys the host, if it has an order for this CPU.
    pub fn orders(&mut self, index: usize, area: &mut SaveArea) -> Result<Option<Next>> {
        let Some(order) = self.cpus[index].order.take() else {
            return Ok(None);
        };
        let next = self.obey(index, area, order)?;
        match self.is_above(index) {
            true => self.cpus[index].apic.ascend(&mut self.devices),
            false => self.cpus[index].apic.descend(&mut self.devices),
        }
        self.await_window(index);
        Ok(Some(next))
    }

    fn obey(&mut self, index: usize, area: &mut SaveArea, order: Order) -> Result<Next> {
        let cpu = &mut self.cpus[index];
        let vmpl = match order {
            Order::Hold => {
                (cpu.level().save_area, cpu.vmpl) = (None, None);
                return Ok(Next::Hold);
            }
            Order::Run(vmpl) => vmpl,
        };
        let level = &mut cpu.levels[vmpl];
        let new = level.next_save_area.take();
        level.save_area = new.or(level.save_area);
        cpu.vmpl = level.save_area.map(|_| vmpl);
        let Some(save_area) = level.save_area else {
            return Ok(Next::Hold);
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
            return Ok(Next::Switch);
        }
        (cpu.has_nmi, cpu.is_in_nmi) = (false, false);
        Ok(Next::Start)
    }

    pub fn exit(&mut self, index: usize, area: &mut SaveArea, exit: Exit) -> Result<Next> {
        // Once the host has replaced a save area, the guest may use its page for something else.
        if let Some(next) = self.orders(index, area)? {
            if exit.code == code::INTERRUPT && exit.information[0] != 0 {
                apic::end_interrupt(&mut self.devices);
            }
            return Ok(next);
        }
        let exception = self.handle(index, area, exit)?;
        if let Some(next) = self.orders(index, area)? {
            return Ok(next);
        }
        let is_between = exception.is_none() && !exit.is_during_event;
        if is_between {
            self.deliver(index, area, exit)?;
        }
        self.await_window(index);
        let is_free = is_between && !self.is_above(index);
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
            (code::INTERRUPT, _) => self.take_interrupt(index, area, exit.information[0] as u8)?,
            (code::NMI, _) => {
                instructions::keep_shadow(&self.memory, area, exit);
                // Else it is INVLPGB's, for which hardware takes no exit.
                if self.cpus[index].has_nmi || !self.cpus[index].apic.waiting.is_empty() {
                    self.leave_mark(index, area, code::NMI, 0)?;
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
            (code::SOFTWARE_INTERRUPT, _) => trap(&mut self.memory, area)?,
            // The instruction runs again, unless an event comes first.
            _ if self.hostile.is_cue(&self.memory, area, exit.code) => {
                self.leave_mark(index, area, code::INTERRUPT, 0)?;
                let (is_above, cpu) = (self.is_above(index), &mut self.cpus[index]);
                (self.hostile).strike(&mut self.memory, &mut self.devices, area, cpu, is_above)?;
                let page = cpu.level().save_area;
                page.map_or(Ok(()), |page| check_page(&self.memory, page))?;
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

    /// The host has taken it from the machine's APIC. Unless injection is restricted, that is at an
    /// instruction at which the guest can take one.
    fn take_interrupt(&mut self, index: usize, area: &mut SaveArea, vector: u8) -> Result {
        let (is_above, hostile) = (self.is_above(index), &mut self.hostile);
        let own = &mut self.cpus[index].apic;
        let mut is_delivered = false;
        let is_real = match vector {
            0 => true,
            WINDOW | HOSTS_VECTOR => {
                apic::end_interrupt(&mut self.devices);
                vector == HOSTS_VECTOR
            }
            _ if is_above => {
                is_delivered = hostile.has_struck(Conduct::MisrouteInterrupts);
                let is_due = own.defer(&mut self.devices, vector, hostile.tick);
                is_due || is_delivered || hostile.has_struck(Conduct::Interrupt)
            }
            _ if self.features & RESTRICTED_INJECTION != 0 => {
                own.waiting.insert(vector);
                true
            }
            _ => {
                is_delivered = true;
                true
            }
        };
        if is_real {
            self.leave_mark(index, area, code::INTERRUPT, 0)?;
        }
        self.hostile.follow(&mut self.memory, area)?;
        if is_delivered {
            inject(&mut self.memory, area, Event::interrupt(vector))?;
        }
        if self.hostile.conduct == Conduct::InjectHvOften {
            self.post(index, area, 0)?;
        }
        if area.vmpl != 0 && self.hostile.mistakes_level() {
            self.leave_mark(index, area, code::INTERRUPT, 0)?;
            self.cpus[index].order = Some(Order::Run(0));
        }
        Ok(())
    }

    /// Gives VMPL0 an interrupt that has waited, if it can take one.
    fn deliver(&mut self, index: usize, area: &mut SaveArea, exit: Exit) -> Result {
        let is_restricted = self.features & RESTRICTED_INJECTION != 0;
        let is_open = is_restricted || exit.code == code::INTERRUPT && area.takes_interrupts();
        if area.vmpl == 0
            && is_open
            && let Some(vector) = self.cpus[index].apic.waiting.pop()
        {
            if !is_restricted {
                inject(&mut self.memory, area, Event::interrupt(vector))?;
            } else if !self.post(index, area, vector)? {
                self.cpus[index].apic.waiting.insert(vector);
            }
        }
        Ok(())
    }

    fn await_window(&mut self, index: usize) {
        let cpu = &self.cpus[index];
        let is_free = self.features & RESTRICTED_INJECTION == 0;
        if !cpu.apic.waiting.is_empty() && cpu.vmpl == Some(0) && is_free {
            apic::interrupt_self(&mut self.devices, WINDOW);
        }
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
        let ram = &mut self.memory.ram;
        if alias == Alias::Private && self.hostile.lend(ram, area, address, exit.is_fetch()) {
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
