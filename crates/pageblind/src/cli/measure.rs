//! `pageblind measure`.

use std::{
    error::Error,
    io::{self, Write},
    path::PathBuf,
};

use attest::manifest::{self, Digest};
use clap::Args;
use trust::measurement;

use crate::defence_options::choice;

/// Prints the measurement of a manifest and of this pageblind's runtime; it reads no other file
#[derive(Args)]
#[command(after_help = "Example:\n  pageblind measure pageblind.toml")]
pub struct Options {
    #[arg(value_name = "FILE", default_value = "pageblind.toml")]
    manifest: PathBuf,
    /// Whose runtime to measure
    #[arg(long = "platform", value_name = "NAME", default_value = "process")]
    #[arg(value_parser = choice([("process", launcher::RUNTIME), ("kernel", launcher::KERNEL)]))]
    runtime: &'static [u8],
}

impl Options {
    pub fn execute(self) -> Result<(), Box<dyn Error>> {
        let manifest = manifest::load(self.manifest)?;
        let measured = measurement::measure(&manifest, &measurement::of_runtime(self.runtime));
        Ok(writeln!(io::stdout(), "{}", Digest(measured))?)
    }
}
