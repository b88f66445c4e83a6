//! The machine under the defence: page tables, a TLB, an exit sensor, and the host beneath them.

use std::ops::Range;

use abi::{layout::PAGE_SIZE, vm::machine::COLOURS};
use defence::{
    Choice, Frame, Machine, Mapping, Mask, OutOfMemory, PageOps, Reading, Touch, Use,
    sensor::{Pace, Timing},
};
use observe::{Cache, Host, Kind, Move, Passes, Tlb, Walk};
use platform::Access;

use super::{
    Config, Observer, SYSTEM_FRAME, Seen, Sensor, Sight,
    clock::{Clock, EXIT_CYCLES, TIMER_CYCLES},
    tables::Tables,
};
use crate::digest::Digest;

/// A host that has paid for a span exits again after so many instructions, at no further price.
const AGAIN: u64 = 32;
/// One that comes more often than this pays for none, and keeps each exit short.
const PAYING_PERIOD: u64 = 4_096;

/// The system reaches each frame at this page plus its number.
const DIRECT: u64 = 1 << 37;
/// Holds the counter that ticks add to.
const CONTEXT_FRAME: u64 = 2;
const FIRST_PAGER_FRAME: u64 = 16;

/// A page that an instruction needs.
pub type Need = (u64, Kind);

/// The guest's page tables do not allow this access to this page.
pub struct Absent(pub u64, pub Kind);

/// An instruction that has faulted: its needs, and whether it is the system's.
pub struct Interrupted(Vec<Need>, bool);

/// How a host stands that aims its exits at the start of a span.
#[derive(Clone, Copy, PartialEq)]
enum Ambush {
    None,
    Waiting,
    /// It exits at this instruction.
    Sprung(u64),
}

pub struct Hardware {
    tlb: Tlb,
    pub tables: Tables,
    allocated: u32,
    /// What the running instruction has touched. It touches it all again after a fault.
    needs: Vec<Need>,
    /// Instructions of the program, of its rewritten code and of the system.
    steps: u64,
    in_system: bool,
    pub instructions: u64,

    sensor: Sensor,
    exited: bool,
    /// Whether the system has left the guest, or has worked for long, since a refill last asked.
    stirred: bool,
    /// Whether the system has made a call since then.
    called: bool,
    passes: Passes,
    pub clock: Clock,
    /// Whether anything reads the sensor.
    is_defended: bool,

    host: Host,
    cache: Option<Cache>,
    watching: bool,
    hides_time: bool,
    ambush: Ambush,
    /// How long the host waits for its first move.
    phase: u64,
    /// The instructions at which the host next wakes, the timer interrupts, and the first of them
    /// or the ambush comes.
    wake_at: u64,
    timer_at: u64,
    deadline: u64,
    /// Instructions that the host did not watch, up to `paused_at`.
    unwatched: u64,
    paused_at: u64,
    pub exits: u64,
    pub seen: Vec<Seen>,
}

impl Hardware {
    pub fn new(config: &Config) -> Self {
        let host = Host::new(config.tactic());
        let phase = match config.shifted {
            true => 1 + Digest::of([config.seed]) % host.period,
            false => host.period,
        };
        let clock = Clock::new(config.slowdown, config.refills());
        let mut hardware = Self {
            tlb: Tlb::new(config.tlb),
            tables: Tables::default(),
            allocated: 0,
            needs: Vec::new(),
            steps: 0,
            in_system: false,
            instructions: 0,
            sensor: config.sensor,
            exited: false,
            stirred: false,
            passes: Passes::default(),
            called: false,
            is_defended: config.defence.is_some(),
            hides_time: config.hides_time || config.observer == Observer::HideTime,
            ambush: Ambush::None,
            wake_at: phase,
            phase,
            timer_at: clock.timer_period() / 2,
            deadline: 0,
            clock,
            host,
            cache: (config.observer == Observer::Cache).then(|| Cache::new(0..COLOURS)),
            watching: true,
            unwatched: 0,
            paused_at: 0,
            exits: 0,
            seen: Vec::new(),
        };
        hardware.clock.hides_time = hardware.hides_time;
        hardware
    }

    pub fn watch(&mut self, watching: bool) {
        if self.watching == watching {
            return;
        }
        self.make(Move::Probe);
        self.watching = watching;
        self.clock.hides_time = watching && self.hides_time;
        (self.ambush, self.deadline) = (Ambush::None, 0);
        if watching {
            self.unwatched += self.instructions - self.paused_at;
            self.wake_at = self.instructions.saturating_add(self.phase);
            self.host.revoke();
            self.make(self.host.observer.first_move());
        } else {
            (self.paused_at, self.wake_at) = (self.instructions, u64::MAX);
        }
    }

