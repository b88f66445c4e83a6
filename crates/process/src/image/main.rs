//! The core as a freestanding executable: no libc, no loader, no thread-local storage.

#![no_std]
#![no_main]

mod bytes;

use core::{arch::global_asm, panic::PanicInfo};

#[global_allocator]
static HEAP: pageblind_process::Heap = pageblind_process::Heap::new();

global_asm!(
    ".globl _start",
    "_start:",
    "mov rdi, rsp",
    "call {start}",
    // The precompiled `alloc` names these, but nothing unwinds.
    ".globl rust_eh_personality, _Unwind_Resume",
    "rust_eh_personality:",
    "_Unwind_Resume:",
    "ud2",
    start = sym pageblind_process::start,
);

#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    pageblind_process::abort(format_args!(
        "internal error: {} at {:?}",
        info.message(),
        info.location()
    ))
}
