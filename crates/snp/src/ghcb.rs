//! How a guest asks its host for something, as in AMD's GHCB specification.

use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const VERSION: u64 = 2;
/// Those of the host that a guest needs: SEV-SNP, and AP creation.
pub const FEATURES: u64 = 0b11;
/// The host's feature that serves restricted injection.
pub const HAS_INBOXES: u64 = 1 << 2;
/// The one by which each CPU has a save area for each VMPL, and runs the one that the guest names.
pub const HAS_LEVELS: u64 = 1 << 5;

/// It holds the address of the [`Ghcb`], or one of the [`short`] requests.
pub const MSR: u32 = 0xc001_0130;

/// The low 12 bits of a request in the [`MSR`]. Its reply has the next number.
pub mod short {
    /// Its reply has the number before.
    pub const INFORMATION: u64 = 0x002;
    pub const CPUID: u64 = 0x004;
    pub const PREFERRED_PLACE: u64 = 0x010;
    pub const REGISTER: u64 = 0x012;
    pub const STATE_CHANGE: u64 = 0x014;
    /// With the VMPL from bit 32 on.
    pub const RUN_LEVEL: u64 = 0x016;
    pub const FEATURES: u64 = 0x080;
    pub const TERMINATION: u64 = 0x100;
}

/// The codes of exits, which are also those of #VC and of requests in the [`Ghcb`].
pub mod code {
    /// By their vectors.
    pub const EXCEPTIONS: core::ops::Range<u64> = 0x40..0x60;
    pub const INVALID_OPCODE: u64 = 0x46;
    pub const INVALID_TASK: u64 = 0x4a;
    pub const GENERAL_PROTECTION: u64 = 0x4d;
    pub const PAGE_FAULT: u64 = 0x4e;
    pub const INTERRUPT: u64 = 0x60;
    pub const NMI: u64 = 0x61;
    pub const CPUID: u64 = 0x72;
    pub const SOFTWARE_INTERRUPT: u64 = 0x75;
    pub const PORT: u64 = 0x7b;
    pub const MSR: u64 = 0x7c;
    pub const SHUTDOWN: u64 = 0x7f;
    pub const VMRUN: u64 = 0x80;
    pub const VMMCALL: u64 = 0x81;
    pub const SKINIT: u64 = 0x86;
    pub const WBINVD: u64 = 0x89;
    pub const NESTED_FAULT: u64 = 0x400;
    pub const VMGEXIT: u64 = 0x403;
    pub const NOT_VALIDATED: u64 = 0x404;

    pub const MMIO_READ: u64 = 0x8000_0001;
    pub const MMIO_WRITE: u64 = 0x8000_0002;
    pub const NMI_COMPLETE: u64 = 0x8000_0003;
    pub const AP_HOLD: u64 = 0x8000_0004;
    pub const STATE_CHANGE: u64 = 0x8000_0010;
    pub const MESSAGE: u64 = 0x8000_0011;
    pub const EXTENDED_MESSAGE: u64 = 0x8000_0012;
    pub const AP_CREATION: u64 = 0x8000_0013;
    pub const INBOX: u64 = 0x8000_0014;
    pub const RUN_LEVEL: u64 = 0x8000_0018;
    pub const HOST_FEATURES: u64 = 0x8000_fffd;
    pub const TERMINATION: u64 = 0x8000_fffe;
}

/// The kinds of AP creation, below the VMPL from bit 16 on and the CPU from bit 32 on.
pub mod creation {
    /// The CPU does not run the new save area yet.
    pub const LATER: u64 = 0;
    pub const NOW: u64 = 1;
    pub const DESTROY: u64 = 2;
}

/// What a change of state makes of a page, from bit 52 of its request.
pub const TO_PRIVATE: u64 = 1;
pub const TO_SHARED: u64 = 2;
/// The most pages in one request.
pub const MOST_CHANGES: usize = 253;

/// Why a host has not passed a message on.
pub const TOO_FEW_PAGES: u64 = 1 << 32;
pub const BUSY: u64 = 2 << 32;

/// The offsets in its page of the room for data, and of the version and the usage.
pub const BUFFER: u64 = 0x800;
pub const TRAILER: u64 = 0xff8;

/// By their offsets.
#[derive(Clone, Copy)]
pub enum Field {
    Rax = 0x1f8,
    Rcx = 0x308,
    Rdx = 0x310,
    Rbx = 0x318,
    Code = 0x390,
    First = 0x398,
    Second = 0x3a0,
    Scratch = 0x3a8,
}

/// The start of a shared page.
#[derive(Clone, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Ghcb {
    words: [u64; 126],
    valid: [u64; 2],
}

impl Ghcb {
    /// `None` unless it is marked as valid.
    pub fn get(&self, field: Field) -> Option<u64> {
        let index = field as usize / 8;
        (self.valid[index / 64] >> (index % 64) & 1 != 0).then_some(self.words[index])
    }

    pub fn set(&mut self, field: Field, value: u64) {
        let index = field as usize / 8;
        self.words[index] = value;
        self.valid[index / 64] |= 1 << (index % 64);
    }

    pub fn invalidate(&mut self) {
        self.valid = [0; 2];
    }
}
