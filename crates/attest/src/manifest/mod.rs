//! Manifests as their owners write them.

mod defence;
mod exports;
mod fields;
mod pins;
pub mod plan;
mod read;
mod renewal;
#[cfg(test)]
mod tests;
pub mod trial;
pub mod units;
mod write;

use std::{
    collections::BTreeSet,
    fmt,
    fs::File,
    io::{self, Read},
    path::{self, Path, PathBuf},
};

pub use abi::manifest::*;
pub use exports::check_entry_points;
pub use pins::Choice;
pub use read::parse;
pub use renewal::Renewal;
pub use write::to_toml;

/// The format that this build reads and writes.
const VERSION: u64 = 1;
/// Of the TOML text.
pub const MAX_SIZE: usize = 16 << 20;

/// What is wrong with a manifest, and where.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Invalid {
    pub file: Option<PathBuf>,
    /// Counted from 1.
    pub line: Option<usize>,
    pub why: String,
}

impl Invalid {
    fn new(why: impl ToString) -> Self {
        Self {
            file: None,
            line: None,
            why: why.to_string(),
        }
    }
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, "{}, line {line}: ", file.display())?,
            (Some(file), None) => write!(f, "{}: ", file.display())?,
            (None, Some(line)) => write!(f, "line {line}: ")?,
            (None, None) => {}
        }
        f.write_str(&self.why)
    }
}

impl std::error::Error for Invalid {}

/// Reads a manifest's file, and no other.
pub fn load(file: impl AsRef<Path>) -> Result<Manifest, Invalid> {
    read_file(file.as_ref(), parse)
}

fn read_file<T>(file: &Path, parse: fn(&[u8]) -> Result<T, Invalid>) -> Result<T, Invalid> {
    let mut bytes = Vec::new();
    File::open(file)
        .and_then(|opened| opened.take(MAX_SIZE as u64 + 1).read_to_end(&mut bytes))
        .map_err(Invalid::new)
        .and_then(|_| parse(&bytes))
        .map_err(|invalid| Invalid {
            file: Some(file.into()),
            ..invalid
        })
}

/// Paths from the command line, in the form that a manifest has.
pub fn resolve(paths: &[PathBuf]) -> io::Result<BTreeSet<String>> {
    let resolve = |given: &PathBuf| {
        let whole = path::absolute(given)?.into_os_string();
        String::from_utf8(abi::path::resolve(b"/", whole.as_encoded_bytes()))
            .map_err(|_| io::Error::other(format!("the path {whole:?} is not UTF-8")))
    };
    paths.iter().map(resolve).collect()
}
