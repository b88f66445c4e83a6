//! Running ring 3.

use abi::context::{COUNTING_REGISTER, TICK_BITS, slot};
use linux_raw_sys::general::*;
use platform::{Access, Cpu, Ran, Stop, Trap};

use super::{
    Enclave,
    window::{GS_BASE, LIMIT, Way},
};
use crate::{
    cpu::{
        self, interrupts,
        ring3::{self, Frame, vector},
        sensor, tlb,
    },
    link,
    task::{self, reclaim},
};

/// Instructions before other tasks get a turn, and what a stop counts as.
const SLICE: u64 = 2_000_000;
const STOP_COST: u64 = 2_000;
/// The flags that a thread keeps between runs.
const KEPT_FLAGS: u64 = 0xed7;

impl Enclave {
    pub(super) fn run_program(&mut self, cpu: &mut Cpu, at: u32, budget: u32) -> Ran {
        let mut counter = (u64::from(budget) << TICK_BITS).wrapping_neg();
        if self.window.has_sensor {
            let limit = core::mem::take(&mut counter);
            self.window.set(LIMIT, if self.exited { 0 } else { limit });
        }
        match self.window.get(slot::LENT) {
            0 => cpu.gpr[COUNTING_REGISTER] = counter,
            _ => self.window.set(slot::COUNTER, counter),
        }
        let mut frame = Frame::at(at.into(), cpu.flags);
        let stopped = loop {
            if let Some(stopped) = self.enter(cpu, &mut frame) {
                break stopped;
            }
            // The shield can take over only at the next tick, and the way there must not show.
            if self.window.has_sensor && tlb::losses() != self.losses_seen {
                self.window.set(LIMIT, 0);
                self.repeat_last_round();
            }
        };
        cpu.flags = frame.flags & KEPT_FLAGS;
        self.exited |= sensor::take();

        let stop = match stopped {
            Ok(Way::Tick | Way::Refilled) => Stop::Tick,
            Ok(Way::Syscall) => Stop::Syscall,
            Err(trap) if frame.rip != 0 => {
                self.window.set(slot::RESUME, frame.rip);
                Stop::Trap(trap)
            }
            Ok(Way::Miss) | Err(_) => Stop::Miss(self.window.get(slot::TARGET)),
        };
        // The enclave can write the counter, and gains nothing by it.
        let charged = match self.window.get(slot::LENT) {
            0 => cpu.gpr[COUNTING_REGISTER].wrapping_sub(counter),
            _ => self.window.get(slot::COUNTER).wrapping_sub(counter),
        };
        let instructions = (charged >> TICK_BITS).min(u32::MAX.into());
        self.slice = self.slice.saturating_sub(instructions + STOP_COST);
        if self.slice == 0 {
            self.give_way();
        }
        Ran {
            stop,
            resume: self.window.get(slot::RESUME) as u32,
            instructions,
            ticks: charged % (1 << TICK_BITS),
        }
    }

    /// Runs until the window is left, or for a fault that is the shield's to see to. `None` after
    /// one that the kernel has seen to.
    pub(super) fn enter(&mut self, cpu: &mut Cpu, frame: &mut Frame) -> Option<Result<Way, Trap>> {
        tlb::settle();
        ring3::enter(cpu, frame, GS_BASE);
        match frame.vector {
            vector::LEAVE => {
                // The program's own `int` faults, as one for any other vector does.
                let way = Way::before(frame.rip);
                frame.rip = frame.rip.wrapping_sub(2);
                Some(way.ok_or_else(|| trap(frame, cpu, 0)))
            }
            vector::TIMER.. => {
                self.interrupted(frame.vector);
                None
            }
            vector::PAGE_FAULT => {
                let address = cpu::faulted_address();
                let need = Access {
                    read: true,
                    write: frame.error & Trap::WRITE != 0,
                    execute: frame.error & Trap::FETCH != 0,
                };
                (!self.mend(address, need)).then(|| Err(trap(frame, cpu, address)))
            }
            _ => Some(Err(trap(frame, cpu, 0))),
        }
    }

    /// An enclave that the timer finds twice in one slice has not kept its ticks.
    fn interrupted(&mut self, vector: u64) {
        interrupts::acknowledge(vector);
        if vector == vector::TIMER && core::mem::replace(&mut self.is_overdue, true) {
            self.give_way();
        }
        interrupts::wind_timer();
    }

    fn give_way(&mut self) {
        (self.slice, self.is_overdue) = (SLICE, false);
        reclaim::make_room();
        task::give_way();
        link::with(|link| link.ensure_alive());
    }
}

/// What Linux would make of an exception.
fn trap(frame: &Frame, cpu: &Cpu, address: u64) -> Trap {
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
