# The routines that detours call. They run as the program's own code.
#
# All of them are oblivious: the instructions that run, and the pages that those touch, depend on
# the object and the padded length alone. Only an address outside the object takes another way.
#
# A sweep has the object's pages from r12 to r13, the present one in r14, and the access that it
# stands for in rsi and rdx. On a page that does not hold the access, it uses a cache line that
# the page's number chooses, which spreads them over the cache.

.pushsection .rodata.pageblind_routines, "a"
.globl pageblind_routines, pageblind_labels
.hidden pageblind_routines, pageblind_labels

# Two windows of this size and a spare line fit one page.
.set PIECE, 1920
# All words are sought in so many pages while the TLB has them.
.set GROUP, 64 * 4096

.macro spare_line to, page
    mov \to, \page
    shr \to, 6
    and \to, 0xfc0
    add \to, \page
.endm

# The mask of a word's lowest `rax` bytes, for any signed count.
.macro low_bytes to
    xor ecx, ecx
    test rax, rax
    cmovs rax, rcx
    mov ecx, 8
    cmp rax, rcx
    cmova rax, rcx
    shl eax, 3
    mov rcx, -1
    bzhi \to, rcx, rax
.endm

.macro save registers:vararg
    .irp register, \registers
    push \register
    .endr
.endm

.macro restore registers:vararg
    .irp register, \registers
    pop \register
    .endr
.endm

# An instruction's frame, above the return address and all that is saved.
.set RECORD, 15 * 8
.set LENGTH, RECORD + 8
.set ADDRESS, RECORD + 16
.set COPY, RECORD + 24
.set START, RECORD + 32
.set END, RECORD + 40
.set ROOM, RECORD + 56

.macro enter_frame
    pushfq
    save rax, rbx, rcx, rdx, rsi, rdi, rbp, r8, r9, r10, r12, r13, r14
    mov rsi, [rsp + ADDRESS]
    mov rdx, [rsp + LENGTH]
.endm

# Has `sweep` move the words of the copy, which keeps the address's alignment and lies in one page.
.macro leave_frame sweep
    lea rdi, [rsp + ROOM + 127]
    and rdi, -128
    mov eax, esi
    and eax, 63
    add rdi, rax
    mov [rsp + COPY], rdi
    and rdi, -8
    lea r8, [rdx + 14]
    shr r8, 3
    push r15
    call \sweep
    pop r15
    restore r14, r13, r12, r10, r9, r8, rbp, rdi, rsi, rdx, rcx, rbx, rax
    popfq
    ret
.endm

.balign 4
pageblind_routines:

# Copies an instruction's operand to its frame.
.Lload:
    enter_frame
    mov rbx, [rsp + RECORD]
    call .Lbind
    jne 2f
    # Outside the object, its own pages are all that is swept.
    mov r12, rsi
    and r12, -4096
    lea r13, [rsi + rdx + 4095]
    and r13, -4096
2:  mov [rsp + START], r12
    mov [rsp + END], r13
    leave_frame .Lgather

# Copies it back.
.Lstore:
    enter_frame
    mov r12, [rsp + START]
    mov r13, [rsp + END]
    leave_frame .Lscatter

# Finds the object from the record at rbx, or else asks the runtime. Zero flag: there is none.
.Lbind:
    mov r12, [rbx]
    mov r13, [rbx + 8]
    mov rax, rsi
    sub rax, r12
    jb .Lask
    add rax, rdx
    jc .Lask
    cmp rax, r13
    jbe .Lanswered
.Lask:
    ud2
.Lanswered:
    add r13, r12
    cmp r13, r12
    ret

# A call's locals. Its buffer is the page above them, and the ORAM's two pages follow that.
.set FRAME, 0
.set SECRET, 8
.set OTHER, 16
.set COUNT, 24
.set PADDED, 32
.set DONE, 40
.set MODE, 48
.set RESULT, 56
.set BYTES, 64
.set PLAIN, 72
.set OBJECT, 80
.set BUFFER, 128
.set FETCHED, BUFFER + 4096

# Stands for memcpy or memcmp, with the record in r8 and the padded length in r9. Bit 0 of eax says
# that the first pointer is the secret one, bit 1 to compare, and bit 2 to ask the ORAM. Carry: the
# call must still be made.
.Lcall:
    save rbx, rbp, r12, r13, r14, r15, rcx, rdx, rsi, rdi
    mov rbx, r8
    mov r10d, eax
    test al, 1
    jz 2f
    xchg rsi, rdi
