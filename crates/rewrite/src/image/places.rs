//! The map between rewritten and original code.
//!
//! Places ascend in both, so one delta-coded list with checkpoints is searched either way.

use alloc::vec::Vec;

use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

const STEPS_PER_CHECKPOINT: usize = 64;
/// Beside an encoded [`State`].
const SWAPPED: u8 = 0x40;

/// How the machine state at a place relates to the state before its original instruction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    /// The same, and the instruction's translation starts here.
    Entry {
        lent: bool,
    },
    Same,
    /// A return address has been pushed.
    Pushed,
    /// `rax` is in the lookup's spill slot.
    Lookup,
    LookupPushed,
    /// The instruction, of this length, is complete.
    After(u8),
    /// This register is in the first scratch slot.
    Borrowed(u8),
}

impl State {
    fn encode(self) -> u8 {
        match self {
            Self::Entry { lent: false } => 0,
            Self::Entry { lent: true } => 5,
            Self::Same => 1,
            Self::Pushed => 2,
            Self::Lookup => 3,
            Self::LookupPushed => 4,
            Self::After(len) => 0x10 | len,
            Self::Borrowed(register) => 0x20 | register,
        }
    }

    fn decode(byte: u8) -> Self {
        match byte {
            0 | 5 => Self::Entry { lent: byte == 5 },
            2 => Self::Pushed,
            3 => Self::Lookup,
            4 => Self::LookupPushed,
            0x10..0x20 => Self::After(byte & 0xf),
            0x20..0x30 => Self::Borrowed(byte & 0xf),
            _ => Self::Same,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Place {
    pub code: u32,
    pub source: u32,
    pub state: State,
    /// The `%fs` base has traded places with the program's `%gs` base.
    pub is_swapped: bool,
}

/// The offsets from which the steps from `first_step` on are counted.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Checkpoint {
    code: U32,
    source: U32,
    first_step: U32,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Delta {
    code: u8,
    source: u8,
    state: u8,
}

#[derive(Default)]
pub struct PlaceWriter {
    pub checkpoints: Vec<Checkpoint>,
    pub steps: Vec<Delta>,
    last: (u32, u32),
}

#[derive(Clone, Copy)]
pub struct Bookmark {
    steps: u32,
    last: (u32, u32),
}

impl PlaceWriter {
    pub fn bookmark(&self) -> Bookmark {
        Bookmark {
            steps: self.steps.len() as u32,
            last: self.last,
        }
    }

    pub fn go_back(&mut self, to: Bookmark) {
        let is_later = |point: &mut Checkpoint| point.first_step.get() >= to.steps;
        while self.checkpoints.pop_if(is_later).is_some() {}
        self.steps.truncate(to.steps as usize);
        self.last = to.last;
    }

    /// For when so much code and so many steps come before these.
    pub fn move_by(&mut self, code: u32, steps: u32) {
        for point in &mut self.checkpoints {
            point.code += U32::new(code);
            point.first_step += U32::new(steps);
        }
    }

    pub fn push(&mut self, place: Place) {
        let mut deltas = (place.code - self.last.0, place.source - self.last.1);
        if (deltas.0 | deltas.1) > 0xff || self.steps.len().is_multiple_of(STEPS_PER_CHECKPOINT) {
            self.checkpoints.push(Checkpoint {
                code: place.code.into(),
                source: place.source.into(),
                first_step: (self.steps.len() as u32).into(),
            });
            deltas = (0, 0);
        }
        let state = place.state.encode() | (u8::from(place.is_swapped) * SWAPPED);
        self.steps.push(Delta {
            code: deltas.0 as u8,
            source: deltas.1 as u8,
            state,
        });
        self.last = (place.code, place.source);
    }
}

#[derive(Clone, Copy)]
pub struct Places<'a> {
    pub checkpoints: &'a [Checkpoint],
    pub steps: &'a [Delta],
}

impl Places<'_> {
    /// Dropped instructions share their place with the next, which is the one that can fault.
    pub fn at_code(self, code: u32) -> Option<Place> {
        let after = self
            .checkpoints
            .partition_point(|point| point.code.get() <= code);
        self.run(after.checked_sub(1)?)
            .filter(|place| place.code == code)
            .last()
    }

    pub fn entry(self, source: u32) -> Option<Place> {
        let after = self
            .checkpoints
            .partition_point(|point| point.source.get() < source);
        // A return site has two places before its entry.
        (after.saturating_sub(1)..=after + 2)
            .flat_map(|checkpoint| self.run(checkpoint))
            .find(|place| place.source == source && matches!(place.state, State::Entry { .. }))
    }

    /// The places from one checkpoint to the next.
    fn run(self, checkpoint: usize) -> impl Iterator<Item = Place> {
        let first_step = |point: &Checkpoint| point.first_step.get() as usize;
        let end = self
            .checkpoints
            .get(checkpoint + 1)
            .map_or(self.steps.len(), first_step);
        self.checkpoints
            .get(checkpoint)
            .into_iter()
            .flat_map(move |point| {
                let (mut code, mut source) = (point.code.get(), point.source.get());
                let steps = self.steps.get(first_step(point)..end).unwrap_or_default();
                steps.iter().map(move |step| {
                    code = code.wrapping_add(step.code.into());
                    source = source.wrapping_add(step.source.into());
                    Place {
                        code,
                        source,
                        state: State::decode(step.state & !SWAPPED),
                        is_swapped: step.state & SWAPPED != 0,
                    }
                })
            })
    }
}
