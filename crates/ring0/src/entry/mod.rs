//! Into ring 3 and back, and copies across that line. This code never moves.

mod restricted;
mod vet;

use core::{arch::global_asm, mem::offset_of, sync::atomic::Ordering::Relaxed};

use abi::vm::machine::{HANDLER_BYTES, INTERRUPTS};
use platform::cpu::{CODE_SEGMENT, Cpu, STACK_SEGMENT};
pub(crate) use restricted::handler as hv_handler;
use x86_64::registers::control::Cr2;

use crate::{
    apic,
    cpus::{self, RECORD_BYTES, Record, stack},
    global::Global,
    guest, lock,
};

pub mod vector {
    pub const DIVIDE: u64 = 0;
    pub const DEBUG: u64 = 1;
    pub const NMI: u64 = 2;
    pub const BREAKPOINT: u64 = 3;
    pub const INVALID: u64 = 6;
    pub const DOUBLE_FAULT: u64 = 8;
    pub const NO_SEGMENT: u64 = 11;
    pub const STACK: u64 = 12;
    pub const PROTECTION: u64 = 13;
    pub const PAGE_FAULT: u64 = 14;
    pub const X87: u64 = 16;
    pub const ALIGNMENT: u64 = 17;
    pub const SIMD: u64 = 19;
    pub const HV: u64 = snp::inbox::HV;
    pub const VC: u64 = 29;
    pub const FIRST_INTERRUPT: u64 = super::INTERRUPTS.start;
    /// The window's way back to the kernel.
    pub const LEAVE: u64 = super::INTERRUPTS.end;
    pub const COUNT: usize = 41;
}

/// The flags that ring 3 may choose: the arithmetic ones, trap, direction, alignment and id.
const OWN_FLAGS: u64 = 0x24_0dd5;
const INTERRUPTS_ON: u64 = 0x202;
const ALIGNMENT_CHECK: u64 = 1 << 18;

/// Where code goes on, or stopped and why.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Frame {
    pub vector: u64,
    pub error: u64,
    pub rip: u64,
    segment: u64,
    pub flags: u64,
}

impl Frame {
    #[inline]
    pub fn at(rip: u64, flags: u64) -> Self {
        Self {
            rip,
            flags,
            ..Self::default()
        }
    }
}

static DEFAULT_MXCSR: u32 = 0x1f80;
pub type OnFault = fn(&Frame) -> !;
static ON_FAULT: Global<Option<OnFault>> = Global::new(None);

