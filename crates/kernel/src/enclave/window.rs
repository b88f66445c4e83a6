//! The pages that the kernel lends to ring 3: the ways back, the refill's loop, and the words at
//! `%gs`. They are this enclave's alone, and one that tampers with them harms only itself.

use core::{arch::global_asm, ops::Range, sync::atomic::Ordering::Relaxed};

use abi::{
    access_map,
    context::slot,
    layout::{PAGE_SIZE, page_floor},
    vm::machine::{EXIT_CODE, WINDOW},
};
use defence::Use;
use platform::Access;

use super::lower::{LowerHalf, rights};
use crate::{
    cpu::ring3::vector,
    heap::out_of_memory,
    layout,
    memory::{
        space,
        tables::{ACCESSED, DIRTY, FRAME},
    },
    shared,
};

/// Offsets in the window. The code is at zero.
const SENSOR: u64 = PAGE_SIZE;
const CONTEXT: Range<u64> = 2 * PAGE_SIZE..2 * PAGE_SIZE + access_map::EXTENT.end as u64;
const LIST: Range<u64> = CONTEXT.end..CONTEXT.end + 4 * PAGE_SIZE;

pub const GS_BASE: u64 = WINDOW + CONTEXT.start;
pub const REFILL_STACK: u64 = GS_BASE + PAGE_SIZE;
/// How many pages one round of a refill touches.
pub const LIST_ROOM: usize = (LIST.end - LIST.start) as usize / 8;
/// Where an entry of the list says how its address is touched.
const USE_SHIFT: u32 = 56;

/// With a sensor: what to add to the counter to find whether the budget is spent.
pub const LIMIT: u32 = slot::END;
const SPILLS: [u32; 2] = [slot::END + 8, slot::END + 16];

// With a sensor the counter never goes below zero, so every tick comes here. Flags stay as they are.
global_asm!(
    r#"
    .section .rodata.window, "a"
    .globl pageblind_window, pageblind_window_end
    .globl pageblind_sensing_tick, pageblind_refill, pageblind_refill_next
pageblind_window:
.Ltick:
    int {leave}
    int {leave}
    int {leave}
.Lrefilled:
    int {leave}

pageblind_sensing_tick:
    mov gs:[{spill}], rcx
    mov rcx, [rip + pageblind_window + {exit_code}]
    jrcxz 3f
2:  mov rcx, gs:[{spill}]
    jmp .Ltick
3:  mov gs:[{other_spill}], rax
    mov rax, r11
    mov rcx, gs:[{lent}]
    jrcxz 8f
    mov rax, gs:[{counter}]
8:  mov rcx, gs:[{limit}]
    lea rcx, [rcx + rax]
    mov rax, gs:[{other_spill}]
    bswap rcx
    movzx ecx, cl
    jrcxz 2b
    mov rcx, gs:[{spill}]
    jmp qword ptr gs:[{resume}]

pageblind_refill:
    /* Ticks need the sensor's page. */
    mov eax, [rip + pageblind_window + {exit_code}]
    mov eax, {map_start}
4:  or byte ptr gs:[rax], 0
    add eax, 4096
    cmp eax, {map_end}
    jb 4b
    jmp 7f
5:  mov rax, [rdi]
    movzx ecx, byte ptr [rdi + 7]
    and rax, rdx
    cmp ecx, {write}
    ja 6f
    mov rbx, rax
    cmovne rbx, rsp
    movzx ecx, byte ptr [rax]
    mov [rbx], cl
    jmp pageblind_refill_next
6:  call rax
pageblind_refill_next:
    add rdi, 8
7:  cmp rdi, rsi
    jb 5b
    jmp .Lrefilled
pageblind_window_end:
    .text
"#,
    leave = const vector::LEAVE, exit_code = const SENSOR + EXIT_CODE % PAGE_SIZE,
    spill = const SPILLS[0], other_spill = const SPILLS[1], limit = const LIMIT, lent = const slot::LENT,
    counter = const slot::COUNTER, resume = const slot::RESUME, write = const Use::Write as u8,
    map_start = const access_map::EXTENT.start, map_end = const access_map::EXTENT.end,
);

