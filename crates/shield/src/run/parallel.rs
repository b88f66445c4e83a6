//! The main loop of several cores.
//!
//! One core at a time is in the shield. It leaves to run its thread, to make a call that cannot
//! wait, and to sleep. It takes its own state along, and brings it back.

use alloc::{boxed::Box, sync::Arc, vec, vec::Vec};
use core::mem::swap;

use defence::{Errand, Watch};
use platform::{Core, Cores, Cpu, Exit, Processor, Ran, Request, turns::Turn as Lock};
use rewrite::Entrance;
use spin::{Mutex, MutexGuard};

use super::{Next, Turn};
use crate::{
    code::{Arrival, run_from},
    error::Result,
    forward::Staged,
    state::Shield,
    syscall::Unfinished,
    threads::{Away, Position, thread::slots_of},
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Doing {
    Work,
    Sleep,
    /// It has been woken or started, and is about to look for a thread.
    Wake,
    Nothing,
}

struct Shared<P: Cores> {
    /// Cores sleep on this, so that they never meet at the mutex.
    lock: Lock<P::Word>,
    inside: Mutex<Inside<P>>,
}

struct Inside<P> {
    shield: Shield<P>,
    /// Of each core.
    doings: Vec<Doing>,
}

/// What a core has of its own. While it is in the shield, this holds stand-ins.
struct PerCore<P: Cores> {
    core: P::Core,
    watch: Watch,
    request: Request,
    unreported: (u64, u64),
    slice: u64,
    /// The id of its thread.
    thread: u32,
    index: usize,
    generation: u64,
    errand: Errand,
    away: Arc<Mutex<Away>>,
}

/// A core that is in the shield.
struct Visit<'a, P: Cores> {
    shared: &'a Arc<Shared<P>>,
    inside: MutexGuard<'a, Inside<P>>,
    own: PerCore<P>,
}

/// Runs the program until the process ends, on as many cores as its threads can use.
pub fn run<P: Cores>(mut shield: Shield<P>) -> Exit {
    if let Err(error) = shield.run_alone(1) {
        return shield.end(error);
    }
    let own = PerCore::new(&shield, P::Core::default(), 0);
    let inside = Mutex::new(Inside {
        shield,
        doings: Vec::new(),
    });
    let shared = Arc::new(Shared {
        lock: Lock::default(),
        inside,
    });
    shared.lock.take();
    let mut visit = Visit {
        shared: &shared,
        inside: shared.inside.lock(),
        own,
    };
    loop {
        // A forked child comes here again, with no other core.
        if let Err(error) = visit.inside.shield.run_alone(1) {
            return visit.inside.shield.end(error);
        }
        visit.inside.shield.space.platform.seat_first();
        visit.inside.doings = vec![Doing::Work];
        visit.inside.shield.process.threads.is_parallel = true;
        visit = match visit.work() {
            Ok(visit) => visit,
            Err(exit) => return exit,
        };
    }
}

/// The life of any core but the first.
fn join<P: Cores>(shared: &Arc<Shared<P>>, own: PerCore<P>) -> core::result::Result<P::Core, Exit> {
    let mut visit = Visit::arrive(shared, own).work()?;
    visit.inside.shield.process.threads.leave_core();
    visit.inside.doings[visit.own.index] = Doing::Nothing;
    let platform = &mut visit.inside.shield.space.platform;
    platform.retire();
    // This one may have been woken for an answer or a time, which it has not seen to.
    platform.wake(0);
    Ok(visit.depart().core)
}

impl<P: Cores> PerCore<P> {
    fn new(shield: &Shield<P>, core: P::Core, index: usize) -> Self {
        let away = Away {
            cpu: Box::new(Cpu::new(0)),
            position: Position::Original(0),
            slots: [0; _],
        };
        Self {
            core,
            watch: Watch::new(&shield.launch.settings),
            request: Request::default(),
            unreported: (0, 0),
            slice: 0,
            thread: 0,
            index,
            generation: shield.process.threads.generation,
            errand: Errand::default(),
            away: Arc::new(Mutex::new(away)),
        }
    }

