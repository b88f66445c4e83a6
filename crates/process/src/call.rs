//! A system call that a signal can cut short, with no gap between looking for one and sleeping.

use core::{arch::global_asm, sync::atomic::AtomicU64};

use shield::{Outcome, Request};

use crate::sys::{address, address_mut};

global_asm!(
    r"
    .globl pageblind_call, pageblind_call_checks, pageblind_call_enters
    .globl pageblind_call_not_started, pageblind_call_interrupted
pageblind_call:
    mov r11, rsi
    mov rax, [rdi]
    mov rsi, [rdi + 16]
    mov rdx, [rdi + 24]
    mov r10, [rdi + 32]
    mov r8, [rdi + 40]
    mov r9, [rdi + 48]
    mov rdi, [rdi + 8]
    xor ecx, ecx
pageblind_call_checks:
    cmp qword ptr [r11], 0
    jne pageblind_call_not_started
pageblind_call_enters:
    syscall
    xor edx, edx
    ret
pageblind_call_not_started:
    mov edx, 1
    ret
pageblind_call_interrupted:
    mov edx, 2
    ret
"
);

/// An [`Outcome`] as two words.
#[repr(C)]
pub struct Raw {
    pub reply: i64,
    pub cut: u64,
}

unsafe extern "C" {
    fn pageblind_call(call: &[u64; 7], stop: &AtomicU64) -> Raw;
    safe static pageblind_call_checks: u8;
    safe static pageblind_call_enters: u8;
    safe static pageblind_call_not_started: u8;
    safe static pageblind_call_interrupted: u8;
}

impl From<Raw> for Outcome {
    fn from(raw: Raw) -> Self {
        match raw.cut {
            0 => Self::Replied(raw.reply),
            1 => Self::NotStarted,
            _ => Self::Interrupted,
        }
    }
}

/// Makes a call (its number, then its arguments) unless `stop` is set. Whoever sets `stop` later
/// must also signal this thread.
///
/// # Safety
/// As for [`crate::sys::raw`].
pub unsafe fn unless(stop: &AtomicU64, call: &[u64; 7]) -> Raw {
    // SAFETY: the caller's promise.
    unsafe { pageblind_call(call, stop) }
}

/// Where a thread that a signal found at `rip` goes on.
///
/// Linux puts a call that it would restart back on its `syscall`, which has set `rcx` by then.
pub fn cut_short(rip: u64, rcx: u64) -> u64 {
    match (address(&pageblind_call_checks)..=address(&pageblind_call_enters)).contains(&rip) {
        true if rcx == 0 => address(&pageblind_call_not_started),
        true => address(&pageblind_call_interrupted),
        false => rip,
    }
}

/// A request as a number and arguments. The host is this process's kernel, so nothing is copied.
pub fn words(request: &mut Request) -> [u64; 7] {
    let base = address_mut(request.data_mut());
    let [a, b, c, d, e, f] = request.place(base);
    [request.number().into(), a, b, c, d, e, f]
}