2:  test rdx, rdx
    jz .Ldecline
    cmp r9, rdx
    cmovb r9, rdx
    # A move onto itself would overwrite the pieces to come. It counts as outside.
    cmp r9, PIECE
    jbe 3f
    test al, 2
    jnz 3f
    mov rax, rdi
    sub rax, rsi
    mov rcx, rax
    neg rcx
    cmovns rax, rcx
    cmp rax, rdx
    jae 3f
    xor edx, edx
    call .Lask
.Ldecline:
    stc
    jmp .Lreturn
3:  call .Lbind
    je .Ldecline

    # Each step touches the stack, so as not to pass over its guard.
    mov rax, rsp
    test r10b, 4
    jz 4f
    .rept 2
    sub rsp, 4096 - 8
    push rax
    .endr
4:  sub rsp, 4096 - 8
    push rax
    and rsp, -4096
    mov [rsp], rax
    sub rsp, BUFFER
    mov [rsp + FRAME], rax
    mov [rsp + SECRET], rsi
    mov [rsp + OTHER], rdi
    mov [rsp + COUNT], rdx
    mov [rsp + PADDED], r9
    mov [rsp + MODE], r10
    mov [rsp + OBJECT], r12
    mov [rsp + OBJECT + 8], r13
    mov qword ptr [rsp + DONE], 0
    mov qword ptr [rsp + RESULT], 0

    # A piece has r8 bytes, of which rdx are real. Padding repeats the last byte.
.Lpiece:
    mov r8, [rsp + PADDED]
    sub r8, [rsp + DONE]
    mov eax, PIECE
    cmp r8, rax
    cmova r8, rax
    mov [rsp + BYTES], r8
    mov rdx, [rsp + COUNT]
    lea rsi, [rdx - 1]
    cmp rsi, [rsp + DONE]
    cmova rsi, [rsp + DONE]
    sub rdx, rsi
    cmp rdx, r8
    cmova rdx, r8
    mov rax, [rsp + OTHER]
    add rax, rsi
    mov [rsp + PLAIN], rax
    add rsi, [rsp + SECRET]
    lea rdi, [rsp + BUFFER]
    cmp dword ptr [rsp + MODE], 1
    je .Lwrite_piece
    mov r12, [rsp + OBJECT]
    mov r13, [rsp + OBJECT + 8]
    lea r14, [rsp + FETCHED]
    test byte ptr [rsp + MODE], 4
    jz .Lfetched
    # The runtime may put the piece's pages at r14, and have those swept in the object's place.
.Lfetch:
    ud2
.Lfetched:
    call .Lgather_row
    mov rbp, [rsp + PLAIN]
    mov r8, [rsp + BYTES]
    test byte ptr [rsp + MODE], 2
    jnz .Lcompare_piece
    call .Lcopy_bytes
    jmp .Lnext_piece

.Lwrite_piece:
    mov ebp, esi
    and ebp, 7
    add rbp, rdi
    mov rdi, rax
    call .Lcopy_bytes
    lea rdi, [rsp + BUFFER]
    add r8, 14
    shr r8, 3
    call .Lscatter
    jmp .Lnext_piece

.Lcompare_piece:
    mov r15d, [rsp + RESULT]
    lea r14, [rdx - 1]
    xor ecx, ecx
2:  mov rax, rcx
    cmp rax, r14
    cmova rax, r14
    movzx ebx, byte ptr [rbp + rax]
    movzx eax, byte ptr [rdi + rax]
    sub ebx, eax
    test r15d, r15d
    cmovz r15d, ebx
    inc rcx
    cmp rcx, r8
    jne 2b
    mov [rsp + RESULT], r15d

.Lnext_piece:
    mov rax, [rsp + DONE]
    add rax, [rsp + BYTES]
    mov [rsp + DONE], rax
    cmp rax, [rsp + PADDED]
    jne .Lpiece

    mov eax, [rsp + RESULT]
    mov ecx, eax
    neg ecx
    mov edx, [rsp + MODE]
    mov rsp, [rsp + FRAME]
    test dl, 1
    cmovnz eax, ecx
    # This clears the carry too.
    test dl, 2
    cmovz rax, [rsp]
.Lreturn:
    restore rdi, rsi, rdx, rcx, r15, r14, r13, r12, rbp, rbx
    ret

# Copies rdx bytes from rdi to rbp in r8 steps.
.Lcopy_bytes:
    lea r14, [rdx - 1]
    xor ecx, ecx
