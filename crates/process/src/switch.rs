//! Entering rewritten code, and the ways back from it.

use core::{
    arch::{
        asm, global_asm,
        x86_64::{__cpuid_count, _xgetbv},
    },
    mem::offset_of,
};

use abi::{
    access_map,
    calls::Errno,
    context::{COUNTING_REGISTER, TICK_BITS, slot},
    layout::{PAGE_SIZE, is_miss},
};
use linux::sys;
use platform::{Cpu, Ran, Stop, Trap, VECTOR_FEATURES};

use crate::{
    context::{RUNTIME_STACK, SPARE, SWITCH_SLOTS, get, set},
    gate::pageblind_on_call,
    sensor::Sensor,
};

/// The platform's own slots.
const RUNTIME_RESUME: u32 = SWITCH_SLOTS + 8;
const CPU: u32 = SWITCH_SLOTS + 16;
const FEATURES: u32 = SWITCH_SLOTS + 24;
const REASON: u32 = SWITCH_SLOTS + 32;
const SAVED_RDI: u32 = SPARE;
const RUNTIME_MXCSR: u32 = SWITCH_SLOTS + 48;
/// Five slots: a [`Trap`]'s fields, in order.
const TRAP: u32 = SWITCH_SLOTS + 56;

/// The `XSAVE` header that the quick way out writes, or zero on a CPU that has no such way.
const QUICK_HEADER: u32 = SWITCH_SLOTS + 96;
/// That header while the x87 unit is known to be unused, and else no header at all.
const QUICK_ENTRY: u32 = SWITCH_SLOTS + 104;
/// Where an `XSAVE` image keeps the mask registers, and `zmm16` to `zmm31`.
const MASKS_AT: u32 = SWITCH_SLOTS + 112;
const HIGH_AT: u32 = SWITCH_SLOTS + 120;
/// What this thread's `%fs` base is known to be.
const FS_BASE: u32 = SWITCH_SLOTS + 128;

/// `XSAVE` components: x87 and the upper halves of `zmm0` to `zmm15`; SSE; AVX; the other two.
const SLOW_PARTS: u64 = 0x41;
const SSE: u64 = 2;
const AVX: u64 = 4;
const WIDE_PARTS: u64 = 0xa0;

const TICK: u64 = 0;
const SYSCALL: u64 = 1;
const MISS: u64 = 2;
const TRAPPED: u64 = 3;
/// A lookup met an entry that names no pad, and so faulted.
const EMPTY_ENTRY: u64 = 4;
/// The gate could not store the time.
const FAULTED_CALL: u64 = 5;

