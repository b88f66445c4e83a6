//! What the kernel takes the virtual machine to be, and what a witness may rely on.

use core::ops::Range;

use crate::layout::PAGE_SIZE;

/// The least and the most guest memory.
pub const MEMORY: Range<u64> = 128 << 20..256 << 30;
/// Guest-physical addresses that hold devices. Memory goes on above them.
pub const HOLE: Range<u64> = 3 << 30..4 << 30;

/// The most CPUs. Their local APICs are numbered from zero.
pub const MOST_CPUS: usize = 64;
/// The guest-physical address of each CPU's local APIC, and that of the one I/O APIC.
pub const LOCAL_APIC: u64 = 0xfee0_0000;
pub const IO_APIC: u64 = 0xfec0_0000;

/// The PCI slot of the shared region. QEMU's `pc` has its own devices in the first three.
pub const REGION_SLOT: u64 = 3;
/// A write to this port wakes the relay.
pub const RELAY_PORT: u16 = 0xe9;

/// The guest-physical address of a word that every exit of the first CPU makes nonzero, and that the
/// kernel clears. It lies in its page where SEV-SNP's save area has the exit code. Every tick
/// reads it, so it has one of the enclaves' colours.
pub const EXIT_CODE: u64 = 0x7_b3c0;
/// The guest-physical address of a word that holds `CR3`, written just before the register is.
/// The kernel flushes the TLB in no other way.
pub const ROOT: u64 = 0x7_d000;

/// Frames whose numbers differ modulo this share no set of the last-level cache.
pub const COLOURS: u64 = 16;
pub const ENCLAVE_COLOURS: Range<u64> = 0..12;
/// The guest leaves the last two colours to the host.
pub const KERNEL_COLOURS: Range<u64> = 12..14;

pub const fn colour(physical: u64) -> u64 {
    physical / PAGE_SIZE % COLOURS
}

/// The vectors of interrupts. The kernel's handlers lie in the order of vectors, this far apart.
pub const INTERRUPTS: Range<u64> = 32..40;
pub const HANDLER_BYTES: u64 = 16;

/// The kernel's first instruction lies here, and runs without paging.
pub const BOOT: Range<u64> = 1 << 20..2 << 20;
/// The kernel's code and data, in every address space.
pub const IMAGE: u64 = 0xffff_ffff_8000_0000;
/// All guest-physical memory, in every address space.
pub const DIRECT: u64 = 0xffff_8000_0000_0000;
/// The region that the host shares, in every address space.
pub const REGION: u64 = 0xffff_8080_0000_0000;
/// On SEV-SNP, the first gigabyte again without the C-bit, for the pages from [`snp::SHARED`] on.
pub const SHARED_ALIAS: u64 = REGION + (256 << 30);
/// The kernel's own pages in ring 3: the ways back, the refill's loop, and [`crate::context`].
pub const WINDOW: u64 = 0x7c20_0000_0000;

/// Guest-physical addresses on SEV-SNP. The launch has all below the end of the image's last large
/// page, but for two gaps: [`snp::FIRMWARE`], and the pages that are shared.
pub mod snp {
    use core::ops::Range;

    pub const LARGE_PAGE: u64 = 2 << 20;

    pub const SECRETS: u64 = 0x1000;
    pub const CPUID: u64 = 0x2000;
    pub const FIRMWARE: Range<u64> = 0x9_0000..0x10_0000;
    /// A page for each CPU, as with the GHCBs.
    pub const SAVE_AREAS: u64 = 0x11_0000;

    pub const SHARED: Range<u64> = 0x15_0000..0x20_0000;
    pub const GHCBS: u64 = SHARED.start;
    /// A message to the firmware, its reply, and the host's certificates.
    pub const REQUEST: u64 = 0x19_0000;
    pub const REPLY: u64 = 0x19_1000;
    pub const CERTIFICATES: Range<u64> = 0x19_2000..0x19_6000;
    /// Under restricted injection, a page for each CPU's interrupts.
    pub const INBOXES: u64 = 0x1a_0000;
}
