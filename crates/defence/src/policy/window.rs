//! The exit rate over the latest samples.

use alloc::vec;
use alloc::vec::Vec;

#[derive(Clone, Copy)]
struct Sample {
    instructions: u32,
    exited: bool,
}

/// A window starts full of these, so that one early exit is no alarm.
const QUIET: Sample = Sample {
    instructions: 152,
    exited: false,
};

pub struct Window {
    samples: Vec<Sample>,
    oldest: usize,
    instructions: u64,
    exits: u32,
}

impl Window {
    pub fn new(len: u32) -> Self {
        Self {
            samples: vec![QUIET; len as usize],
            oldest: 0,
            instructions: u64::from(len) * u64::from(QUIET.instructions),
            exits: 0,
        }
    }

    pub fn len(&self) -> u64 {
        self.samples.len() as u64
    }

    pub fn push(&mut self, instructions: u64, exited: bool) {
        let new = Sample {
            instructions: instructions.try_into().unwrap_or(u32::MAX),
            exited,
        };
        let old = core::mem::replace(&mut self.samples[self.oldest], new);
        self.instructions += u64::from(new.instructions);
        self.instructions -= u64::from(old.instructions);
        self.exits = self.exits + u32::from(new.exited) - u32::from(old.exited);
        self.oldest += 1;
        if self.oldest == self.samples.len() {
            self.oldest = 0;
        }
    }

    /// Exits per instruction.
    pub fn rate(&self) -> f64 {
        f64::from(self.exits) / self.instructions.max(1) as f64
    }
}
