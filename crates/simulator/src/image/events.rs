//! Interrupts and NMIs. The host takes each from QEMU's APIC, and keeps it for the guest.

use core::{arch::global_asm, mem::take};

use spin::mutex::SpinMutex;
use x86_64::{
    VirtAddr,
    instructions::tables::lidt,
    structures::{DescriptorTablePointer, idt::Entry},
};

const NMI: usize = 2;
const FIRST_INTERRUPT: usize = 32;
const STUB_SIZE: u64 = 32;

// Events come only within these functions, whose RDI points to a flag for each vector. A stub sets
// its flag, lets no second interrupt in, and ends the wait. Any other vector is a fault of ours.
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
    .if vector == {nmi} || vector >= {first_interrupt}
    movb $1, vector(%rdi)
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
    safe fn take_event(pending: &mut Pending);
    safe fn take_nmi(pending: &mut Pending);
    safe fn wait_for_nmi(pending: &mut Pending);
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

/// The vectors that one CPU has taken, and its guest has not.
#[repr(C)]
pub struct Pending([bool; 256]);

impl Default for Pending {
    fn default() -> Self {
        Self([false; _])
    }
}

impl Pending {
    /// Takes the event that caused an exit.
    pub fn take(&mut self, is_interrupt: bool) {
        if is_interrupt {
            take_event(self)
        } else {
            take_nmi(self)
        }
    }

    pub fn wait_for_nmi(&mut self) {
        wait_for_nmi(self);
    }

    pub fn pop(&mut self, vector: u8) -> bool {
        take(&mut self.0[usize::from(vector)])
    }

    pub fn pop_nmi(&mut self) -> bool {
        self.pop(NMI as u8)
    }

    /// The one with the highest priority. An NMI must have been popped before.
    pub fn pop_interrupt(&mut self) -> Option<u8> {
        if self.0 == [false; 256] {
            return None;
        }
        self.0.iter_mut().rposition(take).map(|vector| vector as u8)
    }

    pub fn put_back(&mut self, vector: u8) {
        self.0[usize::from(vector)] = true;
    }
}