    /// An instruction of the program starts.
    #[inline(always)]
    pub fn start_instruction(&mut self) {
        self.instructions += 1;
        self.steps += 1;
        self.in_system = false;
        self.needs.clear();
        if self.instructions >= self.deadline {
            self.meet_deadline();
        }
    }

    /// An instruction that only rewritten code has starts.
    #[inline]
    pub fn start_overhead(&mut self) {
        self.in_system = false;
        self.step();
    }

    /// A tick adds to its counter, and has the time stamp read if that has run out.
    #[inline]
    pub fn tick(&mut self, instructions: u64) {
        self.start_overhead();
        _ = self.touch(DIRECT | CONTEXT_FRAME, Kind::Write);
        if self.sensor == Sensor::Timestamp && self.clock.charge(instructions) {
            _ = self.touch(DIRECT | SYSTEM_FRAME, Kind::Execute);
            let probed = self.clock.read(self.instructions, false);
            if self.clock.timing.is_clean() {
                self.spring(probed);
            }
        }
    }

    /// The program leaves for the system, whose work the time stamp judges apart.
    pub fn stop_program(&mut self) {
        if self.sensor == Sensor::Timestamp {
            self.clock.read(self.instructions, true);
        }
    }

    /// The program goes on. After a fault, whatever else its last span held has gone unseen.
    pub fn resume_program(&mut self) {
        self.clock.begin_span(self.instructions);
        self.spring(true);
    }

    /// Whether a refill is due for the system's own time.
    pub fn is_stirred(&mut self) -> bool {
        let probes = std::mem::take(&mut self.called) && self.sensor == Sensor::Timestamp;
        std::mem::take(&mut self.stirred) | (probes && self.clock.probe())
    }

    /// A piece of the shield's or the kernel's work starts.
    pub fn start_system(&mut self) {
        self.in_system = true;
        self.step();
        _ = self.touch(DIRECT | SYSTEM_FRAME, Kind::Execute);
    }

    /// The running instruction accesses `page`.
    #[inline(always)]
    pub fn touch(&mut self, page: u64, kind: Kind) -> Result<(), Absent> {
        self.needs.push((page, kind));
        if self.tlb.hits(page, kind) {
            return Ok(());
        }
        self.translate_from(self.needs.len() - 1)
    }

    /// The cache's part in an access of the program, which [`Self::touch`] has let pass.
    #[inline(always)]
    pub fn use_lines(&mut self, page: u64, address: u64, size: u32) {
        if let (Some(cache), true) = (&mut self.cache, self.watching)
            && let Some(entry) = self.tables.entry(page)
        {
            cache.touch(entry.frame, address % PAGE_SIZE, size.into());
        }
    }

    /// A guest fault stops the running instruction.
    pub fn interrupt(&mut self) -> Interrupted {
        let interrupted = Interrupted(std::mem::take(&mut self.needs), self.in_system);
        self.start_system();
        interrupted
    }

    /// The fault is served, and the instruction starts again.
    pub fn restart(&mut self, Interrupted(needs, in_system): Interrupted) -> Result<(), Absent> {
        self.step();
        (self.needs, self.in_system) = (needs, in_system);
        self.translate_from(0)
    }

    /// Whether the sensor has found something, of which the defence must hear.
    #[inline]
    pub fn has_sensed(&self) -> bool {
        match self.sensor {
            Sensor::Exact => self.exited,
            Sensor::Timestamp => !self.clock.timing.is_clean(),
        }
    }

    /// An exit that the program asked for, which no sensor holds against the host.
    pub fn call_linux(&mut self) {
        let exited = self.exited;
        self.leave_guest(EXIT_CYCLES);
        (self.exited, self.called) = (exited, true);
        self.clock.timing.calls += 1;
    }

    pub fn is_mapped(&self, page: u64) -> bool {
        self.tables.entry(page).is_some()
    }

