//! The audit: runs the program on each secret, and judges what a host could tell.

mod chance;
mod exact;
mod features;
mod lanes;
mod observers;
mod planning;
mod progress;
mod statistics;
mod tainted;
mod witnessed;

use std::{collections::VecDeque, mem};

use abi::plan::{Cure, Plan};
use progress::Progress;
use tainted::Trail;

use crate::{
    Error, Granularity, Result, Secret, Target,
    error::Kind,
    harden::{Draft, Drafting},
    model::{Config, Observer},
    report::{Cell, Report, Setup},
    secrets::{self, Stage},
    sites::{Outline, Program, Prologue, Scope, Sites, findings},
    taint::Public,
    witness::{Cue, Witness},
};

/// Each has runs of its own.
const MOST_PROCESSES: usize = 64;
const STILL_SLEPT: &str = "a child process still slept when the program had ended";
const SAME_OUTPUT: &str =
    "The output was the same for every secret. Check that the program reads it.";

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

    /// `progress` hears of each run before it starts. If a run outlasts its time after something was
    /// found, the report has that, and the error as its [`Report::failure`].
    pub fn run(&self, progress: &mut dyn FnMut(&str)) -> Result<Report> {
        self.judge(progress, None)
    }

    /// The same, with a plan that adds about `limit` instructions to a run at most. Only an exact
    /// comparison finds sites for it.
    pub fn plan(
        &self,
        limit: Option<u64>,
        progress: &mut dyn FnMut(&str),
    ) -> Result<(Report, Draft)> {
        let mut drafting = Drafting::default();
        let report = self.judge(progress, Some(&mut drafting))?;
        Ok((report, drafting.draft(limit)?))
    }

    fn judge(
        &self,
        progress: &mut dyn FnMut(&str),
        drafting: Option<&mut Drafting>,
    ) -> Result<Report> {
        if !(2..=Self::MOST_RUNS).contains(&self.runs) {
            return Err(Error::new("--runs must be from 2 to 64"));
        }
        self.check_machine()?;
        let secrets = secrets::distinct(&self.secrets, self.taint.is_none())?;
        let mut judge = Judge {
            audit: self,
            stage: Stage::new(&self.target, &secrets)?,
            program: Program::new(self.scope.clone()),
            report: Report::new(self.setup(&secrets)),
            progress: Progress::new(progress, self.runs_of_a_process(secrets.len())),
            secrets,
            lineage: Vec::new(),
            children: 0,
            prologue: None,
            notes: Vec::new(),
            drafting,
            trail: Trail::default(),
        };
        judge.program.plan.clone_from(&self.target.subject.plan);
        if judge.secrets.len() < self.secrets.len() {
            let repeats = self.secrets.len() - judge.secrets.len();
            let note = format!("Secrets that repeat an earlier one were left out: {repeats}.");
            judge.notes.push(note);
        }
        judge.audit_all_processes()
    }

    /// As far as that is known beforehand.
    fn runs_of_a_process(&self, secrets: usize) -> usize {
        let replays = self.defences.iter().map(|(_, configs)| {
            let has_vm = configs.iter().any(|config| config.vm.is_some());
            if has_vm || self.fresh_random {
                2 * self.runs
            } else {
                secrets
            }
        });
        let first = if self.fresh_random {
            2 * self.runs
        } else {
            secrets + 1
        };
        first + replays.sum::<usize>()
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
        let refuse = |why| Err(Error::new(why));
        if self.replays_lines() && self.granularity == Granularity::Page {
            return refuse("--observer cache needs --granularity line or byte");
        }
        if self.target.subject.plan.is_some() && self.configs().any(|own| own.defence.is_none()) {
            return refuse("native is the untouched program, so it takes no --harden");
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
            hardened: self.target.subject.plan.is_some(),
            has_oram: (self.target.subject.plan.iter().flat_map(Plan::sites))
                .any(|(_, site)| matches!(site.cure, Cure::Oram { .. })),
        }
    }
}

/// An audit under way.
struct Judge<'a> {
    audit: &'a Audit,
    secrets: Vec<&'a Secret>,
    stage: Stage,
    program: Program,
    progress: Progress<'a>,
    /// Those that are about the audit as a whole.
    notes: Vec<String>,
    /// The process that is being audited, as [`Subject::lineage`](crate::record::Subject) names it.
    lineage: Vec<u32>,
    /// The most that it had in a run.
    children: u32,
    prologue: Option<Prologue>,
    report: Report,
    /// Only if a plan is to be made.
    drafting: Option<&'a mut Drafting>,
    trail: Trail,
}

