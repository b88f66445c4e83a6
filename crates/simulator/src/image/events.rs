//! Interrupts and NMIs. The host takes each from QEMU's APIC.

use core::arch::{asm, global_asm};

use spin::mutex::SpinMutex;
use x86_64::{
    VirtAddr,
    instructions::tables::lidt,
    structures::{DescriptorTablePointer, idt::Entry},
};

const NMI: usize = 2;
const FIRST_INTERRUPT: usize = 32;
const STUB_SIZE: u64 = 32;

// Events come only within these functions, whose RDI points to a `Taken`. A stub notes
// its own, lets no second interrupt in, and ends the wait. Any other vector is a fault of ours.
global_asm!(
    r"
    .globl take_event, take_nmi, wait_for_nmi, event_stubs
take_event:
    sti
take_nmi:
    stgi
    jmp .Ltaken
wait_for_nmi:
    stgi
.Lhalt:
    hlt
.Ltaken:
    cli
    clgi
    ret

    .balign {stub_size}
event_stubs:
    .set vector, 0
    .rept 256
    .if vector == {nmi}
    movb $1, (%rdi)
    jmp .Lreturn
    .elseif vector >= {first_interrupt}
    movb $vector, 1(%rdi)
    jmp .Lreturn
    .else
    mov $vector, %edi
    mov %rsp, %rsi
    and $-16, %rsp
    call {fault}
    .endif
    .balign {stub_size}
    .set vector, vector + 1
    .endr
.Lreturn:
    andq $~0x200, 16(%rsp)
    cmpq $.Lhalt, (%rsp)
    jne 1f
    incq (%rsp)
1:  iretq
",
    nmi = const NMI, first_interrupt = const FIRST_INTERRUPT, stub_size = const STUB_SIZE,
    fault = sym fault,
    options(att_syntax),
);

unsafe extern "C" {
    safe fn take_event(taken: &mut Taken);
    safe fn take_nmi(taken: &mut Taken);
    safe fn wait_for_nmi(taken: &mut Taken);
    safe static event_stubs: u8;
}

extern "C" fn fault(vector: u64, frame: &[u64; 2]) -> ! {
    panic!("exception {vector} with {frame:#x?}")
}

/// Once on each CPU.
pub fn prepare() {
    static GATES: SpinMutex<[Entry<()>; 256]> = SpinMutex::new([Entry::missing(); _]);
    let mut gates = GATES.lock();
    let stubs = VirtAddr::from_ptr(&raw const event_stubs);
    // SAFETY: each gate leads to its own stub, every CPU writes the same, and the table is static.
    unsafe {
        for (vector, gate) in (0..).zip(&mut *gates) {
            gate.set_handler_addr(stubs + vector * STUB_SIZE);
        }
        lidt(&DescriptorTablePointer {
            limit: size_of_val(&*gates) as u16 - 1,
            base: VirtAddr::from_ptr(&*gates),
        });
    }
}

#[derive(Default)]
#[repr(C)]
pub struct Taken {
    pub has_nmi: bool,
    /// An interrupt's, or zero.
    pub vector: u8,
}

/// QEMU 7.2 changes a CPU's pending signals without a lock at each exit, and so loses one that another
/// thread sends just then. The APIC still has the interrupt, and a write of its priority has it say so again.
pub fn recover_lost() {
    // SAFETY: the priority stays as it is.
    unsafe { asm!("mov {0}, cr8", "mov cr8, {0}", out(reg) _, options(nomem, nostack)) };
}

/// Takes the event that caused an exit.
pub fn take(is_interrupt: bool) -> Taken {
    let mut taken = Taken::default();
    match is_interrupt {
        true => take_event(&mut taken),
        false => take_nmi(&mut taken),
    }
    taken
}

pub fn await_nmi() -> Taken {
    let mut taken = Taken::default();
    wait_for_nmi(&mut taken);
    taken
}
