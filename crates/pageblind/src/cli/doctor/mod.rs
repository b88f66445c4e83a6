//! `pageblind doctor`.

mod flushes;
mod machine;
mod protection;

use std::io::{self, Write};

use clap::{
    Args,
    builder::styling::{AnsiColor, Style},
};
use serde::Serialize;

const FORMAT_VERSION: u32 = 1;
const CAVEAT: &str = "\
The machine's rows are this kernel's word; only `pageblind verify` on another machine is proof.
pageblind has never run on SEV-SNP or TDX: but for the flushes above, what it hides was
measured on a model of the host.";

/// Says what this machine offers, and so what is and is not protected on it
#[derive(Args)]
#[command(after_help = "\
Status: 0 if programs can run here, protected or not, and 1 if they cannot.

Example:
  pageblind doctor --json")]
pub struct Options {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    version: u32,
    machine: Vec<Row>,
    protection: Vec<Row>,
    /// The counts behind the row `flushes`, if it was tried.
    trial: Option<flushes::Flushes>,
    caveat: &'static str,
}

#[derive(Serialize)]
struct Row {
    /// Stable, for scripts.
    id: &'static str,
    #[serde(skip)]
    label: &'static str,
    answer: Answer,
    detail: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Answer {
    Yes,
    Partly,
    Unknown,
    No,
}

impl Options {
    /// Gives the exit status.
    pub fn execute(self) -> io::Result<u8> {
        let (kind, trial) = (launcher::guest::kind(), machine::try_to_run());
        let flushes = flushes::try_them();
        let refills = flushes::judge(&flushes);
        let works = trial.is_ok() && refills.0 != Answer::No;
        let report = Report {
            version: FORMAT_VERSION,
            machine: machine::rows(kind, &trial, refills),
            protection: protection::rows(kind, works),
            trial: flushes.ok(),
            caveat: CAVEAT,
        };
        // This stream drops colours unless it is a terminal that wants them.
        let mut out = anstream::stdout();
        if self.json {
            writeln!(out, "{}", serde_json::to_string_pretty(&report)?)?;
        } else {
            print(&mut out, "This machine", &report.machine)?;
            let title = "Hidden from the host under `pageblind run`, with its default defence";
            print(&mut out, title, &report.protection)?;
            writeln!(out, "{CAVEAT}")?;
        }
        Ok(trial.is_err().into())
    }
}

impl Row {
    fn new(
        id: &'static str,
        label: &'static str,
        (answer, detail): (Answer, impl Into<String>),
    ) -> Self {
        Self {
            id,
            label,
            answer,
            detail: detail.into(),
        }
    }
}

fn print(out: &mut impl Write, title: &str, rows: &[Row]) -> io::Result<()> {
    let bold = Style::new().bold();
    writeln!(out, "{bold}{title}{bold:#}")?;
    for Row {
        label,
        answer,
        detail,
        ..
    } in rows
    {
        let (word, colour) = match answer {
            Answer::Yes => ("yes", AnsiColor::Green),
            Answer::Partly => ("partly", AnsiColor::Yellow),
            Answer::Unknown => ("unknown", AnsiColor::Yellow),
            Answer::No => ("no", AnsiColor::Red),
        };
        let colour = colour.on_default();
        writeln!(out, "  {label:<24} {colour}{word:<8}{colour:#} {detail}")?;
    }
    writeln!(out)
}
