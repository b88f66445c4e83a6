//! `pageblind simulate`.

use std::{
    ffi::OsString,
    io::{self, Write},
    path::PathBuf,
};

use clap::Args;
use launcher::simulation::{self, Conduct, Kernel, MOST_CPUS, Simulation, Top};

use crate::defence_options::choice;

const NOTICE: &str = "this is a simulation of SEV-SNP, and protects nothing";

/// Runs a program on Linux in a simulator of SEV-SNP, which protects nothing
#[derive(Args)]
#[command(
    after_help = "The program runs as root, sees this machine's files read-only, and has no network.
It can write to $TMPDIR, which is lost at its end.

Example:
  pageblind simulate -- pageblind doctor"
)]
pub struct Options {
    /// A vmlinuz, installed or in an unpacked package [default: the newest in /boot]
    #[arg(long, value_name = "FILE")]
    kernel: Option<PathBuf>,
    /// How many CPUs the guest has
    #[arg(long, value_name = "N", default_value_t = 2)]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=MOST_CPUS as i64))]
    cpus: u8,
    /// Have pageblind's monitor keep VMPL0, with Linux (6.11 or later) below it
    #[arg(long)]
    monitor: bool,
    /// Have the monitor keep Linux's audit records for this tenant, as the log of enclave 0
    #[arg(long, value_name = "KEY", requires = "monitor", value_parser = crate::monitor::hex32)]
    log_owner: Option<[u8; 32]>,
    /// Switch the monitor's protection off, to see an attack succeed; this changes the measurement
    #[arg(long, requires = "monitor")]
    insecure_open_monitor: bool,
    /// Have the simulated host attack the monitor, to see what that does
    #[arg(
        long,
        value_name = "HOW",
        requires = "monitor",
        hide_possible_values = true
    )]
    #[arg(value_parser = choice(Conduct::NAMED))]
    simulated_host: Option<Conduct>,
    /// How the simulated Linux starts its first process
    #[arg(long, hide = true, exclusive = true)]
    as_init: bool,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Options {
    /// Gives the program's status.
    pub fn execute(self) -> io::Result<u8> {
        if self.as_init {
            return Err(simulation::init());
        }
        let kernel = (self.kernel.as_deref()).map_or_else(Kernel::installed, Kernel::open)?;
        let top = match self.monitor {
            false => Top::Linux,
            true => Top::Monitor {
                log_owner: self.log_owner,
                insecure_is_open: self.insecure_open_monitor,
            },
        };
        let mut simulation =
            Simulation::new(kernel, "/proc/self/exe".as_ref(), self.cpus.into(), top)?;
        simulation.host = self.simulated_host.unwrap_or_default();
        let measurement = hex::encode(simulation.measurement());
        _ = writeln!(
            io::stderr(),
            "pageblind: {NOTICE}; its launch measurement is {measurement}"
        );
        simulation.run(self.command)
    }
}