    fn exchange(&mut self, shield: &mut Shield<P>) {
        shield.space.platform.exchange(&mut self.core);
        shield.space.defence.exchange(&mut self.watch);
        swap(&mut shield.request, &mut self.request);
        swap(&mut shield.tally.unreported, &mut self.unreported);
        swap(&mut shield.process.threads.slice, &mut self.slice);
    }

    /// Outside the shield. `None` if no pass of the refill was clean.
    fn run(&mut self, entrance: (Entrance, bool), budget: u32) -> Option<Ran> {
        let (core, mut away) = (&mut self.core, self.away.lock());
        let is_disturbed = self.errand.may_be_needed() && core.disturbed();
        let ran = self
            .errand
            .run(is_disturbed, |lists| core.touch(lists))
            .then(|| {
                let run = |core: &mut P::Core, cpu: &mut Cpu| core.run(cpu, entrance.0.at, budget);
                let (ran, next) = run_from(entrance, core, &mut away.cpu, run);
                away.position = Position::after(&ran, next);
                ran
            });
        away.slots = slots_of(core);
        drop(away);
        core.end_run();
        ran
    }
}

impl<'a, P: Cores> Visit<'a, P> {
    fn arrive(shared: &'a Arc<Shared<P>>, mut own: PerCore<P>) -> Self {
        shared.lock.take();
        let mut inside = shared.inside.lock();
        inside.doings[own.index] = Doing::Work;
        own.exchange(&mut inside.shield);
        let threads = &mut inside.shield.process.threads;
        (threads.core, threads.current) = (own.index, threads.index_of(own.thread).unwrap_or(0));
        threads.core_is_outdated = own.index != 0 && own.generation != threads.generation;
        Self {
            shared,
            inside,
            own,
        }
    }

    fn depart(mut self) -> PerCore<P> {
        self.rouse_others();
        self.own.thread = self.inside.shield.process.threads.current().id;
        self.own.exchange(&mut self.inside.shield);
        drop(self.inside);
        self.shared.lock.give();
        self.own
    }

    fn outside<T>(self, work: impl FnOnce(&mut PerCore<P>) -> T) -> (Self, T) {
        let (shared, mut own) = (self.shared, self.depart());
        let result = work(&mut own);
        (Self::arrive(shared, own), result)
    }

    /// Until the process ends, this core is outdated, or a fork has left it alone.
    fn work(mut self) -> core::result::Result<Self, Exit> {
        let mut next = Ok(Next::Turn);
        loop {
            let shield = &mut self.inside.shield;
            let threads = &shield.process.threads;
            let outing = match next {
                Ok(Next::Turn) if !threads.is_parallel || threads.core_is_outdated => {
                    return Ok(self);
                }
                Ok(next) => shield.next_outing(next),
                Err(error) => Err(error),
            };
            next = match outing {
                // Nothing gives the lock back, so no other core ever comes in again.
                Err(error) => return Err(shield.end(error)),
                Ok(Outing::Stay(next)) => Ok(next),
                Ok(Outing::Sleep(time)) => {
                    self.inside.doings[self.own.index] = Doing::Sleep;
                    (self, ()) = self.outside(|own| own.core.sleep(time));
                    Ok(Next::Turn)
                }
                Ok(Outing::Call(staged)) => {
                    let outcome;
                    (self, outcome) = self.outside(|own| own.core.call(&mut own.request));
                    let shield = &mut self.inside.shield;
                    let current = shield.process.threads.current;
                    shield
                        .conclude(current, &staged, outcome)
                        .map(|()| Next::Turn)
                }
                Ok(Outing::Run(entrance)) => {
                    let ran;
                    (self, ran) = self.run_outside(entrance);
                    self.follow_run(ran)
                }
            };
        }
    }

