//! Puts a run's steps in order of threads, so that a turn which ends elsewhere parts no runs.

use std::{
    collections::{BTreeMap, VecDeque},
    fs::File,
    io,
    os::unix::fs::FileExt,
};

use zerocopy::IntoBytes;

use super::{spool::no_room, step::Step};
use crate::Result;

/// Steps of one thread that wait in the file.
struct Part {
    at: u64,
    bytes: usize,
    steps: usize,
    /// Instructions of all threads before them.
    clock: u64,
}

/// The thread that has the first step passes at once. The others follow at the end.
#[derive(Default)]
pub struct Turns {
    first: Option<u32>,
    held: BTreeMap<u32, VecDeque<Part>>,
    file: Option<File>,
    end: u64,
    clock: u64,
    /// The thread that is being released.
    last: Option<u32>,
    /// Instructions that have passed.
    passed: u64,
    /// Each count of those at which the clock leaps, and the clock then.
    leaps: Vec<(u64, u64)>,
}

impl Turns {
    /// The steps from `start` on are the next of `thread`. Takes them out, if they must wait.
    pub fn sort(&mut self, thread: u32, steps: &mut Vec<Step>, start: usize) -> Result<()> {
        let (own, clock) = (&steps[start..], self.clock);
        if own.is_empty() {
            return Ok(());
        }
        let count = instructions(own);
        self.clock += count;
        if *self.first.get_or_insert(thread) == thread {
            self.pass(clock, count);
            return Ok(());
        }
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile().map_err(no_room)?),
        };
        let bytes = lz4_flex::compress(own.as_bytes());
        file.write_all_at(&bytes, self.end).map_err(no_room)?;
        self.held.entry(thread).or_default().push_back(Part {
            at: self.end,
            bytes: bytes.len(),
            steps: own.len(),
            clock,
        });
        self.end += bytes.len() as u64;
        steps.truncate(start);
        Ok(())
    }

    /// Appends some of the steps that have waited. False if none is left.
    pub fn release(&mut self, steps: &mut Vec<Step>) -> Result<bool> {
        let (Some(file), Some(mut next)) = (&self.file, self.held.first_entry()) else {
            return Ok(false);
        };
        let Some(part) = next.get_mut().pop_front() else {
            next.remove();
            return Ok(true);
        };
        if self.last.replace(*next.key()) != Some(*next.key()) {
            steps.push(Step::default());
        }
        let (mut bytes, start) = (vec![0; part.bytes], steps.len());
        file.read_exact_at(&mut bytes, part.at)?;
        steps.resize(start + part.steps, Step::default());
        lz4_flex::decompress_into(&bytes, steps[start..].as_mut_bytes())
            .map_err(io::Error::other)?;
        self.pass(part.clock, instructions(&steps[start..]));
        Ok(true)
    }

    /// How many instructions really ran before the one that came after `passed` others here.
    pub fn clock(&self, passed: u64) -> u64 {
        let before = &self.leaps[..self.leaps.partition_point(|leap| leap.0 <= passed)];
        before
            .last()
            .map_or(passed, |&(at, clock)| clock + passed - at)
    }

    fn pass(&mut self, clock: u64, count: u64) {
        if self.clock(self.passed) != clock {
            self.leaps.push((self.passed, clock));
        }
        self.passed += count;
    }
}

fn instructions(steps: &[Step]) -> u64 {
    steps.iter().filter(|step| step.address != 0).count() as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_thread_comes_whole_and_keeps_its_clock() {
        let (mut turns, mut steps) = (Turns::default(), Vec::new());
        let step = |address| Step {
            address,
            ..Step::default()
        };
        // Each address is one more than the true clock.
        for (thread, addresses) in [(5, 1..3), (9, 3..5), (2, 5..6), (5, 6..8), (9, 8..9)] {
            let start = steps.len();
            steps.extend(addresses.map(step));
            turns.sort(thread, &mut steps, start).unwrap();
        }
        while turns.release(&mut steps).unwrap() {}
        let order = Vec::from_iter(steps.iter().map(|step| step.address));
        assert_eq!(order, [1, 2, 6, 7, 0, 5, 0, 3, 4, 8]);
        let clocks = Vec::from_iter((0..8).map(|passed| turns.clock(passed) + 1));
        assert_eq!(clocks, [1, 2, 6, 7, 5, 3, 4, 8]);
    }
}
