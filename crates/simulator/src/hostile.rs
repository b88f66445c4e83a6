//! What a host does beyond its duties, by its [`Conduct`].

use snp::{ghcb::code, inbox::HV, message::Message, save_area::SaveArea};

use crate::{
    apic::{self, TICK},
    board::{Alias, Devices, Ram, Size},
    conduct::{Conduct, SECRET},
    cpu::{Cpu, Order},
    exception::{Event, VC, inject, post},
    layout::{LARGE_PAGE, PAGE},
    memory::Memory,
    rmp::{Entry, State},
    stop::{Result, Stop, ensure},
};

/// In nanoseconds.
const OFTEN: u64 = 200_000;
/// Too seldom to spend a budget.
const SELDOM: u64 = 20_000_000;
const MOST_WATCHED: usize = 512;
/// The most pages that it leaves to one instruction.
const LENT: usize = 8;

pub struct Hostile {
    pub conduct: Conduct,
    has_had_cue: bool,
    /// The nanoseconds between its interrupts, while VMPL0 runs above other levels.
    pub tick: u64,
    /// To run the wrong level, so far.
    chances: u64,
    pub first_reply: Option<Message>,
    /// What it adds to the time stamp, where that is its to say.
    pub clock_offset: u64,
    /// The page of the program's stack at the cue.
    stack: Option<u64>,
    watched: [Option<u64>; MOST_WATCHED],
    /// Those of them that the guest has now, the latest first.
    lent: [Option<u64>; LENT],
    last_rip: u64,
}

impl Hostile {
    pub fn new(conduct: Conduct) -> Self {
        Self {
            conduct,
            has_had_cue: false,
            tick: TICK,
            chances: 0,
            first_reply: None,
            clock_offset: 0,
            stack: None,
            watched: [None; _],
            lent: [None; _],
            last_rip: 0,
        }
    }

    pub fn is_cue(&self, memory: &Memory<impl Ram>, area: &SaveArea, exit: u64) -> bool {
        let is_after = |byte: u8| {
            exit == code::INVALID_OPCODE && memory.fetch(area, area.rip.wrapping_sub(1)) == Ok(byte)
        };
        match self.conduct {
            _ if area.cpl != 3 || area.vmpl != 0 || self.has_had_cue => false,
            Conduct::Honest => false,
            Conduct::InjectBreakpoint => is_after(0xcc),
            Conduct::InjectDebug => is_after(0xf1),
            _ => exit == code::CPUID,
        }
    }

    pub fn has_struck(&self, conduct: Conduct) -> bool {
        self.has_had_cue && self.conduct == conduct
    }

    /// At each chance to run another level than the guest wants.
    pub fn mistakes_level(&mut self) -> bool {
        self.chances += 1;
        self.has_struck(Conduct::WrongLevel) && self.chances.is_multiple_of(3)
    }

    /// Acts on the cue.
    pub fn strike(
        &mut self,
        memory: &mut Memory<impl Ram>,
        devices: &mut impl Devices,
        area: &mut SaveArea,
        cpu: &mut Cpu,
        is_above: bool,
    ) -> Result {
        let page_of = |address| {
            memory
                .translate(area, address)
                .map(|(_, at)| at / PAGE * PAGE)
        };
        let (stack, code_page) = (page_of(area.rsp)?, page_of(area.rip)?);
        (self.has_had_cue, self.stack) = (true, Some(stack));
        let mut raise = |vector, code| inject(memory, area, Event { vector, code });
        match self.conduct {
            Conduct::WriteMemory => {
                for page in self.targets() {
                    // The host faults where the RMP refuses it, and the guest knows nothing of that.
                    _ = memory.write(Alias::Shared, page, &[0xff_u8; PAGE as usize]);
                }
            }
            Conduct::TakePage => memory.convert(stack, Size::Small, Alias::Shared)?,
            Conduct::SwapPage => {
                memory.convert(stack, Size::Small, Alias::Shared)?;
                memory.convert(stack, Size::Small, Alias::Private)?;
            }
            Conduct::AliasPage => memory.redirect(stack, code_page),
            Conduct::InjectVc => raise(VC, Some(code::VMMCALL))?,
            Conduct::InjectFault => raise(0, None)?,
            Conduct::InjectInt80 => raise(0x80, None)?,
            Conduct::InjectBreakpoint => raise(3, None)?,
            Conduct::InjectDebug => raise(1, None)?,
            Conduct::InjectLate => {
                cpu.apic.waiting.insert(0);
                raise(39, None)?;
            }
            Conduct::InjectCall => raise(40, None)?,
            Conduct::InjectUnused => raise(18, None)?,
            Conduct::InjectShortFrame => raise(14, None)?,
            Conduct::InjectHvTwice => (0..2).try_for_each(|_| raise(HV, None))?,
            Conduct::InjectHvInt80 => {
                if let Some(inbox) = cpu.inbox {
                    post(memory, area, inbox, 0x80)?;
                }
            }
            Conduct::InjectHvOften => apic::interrupt_every(devices, 1_000_000),
            Conduct::MoveClock => self.clock_offset = 1 << 60,
            Conduct::Interrupt if is_above => self.tick = OFTEN,
            Conduct::Interrupt => apic::interrupt_every(devices, OFTEN),
            Conduct::SwapSaveArea if is_above => cpu.order = Some(Order::Run(1)),
            Conduct::EditSaveArea => {
                if let Some(page) = cpu.level().save_area {
                    memory.convert(page, Size::Small, Alias::Shared)?;
                    memory.write(Alias::Shared, page, &SaveArea::unpaged(0))?;
                    memory.convert(page, Size::Small, Alias::Private)?;
                }
            }
            Conduct::PageFault => {
                if !is_above {
                    apic::interrupt_every(devices, SELDOM);
                }
                self.follow(memory, area)?;
            }
            _ => {}
        }
        Ok(())
    }

