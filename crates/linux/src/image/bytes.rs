//! The byte functions that compiled code expects from a libc.
//!
//! They branch on lengths and on where buffers lie. Only the comparisons look at the contents.

core::arch::global_asm!(
    r"
    .globl memcpy, memmove, memset, memcmp, bcmp, strlen
    .p2align 5
memcpy:
memmove:
    mov rax, rdi
    cmp rdx, 16
    jae 3f
    cmp edx, 4
    jae 1f
    test edx, edx
    jz 9f
    movzx ecx, byte ptr [rsi]
    movzx r8d, byte ptr [rsi + rdx - 1]
    mov r9d, edx
    shr r9d, 1
    movzx esi, byte ptr [rsi + r9]
    mov [rdi], cl
    mov [rdi + r9], sil
    mov [rdi + rdx - 1], r8b
    ret
1:  cmp edx, 8
    jae 2f
    mov ecx, [rsi]
    mov esi, [rsi + rdx - 4]
    mov [rdi], ecx
    mov [rdi + rdx - 4], esi
    ret
2:  mov rcx, [rsi]
    mov rsi, [rsi + rdx - 8]
    mov [rdi], rcx
    mov [rdi + rdx - 8], rsi
    ret
3:  mov rcx, rdi
    sub rcx, rsi
    cmp rcx, rdx
    jb 6f
    cmp rdx, 512
    jb 4f
    neg rcx
    cmp rcx, rdx
    jb 4f
    mov rcx, rdx
    rep movsb
    ret
    /* Forwards, with the last 16 bytes read first. */
4:  movups xmm1, [rsi + rdx - 16]
    sub rdx, 16
    xor ecx, ecx
5:  movups xmm0, [rsi + rcx]
    movups [rdi + rcx], xmm0
    add rcx, 16
    cmp rcx, rdx
    jb 5b
    movups [rdi + rdx], xmm1
    ret
    /* Backwards, with the first 16 bytes read first. */
6:  movups xmm1, [rsi]
7:  movups xmm0, [rsi + rdx - 16]
    movups [rdi + rdx - 16], xmm0
    sub rdx, 16
    cmp rdx, 16
    ja 7b
    movups [rdi], xmm1
9:  ret

    .p2align 5
memset:
    mov r8, rdi
    cmp rdx, 16
    jb 2f
    cmp rdx, 512
    jae 4f
    movzx esi, sil
    imul esi, esi, 0x01010101
    movd xmm0, esi
    pshufd xmm0, xmm0, 0
1:  movups [rdi + rdx - 16], xmm0
    sub rdx, 16
    cmp rdx, 16
    ja 1b
    movups [rdi], xmm0
    jmp 5f
2:  sub edx, 1
    jb 5f
    mov [rdi + rdx], sil
    jmp 2b
4:  mov eax, esi
    mov rcx, rdx
    rep stosb
5:  mov rax, r8
    ret

memcmp:
bcmp:
    xor eax, eax
    xor ecx, ecx
1:  cmp rcx, rdx
    je 2f
    movzx eax, byte ptr [rdi + rcx]
    movzx r8d, byte ptr [rsi + rcx]
    inc rcx
    sub eax, r8d
    jz 1b
2:  ret

strlen:
    mov rax, -1
1:  inc rax
    cmp byte ptr [rdi + rax], 0
    jne 1b
    ret
"
);
