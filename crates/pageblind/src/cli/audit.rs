//! `pageblind audit`.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use attest::manifest::plan;
use audit::{
    Audit, Error, Granularity, Result, Secret,
    model::Observer,
    report::{Baseline, Report},
    taint::Public,
};
use clap::{ArgGroup, Args};
use container::Unpacking;

use crate::{
    audit_options::{SECRETS, ScopeOptions, SecretOptions},
    audit_output::{check_writable, show_progress, write},
    container_options::{self, ContainerOptions, NO_KERNEL, variables, within},
    defence_options::choice,
    trace_options::{ModelOptions, NamedDefence, RecordingOptions, defence, observer},
};

const REPORTS: &str = "Reports";
/// Seeds that `--vary-random` tries unless `--random-secrets` says otherwise.
const NONCES: u32 = 8;
/// The options that only a comparison of runs has a use for.
const COMPARING: [&str; 8] = [
    "harden",
    "defence",
    "observer",
    "granularity",
    "runs",
    "vary_random",
    "fresh_random",
    "is_kernel",
];

/// Tells whether a host could tell secrets apart, and from which line
#[derive(Args)]
#[command(after_help = "\
{} stands for the secret's file. Without it, the secret is standard input.
Status: 0 no leak found, 1 a leak, 2 an error, 3 inconclusive.

Examples:
  pageblind audit --secret a.jpg --secret b.jpg -- djpeg {}
  pageblind audit --taint --secret key -- ./sign {}")]
#[command(group = ArgGroup::new("making").args(["size", "vary_random"]))]
#[command(mut_arg("command", |own| own.required(false).required_unless_present("image")))]
pub struct Options {
    /// native is the untouched program; may be repeated [default: native; on kernel, none]
    #[arg(long, visible_alias = "defense", value_parser = defence())]
    #[arg(value_delimiter = ',')]
    defence: Vec<NamedDefence>,
    /// How the host watches; may be repeated [default: all; on process, all but cache]
    #[arg(long, value_parser = observer(), value_delimiter = ',')]
    observer: Vec<Observer>,
    /// Audit the program as it runs with this plan, under --defence none unless another is given
    #[arg(long, value_name = "PLAN")]
    harden: Option<PathBuf>,
    #[command(flatten)]
    scope: ScopeOptions,
    /// Compare addresses by page, by cache line or by byte
    #[arg(long, default_value = "page")]
    #[arg(value_parser = choice(Granularity::ALL.map(|each| (each.name(), each))))]
    granularity: Granularity,
    /// Follow the secret's bytes, and report all that depends on them; one secret is enough
    #[arg(long, conflicts_with_all = COMPARING)]
    taint: bool,
    /// With --taint: what this function returns, or this line computes, is no secret; may be repeated
    #[arg(long, value_name = "SYM|FILE:LINE", requires = "taint", value_parser = Public::parse)]
    public: Vec<Public>,
    /// Runs in each class of a statistical test, from 2 to 64
    #[arg(long, value_name = "N", default_value_t = Audit::DEFAULT_RUNS)]
    runs: usize,

    #[command(flatten)]
    secrets: SecretOptions,
    /// The program's randomness is the secret, as a nonce is; one --secret may give a fixed input
    #[arg(long, help_heading = SECRETS)]
    vary_random: bool,
    /// The program's randomness is new in each run, as blinding needs; compares distributions
    #[arg(long, help_heading = SECRETS, conflicts_with = "vary_random")]
    fresh_random: bool,

    /// Accept the leaks that FILE lists
    #[arg(long, help_heading = REPORTS, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Write all that leaks now to the baseline
    #[arg(long, help_heading = REPORTS, requires = "baseline")]
    update_baseline: bool,
    /// Write the whole report as JSON
    #[arg(long, help_heading = REPORTS, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write the findings as SARIF 2.1.0
    #[arg(long, help_heading = REPORTS, value_name = "FILE")]
    sarif: Option<PathBuf>,
    /// Write one page with plots of the traces
    #[arg(long, help_heading = REPORTS, value_name = "FILE")]
    html: Option<PathBuf>,