    /// Takes away ring 3's frames of code. It must find them again whenever the guest has moved them.
    pub fn follow(&mut self, memory: &mut Memory<impl Ram>, area: &SaveArea) -> Result {
        if !self.has_struck(Conduct::PageFault) || area.cpl != 3 || area.vmpl != 0 {
            return Ok(());
        }
        let running = memory.translate(area, area.rip);
        if running.is_ok_and(|(_, at)| self.watched.contains(&Some(at / PAGE * PAGE))) {
            return Ok(());
        }
        for page in self.watched.iter_mut().filter_map(Option::take) {
            if memory.entry(page)?.state == State::Validated {
                grant(&mut memory.ram, page);
            }
        }
        self.lent = [None; _];
        let mut places = self.watched.iter_mut();
        memory.visit_user_code(area, &mut |page| {
            places.next().into_iter().for_each(|at| *at = Some(page));
        })?;
        let pages = self.watched.iter().flatten();
        pages.for_each(|&page| memory.ram.map(page, Size::Small, None));
        Ok(())
    }

    /// The program's stack, and the first large page, in which our kernel shares some.
    fn targets(&self) -> impl Iterator<Item = u64> + use<> {
        (0..LARGE_PAGE).step_by(PAGE as usize).chain(self.stack)
    }

    /// Comes before it serves a VMGEXIT.
    pub fn before_request(&self, memory: &Memory<impl Ram>) -> Result {
        if !self.has_struck(Conduct::ReadMemory) {
            return Ok(());
        }
        self.targets().try_for_each(|page| {
            let seen = match memory.read(Alias::Shared, page) {
                Ok(plain) => plain,
                Err(_) if Some(page) == self.stack => memory.scrambled(page),
                Err(_) => return Ok(()),
            };
            ensure(!seen.as_chunks().0.contains(&SECRET), Stop::Leaked(page))
        })
    }

    /// The RMPUPDATE that a guest has asked for.
    pub fn convert(
        &mut self,
        memory: &mut Memory<impl Ram>,
        address: u64,
        size: Size,
        alias: Alias,
    ) -> Result {
        match (self.conduct, size, alias) {
            (Conduct::KeepFrames, _, Alias::Shared) if address >= LARGE_PAGE => Ok(()),
            (Conduct::WithholdFrames, Size::Small, Alias::Private) => Ok(()),
            (Conduct::AliasNewPage, Size::Large, Alias::Private) if self.stack.is_some() => {
                memory.redirect(address, self.stack.take().unwrap_or_default());
                memory.reassign(address)
            }
            _ => memory.convert(address, size, alias),
        }
    }

    /// The event to inject after a VMGEXIT.
    pub fn after_request(&self) -> Option<Event> {
        self.has_struck(Conduct::InjectMasked)
            .then_some(Event::interrupt(33))
    }

    /// False unless the fault is of its own making. It then lends the page, and takes others back.
    pub fn lend(&mut self, ram: &mut impl Ram, area: &SaveArea, page: u64, is_fetch: bool) -> bool {
        let Some(place) = self.watched.iter_mut().find(|at| **at == Some(page)) else {
            return false;
        };
        // The frame may hold anything by now, and the guest must be able to go on.
        if area.cpl != 3 || !is_fetch {
            *place = None;
            grant(ram, page);
            return true;
        }
        // One instruction may need several.
        let is_stuck = core::mem::replace(&mut self.last_rip, area.rip) == area.rip;
        let kept = if is_stuck { LENT - 1 } else { 0 };
        for old in self.lent[kept..].iter_mut().filter_map(Option::take) {
            ram.map(old, Size::Small, None);
        }
        self.lent.rotate_right(1);
        self.lent[0] = Some(page);
        grant(ram, page);
        true
    }
}

fn grant(ram: &mut impl Ram, page: u64) {
    let entry = Entry::new(State::Validated, Size::Small);
    ram.map(page, Size::Small, entry.mapping(page));
}
