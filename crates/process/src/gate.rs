//! The way into the runtime for a system call, which answers the usual clocks without a stop.

use core::{
    arch::global_asm,
    sync::atomic::{AtomicU64, Ordering::SeqCst},
};

use abi::{calls::Sysno, context::slot, layout::PROGRAM};
use linux::sys::address;
use linux_raw_sys::general::*;

use crate::context::{RUNTIME_STACK, SPARE};

/// The clocks that the vDSO reads by itself.
const CLOCKS: u32 = 1 << CLOCK_REALTIME
    | 1 << CLOCK_MONOTONIC
    | 1 << CLOCK_MONOTONIC_RAW
    | 1 << CLOCK_REALTIME_COARSE
    | 1 << CLOCK_MONOTONIC_COARSE
    | 1 << CLOCK_BOOTTIME
    | 1 << CLOCK_TAI;

/// The vDSO's `clock_gettime`, or zero while every call must stop.
static CLOCK: AtomicU64 = AtomicU64::new(0);

// The vDSO is built as Linux is, so it leaves the vector registers alone. Whatever is unusual goes
// on to the stop with all registers as they were.
global_asm!(
    r"
    .macro restore_call
    mov rsp, rbp
    mov ecx, [rsp + 80]
    mov ah, cl
    and ch, 8
    add ch, 0x78
    sahf
    .irp register, rbp, r11, r10, r9, r8, rdi, rsi, rdx, rcx, rax
    pop \register
    .endr
    mov rsp, gs:[{spare}]
    .endm

    .globl pageblind_on_call, pageblind_clock_store, pageblind_clock_stored, pageblind_clock_faulted
    .p2align 5
pageblind_on_call:
    mov gs:[{spare}], rcx
    lea ecx, [rax - {clock_gettime}]
    jrcxz 1f
    lea ecx, [rax - {gettimeofday}]
    jrcxz 1f
    mov rcx, gs:[{spare}]
    jmp pageblind_on_syscall

1:  mov rcx, gs:[{spare}]
    mov gs:[{spare}], rsp
    mov rsp, gs:[{runtime_stack}]
    pushfq
    .irp register, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11, rbp
    push \register
    .endr
    mov rbp, rsp
    /* The direction and alignment-check flags. */
    test dword ptr [rbp + 80], 0x40400
    jnz 4f
    cmp eax, {clock_gettime}
    je 2f
    test rsi, rsi
    jnz 4f
    xchg rsi, rdi
2:  cmp edi, 32
    jae 4f
    mov eax, {clocks}
    bt eax, edi
    jnc 4f
    movabs rax, {last_time}
    cmp rsi, rax
    ja 4f
    mov rax, [rip + {clock}]
    test rax, rax
    jz 4f
    push rsi
    sub rsp, 16
    and rsp, -16
    mov rsi, rsp
    call rax
    test eax, eax
    jnz 4f
    mov rsi, [rbp - 8]
    mov rax, [rsp]
    mov rdx, [rsp + 8]
    cmp dword ptr [rbp + 72], {clock_gettime}
    je pageblind_clock_store
    /* Divides by 1,000. */
    imul rdx, rdx, 0x10624dd3
    shr rdx, 38
pageblind_clock_store:
    mov [rsi], rax
    mov [rsi + 8], rdx
pageblind_clock_stored:
    mov qword ptr [rbp + 72], 0
    /* As after any call, the program's r11 has its flags. */
    mov eax, [rbp + 80]
    and eax, 0xed7
    mov gs:[{displaced}], rax
    cmp byte ptr gs:[{lent}], 0
    je 3f
    mov [rbp + 8], rax
3:  restore_call
    jmp qword ptr gs:[{resume}]

4:  restore_call
    jmp pageblind_on_syscall
pageblind_clock_faulted:
    restore_call
    jmp pageblind_on_faulted_call
",
    spare = const SPARE, runtime_stack = const RUNTIME_STACK, resume = const slot::RESUME,
    lent = const slot::LENT, displaced = const slot::DISPLACED,
    clock_gettime = const Sysno::clock_gettime as u32, gettimeofday = const Sysno::gettimeofday as u32,
    clocks = const CLOCKS, clock = sym CLOCK, last_time = const PROGRAM.end - 16,
);

unsafe extern "C" {
    pub safe static pageblind_on_call: u8;
    safe static pageblind_clock_store: u8;
    safe static pageblind_clock_stored: u8;
    safe static pageblind_clock_faulted: u8;
}

/// # Safety
/// `function` must be zero, or the vDSO's `clock_gettime` and stay mapped until this is called again.
pub unsafe fn read_clocks_by(function: u64) {
    CLOCK.store(function, SeqCst);
}

/// Where a store of the time goes on that has faulted at `rip`.
pub fn recovery(rip: u64) -> Option<u64> {
    let stores = address(&pageblind_clock_store)..address(&pageblind_clock_stored);
    (stores.contains(&rip)).then(|| address(&pageblind_clock_faulted))
}
