//! The kernel as an image that boots by the PVH protocol, or from a launch of SEV-SNP.

#![no_std]
#![no_main]

mod bytes;

use core::{arch::global_asm, panic::PanicInfo};

use abi::vm::machine::snp::CPUID;

#[global_allocator]
static HEAP: pageblind_kernel::Heap = pageblind_kernel::Heap;

// From 32 bits without paging to `start`. The first tables show all physical memory twice, at zero
// and at the direct map, and its first gigabyte at the image's addresses and at the statics' too.
global_asm!(
    r#"
    .section .note.pvh, "a", @note
    .balign 4
    .long 4, 8, 18
    .asciz "Xen"
    .quad pageblind_boot

    .section .boot, "awx"
    .code32
    .globl pageblind_boot, pageblind_boot_snp
    /* Every CPU of a launch starts here, with its number in ESI. Only the first may go on. */
pageblind_boot_snp:
    test %esi, %esi
    jnz .Lrefuse
    mov {cpuid}, %ecx
    mov ${cpuid} + 16 - 48, %edi
1:  dec %ecx
    js .Lrefuse
    add $48, %edi
    cmpl $0x8000001f, (%edi)
    jne 1b
    /* EBP gets the high half of the C-bit, and then so does each entry of the three tables. */
    mov 28(%edi), %ecx
    and $63, %ecx
    sub $47, %ecx
    cmp $51 - 47, %ecx
    ja .Lrefuse
    mov $1 << (47 - 32), %ebp
    shl %cl, %ebp
    mov $.Lroot, %edi
2:  testb $1, (%edi)
    jz 3f
    or %ebp, 4(%edi)
3:  add $8, %edi
    cmp $.Lroot + 3 * 4096, %edi
    jb 2b
    jmp 4f
.Lrefuse:
    ud2

pageblind_boot:
    xor %ebp, %ebp
4:  cld
    lgdt .Ldescriptor
    mov $0x20, %eax
    mov %eax, %cr4
    mov $.Lroot, %eax
    mov %eax, %cr3
    mov $0xc0000080, %ecx
    rdmsr
    or $0x900, %eax
    wrmsr
    mov $0x80050033, %eax
    mov %eax, %cr0
    /* Under a false C-bit the host would have all data. PVALIDATE faults then, before any is read. */
    test %ebp, %ebp
    jz 5f
    mov ${cpuid}, %eax
    xor %ecx, %ecx
    mov $1, %edx
    pvalidate
    jnc .Lrefuse
5:  ljmp $8, $.Llong
    .code64
.Llong:
    /* SSE, which compiled code takes for granted. */
    mov $0x620, %eax
    mov %rax, %cr4
    movabs ${stack} + {stack_size}, %rsp
    mov %ebp, %edi
    shl $32, %rdi
    movabs ${start}, %rax
    call *%rax

    .balign 8
.Lsegments:
    .quad 0, 0x00af9b000000ffff
.Ldescriptor:
    .word 15
    .long .Lsegments

    .balign 4096
.Lroot:
    .quad .Lall + 3
    .fill 255, 8, 0
    .quad .Lall + 3
    .fill 254, 8, 0
    .quad .Limage + 3
.Lall:
    .set gigabyte, 0
    .rept 512
    .quad gigabyte << 30 | 0x83
    .set gigabyte, gigabyte + 1
    .endr
.Limage:
    .fill 510, 8, 0
    .quad 0x83, 0x83

    /* The precompiled `alloc` names these, but nothing unwinds. */
    .text
    .globl rust_eh_personality, _Unwind_Resume
rust_eh_personality:
_Unwind_Resume:
    ud2
"#,
    cpuid = const CPUID,
    start = sym pageblind_kernel::start,
    stack = sym pageblind_kernel::BOOT_STACK,
    stack_size = const size_of::<pageblind_kernel::Stack>(),
    options(att_syntax),
);

#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    // The host reads this, and a message with values in it could hold a secret index.
    let what = info.message().as_str().unwrap_or("a panic");
    match info.location() {
        Some(place) => pageblind_kernel::fail(format_args!("internal error: {what} at {place}")),
        None => pageblind_kernel::fail(format_args!("internal error: {what}")),
    }
}
