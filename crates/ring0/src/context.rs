//! Leaving a stack, and coming back to it.

use core::arch::{asm, global_asm};

use crate::{
    cpus::{self, stack},
    guest, tlb,
};

// Stacks lie at the same addresses under all tables, so nothing may use one while the tables change.
global_asm!(
    r"
    .globl pageblind_capture, pageblind_resume
pageblind_capture:
    .irp register, rbx, rbp, r12, r13, r14, r15, rax
    push \register
    .endr
    mov rax, rsi
    mov rsi, rsp
    call rax
    xor eax, eax
    jmp 2f
pageblind_resume:
    mov cr3, rdi
    mov rsp, rsi
    mov eax, 1
2:  .irp register, rdi, r15, r14, r13, r12, rbp, rbx
    pop \register
    .endr
    ret
"
);

type Work<'a> = &'a mut dyn FnMut(u64);

unsafe extern "C" {
    fn pageblind_capture(work: *mut (), call: extern "C" fn(*mut (), u64)) -> bool;
    pub(crate) fn pageblind_resume(root: u64, mark: u64) -> !;
}

/// Gives `work` a mark of this place. False once `work` returns, and true after a [`resume`].
pub fn capture(mut work: Work) -> bool {
    extern "C" fn call(work: *mut (), mark: u64) {
        // SAFETY: it is `capture`'s argument.
        unsafe { (*work.cast::<Work>())(mark) }
    }
    // SAFETY: it keeps the registers that a call must keep, whichever way it returns.
    unsafe { pageblind_capture((&raw mut work).cast(), call) }
}

/// What a new stack must end with, so that resuming at the first of these words calls `entry`.
pub fn first_words(entry: extern "C" fn(u64) -> !, argument: u64) -> [u64; 9] {
    [argument, 0, 0, 0, 0, 0, 0, entry as *const () as u64, 0]
}

/// # Safety
/// Under `root`, the stack above `mark` must be as [`capture`] left it, or hold [`first_words`].
/// Nothing on the present stack is dropped.
pub unsafe fn resume(root: u64, mark: u64) -> ! {
    tlb::announce(root);
    // SAFETY: the caller's promise.
    unsafe { pageblind_resume(root | guest::c_bit(), mark) }
}

/// Drops the present stack for this CPU's spare one, which every address space has.
pub fn abandon(then: extern "C" fn() -> !) -> ! {
    // SAFETY: whatever ran on the spare stack before never goes on.
    unsafe {
        asm!("mov rsp, {}", "call {}", in(reg) cpus::own().top(stack::SPARE), in(reg) then, options(noreturn))
    }
}
