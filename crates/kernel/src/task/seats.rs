//! Which CPU has which task.
//!
//! Tasks get CPUs in the order of their last turns. All that run at once have one owner, since
//! enclaves share the cache's sets.

use abi::vm::machine::MOST_CPUS;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Doing {
    Nothing,
    Start,
    /// It has been poked, and is about to look for a task.
    Wake,
    Work,
    Spin,
    Halt,
}

#[derive(Clone, Copy)]
pub struct Seat {
    pub doing: Doing,
    pub task: Option<usize>,
    /// The [`Seats::began`] of the last owner that it has run.
    pub era: u64,
}

pub struct Seats {
    pub all: [Seat; MOST_CPUS],
    /// How many CPUs the VM has.
    pub count: usize,
    /// The owner whose tasks may run, and the clock when that began.
    pub owner: u64,
    pub began: u64,
}

/// What the choice needs to know of a task that is ready.
#[derive(Clone, Copy)]
pub struct Candidate {
    pub number: usize,
    pub owner: u64,
    pub turn: u64,
    pub cpu: Option<usize>,
}

impl Seats {
    pub const NEW: Self = Self {
        all: [Seat {
            doing: Doing::Nothing,
            task: None,
            era: 0,
        }; _],
        count: 1,
        owner: 0,
        began: 0,
    };

    pub fn find(&self, doing: Doing) -> Option<usize> {
        (0..self.count).find(|&cpu| self.all[cpu].doing == doing)
    }

    /// Those of `ready` that do not run.
    fn waiting(
        &self,
        ready: impl Iterator<Item = Candidate> + Clone,
    ) -> impl Iterator<Item = Candidate> + Clone {
        ready.filter(|task| {
            task.cpu
                .is_none_or(|cpu| self.all[cpu].doing != Doing::Work)
        })
    }

    /// The task for a CPU that is not at work. If none is, the owner who has waited longest begins.
    pub fn choose(
        &mut self,
        cpu: usize,
        ready: impl Iterator<Item = Candidate> + Clone,
        clock: u64,
    ) -> Option<usize> {
        let oldest = self.waiting(ready.clone()).min_by_key(|task| task.turn)?;
        if oldest.owner != self.owner && self.find(Doing::Work).is_none() {
            (self.owner, self.began) = (oldest.owner, clock);
        }
        let ours = self
            .eligible(ready)
            .filter(|task| task.cpu.is_none_or(|own| own == cpu));
        Some(ours.min_by_key(|task| task.turn)?.number)
    }

    /// Those that may start to run now. While another owner is next, each gets only its first turn.
    fn eligible(
        &self,
        ready: impl Iterator<Item = Candidate> + Clone,
    ) -> impl Iterator<Item = Candidate> + Clone {
        let waiting = self.waiting(ready);
        let oldest = waiting.clone().min_by_key(|task| task.turn);
        let is_next = oldest.is_some_and(|task| task.owner == self.owner);
        waiting.filter(move |task| task.owner == self.owner && (is_next || task.turn < self.began))
    }

    /// A bit for each idle CPU that the tasks need which may start now.
    pub fn wanted(&self, ready: impl Iterator<Item = Candidate> + Clone) -> u64 {
        let eligible = self.eligible(ready);
        let seated = eligible.clone().filter_map(|task| task.cpu);
        let seated = seated.fold(0, |bits, cpu| bits | 1 << cpu);
        let that = |doing| (0..self.count).filter(move |&cpu| self.all[cpu].doing == doing);
        // CPUs start one at a time.
        let new = self.find(Doing::Start).or(self.find(Doing::Nothing));
        let free = [Doing::Wake, Doing::Spin, Doing::Halt].into_iter();
        let free = free.flat_map(that).chain(new);
        let unseated = eligible.filter(|task| task.cpu.is_none()).count();
        let chosen = free.filter(|cpu| seated >> cpu & 1 == 0).take(unseated);
        chosen.fold(seated, |bits, cpu| bits | 1 << cpu)
    }
}
