//! Where things are. A guest's physical address is also QEMU's.

use core::ops::Range;

pub const PAGE: u64 = 1 << 12;
pub const LARGE_PAGE: u64 = 1 << 21;
pub type Page = [u8; PAGE as usize];

/// The position of the C-bit. Four levels of nested tables would ignore the usual 51.
pub const C_BIT: u32 = 47;
pub const PRIVATE: u64 = 1 << C_BIT;

/// The guest's memory ends here, where the image is linked.
pub const MEMORY: u64 = 0x7000_0000;
/// Holds the host's [conduct](crate::conduct), and then the [launch](crate::launch). QEMU's memory ends with it.
pub const LAUNCH: Range<u64> = 0x7300_0000..0x8000_0000;
pub const DEVICES: Range<u64> = LAUNCH.end..1 << 32;
pub const LOCAL_APIC: u64 = 0xfee0_0000;
/// A write sends an interrupt to other CPUs.
pub const APIC_COMMAND: u64 = LOCAL_APIC + 0x300;

/// Our kernel puts the region that it shares in the top quarter of its addresses. QEMU has room for
/// it only in the top quarter of its own, which is twice as high, since the C-bit is one of them.
pub const REGION: Range<u64> = 3 << (C_BIT - 2)..(3 << (C_BIT - 2)) + (32 << 30);
/// Holds the high half of that address, in PCI slot 3.
pub const REGION_REGISTER: u64 = 0xe001_801c;

pub const MOST_CPUS: usize = 16;
/// VMPL0 is the most privileged.
pub const LEVELS: usize = 4;
/// Among the MSRs that are kept for hosts. It counts the switches from one level to another.
pub const SWITCHES_MSR: u32 = 0x4000_00ff;

/// The simulator writes here why it stops.
pub const STOP_PORT: u16 = 0x402;
