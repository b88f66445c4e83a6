//! Plays the shield's part: runs recorded events on the hardware, and drives the address space
//! and its defence.

use abi::{
    layout::{PAGE_SIZE, PROGRAM},
    settings::{Preset, Settings},
    tlb::{SETS, TlbRoom},
};
use defence::{Defence, Stats, Whereabouts};
use platform::{Access, Backing};
use rand_chacha::ChaCha8Rng;
use rand_core::SeedableRng;

use super::{
    Config, Seen, Sight,
    changes::Changes,
    hardware::{Absent, Hardware},
    memory::{Error, Space},
    refill::{AccessMap, Refiller},
    tables::{PAGES, Rights},
};
use crate::record::{CONTEXT_BASE, Event, Forwarded, Kind, Rare};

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
    /// Accesses that the address space refused. The observer saw each on a plain frame.
    pub refused: u64,
    /// `None` for the native program.
    pub stats: Option<Stats>,
}

/// One run on the model machine. Its memory follows the program's, not the run's length.
pub struct Replay {
    space: Space,
    changes: Changes,
    /// If not, the space has the defence `none`, which is never driven.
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
    refused: u64,
}

impl Replay {
    /// The settings must have passed [`defence::validate`].
    pub fn new(config: &Config) -> Self {
        let mut seed = [0; 32];
        seed[..8].copy_from_slice(&config.seed.to_le_bytes());
        let ways = config.tlb.entries() / SETS as usize;
        let room = TlbRoom::shared(ways.try_into().unwrap_or(u8::MAX));
        let mut bare = Settings::default();
        bare.preset = Preset::None;
        let defence = Defence::for_tlb(config.defence.as_ref().unwrap_or(&bare), room, seed);
        let interval = defence.interval().into();
        // The recording has every address, so the layout that this draws is never used.
        let layout = &mut ChaCha8Rng::from_seed(seed);
        let mut hardware = Hardware::new(config);
        // The runtime's own memory, which holds the access map.
        let (shared, file) = (false, None);
        let own = Rights::new(Access::WRITE, Backing::Plain { shared, file });
        (hardware.tables).set_rights(page(CONTEXT_BASE)..PAGES, Some(own));
        let mut space = Space::new(hardware, defence, layout);
        (space.reserve_own_areas()).expect("the model's memory has no limit");
        Self {
            space,
            changes: Changes::default(),
            rewritten: config.defence.is_some(),
            unreported: (0, 0),
            interval,
            access_map: AccessMap::default(),
            stack: 0,
            resuming: true,
            stopped_at: None,
            alarmed: false,
            refused: 0,
        }
    }

    /// Starts or pauses the observer, which watches from the first event unless paused.
    pub fn watch(&mut self, watching: bool) {
        self.space.platform.watch(watching);
    }

    /// Runs `events`, and gives `sink` what the observer sees. Does nothing after a stop.
    pub fn feed(&mut self, events: &[Event], mut sink: impl FnMut(&[Seen])) -> Result<(), Error> {
        for events in events.chunks(DELIVERY) {
            self.run(events)?;
            if !self.space.platform.seen.is_empty() {
                sink(&self.space.platform.seen);
                self.space.platform.seen.clear();
            }
        }
        Ok(())
    }

    pub fn is_stopped(&self) -> bool {
        self.stopped_at.is_some()
    }