2:  mov rax, rcx
    cmp rax, r14
    cmova rax, r14
    movzx ebx, byte ptr [rdi + rax]
    mov [rbp + rax], bl
    inc rcx
    cmp rcx, r8
    jne 2b
    ret

.Lsweeps:

# Reads r8 aligned words to rdi, from the one that holds rsi on.
.Lgather:
    mov r14, r12
4:  mov r10, r14
    lea r9, [r14 + GROUP]
    cmp r9, r13
    cmova r9, r13
    xor ebx, ebx
2:  lea r15, [rsi + 8 * rbx]
    and r15, -8
    mov rbp, r15
    and rbp, -4096
    mov rax, [rdi + 8 * rbx]
    mov r14, r10
3:  spare_line rcx, r14
    cmp r14, rbp
    cmove rcx, r15
    cmove rax, [rcx]
    add r14, 4096
.Lgather_on:
    cmp r14, r9
    jb 3b
    mov [rdi + 8 * rbx], rax
    inc ebx
    cmp rbx, r8
    jne 2b
    cmp r14, r13
    jb 4b
    ret

# Writes the access's bytes of such words. Every other byte is exchanged for itself, so that no
# store of another thread is lost.
.Lscatter:
    mov r15, rsi
    and r15, -8
2:  mov rax, rsi
    sub rax, r15
    low_bytes rbx
    lea rax, [rsi + rdx]
    sub rax, r15
    low_bytes r9
    xor r9, rbx
    mov rbp, r15
    and rbp, -4096
    mov r14, r12
3:  spare_line rcx, r14
    xor ebx, ebx
    cmp r14, rbp
    cmove rcx, r15
    cmove rbx, r9
    mov rax, [rcx]
4:  mov r10, [rdi]
    xor r10, rax
    and r10, rbx
    xor r10, rax
    lock cmpxchg [rcx], r10
    jne 4b
    add r14, 4096
.Lscatter_on:
    cmp r14, r13
    jne 3b
    add rdi, 8
    add r15, 8
    dec r8
    jnz 2b
    ret

# Reads a window of at least r8 bytes from each page, and says in rdi where the access's bytes are.
# The windows of its two pages go side by side into the buffer at rdi. On all others the step is
# zero, so one line is read again and again.
.Lgather_row:
    add r8, 127
    and r8, -128
    mov rbp, rsi
    and rbp, -4096
    lea r15, [rbp + 4096]
    sub r15, r8
    cmp r15, rsi
    cmova r15, rsi
    lea rax, [rdi + r8]
    shr r8, 7
    save r8, rax, rdi, 32
    mov r14, r12
2:  lea rcx, [r14 + 8 * 4096]
    spare_line rax, rcx
    prefetcht0 [rax]
    spare_line rax, r14
    mov rdi, [rsp + 8]
    add rdi, 4096 - 32
    xor ecx, ecx
    mov rbx, r14
    sub rbx, rbp
    cmove rax, r15
    cmove rdi, [rsp + 8]
    cmp rbx, 4096
    cmove rax, r14
    cmove rdi, [rsp + 16]
    cmp rbx, 2 * 4096
    cmovb rcx, [rsp]
    lea rbx, [rcx + 2 * rcx]
    mov r8, [rsp + 24]
3:  vmovdqu ymm0, [rax]
    vmovdqu ymm1, [rax + rcx]
    vmovdqu ymm2, [rax + 2 * rcx]
    vmovdqu ymm3, [rax + rbx]
    vmovdqu [rdi], ymm0
    vmovdqu [rdi + rcx], ymm1
    vmovdqu [rdi + 2 * rcx], ymm2
    vmovdqu [rdi + rbx], ymm3
    lea rax, [rax + 4 * rcx]
    lea rdi, [rdi + 4 * rcx]
    dec r8
    jnz 3b
    add r14, 4096
.Lgather_row_on:
    cmp r14, r13
    jne 2b
    vzeroupper
    mov rdi, [rsp + 8]
    add rdi, rsi
    sub rdi, r15
    add rsp, 32
    ret
.Lend:

.org pageblind_routines + 4096
pageblind_labels:
.irp label, .Lload, .Lstore, .Lcall, .Lask, .Lanswered, .Lfetch, .Lfetched, .Lsweeps, .Lgather_on, .Lscatter_on, .Lgather_row_on, .Lend
    .long \label - pageblind_routines
.endr
.popsection
