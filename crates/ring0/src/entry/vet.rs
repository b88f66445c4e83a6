//! Telling genuine exceptions and interrupts from those that an SEV-SNP host has injected.
//!
//! A host can inject any vector, with any error code or none, but only at an exit, which the sensor
//! sees. It then comes at once, or when interrupts are next on. A fault that may be either is dropped,
//! since a genuine one comes again. A trap would not, so #DB and #BP have no gates, which makes faults of
//! them. All else must fit its place, or it stops the VM.

use core::{
    arch::{asm, global_asm},
    sync::atomic::Ordering::Relaxed,
};

use abi::vm::machine::{INTERRUPTS, WINDOW};
use platform::{
    Cpu,
    cpu::{RAX, RBX, RCX, RDX},
};
use snp::{ghcb::code, reason::Reason};
use x86_64::registers::debug::{Dr6, Dr6Flags};

use super::{ALIGNMENT_CHECK, Frame, copy, vector};
use crate::{apic, cpus, features, guest, sensor};

const CPUID: [u8; 2] = [0x0f, 0xa2];
const LOWER_HALF: u64 = 1 << 47;
const RED_ZONE: u64 = 128;

// Every stub comes here first, with a frame on its stack and maybe without the lock. Ring 0 has only
// three kinds of event: an interrupt while it halts, a copy's fault, and the #VC of a `cpuid`.
global_asm!(
    r#"
    .section .fixed, "ax"
    .globl pageblind_vet, pageblind_false_event
pageblind_vet:
    /* The CPU has aligned the stack, and a whole frame is seven words. */
    test spl, 8
    jz pageblind_false_event
    cmp qword ptr [rsp], {vc}
    je 4f
    cmp qword ptr [rsp], {interrupts_start}
    jb 3f
    cmp qword ptr [rsp], {interrupts_end}
    jae 3f
    bt dword ptr [rsp + 32], 9
    jnc pageblind_false_event
    cmp qword ptr [rsp], {poke}
    jbe pageblind_vetted
    cmp qword ptr [rsp], {spurious}
    je pageblind_vetted
    jmp pageblind_false_event

3:  test byte ptr [rsp + 24], 3
    jnz pageblind_vetted
    cmp qword ptr [rsp], {page_fault}
    jne pageblind_false_event
    test dword ptr [rsp + 32], {alignment_check}
    jz pageblind_false_event
    mov rax, [rsp + 40]
    lea rcx, [rip + pageblind_copied]
    cmp [rax], rcx
    je pageblind_vetted
pageblind_false_event:
    mov edi, {false_event}
    jmp pageblind_stop

4:  cmp qword ptr [rsp + 8], {not_validated}
    je 6f
    test byte ptr [rsp + 24], 3
    jnz pageblind_vetted
    cmp qword ptr [rsp + 8], {cpuid_code}
    jne 5f
    /* Only Rust code has a `cpuid`. It is made to call the next function, below its red zone. */
    push rax
    push rbx
    mov rax, [rsp + 32]
    cmp word ptr [rax], {cpuid}
    jne 5f
    add rax, 2
    sub qword ptr [rsp + 56], {red_zone} + 8
    mov rbx, [rsp + 56]
    mov [rbx], rax
    lea rax, [rip + .Lcpuid]
    mov [rsp + 32], rax
    pop rbx
    pop rax
    add rsp, 16
    iretq
5:  mov edi, {false_vc}
    jmp pageblind_stop
6:  mov edi, {replaced}
    jmp pageblind_stop

    .text
.Lcpuid:
    pushfq
    .irp register, rsi, rdi, r8, r9, r10, r11, rbp
    push \register
    .endr
    mov rbp, rsp
    and rsp, -16
    sub rsp, 16 + 512
    fxsave64 [rsp + 16]
    mov edi, eax
    mov esi, ecx
    mov rdx, rsp
    call {answer}
    fxrstor64 [rsp + 16]
    mov eax, [rsp]
    mov ebx, [rsp + 4]
    mov ecx, [rsp + 8]
    mov edx, [rsp + 12]
    mov rsp, rbp
    .irp register, rbp, r11, r10, r9, r8, rdi, rsi
    pop \register
    .endr
    popfq
    ret {red_zone}
"#,
    vc = const vector::VC, page_fault = const vector::PAGE_FAULT,
    interrupts_start = const INTERRUPTS.start, interrupts_end = const INTERRUPTS.end,
    poke = const apic::POKE, spurious = const apic::SPURIOUS,
    alignment_check = const ALIGNMENT_CHECK, red_zone = const RED_ZONE,
    cpuid_code = const code::CPUID, not_validated = const code::NOT_VALIDATED,
    cpuid = const u16::from_le_bytes(CPUID), answer = sym answer,
    false_event = const Reason::FalseEvent.request(), false_vc = const Reason::FalseVc.request(),
    replaced = const Reason::Replaced.request(),
);

