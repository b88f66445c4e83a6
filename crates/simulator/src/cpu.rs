//! What is kept of each CPU besides its registers.

/// The code of the exit with which VMRUN fails. QEMU's has 32 bits.
pub const INVALID_STATE: u64 = u32::MAX as u64;

#[derive(Clone, Copy, Debug, Default)]
pub struct Exit {
    pub code: u64,
    pub information: [u64; 2],
    /// It came while an exception or an interrupt was being delivered.
    pub is_during_event: bool,
}

/// What the host has a CPU do, at the wish of this or another one.
#[derive(Clone, Copy)]
pub(crate) enum Order {
    Run { save_area: u64 },
    Hold,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Cpu {
    /// The page that it runs from. The guest does not see the one that it was launched with.
    pub save_area: Option<u64>,
    pub ghcb_msr: u64,
    pub registered_ghcb: Option<u64>,
    pub inbox: Option<u64>,
    pub order: Option<Order>,
    /// The host has sent it an NMI, which is not for the guest.
    pub is_woken: bool,
    pub has_nmi: bool,
    /// Until the guest says that its handler is done.
    pub is_in_nmi: bool,
}
