//! What Linux would make of an exception.

use linux_raw_sys::general::*;
use platform::{Cpu, Trap};
use ring0::entry::{Frame, vector};

pub fn trap(frame: &Frame, cpu: &Cpu, address: u64) -> Trap {
    let word = |at: usize| u32::from(u16::from_le_bytes([cpu.vector[at], cpu.vector[at + 1]]));
    let (signal, code) = match frame.vector {
        vector::DIVIDE => (SIGFPE, FPE_INTDIV),
        vector::DEBUG => (SIGTRAP, TRAP_TRACE),
        vector::BREAKPOINT => (SIGTRAP, SI_KERNEL),
        vector::INVALID => (SIGILL, ILL_ILLOPN),
        vector::NO_SEGMENT | vector::STACK => (SIGBUS, SI_KERNEL),
        vector::PAGE_FAULT => (SIGSEGV, SEGV_MAPERR),
        vector::ALIGNMENT => (SIGBUS, BUS_ADRALN),
        // The flags of the status word, or of MXCSR, that are not masked.
        vector::X87 => (SIGFPE, float_code(word(2) & !word(0))),
        vector::SIMD => (SIGFPE, float_code(word(24) & !(word(24) >> 7))),
        _ => (SIGSEGV, SI_KERNEL),
    };
    Trap {
        signal: signal as u8,
        code: code as i32,
        address,
        vector: frame.vector,
        error: frame.error,
    }
}

fn float_code(flags: u32) -> u32 {
    let codes = [
        (1, FPE_FLTINV),
        (4, FPE_FLTDIV),
        (8, FPE_FLTOVF),
        (0x12, FPE_FLTUND),
    ];
    let found = codes.into_iter().find(|(bits, _)| flags & bits != 0);
    found.map_or(FPE_FLTRES, |(_, code)| code)
}
