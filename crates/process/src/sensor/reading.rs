//! The reading between two ticks, which goes straight back to the program unless it finds something.
//!
//! It uses no stack and no page but its own, the context and the canaries, whatever the program did.

use core::arch::global_asm;

use abi::context::{TICK_BITS, slot};
use defence::sensor::{LEAST_CONTROL_CYCLES, LOST_RATIO};

use super::canary;
use crate::context::SENSOR_SLOTS;

/// A pace of so few instructions fits in what a CPU runs out of order.
const CLOSE: i64 = 512;
/// A string instruction with this count may take as long as an exit.
pub const SLOW_COUNT: u64 = 256;

/// The time stamp at the last reading.
pub const LAST: u32 = SENSOR_SLOTS;
/// The counter at the start of a span.
pub const PACE: u32 = SENSOR_SLOTS + 8;
/// What the counter has gained in this run's finished spans, and what ends the run.
pub const CHARGED: u32 = SENSOR_SLOTS + 16;
pub const BUDGET: u32 = SENSOR_SLOTS + 24;
pub const SPANS: u32 = SENSOR_SLOTS + 32;
/// Readings until the next probe, and between two.
pub const UNTIL_PROBE: u32 = SENSOR_SLOTS + 40;
pub const PROBE_EVERY: u32 = SENSOR_SLOTS + 48;
/// The canary that a probe times, and the spare that confirms its loss.
pub const CANARY: u32 = SENSOR_SLOTS + 56;
pub const SPARE: u32 = SENSOR_SLOTS + 64;
/// Set once a probe has found the canary lost.
pub const LOST: u32 = SENSOR_SLOTS + 72;
/// Where it leaves for the runtime.
pub const LEAVE: u32 = SENSOR_SLOTS + 80;
/// The cycles that this run's probes took.
pub const PROBING: u32 = SENSOR_SLOTS + 88;
/// Three registers, the flags, and a time.
const SAVED: u32 = SENSOR_SLOTS + 96;
/// The cycles of the longest span that is no gap.
pub const LONGEST: u32 = SENSOR_SLOTS + 136;
/// Set by another core, for which this one is to stop.
pub const HALT: u32 = SENSOR_SLOTS + 144;
/// The cycles of the longest lap so far of this stay in the runtime.
pub const LONGEST_LAP: u32 = SENSOR_SLOTS + 152;
/// The cycles of the longest gap that a probe alone follows, and how many such this run has had.
pub const PASSING: u32 = SENSOR_SLOTS + 160;
pub const PASSED: u32 = SENSOR_SLOTS + 168;

global_asm!(
    r"
    .macro load_canary slot
    mov rax, gs:[\slot]
    .rept {pages}
    mov rax, [rax]
    .endr
    .endm

    .macro fenced_now
    lfence
    rdtsc
    lfence
    .endm

    .macro restore
    mov eax, gs:[{saved} + 24]
    add al, 0x7f
    sahf
    mov rax, gs:[{saved}]
    mov rdx, gs:[{saved} + 8]
    .endm

    .globl pageblind_on_reading, pageblind_reading_page
    .p2align 10
pageblind_on_reading:
    mov gs:[{saved}], rax
    mov gs:[{saved} + 8], rdx
    lahf
    seto al
    mov gs:[{saved} + 24], eax
    /* Else a reading runs ahead of slow work, and a later span gets its time. */
    cmp qword ptr gs:[{slow}], 0
    jne 6f
    cmp qword ptr gs:[{pace}], {close}
    jl 1f
6:  lfence
1:  rdtsc
    shl rdx, 32
    or rdx, rax
    mov rax, rdx
    sub rax, gs:[{last}]
    cmp rax, gs:[{longest}]
    ja 7f
8:  mov gs:[{last}], rdx
    inc qword ptr gs:[{spans}]
    mov qword ptr gs:[{slow}], 0
    /* The counter starts again, in its register or in its slot. */
    mov rdx, gs:[{pace}]
    mov rax, r11
    cmp byte ptr gs:[{lent}], 0
    cmovne rax, gs:[{counter}]
    cmove r11, rdx
    mov gs:[{counter}], rdx
    sub rax, rdx
    add rax, gs:[{charged}]
    mov gs:[{charged}], rax
    cmp rax, gs:[{budget}]
    jae 3f
    cmp byte ptr gs:[{halt}], 0
    jne 3f
    dec qword ptr gs:[{until_probe}]
    jz 4f
2:  restore
    jmp qword ptr gs:[{resume}]

7:  cmp rax, gs:[{passing}]
    ja 3f
    cmp qword ptr gs:[{slow}], {slow_count}
    jae 3f
    inc qword ptr gs:[{passed}]
    mov qword ptr gs:[{until_probe}], 1
    jmp 8b

4:  mov rax, gs:[{probe_every}]
    mov gs:[{until_probe}], rax
    mov gs:[{saved} + 16], rcx
    fenced_now
    mov gs:[{saved} + 32], eax
    load_canary {canary}
    fenced_now
    mov ecx, eax
    load_canary {canary}
    lfence
    rdtsc
    mov edx, eax
    sub edx, gs:[{last}]
    add gs:[{probing}], rdx
    sub eax, ecx
    mov edx, ecx
    sub edx, gs:[{saved} + 32]
    mov rcx, gs:[{saved} + 16]
    cmp eax, {least_control}
    jb 5f
    imul rax, rax, {lost_ratio}
    cmp rdx, rax
    ja 5f
    load_canary {spare}
    jmp 2b

5:  mov byte ptr gs:[{lost}], 1
3:  restore
    jmp qword ptr gs:[{leave}]
pageblind_reading_page:
    ret
",
    last = const LAST, pace = const PACE, charged = const CHARGED, budget = const BUDGET, spans = const SPANS,
    until_probe = const UNTIL_PROBE, probe_every = const PROBE_EVERY, canary = const CANARY, spare = const SPARE,
    probing = const PROBING, lost = const LOST, leave = const LEAVE, saved = const SAVED, pages = const canary::PAGES,
    slow = const slot::SLOW, lent = const slot::LENT, counter = const slot::COUNTER, resume = const slot::RESUME,
    passing = const PASSING, passed = const PASSED, slow_count = const SLOW_COUNT,
    close = const -(CLOSE << TICK_BITS),
    longest = const LONGEST, halt = const HALT, least_control = const LEAST_CONTROL_CYCLES, lost_ratio = const LOST_RATIO,
);

unsafe extern "C" {
    pub safe static pageblind_on_reading: u8;
    /// Does nothing but put the reading's page in the TLB.
    pub safe fn pageblind_reading_page();
}
