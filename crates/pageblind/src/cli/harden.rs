//! `pageblind harden`.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use attest::manifest::{plan, units::count};
use audit::{
    Audit, Error, Granularity, Result,
    harden::Outcome,
    model::{Config, Observer},
    report::{Conclusion, printable},
};
use clap::Args;
use pageblind::{Preset, Settings};

use crate::{
    audit_options::{ScopeOptions, SecretOptions},
    audit_output::{check_writable, show_progress, write},
    trace_options::RecordingOptions,
};

/// The host that sees least, the one that sees most, and the one that no defence stops.
const OBSERVERS: [Observer; 3] = [Observer::PageFault, Observer::SingleStep, Observer::Sibling];

/// Makes a plan that closes the leaks which an audit finds, and audits the result
#[derive(Args)]
#[command(after_help = "\
{} stands for the secret's file. Without it, the secret is standard input.
Status, as the audit with the plan has it: 0 no leak found, 1 a leak is left, 2 an error, 3 inconclusive.

Example:
  pageblind harden --random-secrets 4 --size 32 -o plan.toml -- ./sign {}
  pageblind run --harden plan.toml -- ./sign key")]
#[command(group = clap::ArgGroup::new("making").args(["size"]))]
pub struct Options {
    /// Where to write the plan
    #[arg(short, long, value_name = "PLAN")]
    output: PathBuf,
    /// Leave out the sites that would add more to a run [default: a tenth of the run, and at least 100M]
    #[arg(long, value_name = "INSTRUCTIONS", value_parser = count)]
    max_cost: Option<u64>,
    /// Write the audit with the plan as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Seeds the program's randomness and made-up secrets
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    scope: ScopeOptions,
    #[command(flatten)]
    secrets: SecretOptions,
    #[command(flatten)]
    recording: RecordingOptions,
}

impl Options {
    pub fn execute(self) -> Result<u8> {
        let secrets = self.secrets.read(self.seed)?;
        (self.json.iter().chain([&self.output])).try_for_each(|path| check_writable(path))?;
        let mut audit = Audit {
            target: self.recording.target(self.seed),
            secrets,
            defences: Vec::new(),
            scope: self.scope.into(),
            granularity: Granularity::Page,
            fresh_random: false,
            taint: None,
            runs: Audit::DEFAULT_RUNS,
            plots: false,
        };
        let planned = audit.plan(self.max_cost, &mut show_progress);
        show_progress("");
        let (before, draft) = planned?;
        if let Some(failure) = before.failure {
            return Err(failure);
        }
        if let Some(doubt) = &before.doubt {
            writeln!(
                io::stdout(),
                "Inconclusive, so no plan was made: {}.",
                printable(doubt)
            )?;
            return Ok(Conclusion::Inconclusive.status());
        }
        let about = draft.sites.iter().map(|own| own.place.to_string());
        let text = plan::to_toml(&draft.plan, about);
        // What is audited is what `run` will read.
        let read = plan::parse(text.as_bytes()).map_err(Error::new)?;
        if read != draft.plan {
            return Err(Error::new("no plan can name this program's files"));
        }
        write(&self.output, text)?;

        let mut settings = Settings::default();
        settings.preset = Preset::None;
        let configs = OBSERVERS.map(|observer| Config::new(Some(settings.clone()), observer));
        audit.defences.push(("none".into(), configs.into()));
        audit.target.subject.plan = Some(read);
        let after = audit.run(&mut |line| show_progress(&format!("with the plan, {line}")));
        show_progress("");
        let after = after?;
        (self.json).map_or(Ok(()), |path| write(&path, after.to_json()))?;
        let outcome = Outcome {
            draft: &draft,
            before: &before,
            after: &after,
        };
        write!(io::stdout(), "{outcome}")?;
        let status = after.conclusion().status();
        after.failure.map_or(Ok(status), Err)
    }
}
