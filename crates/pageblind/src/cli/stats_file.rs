//! Reading back the counts of a run that a command started.

use std::{fs, io, path::Path};

use serde::Deserialize;

/// The fields of `--stats` that commands use. A defence may lack some.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Stats {
    pub instructions: u64,
    pub modules_rewritten: u64,
    pub modules_cached: u64,
    pub translated_on_demand: u64,
    pub hot_pages: Option<u64>,
    pub hot_coverage: Option<f64>,
    pub used_coverage: Option<f64>,
    pub budget_headroom: Option<u64>,
}

pub struct StatsFile(tempfile::NamedTempFile);

impl StatsFile {
    pub fn new() -> io::Result<Self> {
        tempfile::NamedTempFile::new().map(Self)
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn read(self) -> io::Result<Stats> {
        serde_json::from_slice(&fs::read(self.path())?)
            .map_err(|_| io::Error::other("the run left no counts; did it change its user?"))
    }
}