// `xsave` and `xrstor` take about as long as a system call. Where the slow parts are unused, as they
// mostly are, plain moves read and write the same image.
global_asm!(
    r"
    .globl pageblind_enter, pageblind_on_tick, pageblind_on_syscall, pageblind_on_miss, pageblind_on_trap
    .globl pageblind_on_empty_entry, pageblind_on_faulted_call
    .p2align 5
pageblind_enter:
    mov gs:[{runtime_stack}], rsp
    mov gs:[{cpu}], rdi
    mov rax, [rdi + 512]
    mov rcx, rax
    and rcx, ~{avx}
    cmp rcx, gs:[{quick_entry}]
    jne 5f
    vzeroupper
    ldmxcsr [rdi + 24]
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    movaps xmm\n, [rdi + 160 + 16 * \n]
    .endr
    test al, {avx}
    jz 4f
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    vinsertf128 ymm\n, ymm\n, [rdi + 576 + 16 * \n], 1
    .endr
4:  test al, {wide_parts}
    jz 6f
    mov ecx, gs:[{masks_at}]
    mov edx, gs:[{high_at}]
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    kmovq k\n, [rdi + rcx + 8 * \n]
    .endr
    .irp n, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31
    vmovaps zmm\n, [rdi + rdx + 64 * (\n - 16)]
    .endr
    jmp 6f
5:  mov eax, gs:[{features}]
    xor edx, edx
    xrstor64 [rdi]
    /* popf is slow, and would let the program set the trap flag on the runtime. */
6:  mov ecx, [rdi + {flags}]
    test ch, 4
    jz 1f
    std
1:  mov ah, cl
    and ch, 8
    add ch, 0x78
    sahf
    .set place, 0
    .irp register, rax, rcx, rdx, rbx, rsp, rbp, rsi, none, r8, r9, r10, r11, r12, r13, r14, r15
    .ifnc \register, none
    mov \register, [rdi + {gpr} + place]
    .endif
    .set place, place + 8
    .endr
    mov rdi, [rdi + {gpr} + 56]
    jmp qword ptr gs:[{resume}]

pageblind_on_miss:
    mov qword ptr gs:[{reason}], {miss}
    jmp 2f
pageblind_on_empty_entry:
    mov qword ptr gs:[{reason}], {empty_entry}
    jmp 2f
pageblind_on_faulted_call:
    mov qword ptr gs:[{reason}], {faulted_call}
    jmp 2f
pageblind_on_trap:
    mov qword ptr gs:[{reason}], {trapped}
    jmp 2f
pageblind_on_tick:
    mov qword ptr gs:[{reason}], {tick}
    jmp 2f
pageblind_on_syscall:
    mov qword ptr gs:[{reason}], {syscall}
2:  mov gs:[{saved_rdi}], rdi
    mov rdi, gs:[{cpu}]
    .set place, 0
    .irp register, rax, rcx, rdx, rbx, rsp, rbp, rsi, none, r8, r9, r10, r11, r12, r13, r14, r15
    .ifnc \register, none
    mov [rdi + {gpr} + place], \register
    .endif
    .set place, place + 8
    .endr
    mov rax, gs:[{saved_rdi}]
    mov [rdi + {gpr} + 56], rax
    mov rsp, gs:[{runtime_stack}]
    pushfq
    pop rax
    /* The runtime runs without the direction and alignment-check flags. */
    test eax, 0x40400
    jz 3f
    push 0x202
    popfq
3:  and eax, 0xed7
    mov [rdi + {flags}], rax
    mov rsi, gs:[{quick_header}]
    test esi, esi
    jz 7f
    mov ecx, 1
    xgetbv
    test al, {slow_parts}
    jnz 7f
    mov gs:[{quick_entry}], rsi
    test al, {avx}
    jz 4f
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    vextractf128 [rdi + 576 + 16 * \n], ymm\n, 1
    .endr
    vzeroupper
    or esi, {avx}
4:  mov [rdi + 512], rsi
    stmxcsr [rdi + 24]
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    movaps [rdi + 160 + 16 * \n], xmm\n
    .endr
    test esi, {wide_parts}
    jz 8f
    mov ecx, gs:[{masks_at}]
    mov edx, gs:[{high_at}]
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    kmovq [rdi + rcx + 8 * \n], k\n
    .endr
    .irp n, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31
    vmovaps [rdi + rdx + 64 * (\n - 16)], zmm\n
    .endr
    jmp 8f
7:  mov qword ptr gs:[{quick_entry}], -1
    mov eax, gs:[{features}]
    xor edx, edx
    xsaveopt64 [rdi]
    vzeroupper
    /* An x87 unit that is empty and has its first control and status words is unused again. */
    cmp dword ptr [rdi], 0x37f
    jne 8f
    cmp byte ptr [rdi + 4], 0
    jne 8f
    and byte ptr [rdi + 512], 0xfe
8:  ldmxcsr gs:[{runtime_mxcsr}]
    jmp qword ptr gs:[{runtime_resume}]
",
    runtime_stack = const RUNTIME_STACK, runtime_resume = const RUNTIME_RESUME, runtime_mxcsr = const RUNTIME_MXCSR,
    cpu = const CPU, features = const FEATURES, reason = const REASON, saved_rdi = const SAVED_RDI,
    resume = const slot::RESUME,
    gpr = const offset_of!(Cpu, gpr), flags = const offset_of!(Cpu, flags),
    quick_header = const QUICK_HEADER, quick_entry = const QUICK_ENTRY, masks_at = const MASKS_AT,
    high_at = const HIGH_AT, slow_parts = const SLOW_PARTS, avx = const AVX, wide_parts = const WIDE_PARTS,
    tick = const TICK, syscall = const SYSCALL, miss = const MISS, trapped = const TRAPPED,
    empty_entry = const EMPTY_ENTRY, faulted_call = const FAULTED_CALL,
);

unsafe extern "C" {
    safe static pageblind_on_tick: u8;
    safe static pageblind_on_miss: u8;
    safe static pageblind_on_trap: u8;
    safe static pageblind_on_empty_entry: u8;
}

/// One core's way into rewritten code.
#[derive(Default)]
pub struct Switch {
    /// What `%gs` points to.
    context: u64,
}

impl Switch {
    pub fn new() -> Result<Self, Errno> {
        let context = sys::allocate(access_map::EXTENT.end.into())?;
        Ok(Self { context })
    }

    pub fn context(&self) -> u64 {
        self.context
    }

    /// Gives the calling thread's `%gs` its pages. Nothing else in this module works before.
    pub fn adopt(&self) {
        // SAFETY: the launcher checked for FSGSBASE and XSAVE, and the runtime has no other use for %gs.
        let enabled = unsafe {
            asm!("wrgsbase {}", in(reg) self.context, options(nostack, preserves_flags));
            _xgetbv(0)
        };
        forget_fs_base();
        set(FEATURES, enabled & VECTOR_FEATURES);
        set(slot::INDEX_MASK, access_map::INDEX_MASK);
        set(RUNTIME_MXCSR, 0x1f80);
        prepare_quick_way(enabled);
        set(slot::ON_TICK, sys::address(&pageblind_on_tick));
        set(slot::ON_SYSCALL, sys::address(&pageblind_on_call));
        set(slot::ON_MISS, sys::address(&pageblind_on_miss));
    }