    /// One pass of a refill, which the host lets make progress: a stuck guest shows it nothing.
    ///
    /// A faulting host leaves each frame present until a pass is clean, and a stepping host
    /// waits. After that, both take all frames back without an exit.
    pub fn refill_pass(&mut self, touches: &[Touch]) -> Reading {
        let (exited, exits, shown) = (self.exited, self.exits, self.seen.len());
        self.in_system = true;
        self.clock.probe();
        let own = [
            (DIRECT | SYSTEM_FRAME, Kind::Execute),
            (DIRECT | CONTEXT_FRAME, Kind::Write),
        ];
        let kind = |how| match how {
            Use::Read => Kind::Read,
            Use::Write => Kind::Write,
            Use::Execute => Kind::Execute,
        };
        for (page, kind) in own
            .into_iter()
            .chain(touches.iter().map(|touch| (touch.page, kind(touch.how))))
        {
            self.needs.clear();
            _ = self.touch(page, kind);
        }

        if self.watching && self.host.observer == Observer::SpoilRefill {
            self.exit();
        }

        let pass = self.seen.drain(shown..).map(|seen| (seen.kind, seen.frame));
        for (kind, frame) in self.passes.fold(pass.collect()) {
            self.show(kind, frame);
        }
        let exits = self.exits - exits;
        if exits == 0 {
            self.host.revoke();
        }
        (self.exited, self.stirred) = (exited, false);
        if let Ambush::Sprung(_) = self.ambush {
            self.ambush = Ambush::None;
        }
        match self.sensor {
            Sensor::Exact => Reading::Exact { exited: exits > 0 },
            Sensor::Timestamp => Reading::Timed(Timing {
                gap: self.clock.gap_in_pass().filter(|_| exits > 0),
                lost: self.clock.probe(),
                ..Timing::default()
            }),
        }
    }

    pub fn show(&mut self, kind: Sight, frame: u64) {
        if self.watching {
            let clock = self.instructions - self.unwatched;
            self.seen.push(Seen { clock, kind, frame });
        }
    }

    /// Whether Linux serves a fault by itself, unknown to the shield.
    pub fn serve_plain(&mut self, page: u64, kind: Kind) -> bool {
        let serves = self.tables.rights(page).is_some_and(|rights| {
            let Access { read, write, .. } = rights.access;
            rights.is_plain() && if kind == Kind::Write { write } else { read }
        });
        if serves {
            self.clock.excuse();
            self.back(page);
        }
        serves
    }

    /// Lets an access pass that the shield would refuse, so that the model hides none.
    pub fn tolerate(&mut self, page: u64) {
        self.clock.excuse();
        self.back(page);
        self.tables.allow_writes(page);
    }

    /// Linux gives a page that the pager does not hold its frame, and fills it.
    pub fn back(&mut self, page: u64) {
        if let Some(frame) = self.tables.back(page) {
            self.work_on(&[(frame, Kind::Write)]);
        }
    }

    /// Takes away the frames that [`Self::back`] gave, and says from which of `pages`.
    pub fn drop_plain(&mut self, pages: Range<u64>) -> Vec<u64> {
        let backed = self.tables.backed(pages);
        backed.iter().for_each(|&page| self.remove(page));
        backed
    }

    /// The shield writes one of the pager's frames.
    pub fn write(&mut self, frame: Frame) {
        self.work_on(&[(number(frame), Kind::Write)]);
    }

    fn remove(&mut self, page: u64) {
        self.tables.unmap(page);
        self.tlb.invalidate(page);
    }

    fn work_on(&mut self, frames: &[(u64, Kind)]) {
        self.start_system();
        for &(frame, kind) in frames {
            _ = self.touch(DIRECT | frame, kind);
        }
    }

    #[inline]
    fn step(&mut self) {
        self.steps += 1;
        self.needs.clear();
        if self.host.observer == Observer::SingleStep && self.watching {
            self.exit();
        }
    }

    #[cold]
    fn meet_deadline(&mut self) {
        let now = self.instructions;
        if now >= self.timer_at {
            self.timer_at = now + self.clock.timer_period();
            self.leave_guest(TIMER_CYCLES);
        }
        if self.ambush == Ambush::Sprung(now) {
            self.exit();
            self.ambush = match self.host.period {
                PAYING_PERIOD.. => Ambush::Sprung(now + AGAIN),
                // It steps through a long span, which one payment covers.
                1 if u64::from(self.clock.pace.instructions) > AGAIN => Ambush::Sprung(now + 1),
                _ => Ambush::None,
            };
        }
        if now >= self.wake_at {
            match self.host.wake() {
                Move::Interrupt if self.lies_in_wait() => self.ambush = Ambush::Waiting,
                next => self.make(next),
            }
            self.wake_at = now.saturating_add(self.host.period);
        }
        self.deadline = self.wake_at.min(self.timer_at);
        if let Ambush::Sprung(at) = self.ambush {
            self.deadline = self.deadline.min(at);
        }
    }

