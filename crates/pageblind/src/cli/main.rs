//! The command line.

// Rust's own `main` ignores SIGPIPE and reopens closed stdio, and the program would inherit both.
#![no_main]

mod audit;
mod audit_options;
mod audit_output;
mod bundle;
mod calibrate;
mod container_options;
mod defence_options;
mod demo;
mod doctor;
mod guides;
mod harden;
mod image;
mod init;
mod linux_options;
mod loader;
mod measure;
mod monitor;
mod platform_options;
mod policy_options;
mod prepare;
mod private_options;
mod run;
mod simulate;
mod stats_file;
mod trace;
mod trace_options;
mod verify;

use std::{
    env,
    ffi::c_int,
    fmt::Display,
    io::{self, Write},
};

use clap::{Args, CommandFactory, FromArgMatches, Parser, error::ErrorKind};
use pageblind::status;

/// Runs unmodified Linux programs so that a confidential VM's host learns little from the pages
/// they touch
#[derive(Parser)]
#[command(name = "pageblind", version, after_help = EXAMPLES)]
enum Command {
    Run(run::Options),
    Audit(audit::Options),
    Harden(harden::Options),
    Trace(trace::Options),
    Demo(demo::Options),
    Doctor(doctor::Options),
    Calibrate(calibrate::Options),
    Prepare(prepare::Options),
    Init(init::Options),
    Measure(measure::Options),
    Attest(bundle::Options),
    Verify(verify::Options),
    Serve(monitor::serve::Options),
    #[command(subcommand, after_help = "Example:\n  pageblind tenant new alice")]
    Tenant(monitor::tenant::Command),
    #[command(subcommand, after_help = "Example:\n  pageblind enclave list -t alice")]
    Enclave(monitor::enclave::Command),
    #[command(subcommand, after_help = "Example:\n  pageblind log fetch -t alice 1")]
    Log(monitor::log::Command),
    Image(image::Options),
    Simulate(simulate::Options),
    Completions(guides::Completions),
    Manual(guides::Manual),
}

const EXAMPLES: &str = "\
Examples:
  pageblind doctor
  pageblind audit --secret a.jpg --secret b.jpg -- djpeg {}
  pageblind run -- sqlite3 test.db < script.sql";

// SAFETY: nothing else defines `main`.
#[unsafe(no_mangle)]
extern "C" fn main() -> c_int {
    if let Some(options) = parse_run() {
        return fail(options.exec());
    }
    match Command::try_parse() {
        Ok(command) => command.execute(),
        Err(error) => explain(&error),
    }
}

/// A sound `run`, without the time that it takes to describe all other commands to the parser.
fn parse_run() -> Option<run::Options> {
    let mut words = env::args_os().skip(1).peekable();
    words.peek().filter(|&name| name == "run")?;
    let command = run::Options::augment_args(clap::Command::new("run"));
    run::Options::from_arg_matches(&command.try_get_matches_from(words).ok()?).ok()
}

impl Command {
    /// Gives the exit status.
    fn execute(self) -> c_int {
        match self {
            Self::Run(options) => fail(options.exec()),
            Self::Audit(options) => audit_output::conclude(|| options.execute()),
            Self::Harden(options) => audit_output::conclude(|| options.execute()),
            Self::Trace(options) => audit_output::conclude(|| options.execute()),
            Self::Demo(options) => audit_output::conclude(|| options.execute()),
            Self::Doctor(options) => options.execute().map_or_else(fail, c_int::from),
            Self::Calibrate(options) => conclude(options.execute()),
            Self::Prepare(options) => conclude(options.execute()),
            Self::Init(options) => options.execute().map_or_else(fail, c_int::from),
            Self::Measure(options) => conclude(options.execute()),
            Self::Attest(options) => options.execute().into(),
            Self::Verify(options) => options.execute().into(),
            Self::Serve(options) => options.execute().into(),
            Self::Tenant(command) => monitor::conclude(command.execute()).into(),
            Self::Enclave(command) => command.execute().into(),
            Self::Log(command) => monitor::conclude(command.execute()).into(),
            Self::Image(options) => conclude(options.execute()),
            Self::Simulate(options) => options.execute().map_or_else(fail, c_int::from),
            Self::Completions(options) => conclude(options.execute(Self::command())),
            Self::Manual(options) => conclude(options.execute(Self::command())),
        }
    }
}

fn conclude(outcome: Result<(), impl Display>) -> c_int {
    outcome.map_or_else(fail, |()| 0)
}

fn fail(why: impl Display) -> c_int {
    _ = writeln!(io::stderr(), "pageblind: {why}");
    status::FAILED.into()
}

/// Prints the help that was asked for, or what is wrong with the command line.
fn explain(error: &clap::Error) -> c_int {
    if error.use_stderr() && error.kind() != ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        fail(one_line(error));
    } else {
        _ = error.print().and_then(|()| io::stdout().flush());
    }
    let name = env::args_os().nth(1).unwrap_or_default();
    c_int::from(match name.to_str() {
        _ if !error.use_stderr() => 0,
        Some("audit" | "harden" | "trace" | "demo") => audit_output::ERROR,
        Some("verify" | "attest" | "tenant" | "log") => verify::UNUSABLE,
        _ => status::FAILED,
    })
}

/// clap's message and tips, without its usage text.
fn one_line(error: &clap::Error) -> String {
    let text = error.to_string();
    let paragraphs = text
        .split("\n\n")
        .take_while(|part| !part.starts_with("Usage:") && !part.starts_with("For more"));
    let paragraphs: Vec<String> = paragraphs
        .map(|part| part.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect();
    paragraphs.join("; ").trim_start_matches("error: ").into()
}
