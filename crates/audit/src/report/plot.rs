//! A trace, thinned to what a picture can show, and that picture as SVG.

use std::fmt::Write;

use rustc_hash::FxHashMap;

use crate::{digest::Digest, model::Seen};

const MOST_POINTS: usize = 3000;
/// Accesses among which the first difference is sought.
const FIRST_ACCESSES: usize = 1 << 16;
const WIDTH: usize = 640;
const BARS: usize = 160;
const HEIGHT: usize = 200;

pub struct Plot {
    pub secret: String,
    /// Lot, clock and frame. Drawing lots keeps a periodic trace from aliasing.
    points: Vec<(u64, u64, u64)>,
    /// Lots above this are dropped.
    cutoff: u64,
    counts: FxHashMap<u64, u64>,
    first: Vec<Seen>,
    pub accesses: u64,
}

impl Plot {
    pub(crate) fn new(secret: &str) -> Self {
        Self {
            secret: secret.into(),
            points: Vec::new(),
            cutoff: u64::MAX,
            counts: FxHashMap::default(),
            first: Vec::new(),
            accesses: 0,
        }
    }

    pub(crate) fn add(&mut self, seen: &[Seen]) {
        for seen in seen.iter().filter(|seen| seen.kind.is_access()) {
            self.accesses += 1;
            if self.first.len() < FIRST_ACCESSES {
                self.first.push(*seen);
            }
            *self.counts.entry(seen.frame).or_default() += 1;
            let lot = Digest::of([self.accesses]);
            if lot <= self.cutoff {
                self.points.push((lot, seen.clock, seen.frame));
            }
            if self.points.len() > MOST_POINTS {
                self.cutoff -= self.cutoff / 4;
                self.points.retain(|point| point.0 <= self.cutoff);
            }
        }
    }
}

/// Scales that several plots share, so that they can be compared.
pub struct Axes {
    frames: Vec<u64>,
    pub last_clock: u64,
    pub busiest: u64,
    /// The clock of the first access in which two plots differ, if that comes early.
    pub parting: Option<u64>,
}

impl Axes {
    pub fn of(plots: &[Plot], are_comparable: bool) -> Self {
        let counts = || plots.iter().flat_map(|plot| &plot.counts);
        let mut frames: Vec<u64> = counts().map(|(&frame, _)| frame).collect();
        frames.sort_unstable();
        frames.dedup();
        let clocks = plots
            .iter()
            .flat_map(|plot| &plot.points)
            .map(|point| point.1);
        let parting = match plots {
            [a, b] if are_comparable => (0..a.first.len().max(b.first.len()))
                .map(|index| [a, b].map(|plot| plot.first.get(index)))
                .find(|[a, b]| a != b)
                .and_then(|pair| pair.into_iter().flatten().map(|seen| seen.clock).min()),
            _ => None,
        };
        Self {
            frames,
            parting,
            last_clock: clocks.max().unwrap_or(0),
            busiest: counts().map(|(_, &count)| count).max().unwrap_or(0),
        }
    }

    pub fn frames(&self) -> usize {
        self.frames.len()
    }

    /// Frames against the clock, and beside each frame a bar for its accesses.
    pub fn draw(&self, plot: &Plot) -> String {
        let row = |frame: &u64| {
            let rank = self.frames.partition_point(|other| other < frame);
            (2 * rank + 1) * HEIGHT / (2 * self.frames.len())
        };
        let column = |clock: u64| {
            clock.min(self.last_clock) * (WIDTH as u64 - 4) / self.last_clock.max(1) + 2
        };
        let mut dots = String::new();
        for (_, clock, frame) in &plot.points {
            _ = write!(dots, "M{} {}h0", column(*clock), row(frame));
        }
        let mark = |clock| format!("<path class='parting' d='M{} 0v{HEIGHT}'/>", column(clock));
        let parting = self.parting.map(mark).unwrap_or_default();
        // Frames that share a row show the busiest of them.
        let mut longest = [0; HEIGHT];
        for (frame, &count) in &plot.counts {
            longest[row(frame)] = count.max(longest[row(frame)]);
        }
        let mut bars = String::new();
        for (y, &count) in longest.iter().enumerate().filter(|(_, count)| **count > 0) {
            let length = (count * BARS as u64).div_ceil(self.busiest);
            _ = write!(bars, "M{} {y}h{length}", WIDTH + 10);
        }
        let thickness = (HEIGHT / self.frames.len().max(1) * 2 / 3).clamp(1, 10);
        format!(
            "<svg viewBox='0 0 {} {HEIGHT}' role='img' aria-label='Trace and histogram'>\
             <rect width='{WIDTH}' height='{HEIGHT}'/><path class='dots' d='{dots}'/>\
             <path stroke-width='{thickness}' d='{bars}'/>{parting}</svg>",
            WIDTH + 10 + BARS
        )
    }
}