    fn lies_in_wait(&self) -> bool {
        use Observer::*;
        let is_paced = self.is_defended && self.sensor == Sensor::Timestamp;
        is_paced && matches!(self.host.observer, QuickFlush | Selective | HideTime)
    }

    /// The sensor has just looked, so an exit now goes unseen the longest.
    fn spring(&mut self, probed: bool) {
        if self.ambush == Ambush::Waiting && (probed || !self.clock.hides_time) {
            self.show(Sight::Interrupt, 0);
            self.ambush = Ambush::Sprung(self.instructions + 1);
            self.deadline = self.instructions + 1;
        }
    }

    fn make(&mut self, next: Move) {
        match next {
            Move::Wait => {}
            Move::Exit => self.exit(),
            Move::Interrupt => {
                self.exit();
                self.show(Sight::Interrupt, 0);
            }
            Move::Evict => self.tlb.flush(),
            Move::Probe => {
                for set in self.cache.as_mut().map(Cache::probe).into_iter().flatten() {
                    self.show(Sight::Set, set);
                }
            }
        }
    }

    /// An exit of the observer's making.
    fn exit(&mut self) {
        self.exits += 1;
        self.leave_guest(EXIT_CYCLES);
    }

    fn leave_guest(&mut self, cycles: u64) {
        self.tlb.flush();
        self.exited = true;
        let spares_canary = self.watching && self.host.observer == Observer::Selective;
        let shown = self.clock.exit(cycles, spares_canary);
        match self.in_system {
            true => self.stirred |= shown > 0 || self.sensor == Sensor::Exact,
            false => self.clock.delay(shown),
        }
    }

    /// Walks the page tables for the running instruction's needs, from the `next`th on.
    fn translate_from(&mut self, mut next: usize) -> Result<(), Absent> {
        while let Some(&(page, kind)) = self.needs.get(next) {
            next += 1;
            if self.tlb.hits(page, kind) {
                continue;
            }
            let frame = match page.checked_sub(DIRECT) {
                Some(frame) => frame,
                None => match self.tables.entry(page) {
                    Some(entry) if entry.is_writable || kind != Kind::Write => entry.frame,
                    _ => return Err(Absent(page, kind)),
                },
            };
            let walk = match self.watching {
                true => self.host.walk(frame, kind, self.steps),
                false => Walk::Unseen,
            };
            if walk != Walk::Unseen {
                self.show(kind.into(), frame);
            }
            if walk == Walk::Fault {
                self.exit();
                next = 0;
            } else {
                self.tlb.fill(page, kind);
            }
        }
        Ok(())
    }
}

fn number(frame: Frame) -> u64 {
    FIRST_PAGER_FRAME + u64::from(frame.0)
}

impl PageOps for Hardware {
    fn zero(&mut self, frame: Frame) {
        self.write(frame);
    }

    fn copy(&mut self, from: Frame, to: Frame, _: Mask) {
        self.work_on(&[(number(from), Kind::Read), (number(to), Kind::Write)]);
    }

    fn swap_if(&mut self, a: Frame, b: Frame, _: Choice, _: Mask) {
        self.work_on(&[(number(a), Kind::Write), (number(b), Kind::Write)]);
    }
}

impl Machine for Hardware {
    fn allocate(&mut self, count: u32) -> Result<Frame, OutOfMemory> {
        let end = self.allocated.checked_add(count).ok_or(OutOfMemory)?;
        Ok(Frame(std::mem::replace(&mut self.allocated, end)))
    }

    fn map(&mut self, mappings: &[Mapping], _: bool) -> Result<(), OutOfMemory> {
        for mapping in mappings {
            self.tables.map(mapping.page, number(mapping.frame));
        }
        Ok(())
    }

    fn unmap(&mut self, mappings: &[Mapping]) -> Result<(), OutOfMemory> {
        for mapping in mappings {
            self.remove(mapping.page);
            // The frame was away from its home while it was mapped.
            self.tlb.invalidate(DIRECT | number(mapping.frame));
        }
        Ok(())
    }

    fn mapping_limit(&self) -> usize {
        u32::MAX as usize
    }

    fn sense(&mut self) -> Reading {
        let exited = std::mem::take(&mut self.exited);
        match self.sensor {
            Sensor::Exact => Reading::Exact { exited },
            Sensor::Timestamp => Reading::Timed(std::mem::take(&mut self.clock.timing)),
        }
    }

    fn set_pace(&mut self, pace: Pace) {
        self.clock.pace = pace;
    }
}
