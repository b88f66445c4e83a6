//! Which tasks there are, and what each waits for.

use core::sync::atomic::Ordering::SeqCst;

use abi::{calls::Errno, vm::region::CHANNELS};
use ring0::{cpus, global::Global};

use super::seats::Seats;
use crate::{layout::MOST_TASKS, memory::tables::Tree, shared};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Awaited {
    /// News of its line, which comes to this task before any other.
    Answer,
    /// A thread to run, which news of its line may bring.
    Work,
    /// A change of the word at this address.
    Word(u64),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Free,
    Ready,
    Asleep(Awaited),
    /// It never goes on, but a CPU may still have its address space.
    Ended,
}

/// What the kernel schedules: one core of a process.
#[derive(Clone, Copy)]
pub struct Task {
    pub state: State,
    /// The number of its process's first task, which is free only once all others are.
    pub process: usize,
    pub space: Tree,
    /// Where it goes on.
    pub mark: u64,
    /// Tasks of different owners share no frame, and nothing in the cache.
    pub owner: u64,
    /// The index of its channel.
    pub line: usize,
    /// Where it goes on once its `vfork` child is done, or zero.
    pub lent_at: u64,
    /// How many such children are on its stack.
    pub loans: u8,
    /// The CPU that has its stack, whether it runs or sleeps there.
    pub cpu: Option<usize>,
    /// The table's `clock` when it last got to run.
    pub turn: u64,
}

impl Task {
    pub const fn new(space: Tree, mark: u64, owner: u64, line: usize) -> Self {
        Self {
            state: State::Ready,
            process: 0,
            space,
            mark,
            owner,
            line,
            lent_at: 0,
            loans: 0,
            cpu: None,
            turn: 0,
        }
    }
}

/// Of a channel.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Free,
    Open {
        /// Its own, or until it has one, the process that opened it.
        process: Option<u16>,
        owner: u64,
        is_watched: bool,
        is_gone: bool,
    },
    /// Its proxy may still write there.
    Closed,
}

pub struct Table {
    pub tasks: [Task; MOST_TASKS],
    /// No task has a higher number.
    pub count: usize,
    pub clock: u64,
    pub seats: Seats,
    /// A task may have become ready since the CPUs were last shared out.
    pub is_stirred: bool,
    /// For the time between tasks.
    pub boot_space: Tree,
    pub lines: [Use; CHANNELS],
    pub last_opened: usize,
    /// The most lines of one owner, but for the monitor.
    pub quota: usize,
}

pub static TABLE: Global<Table> = Global::new(Table {
    tasks: [Task {
        state: State::Free,
        ..Task::new(Tree(0), 0, 0, 0)
    }; _],
    count: 0,
    clock: 0,
    seats: Seats::NEW,
    is_stirred: false,
    boot_space: Tree(0),
    lines: [Use::Free; _],
    last_opened: 0,
    quota: CHANNELS,
});

impl Table {
    /// The number of this CPU's task.
    #[inline]
    pub fn seated(&self) -> Option<usize> {
        self.seats.all[cpus::index()].task
    }

    #[inline]
    pub fn current(&mut self) -> &mut Task {
        let number = self.seated().expect("a task is running");
        &mut self.tasks[number]
    }

    /// Makes `task` the first of a new process, which then has its line.
    pub fn add_process(&mut self, task: Task) -> Result<usize, Errno> {
        let number = self.add(task)?;
        self.tasks[number].process = number;
        self.attach(number, task.line);
        Ok(number)
    }

    /// One more task for the current process.
    pub fn add_task(&mut self, mark: u64) -> Result<usize, Errno> {
        let tasks = self.tasks[..self.count].iter().enumerate();
        let later = tasks.filter(|(own, task)| task.state != State::Free && task.process != *own);
        if later.count() >= MOST_TASKS - CHANNELS {
            return Err(Errno::EAGAIN);
        }
        let own = *self.current();
        self.add(Task {
            process: own.process,
            ..Task::new(own.space, mark, own.owner, own.line)
        })
    }

    fn add(&mut self, task: Task) -> Result<usize, Errno> {
        let is_free = |task: &Task| task.state == State::Free;
        let number = self.tasks.iter().position(is_free).ok_or(Errno::EAGAIN)?;
        self.tasks[number] = Task {
            turn: self.clock,
            ..task
        };
        (self.count, self.is_stirred) = (self.count.max(number + 1), true);
        Ok(number)
    }

    pub fn attach(&mut self, number: usize, line: usize) {
        self.tasks[number].line = line;
        if let Use::Open { process, .. } = &mut self.lines[line] {
            *process = Some(self.tasks[number].process as u16);
        }
    }

    pub fn tasks_of(&mut self, process: usize) -> impl Iterator<Item = &mut Task> {
        let tasks = self.tasks[..self.count].iter_mut();
        tasks.filter(move |task| task.process == process && task.state != State::Free)
    }

    /// Wakes the tasks for which the host has news.
    pub fn read_news(&mut self) {
        let header = shared::header();
        if header.news.load(SeqCst) == 0 {
            return;
        }
        header.news.store(0, SeqCst);
        for index in header.gone.drain() {
            match &mut self.lines[index] {
                Use::Open { is_gone, .. } => *is_gone = true,
                line => *line = Use::Free,
            }
            self.wake_for(index);
        }
        header
            .answered
            .drain()
            .for_each(|index| self.wake_for(index));
    }

    pub fn wake_for(&mut self, line: usize) {
        if let Use::Open {
            process: Some(process),
            ..
        } = self.lines[line]
            && self.wake(process.into(), Awaited::Answer, 1) == 0
        {
            self.wake(process.into(), Awaited::Work, 1);
        }
    }

    /// Gives how many it woke.
    pub fn wake(&mut self, process: usize, awaited: Awaited, most: usize) -> usize {
        let sleepers = (self.tasks_of(process)).filter(|task| task.state == State::Asleep(awaited));
        let woken = (sleepers.take(most)).fold(0, |count, task| {
            task.state = State::Ready;
            count + 1
        });
        self.is_stirred |= woken != 0;
        woken
    }
}

pub fn current() -> usize {
    TABLE.get().seated().expect("a task is running")
}

/// The number that stands for the current task's process.
pub fn process() -> usize {
    TABLE.get().current().process
}

pub fn owner() -> u64 {
    TABLE.get().current().owner
}
