//! The main loop: choose a thread, run it, and see to why it stopped.

pub mod parallel;
mod stops;

use abi::context::{RETURN_MARGIN, slot};
use defence::{Event, Whereabouts};
use platform::{Cpu, Exit, Platform, Ran, cpu::RSP};
use rewrite::Entrance;
use stops::Next;

use crate::{
    alarm,
    code::{Arrival, run_from},
    error::{Error, Result, recover},
    process::Process,
    state::Shield,
    step::Child,
    syscall::Unfinished,
    threads::Position,
};

/// What a core does next.
enum Turn {
    Run,
    /// For at most so many nanoseconds.
    Idle(Option<u64>),
}

impl<P: Platform> Shield<P> {
    /// Runs the program on this core alone, until the process ends.
    pub fn run_to_end(&mut self) -> Exit {
        loop {
            if let Err(error) = self.run_alone(usize::MAX) {
                return self.end(error);
            }
        }
    }

    /// Returns once the threads could use more than `cores`.
    #[inline(never)]
    fn run_alone(&mut self, cores: usize) -> Result<()> {
        while self.process.threads.most_cores <= cores {
            self.step()?;
        }
        Ok(())
    }

    // Linux leaves the CPU unable to predict returns, so no frame lies between here and a call.
    #[inline(always)]
    fn step(&mut self) -> Result<()> {
        if let Turn::Idle(time) = self.begin_turn()? {
            return self.recording.wait(&mut self.space.platform, time);
        }
        let mut arrival = Arrival::Direct;
        // A thread that stopped within an instruction goes on before any other runs.
        while let Some(entrance) = self.find_entrance(&mut arrival)? {
            let ran = self.run_here(entrance, self.budget())?;
            match self.see_to(ran, true)? {
                Next::Again(next) => arrival = next,
                Next::Unfinished(Unfinished::Lend(child)) => return self.lend(&child),
                _ => break,
            }
        }
        self.sample_if_due()
    }

    #[inline(always)]
    fn begin_turn(&mut self) -> Result<Turn> {
        self.scheduler().receive_signals()?;
        if !self.process.threads.goes_on() {
            self.process.threads.unbind();
            self.collect_completions()?;
            self.reporter().report_if_due()?;
            let time = self.scheduler().end_due_waits()?;
            self.scheduler().receive_signals()?;
            if !self.process.threads.choose() {
                return Ok(Turn::Idle(time));
            }
        }
        self.scheduler().deliver_signals()?;
        self.scheduler().keep_up()?;
        Ok(Turn::Run)
    }

    /// Where the current thread goes on in rewritten code. `None` if it has no code there.
    #[inline(always)]
    fn find_entrance(&mut self, arrival: &mut Arrival) -> Result<Option<Entrance>> {
        if self.scheduler().forget_written_code()? && *arrival == Arrival::Faulted {
            *arrival = Arrival::Unwatched;
        }
        let entrance = match self.process.threads.current().position {
            Position::Rewritten(entrance) => Some(entrance),
            Position::Original(address) => self.enter(address, *arrival)?,
        };
        self.space.settle()?;
        Ok(entrance)
    }

    #[inline(never)]
    fn enter(&mut self, address: u64, arrival: Arrival) -> Result<Option<Entrance>> {
        let arrival = self.scheduler().check_arrival(address, arrival)?;
        if self.code.needs_room() {
            self.scheduler().leave_code()?;
            self.code.make_room(&mut self.space)?;
        }
        let entrance = self.code.enter(&mut self.space, address, arrival)?;
        if entrance.is_none() {
            self.refuse_fetch(address)?;
        }
        Ok(entrance)
    }

    /// The instructions of the next run.
    #[inline(always)]
    fn budget(&self) -> u32 {
        let left = u64::from(self.space.defence.interval()).saturating_sub(self.tally.unreported.0);
        left.clamp(1, self.process.threads.longest_run()) as u32
    }

    #[inline(always)]
    fn whereabouts(&mut self, entrance: Entrance) -> Whereabouts {
        Whereabouts {
            code: entrance.at.into(),
            stack: self.process.threads.current().cpu.gpr[RSP],
        }
    }

    /// Refills the TLB if need be, and runs the current thread once without leaving the shield.
    #[inline(always)]
    fn run_here(&mut self, entrance: Entrance, budget: u32) -> Result<Ran> {
        let in_use = self.whereabouts(entrance);
        while let Some(event) = self.space.defence.resume(&mut self.space.platform, in_use) {
            self.act_on(event)?;
        }
        let (ran, next) = if self.code.has_probes() {
            self.run_probed(entrance, budget)
        } else {
            run_from(
                (entrance, false),
                &mut self.space.platform,
                &mut self.process.threads.current().cpu,
                #[inline(always)]
                |platform, cpu| platform.run(cpu, entrance.at, budget),
            )
        };
        self.process.threads.current().position = Position::after(&ran, next);
        Ok(ran)
    }

