//! Runs a program on the real kernel under QEMU, where a plugin plays the host.
//!
//! `docs/witness.md` says what is modelled there and what is not.

mod launch;
mod stream;

use std::{fs, io};

use abi::{launch::Launch, settings::Settings, status};
use defence::Stats;
pub use observe::{
    Tactic,
    witness::{Cue, Totals, Truth},
};
use tempfile::NamedTempFile;

use crate::{
    Error, Result, Target,
    model::{Config, Seen, Summary, TlbShape, Vm},
    record::{self, process},
};
use stream::Stream;

/// One run under the witness.
#[derive(Clone, Debug)]
pub struct Witness {
    pub vm: Vm,
    pub settings: Settings,
    /// Seeds the VM's randomness: the defence's, and the program's too.
    pub seed: u64,
    pub tlb: TlbShape,
    pub cue: Cue,
    /// Each tactic lasts from its clock to that of the next. The host idles before the first.
    pub phases: Vec<(u64, Tactic)>,
    /// Keeps [`Testimony::truth`], at 24 bytes an instruction or read.
    pub tells_truth: bool,
}

/// What is known of a run once it is over.
pub struct Testimony {
    pub totals: Totals,
    /// The kernel's own counts, unless a signal killed the program.
    pub stats: Option<Stats>,
    /// Whether the defence stopped the program.
    pub stopped: bool,
    pub truth: Vec<Truth>,
}

impl Witness {
    /// With one observer, which watches from `cue` on.
    pub fn new(config: &Config, cue: Cue) -> Result<Self> {
        let native = "the kernel platform runs only rewritten programs; \
                      --defence none is the nearest to native";
        Ok(Self {
            vm: config.vm.unwrap_or_default(),
            settings: config.defence.clone().ok_or_else(|| Error::new(native))?,
            seed: config.seed,
            tlb: config.tlb,
            cue,
            phases: vec![(0, config.tactic())],
            tells_truth: false,
        })
    }

    /// Gives `sink` what the observers see. It is an error if the program fails by itself.
    pub fn run(
        &self,
        target: &Target,
        mut sink: impl FnMut(&[Seen]) -> io::Result<()>,
    ) -> Result<Testimony> {
        let (subject, stats) = (&target.subject, NamedTempFile::new()?);
        let launch = Launch {
            stats_file: Some(launch::absolute(stats.path())?),
            ..process::launch(subject, self.settings.clone())?
        };
        let (vm, socket) = launch::vm(self)?;
        let process = process::Process::start(subject, &launch, Some(vm))?;
        // Dropped first: it must not signal a process that was reaped.
        let mut driver = target.drive(process.id());

        let mut stream = Stream::new(socket, subject.timeout);
        let failed = |error: record::Error| target.failed(error);
        while let Some(seen) = stream.next().map_err(failed)? {
            sink(seen)?;
        }
        let driven = driver.take().map_or(Ok(()), |mut driver| driver.finish());
        let ending = process.await_end()?;
        let stopped = ending.status.code() == Some(status::ALARM.into())
            && ending
                .complaint()
                .is_some_and(|line| line.starts_with("stopped"));
        if !stopped {
            target.accept(ending, driven)?;
        }
        Ok(Testimony {
            totals: stream.totals,
            stats: serde_json::from_slice(&fs::read(stats.path())?).ok(),
            stopped,
            truth: stream.truth,
        })
    }
}

impl Testimony {
    /// False if the cue never came.
    pub fn saw_anything(&self) -> bool {
        self.totals != Totals::default()
    }

    pub fn summary(&self) -> Summary {
        let instructions = self.totals.instructions;
        Summary {
            instructions,
            exits: self.totals.exits,
            stopped_at: self.stopped.then_some(instructions),
            alarmed: self.stats.as_ref().is_some_and(|stats| stats.alarms > 0),
            refused: 0,
            stats: self.stats.clone(),
        }
    }
}
