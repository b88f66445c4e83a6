//! A CPU's state in a private page: the VMSA of AMD's manual, volume 2, table B-4.

use core::mem::offset_of;

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The bits of `features` that are modelled. A guest reads its own in [`STATUS`], from bit 2 on.
pub mod feature {
    pub const SNP_ACTIVE: u64 = 1;
    /// The host can inject nothing but [#HV](crate::inbox).
    pub const RESTRICTED_INJECTION: u64 = 1 << 3;
    /// The time stamp follows the save area's [`Clock`](super::Clock), and not the host's.
    pub const SECURE_TSC: u64 = 1 << 9;
}

/// The MSR `SEV_STATUS`, which a host cannot intercept.
pub const STATUS: u32 = 0xc001_0131;

/// The flag that lets them in.
pub const INTERRUPTS: u64 = 1 << 9;

pub mod efer {
    pub const LONG_MODE_ENABLED: u64 = 1 << 8;
    pub const LONG_MODE: u64 = 1 << 10;
    pub const NO_EXECUTE: u64 = 1 << 11;
    pub const SVM: u64 = 1 << 12;
}

#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Segment {
    pub selector: u16,
    pub attributes: u16,
    pub limit: u32,
    pub base: u64,
}

impl Segment {
    /// The attributes of ring 0's segments.
    pub const CODE: u16 = 0xa9b;
    pub const CODE_32: u16 = 0xc9b;
    pub const DATA: u16 = 0xc93;
    const TASK: u16 = 0x88b;

    pub fn flat(selector: u16, attributes: u16) -> Self {
        Self {
            selector,
            attributes,
            limit: u32::MAX,
            base: 0,
        }
    }
}

/// What turns the machine's time stamp into the guest's.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Clock {
    /// With 32 bits after the point.
    pub scale: u64,
    pub offset: u64,
}

/// Up to `pat` it is also the state of a VMCB, so the CPU runs from this very type.
#[derive(Clone, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct SaveArea {
    pub es: Segment,
    pub cs: Segment,
    pub ss: Segment,
    pub ds: Segment,
    pub fs: Segment,
    pub gs: Segment,
    pub gdt: Segment,
    pub ldt: Segment,
    pub idt: Segment,
    pub tr: Segment,
    _shadow_stacks: [u8; 0x2a],
    pub vmpl: u8,
    pub cpl: u8,
    _reserved: u32,
    pub efer: u64,
    _to_cr4: [u64; 14],
    pub cr4: u64,
    pub cr3: u64,
    pub cr0: u64,
    pub dr7: u64,
    pub dr6: u64,
    pub rflags: u64,
    pub rip: u64,
    _to_rsp: [u64; 11],
    pub rsp: u64,
    _to_rax: [u64; 3],
    pub rax: u64,
    pub star: u64,
    pub lstar: u64,
    pub cstar: u64,
    _to_sysenter: [u64; 2],
    pub sysenter_cs: u64,
    _sysenter: [u64; 2],
    pub cr2: u64,
    _to_pat: [u64; 4],
    pub pat: u64,
    _to_clock: [u64; 16],
    pub clock: Clock,
    _to_rcx: u64,
    pub rcx: u64,
    pub rdx: u64,
    pub rbx: u64,
    _unused_rsp: u64,
    pub rbp: u64,
    pub rsi: u64,
    pub rdi: u64,
    pub r8_to_r15: [u64; 8],
    _to_exit: [u64; 2],
    pub exit_information: [u64; 2],
    _exit_event: u64,
    pub next_rip: u64,
    pub features: u64,
    _interrupts: u64,
    pub exit_code: u64,
    _to_xcr0: [u64; 4],
    pub xcr0: u64,
    _to_mxcsr: [u64; 3],
    pub mxcsr: u32,
    _x87_tags: [u16; 2],
    pub x87_control: u16,
    _x87: [u16; 47],
    pub xmm: [[u8; 16]; 16],
}

const _: () = assert!(
    offset_of!(SaveArea, efer) == 0xd0
        && offset_of!(SaveArea, rip) == 0x178
        && offset_of!(SaveArea, rax) == 0x1f8
        && offset_of!(SaveArea, pat) == 0x268
        && offset_of!(SaveArea, clock) == 0x2f0
        && offset_of!(SaveArea, rcx) == 0x308
        && offset_of!(SaveArea, exit_code) == 0x3c0
        && offset_of!(SaveArea, xcr0) == 0x3e8
        && offset_of!(SaveArea, xmm) == 0x470
);

impl SaveArea {
    /// Ring 0 in 32-bit mode, with no paging, no tables of descriptors, and interrupts off.
    pub fn unpaged(rip: u64) -> Self {
        let data = Segment::flat(0x18, Segment::DATA);
        Self {
            cs: Segment::flat(0x10, Segment::CODE_32),
            es: data,
            ss: data,
            ds: data,
            tr: Segment::flat(0, Segment::TASK),
            efer: efer::SVM,
            // KVM turns machine checks on in any case, and the measurement must say so.
            cr4: 0x40,
            cr0: 0x33,
            dr7: 0x400,
            dr6: 0xffff_0ff0,
            rflags: 2,
            rip,
            pat: 0x0007_0406_0007_0406,
            features: feature::SNP_ACTIVE,
            xcr0: 1,
            mxcsr: 0x1f80,
            x87_control: 0x37f,
            ..zerocopy::FromZeros::new_zeroed()
        }
    }

    /// The same in 64-bit mode, with SSE, and with pages that forbid writing and execution.
    pub fn long_mode(rip: u64, cr3: u64) -> Self {
        Self {
            cs: Segment::flat(0x10, Segment::CODE),
            efer: efer::LONG_MODE_ENABLED | efer::LONG_MODE | efer::NO_EXECUTE | efer::SVM,
            cr4: 0x620,
            cr3,
            cr0: 0x8005_0033,
            ..Self::unpaged(rip)
        }
    }

    pub fn is_paging(&self) -> bool {
        self.cr0 >> 31 & 1 != 0
    }

    pub fn takes_interrupts(&self) -> bool {
        self.rflags & INTERRUPTS != 0
    }

    pub fn is_long_mode(&self) -> bool {
        self.efer & efer::LONG_MODE != 0
    }
}
