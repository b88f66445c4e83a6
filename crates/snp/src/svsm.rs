//! How a guest below VMPL0 calls the level above it, as in AMD's SVSM specification.
//!
//! It sets the first byte of its calling area, and has the host run VMPL0. RAX holds the protocol above
//! the call, and then the status. RCX, RDX, R8 and R9 hold the rest.

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The protocol, and its calls.
pub const CORE: u32 = 0;
pub const MOVE_CALLING_AREA: u32 = 0;
pub const VALIDATE: u32 = 1;
pub const CREATE_CPU: u32 = 2;
pub const DELETE_CPU: u32 = 3;
pub const QUERY_PROTOCOL: u32 = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal(pub u32);

impl Refusal {
    pub const PROTOCOL: Self = Self(0x8000_0001);
    pub const CALL: Self = Self(0x8000_0002);
    pub const ADDRESS: Self = Self(0x8000_0003);
    pub const PARAMETER: Self = Self(0x8000_0005);
    pub const REQUEST: Self = Self(0x8000_0006);
    pub const BUSY: Self = Self(0x8000_0007);
    /// A page was already as it was to become.
    pub const UNCHANGED: Self = Self(0x8000_1010);

    /// For the status with which PVALIDATE or RMPADJUST has failed.
    pub const fn of_instruction(status: u32) -> Self {
        Self(0x8000_1000 + status)
    }
}

/// The bits below the address in an entry of [`VALIDATE`]'s list.
pub mod entry {
    pub const IS_LARGE: u64 = 1;
    pub const VALIDATES: u64 = 1 << 2;
    pub const MAY_BE_UNCHANGED: u64 = 1 << 3;
}

/// What the secrets page says of the SVSM.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Announcement {
    pub base: u64,
    pub size: u64,
    pub calling_area: u64,
    pub version: u32,
    pub guest_vmpl: u32,
}

impl Announcement {
    pub const OFFSET: usize = 0x140;
}