    fn run_outside(mut self, entrance: Entrance) -> (Self, Option<Ran>) {
        let shield = &mut self.inside.shield;
        let (in_use, budget) = (shield.whereabouts(entrance), shield.budget());
        (shield.space.defence).plan_errand(
            &mut shield.space.platform,
            in_use,
            &mut self.own.errand,
        );
        let thread = shield.process.threads.current();
        let mut away = self.own.away.lock();
        swap(&mut away.cpu, &mut thread.cpu);
        away.position = Position::Rewritten(entrance);
        drop(away);
        thread.away = Some(self.own.away.clone());
        shield.space.platform.begin_run();
        let entrance = (entrance, shield.code.has_probes());
        self.outside(|own| own.run(entrance, budget))
    }

    fn follow_run(&mut self, ran: Option<Ran>) -> Result<Next> {
        let shield = &mut self.inside.shield;
        shield.process.threads.current().come_back();
        if let Some(event) = shield.space.defence.settle_errand(&mut self.own.errand) {
            shield.act_on(event)?;
        }
        ran.map_or(Ok(Next::Again(Arrival::Direct)), |ran| {
            shield.see_to(ran, false)
        })
    }

    /// Finds a core for each thread that lacks one, as far as there may be more.
    fn rouse_others(&mut self) {
        let Inside { shield, doings } = &mut *self.inside;
        let threads = &shield.process.threads;
        let is_bound = |thread: &&_| threads.is_bound_to_first(thread);
        let bound = threads.without_core().filter(is_bound).count();
        let needs_first = bound > 0 || threads.signals.linux_mask.is_none();
        let coming = doings.iter().filter(|&&doing| doing == Doing::Wake).count();
        let mut wanted = (threads.without_core().count() - bound).saturating_sub(coming);
        for index in (0..threads.most_cores).filter(|&index| index != self.own.index) {
            if wanted == 0 && !(index == 0 && needs_first) {
                break;
            }
            doings.resize(doings.len().max(index + 1), Doing::Nothing);
            match doings[index] {
                Doing::Work | Doing::Wake => continue,
                Doing::Sleep => shield.space.platform.wake(index),
                Doing::Nothing => {
                    let (shared, own) = (
                        self.shared.clone(),
                        PerCore::new(shield, P::Core::default(), index),
                    );
                    let life = Box::new(move |core| join(&shared, PerCore { core, ..own }));
                    if shield.space.platform.start(index, life).is_err() {
                        shield.process.threads.most_cores = index;
                        break;
                    }
                }
            }
            (doings[index], wanted) = (Doing::Wake, wanted.saturating_sub(1));
        }
    }
}

/// What a core leaves the shield for, if it does.
enum Outing {
    Stay(Next),
    Sleep(Option<u64>),
    Call(Box<Staged>),
    Run(Entrance),
}

impl<P: Cores> Shield<P> {
    fn next_outing(&mut self, next: Next) -> Result<Outing> {
        let is_retry = matches!(next, Next::Retry);
        let mut arrival = match next {
            Next::Turn => {
                self.sample_if_due()?;
                // Another core may be running what has just been written.
                self.scheduler().forget_written_code()?;
                if self.process.threads.signals.linux_mask.is_none() {
                    self.scheduler().masks_changed()?;
                }
                match self.begin_turn()? {
                    Turn::Idle(time) => return Ok(Outing::Sleep(time)),
                    Turn::Run => Arrival::Direct,
                }
            }
            Next::Again(arrival) => arrival,
            Next::Retry => Arrival::Faulted,
            Next::Unfinished(Unfinished::Apart(staged)) => return Ok(Outing::Call(staged)),
            Next::Unfinished(Unfinished::Lend(child)) => {
                return self.lend(&child).map(|()| Outing::Stay(Next::Turn));
            }
        };
        let Some(entrance) = self.find_entrance(&mut arrival)? else {
            return Ok(Outing::Stay(Next::Turn));
        };
        if !is_retry && arrival != Arrival::Unwatched {
            return Ok(Outing::Run(entrance));
        }
        // As far as the next tick, while no other core can watch or map the page.
        let ran = self.run_here(entrance, 1)?;
        self.see_to(ran, true).map(Outing::Stay)
    }
}
