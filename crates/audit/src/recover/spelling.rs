//! The methods of recovery, and how each spells a trace so that its n-grams can be counted.

use std::{borrow::Cow, fmt};

use super::view::{Sign, Step, View};

/// Frames that were used longer ago than so many others count as new.
const REUSE_DEPTH: usize = 12;
/// The shield's code and the ticks' counter, which a host knows and which never move.
const FIXED_FRAMES: u64 = 2;
/// Gaps below this many instructions are spelt exactly.
const EXACT_GAP: u64 = 32;
const BASE: u64 = 0x9e37_79b9_7f4a_7c15;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// The times of system calls and nothing else. No defence hides them.
    Calls,
    /// Frames mark where a part starts, and the frames up to the next marker are counted.
    Frames { clock: bool },
    /// The same by kinds of access and reuse distances, which renaming frames does not change.
    Reuse { clock: bool },
}

impl Method {
    pub const ALL: [Self; 5] = [
        Self::Calls,
        Self::Frames { clock: false },
        Self::Reuse { clock: false },
        Self::Reuse { clock: true },
        Self::Frames { clock: true },
    ];

    pub fn has_clock(self) -> bool {
        !matches!(
            self,
            Self::Frames { clock: false } | Self::Reuse { clock: false }
        )
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Calls => "calls",
            Self::Frames { clock: false } => "frames",
            Self::Frames { clock: true } => "frames+clock",
            Self::Reuse { clock: false } => "reuse",
            Self::Reuse { clock: true } => "reuse+clock",
        })
    }
}

/// A trace in the alphabets of one method.
pub struct Text<'a> {
    pub steps: Cow<'a, [Step]>,
    pub lines: Vec<Line>,
    /// Without it, nothing may read the steps' clock.
    pub has_clock: bool,
}

impl<'a> Text<'a> {
    pub fn new(view: &'a View, method: Method) -> Self {
        let steps = match method {
            Method::Calls => Cow::Owned(view.calls_alone()),
            _ => Cow::Borrowed(&view.steps[..]),
        };
        let mut text = Self {
            steps,
            lines: Vec::new(),
            has_clock: method.has_clock(),
        };
        let mut recent = Vec::new();
        let names = text.line(|_, step| match method {
            Method::Reuse { .. } => reuse_distance(&mut recent, step),
            _ => step.frame,
        });
        let second = match method {
            Method::Calls | Method::Frames { clock: false } => None,
            Method::Reuse { clock: false } => Some(text.line(|_, _| 0)),
            _ => Some(text.line(|index, _| coarse(text.gap(index)))),
        };
        text.lines = [names].into_iter().chain(second).collect();
        text
    }

    /// Instructions from the step before.
    pub fn gap(&self, index: usize) -> u64 {
        self.steps[index].clock
            - index
                .checked_sub(1)
                .map_or(0, |before| self.steps[before].clock)
    }

    fn line(&self, mut letter: impl FnMut(usize, &Step) -> u64) -> Line {
        let mut prefixes = Vec::with_capacity(self.steps.len() + 1);
        let mut hash = 0u64;
        prefixes.push(hash);
        for (index, step) in self.steps.iter().enumerate() {
            let sign = match step.sign {
                Sign::Saw(sight) => sight as u64 + 2,
                Sign::Pager => 1,
            };
            hash = hash
                .wrapping_mul(BASE)
                .wrapping_add(mix(letter(index, step) << 4 | sign));
            prefixes.push(hash);
        }
        Line(prefixes)
    }
}

/// One letter a step, as a rolling hash of each prefix.
pub struct Line(Vec<u64>);

impl Line {
    /// A hash of `salt` and of `length` letters, at most 16, from `back` before the `index`th on.
    #[inline]
    pub fn gram(&self, index: usize, (back, length): (usize, usize), salt: usize) -> u64 {
        const POWERS: [u64; 17] = {
            let (mut powers, mut n) = ([1u64; 17], 1);
            while n < powers.len() {
                powers[n] = powers[n - 1].wrapping_mul(BASE);
                n += 1;
            }
            powers
        };
        let (from, to) = (
            index.saturating_sub(back),
            (index + length).saturating_sub(back).min(self.0.len() - 1),
        );
        let hash = self.0[to].wrapping_sub(self.0[from].wrapping_mul(POWERS[to - from]));
        mix(hash.wrapping_add(salt as u64))
    }
}

/// How many other frames were used since this one, with the latest last in `recent`.
fn reuse_distance(recent: &mut Vec<u64>, step: &Step) -> u64 {
    if step.sign == Sign::Pager {
        recent.clear();
        return 0;
    }
    if !step.is_access() || step.frame <= FIXED_FRAMES {
        return step.frame;
    }
    let distance = recent.iter().rev().position(|&frame| frame == step.frame);
    match distance {
        Some(distance) => _ = recent.remove(recent.len() - 1 - distance),
        None if recent.len() == REUSE_DEPTH => _ = recent.remove(0),
        None => {}
    }
    recent.push(step.frame);
    FIXED_FRAMES + 1 + distance.unwrap_or(REUSE_DEPTH) as u64
}

/// Keeps the top three bits of a long gap.
fn coarse(gap: u64) -> u64 {
    let dropped = if gap < EXACT_GAP { 0 } else { gap.ilog2() - 2 };
    gap >> dropped << dropped
}

#[inline]
fn mix(value: u64) -> u64 {
    (value ^ value >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9)
}
