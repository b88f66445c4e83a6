//! Switching between tasks, and resting while there is none to run.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use abi::{
    process::Exit,
    vm::{machine::MOST_CPUS, vmpl::wish},
};
use linux_raw_sys::general::SIGKILL;
use platform::Cpu;
use ring0::{
    context, cpus, devices,
    entry::{self, Frame, vector},
    guest, interrupts, lock, sensor, startup, tlb,
};
use snp::reason::Reason;

use super::{
    enclave,
    line::Line,
    seats::{Candidate, Doing},
    table::{Awaited, State, TABLE, Table, Task, current},
};
use crate::{
    memory::{
        frames::{self, Partition},
        ledger, objects, space,
    },
    shared, turn,
};

/// How often to look for news before halting: about what waking up would take.
const LOOKS: u64 = 30_000;
/// In milliseconds.
const TIMER: u32 = 55;
/// What tenants must leave free, so that the monitor outlives one that fills memory.
const MONITORS_FRAMES: u64 = 768;

/// The address space that the CPU has now is the one for the time between tasks.
pub fn start(cpus: usize) {
    let mut table = TABLE.get();
    (table.boot_space, table.seats.count) = (space::current(), cpus.clamp(1, MOST_CPUS));
}

/// An emulated guest runs far more slowly. Where its exits are sensed, its timer must too.
pub fn wind_timer() {
    let slowness = match has_modelled_sensor() {
        // Linux's CPU waits for it, and must not seem to have hung.
        true if guest::has_linux() => 20,
        true => 1000,
        false => 1,
    };
    interrupts::wind_timer(slowness * TIMER);
}

/// The witness's, or the simulator's.
fn has_modelled_sensor() -> bool {
    shared::header().has_sensor.load(Relaxed) != 0
}

/// It may return early.
pub fn sleep(awaited: Awaited) {
    TABLE.get().current().state = State::Asleep(awaited);
    give_way();
}

/// Ends the [`sleep`] of so many tasks of this process.
pub fn wake(awaited: Awaited, most: usize) {
    let mut table = TABLE.get();
    let process = table.current().process;
    table.wake(process, awaited, most);
}

/// The same for one task, if it awaits work.
pub fn rouse(number: usize) {
    let mut table = TABLE.get();
    if table.tasks[number].state == State::Asleep(Awaited::Work) {
        (table.tasks[number].state, table.is_stirred) = (State::Ready, true);
    }
}

/// As [`give_way`], for a task that waits for others and stays in ring 0 meanwhile.
pub fn let_others_work() {
    match guest::has_linux() {
        true => turn::leave(0),
        false => lock::pass(),
    }
    give_way();
}

/// As [`give_way`], for a task that has had its time. Linux's interrupts have waited for this.
pub fn end_slice() {
    if guest::has_linux() {
        turn::leave(0);
    }
    give_way();
}

/// As [`entry::enter`]. Says whether the timer has fired.
#[inline]
pub fn enter_ring3(cpu: &mut Cpu, frame: &mut Frame, gs_base: u64) -> bool {
    entry::enter(cpu, frame, gs_base);
    let came = interrupts::take();
    if turn::is_held_up() {
        // Other shifts may overwrite its address, and it will come again.
        if frame.vector == vector::PAGE_FAULT {
            frame.vector = vector::FIRST_INTERRUPT;
        }
        turn::leave(0);
    }
    bury_if_ended();
    TABLE.get().is_stirred |= came.doorbell;
    came.timer
}

/// Above Linux, a CPU that has left it a note must not run on for long.
#[inline]
fn pass_notes() {
    if guest::has_linux() && turn::has_notes() {
        turn::leave(0);
        bury_if_ended();
    }
}

/// Finds CPUs for the tasks that have become ready. It must come before a stay in ring 3.
#[inline]
pub fn share_out() {
    let mut table = TABLE.get();
    if table.is_stirred {
        table.read_news();
        table.share_out();
    }
    drop(table);
    pass_notes();
}

