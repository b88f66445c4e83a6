//! Plays the shield's part: runs recorded events on the hardware, and drives the defence.

use abi::{
    layout::{PAGE_SIZE, PROGRAM},
    tlb::{SETS, TlbRoom},
};
use defence::{Defence, Error, Stats, Whereabouts};

use super::{
    Config, Seen, Sight,
    hardware::{Absent, Hardware, PAGES},
    refill::{AccessMap, Refiller},
    space::Space,
};
use crate::record::{Event, HostCall, Kind, Rare};

/// Events between two deliveries of what was seen. One event can set off a whole rerandomization.
const DELIVERY: usize = 1024;

/// How a replay has gone so far.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Summary {
    pub instructions: u64,
    /// Exits that the observer caused.
    pub exits: u64,
    /// The instruction at which the defence stopped the program.
    pub stopped_at: Option<u64>,
    /// Whether the defence reported an alarm that outlasted its grace.
    pub alarmed: bool,
    /// `None` for the native program.
    pub stats: Option<Stats>,
}

/// One run on the model machine. Its memory follows the program's, not the run's length.
pub struct Replay {
    hardware: Hardware,
    space: Space,
    rewritten: bool,
    /// Instructions and ticks that the defence has not been told of.
    unreported: (u64, u64),
    interval: u64,
    access_map: AccessMap,
    /// The stack pointer, as of the last call or return.
    stack: u64,
    /// Whether the shield has run since the program last did.
    resuming: bool,
    stopped_at: Option<u64>,
    alarmed: bool,
}

impl Replay {
    /// The settings must have passed [`defence::validate`].
    pub fn new(config: &Config) -> Self {
        let mut seed = [0; 32];
        seed[..8].copy_from_slice(&config.seed.to_le_bytes());
        let defence = config.defence.as_ref();
        let ways = config.tlb.entries() / SETS as usize;
        let room = TlbRoom::shared(ways.try_into().unwrap_or(u8::MAX));
        let defence = defence.map(|settings| Defence::for_tlb(settings, room, seed));
        Self {
            hardware: Hardware::new(config),
            rewritten: defence.is_some(),
            unreported: (0, 0),
            interval: defence.as_ref().map_or(0, Defence::interval).into(),
            space: Space::new(defence),
            access_map: AccessMap::default(),
            stack: 0,
            resuming: true,
            stopped_at: None,
            alarmed: false,
        }
    }

    /// Starts or pauses the observer, which watches from the first event unless paused.
    pub fn watch(&mut self, watching: bool) {
        self.hardware.watch(watching);
    }

    /// Runs `events`, and gives `sink` what the observer sees. Does nothing after a stop.
    pub fn feed(&mut self, events: &[Event], mut sink: impl FnMut(&[Seen])) -> Result<(), Error> {
        for events in events.chunks(DELIVERY) {
            self.run(events)?;
            if !self.hardware.seen.is_empty() {
                sink(&self.hardware.seen);
                self.hardware.seen.clear();
            }
        }
        Ok(())
    }

    pub fn is_stopped(&self) -> bool {
        self.stopped_at.is_some()
    }

    pub fn summary(&self) -> Summary {
        Summary {
            instructions: self.hardware.instructions,
            exits: self.hardware.exits,
            stopped_at: self.stopped_at,
            alarmed: self.alarmed,
            stats: self.space.defence.as_ref().map(Defence::stats),
        }
    }

