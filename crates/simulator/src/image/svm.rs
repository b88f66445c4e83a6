//! One CPU of the guest, under SVM.

use core::{
    arch::{
        asm, global_asm,
        x86_64::{_xgetbv, _xsetbv},
    },
    mem::{offset_of, take},
};

use pageblind_simulator::{
    board::Devices,
    cpu::{Exit, INVALID_STATE},
    exception::Exception,
    layout::{LEVELS, Page},
    rings::{Entries, View},
    stop::{Result, Stop},
};
use snp::{
    cpuid::XSAVE,
    ghcb::code,
    save_area::{SaveArea, efer, feature::RESTRICTED_INJECTION},
};
use x86_64::registers::{
    control::{Cr4, Cr4Flags},
    model_specific::Msr,
};
use zerocopy::FromZeros;

use crate::{devices::Qemu, events, nested};

const HOST_SAVE_AREA: u32 = 0xc001_0117;

/// Their word of `intercepts`.
const EXCEPTIONS: usize = code::EXCEPTIONS.start as usize / 32;
/// A bit of `interrupt`.
const HOST_MASKS: u32 = 1 << 24;

/// Bits of `event`. QEMU knows by itself which exceptions have an error code.
const VALID_EVENT: u64 = 1 << 31;
const NMI: u64 = VALID_EVENT | 2 << 8;
const EXCEPTION: u64 = VALID_EVENT | 3 << 8;

/// The MSRs that hardware keeps in the save area, and that the host cannot intercept.
const OWN_MSRS: [usize; 13] = [
    0x174,
    0x175,
    0x176,
    0x277,
    0xc000_0080,
    0xc000_0081,
    0xc000_0082,
    0xc000_0083,
    0xc000_0084,
    0xc000_0100,
    0xc000_0101,
    0xc000_0102,
    0xc000_0103,
];

#[repr(align(4096))]
struct Bitmap([u8; 3 * 4096]);

static PORTS: Bitmap = Bitmap([!0; _]);
static MSRS: Bitmap = {
    let (mut bitmap, mut index) = (Bitmap([!0; _]), 0);
    while index < OWN_MSRS.len() {
        let bit = (OWN_MSRS[index] % 0x2000 + OWN_MSRS[index] / 0xc000_0000 * 0x2000) * 2;
        bitmap.0[bit / 8] &= !(3 << (bit % 8));
        index += 1;
    }
    bitmap
};

/// The first part of a VMCB.
#[derive(FromZeros)]
#[repr(C)]
struct Control {
    /// A bit for each code of exit.
    intercepts: [u32; 16],
    ports: u64,
    msrs: u64,
    clock_offset: u64,
    asid: u64,
    interrupt: u32,
    _vector: u32,
    shadow: u64,
    code: u64,
    information: [u64; 2],
    interrupted_event: u64,
    nested_paging: u64,
    _to_event: [u64; 2],
    event: u64,
    nested_root: u64,
    _rest: [u64; 105],
}

const _: () = assert!(offset_of!(Control, event) == 0xa8 && size_of::<Control>() == 0x400);

/// It must not move once it has started.
#[derive(FromZeros)]
#[repr(C, align(4096))]
pub struct Guest {
    control: Control,
    area: SaveArea,
    _rest: [u8; 0xc00 - size_of::<SaveArea>()],
    host: Page,
    /// What XSAVE stores, and XCR0, of each level but the `loaded` one. No save area shows these.
    vectors: [Page; LEVELS],
    enabled: [u64; LEVELS],
    loaded: usize,
    /// The one that the CPU is set up for.
    is_in_user_view: bool,
}

