//! The pages that the kernel lends to ring 3: the ways back, the refill's loop, and the words at
//! `%gs`. Each core has its own, and a program that tampers with them harms only itself.

use core::{arch::global_asm, ops::Range};

use abi::{
    access_map,
    context::{TICK_BITS, slot},
    layout::PAGE_SIZE,
    vm::machine::{EXIT_CODE, WINDOW},
};
use defence::Use;
use platform::Access;
use ring0::{entry::vector, guest, sensor, tlb};

use super::lower::{LowerHalf, rights};
use crate::{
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

/// From one core's window to the next.
const SPACING: u64 = 16 * PAGE_SIZE;
const _: () = assert!(LIST.end < SPACING);

/// Among several cores: the instructions between two looks at [`HALT`].
const LOOK_EVERY: u32 = 4096;
/// How many pages one round of a refill touches.
pub const LIST_ROOM: usize = (LIST.end - LIST.start) as usize / 8;
/// Where an entry of the list says how its address is touched.
const USE_SHIFT: u32 = 56;

/// What to add to the counter to find whether the budget is spent.
pub const LIMIT: u32 = slot::END;
/// Unless it is zero, the next reading ends the run.
pub const HALT: u32 = slot::END + 8;
/// What each reading moves from the limit to the counter.
const STRIDE: u32 = slot::END + 16;
const SPILLS: [u32; 2] = [slot::END + 24, slot::END + 32];

// A tick comes to the reading when the counter is not below zero, which with a sensor it never is.
// Flags stay as they are. In a refill, `rbp` says whether other cores may be writing.
global_asm!(
    r#"
    .section .rodata.window, "a"
    .globl pageblind_window, pageblind_window_end
    .globl pageblind_reading, pageblind_reading_on_snp, pageblind_refill, pageblind_refill_next
pageblind_window:
.Ltick:
    .rept 3
    int {leave}
    ud2
    .endr
.Lrefilled:
    int {leave}
    ud2

pageblind_reading_on_snp:
    mov gs:[{spill}], rcx
    mov gs:[{other_spill}], rax
    lahf
    mov ecx, {selector}
    lsl ecx, ecx
    sahf
    mov rax, gs:[{other_spill}]
    jmp .Lread
pageblind_reading:
    mov gs:[{spill}], rcx
    mov rcx, [rip + pageblind_window + {exit_code}]
.Lread:
    jrcxz 1f
2:  mov rcx, gs:[{spill}]
    jmp .Ltick
1:  mov rcx, gs:[{halt}]
    jrcxz 3f
    jmp 2b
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
    mov rcx, gs:[{stride}]
    jrcxz .Lgo_on
    jmp .Lstride
.Lgo_on:
    mov rcx, gs:[{spill}]
    jmp qword ptr gs:[{resume}]
.Lstride:
    mov rax, gs:[{limit}]
    not rax
    lea rax, [rax + rcx]
    not rax
    mov gs:[{limit}], rax
    mov rax, rcx
    mov rcx, gs:[{lent}]
    jrcxz 9f
    mov rcx, gs:[{counter}]
    lea rcx, [rcx + rax]
    mov gs:[{counter}], rcx
    mov eax, 0
9:  lea r11, [r11 + rax]
    mov rax, gs:[{other_spill}]
    jmp .Lgo_on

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
    test ebp, ebp
    jnz .Llocked
    mov [rbx], cl
    jmp pageblind_refill_next
.Llocked:
    lock or byte ptr [rbx], 0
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
    leave = const vector::LEAVE, selector = const sensor::SELECTOR, exit_code = const SENSOR + EXIT_CODE % PAGE_SIZE,
    spill = const SPILLS[0], other_spill = const SPILLS[1], limit = const LIMIT,
    halt = const HALT, stride = const STRIDE, lent = const slot::LENT,
    counter = const slot::COUNTER, resume = const slot::RESUME, write = const Use::Write as u8,
    map_start = const access_map::EXTENT.start, map_end = const access_map::EXTENT.end,
);

unsafe extern "C" {
    safe static pageblind_window: u8;
    safe static pageblind_window_end: u8;
    safe static pageblind_reading: u8;
    safe static pageblind_reading_on_snp: u8;
    safe static pageblind_refill: u8;
    safe static pageblind_refill_next: u8;
}

/// The window's first instructions, four bytes apart: none starts where another has ended, or an
/// injected call could pass for that other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    Tick,
    Syscall,
    Miss,
    Refilled,
}

fn offset(label: *const u8) -> u64 {
    label as u64 - &raw const pageblind_window as u64
}

#[derive(Default)]
pub struct Window {
    /// From the first core's.
    shift: u64,
    pub has_sensor: bool,
    /// The instructions between two readings, if it takes any.
    stride: Option<u32>,
    /// The frame of the sensor that it shows.
    sensor: u64,
}

impl Window {
    /// Only for the words of another core's.
    pub fn of(core: usize) -> Self {
        Self {
            shift: core as u64 * SPACING,
            ..Self::default()
        }
    }