/// Lets every other task that is ready have a turn.
pub fn give_way() {
    let (own, next) = (current(), choose());
    if next != own {
        context::capture(&mut |mark| {
            TABLE.get().tasks[own].mark = mark;
            switch_to(next)
        });
    }
}

/// For the time between tasks.
pub fn run_next() -> ! {
    switch_to(choose())
}

fn switch_to(number: usize) -> ! {
    let task = TABLE.get().tasks[number];
    // SAFETY: a task that had no CPU was left at its mark.
    unsafe { context::resume(task.space.0, task.mark) }
}

/// Seats a task on this CPU, and waits for one if need be.
fn choose() -> usize {
    let (cpu, news) = (cpus::index(), &shared::header().news);
    // A witness would have to watch every look.
    let mut may_spin = guest::is_snp() || !has_modelled_sensor();
    loop {
        bury_if_ended();
        interrupts::take();
        let mut table = TABLE.get();
        table.seats.all[cpu].doing = Doing::Wake;
        table.read_news();
        let next = table.seat_next(cpu);
        // More would only take the host's cores from the proxies.
        let spins = core::mem::take(&mut may_spin) && table.seats.find(Doing::Spin).is_none();
        table.seats.all[cpu].doing = match next {
            Some(_) => Doing::Work,
            None if spins => Doing::Spin,
            None => Doing::Halt,
        };
        table.share_out();
        let doing = table.seats.all[cpu].doing;
        drop(table);
        match (next, doing) {
            (Some(number), _) => {
                wind_timer();
                return number;
            }
            (None, Doing::Spin) => {
                pass_notes();
                lock::spin(news, LOOKS);
                if turn::is_held_up() {
                    turn::leave(0);
                }
            }
            (None, Doing::Halt) if guest::has_linux() => turn::leave(wish::HALT),
            (None, Doing::Halt) => lock::halt(),
            _ => {}
        }
    }
}

impl Table {
    fn seat_next(&mut self, cpu: usize) -> Option<usize> {
        let ready = ready(&self.tasks[..self.count]);
        let number = self.seats.choose(cpu, ready, self.clock + 1)?;
        let seat = &mut self.seats.all[cpu];
        if let Some(before) = seat.task.replace(number) {
            self.tasks[before].cpu = None;
        }
        self.clock += 1;
        (self.tasks[number].cpu, self.tasks[number].turn) = (Some(cpu), self.clock);
        if core::mem::replace(&mut seat.era, self.seats.began) != self.seats.began {
            begin_owner(self.seats.owner);
        }
        Some(number)
    }

    /// It reads no news: a task that those woke could be left on a CPU that has chosen to halt.
    fn share_out(&mut self) {
        let is_waiting =
            |task: &Task| task.state == State::Ready && task.cpu != Some(cpus::index());
        if self.seats.count > 1 && self.tasks[..self.count].iter().any(is_waiting) {
            let wanted = self.seats.wanted(ready(&self.tasks[..self.count]));
            (0..self.seats.count)
                .filter(|cpu| wanted >> cpu & 1 != 0)
                .for_each(|cpu| self.poke(cpu));
        }
        self.is_stirred = false;
        self.listen();
    }

    /// Has a CPU that is not at work look for a task.
    pub(super) fn poke(&mut self, cpu: usize) {
        let seat = &mut self.seats.all[cpu];
        match seat.doing {
            Doing::Spin | Doing::Halt => {
                match (cpu == cpus::index(), seat.doing == Doing::Halt) {
                    (true, _) => {}
                    (false, true) if guest::has_linux() => turn::note(0, 1 << cpu),
                    (false, has_halted) => lock::poke(cpu, has_halted),
                }
                seat.doing = Doing::Wake;
            }
            // It comes when Linux lends it.
            Doing::Nothing if guest::has_linux() => {}
            Doing::Nothing => {
                if let Some(sensor) = frames::take(Partition::Enclaves) {
                    seat.doing = Doing::Start;
                    // SAFETY: the boot's tables stay, and nothing frees that frame.
                    unsafe { startup::start_next(self.boot_space, sensor, join) };
                }
            }
            Doing::Start | Doing::Wake | Doing::Work => {}
        }
    }