impl Judge<'_> {
    fn audit_all_processes(mut self) -> Result<Report> {
        let (mut waiting, mut count) = (VecDeque::from([Vec::new()]), 1);
        let mut reports = Vec::new();
        while let Some(lineage) = waiting.pop_front() {
            (self.program.generations, self.lineage) = (lineage.len(), lineage);
            (self.children, self.prologue) = (0, None);
            let outcome = match &self.audit.taint {
                Some(public) => self.follow_taint(public),
                None if self.audit.fresh_random => self.compare_distributions(),
                None => self.compare_runs(),
            };
            let followed = (self.children as usize).min(MOST_PROCESSES - count);
            if followed < self.children as usize {
                self.doubt(format!(
                    "only the first {MOST_PROCESSES} processes were audited"
                ));
            }
            let fresh = Report::new(self.audit.setup(&self.secrets));
            reports.push(mem::replace(&mut self.report, fresh));
            if let Err(error) = outcome {
                let has_found = reports.iter().any(|own| !own.findings.is_empty());
                return match error.kind == Kind::Timeout && has_found {
                    true => Ok(self.conclude(reports, Some(error))),
                    false => Err(error),
                };
            }
            waiting
                .extend((0..followed as u32).map(|child| [&self.lineage[..], &[child]].concat()));
            count += followed;
            self.progress.expect(count);
        }
        Ok(self.conclude(reports, None))
    }

    /// `reports` has one for each process.
    fn conclude(mut self, reports: Vec<Report>, failure: Option<Error>) -> Report {
        let processes = reports.len();
        if let Some(joined) = reports.into_iter().reduce(Report::join) {
            self.report = joined;
        }
        if let Some(public) = &self.audit.taint {
            self.conclude_taint(public, processes);
        }
        let mut report = self.report;
        if report.processes > 1 {
            report.notes.retain(|note| note != SAME_OUTPUT);
        }
        report.notes.splice(0..0, self.notes);
        let doubt = failure
            .as_ref()
            .map(Error::to_string)
            .or(report.doubt.take());
        (report.doubt, report.failure) = (doubt.or_else(|| self.program.unreached()), failure);
        report
    }

    fn start_report(&mut self) {
        self.report = Report::new(self.audit.setup(&self.secrets));
    }

    /// The target for secret number `secret`. `draw` varies the program's randomness.
    fn prepare(&mut self, doing: &str, secret: usize, draw: u64) -> Result<Target> {
        let count = self.secrets.len();
        (self.progress).start_run(&format!("{doing}: secret {} of {count}", secret + 1));
        let mut target = self.stage.set(self.secrets[secret], draw)?;
        target.subject.lineage.clone_from(&self.lineage);
        Ok(target)
    }

    /// Says on which secret a run failed.
    fn blame<T>(&self, secret: usize, outcome: Result<T>) -> Result<T> {
        let name = &self.secrets[secret].name;
        outcome.map_err(|error| Error::of(error.kind, format!("with {name}: {error}")))
    }

    fn note(&mut self, note: impl Into<String>) {
        self.report.notes.push(note.into());
    }

    fn doubt(&mut self, doubt: impl Into<String>) {
        self.report.doubt.get_or_insert(doubt.into());
    }

    /// Looks for signs that the runs missed what the user meant to audit.
    fn check_coverage(&mut self, outlines: &[Outline]) {
        self.children = outlines
            .iter()
            .fold(self.children, |most, own| most.max(own.children));
        if outlines.iter().any(|outline| outline.is_cut) {
            self.doubt(STILL_SLEPT);
        }
        let same = |outline: &Outline| *outline == outlines[0];
        if self.audit.target.client.is_none() && outlines.iter().all(same) {
            self.note(SAME_OUTPUT);
        }
    }

    fn name_sites(&mut self, plain: &Sites, hidden: &Sites) {
        self.progress.say("naming sites");
        self.report.findings = findings(&self.program, plain, hidden);
        self.report.open_sites = self.open_sites([plain, hidden]);
    }

    fn add_cells(&mut self, defence: &str, cells: Vec<Cell>) {
        self.report.defences.push(crate::report::Defence {
            name: defence.into(),
            observers: cells,
        });
    }
}
