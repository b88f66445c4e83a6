//! What a freestanding executable needs besides its `start`.

#[path = "bytes.rs"]
mod bytes;

use core::{arch::global_asm, panic::PanicInfo};

use crate::{Heap, abort, start};

#[global_allocator]
static HEAP: Heap = Heap::new();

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
    start = sym start,
);

#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    abort(format_args!(
        "internal error: {} at {:?}",
        info.message(),
        info.location()
    ))
}