global_asm!(
    r#"
    .section .fixed, "ax"
    .globl pageblind_enter, pageblind_stubs, pageblind_vetted, pageblind_copy, pageblind_copied
    .globl pageblind_entering, pageblind_entered, pageblind_turn_back, pageblind_leave
pageblind_enter:
    .irp register, rbx, rbp, r12, r13, r14, r15, rsi, rdi
    push \register
    .endr
    mov rbx, rcx
    mov [rbx + {left_stack}], rsp
    wrgsbase rdx
    call pageblind_unlock
    mov rax, [rdi + {fs_base}]
    wrfsbase rax
    mov eax, -1
    xor edx, edx
    xrstor64 [rdi]
    push {stack_segment}
    push [rdi + {gpr} + 32]
    mov rax, [rsi + {flags}]
    and eax, {own_flags}
    or eax, {interrupts_on}
    push rax
    push {code_segment}
    push [rsi + {rip}]
pageblind_entering:
    bt qword ptr [rbx + {interrupts}], {hv}
    jc pageblind_turn_back
    .set place, 0
    .irp register, rax, rcx, rdx, rbx, none, rbp, rsi, none, r8, r9, r10, r11, r12, r13, r14, r15
    .ifnc \register, none
    mov \register, [rdi + {gpr} + place]
    .endif
    .set place, place + 8
    .endr
    mov rdi, [rdi + {gpr} + 56]
    iretq
pageblind_entered:

    .balign 16
pageblind_stubs:
    .set number, 0
    .rept {count}
    .balign 16
    .if number == {nmi}
    jmp 8f
    .else
    /* The CPU pushes an error code for the vectors in this mask. */
    .if (0x60227d00 >> number & 1) == 0
    push 0
    .endif
    push offset number
    jmp 2f
    .endif
    .set number, number + 1
    .endr

8:  cmp qword ptr [rip + {c_bit}], 0
    jne pageblind_false_event
    iretq

2:  clac
    cld
    cmp qword ptr [rip + {c_bit}], 0
    jne pageblind_vet
pageblind_vetted:
    cmp qword ptr [rsp], {interrupts_start}
    jb 6f
    cmp qword ptr [rsp], {interrupts_end}
    jae 6f
    /* An interrupt is noted and ended at once, or the next could not end a wait for the lock. */
    push rax
    push rbx
    mov rax, [rsp + 16]
    mov rbx, rsp
    and rbx, -{record_bytes}
    bts [rbx + {interrupts}], rax
    cmp qword ptr [rip + {c_bit}], 0
    jne 9f
    movabs rax, {end_of_interrupt}
    mov dword ptr [rax], 0
9:  pop rbx
    pop rax
    test byte ptr [rsp + 24], 3
    jnz pageblind_leave
    add rsp, 16
    iretq

6:  test byte ptr [rsp + 24], 3
    jz 4f
pageblind_leave:
    push rdi
    mov rdi, rsp
    and rdi, -{record_bytes}
    mov rdi, [rdi + {left_stack}]
    mov rdi, [rdi]
    .set place, 0
    .irp register, rax, rcx, rdx, rbx, none, rbp, rsi, none, r8, r9, r10, r11, r12, r13, r14, r15
    .ifnc \register, none
    mov [rdi + {gpr} + place], \register
    .endif
    .set place, place + 8
    .endr
    pop [rdi + {gpr} + 56]
    mov rbx, rsp
    and rbx, -{record_bytes}
    mov rbp, [rbx + {left_stack}]
    mov rsi, [rbp + 8]
    .irp at, 0, 8, 16, 24, 32
    pop [rsi + \at]
    .endr
    pop [rdi + {gpr} + 32]
    rdfsbase rax
    mov [rdi + {fs_base}], rax
    mov eax, -1
    xor edx, edx
    xsave64 [rdi]
7:  mov byte ptr [rbx + {is_in_ring3}], 0
    lea rsp, [rbx + {wait_stack}]
    call pageblind_lock
    ldmxcsr [rip + {default_mxcsr}]
    lea rsp, [rbp + 16]
    .irp register, r15, r14, r13, r12, rbp, rbx
    pop \register
    .endr
    ret

    /* With the record in RBX. The registers of ring 3 are still as they were saved. */
pageblind_turn_back:
    mov rbp, [rbx + {left_stack}]
    mov rsi, [rbp + 8]
    mov qword ptr [rsi], {spurious}
    jmp 7b

    /* From ring 0: a copy that faults, or a fault of our own. */
4:  cmp qword ptr [rsp], {page_fault}
    jne 5f
    test dword ptr [rsp + {flags}], {alignment_check}
    jz 5f
    mov rsp, [rsp + 40]
    pop rax
    xor eax, eax
    ret
5:  mov rdi, rsp
    and rsp, -16
    call {own_fault}

pageblind_copy:
    stac
    call memcpy
pageblind_copied:
    clac
    mov eax, 1
    ret
    .text
"#,
    default_mxcsr = sym DEFAULT_MXCSR, own_fault = sym own_fault, c_bit = sym guest::C_BIT,
    record_bytes = const RECORD_BYTES, wait_stack = const stack::WAIT,
    left_stack = const offset_of!(Record, left_stack), interrupts = const offset_of!(Record, interrupts),
    is_in_ring3 = const offset_of!(Record, is_in_ring3), end_of_interrupt = const apic::END_OF_INTERRUPT,
    interrupts_start = const INTERRUPTS.start, interrupts_end = const INTERRUPTS.end,
    gpr = const offset_of!(Cpu, gpr), fs_base = const offset_of!(Cpu, fs_base),
    rip = const offset_of!(Frame, rip), flags = const offset_of!(Frame, flags),
    stack_segment = const STACK_SEGMENT, code_segment = const CODE_SEGMENT,
    own_flags = const OWN_FLAGS, interrupts_on = const INTERRUPTS_ON,
    alignment_check = const ALIGNMENT_CHECK,
    count = const vector::COUNT, nmi = const vector::NMI,
    page_fault = const vector::PAGE_FAULT, hv = const vector::HV, spurious = const apic::SPURIOUS,
);

unsafe extern "C" {
    fn pageblind_enter(cpu: &mut Cpu, frame: &mut Frame, gs_base: u64, record: u64);
    fn pageblind_copy(to: u64, from: u64, length: u64) -> bool;
    safe static pageblind_stubs: u8;
}

pub(crate) fn stub(vector: u64) -> u64 {
    &raw const pageblind_stubs as u64 + HANDLER_BYTES * vector
}

pub(crate) fn on_fault(handler: OnFault) {
    *ON_FAULT.get() = Some(handler);
}

extern "C" fn own_fault(frame: &Frame) -> ! {
    let handler = ON_FAULT.get().expect("it is set before the gates are");
    handler(frame)
}

/// Runs ring 3 from `frame` until the next exception or interrupt, which `frame` then describes.
/// Other CPUs have the lock meanwhile.
#[inline]
pub fn enter(cpu: &mut Cpu, frame: &mut Frame, gs_base: u64) {
    // An address that is not canonical would fault in ring 0.
    let canonical = |address: u64| ((address << 16) as i64 >> 16) as u64;
    (cpu.fs_base, frame.rip) = (canonical(cpu.fs_base), canonical(frame.rip));
    cpus::own().is_in_ring3.store(true, Relaxed);
    // SAFETY: ring 3 reaches only its own pages, and comes back only through a stub, which saves
    // its registers and restores the kernel's. The shield keeps the vector state valid.
    unsafe { pageblind_enter(cpu, frame, gs_base, cpus::own().top(0)) };
    lock::arrive();
    if guest::is_snp() {
        vet::judge(cpu, frame);
    }
}

/// Of this CPU's last page fault.
pub fn faulted_address() -> u64 {
    Cr2::read_raw()
}

/// Copies with ring 3's pages in reach. False if one of them faulted.
///
/// # Safety
/// One side must be memory that Rust may so read or write, and the other lie in the lower half.
#[inline]
pub unsafe fn copy(to: u64, from: u64, length: u64) -> bool {
    // SAFETY: the caller's promise.
    unsafe { pageblind_copy(to, from, length) }
}
