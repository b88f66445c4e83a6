//! `pageblind calibrate`.

mod budget;
mod report;

use std::{
    error::Error,
    ffi::OsString,
    fs::{self, File},
    io::{self, Write},
    path::PathBuf,
    process::{Command, Stdio},
};

use clap::{Args, value_parser};
use launcher::usage::{self, Usage};
use pageblind::{ExitBudget, OnAlarm, Preset, Run};
use report::{Report, Round};

use crate::{
    defence_options::{DefenceOptions, preset},
    stats_file::{Stats, StatsFile},
};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Measures a program's slowdown, memory and hot tier, and suggests an exit budget
#[derive(Args)]
#[command(after_help = "\
The program really runs, up to 2N + 3 times, and must end with status 0. Its output is dropped.

Example:
  pageblind calibrate --stdin script.sql -- sqlite3 :memory:")]
pub struct Options {
    /// The defence, as for `run`; only full has a hot tier and a budget
    #[arg(long, visible_alias = "defense", value_parser = preset(), default_value = "full")]
    defence: Preset,
    /// Pairs of a native and a defended run to time
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u16).range(1..=1000))]
    rounds: u16,
    /// The standard input of each run [default: none]
    #[arg(long, value_name = "FILE")]
    stdin: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    tuning: DefenceOptions,
    /// The program and its arguments
    #[arg(
        value_name = "PROGRAM",
        required = true,
        trailing_var_arg = true,
        help_heading = "Arguments"
    )]
    command: Vec<OsString>,
}

impl Options {
    pub fn execute(self) -> Result<()> {
        let settings = self.tuning.settings(self.defence);
        if settings.exit_budget.is_some() || settings.on_alarm.is_some() {
            return Err("calibrate sets --exit-budget and --on-alarm itself".into());
        }
        // These two fill the caches, and show the program's complaints and pageblind's hints.
        self.natively(Stdio::inherit())?;
        let counting = settings.budget().map(|_| budget::COUNTING);
        self.defended(counting, Stdio::inherit())?;

        let probe = counting.map(|_| self.find_rate()).transpose()?;
        let round = |_| -> Result<Round> {
            let native = self.natively(Stdio::null())?;
            let (defended, stats) = self.defended(probe, Stdio::null())?;
            Ok(Round {
                native,
                defended,
                stats,
            })
        };
        let rounds = (0..self.rounds).map(round).collect::<Result<Vec<_>>>()?;
        let report = Report::new(self.defence, &rounds, probe);
        let text = match self.json {
            true => serde_json::to_string_pretty(&report)?,
            false => report.to_string(),
        };
        Ok(writeln!(io::stdout(), "{}", text.trim_end())?)
    }

    fn find_rate(&self) -> Result<ExitBudget> {
        let (_, stats) = self.defended(Some(budget::COUNTING), Stdio::null())?;
        let headroom = stats.budget_headroom.ok_or("the run kept no budget")?;
        let exits = budget::used(budget::COUNTING, headroom);
        Ok(budget::probing(stats.instructions, exits))
    }

    fn natively(&self, stderr: Stdio) -> Result<Usage> {
        let mut command = Command::new(&self.command[0]);
        self.measure(command.args(&self.command[1..]).stderr(stderr), "natively")
    }

    fn defended(&self, exit_budget: Option<ExitBudget>, stderr: Stdio) -> Result<(Usage, Stats)> {
        let mut settings = self.tuning.settings(self.defence);
        settings.exit_budget = exit_budget;
        settings.on_alarm = Some(OnAlarm::Report);
        let (mut run, stats) = (Run::new(&self.command[0]), StatsFile::new()?);
        run.args(&self.command[1..])
            .settings(settings)
            .stats(stats.path());
        let usage = self.measure(run.command()?.stderr(stderr), "under the defence")?;
        Ok((usage, stats.read()?))
    }

    fn measure(&self, command: &mut Command, how: &str) -> Result<Usage> {
        let program = &self.command[0];
        let usage = usage::measure(command.stdin(self.input()?).stdout(Stdio::null()))
            .map_err(|why| format!("cannot run {program:?}: {why}"))?;
        match usage.status.success() {
            true => Ok(usage),
            false => Err(format!("{program:?} failed {how}, with {}", usage.status).into()),
        }
    }

    fn input(&self) -> Result<Stdio> {
        let Some(path) = &self.stdin else {
            return Ok(Stdio::null());
        };
        let about = |why| format!("cannot read {path:?}: {why}");
        if !fs::metadata(path).map_err(about)?.is_file() {
            return Err(format!("{path:?} must be a regular file, since each run reads it").into());
        }
        Ok(File::open(path).map_err(about)?.into())
    }
}
