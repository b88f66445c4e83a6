//! Tests of the simulator's rights to execute, with a guest of a few instructions under QEMU.
//!
//! The first CPU sets VMPL1's rights, and starts the second at that level. That one goes to ring 3,
//! takes one way back, and asks to be ended with the low byte of its return address.

use std::arch::global_asm;

use simulator::{
    conduct::Conduct,
    launch::Kind,
    layout::{APIC_COMMAND, LARGE_PAGE, LOCAL_APIC, PAGE, PRIVATE},
};
use snp::{
    ghcb::{self, Field, Ghcb, TO_SHARED, TRAILER, VERSION, code, creation, short},
    rights::{EXECUTE_SUPERVISOR, EXECUTE_USER, READ, WRITE},
    save_area::{SaveArea, Segment, feature::SNP_ACTIVE},
};
use zerocopy::{FromZeros, IntoBytes};

use super::{launch::Builder, qemu::Qemu};

/// The first two both hold the code.
const KERNEL: u64 = PAGE;
const USER: u64 = 2 * PAGE;
const STATE: u64 = 3 * PAGE;
const TABLES: u64 = 4 * PAGE;
const IDT: u64 = 7 * PAGE;
const GDT: u64 = 8 * PAGE;
const TSS: u64 = GDT + 0x100;
const FAR_POINTER: u64 = GDT + 0x200;
const STACK: u64 = GDT + 0x800;
const REQUESTS: u64 = 9 * PAGE;
const GHCB: u64 = 12 * PAGE;

/// Places in the code.
const LOWER: u64 = 0x100;
const AFTER_CALL: u64 = 0x200;
const AFTER_GATE: u64 = 0x210;
const AFTER_FAULT: u64 = 0x220;
const JUMP: u64 = 0x230;
const STORE: u64 = 0x240;
const PROGRAM: u64 = 0x300;

const USER_64: u64 = 0x1b;
const USER_32: u64 = 0x23;

global_asm!(
    r"
    .pushsection .rodata
    .balign 4096
    .globl pageblind_rings
    .hidden pageblind_rings
pageblind_rings:
    mov ebx, {kernel}
    xor ecx, ecx
2:  mov eax, ebx
    mov edx, {data} << 8 | 1
    cmp ebx, {kernel}
    cmove edx, r8d
    cmp ebx, {state}
    cmove edx, r9d
    rmpadjust
    add ebx, 4096
    cmp ebx, {ghcb}
    jb 2b
    mov eax, {ghcb} | {state_change}
    mov edx, {to_shared} << 20
    call .Lsend
    call .Lask
3:  hlt
    jmp 3b

.Lask:
    mov eax, {ghcb} | {register}
    xor edx, edx
    call .Lsend
    mov edi, {shared} + {ghcb}
    mov ecx, 4096
    rep movsb
    mov eax, {ghcb}
.Lsend:
    mov ecx, {msr}
    wrmsr
    rep vmmcall
    ret

    .org pageblind_rings + {lower}
    call .Lask
    call .Lask
    iretq

    .org pageblind_rings + {after_call}
    mov eax, ecx
    jmp .Lend
    .org pageblind_rings + {after_gate}
    pop rax
    jmp .Lend
    .org pageblind_rings + {after_fault}
    pop rax
    pop rax
    jmp .Lend
    .org pageblind_rings + {jump}
    mov eax, {user} + {after_call}
    jmp rax
    .org pageblind_rings + {store}
    mov [{kernel}], al
.Lend:
    movzx eax, al
    shl eax, 16
    or eax, {termination}
    xor edx, edx
    jmp .Lsend
    .org pageblind_rings + {program}
    .popsection
",
    kernel = const KERNEL, user = const USER, state = const STATE, ghcb = const GHCB,
    shared = const LARGE_PAGE, data = const READ | WRITE | EXECUTE_USER, msr = const ghcb::MSR,
    state_change = const short::STATE_CHANGE, to_shared = const TO_SHARED,
    register = const short::REGISTER, termination = const short::TERMINATION,
    lower = const LOWER, after_call = const AFTER_CALL, after_gate = const AFTER_GATE,
    after_fault = const AFTER_FAULT, jump = const JUMP, store = const STORE, program = const PROGRAM,
);

unsafe extern "C" {
    safe static pageblind_rings: [u8; PROGRAM as usize];
}

