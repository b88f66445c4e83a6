//! Why a thread has stopped, and what follows from that.

use abi::calls::Sysno;
use linux_raw_sys::general::{
    BUS_ADRERR, SEGV_ACCERR, SEGV_MAPERR, SIGBUS, SIGFPE, SIGILL, SIGSEGV,
};
use platform::{
    Platform, Ran, Stop, Trap,
    cpu::{R11, RAX},
};
use space::Refusal;

use crate::{
    code::Arrival, error::Result, serve, state::Shield, syscall::Unfinished, threads::Position,
};

/// What a system call takes from its thread's slice, so that a loop of them gives way too.
const CALL_COST: u64 = 2000;

pub enum Next {
    /// Any thread may run.
    Turn,
    /// This one must go on at once.
    Again(Arrival),
    /// The same, while nothing can change: another core may have mended its fault.
    Retry,
    Unfinished(Unfinished),
}

impl<P: Platform> Shield<P> {
    /// `is_fresh` unless other cores have been in the shield since the run began.
    #[inline(always)]
    pub(super) fn see_to(&mut self, ran: Ran, is_fresh: bool) -> Result<Next> {
        self.count(&ran)?;
        match ran.stop {
            Stop::Tick => Ok(Next::Turn),
            Stop::Syscall => {
                let threads = &mut self.process.threads;
                threads.charge(CALL_COST);
                let cpu = &mut threads.current().cpu;
                cpu.gpr[R11] = cpu.flags;
                let has_signals = threads.current().pending.set() != 0;
                if (threads.is_parallel || has_signals) && self.passes_call_on() {
                    return Ok(Next::Turn);
                }
                Ok(self.system_call()?.map_or(Next::Turn, Next::Unfinished))
            }
            Stop::Miss(_) => Ok(Next::Again(Arrival::Missed)),
            Stop::Trap(trap) => self.trap(trap, is_fresh),
        }
    }

    /// Has the current thread make its call again, on another core or after a handler, if it must.
    fn passes_call_on(&mut self) -> bool {
        let threads = &mut self.process.threads;
        let (is_first, is_outdated) = (threads.core == 0, threads.core_is_outdated);
        let has_signalfd = threads.signals.read_from_files != 0;
        let thread = threads.current();
        let number = Sysno::new(thread.cpu.gpr[RAX] as u32 as usize);
        thread.needs_first_core = number.is_some_and(|number| {
            // Only there is a signal sure to come before the end of a call that followed it.
            thread.takes_signals && number != Sysno::futex
                || serve::needs_first_core(number, &thread.cpu.syscall_arguments(), has_signalfd)
        });
        // A signal that came while it ran would not end a wait that begins now.
        let is_signalled = thread.pending.set() & !thread.mask != 0;
        let passes = thread.needs_first_core && !is_first || is_outdated || is_signalled;
        if passes {
            thread.restart();
            threads.slice = 0;
        }
        passes
    }

    #[inline(never)]
    fn trap(&mut self, mut trap: Trap, is_fresh: bool) -> Result<Next> {
        let current = self.process.threads.current;
        if let Some(need) = trap.need() {
            match self.space.resolve(trap.address, need)? {
                None => {
                    // Traced code starts the instruction over, so that its probes run again.
                    if self.recording.is_on() {
                        self.scheduler().original_address(current)?;
                    }
                    return self.go_on_after_fault();
                }
                Some(_) if !is_fresh => return Ok(Next::Retry),
                Some(refusal) => trap = refused(trap, refusal),
            }
        }
        let address = self.scheduler().original_address(current)?;
        let (hardening, thread) = (&mut self.code.hardening, self.process.threads.current());
        let (around, registers) = ((&mut self.random, &self.layout.heap), &mut thread.cpu.gpr);
        if let Some(next) = hardening.mend(&mut self.space, around, (address, &trap), registers)? {
            thread.position = Position::Original(next);
            return Ok(Next::Turn);
        }
        if matches!(trap.signal.into(), SIGILL | SIGFPE) {
            trap.address = address;
        }
        match trap.signal.into() {
            SIGILL => self.scheduler().meet_invalid(address, trap)?,
            _ => self.scheduler().force(trap)?,
        }
        Ok(Next::Turn)
    }

    /// One string instruction can fault for seconds on end, so signals get their chance here.
    fn go_on_after_fault(&mut self) -> Result<Next> {
        let (current, mut scheduler) = (self.process.threads.current, self.scheduler());
        if let Position::Rewritten(entrance) = scheduler.threads.current().position {
            scheduler.receive_signals()?;
            if scheduler.handler_waits(current) && scheduler.code.origin(entrance.at).is_some() {
                scheduler.original_address(current)?;
                return Ok(Next::Turn);
            }
        }
        Ok(Next::Again(Arrival::Faulted))
    }

    /// The program jumped to where it has no code.
    pub(super) fn refuse_fetch(&mut self, address: u64) -> Result<()> {
        if let Some(mut agent) = self.agent()
            && agent.passes_gate(address)?
        {
            return Ok(());
        }
        let refusal = match self.space.area(address) {
            None => Refusal::Unmapped,
            Some(area) if area.access.execute && area.file.is_some() => Refusal::PastEndOfFile,
            Some(_) => Refusal::Forbidden,
        };
        self.scheduler().force(refused(
            Trap {
                address,
                vector: Trap::PAGE_FAULT,
                error: Trap::FETCH,
                ..Trap::default()
            },
            refusal,
        ))
    }
}

fn refused(trap: Trap, refusal: Refusal) -> Trap {
    let (signal, code) = match refusal {
        Refusal::Unmapped => (SIGSEGV, SEGV_MAPERR),
        Refusal::Forbidden => (SIGSEGV, SEGV_ACCERR),
        Refusal::PastEndOfFile => (SIGBUS, BUS_ADRERR),
    };
    Trap {
        signal: signal as u8,
        code: code as i32,
        ..trap
    }
}
