//! #HV, the one event that a host can inject under restricted injection.
//!
//! It may come at any instruction. It is noted among the CPU's interrupts, and ends a stay in ring 3.
//! The host raises no second one, so a CPU that has just looked for it must neither enter ring 3 nor halt.

use core::{arch::global_asm, mem::offset_of};

use super::vector;
use crate::{
    apic,
    cpus::{RECORD_BYTES, Record},
};

// It has the stack of interrupts, whose 256 bytes are aligned.
global_asm!(
    r#"
    .section .fixed, "ax"
    .globl pageblind_hv
pageblind_hv:
    push 0
    push {spurious}
    test spl, 8
    jz pageblind_false_event
    clac
    cld
    push rax
    push rbx
    mov rbx, rsp
    and rbx, -{record_bytes}
    bts qword ptr [rbx + {interrupts}], {hv}
    test byte ptr [rsp + 40], 3
    jz 2f
    pop rbx
    pop rax
    jmp pageblind_leave

    /* One that came while another had this stack has overwritten the other's frame. */
2:  mov rax, [rsp + 56]
    dec rax
    xor rax, rsp
    shr rax, 8
    jz pageblind_false_event

    lea rax, [rip + pageblind_entering]
    cmp [rsp + 32], rax
    jb 3f
    lea rax, [rip + pageblind_entered]
    cmp [rsp + 32], rax
    jb pageblind_turn_back
3:  lea rax, [rip + pageblind_halting]
    cmp [rsp + 32], rax
    jb 4f
    lea rax, [rip + pageblind_halted]
    cmp [rsp + 32], rax
    jae 4f
    mov [rsp + 32], rax
4:  pop rbx
    pop rax
    add rsp, 16
    iretq
    .text
"#,
    record_bytes = const RECORD_BYTES, interrupts = const offset_of!(Record, interrupts),
    hv = const vector::HV, spurious = const apic::SPURIOUS,
);

unsafe extern "C" {
    safe static pageblind_hv: u8;
}

pub fn handler() -> u64 {
    &raw const pageblind_hv as u64
}