    #[inline(always)]
    pub fn run(&mut self, sensor: &mut Sensor, cpu: &mut Cpu, at: u32, budget: u32) -> Ran {
        let counter = sensor.begin_run(budget);
        match get(slot::LENT) {
            0 => cpu.gpr[COUNTING_REGISTER] = counter,
            _ => set(slot::COUNTER, counter),
        }
        set(slot::RESUME, at.into());
        // SAFETY: rewritten code leaves only by the ways above. Each saves the program's
        // registers in `cpu` and comes back to the label with the runtime's stack. The shield keeps
        // the %fs base canonical and the vector state valid, and the runtime never uses %fs.
        unsafe {
            if cpu.fs_base != get(FS_BASE) {
                asm!("wrfsbase {}", in(reg) cpu.fs_base, options(nostack, preserves_flags));
            }
            // Jumps, so that the program's return predictions survive.
            asm!(
                "push rbx", "push rbp",
                "lea rax, [rip + 2f]", "mov gs:[{runtime_resume}], rax",
                "jmp pageblind_enter",
                "2:", "pop rbp", "pop rbx",
                runtime_resume = const RUNTIME_RESUME,
                inout("rdi") &raw mut *cpu => _,
                out("r12") _, out("r13") _, out("r14") _, out("r15") _,
                clobber_abi("C"),
            );
            asm!("rdfsbase {}", out(reg) cpu.fs_base, options(nomem, nostack, preserves_flags));
        }
        let counter = match get(slot::LENT) {
            0 => cpu.gpr[COUNTING_REGISTER],
            _ => get(slot::COUNTER),
        };
        let charged = sensor.end_run(counter, get(REASON) >= TRAPPED);
        set(FS_BASE, cpu.fs_base);

        let stop = match get(REASON) {
            TICK => Stop::Tick,
            SYSCALL | FAULTED_CALL => Stop::Syscall,
            MISS | EMPTY_ENTRY => Stop::Miss(get(slot::TARGET)),
            _ => {
                let [signal, code, address, vector, error] =
                    [0, 8, 16, 24, 32].map(|field| get(TRAP + field));
                Stop::Trap(Trap {
                    signal: signal as u8,
                    code: code as i32,
                    address,
                    vector,
                    error,
                })
            }
        };
        Ran {
            stop,
            resume: get(slot::RESUME) as u32,
            instructions: charged >> TICK_BITS,
            ticks: charged % (1 << TICK_BITS),
        }
    }

    pub fn access_map(&mut self) -> &mut [u64] {
        let start = self.context + u64::from(access_map::EXTENT.start);
        // SAFETY: it lies in the context, and only `run` lets the program change it.
        unsafe { core::slice::from_raw_parts_mut(start as *mut u64, access_map::ENTRIES) }
    }

    /// Writes each page of the access map, of which the program would otherwise show one.
    pub fn touch_context(&mut self) {
        for offset in access_map::EXTENT.step_by(PAGE_SIZE as usize) {
            let word = (self.context + u64::from(offset)) as *mut u64;
            // SAFETY: as above.
            unsafe { word.write_volatile(word.read_volatile()) };
        }
    }
}

/// It needs `xgetbv` to tell which parts are in use, and with AVX-512 the 64-bit mask moves.
fn prepare_quick_way(enabled: u64) {
    // SAFETY: every x86-64 CPU has `cpuid`. Newer compilers know that.
    #[allow(unused_unsafe)]
    let cpuid = |leaf, part| unsafe { __cpuid_count(leaf, part) };
    let wide = enabled & WIDE_PARTS;
    set(QUICK_ENTRY, u64::MAX);
    if cpuid(0xd, 1).eax & 4 != 0 && (wide == 0 || cpuid(7, 0).ebx >> 30 & 1 != 0) {
        set(QUICK_HEADER, SSE | wide);
        set(MASKS_AT, cpuid(0xd, 5).ebx.into());
        set(HIGH_AT, cpuid(0xd, 7).ebx.into());
    }
}

pub fn forget_fs_base() {
    set(FS_BASE, u64::MAX);
}

pub fn vector_features() -> u64 {
    get(FEATURES)
}

/// Where a signal handler sends rewritten code that trapped at `rip`.
pub fn leave_after_trap(rip: u64, trap: Trap) -> u64 {
    if is_miss(rip) {
        return sys::address(&pageblind_on_empty_entry);
    }
    set(slot::RESUME, rip);
    let fields = [
        trap.signal.into(),
        trap.code as u64,
        trap.address,
        trap.vector,
        trap.error,
    ];
    (TRAP..)
        .step_by(8)
        .zip(fields)
        .for_each(|(offset, field)| set(offset, field));
    sys::address(&pageblind_on_trap)
}