    /// Has the doorbell ring for a halted CPU, unless another is about to look for news.
    fn listen(&mut self) {
        let header = shared::header();
        let Some(halted) = self.seats.find(Doing::Halt) else {
            return header.asleep.store(0, Relaxed);
        };
        let looker = self
            .seats
            .find(Doing::Spin)
            .or(self.seats.find(Doing::Wake));
        let has_halted = |&cpu: &usize| self.seats.all[cpu].doing == Doing::Halt;
        let listener = [cpus::index(), interrupts::listener()]
            .into_iter()
            .find(has_halted);
        let listener = listener.unwrap_or(halted);
        if looker.is_some() {
            return header.asleep.store(0, Relaxed);
        }
        interrupts::set_listener(listener);
        header.asleep.store(1, SeqCst);
        if header.news.load(SeqCst) != 0 {
            self.poke(listener);
        }
    }
}

fn ready(tasks: &[Task]) -> impl Iterator<Item = Candidate> + Clone {
    let ready = tasks.iter().enumerate();
    (ready.filter(|(_, task)| task.state == State::Ready)).map(|(number, task)| Candidate {
        number,
        owner: task.owner,
        turn: task.turn,
        cpu: task.cpu,
    })
}

fn begin_owner(owner: u64) {
    frames::set_reserve(if owner == 0 { 0 } else { MONITORS_FRAMES });
    ledger::set_payer(owner);
    // All enclaves share their sets.
    sensor::excuse(devices::flush_caches);
    turn::clear_selectors();
}

/// The life of any CPU but the first.
fn join(features: Result<(), &'static str>) -> ! {
    demand(features);
    run_next()
}

/// Ends the VM if a CPU lacks a feature.
pub fn demand(features: Result<(), &'static str>) {
    if let Err(feature) = features {
        end_vm(format_args!("the VM's CPU lacks {feature}"));
    }
}

pub(super) fn end_vm(why: core::fmt::Arguments) -> ! {
    // Linux cannot go on without the lock either.
    if guest::has_linux() {
        guest::stop(Reason::Failed)
    }
    shared::header().failure.set(why);
    interrupts::wake_relay();
    lock::keep_for_ever()
}

#[inline]
fn bury_if_ended() {
    let table = TABLE.get();
    let has_ended = |number: usize| table.tasks[number].state == State::Ended;
    if table.seated().is_some_and(has_ended) {
        drop(table);
        context::abandon(bury);
    }
}

/// Leaves this CPU's task, which has ended. The last to leave a process frees it.
pub(super) extern "C" fn bury() -> ! {
    let (number, mut table) = (current(), TABLE.get());
    let (process, dead) = (table.tasks[number].process, space::current());
    (table.tasks[number].cpu, table.seats.all[cpus::index()].task) = (None, None);
    // SAFETY: the spare stack is in every address space.
    unsafe { tlb::switch(table.boot_space.0) };
    if table.tasks[process].state != State::Ended {
        table.tasks[number].state = State::Free;
        drop(table);
        run_next()
    }
    let is_last = table.tasks_of(process).all(|task| task.cpu.is_none());
    if is_last {
        (table.tasks_of(process)).for_each(|task| task.state = State::Free);
    }
    drop(table);
    // Those of its lenders, and of a child that it was about to make.
    for line in Line::left_by(process) {
        let killed = Exit::Signal(SIGKILL as u8);
        enclave::leave(line, killed);
        line.close(killed);
    }
    if is_last {
        space::destroy(dead);
        objects::close_all(process);
    }
    run_next()
}
