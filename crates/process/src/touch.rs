//! Loading pages into the TLB.

use core::{arch::global_asm, mem::offset_of, ops::Range};

use abi::layout::{PAGE_SIZE, REFILL_RET_OFFSET};
use defence::{Touch, Use};
use rangemap::RangeMap;
use shield::Access;

use crate::{copy, sys::address};

const RET: u8 = 0xc3;

global_asm!(
    r"
    .globl pageblind_touch, pageblind_touch_loads, pageblind_touch_next
    .p2align 6
pageblind_touch:
    sub rsp, 8
    xor edx, edx
    jmp 3f
1:  mov rax, [rdi + {page}]
    shl rax, 12
    cmp byte ptr [rdi + {how}], {write}
    ja 2f
    /* Another line in each page, so that they do not all meet in one set of the cache. */
    lea rcx, [rax + rdx]
    mov rax, rcx
    cmovne rax, rsp
    add edx, 64
    and edx, 0xfc0
pageblind_touch_loads:
    movzx ecx, byte ptr [rcx]
    mov [rax], cl
    jmp pageblind_touch_next
2:  add rax, {ret}
    call rax
pageblind_touch_next:
    add rdi, {size}
3:  cmp rdi, rsi
    jb 1b
    add rsp, 8
    ret
",
    page = const offset_of!(Touch, page), how = const offset_of!(Touch, how), size = const size_of::<Touch>(),
    write = const Use::Write as u8, ret = const REFILL_RET_OFFSET,
);

unsafe extern "C" {
    fn pageblind_touch(first: *const Touch, end: *const Touch);
    safe static pageblind_touch_loads: u8;
    safe static pageblind_touch_next: u8;
}

/// Reads each page, writes the byte back where it may, or calls the page's `ret`.
///
/// # Safety
/// Each must be mapped as [`Private::use_of`] found it.
pub unsafe fn touch(list: &[Touch]) {
    let Range { start, end } = list.as_ptr_range();
    // SAFETY: no byte changes, since only this thread writes private memory. Code pages hold a `ret`.
    unsafe { pageblind_touch(start, end) }
}

/// Where a touch that faulted at `rip` goes on: a page may lie past the end of its file.
pub fn recovery(rip: u64) -> Option<u64> {
    let next = address(&pageblind_touch_next);
    (address(&pageblind_touch_loads)..next)
        .contains(&rip)
        .then_some(next)
}

/// The program's private memory. What others share is never touched: a write could undo theirs.
#[derive(Default)]
pub struct Private(RangeMap<u64, Access>);

impl Private {
    pub fn set(&mut self, range: Range<u64>, access: Option<Access>) {
        match access {
            Some(access) => self.0.insert(range, access),
            None => self.0.remove(range),
        }
    }

    pub fn access(&self, address: u64) -> Option<Access> {
        self.0.get(&address).copied()
    }

    pub fn use_of(&self, page: u64) -> Option<Use> {
        let start = page.checked_mul(PAGE_SIZE)?;
        match self.access(start).filter(|access| access.read)? {
            Access { execute: true, .. } => {
                let mut last = [0];
                copy::read(start + REFILL_RET_OFFSET, &mut last).ok()?;
                (last == [RET]).then_some(Use::Execute)
            }
            Access { write: true, .. } => Some(Use::Write),
            _ => Some(Use::Read),
        }
    }
}
