//! Threads of the runtime's own.

use core::{arch::asm, sync::atomic::AtomicU32};

use abi::calls::{Errno, Sysno};
use linux_raw_sys::general::*;

use crate::{signals, sys};

const THREAD: u32 =
    CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM;

/// Starts `work` with all signals blocked, and gives its id. `id` has that until it has ended, and then
/// zero.
///
/// # Safety
/// Nothing else may use the stack that ends at `stack`, and `id` must not move, until then.
pub unsafe fn spawn(
    stack: u64,
    id: &AtomicU32,
    work: extern "C" fn(u64) -> !,
    argument: u64,
) -> Result<u32, Errno> {
    let mask = signals::set_mask(u64::MAX);
    let reply: i64;
    // SAFETY: the new thread runs on its own stack, and never returns here.
    unsafe {
        asm!(
            "syscall", "test rax, rax", "jnz 2f", "mov rdi, r12", "call r13", "2:",
            inout("rax") Sysno::clone as u64 => reply,
            in("rdi") u64::from(THREAD | CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID), in("rsi") stack,
            in("rdx") id.as_ptr(), in("r10") id.as_ptr(), in("r12") argument, in("r13") work,
            out("rcx") _, out("r11") _,
        );
    }
    signals::set_mask(mask);
    Errno::from_ret(reply as usize).map(|id| id as u32)
}

pub fn exit() -> ! {
    loop {
        _ = sys::plain(Sysno::exit, [0]);
    }
}