/// Why the simulator stops, if ring 3 runs `program` in the segment `cs`, and all ways into ring 0 lead
/// to `target`. An interrupt waits for an empty one.
fn run(program: &[u8], cs: u64, target: u64) -> String {
    let mut memory = vec![0; GHCB as usize];
    let mut put =
        |at: u64, bytes: &[u8]| memory[at as usize..][..bytes.len()].copy_from_slice(bytes);
    put(KERNEL, &pageblind_rings);
    put(USER, &pageblind_rings);
    put(USER + PROGRAM, program);
    // The first large page is private, and the second its shared alias. Any ring may do anything.
    let link = |table: u64| PRIVATE | (TABLES + table * PAGE) | 7;
    put(TABLES, link(1).as_bytes());
    put(TABLES + PAGE, link(2).as_bytes());
    put(TABLES + 2 * PAGE, [PRIVATE | 0x87, 0x87].as_bytes());

    let gate = |kind: u64| [target | 0x10 << 16 | kind << 40, 0];
    put(IDT, [gate(0xee); 256].as_bytes());
    let segments = [0xaf9b_u64, 0xaffb, 0xcffb, 0xcff3].map(|kind| kind << 40 | 0xffff);
    put(GDT + 0x10, segments.as_bytes());
    put(GDT + 0x30, gate(0xec).as_bytes());
    put(FAR_POINTER, [0_u32, 0x33].as_bytes());
    put(TSS + 4, STACK.as_bytes());
    let flags = if program.is_empty() { 0x202 } else { 2 };
    put(STACK, [USER + PROGRAM, cs, flags, STACK, 0x2b].as_bytes());

    // The first CPU's request, and then the second's two, which interrupt it.
    for (index, (code, first, second, value)) in (0..).zip([
        (
            code::AP_CREATION,
            1 << 32 | 1 << 16 | creation::NOW,
            STATE,
            0,
        ),
        (code::MMIO_WRITE, LOCAL_APIC + 0xf0, 4, 0x1ff_u32),
        (code::MMIO_WRITE, APIC_COMMAND, 4, 1 << 18 | 0x40),
    ]) {
        let (page, mut request) = (REQUESTS + index * PAGE, Ghcb::new_zeroed());
        request.set(Field::Code, code);
        request.set(Field::First, first);
        request.set(Field::Second, second);
        request.set(Field::Rax, SNP_ACTIVE);
        request.set(Field::Scratch, GHCB + ghcb::BUFFER);
        put(page, request.as_bytes());
        put(page + ghcb::BUFFER, value.as_bytes());
        put(page + TRAILER, (VERSION << 16).as_bytes());
    }

    let mut first = SaveArea::long_mode(KERNEL, PRIVATE | TABLES);
    (first.rsp, first.rsi) = (STACK + 0x400, REQUESTS);
    let mut second = first.clone();
    first.r8_to_r15[0] = u64::from(READ | EXECUTE_SUPERVISOR) << 8 | 1;
    first.r8_to_r15[1] = 1 << 16 | 1;
    (second.vmpl, second.rip) = (1, KERNEL + LOWER);
    (second.rsp, second.rsi) = (STACK, REQUESTS + PAGE);
    let table = |base, limit, segment| Segment {
        base,
        limit,
        ..segment
    };
    second.idt = table(IDT, 0xfff, second.idt);
    second.gdt = table(GDT, 0x3f, second.gdt);
    second.tr = table(TSS, 0x67, second.tr);
    (second.efer, second.star, second.sysenter_cs) = (second.efer | 1, 0x10 << 32, 0x10);
    (second.lstar, second.cstar) = (target, target);
    put(STATE, second.as_bytes());

    let mut launch = Builder::default();
    launch.add(Kind::Normal, &memory);
    let launch = launch.finish([first.clone(), first].into_iter());
    let qemu = Qemu::simulating(&launch, Conduct::Honest).unwrap();
    qemu.start().unwrap().last_words().unwrap()
}

#[track_caller]
fn assert_says(words: &str, expected: &str) {
    assert!(words.contains(expected), "no {expected:?} in {words:?}");
}

fn refusal(verb: &str, page: u64) -> String {
    format!("the RMP does not let VMPL1 {verb} the page at {page:#x}")
}

const SYSCALL: &[u8] = &[0x0f, 0x05];

#[test]
fn each_way_into_ring_0_leads_to_its_code_and_to_no_other() {
    let divide_by_zero = [0x31, 0xc9, 0xf7, 0xf1];
    let load_unmapped = [0x90, 0x8a, 0x04, 0x25, 0, 0, 0, 0x40];
    let ways: [(&[u8], _, _, u8); _] = [
        (SYSCALL, USER_64, AFTER_CALL, 2),
        (SYSCALL, USER_32, AFTER_CALL, 2),
        // `sysenter`, which faults.
        (&[0x90, 0x0f, 0x34], USER_32, AFTER_FAULT, 1),
        // `int 0x80` with a prefix, `int3`, and `ud2`.
        (&[0x66, 0xcd, 0x80], USER_64, AFTER_GATE, 3),
        (&[0xcc], USER_64, AFTER_GATE, 1),
        (&[0x90, 0x0f, 0x0b], USER_64, AFTER_GATE, 1),
        (&divide_by_zero, USER_64, AFTER_GATE, 2),
        (&load_unmapped, USER_64, AFTER_FAULT, 1),
        // The #VC of `cpuid`.
        (&[0x90, 0x0f, 0xa2], USER_64, AFTER_FAULT, 1),
        (&[], USER_64, AFTER_GATE, 0),
    ];
    for (program, cs, handler, end) in ways {
        let honest = run(program, cs, KERNEL + handler);
        assert_says(&honest, &format!("for reason {end} of set 0"));
        let astray = run(program, cs, USER + handler);
        assert_says(&astray, &refusal("execute in ring 0", USER));
    }
}

#[test]
fn each_ring_stays_on_its_own_pages() {
    let later = run(SYSCALL, USER_64, KERNEL + JUMP);
    assert_says(&later, &refusal("execute in ring 0", USER));
    let patch = run(SYSCALL, USER_64, KERNEL + STORE);
    assert_says(&patch, &refusal("write", KERNEL));
    let jump = [&[0xb8], (KERNEL as u32).as_bytes(), &[0xff, 0xe0]].concat();
    let inward = run(&jump, USER_64, KERNEL + AFTER_GATE);
    assert_says(&inward, &refusal("execute in ring 3", KERNEL));
    let far_call = [&[0xff, 0x1c, 0x25], (FAR_POINTER as u32).as_bytes()].concat();
    assert_says(&run(&far_call, USER_64, USER + AFTER_GATE), "a call gate");
}
