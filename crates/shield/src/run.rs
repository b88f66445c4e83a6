//! The main loop: run a thread, and see to why it stopped.

use platform::{cpu::{R11, RSP}, Access, Exit, Platform, Stop, Trap};
use defence::Whereabouts;
use linux_raw_sys::general::{
    BUS_ADRERR, SEGV_ACCERR, SEGV_MAPERR, SIGBUS, SIGFPE, SIGILL, SIGSEGV,
};
use rewrite::Entrance;

use crate::{code::{Entry, run_from}, error::Result, memory::Refusal, state::Shield, thread::Position};

/// What a system call takes from its thread's slice, so that a loop of them gives way too.
const CALL_COST: u64 = 2000;

impl<P: Platform> Shield<P> {
    /// Runs the program until the process ends.
    #[inline(never)]
    pub fn run_to_end(&mut self) -> Exit {
        let end = loop {
            if let Err(error) = self.step() {
                break error.into_end();
            }
        };
        let end = self.end_with_files(end);
        if let Some(message) = &end.message {
            self.console.error(&mut self.space.platform, message);
        }
        // Other processes may wait for the mutexes that die here.
        (0..self.task.threads.len()).for_each(|index| _ = self.release_robust_futexes(index));
        self.write_stats();
        end.exit
    }

    // Linux leaves the CPU unable to predict returns, so no frame lies between here and a call.
    #[inline(always)]
    fn step(&mut self) -> Result<()> {
        self.schedule()?;
        self.deliver_signals()?;
        self.keep_up()?;
        let mut entry = Entry::Direct;
        // A thread that stopped within an instruction goes on before any other runs.
        while let Some(next) = self.run_thread(entry)? {
            entry = next;
        }
        if self.unreported.0 >= self.space.defence.interval().into() {
            self.sample()?;
        }
        Ok(())
    }

    /// Runs the current thread once. Says how to enter it again, if that must happen at once.
    #[inline(always)]
    fn run_thread(&mut self, mut entry: Entry) -> Result<Option<Entry>> {
        while let Some(page) = self.space.take_written_code() {
            let was_translated = self.code.covers(&page);
            self.forget_code(&page)?;
            if was_translated && entry == Entry::Faulted {
                entry = Entry::Unwatched;
            }
        }
        let entrance = match self.task.thread().position {
            Position::Rewritten(entrance) => entrance,
            Position::Original(address) => match self.enter(address, entry)? {
                Some(entrance) => entrance,
                None => return self.refuse_fetch(address).map(|()| None),
            },
        };
        self.space.settle()?;
        let in_use = Whereabouts {
            code: entrance.at.into(),
            stack: self.task.thread().cpu.gpr[RSP],
        };
        while let Some(event) = self.space.defence.resume(&mut self.space.platform, in_use) {
            self.act_on(event)?;
        }

        let budget = u64::from(self.space.defence.interval())
            .saturating_sub(self.unreported.0)
            .max(1) as u32;
        let (ran, next) = if self.code.has_probes() {
            self.run_probed(entrance, budget)
        } else {
            let cpu = &mut self.task.threads[self.task.current].cpu;
            let platform = &mut self.space.platform;
            run_from(
                entrance,
                platform,
                cpu,
                #[inline(always)]
                |platform, cpu| platform.run(cpu, entrance.at, budget),
            )
        };
        self.task.thread().position = Position::Rewritten(next);
        self.unreported.0 += ran.instructions;
        self.unreported.1 += ran.ticks;
        self.task.slice = self.task.slice.saturating_sub(ran.instructions);
        self.allowance = self.allowance.saturating_add(ran.instructions);
        if self.space.platform.has_sensed() {
            self.sample()?;
        }
        let thread = &mut self.task.threads[self.task.current];
        match ran.stop {
            Stop::Tick => Ok(None),
            Stop::Syscall => {
                thread.cpu.gpr[R11] = thread.cpu.flags;
                self.task.slice = self.task.slice.saturating_sub(CALL_COST);
                self.system_call().map(|()| None)
            }
            Stop::Miss(target) => {
                thread.position = Position::Original(target);
                Ok(Some(Entry::Missed))
            }
            Stop::Trap(trap) => self.trap(trap),
        }
    }

    #[inline(never)]
    fn enter(&mut self, address: u64, entry: Entry) -> Result<Option<Entrance>> {
        let entry = self.check_entry(address, entry)?;
        if self.code.needs_room() {
            self.leave_code()?;
            self.code.make_room(&mut self.space)?;
        }
        self.code.enter(&mut self.space, address, entry)
    }

    #[inline(never)]
    fn trap(&mut self, mut trap: Trap) -> Result<Option<Entry>> {
        if trap.vector == Trap::PAGE_FAULT {
            let (write, execute) = (trap.error & Trap::WRITE != 0, trap.error & Trap::FETCH != 0);
            match self.space.resolve(
                trap.address,
                Access {
                    read: true,
                    write,
                    execute,
                },
            )? {
                None => {
                    // Traced code starts the instruction over, so that its probes run again.
                    if self.recorder.is_some() {
                        self.original_address(self.task.current)?;
                    }
                    return Ok(Some(Entry::Faulted));
                }
                Some(refusal) => trap = refused(trap, refusal),
            }
        }
        let address = self.original_address(self.task.current)?;
        if matches!(trap.signal.into(), SIGILL | SIGFPE) {
            trap.address = address;
        }
        self.force(trap).map(|()| None)
    }

    /// The program jumped to where it has no code.
    fn refuse_fetch(&mut self, address: u64) -> Result<()> {
        if self.passes_gate(address)? {
            return Ok(());
        }
        let refusal = match self.space.area(address) {
            None => Refusal::Unmapped,
            Some(area) if area.access.execute && area.file.is_some() => Refusal::PastEndOfFile,
            Some(_) => Refusal::Forbidden,
        };
        self.force(refused(
            Trap {
                address,
                vector: Trap::PAGE_FAULT,
                error: Trap::FETCH,
                ..Trap::default()
            },
            refusal,
        ))
    }

    /// Tells the defence what ran, and acts on what it finds.
    #[inline(never)]
    fn sample(&mut self) -> Result<()> {
        let (instructions, ticks) = core::mem::take(&mut self.unreported);
        let event = self
            .space
            .defence
            .tick(&mut self.space.platform, instructions, ticks)?;
        event.map_or(Ok(()), |event| self.act_on(event))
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
