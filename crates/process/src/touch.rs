//! Loading pages into the TLB.

use core::{
    arch::{asm, global_asm, x86_64::*},
    mem::{MaybeUninit, offset_of},
    ops::Range,
};

use abi::layout::{PAGE_SIZE, REFILL_RET_OFFSET};
use defence::{Choice, Touch, Use};
use linux::{copy, sys::address};
use platform::Access;
use rangemap::RangeMap;

const RET: u8 = 0xc3;
/// The part of a page of code that is searched for a `ret`.
const WINDOW: usize = 256;

/// Pages of code, and of data, that are touched between two readings of the sensor.
const CODE_STEP: usize = 32;
const DATA_STEP: usize = 96;
const LOCKED_STEP: usize = 32;
/// Rows of places that call a `ret`, a row for a step. With one target each they are predicted, as
/// a loop's call is not.
const ROWS: usize = 64;
const CALL_SIZE: usize = 6;
const ROW_SIZE: usize = CODE_STEP * CALL_SIZE + 1;
/// The lines of a page that data touches take turns at. One would not fit the second-level cache,
/// and all would empty the first.
const LINES: usize = 16;

global_asm!(
    r"
    .globl pageblind_touch, pageblind_touch_loads, pageblind_touch_next, pageblind_touch_rows
    .p2align 6
pageblind_touch:
    sub rsp, 8
    xor r8d, r8d
    jmp 3f
2:  or ax, [rdi + {ret}]
    call rax
    jmp pageblind_touch_next
1:  mov rax, [rdi + {page}]
    shl rax, 12
    cmp byte ptr [rdi + {how}], {write}
    ja 2b
    lea rcx, [rax + r8]
    movzx eax, dx
    lea rcx, [rcx + rax]
    mov rax, rcx
    cmovne rax, rsp
    add r8d, 64
    and r8d, 64 * ({lines} - 1)
pageblind_touch_loads:
    movzx ecx, byte ptr [rcx]
    test edx, edx
    js 4f
    mov [rax], cl
    jmp pageblind_touch_next
4:  lock or byte ptr [rax], 0
pageblind_touch_next:
    add rdi, {size}
3:  cmp rdi, rsi
    jb 1b
    add rsp, 8
    ret

    .p2align 6
pageblind_touch_rows:
    .rept {rows}
    .set place, -8 * {calls}
    .rept {calls}
    .byte 0xff, 0x97 /* call [rdi + place] */
    .long place
    .set place, place + 8
    .endr
    ret
    .endr
",
    page = const offset_of!(Touch, page), how = const offset_of!(Touch, how), size = const size_of::<Touch>(),
    write = const Use::Write as u8, ret = const offset_of!(Touch, ret), lines = const LINES, calls = const CODE_STEP,
    rows = const ROWS,
);

unsafe extern "C" {
    fn pageblind_touch(first: *const Touch, end: *const Touch, manner: u32);
    safe static pageblind_touch_loads: u8;
    safe static pageblind_touch_next: u8;
    safe static pageblind_touch_rows: u8;
}

/// Cuts a refill's lists into steps, each with its row. They get shorter with each `spoilt` pass
/// but the first, which cold caches explain.
pub fn steps(
    [code, data]: [&[Touch]; 2],
    spoilt: u32,
    is_locked: bool,
) -> impl Iterator<Item = (usize, &[Touch])> {
    let shift = spoilt.clamp(1, 4) - 1;
    let data_step = if is_locked { LOCKED_STEP } else { DATA_STEP };
    let steps = (code.chunks(CODE_STEP >> shift)).chain(data.chunks(data_step >> shift));
    (0..ROWS).cycle().zip(steps)
}

/// Reads each page, writes the byte back where it may, or calls the page's `ret`. `among` is this
/// core's index, if there are several.
///
/// # Safety
/// Each must be mapped as [`Private::touch_of`] found it.
pub unsafe fn touch(row: usize, list: &[Touch], among: Option<usize>) {
    // The sign asks for locked writes, and the rest is an offset: cores must not fight over lines.
    let manner = among.map_or(0, |index| {
        (1 << 31) | ((index * LINES * 64) as u32 % PAGE_SIZE as u32)
    });
    let mut rets = [const { MaybeUninit::uninit() }; CODE_STEP];
    let code = list.iter().take_while(|touch| touch.how == Use::Execute);
    let mut count = 0;
    for (ret, touch) in rets.iter_mut().zip(code) {
        ret.write(touch.page * PAGE_SIZE + u64::from(touch.ret));
        count += 1;
    }
    let place = row % ROWS * ROW_SIZE + (CODE_STEP - count) * CALL_SIZE;
    let first = address(&pageblind_touch_rows) + place as u64;
    if among.is_some() {
        // A locked write waits for the one before, so their misses must overlap here.
        for (line, touch) in (0..LINES as u64).cycle().zip(&list[count..]) {
            let address = touch.page * PAGE_SIZE + u64::from(manner as u16) + 64 * line;
            // SAFETY: a prefetch changes nothing, and never faults.
            unsafe { asm!("prefetchw [{}]", in(reg) address, options(nostack, preserves_flags)) };
        }
    }
    let Range { start, end } = list[count..].as_ptr_range();
    // SAFETY: from `first` on, the addresses that were written are called, and each holds a `ret`.
    // No byte changes, since a write is locked unless this is the only core.
    unsafe {
        asm!("call {}", in(reg) first, in("rdi") rets.as_ptr().add(count));
        pageblind_touch(start, end, manner);
    }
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

    pub fn touch_of(&self, page: u64) -> Option<Touch> {
        let start = page.checked_mul(PAGE_SIZE)?;
        Some(match self.access(start).filter(|access| access.read)? {
            Access { execute: true, .. } => Touch {
                ret: find_ret(start)? as u16,
                ..Touch::new(page, Use::Execute)
            },
            Access { write: true, .. } => Touch::new(page, Use::Write),
            _ => Touch::new(page, Use::Read),
        })
    }
}

/// The offset of a byte that runs as a `ret`, found in a time that does not depend on the page.
///
/// Those at the ends of pages all meet in one set of the caches, and take five times as long.
fn find_ret(start: u64) -> Option<u64> {
    let first = start / PAGE_SIZE * WINDOW as u64 % PAGE_SIZE;
    let (mut window, mut last) = ([0; WINDOW], [0]);
    copy::read(start + first, &mut window).ok()?;
    copy::read(start + REFILL_RET_OFFSET, &mut last).ok()?;
    let rows = window.as_chunks::<16>().0.iter().enumerate().rev();
    let found = rows.fold(REFILL_RET_OFFSET, |found, (index, row)| {
        // SAFETY: every x86-64 CPU has SSE2, and it reads the row.
        let rets = unsafe {
            let row = _mm_loadu_si128(row.as_ptr().cast());
            _mm_movemask_epi8(_mm_cmpeq_epi8(row, _mm_set1_epi8(RET as i8))) as u64
        };
        let offset = first + 16 * index as u64 + u64::from((rets | 1 << 16).trailing_zeros());
        Choice::equal(rets, 0).select(found, offset)
    });
    (last == [RET]).then_some(found)
}