// VMRUN switches only RAX and RSP of the general registers. Of the vector registers the simulator's
// own code changes only the low halves. FS, GS, TR and the MSRs stay the guest's throughout.
global_asm!(
    r"
    .globl run_guest
run_guest:
    .irp name, rbx, rbp, r12, r13, r14, r15
    push %\name
    .endr
    mov %rdi, %rax
    .set place, {rcx}
    .irp name, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15
    .ifnc \name, rsp
    mov place(%rax), %\name
    .endif
    .set place, place + 8
    .endr
    .irp number, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    movups {xmm} + 16 * \number(%rax), %xmm\number
    .endr
    sti
    nop
    vmrun
    cli
    vmsave
    .irp number, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    movups %xmm\number, {xmm} + 16 * \number(%rax)
    .endr
    .set place, {rcx}
    .irp name, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15
    .ifnc \name, rsp
    mov %\name, place(%rax)
    .endif
    .set place, place + 8
    .endr
    .irp name, r15, r14, r13, r12, rbp, rbx
    pop %\name
    .endr
    ret
",
    rcx = const offset_of!(Guest, area.rcx), xmm = const offset_of!(Guest, area.xmm),
    options(att_syntax),
);

unsafe extern "C" {
    fn run_guest(guest: &mut Guest);
}

impl Guest {
    pub fn new() -> Self {
        let mut guest = Self::new_zeroed();
        let control = &mut guest.control;
        let single = [
            code::INVALID_OPCODE,
            code::INTERRUPT,
            code::NMI,
            code::CPUID,
            code::PORT,
            code::MSR,
            code::SHUTDOWN,
        ];
        for code in single.into_iter().chain(code::VMRUN..=code::SKINIT) {
            control.intercepts[code as usize / 32] |= 1 << (code % 32);
        }
        control.ports = PORTS.0.as_ptr().addr() as u64;
        control.msrs = MSRS.0.as_ptr().addr() as u64;
        (control.asid, control.nested_paging) = (1, 1);
        guest
    }

    pub fn area(&mut self) -> &mut SaveArea {
        &mut self.area
    }

    pub fn set_clock_offset(&mut self, offset: u64) {
        self.control.clock_offset = offset;
    }

    /// Loads what VMRUN does not, once the save area is another level's or a new one.
    pub fn load(&mut self, is_new: bool) {
        self.control.interrupted_event = 0;
        let vmpl = usize::from(self.area.vmpl);
        let before = core::mem::replace(&mut self.loaded, vmpl);
        let (flags, all) = (Cr4::read(), Qemu.cpuid(XSAVE, 0)[0]);
        // SAFETY: the pages are this CPU's, and aligned. The simulator's code uses none of the state
        // that this changes, nor AVX, as long as it finds XSAVE off.
        unsafe {
            Msr::new(HOST_SAVE_AREA).write(self.host.as_ptr().addr() as u64);
            Cr4::write(flags | Cr4Flags::OSXSAVE);
            self.enabled[before] = _xgetbv(0);
            _xsetbv(0, all.into());
            asm!("xsave64 [{}]", in(reg) &raw mut self.vectors[before], in("eax") all, in("edx") 0);
            if is_new {
                (self.vectors[vmpl], self.enabled[vmpl]) = ([0; _], self.area.xcr0);
            }
            asm!(
                "xrstor64 [{}]", in(reg) &raw const self.vectors[vmpl], in("eax") all, in("edx") 0,
                clobber_abi("C"),
            );
            if is_new {
                asm!("fldcw [{}]", "ldmxcsr [{}]", in(reg) &self.area.x87_control, in(reg) &self.area.mxcsr);
            }
            _xsetbv(0, self.enabled[vmpl]);
            Cr4::write(flags);
        }
        self.load_system_state();
    }

    /// FS, GS, TR and the MSRs.
    fn load_system_state(&self) {
        // SAFETY: the simulator's code uses none of them.
        unsafe { asm!("vmload rax", in("rax") &raw const *self) };
    }

    /// Runs until the next exit. The guest's own flag holds interrupts back, so that it can take each
    /// at its exit. Under restricted injection nothing holds them back.
    pub fn resume(&mut self, exception: Option<Exception>) -> Result<Exit> {
        let control = &mut self.control;
        control.event = match exception {
            None => take(&mut control.interrupted_event),
            Some(Exception::Nmi) => NMI,
            Some(other) => EXCEPTION | other as u64,
        };
        if self.area.features & RESTRICTED_INJECTION != 0 {
            control.interrupt = HOST_MASKS;
        }
        // Hardware ignores a guest's attempt to clear it.
        self.area.efer |= efer::SVM;
        page_like(&self.area);
        loop {
            let exit = match self.view() {
                View::Supervisor => self.run_supervisor(),
                // A task gate would lead out of it.
                View::User if !self.area.is_long_mode() => {
                    let what = "ring 3 outside long mode, as at";
                    return Err(Stop::NotModelled(what, self.area.rip));
                }
                View::User => self.run_user(),
            };
            if let Some(exit) = exit {
                return Ok(exit);
            }
        }
    }

