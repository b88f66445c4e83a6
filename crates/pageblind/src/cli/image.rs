//! `pageblind image`.

use std::{
    fs,
    io::{self, Write},
    path::PathBuf,
};

use abi::vm::machine::MOST_CPUS;
use clap::Args;
use launcher::simulation::own;

use crate::platform_options::LaunchOptions;

/// Writes pageblind's kernel as an IGVM file for SEV-SNP, and prints its launch measurement
#[derive(Args)]
#[command(after_help = "No real host has launched this file.

Example:
  pageblind image --cpus 2 -o pageblind.igvm")]
pub struct Options {
    /// Where to write it
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// How many CPUs the VM has, each of which is measured
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=MOST_CPUS as i64))]
    cpus: u8,
    #[command(flatten)]
    launch: LaunchOptions,
}

impl Options {
    pub fn execute(self) -> io::Result<()> {
        let launch = own::launch(self.cpus.into(), self.launch.features());
        fs::write(&self.output, launch.to_igvm()?)
            .map_err(|error| io::Error::other(format!("{}: {error}", self.output.display())))?;
        writeln!(io::stdout(), "{}", hex::encode(launch.measurement()))
    }
}
