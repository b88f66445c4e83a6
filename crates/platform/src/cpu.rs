//! A thread's registers.

/// The `XSAVE` components that a thread may use: x87, SSE, AVX and AVX-512.
pub const VECTOR_FEATURES: u64 = 0xe7;
/// Their size in the standard `XSAVE` form, on the CPUs that space them widest.
pub const VECTOR_SIZE: usize = 2688;

/// The selectors of a program's code and stack, as Linux has them.
pub const CODE_SEGMENT: u16 = 0x33;
pub const STACK_SEGMENT: u16 = 0x2b;
/// The arithmetic flags and the direction flag.
pub const PROGRAM_FLAGS: u64 = 0xcd5;
/// The bytes below the stack pointer that a function may use.
pub const RED_ZONE: u64 = 128;
pub const LONGEST_INSTRUCTION: u64 = 15;

const MXCSR: usize = 24;
const XMM: usize = 160;
const LEGACY_END: usize = 416;
const HEADER: usize = 512;
const HEADER_END: usize = 576;

pub const RAX: usize = 0;
pub const RCX: usize = 1;
pub const RDX: usize = 2;
pub const RBX: usize = 3;
pub const RSP: usize = 4;
pub const RBP: usize = 5;
pub const RSI: usize = 6;
pub const RDI: usize = 7;
pub const R11: usize = 11;

/// All of a thread's registers but the instruction pointer.
#[derive(Clone)]
#[repr(C, align(64))]
pub struct Cpu {
    /// In the standard `XSAVE` form.
    pub vector: [u8; VECTOR_SIZE],
    /// In the order of their encodings.
    pub gpr: [u64; 16],
    pub flags: u64,
    pub fs_base: u64,
    /// The real one points to the slots, and a platform leaves this alone.
    pub gs_base: u64,
}

impl Cpu {
    pub fn new(stack: u64) -> Self {
        let mut cpu = Self {
            vector: [0; VECTOR_SIZE],
            gpr: [0; 16],
            flags: 0x202,
            fs_base: 0,
            gs_base: 0,
        };
        cpu.gpr[RSP] = stack;
        cpu.reset_vector();
        cpu
    }

    pub fn syscall_arguments(&self) -> [u64; 6] {
        [RDI, RSI, RDX, 10, 8, 9].map(|register| self.gpr[register])
    }

    pub fn reset_vector(&mut self) {
        self.vector.fill(0);
        self.vector[MXCSR..MXCSR + 4].copy_from_slice(&0x1f80_u32.to_le_bytes());
    }

    /// The vector state with x87 and SSE spelled out, which `XSAVE` skips while they are unused.
    pub fn explicit_vector(&self) -> [u8; VECTOR_SIZE] {
        let mut vector = self.vector;
        if vector[HEADER] & 1 == 0 {
            vector[..MXCSR].fill(0);
            vector[..2].copy_from_slice(&0x37f_u16.to_le_bytes());
            vector[32..XMM].fill(0);
        }
        if vector[HEADER] & 2 == 0 {
            vector[XMM..LEGACY_END].fill(0);
        }
        vector[HEADER] |= 3;
        vector
    }

    /// Takes vector state from the program, less the bits on which `XRSTOR` would fault.
    pub fn set_vector(&mut self, vector: &[u8; VECTOR_SIZE], supported: u64) {
        self.vector = *vector;
        self.vector[MXCSR + 2..MXCSR + 4].fill(0);
        self.vector[HEADER] &= (supported & VECTOR_FEATURES) as u8;
        self.vector[HEADER + 1..HEADER_END].fill(0);
    }
}
