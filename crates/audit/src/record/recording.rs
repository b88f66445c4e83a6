//! A running program, and its events.

use std::{
    fs, mem,
    time::{Duration, Instant},
};

use abi::trace::CHUNK;
use launcher::Ring;

use super::{
    Ending, Error, Event, File, Sieve, Subject,
    decoder::Decoder,
    process::{Process, recorded_launch},
};

/// A batch is cut soon after this many events, so that it stays in the cache while it is read.
const BATCH: usize = 16 << 10;
/// Only a full chunk wakes the reader. It looks for less, and for the end, this often.
const PATIENCE: Duration = Duration::from_millis(2);
/// How long a recorded child may sleep after the program has ended.
const LAST_SLEEP: Duration = Duration::from_secs(2);

/// The program runs at most a megabyte of trace ahead of its reader. Dropping the recording kills
/// its process group.
pub struct Recording {
    process: Process,
    ring: Ring,
    decoder: Decoder,
    time_left: Option<Duration>,
    /// The last batch, if no event in it owns memory.
    plain_batch: Option<(usize, usize)>,
    /// The length of the subject's lineage.
    generations: usize,
    has_left_child: bool,
}

impl Recording {
    pub fn start(subject: &Subject) -> Result<Self, Error> {
        let ring = Ring::new()?;
        let launch = recorded_launch(subject, ring.descriptor())?;
        Ok(Self {
            process: Process::start(subject, &launch, None)?,
            ring,
            decoder: Decoder::new(subject.details),
            time_left: subject.timeout,
            plain_batch: None,
            generations: subject.lineage.len(),
            has_left_child: false,
        })
    }

    /// Replaces `events` with the next ones. False, with none, once the program has ended.
    /// The timeout counts the time spent in here.
    pub fn next_batch(&mut self, events: &mut Vec<Event>) -> Result<bool, Error> {
        // Looking through a batch for what to drop would take a sixth of the time.
        if self.plain_batch.take() == Some(identity(events)) {
            events.drain(..).for_each(mem::forget);
        }
        events.clear();
        self.decoder.gave_rare = false;
        let (start, mut has_ended) = (Instant::now(), false);
        let is_short =
            self.decoder.skims || self.decoder.sieve.as_ref().is_some_and(Sieve::ends_batches);
        let (mut awake_at, limit) = (start, if is_short { 1 } else { BATCH });
        loop {
            if self.time_left.is_some_and(|left| start.elapsed() >= left) {
                self.time_left = Some(Duration::ZERO);
                return Err(Error::Timeout);
            }
            let written = self.ring.written();
            self.decoder.decode(&self.ring, written, events, limit)?;
            if has_ended || !events.is_empty() {
                self.time_left = self
                    .time_left
                    .map(|left| left.saturating_sub(start.elapsed()));
                self.plain_batch = (!self.decoder.gave_rare).then(|| identity(events));
                return Ok(!events.is_empty());
            }
            has_ended = self.has_ended(&mut awake_at)?;
            if !has_ended {
                self.ring.wait(written, PATIENCE);
            }
        }
    }

    /// While it skims, each batch is one event, and none is of an instruction.
    pub fn skim(&mut self, skims: bool) {
        self.decoder.skims = skims;
    }

    /// What the next batches pass through. It may be taken out and put back, but not replaced.
    pub fn sieve(&mut self) -> &mut Option<Sieve> {
        &mut self.decoder.sieve
    }

    /// Whether the recorded child still lived when the recording ended.
    pub fn has_left_child(&self) -> bool {
        self.has_left_child
    }

    /// A child that outlives the program is waited for, unless it sleeps since `awake_at`.
    fn has_ended(&mut self, awake_at: &mut Instant) -> Result<bool, Error> {
        if !self.process.has_ended()? {
            *awake_at = Instant::now();
            return Ok(false);
        }
        let lineage = &self.decoder.lineage;
        let state = lineage.last().and_then(|&child| state(child));
        let is_gone = matches!(state, None | Some(b'Z' | b'X'));
        if matches!(state, Some(b'R' | b'D')) {
            *awake_at = Instant::now();
        }
        self.has_left_child = !is_gone;
        // A child may have yet to say that it has started.
        Ok(is_gone && lineage.len() == self.generations || awake_at.elapsed() >= LAST_SLEEP)
    }

    /// The files that only the auditor reads.
    pub fn outputs(&self) -> &[File] {
        &self.process.outputs
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// Lets the program run to its end, dropping the rest of its trace unread.
    pub fn finish(self) -> Result<Ending, Error> {
        let start = Instant::now();
        while !self.process.has_ended()? {
            if self.time_left.is_some_and(|left| start.elapsed() >= left) {
                return Err(Error::Timeout);
            }
            let written = self.ring.written();
            self.ring.release(written / CHUNK);
            self.ring.wait(written, PATIENCE);
        }
        Ok(self.process.end()?)
    }
}

/// Linux's letter for what a process is doing.
fn state(pid: u32) -> Option<u8> {
    let line = fs::read(format!("/proc/{pid}/stat")).ok()?;
    line.rsplit(|&byte| byte == b')').next()?.get(1).copied()
}

fn identity(batch: &[Event]) -> (usize, usize) {
    (batch.as_ptr().addr(), batch.len())
}
