//! Regenerates the tables in `docs/leakage.md`.
//!
//! `cargo run --release -p pageblind-audit --example leakage [default] [budgets] [defences] [plans]`

mod default;
mod defences;
mod plans;

use std::{env, error::Error, fs, path::Path, process::Command};

use pageblind_audit::{
    model::Config,
    picture::Picture,
    recover::{Method, Recovery, exponent, watch_each},
};

type Result<T> = std::result::Result<T, Box<dyn Error>>;
type Table = fn() -> Result<String>;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const TABLES: [(&str, Table); 4] = [
    ("default", default::against_each_host),
    ("budgets", default::under_each_budget),
    ("defences", defences::table),
    ("plans", plans::table),
];

fn main() -> Result<()> {
    let asked = Vec::from_iter(env::args().skip(1));
    if let Some(word) = (asked.iter()).find(|word| TABLES.iter().all(|table| table.0 != *word)) {
        return Err(format!("{word}: expected default, budgets, defences or plans").into());
    }
    for (name, make) in TABLES {
        if asked.is_empty() || asked.iter().any(|word| word == name) {
            let (mark, table) = (format!("<!-- generated: {name} -->\n"), make()?);
            let path = Path::new(ROOT).join("docs/leakage.md");
            let page = fs::read_to_string(&path)?;
            let [before, _, after] = page.split(&mark).collect::<Vec<_>>()[..] else {
                return Err(format!("the page must have two marks for {name}").into());
            };
            fs::write(path, format!("{before}{mark}{table}\n{mark}{after}"))?;
        }
    }
    Ok(())
}

fn photograph(name: &str) -> Result<Picture> {
    let path = format!("{ROOT}/crates/audit/tests/pictures/{name}.jpg");
    Ok(Picture::new(fs::read(path)?)?)
}

/// For each of `configs`, a cell with the share of the exponent's bits that are right.
fn exponents(configs: &[Config]) -> Result<Vec<String>> {
    let folder = tempfile::tempdir()?;
    let program = folder.path().join("leaky");
    let source = Path::new(ROOT).join("examples/square-and-multiply/leaky.c");
    let mut gcc = Command::new("gcc");
    if !(gcc.args(["-O2", "-o"]).args([&program, &source]).status()?).success() {
        return Err("gcc failed".into());
    }
    Ok(watch_each(
        &exponent::case(&program),
        configs,
        |_, watch| {
            let found = watch.choose(&Method::ALL).run(false)?;
            let share = 100.0 * exponent::accuracy(&found);
            Ok(format!("{share:.0}%{}", mark(&found[0])))
        },
    )?)
}

/// For a run that the defence stopped.
fn mark(recovery: &Recovery) -> &'static str {
    recovery.summary.stopped_at.map_or("", |_| "†")
}
