//! Runs code on this thread until it raises a signal, by swapping signal contexts.

use std::ptr::null_mut;
use std::sync::{Mutex, MutexGuard};

pub const STATUS_FLAGS: u64 = 0x8d5;
pub const TRAP_FLAG: u64 = 0x100;
pub const RSP: usize = 4;
pub const R11: usize = 11;

const SIGNALS: [i32; 4] = [libc::SIGSEGV, libc::SIGILL, libc::SIGTRAP, libc::SIGFPE];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Registers {
    pub general: [u64; 16],
    pub rip: u64,
    pub flags: u64,
    pub xmm: [[u32; 4]; 16],
}

/// The side that is not running, and the last signal.
static mut PARKED: (Option<Registers>, i32) = (None, 0);

extern "C" fn swap(number: i32, _: *mut libc::siginfo_t, context: *mut libc::ucontext_t) {
    use libc::*;
    const GENERAL: [i32; 16] = [
        REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI, REG_R8, REG_R9,
        REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15,
    ];
    // SAFETY: the kernel passes a valid context, and only the holder of `Cpu` raises signals.
    unsafe {
        let mut other = PARKED.0.unwrap_or_else(|| abort());
        let context = &mut (*context).uc_mcontext;
        let words = GENERAL.into_iter().zip(&mut other.general);
        for (index, word) in words.chain([(REG_RIP, &mut other.rip), (REG_EFL, &mut other.flags)]) {
            *word = std::mem::replace(&mut context.gregs[index as usize], *word as i64) as u64;
        }
        for (register, lanes) in (*context.fpregs)._xmm.iter_mut().zip(&mut other.xmm) {
            std::mem::swap(&mut register.element, lanes);
        }
        PARKED = (Some(other), number);
    }
}

/// The right to use the signal handlers and the fixed addresses.
pub struct Cpu {
    _exclusive: MutexGuard<'static, ()>,
}

impl Cpu {
    pub fn take(gs_base: u64) -> Self {
        static LOCK: Mutex<()> = Mutex::new(());
        let guard = LOCK.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        // SAFETY: the standard library gives each thread a signal stack, and nothing else in
        // this process uses `%gs`.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = swap as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
            for signal in SIGNALS {
                assert_eq!(libc::sigaction(signal, &action, null_mut()), 0);
            }
            const ARCH_SET_GS: i32 = 0x1001;
            assert_eq!(libc::syscall(libc::SYS_arch_prctl, ARCH_SET_GS, gs_base), 0);
        }
        Self { _exclusive: guard }
    }

    /// Runs until a signal, and returns its number.
    pub fn run(&mut self, registers: &mut Registers) -> i32 {
        // SAFETY: the handler brings this thread back after `int3` with its registers intact,
        // and test code writes only to the mappings made for it.
        unsafe {
            PARKED = (Some(*registers), 0);
            std::arch::asm!("int3", clobber_abi("C"));
            let (stopped, signal) = PARKED;
            PARKED.0 = None;
            *registers = stopped.unwrap();
            signal
        }
    }
}

/// Zeroed memory at a fixed address.
pub struct Mapping {
    start: u64,
    len: usize,
}

impl Mapping {
    pub fn new(start: u64, len: usize, executable: bool) -> Self {
        use libc::*;
        let protection = PROT_READ | PROT_WRITE | if executable { PROT_EXEC } else { 0 };
        let flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE;
        // SAFETY: this never replaces a mapping.
        let got = unsafe { mmap(start as _, len, protection, flags, -1, 0) };
        assert_eq!(got as u64, start, "cannot map {start:#x}");
        Self { start, len }
    }

    /// The bytes from an address on.
    pub fn at(&mut self, address: u64) -> &mut [u8] {
        // SAFETY: the mapping is ours, and test code does not run while it is borrowed.
        let all = unsafe { std::slice::from_raw_parts_mut(self.start as *mut u8, self.len) };
        &mut all[(address - self.start) as usize..]
    }

    pub fn read(&mut self, address: u64) -> u64 {
        u64::from_le_bytes(*self.at(address).first_chunk().unwrap())
    }

    pub fn write(&mut self, address: u64, bytes: &[u8]) {
        self.at(address)[..bytes.len()].copy_from_slice(bytes);
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and no borrow outlives it.
        unsafe { libc::munmap(self.start as _, self.len) };
    }
}
