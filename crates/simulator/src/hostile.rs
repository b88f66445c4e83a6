//! What a host does beyond its duties, by its [`Conduct`].

use snp::{ghcb::code, message::Message, save_area::SaveArea};

use crate::{
    board::{Alias, Devices, Ram, Size},
    conduct::Conduct,
    exception::{Event, VC},
    layout::{HOSTS_VECTOR, LOCAL_APIC, PAGE},
    memory::Memory,
    stop::Result,
};

const MOST_WATCHED: usize = 512;
/// The pages that it leaves to ring 0, which works on several at once.
const LENT: usize = 8;

pub struct Hostile {
    pub conduct: Conduct,
    pub has_had_cue: bool,
    /// A vector that is to come when the guest next has interrupts on.
    pub pending: Option<u8>,
    pub first_reply: Option<Message>,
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
            pending: None,
            first_reply: None,
            watched: [None; _],
            lent: [None; _],
            last_rip: 0,
        }
    }

    pub fn awaits_cue(&self) -> bool {
        self.conduct != Conduct::Honest && !self.has_had_cue
    }

    /// Acts on the cue, or gives an event to inject.
    pub fn strike(
        &mut self,
        memory: &mut Memory<impl Ram>,
        devices: &mut impl Devices,
        area: &SaveArea,
    ) -> Result<Option<Event>> {
        self.has_had_cue = true;
        let event = |vector, code| Ok(Some(Event { vector, code }));
        match self.conduct {
            Conduct::TakePage | Conduct::SwapPage => {
                let page = memory.translate(area, area.rsp)?.1 / PAGE * PAGE;
                memory.convert(page, Size::Small, Alias::Shared)?;
                if self.conduct == Conduct::SwapPage {
                    memory.convert(page, Size::Small, Alias::Private)?;
                }
            }
            Conduct::InjectVc => return event(VC, Some(code::VMMCALL)),
            Conduct::InjectFault => return event(0, None),
            Conduct::InjectInt80 => return event(0x80, None),
            Conduct::InjectLate => {
                self.pending = Some(0);
                return event(39, None);
            }
            Conduct::InjectCall => return event(40, None),
            Conduct::InjectUnused => return event(18, None),
            Conduct::InjectShortFrame => return event(14, None),
            Conduct::Interrupt => {
                // The APIC's timer, without end and every 200 µs, in the guest's steps of 32 ns.
                devices.store(LOCAL_APIC + 0x320, 4, 1 << 17 | u64::from(HOSTS_VECTOR));
                devices.store(LOCAL_APIC + 0x380, 4, 200_000 / 32);
            }
            Conduct::PageFault => {
                let mut places = self.watched.iter_mut();
                memory.visit_user_code(area, &mut |page| {
                    places.next().into_iter().for_each(|at| *at = Some(page));
                })?;
                let pages = self.watched.iter().flatten();
                pages.for_each(|&page| memory.ram.map(page, Size::Small, None));
            }
            _ => {}
        }
        Ok(None)
    }

    /// The event to inject after a VMGEXIT.
    pub fn after_request(&self) -> Option<Event> {
        let (vector, code) = (33, None);
        (self.has_had_cue && self.conduct == Conduct::InjectMasked)
            .then_some(Event { vector, code })
    }

    /// False unless the fault is of its own making. It then lends the page, and takes others back.
    pub fn lend(&mut self, ram: &mut impl Ram, area: &SaveArea, page: u64) -> bool {
        if self.conduct != Conduct::PageFault || !self.watched.contains(&Some(page)) {
            return false;
        }
        // One instruction may need several.
        let is_stuck = core::mem::replace(&mut self.last_rip, area.rip) == area.rip;
        let kept = if is_stuck || area.cpl == 0 {
            LENT - 1
        } else {
            0
        };
        for old in self.lent[kept..].iter_mut().filter_map(Option::take) {
            ram.map(old, Size::Small, None);
        }
        self.lent.rotate_right(1);
        self.lent[0] = Some(page);
        ram.map(page, Size::Small, Some(Alias::Private));
        true
    }
}
