//! `pageblind image`.

use std::{
    fs,
    io::{self, Write},
    path::PathBuf,
};

use abi::vm::machine::MOST_CPUS;
use clap::Args;
use launcher::simulation::own;

use crate::{
    linux_options::{CPUS, LinuxOptions},
    platform_options::LaunchOptions,
};

const OPEN_TO_HOST: &str = "without --initramfs, this Linux runs as root whatever its host sends, \
                            so the file is only fit for `simulate --image`";

/// Writes pageblind's kernel as an IGVM file for SEV-SNP, and prints its launch measurement
#[derive(Args)]
#[command(after_help = "No real host has launched this file.

Examples:
  pageblind image --cpus 2 -o pageblind.igvm
  pageblind image --monitor --kernel vmlinuz --initramfs initrd.img -o linux.igvm")]
#[command(mut_group("linux", |group| group.requires("monitor")))]
#[command(mut_arg("monitor", |arg| arg.conflicts_with_all(["restricted_injection", "secure_tsc"])))]
pub struct Options {
    /// Where to write it
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// How many CPUs the VM has, each of which is measured [default: 1, or 2 with --monitor]
    #[arg(long, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=MOST_CPUS as i64))]
    cpus: Option<u8>,
    #[command(flatten)]
    launch: LaunchOptions,
    #[command(flatten)]
    linux: LinuxOptions,
}

impl Options {
    pub fn execute(self) -> io::Result<()> {
        let launch = match self.linux.monitor {
            true => self.linux.launch(self.cpus.unwrap_or(CPUS))?,
            false => own::launch(self.cpus.unwrap_or(1).into(), self.launch.features()),
        };
        fs::write(&self.output, launch.to_igvm()?)
            .map_err(|error| io::Error::other(format!("{}: {error}", self.output.display())))?;
        if self.linux.monitor && self.linux.initramfs.is_none() {
            _ = writeln!(io::stderr(), "pageblind: {OPEN_TO_HOST}");
        }
        writeln!(io::stdout(), "{}", hex::encode(launch.measurement()))
    }
}
