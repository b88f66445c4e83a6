//! What the auditor and its witness tell each other. One binary holds both.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{Seen, Sight, Tactic, TlbShape};

/// What the witness is to do.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Brief {
    pub cue: Cue,
    /// Each tactic lasts from its clock to that of the next. The host idles before the first.
    pub phases: Vec<(u64, Tactic)>,
    pub tlb: TlbShape,
    /// Also report [`Report::Truth`].
    pub tells_truth: bool,
    pub kernel: Entries,
}

/// When the clock starts. Until then the VM runs at full speed, and nothing is modelled.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cue {
    /// The kernel first enters ring 3.
    Start,
    /// The program first reads its standard input.
    Input,
    /// It first names this path in a call.
    Path(Vec<u8>),
}

/// Addresses of the kernel's fixed code, which a host knows from the kernel's image.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entries {
    pub ring3: u64,
    pub interrupts: Range<u64>,
    pub refill: u64,
}

/// What the witness has counted since its cue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    /// Of the rewritten program.
    pub instructions: u64,
    /// Of the kernel, in either ring.
    pub kernel_instructions: u64,
    /// Those that the observer caused, and those of them that interrupted the program itself.
    pub exits: u64,
    pub exits_from_program: u64,
    /// Those that the guest caused, and its interrupts.
    pub own_exits: u64,
    /// Walks whose result was compared with QEMU's. One that differs ends the run.
    pub walks_checked: u64,
}

impl Totals {
    pub fn counts(&mut self) -> [&mut u64; 6] {
        [
            &mut self.instructions,
            &mut self.kernel_instructions,
            &mut self.exits,
            &mut self.exits_from_program,
            &mut self.own_exits,
            &mut self.walks_checked,
        ]
    }
}

/// An instruction of the program or a read of it, by its virtual address. No observer gets this:
/// it labels the runs that an attacker makes on a machine of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Truth {
    pub clock: u64,
    pub is_fetch: bool,
    pub address: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Report {
    Seen(Seen),
    Truth(Truth),
    /// One of [`Totals::counts`].
    Total {
        index: u8,
        count: u64,
    },
}

const TRUTH: u8 = 0x40;
const TOTAL: u8 = 0x80;

impl Report {
    pub const BYTES: usize = 16;

    #[inline]
    pub fn encode(self) -> [u8; Self::BYTES] {
        let (tag, clock, value) = match self {
            Self::Seen(seen) => (seen.kind as u8, seen.clock, seen.frame),
            Self::Truth(truth) => (TRUTH | u8::from(truth.is_fetch), truth.clock, truth.address),
            Self::Total { index, count } => (TOTAL | index, 0, count),
        };
        (u128::from(value) << 64 | u128::from(clock << 8 | u64::from(tag))).to_le_bytes()
    }

    #[inline]
    pub fn decode(bytes: [u8; Self::BYTES]) -> Option<Self> {
        let word = u128::from_le_bytes(bytes);
        let (tag, clock, value) = (word as u8, word as u64 >> 8, (word >> 64) as u64);
        Some(match tag {
            ..TRUTH => Self::Seen(Seen {
                clock,
                kind: *Sight::ALL.get(usize::from(tag))?,
                frame: value,
            }),
            TRUTH..TOTAL => Self::Truth(Truth {
                clock,
                is_fetch: tag != TRUTH,
                address: value,
            }),
            TOTAL.. => Self::Total {
                index: tag - TOTAL,
                count: value,
            },
        })
    }
}
