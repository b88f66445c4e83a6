//! The right to be in ring 0. Whoever comes first gets it: in a queue, all would wait for one whom
//! the host does not run.
//!
//! Whoever has it may move any stack and any code, so the others wait in fixed code, on stacks of
//! their own, and flush their TLBs before they go on.

use core::{
    arch::global_asm,
    mem::offset_of,
    sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed},
};

use snp::{ghcb, inbox::HV};

use crate::{
    apic,
    cpus::{self, HOLDER, Record, stack},
    sensor, tlb,
};

/// The first CPU boots with it.
static IS_HELD: AtomicU32 = AtomicU32::new(1);
/// A bit for each CPU that has halted for it, and that nobody has poked yet.
static HALTED: AtomicU64 = AtomicU64::new(0);

// `pageblind_lock` and `pageblind_unlock` take the CPU's record in `rbx`, and change `rax`
// and `rcx`. No loop has a `pause`, which is an exit.
global_asm!(
    r#"
    .section .fixed, "ax"
    .globl pageblind_lock, pageblind_unlock, pageblind_rest, pageblind_halting, pageblind_halted
pageblind_lock:
    mov rcx, [rbx + {patience}]
2:  cmp dword ptr [rip + {is_held}], 0
    jne 3f
    mov eax, 1
    xchg [rip + {is_held}], eax
    test eax, eax
    jz 5f
3:  dec rcx
    jnz 2b
    mov rax, [rbx + {index}]
    lock bts [rip + {halted}], rax
    cmp dword ptr [rip + {is_held}], 0
    je 4f
    sti
    hlt
    cli
4:  lock btr [rip + {halted}], rax
    jmp pageblind_lock
5:  mov rax, [rbx + {index}]
    mov [rip + {holder}], rax
    cmp byte ptr [rbx + {is_outdated}], 0
    je 6f
    mov rax, cr3
    mov cr3, rax
6:  ret

pageblind_unlock:
    xor eax, eax
    xchg [rip + {is_held}], eax
    mov rax, [rip + {halted}]
    bsf rax, rax
    jz 6b
    lock btr [rip + {halted}], rax
    jnc 6b
    shl eax, 24
    movabs rcx, {addressee}
    mov [rcx], eax
    movabs rcx, {command}
    mov dword ptr [rcx], {poke}
    ret

pageblind_rest:
    push rbx
    mov rbx, rdi
    mov r8, rdx
    mov [rbx + {left_stack}], rsp
    lea rsp, [rbx + {wait_stack}]
    call pageblind_unlock
    test r8, r8
    jnz 2f
pageblind_halting:
    bt qword ptr [rbx + {interrupts}], {hv}
    jc 3f
    sti
    hlt
pageblind_halted:
    cli
    jmp 3f
2:  movzx eax, byte ptr [rbx + {is_poked}]
    or eax, [rsi]
    jnz 3f
    dec r8
    jnz 2b
3:  call pageblind_lock
    mov rsp, [rbx + {left_stack}]
    pop rbx
    ret

    .globl pageblind_descend
pageblind_descend:
    push rbx
    mov rbx, rdi
    mov [rbx + {left_stack}], rsp
    lea rsp, [rbx + {wait_stack}]
    call pageblind_unlock
    mov ecx, {ghcb_msr}
    mov eax, {run_level}
    mov edx, esi
    wrmsr
    rep vmmcall
    jmp 3b
    .text
"#,
    is_held = sym IS_HELD, halted = sym HALTED, holder = sym HOLDER,
    index = const offset_of!(Record, index), patience = const offset_of!(Record, patience),
    is_outdated = const offset_of!(Record, is_outdated), is_poked = const offset_of!(Record, is_poked),
    left_stack = const offset_of!(Record, left_stack), wait_stack = const stack::WAIT,
    interrupts = const offset_of!(Record, interrupts), hv = const HV,
    addressee = const apic::ADDRESSEE, command = const apic::COMMAND,
    poke = const apic::ASSERT | apic::POKE,
    ghcb_msr = const ghcb::MSR, run_level = const ghcb::short::RUN_LEVEL,
);

unsafe extern "C" {
    fn pageblind_rest(record: u64, word: &AtomicU32, looks: u64);
    fn pageblind_descend(record: u64, vmpl: u32);
}

/// Comes first whenever this CPU has the lock again.
#[inline]
pub(crate) fn arrive() {
    let own = cpus::own();
    if own.is_outdated.load(Relaxed) {
        own.is_outdated.store(false, Relaxed);
        own.is_stale.store(false, Relaxed);
        cpus::note_loss();
    }
}

/// With no `looks` it halts.
#[inline]
fn rest(word: &AtomicU32, looks: u64) {
    cpus::own().is_poked.store(false, Relaxed);
    // SAFETY: it keeps the registers that a call must keep, and returns with the lock.
    unsafe { pageblind_rest(cpus::own().top(0), word, looks) };
    arrive();
}

/// Gives it up for about as long as another CPU needs to take it.
pub fn pass() {
    static NEVER: AtomicU32 = AtomicU32::new(0);
    rest(&NEVER, 2000);
}

/// Gives the lock up until `word` is not zero, until a [`poke`], or for so many `looks`.
/// The word must never move.
#[inline]
pub fn spin(word: &'static AtomicU32, looks: u64) {
    rest(word, looks.max(1));
}

/// Gives it up until an interrupt or a [`poke`].
pub fn halt() {
    sensor::excuse(|| rest(&IS_HELD, 0));
}

/// Gives it up while the host runs a lower level on this CPU, or pretends to.
pub(crate) fn descend(vmpl: u8) {
    // SAFETY: as in `rest`.
    unsafe { pageblind_descend(cpus::own().top(0), vmpl.into()) };
    arrive();
}

/// Ends another CPU's [`spin`], or its [`halt`].
pub fn poke(cpu: usize, has_halted: bool) {
    cpus::record(cpu).is_poked.store(true, Relaxed);
    if has_halted {
        sensor::excuse(|| apic::poke(cpu));
    }
}

/// Ends all work in the VM.
pub fn keep_for_ever() -> ! {
    tlb::withdraw_all(!0);
    loop {
        x86_64::instructions::hlt();
    }
}
