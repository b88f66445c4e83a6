//! `pageblind simulate`.

use std::{
    ffi::OsString,
    io::{self, Write},
    path::PathBuf,
};

use clap::{ArgGroup, Args};
use launcher::simulation::{self, Conduct, Launch, MOST_CPUS};

use crate::{
    defence_options::choice,
    linux_options::{CPUS, LinuxOptions},
};

const NOTICE: &str = "this is a simulation of SEV-SNP, and protects nothing";

/// Runs a program on Linux in a simulator of SEV-SNP, which protects nothing
#[derive(Args)]
#[command(
    after_help = "The program runs as root, sees this machine's files read-only, and has no network.
It can write to $TMPDIR, which is lost at its end. An initramfs of your own takes no program:
Linux's console is then printed, until it powers off.

Examples:
  pageblind simulate -- pageblind doctor
  pageblind simulate --image linux.igvm -- dmesg"
)]
#[command(group = ArgGroup::new("monitored").args(["monitor", "image"]))]
pub struct Options {
    /// Boot this file of `pageblind image --monitor`
    #[arg(long, value_name = "FILE", conflicts_with_all = ["linux", "cpus"])]
    image: Option<PathBuf>,
    /// How many CPUs the guest has
    #[arg(long, value_name = "N", default_value_t = CPUS)]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=MOST_CPUS as i64))]
    cpus: u8,
    /// Have the simulated host attack the monitor, to see what that does
    #[arg(long, value_name = "HOW", requires = "monitored")]
    #[arg(value_parser = choice(Conduct::NAMED), hide_possible_values = true)]
    simulated_host: Option<Conduct>,
    #[command(flatten)]
    linux: LinuxOptions,
    /// How the simulated Linux starts its first process
    #[arg(long, hide = true, exclusive = true)]
    as_init: bool,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", trailing_var_arg = true)]
    #[arg(required_unless_present_any = ["image", "initramfs", "as_init"], conflicts_with = "initramfs")]
    command: Vec<OsString>,
}

impl Options {
    /// Gives the program's status.
    pub fn execute(self) -> io::Result<u8> {
        if self.as_init {
            return Err(simulation::init());
        }
        let launch = match &self.image {
            Some(file) => Launch::open(file)?,
            None => self.linux.launch(self.cpus)?,
        };
        let measurement = hex::encode(launch.measurement());
        _ = writeln!(
            io::stderr(),
            "pageblind: {NOTICE}; its launch measurement is {measurement}"
        );
        let host = self.simulated_host.unwrap_or_default();
        match self.command.is_empty() {
            true => launch.watch(host).map(|()| 0),
            false => launch.run(host, self.command),
        }
    }
}