    #[inline(never)]
    fn run_probed(&mut self, entrance: Entrance, budget: u32) -> (Ran, Entrance) {
        let thread = self.process.threads.current();
        self.recording.resume(&mut self.space, thread.id);
        let run = |platform: &mut P, cpu: &mut Cpu| match &mut self.space.trace {
            Some(trace) => trace.run(platform, cpu, entrance.at, budget),
            None => platform.run(cpu, entrance.at, budget),
        };
        let (mut ran, next) = run_from(
            (entrance, true),
            &mut self.space.platform,
            &mut thread.cpu,
            run,
        );
        if let Some(recorder) = &mut self.recording.0 {
            recorder.follow_run(
                &mut self.space.platform,
                &mut self.random,
                &mut thread.cpu,
                &mut ran,
            );
        }
        (ran, next)
    }

    /// Counts a run, and tells the defence at once if the sensor has found something.
    #[inline(always)]
    fn count(&mut self, ran: &Ran) -> Result<()> {
        self.tally.unreported.0 += ran.instructions;
        self.tally.unreported.1 += ran.ticks;
        self.process.threads.charge(ran.instructions);
        self.space.earn(ran.instructions);
        if self.space.platform.slot(slot::PAUSED) != 0 {
            self.space.platform.set_slot(slot::PAUSED, 0);
            self.process.threads.note_spin();
        }
        if self.space.platform.has_sensed() {
            self.sample()?;
        }
        Ok(())
    }

    #[inline(always)]
    fn sample_if_due(&mut self) -> Result<()> {
        // Else each return in the margin would stop again.
        let reached = self.tally.unreported.0 + u64::from(RETURN_MARGIN);
        if reached >= self.space.defence.interval().into() {
            self.sample()?;
        }
        Ok(())
    }

    /// Tells the defence what ran, and acts on what it finds.
    #[inline(never)]
    fn sample(&mut self) -> Result<()> {
        let (instructions, ticks) = core::mem::take(&mut self.tally.unreported);
        let event = (self.space.defence).tick(&mut self.space.platform, instructions, ticks)?;
        event.map_or(Ok(()), |event| self.act_on(event))
    }

    fn act_on(&mut self, event: Event) -> Result<()> {
        alarm::act_on(
            event,
            &self.launch.settings,
            &mut self.console,
            &mut self.space.platform,
        )
    }

    /// Ends a call that has asked for a child in this very memory.
    #[cold]
    fn lend(&mut self, child: &Child) -> Result<()> {
        let result = self
            .run_borrower(child)
            .and_then(|id| self.spawner().announce(child, id));
        self.process.threads.current().finish(recover(result)?);
        Ok(())
    }

    fn run_borrower(&mut self, child: &Child) -> Result<u32> {
        self.spawner().prepare_loan()?;
        let mut parent = None;
        let paused = (self.recording.clone(), self.space.trace.clone());
        let translations = self.code.counts.translated_on_demand;
        let forked = P::vfork(child.linux_flags(), &mut || {
            let started = self.spawner().child_process(*child).and_then(|own| {
                let own = Process {
                    borrows_memory: true,
                    ..own
                };
                parent = Some(core::mem::replace(&mut self.process, own));
                self.scheduler().masks_changed()
            });
            started.map_or_else(|error| error.into_end().exit, |()| self.run_to_end())
        });
        if let Some(parent) = parent {
            self.process = parent;
        }
        (self.recording, self.space.trace) = paused;
        // The trace's reader has no script for what the child translated.
        if self.recording.is_on() && self.code.counts.translated_on_demand != translations {
            self.code.make_room(&mut self.space)?;
        }
        self.scheduler().masks_changed()?;
        Ok(forked?)
    }

    #[cold]
    fn end(&mut self, error: Error) -> Exit {
        self.space.platform.halt_others();
        let borrows_memory = self.process.borrows_memory;
        let end = self
            .checker()
            .end_with_files(error.into_end(), borrows_memory);
        if let Some(message) = &end.message {
            self.console.last_words(&mut self.space.platform, message);
        }
        // Other processes may wait for the mutexes that die here.
        for index in 0..self.process.threads.list.len() {
            _ = self.scheduler().release_robust_futexes(index);
        }
        if end.message.is_none() {
            self.reporter().say_what_the_plan_missed();
        }
        self.reporter().write_stats();
        end.exit
    }
}