unsafe extern "C" {
    safe static pageblind_window: u8;
    safe static pageblind_window_end: u8;
    safe static pageblind_sensing_tick: u8;
    safe static pageblind_refill: u8;
    safe static pageblind_refill_next: u8;
}

/// The window's first instructions, two bytes each.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    Tick,
    Syscall,
    Miss,
    Refilled,
}

impl Way {
    pub fn address(self) -> u64 {
        WINDOW + 2 * self as u64
    }

    /// The one that ends at `rip`.
    pub fn before(rip: u64) -> Option<Self> {
        [Self::Tick, Self::Syscall, Self::Miss, Self::Refilled]
            .into_iter()
            .find(|way| way.address() + 2 == rip)
    }
}

fn offset(label: *const u8) -> u64 {
    label as u64 - &raw const pageblind_window as u64
}

/// Where a refill starts, and where it goes on after a page that cannot be touched.
pub fn refill_addresses() -> [u64; 2] {
    [
        &raw const pageblind_refill,
        &raw const pageblind_refill_next,
    ]
    .map(|label| WINDOW + offset(label))
}

pub struct Window {
    pub has_sensor: bool,
}

impl Window {
    pub fn new() -> Self {
        let pages = layout::WINDOW..layout::WINDOW + LIST.end;
        space::back(space::current(), pages).unwrap_or_else(|| out_of_memory());
        let length = offset(&raw const pageblind_window_end) as usize;
        // SAFETY: the code is less than a page, and its page is new.
        unsafe { (layout::WINDOW as *mut u8).copy_from(&raw const pageblind_window, length) };
        let mut window = Self {
            has_sensor: shared::header().has_sensor.load(Relaxed) != 0,
        };
        let on_tick = match window.has_sensor {
            true => WINDOW + offset(&raw const pageblind_sensing_tick),
            false => Way::Tick.address(),
        };
        window.set(slot::ON_TICK, on_tick);
        window.set(slot::ON_SYSCALL, Way::Syscall.address());
        window.set(slot::ON_MISS, Way::Miss.address());
        window.set(slot::INDEX_MASK, access_map::INDEX_MASK);
        window
    }

    /// Maps the pages in ring 3.
    pub fn expose(&self, lower: &mut LowerHalf) {
        for offset in (0..LIST.end).step_by(PAGE_SIZE as usize) {
            let own = space::current().entry(layout::WINDOW + offset) & FRAME;
            let (frame, access) = match offset {
                0 => (own, Access::EXECUTE),
                SENSOR => (page_floor(EXIT_CODE), Access::READ),
                _ if CONTEXT.contains(&offset) => (own, Access::WRITE),
                _ => (own, Access::READ),
            };
            let slot = lower.slot(WINDOW + offset);
            slot.set(frame | rights(access) | ACCESSED | DIRTY);
        }
    }

    fn word(offset: u32) -> *mut u64 {
        (layout::WINDOW + CONTEXT.start + u64::from(offset & 0xff8)) as *mut u64
    }

    pub fn get(&self, offset: u32) -> u64 {
        // SAFETY: it stays within the context's first page.
        unsafe { Self::word(offset).read() }
    }

    pub fn set(&mut self, offset: u32, value: u64) {
        // SAFETY: as above.
        unsafe { Self::word(offset).write(value) }
    }

    pub fn access_map(&mut self) -> &mut [u64] {
        let start = layout::WINDOW + CONTEXT.start + u64::from(access_map::EXTENT.start);
        // SAFETY: it lies in the context, and ring 3 does not run while `self` is borrowed.
        unsafe { core::slice::from_raw_parts_mut(start as *mut u64, access_map::ENTRIES) }
    }

    /// Lists as many addresses as there is room for. Gives the refill's `rdi`, `rsi` and `rdx`.
    pub fn list(&mut self, touches: &mut impl Iterator<Item = (u64, Use)>) -> [u64; 3] {
        // SAFETY: the list's pages are the kernel's to write.
        let list = unsafe { &mut *((layout::WINDOW + LIST.start) as *mut [u64; LIST_ROOM]) };
        let mut end = WINDOW + LIST.start;
        for (word, (address, how)) in list.iter_mut().zip(touches) {
            *word = (how as u64) << USE_SHIFT | address;
            end += 8;
        }
        [WINDOW + LIST.start, end, (1 << USE_SHIFT) - 1]
    }
}