    pub fn summary(&self) -> Summary {
        Summary {
            instructions: self.space.platform.instructions,
            exits: self.space.platform.exits,
            stopped_at: self.stopped_at,
            alarmed: self.alarmed,
            refused: self.refused,
            stats: self.rewritten.then(|| self.space.defence.stats()),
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
                    self.space.platform.start_instruction();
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
                    self.space.platform.start_overhead();
                    self.access(address, 1, kind)?;
                }
                Event::Tick { instructions } if self.rewritten => {
                    self.space.platform.tick(instructions.into());
                    self.unreported.0 += u64::from(instructions);
                    self.unreported.1 += 1;
                    if self.unreported.0 >= self.interval || self.space.platform.has_sensed() {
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
                } => self.copy(address, size, write)?,
                Event::Rare(ref rare) => self.rare(rare)?,
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn access(&mut self, address: u64, size: u32, kind: Kind) -> Result<(), Error> {
        self.touch(page(address), kind)?;
        self.space.platform.use_lines(page(address), address, size);
        if address % PAGE_SIZE + u64::from(size) > PAGE_SIZE {
            for page in pages(address, size).skip(1) {
                self.touch(page, kind)?;
                let rest = address
                    .wrapping_add(size.into())
                    .saturating_sub(page * PAGE_SIZE);
                self.space.platform.use_lines(page, 0, rest as u32);
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn touch(&mut self, page: u64, kind: Kind) -> Result<(), Error> {
        match self.space.platform.touch(page, kind) {
            Ok(()) => Ok(()),
            Err(absent) => self.fault(absent),
        }
    }

    #[cold]
    fn fault(&mut self, absent: Absent) -> Result<(), Error> {
        let mut attempt = Err(absent);
        while let Err(Absent(page, kind)) = attempt {
            let interrupted = self.space.platform.interrupt();
            if !self.space.platform.serve_plain(page, kind)
                && self.space.resolve(page * PAGE_SIZE, need(kind))?.is_some()
            {
                self.refused += 1;
                self.space.platform.tolerate(page);
            }
            let mut event = None;
            if !self.resuming && self.space.defence.hides_pages() {
                event = self.refill(Whereabouts::default());
                self.space.platform.resume_program();
            }
            attempt = self.space.platform.restart(interrupted);
            self.act_on(event);
        }
        Ok(())
    }

    #[cold]
    fn copy(&mut self, address: u64, size: u32, write: bool) -> Result<(), Error> {
        self.leave_program()?;
        self.changes.copy(&mut self.space, address, size, write)
    }

    /// What the shield does last before the program goes on at `at`.
    #[cold]
    fn resume(&mut self, at: u32) -> Result<(), Error> {
        self.resuming = false;
        self.space.settle()?;
        let event = self.refill(Whereabouts {
            code: at.into(),
            stack: self.stack,
        });
        self.space.platform.resume_program();
        self.act_on(event);
        Ok(())
    }

    /// What the shield does first once the program has stopped.
    fn leave_program(&mut self) -> Result<(), Error> {
        if std::mem::replace(&mut self.resuming, true) || !self.rewritten {
            return Ok(());
        }
        // A reading that found something has ended the span itself.
        if !self.space.platform.has_sensed() {
            self.space.platform.stop_program();
        }
        match self.space.platform.has_sensed() {
            true => self.sample(),
            false => Ok(()),
        }
    }

    fn act_on(&mut self, event: Option<defence::Event>) {
        match event {
            Some(defence::Event::Stop(_)) => {
                self.stopped_at = Some(self.space.platform.instructions)
            }
            Some(defence::Event::Alarm(_)) => self.alarmed = true,
            _ => {}
        }
    }

    #[cold]
    fn rare(&mut self, rare: &Rare) -> Result<(), Error> {
        if let Rare::Detail(_) = rare {
            return Ok(());
        }
        self.leave_program()?;
        if self.is_stopped() {
            return Ok(());
        }
        match rare {
            Rare::SystemCall { number, forwarded } => self.system_call(*number, forwarded.as_ref()),
            Rare::Signal(_) | Rare::Thread(_) => self.space.platform.start_system(),
            Rare::Translation(_) if self.rewritten => self.space.platform.start_system(),
            Rare::Install(_) | Rare::Patch(_) | Rare::Clear(_) | Rare::Watch(_)
                if !self.rewritten => {}
            _ => self.changes.apply(&mut self.space, rare)?,
        }
        Ok(())
    }

    fn system_call(&mut self, number: u32, forwarded: Option<&Forwarded>) {
        let m = &mut self.space.platform;
        m.start_system();
        if forwarded.is_some() || !self.rewritten {
            m.show(Sight::Call, number.into());
        }
        if let Some(Forwarded { args, reply }) = forwarded {
            let used = args.iter().rposition(|&arg| arg != 0).map_or(0, |i| i + 1);
            for &arg in &args[..used] {
                m.show(Sight::Argument, arg);
            }
            m.show(Sight::Reply, *reply as u64);
            m.call_linux();
        }
    }

    /// Tells the defence what ran, and acts on what it finds.
    fn sample(&mut self) -> Result<(), Error> {
        let (instructions, ticks) = std::mem::take(&mut self.unreported);
        self.space.platform.start_system();
        let defence = &mut self.space.defence;
        let event = defence.tick(&mut self.space.platform, instructions, ticks)?;
        self.interval = defence.interval().into();
        self.act_on(event);
        Ok(())
    }

    /// Has the defence refill until it is content or stops the program. Gives its last event.
    fn refill(&mut self, in_use: Whereabouts) -> Option<defence::Event> {
        let defence = &mut self.space.defence;
        let mut refiller = Refiller {
            hardware: &mut self.space.platform,
            map: &mut self.access_map,
        };
        match defence.resume(&mut refiller, in_use)? {
            stop @ defence::Event::Stop(_) => Some(stop),
            report => defence.resume(&mut refiller, in_use).or(Some(report)),
        }
    }
}

fn need(kind: Kind) -> Access {
    match kind {
        Kind::Read => Access::READ,
        Kind::Write => Access::WRITE,
        Kind::Execute => Access::EXECUTE,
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
