//! The audit: runs the program on each secret, and judges what a host could tell.

mod chance;
mod exact;
mod features;
mod lanes;
mod observers;
mod statistics;
mod tainted;
mod witnessed;

use crate::{
    Result, Secret, Target,
    model::{Config, Observer},
    report::{Cell, Report, Setup},
    secrets::{self, Stage},
    sites::{Granularity, Outline, Program, Scope, Sites, findings},
    taint::Public,
    witness::{Cue, Witness},
};

/// What to audit, and against whom.
pub struct Audit {
    /// `{}` in its command stands for the secret's file. Without any, that is standard input.
    pub target: Target,
    pub secrets: Vec<Secret>,
    /// Each defence's name, and a replay for each observer of it.
    pub defences: Vec<(String, Vec<Config>)>,
    pub scope: Scope,
    pub granularity: Granularity,
    /// Gives every run its own randomness, and compares distributions.
    pub fresh_random: bool,
    /// Follows the secret's bytes, with these declarations, and compares no runs.
    pub taint: Option<Vec<Public>>,
    /// Runs in each class of a statistical test: from 2 to [`Self::MOST_RUNS`].
    pub runs: usize,
    /// Keeps plots of the traces, for the HTML report.
    pub plots: bool,
}

impl Audit {
    pub const DEFAULT_RUNS: usize = 20;
    pub const MOST_RUNS: usize = 64;

    /// `progress` hears of each run before it starts.
    pub fn run(&self, progress: &mut dyn FnMut(&str)) -> Result<Report> {
        if !(2..=Self::MOST_RUNS).contains(&self.runs) {
            return Err(crate::Error::new("--runs must be from 2 to 64"));
        }
        self.check_machine()?;
        let secrets = secrets::distinct(&self.secrets, self.taint.is_none())?;
        let mut judge = Judge {
            audit: self,
            stage: Stage::new(&self.target, &secrets)?,
            program: Program::new(self.scope.clone()),
            report: Report::new(self.setup(&secrets)),
            secrets,
            progress,
        };
        if judge.secrets.len() < self.secrets.len() {
            let repeats = self.secrets.len() - judge.secrets.len();
            judge.note(format!(
                "Secrets that repeat an earlier one were left out: {repeats}."
            ));
        }
        if let Some(public) = &self.taint {
            judge.follow_taint(public)?;
        } else if self.fresh_random {
            judge.compare_distributions()?;
        } else {
            judge.compare_runs()?;
        }
        Ok(judge.report)
    }

    fn configs(&self) -> impl Iterator<Item = &Config> {
        self.defences.iter().flat_map(|(_, configs)| configs)
    }

    /// Whether the model's `cache` observer takes part.
    fn replays_lines(&self) -> bool {
        let of_lines = |config: &Config| config.vm.is_none() && config.observer == Observer::Cache;
        self.configs().any(of_lines)
    }

    /// Refuses what the model or the witness cannot judge.
    fn check_machine(&self) -> Result<()> {
        let refuse = |why| Err(crate::Error::new(why));
        if self.replays_lines() && self.granularity == Granularity::Page {
            return refuse("--observer cache needs --granularity line or byte");
        }
        for config in self.configs().filter(|config| config.vm.is_some()) {
            Witness::new(config, Cue::Start)?;
            launcher::vm::find_qemu()?;
            if !self.scope.functions.is_empty() || !self.scope.modules.is_empty() {
                return refuse(
                    "the witness watches whole runs, so it takes no --function or --module",
                );
            }
            if self
                .secrets
                .iter()
                .any(|secret| secret.randomness.is_some())
            {
                return refuse("each VM has randomness of its own, so it takes no --vary-random");
            }
        }
        Ok(())
    }

    fn setup(&self, secrets: &[&Secret]) -> Setup {
        let words = self.target.subject.command.iter();
        let config = self.configs().next();
        Setup {
            command: words.map(|word| word.display().to_string()).collect(),
            secrets: secrets.iter().map(|secret| secret.name.clone()).collect(),
            functions: self.scope.functions.clone(),
            modules: self.scope.modules.clone(),
            granularity: self.granularity,
            platform: match config.and_then(|config| config.vm) {
                Some(_) => "kernel",
                None => "process",
            },
            sensor: config.map_or("", |config| config.sensor.name()),
            tlb: config
                .map(|config| config.tlb)
                .unwrap_or_default()
                .to_string(),
            runs: self.runs,
        }
    }
}

/// An audit under way.
struct Judge<'a> {
    audit: &'a Audit,
    secrets: Vec<&'a Secret>,
    stage: Stage,
    program: Program,
    report: Report,
    progress: &'a mut dyn FnMut(&str),
}

impl Judge<'_> {
    /// The target for secret number `secret`. `draw` varies the program's randomness.
    fn prepare(&mut self, doing: &str, secret: usize, draw: u64) -> Result<Target> {
        let count = self.secrets.len();
        (self.progress)(&format!("{doing}: secret {} of {count}", secret + 1));
        self.stage.set(self.secrets[secret], draw)
    }

    /// Says on which secret a run failed.
    fn blame<T>(&self, secret: usize, outcome: Result<T>) -> Result<T> {
        let name = &self.secrets[secret].name;
        outcome.map_err(|error| crate::Error::new(format!("with {name}: {error}")))
    }

    fn note(&mut self, note: impl Into<String>) {
        self.report.notes.push(note.into());
    }

    fn doubt(&mut self, doubt: impl Into<String>) {
        self.report.doubt.get_or_insert(doubt.into());
    }

    /// Looks for signs that the runs missed what the user meant to audit.
    fn check_coverage(&mut self, outlines: &[Outline]) {
        if let Some(reason) = self.program.unreached() {
            self.doubt(reason);
        }
        if outlines.iter().any(|outline| outline.forks) {
            self.doubt("the program started another process, which is not recorded");
        }
        let same = |outline: &Outline| *outline == outlines[0];
        if self.audit.target.client.is_none() && outlines.iter().all(same) {
            self.note("The output was the same for every secret. Check that the program reads it.");
        }
    }

    fn name_sites(&mut self, plain: &Sites, hidden: &Sites) {
        (self.progress)("naming sites");
        self.report.findings = findings(&self.program, plain, hidden);
    }

    fn add_cells(&mut self, defence: &str, cells: Vec<Cell>) {
        self.report.defences.push(crate::report::Defence {
            name: defence.into(),
            observers: cells,
        });
    }
}
