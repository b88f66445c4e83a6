//! `pageblind init --update`.
//!
//! [The loader](crate::loader) shows each file's rewritten code, and any new library.

use std::{fs, path::Path, process::Stdio};

use attest::manifest::{Choice, Manifest, Renewal};
use pageblind::{Cache, Run};

use super::{Result, notes::Notes};
use crate::loader::{inspect, mapping_option, stand_in};

/// These say what is loaded. Others, as `LD_AUDIT`, would have the loader run something.
const VARIABLES: [&str; 2] = ["LD_LIBRARY_PATH", "LD_PRELOAD"];

/// The manifest with new pins, and how it differs.
pub fn renew(old: Manifest, choice: &Choice, cache: &Cache) -> Result<(Manifest, Vec<String>)> {
    let mut renewal = Renewal::start(old, choice)?;
    // What is no ELF file any more needs its hash alone.
    let inspected = |path: String| {
        let (loader, is_dynamic) = inspect(path.as_ref()).ok()?;
        Some((path, loader, is_dynamic))
    };
    let mut files = Vec::from_iter(renewal.code().into_iter().filter_map(inspected));
    let mut complaints = Vec::new();
    // Programs first: their libraries then come with them.
    files.sort_by_key(|(_, loader, _)| loader.is_none());
    for (path, named, is_dynamic) in files {
        if renewal.is_rewritten(&path) {
            continue;
        }
        // A program's `$ORIGIN` is its real folder, and a library's is the one that it was found in.
        let (loader, file) = match &named {
            Some(loader) => (loader.clone(), fs::canonicalize(&path)?),
            None => (stand_in(is_dynamic), path.clone().into()),
        };
        let notes = Notes::new()?;
        let mut run = load(renewal.manifest(), &loader, &file, is_dynamic);
        run.cache(cache.clone()).trial(notes.path());
        let directory = &renewal.manifest().directory;
        let mut command = run.command()?;
        if Path::new(directory).is_dir() {
            command.current_dir(directory);
        }
        let ended = command.stdin(Stdio::null()).output()?;

        // A library alone may find other files than it does in its program.
        let follows = named.is_some() || renewal.has_changed(&path);
        let is_stand_in = |own: &Path| own == file || named.is_none() && own == loader;
        renewal.add(&notes.read()?, |own| follows && !is_stand_in(own.as_ref()))?;
        if named.is_some() && !ended.status.success() {
            let why = String::from_utf8_lossy(&ended.stderr);
            let why = why.lines().next().unwrap_or_default();
            complaints.push(format!("{path:?} does not load, and may lack pins: {why}"));
        }
    }
    let (manifest, remarks) = renewal.finish();
    Ok((manifest, [remarks, complaints].concat()))
}

fn load(manifest: &Manifest, loader: &Path, file: &Path, is_dynamic: bool) -> Run {
    let mut run = Run::new(loader);
    run.arg(mapping_option(is_dynamic))
        .arg(file)
        .settings(manifest.settings.clone())
        .plan(manifest.plan.clone())
        .quiet(true)
        .env_clear();
    for (name, value) in &manifest.environment {
        if VARIABLES.contains(&name.as_str()) {
            run.env(name, value);
        }
    }
    run
}