    #[command(flatten)]
    container: ContainerOptions,
    /// Add a variable to the image's, or copy it from this environment; may be repeated
    #[arg(short, long, help_heading = container_options::HEADING, value_name = "NAME[=VALUE]")]
    #[arg(requires = "image")]
    env: Vec<String>,
    #[command(flatten)]
    recording: RecordingOptions,
    #[command(flatten)]
    model: ModelOptions,
}

impl Options {
    pub fn execute(self) -> Result<u8> {
        let (secrets, defences) = (self.secrets()?, self.defences()?);
        let (update, known) = match self.baseline {
            Some(path) if self.update_baseline => (Some(path), None),
            path => (None, path.as_deref().map(Baseline::read).transpose()?),
        };
        for path in [&self.json, &self.sarif, &self.html, &update]
            .into_iter()
            .flatten()
        {
            check_writable(path)?;
        }
        let mut target = self.recording.target(self.model.seed);
        target.subject.plan = self
            .harden
            .map(plan::load)
            .transpose()
            .map_err(Error::new)?;
        if self.container.image.is_some() && self.model.vm()?.is_some() {
            return Err(Error::new(NO_KERNEL));
        }
        let cache = target.subject.cache_dir.take();
        let mut container = self.container.open(cache.as_deref(), Unpacking::Once)?;
        if let Some(container) = &mut container {
            container.environment.extend(variables(&self.env)?);
            target.subject.command = self.container.command(container, target.subject.command)?;
        }
        let mut audit = Audit {
            target,
            secrets,
            defences,
            scope: self.scope.into(),
            granularity: self.granularity,
            fresh_random: self.fresh_random,
            taint: self.taint.then_some(self.public),
            runs: self.runs,
            plots: self.html.is_some(),
        };
        let outcome = within(container.as_mut(), cache, |cache| {
            audit.target.subject.cache_dir = cache;
            audit.run(&mut show_progress)
        })?;
        show_progress("");
        let mut report = outcome?;

        match (update, known) {
            (Some(_), _) if report.doubt.is_some() => {
                report.notes.push("The baseline was left as it was.".into());
            }
            (Some(path), _) => {
                let baseline = report.to_baseline();
                write(&path, baseline.to_json())?;
                report
                    .notes
                    .push(format!("Wrote the baseline {}.", path.display()));
                report.accept(baseline);
            }
            (None, Some(baseline)) => report.accept(baseline),
            (None, None) => {}
        }
        let formats = [Report::to_json, Report::to_sarif, Report::to_html];
        for (path, format) in [self.json, self.sarif, self.html].into_iter().zip(formats) {
            path.map_or(Ok(()), |path| write(&path, format(&report)))?;
        }
        write!(io::stdout(), "{report}")?;
        let status = report.conclusion().status();
        report.failure.map_or(Ok(status), Err)
    }

    fn secrets(&self) -> Result<Vec<Secret>> {
        let seed = self.model.seed;
        let secrets = self.secrets.read(seed)?;
        if self.vary_random {
            let count = self.secrets.random_secrets.unwrap_or(NONCES);
            return match &secrets[..] {
                [] => Secret::nonces(&[], count, seed),
                [input] => Secret::nonces(&input.bytes, count, seed),
                _ => Err(Error::new(
                    "--vary-random takes at most one --secret, which stays fixed",
                )),
            };
        }
        Ok(secrets)
    }

    fn defences(&self) -> Result<Vec<(String, Vec<audit::model::Config>)>> {
        if self.taint {
            return Ok(Vec::new());
        }
        let usual = match self.model.vm()? {
            Some(_) => &Observer::WITNESSED[..],
            None => &Observer::OF_PAGES,
        };
        let observers = if self.observer.is_empty() {
            usual
        } else {
            &self.observer
        };
        let asked = |observer: &Observer| observers.contains(observer);
        let least = self
            .defence
            .is_empty()
            .then(|| self.model.no_defence(self.harden.is_some()))
            .transpose()?;
        let mut defences: Vec<(String, _)> = Vec::new();
        for defence in self.defence.iter().chain(&least) {
            if defences.iter().all(|(name, _)| *name != defence.name) {
                let observers = Observer::ALL.into_iter().filter(asked);
                let configs = observers.map(|observer| self.model.config(defence, observer));
                defences.push((defence.name.clone(), configs.collect::<Result<_>>()?));
            }
        }
        Ok(defences)
    }
}