extern "C" fn answer(leaf: u32, part: u32, registers: &mut [u32; 4]) {
    *registers = features::checked_cpuid(leaf, part);
}

/// For what has ended a stay in ring 3. One that leaves nothing to do becomes a spurious interrupt.
pub fn judge(cpu: &mut Cpu, frame: &mut Frame) {
    let was_suspicious = cpus::own().is_suspicious.swap(false, Relaxed);
    match frame.vector {
        interrupt if INTERRUPTS.contains(&interrupt) => return,
        vector::VC => return serve_vc(cpu, frame),
        _ => {}
    }
    let is_sure = !(sensor::look() | was_suspicious);
    let rip = frame.rip;
    let before = || [2, 1].map(|back| byte(rip.wrapping_sub(back)));
    match frame.vector {
        vector::NO_SEGMENT if take_single_step() => {
            (frame.vector, frame.error) = (vector::DEBUG, 0)
        }
        vector::NO_SEGMENT | vector::PROTECTION if is_sure => match decode(rip) {
            Some((Instruction::Trap(vector), end)) => {
                (frame.vector, frame.error, frame.rip) = (vector, 0, end);
            }
            None if rip < LOWER_HALF => frame.vector = apic::SPURIOUS,
            _ => {}
        },
        _ if is_sure => {}
        vector::LEAVE if rip > WINDOW && before() == [0xcd, vector::LEAVE as u8].map(Some) => {}
        vector::DIVIDE
        | vector::INVALID
        | vector::NO_SEGMENT..=vector::PAGE_FAULT
        | vector::X87
        | vector::ALIGNMENT
        | vector::SIMD => frame.vector = apic::SPURIOUS,
        _ => guest::stop(Reason::FalseEvent),
    }
}

/// Only the CPU itself sets this bit, and an injected #DB does not.
fn take_single_step() -> bool {
    let (status, step) = (Dr6::read_raw(), Dr6Flags::STEP.bits());
    if status & step != 0 {
        // SAFETY: the register only reports.
        unsafe { asm!("mov dr6, {}", in(reg) status & !step, options(nomem, nostack)) };
    }
    status & step != 0
}

/// Only `cpuid` is served, and without the host.
fn serve_vc(cpu: &mut Cpu, frame: &mut Frame) {
    frame.vector = apic::SPURIOUS;
    match (frame.error, decode(frame.rip)) {
        (code::CPUID, Some((Instruction::Cpuid, end))) => frame.rip = end,
        (code::CPUID, None) => return,
        _ => guest::stop(Reason::FalseVc),
    }
    let answer = features::checked_cpuid(cpu.gpr[RAX] as u32, cpu.gpr[RCX] as u32);
    [cpu.gpr[RAX], cpu.gpr[RBX], cpu.gpr[RCX], cpu.gpr[RDX]] = answer.map(u64::from);
}

enum Instruction {
    Cpuid,
    /// With its vector.
    Trap(u64),
    Other,
}

/// Gives the end of one that it knows. `None` if another CPU has taken the page away meanwhile: the
/// instruction must then run again.
fn decode(rip: u64) -> Option<(Instruction, u64)> {
    let is_prefix =
        |byte| matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x40..=0x4f | 0x64..=0x67 | 0xf2 | 0xf3);
    let prefixes =
        (0..14).take_while(|&offset| byte(rip.wrapping_add(offset)).is_some_and(is_prefix));
    let at = rip.wrapping_add(prefixes.count() as u64);
    Some(match byte(at)? {
        0xcc => (Instruction::Trap(vector::BREAKPOINT), at + 1),
        0xcd if byte(at + 1)? == 3 => (Instruction::Trap(vector::BREAKPOINT), at + 2),
        0xf1 => (Instruction::Trap(vector::DEBUG), at + 1),
        first if first == CPUID[0] && byte(at + 1)? == CPUID[1] => (Instruction::Cpuid, at + 2),
        _ => (Instruction::Other, at),
    })
}

/// Of ring 3's memory.
fn byte(address: u64) -> Option<u8> {
    let mut byte = 0;
    // SAFETY: one side is this byte, and the other lies in the lower half.
    (address < LOWER_HALF && unsafe { copy(&raw mut byte as u64, address, 1) }).then_some(byte)
}
