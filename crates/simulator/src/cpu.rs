//! What is kept of each CPU besides its registers.

use snp::ghcb::code;

use crate::{apic::Apic, board::Devices, layout::LEVELS};

/// The code of the exit with which VMRUN fails. QEMU's has 32 bits.
pub const INVALID_STATE: u64 = u32::MAX as u64;

#[derive(Clone, Copy, Debug, Default)]
pub struct Exit {
    pub code: u64,
    /// For an interrupt the first is its vector, or zero if an NMI has come before it.
    pub information: [u64; 2],
    /// It came while an exception or an interrupt was being delivered.
    pub is_during_event: bool,
    /// The instruction before it has held interrupts back for one more.
    pub is_in_shadow: bool,
}

impl Exit {
    /// Bits of a nested fault's first word.
    pub(crate) const WRITE: u64 = 1 << 1;
    pub(crate) const FETCH: u64 = 1 << 4;
    pub(crate) const TABLE_WALK: u64 = 1 << 33;

    /// Whether it is a nested fault at an instruction's own page.
    pub fn is_fetch(&self) -> bool {
        let how = self.information[0] & (Self::FETCH | Self::TABLE_WALK);
        self.code == code::NESTED_FAULT && how == Self::FETCH
    }
}

/// What the host has a CPU do, at the wish of this or another one.
#[derive(Clone, Copy)]
pub(crate) enum Order {
    /// At this level.
    Run(usize),
    Hold,
}

/// What a CPU has for each VMPL.
#[derive(Clone, Copy, Default)]
pub(crate) struct Level {
    /// The page that it runs from. The guest does not see the one that it was launched with.
    pub save_area: Option<u64>,
    /// The one that it will start anew from.
    pub next_save_area: Option<u64>,
    pub ghcb_msr: u64,
    pub registered_ghcb: Option<u64>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Cpu {
    pub levels: [Level; LEVELS],
    /// The level that it runs, or `None` while it is held.
    pub vmpl: Option<usize>,
    pub apic: Apic,
    pub inbox: Option<u64>,
    pub order: Option<Order>,
    /// The host has sent it an NMI, which is not for the guest.
    pub is_woken: bool,
    pub has_nmi: bool,
    /// Until the guest says that its handler is done.
    pub is_in_nmi: bool,
}

impl Cpu {
    pub fn level(&mut self) -> &mut Level {
        &mut self.levels[self.vmpl.unwrap_or(0)]
    }

    /// Whether it runs VMPL0, and has a lower level that waits for that.
    pub fn is_above(&self, has_levels: bool) -> bool {
        has_levels && self.vmpl == Some(0)
    }

    pub fn runs_from(&self, page: u64) -> bool {
        (self.vmpl).is_some_and(|vmpl| self.levels[vmpl].save_area == Some(page))
    }

    /// Makes it exit, which empties its TLB. A second NMI would pass for the guest's.
    pub fn wake(&mut self, index: usize, devices: &mut impl Devices) {
        if !core::mem::replace(&mut self.is_woken, true) {
            devices.wake(index);
        }
    }
}
