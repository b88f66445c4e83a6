//! Runs one instruction on this CPU, with given registers and memory.

use std::{arch::global_asm, mem::offset_of, ptr::null_mut};

pub const MEMORY: usize = 320;
/// An `xsave` image of the standard form, up to the last component of AVX-512.
pub const IMAGE: usize = 2688;
pub const STATUS_AT: usize = 24;
const COMPONENTS_AT: usize = 512;
const COMPONENTS: u8 = 0xe7;

/// No near jump from the middle of so much reaches other code.
const RESERVED: usize = 5 << 30;
const PAGE: usize = 4096;
const INT3: u8 = 0xcc;
const SIGNALS: [i32; 5] = [
    libc::SIGSEGV,
    libc::SIGBUS,
    libc::SIGILL,
    libc::SIGTRAP,
    libc::SIGFPE,
];

#[derive(Clone)]
#[repr(C, align(64))]
pub struct State {
    pub image: [u8; IMAGE],
    pub general: [[u8; 8]; 16],
    pub flags: u64,
    /// Where it starts, and then where it was stopped.
    pub rip: u64,
    pub signal: i32,
    pub memory: [u8; MEMORY],
}

impl State {
    pub const ZERO: Self = Self {
        image: [0; IMAGE],
        general: [[0; 8]; 16],
        flags: 0,
        rip: 0,
        signal: 0,
        memory: [0; MEMORY],
    };
}

static mut GUEST: State = State::ZERO;
static mut HOST: State = State::ZERO;

global_asm!(
    ".macro each_register how, state",
    ".set at, {general}",
    ".irp register, rax,rcx,rdx,rbx,rsp,rbp,rsi,rdi,r8,r9,r10,r11,r12,r13,r14,r15",
    ".if \\how; mov \\state+at(%rip), %\\register; .else; mov %\\register, \\state+at(%rip); .endif",
    ".set at, at + 8",
    ".endr",
    ".endm",
    ".macro swap_images from, to",
    "mov ${components}, %eax; xor %edx, %edx; xsave64 \\from(%rip); xrstor64 \\to(%rip)",
    ".endm",
    ".globl taint_enter, taint_leave",
    "taint_enter:",
    "each_register 0, {host}",
    "swap_images {host}, {guest}",
    "pushq {guest}+{flags}(%rip); popfq",
    "each_register 1, {guest}",
    "jmp *{guest}+{rip}(%rip)",
    "taint_leave:",
    "each_register 0, {guest}",
    "each_register 1, {host}",
    "pushfq; popq {guest}+{flags}(%rip); cld",
    "swap_images {guest}, {host}",
    "ret",
    guest = sym GUEST,
    host = sym HOST,
    general = const offset_of!(State, general),
    flags = const offset_of!(State, flags),
    rip = const offset_of!(State, rip),
    components = const COMPONENTS,
    options(att_syntax),
);

unsafe extern "C" {
    fn taint_enter();
    fn taint_leave();
}

extern "C" fn stop(signal: i32, _: *mut libc::siginfo_t, context: *mut libc::ucontext_t) {
    // SAFETY: Linux passes a valid context, and only `Cpu::run` raises these signals.
    unsafe {
        let rip = &mut (*context).uc_mcontext.gregs[libc::REG_RIP as usize];
        (GUEST.rip, GUEST.signal) = (*rip as u64, signal);
        *rip = taint_leave as *const () as i64;
    }
}

/// A process has one.
pub struct Cpu {
    code: *mut u8,
    components: u8,
}

impl Cpu {
    pub fn take() -> Self {
        use libc::*;
        // SAFETY: both mappings are new, and the handler gets a stack of its own.
        unsafe {
            let map = |at, size, access, fixed| {
                let flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | fixed;
                let start = mmap(at, size, access, flags, -1, 0);
                assert_ne!(start, MAP_FAILED);
                start
            };
            let middle = map(null_mut(), RESERVED, PROT_NONE, 0).add(RESERVED / 2);
            let writable = PROT_READ | PROT_WRITE;
            let code = map(middle, PAGE, writable | PROT_EXEC, MAP_FIXED).cast::<u8>();
            code.write_bytes(INT3, PAGE);
            map(middle.add(2 * PAGE), PAGE, writable, MAP_FIXED);
            let stack = stack_t {
                ss_sp: map(null_mut(), 16 * PAGE, writable, 0),
                ss_flags: 0,
                ss_size: 16 * PAGE,
            };
            assert_eq!(sigaltstack(&stack, null_mut()), 0);
            let mut action: sigaction = std::mem::zeroed();
            action.sa_sigaction = stop as *const () as usize;
            action.sa_flags = SA_SIGINFO | SA_ONSTACK;
            for signal in SIGNALS {
                assert_eq!(sigaction(signal, &action, null_mut()), 0);
            }
            let components = std::arch::x86_64::_xgetbv(0) as u8 & COMPONENTS;
            Self { code, components }
        }
    }

    pub fn instruction_at(&self) -> u64 {
        (self.code.addr() + PAGE / 2) as u64
    }

    pub fn memory_at(&self) -> u64 {
        (self.code.addr() + 2 * PAGE) as u64
    }

    pub fn load(&mut self, instruction: &[u8]) {
        let mut bytes = [INT3; 16];
        bytes[..instruction.len()].copy_from_slice(instruction);
        // SAFETY: the page is ours.
        unsafe { self.code.add(PAGE / 2).cast::<[u8; 16]>().write(bytes) };
    }

    /// The instruction must write no memory but [`State::memory`], and no state that this lacks.
    pub fn run(&mut self, state: &State) -> State {
        // SAFETY: it ends with a signal, after which `taint_leave` restores all registers.
        unsafe {
            let memory = self.code.add(2 * PAGE).cast::<[u8; MEMORY]>();
            memory.write(state.memory);
            GUEST = state.clone();
            (GUEST.rip, GUEST.image[COMPONENTS_AT]) = (self.instruction_at(), self.components);
            taint_enter();
            GUEST.memory = memory.read();
            (&raw const GUEST).read()
        }
    }
}
