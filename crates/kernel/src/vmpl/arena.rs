//! The heap of the monitor of VMPLs, which is no task. What it holds outlasts every shift.

use core::{
    alloc::Layout,
    ops::Range,
    ptr::{NonNull, null_mut},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use abi::vm::machine::DIRECT;
use ring0::global::Global;
use talc::{DefaultBinning, base::Talc, source::Manual};

static ARENA: Global<Talc<Manual, DefaultBinning>> = Global::new(Talc::new(Manual));
static IS_IN_USE: AtomicBool = AtomicBool::new(false);

/// # Safety
/// The memory must be validated, and nothing else may ever use it.
pub unsafe fn start(memory: Range<u64>) {
    let (first, length) = (
        (DIRECT + memory.start) as *mut u8,
        memory.end - memory.start,
    );
    // SAFETY: the caller's promise.
    unsafe { ARENA.get().claim(first, length as usize) };
}

/// Has the allocator use the arena meanwhile.
///
/// # Safety
/// `work` must keep the lock. Only such work may free its blocks, and it may free no others.
pub unsafe fn within<T>(work: impl FnOnce() -> T) -> T {
    IS_IN_USE.store(true, Relaxed);
    let result = work();
    IS_IN_USE.store(false, Relaxed);
    result
}

#[inline]
pub fn is_in_use() -> bool {
    IS_IN_USE.load(Relaxed)
}

/// # Safety
/// The size must not be zero.
#[cold]
pub unsafe fn allocate(layout: Layout) -> *mut u8 {
    // SAFETY: the caller's promise.
    unsafe { ARENA.get().allocate(layout) }.map_or(null_mut(), NonNull::as_ptr)
}

/// # Safety
/// The block must be from [`allocate`], with this layout.
#[cold]
pub unsafe fn free(block: *mut u8, layout: Layout) {
    // SAFETY: the caller's promise.
    unsafe { ARENA.get().deallocate(block, layout) }
}