    fn run(&mut self, events: &[Event]) -> Result<(), Error> {
        if self.is_stopped() {
            return Ok(());
        }
        for event in events {
            match *event {
                Event::Instruction {
                    address,
                    length,
                    rewritten,
                    ..
                } => {
                    if self.resuming {
                        self.resume(rewritten)?;
                        if self.is_stopped() {
                            break;
                        }
                    }
                    self.hardware.start_instruction();
                    if self.rewritten {
                        self.access(rewritten.into(), 1, Kind::Execute)?;
                    } else {
                        self.access(address, length.into(), Kind::Execute)?;
                    }
                }
                Event::Access {
                    address,
                    size,
                    write,
                } => self.access(address, size, data(write))?,
                Event::Overhead { address, kind } if self.rewritten => {
                    if kind == Kind::Write && address < PROGRAM.end {
                        self.stack = address;
                    }
                    self.hardware.start_overhead();
                    self.access(address, 1, kind)?;
                }
                Event::Tick { instructions } if self.rewritten => {
                    self.hardware.tick(instructions.into());
                    self.unreported.0 += u64::from(instructions);
                    self.unreported.1 += 1;
                    if self.unreported.0 >= self.interval || self.hardware.has_sensed() {
                        self.leave_program()?;
                        if self.unreported.0 >= self.interval {
                            self.sample()?;
                        }
                        if self.is_stopped() {
                            break;
                        }
                    }
                }
                Event::Note { page } => self.access_map.note(page),
                Event::Overhead { .. } | Event::Tick { .. } => {}
                Event::Copy {
                    address,
                    size,
                    write,
                } => self.copy(address, size, data(write))?,
                Event::Rare(ref rare) => self.rare(rare)?,
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn access(&mut self, address: u64, size: u32, kind: Kind) -> Result<(), Error> {
        self.touch(page(address), kind)?;
        self.hardware.use_lines(page(address), address, size);
        if address % PAGE_SIZE + u64::from(size) > PAGE_SIZE {
            for page in pages(address, size).skip(1) {
                self.touch(page, kind)?;
                let rest = address
                    .wrapping_add(size.into())
                    .saturating_sub(page * PAGE_SIZE);
                self.hardware.use_lines(page, 0, rest as u32);
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn touch(&mut self, page: u64, kind: Kind) -> Result<(), Error> {
        match self.hardware.touch(page, kind) {
            Ok(()) => Ok(()),
            Err(absent) => self.fault(absent),
        }
    }

    #[cold]
    fn fault(&mut self, absent: Absent) -> Result<(), Error> {
        let mut attempt = Err(absent);
        while let Err(Absent(page)) = attempt {
            let mut event = None;
            let in_program = !self.resuming;
            attempt = self.hardware.interrupted(|m| {
                self.space.resolve(m, page)?;
                // The guest's kernel serves other faults, unknown to the shield.
                if in_program
                    && self
                        .space
                        .defence
                        .as_ref()
                        .is_some_and(Defence::hides_pages)
                {
                    event = refill(
                        m,
                        &mut self.space,
                        &mut self.access_map,
                        Whereabouts::default(),
                    );
                    m.resume_program();
                }
                Ok::<(), Error>(())
            })?;
            self.act_on(event);
        }
        Ok(())
    }

    #[cold]
    fn copy(&mut self, address: u64, size: u32, kind: Kind) -> Result<(), Error> {
        self.leave_program()?;
        for page in pages(address, size) {
            self.hardware.start_system();
            self.touch(page, kind)?;
        }
        Ok(())
    }

    /// What the shield does last before the program goes on at `at`.
    #[cold]
    fn resume(&mut self, at: u32) -> Result<(), Error> {
        self.resuming = false;
        self.space.settle(&mut self.hardware)?;
        let event = refill(
            &mut self.hardware,
            &mut self.space,
            &mut self.access_map,
            Whereabouts {
                code: at.into(),
                stack: self.stack,
            },
        );
        self.hardware.resume_program();
        self.act_on(event);
        Ok(())
    }

    /// What the shield does first once the program has stopped.
    fn leave_program(&mut self) -> Result<(), Error> {
        if std::mem::replace(&mut self.resuming, true) || !self.rewritten {
            return Ok(());
        }
        // A reading that found something has ended the span itself.
        if !self.hardware.has_sensed() {
            self.hardware.stop_program();
        }
        match self.hardware.has_sensed() {
            true => self.sample(),
            false => Ok(()),
        }
    }

    fn act_on(&mut self, event: Option<defence::Event>) {
        match event {
            Some(defence::Event::Stop(_)) => self.stopped_at = Some(self.hardware.instructions),
            Some(defence::Event::Alarm(_)) => self.alarmed = true,
            _ => {}
        }
    }

    #[cold]
    fn rare(&mut self, rare: &Rare) -> Result<(), Error> {
        self.leave_program()?;
        if self.is_stopped() {
            return Ok(());
        }
        match rare {
            Rare::SystemCall { number, on_host } => self.system_call(*number, on_host.as_ref()),
            Rare::Signal(_) | Rare::Thread(_) => self.hardware.start_system(),
            Rare::Translation(_) if self.rewritten => self.hardware.start_system(),
            _ => self.space.apply(&mut self.hardware, rare)?,
        }
        Ok(())
    }

    fn system_call(&mut self, number: u32, on_host: Option<&HostCall>) {
        let m = &mut self.hardware;
        m.start_system();
        if on_host.is_some() || !self.rewritten {
            m.show(Sight::Call, number.into());
        }
        if let Some(HostCall { args, reply }) = on_host {
            let used = args.iter().rposition(|&arg| arg != 0).map_or(0, |i| i + 1);
            for &arg in &args[..used] {
                m.show(Sight::Argument, arg);
            }
            m.show(Sight::Reply, *reply as u64);
            m.call_host();
        }
    }

    /// Tells the defence what ran, and acts on what it finds.
    fn sample(&mut self) -> Result<(), Error> {
        let Some(defence) = &mut self.space.defence else {
            return Ok(());
        };
        let (instructions, ticks) = std::mem::take(&mut self.unreported);
        self.hardware.start_system();
        let event = defence.tick(&mut self.hardware, instructions, ticks)?;
        self.interval = defence.interval().into();
        self.act_on(event);
        Ok(())
    }
}

/// Has the defence refill until it is content or stops the program. Gives its last event.
fn refill(
    hardware: &mut Hardware,
    space: &mut Space,
    map: &mut AccessMap,
    in_use: Whereabouts,
) -> Option<defence::Event> {
    let defence = space.defence.as_mut()?;
    let mut refiller = Refiller {
        hardware,
        areas: &space.areas,
        map,
    };
    match defence.resume(&mut refiller, in_use)? {
        stop @ defence::Event::Stop(_) => Some(stop),
        report => defence.resume(&mut refiller, in_use).or(Some(report)),
    }
}

fn data(write: bool) -> Kind {
    if write { Kind::Write } else { Kind::Read }
}

/// Wild addresses, which the program would fault on, wrap around.
#[inline(always)]
fn page(address: u64) -> u64 {
    address / PAGE_SIZE % PAGES
}

fn pages(address: u64, size: u32) -> impl Iterator<Item = u64> {
    let count = (address % PAGE_SIZE + u64::from(size)).div_ceil(PAGE_SIZE);
    (0..count).map(move |index| (page(address) + index) % PAGES)
}