    pub fn open(core: usize, lower: &mut LowerHalf) -> Self {
        let mut window = Self::of(core);
        let pages = window.in_ring0(0)..window.in_ring0(LIST.end);
        space::back(space::current(), pages).unwrap_or_else(|| out_of_memory());
        let (code, length) = (window.in_ring0(0), offset(&raw const pageblind_window_end));
        // SAFETY: the code is less than a page, and no core uses these pages.
        unsafe {
            (code as *mut u8).copy_from(&raw const pageblind_window, length as usize);
            window.word(0).write_bytes(0, PAGE_SIZE as usize / 8);
        }
        window.set(slot::ON_TICK, window.address(Way::Tick));
        window.set(slot::ON_SYSCALL, window.address(Way::Syscall));
        window.set(slot::ON_MISS, window.address(Way::Miss));
        window.set(slot::INDEX_MASK, access_map::INDEX_MASK);
        window.has_sensor = shared::has_sensor();
        if window.has_sensor {
            window.take_readings(0);
        }
        window.expose(lower);
        window
    }

    /// Has it take readings, if only to notice a [`HALT`].
    pub fn heed_halts(&mut self) {
        self.take_readings(self.stride.unwrap_or(LOOK_EVERY));
    }

    fn take_readings(&mut self, stride: u32) {
        self.stride = Some(stride);
        let reading = match guest::is_snp() {
            true => &raw const pageblind_reading_on_snp,
            false => &raw const pageblind_reading,
        };
        self.set(slot::ON_TICK, self.in_ring3(offset(reading)));
        self.set(STRIDE, below_zero(stride));
    }

    /// A run of about `budget` instructions begins. Gives the counter's first value.
    pub fn begin(&mut self, budget: u32) -> u64 {
        let first = self.stride.map_or(budget, |stride| stride.min(budget));
        self.set(LIMIT, below_zero(budget - first));
        below_zero(first)
    }

    /// Maps the pages in ring 3.
    pub fn expose(&mut self, lower: &mut LowerHalf) {
        self.sensor = sensor::frame();
        for offset in (0..LIST.end).step_by(PAGE_SIZE as usize) {
            let own = space::current().entry(self.in_ring0(offset)) & FRAME;
            let (frame, access) = match offset {
                0 => (own, Access::EXECUTE),
                SENSOR => (self.sensor, Access::READ),
                _ if CONTEXT.contains(&offset) => (own, Access::WRITE),
                _ => (own, Access::READ),
            };
            let slot = lower.slot(self.in_ring3(offset));
            slot.set(frame | rights(access) | ACCESSED | DIRTY);
        }
    }

    /// Has it show the sensor of the CPU that its task has come to.
    #[inline]
    pub fn follow_sensor(&mut self) {
        if self.has_sensor
            && core::mem::replace(&mut self.sensor, sensor::frame()) != sensor::frame()
            && let Some(slot) = space::current().find(self.in_ring3(SENSOR))
        {
            tlb::withdraw();
            slot.set(slot.get() & !FRAME | self.sensor);
        }
    }

    fn in_ring0(&self, offset: u64) -> u64 {
        layout::WINDOW + self.shift + offset
    }

    fn in_ring3(&self, offset: u64) -> u64 {
        WINDOW + self.shift + offset
    }

    pub fn gs_base(&self) -> u64 {
        self.in_ring3(CONTEXT.start)
    }

    fn address(&self, way: Way) -> u64 {
        self.in_ring3(4 * way as u64)
    }

    /// The one that ends at `rip`.
    pub fn way_before(&self, rip: u64) -> Option<Way> {
        [Way::Tick, Way::Syscall, Way::Miss, Way::Refilled]
            .into_iter()
            .find(|&way| self.address(way) + 2 == rip)
    }

    /// Where a refill starts, where it goes on after a page that cannot be touched, and its stack.
    pub fn refill_addresses(&self) -> [u64; 3] {
        let labels = [
            &raw const pageblind_refill,
            &raw const pageblind_refill_next,
        ];
        let [start, next] = labels.map(|label| self.in_ring3(offset(label)));
        [start, next, self.gs_base() + PAGE_SIZE - 16]
    }

    fn word(&self, offset: u32) -> *mut u64 {
        self.in_ring0(CONTEXT.start + u64::from(offset & 0xff8)) as *mut u64
    }

    pub fn get(&self, offset: u32) -> u64 {
        // SAFETY: it stays within the context's first page, which any core may be writing.
        unsafe { self.word(offset).read_volatile() }
    }

    pub fn set(&mut self, offset: u32, value: u64) {
        // SAFETY: as above.
        unsafe { self.word(offset).write_volatile(value) }
    }

    pub fn access_map(&mut self) -> &mut [u64] {
        let start = self.in_ring0(CONTEXT.start + u64::from(access_map::EXTENT.start));
        // SAFETY: it lies in the context, and this core does not run while `self` is borrowed. Another
        // that tampers with it changes only words that its own shield distrusts.
        unsafe { core::slice::from_raw_parts_mut(start as *mut u64, access_map::ENTRIES) }
    }

    /// Lists as many addresses as there is room for. Gives the refill's `rdi`, `rsi` and `rdx`.
    pub fn list(&mut self, touches: &mut impl Iterator<Item = (u64, Use)>) -> [u64; 3] {
        // SAFETY: the list's pages are the kernel's to write.
        let list = unsafe { &mut *(self.in_ring0(LIST.start) as *mut [u64; LIST_ROOM]) };
        let mut end = self.in_ring3(LIST.start);
        for (word, (address, how)) in list.iter_mut().zip(touches) {
            *word = (how as u64) << USE_SHIFT | address;
            end += 8;
        }
        [self.in_ring3(LIST.start), end, (1 << USE_SHIFT) - 1]
    }
}

/// A counter that so many instructions bring to zero.
fn below_zero(instructions: u32) -> u64 {
    (u64::from(instructions) << TICK_BITS).wrapping_neg()
}
