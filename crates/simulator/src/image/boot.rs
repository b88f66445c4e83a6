//! From QEMU's firmware to `main`, on each CPU.

use core::{
    arch::global_asm,
    hint::spin_loop,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
};

use pageblind_simulator::layout::{APIC_COMMAND, MOST_CPUS, PAGE};

use pageblind_simulator::board::Devices;

use crate::devices::{APIC_ID, Qemu, count_cpus};

const STACK: usize = 256 << 10;
/// The other CPUs start in this page, before it is the guest's.
const TRAMPOLINE: u64 = 0x8000;
const INIT_OTHERS: u32 = 0xc4500;
const START_OTHERS: u32 = 0xc4600;

static STARTED: AtomicUsize = AtomicUsize::new(0);
static IS_VACANT: AtomicBool = AtomicBool::new(false);

// The tables map the first 4 GiB to themselves, and then the first two again.
global_asm!(
    r#"
    .section .note.pvh, "a", @note
    .balign 4
    .long 4, 8, 18
    .asciz "Xen"
    .quad first_cpu

    .text
    .globl first_cpu, trampoline, trampoline_end
    .code16
trampoline:
    lgdtl %cs:.Ldescriptor - trampoline
    mov $0x11, %eax
    mov %eax, %cr0
    ljmpl $0x18, $.Lother_cpu
.Ldescriptor:
    .word 31
    .long .Lsegments
trampoline_end:

    .code32
.Lother_cpu:
    mov $0x10, %eax
    mov %eax, %ds
    mov %eax, %ss
first_cpu:
    cld
    lgdt .Ldescriptor
    mov $0x620, %eax
    mov %eax, %cr4
    mov $.Lroot, %eax
    mov %eax, %cr3
    /* Long mode, no-execute and SVM. */
    mov $0xc0000080, %ecx
    mov $0x1900, %eax
    xor %edx, %edx
    wrmsr
    mov $0x80010033, %eax
    mov %eax, %cr0
    ljmp $8, $.Llong
    .code64
.Llong:
    clgi
    mov $0x10, %eax
    mov %eax, %ss
    mov $1, %eax
    cpuid
    shr $24, %ebx
    mov %ebx, %edi
    imul ${stack}, %ebx, %esp
    add $.Lstacks + {stack}, %esp
    call {main}

    .data
    .balign 8
.Lsegments:
    .quad 0, 0x00af9b000000ffff, 0x00cf93000000ffff, 0x00cf9b000000ffff
    .balign 4096
.Lroot:
    .quad .Lgigabytes + 3
    .fill 511, 8, 0
.Lgigabytes:
    .quad 0x83, 1 << 30 | 0x83, 2 << 30 | 0x83, 3 << 30 | 0x83
    .quad 0x83, 1 << 30 | 0x83
    .fill 506, 8, 0

    .bss
    .balign 4096
.Lstacks:
    .skip {stack} * {cpus}

    /* The precompiled `core` names it, but nothing unwinds. */
    .text
    .globl rust_eh_personality
rust_eh_personality:
    ud2
"#,
    main = sym crate::main, stack = const STACK, cpus = const MOST_CPUS + 1,
    options(att_syntax),
);

unsafe extern "C" {
    safe static trampoline: u8;
    safe static trampoline_end: u8;
}

/// Gives the index of the guest's CPU that QEMU's CPU `number` is to be.
///
/// QEMU's first runs no guest. Any CPU's XRSTOR rewrites that one's flags without a lock, which now and
/// then undoes half of a VMRUN or an exit. So there is one to spare, and the last takes the first's ID.
pub fn take_seat(number: usize) -> usize {
    let set_id = |id: usize| Qemu.store(APIC_ID, 4, (id as u64) << 24);
    if number == 0 {
        start_others();
        set_id(count_cpus());
        IS_VACANT.store(true, SeqCst);
        loop {
            x86_64::instructions::hlt();
        }
    }
    STARTED.fetch_add(1, SeqCst);
    while !IS_VACANT.load(SeqCst) {
        spin_loop();
    }
    let index = number % count_cpus();
    set_id(index);
    index
}

/// Returns once all have come.
fn start_others() {
    let count = count_cpus();
    assert!(count <= MOST_CPUS, "too many CPUs");
    let (code, end) = (&raw const trampoline, &raw const trampoline_end);
    // SAFETY: the firmware is done with that page, and the other CPUs have yet to start.
    unsafe {
        (TRAMPOLINE as *mut u8).copy_from(code, end.addr() - code.addr());
        for command in [INIT_OTHERS, START_OTHERS | (TRAMPOLINE / PAGE) as u32] {
            (APIC_COMMAND as *mut u32).write_volatile(command);
        }
    }
    while STARTED.load(SeqCst) < count {
        spin_loop();
    }
}