    /// That of the next instruction.
    fn view(&self) -> View {
        let has_event = self.control.event & VALID_EVENT != 0;
        match nested::is_split(self.area.vmpl) && !has_event {
            true => View::of_ring(self.area.cpl),
            false => View::Supervisor,
        }
    }

    /// `None` if the exit only calls for the other view, as for the next function.
    fn run_supervisor(&mut self) -> Option<Exit> {
        if take(&mut self.is_in_user_view) {
            self.control.intercepts[EXCEPTIONS] = 1 << Exception::InvalidOpcode as u32;
            self.load_system_state();
        }
        let exit = self.run(View::Supervisor);
        let has_left = exit.is_fetch() && self.area.cpl == 3 && nested::is_split(self.area.vmpl);
        (!has_left).then_some(exit)
    }

    fn run_user(&mut self) -> Option<Exit> {
        let entries = Entries::shut(&mut self.area);
        self.is_in_user_view = true;
        self.control.intercepts[EXCEPTIONS] = !0;
        self.load_system_state();
        let exit = self.run(View::User);
        let has_called = entries.open(&mut self.area);
        let [error, address] = exit.information;
        match exit.code {
            code::GENERAL_PROTECTION if has_called => {}
            code::INVALID_OPCODE | code::INVALID_TASK => return Some(exit),
            fault if code::EXCEPTIONS.contains(&fault) => {
                self.control.event = EXCEPTION | (fault - code::EXCEPTIONS.start) | error << 32;
                if fault == code::PAGE_FAULT {
                    self.area.cr2 = address;
                }
            }
            _ => return Some(exit),
        }
        None
    }

    fn run(&mut self, view: View) -> Exit {
        self.control.nested_root = nested::root(self.area.vmpl, view, self.area.is_paging());
        self.enter(view == View::Supervisor);
        if self.control.code == code::SOFTWARE_INTERRUPT && self.area.cpl != 0 {
            self.enter(false);
        }
        Exit {
            code: self.control.code & INVALID_STATE,
            information: self.control.information,
            is_during_event: self.control.interrupted_event & VALID_EVENT != 0,
            is_in_shadow: self.control.shadow & 1 != 0,
        }
    }

    /// Only ring 0's `int3` is the simulator's business.
    fn enter(&mut self, takes_traps: bool) {
        let bit = code::SOFTWARE_INTERRUPT;
        let word = &mut self.control.intercepts[bit as usize / 32];
        *word = *word & !(1 << (bit % 32)) | u32::from(takes_traps) << (bit % 32);
        // SAFETY: the nested tables reach nothing of the simulator's but its scrambled copies.
        unsafe { run_guest(self) };
        events::recover_lost();
        mend_flags(&mut self.area);
    }
}

/// After `cmpxchg16b`, QEMU 7.2 may hold an earlier operand among the flags, and an exit saves that.
/// Its bits show where no flag can be. Of the others, code that uses it needs only these.
fn mend_flags(area: &mut SaveArea) {
    const IMPOSSIBLE: u64 = !0 << 22;
    const ARITHMETIC_AND_INTERRUPTS: u64 = 0xad7;
    if area.rflags & IMPOSSIBLE != 0 {
        area.rflags &= ARITHMETIC_AND_INTERRUPTS;
    }
}

/// Wherever these bits differ from the guest's, QEMU empties its TLB twice more for each exit.
fn page_like(area: &SaveArea) {
    const PSE_PGE_SMEP_SMAP: u64 = 1 << 4 | 1 << 7 | 1 << 20 | 1 << 21;
    let own = Cr4::read_raw();
    let differing = (own ^ area.cr4) & PSE_PGE_SMEP_SMAP;
    if differing != 0 {
        // SAFETY: the simulator's tables have no global page, and none for ring 3.
        unsafe { Cr4::write_raw(own ^ differing) };
    }
}
