//! The options that choose a platform.

use std::io;

use attest::manifest::units::size;
use clap::Args;
use launcher::simulation::{self, Conduct, own::Features};
use pageblind::{Platform, Vm};

use crate::defence_options::choice;

#[derive(Args)]
pub struct PlatformOptions {
    /// process: in a Linux process; kernel: as an enclave of pageblind's own kernel, under QEMU
    #[arg(long = "platform", help_heading = HEADING, value_name = "NAME", default_value = "process")]
    #[arg(value_parser = choice([("process", false), ("kernel", true)]), action = clap::ArgAction::Set)]
    is_kernel: bool,
    /// The VM's memory, of which enclaves get three quarters [default: 4GiB, or 1792MiB if simulated]
    #[arg(long, help_heading = HEADING, value_name = "SIZE", value_parser = size)]
    memory: Option<u64>,
    /// Have the host take back, sealed, the enclaves' memory beyond SIZE
    #[arg(long, help_heading = HEADING, value_name = "SIZE", value_parser = size)]
    balloon: Option<u64>,
    /// How the kernel runs; kvm and snp are untested, and simulated-snp protects nothing [default: monitor below one, else tcg]
    #[arg(long = "accel", help_heading = HEADING, value_name = "HOW")]
    #[arg(value_parser = choice([("tcg", Accel::Tcg), ("kvm", Accel::Kvm), ("simulated-snp", Accel::SimulatedSnp), ("snp", Accel::Snp), ("monitor", Accel::Monitor)]))]
    accel: Option<Accel>,
    /// Have the simulated host attack the kernel, to see what that does
    #[arg(long, help_heading = HEADING, value_name = "HOW", hide_possible_values = true)]
    #[arg(value_parser = choice(Conduct::NAMED))]
    simulated_host: Option<Conduct>,
    #[command(flatten)]
    launch: LaunchOptions,
    /// Let enclaves and the kernel share the sets of the cache
    #[arg(long, help_heading = HEADING)]
    insecure_no_colours: bool,
}

#[derive(Args)]
pub struct LaunchOptions {
    /// On SEV-SNP, let the host inject no exception or interrupt; this changes the measurement
    #[arg(long, help_heading = HEADING)]
    restricted_injection: bool,
    /// On SEV-SNP, keep the time stamp from the host's control; this changes the measurement
    #[arg(long, help_heading = HEADING)]
    secure_tsc: bool,
}

impl LaunchOptions {
    pub fn features(&self) -> Features {
        Features {
            restricted_injection: self.restricted_injection,
            secure_tsc: self.secure_tsc,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Accel {
    Tcg,
    Kvm,
    SimulatedSnp,
    Snp,
    Monitor,
}

const HEADING: &str = "Platform";

impl PlatformOptions {
    pub fn platform(&self) -> io::Result<Platform> {
        let given = [
            ("--memory", self.memory.is_some()),
            ("--balloon", self.balloon.is_some()),
            ("--accel", self.accel.is_some()),
            ("--insecure-no-colours", self.insecure_no_colours),
        ];
        let is_simulated = self.accel == Some(Accel::SimulatedSnp);
        if self.simulated_host.is_some() && !is_simulated {
            return Err(io::Error::other(
                "--simulated-host needs --accel simulated-snp",
            ));
        }
        let is_snp = self.accel == Some(Accel::Snp);
        if self.launch.features() != Features::default() && !is_snp && !is_simulated {
            return Err(io::Error::other(
                "--restricted-injection and --secure-tsc need --accel snp or simulated-snp",
            ));
        }
        if !self.is_kernel {
            return match given.into_iter().find(|(_, is_given)| *is_given) {
                Some((name, _)) => Err(io::Error::other(format!("{name} needs --platform kernel"))),
                None => Ok(Platform::Process),
            };
        }
        let mut vm = Vm::default();
        vm.memory = self.memory.unwrap_or(if is_simulated {
            simulation::MEMORY
        } else {
            vm.memory
        });
        vm.balloon = self.balloon;
        vm.monitor =
            (self.accel).map_or_else(launcher::vm::has_monitor, |accel| accel == Accel::Monitor);
        vm.kvm = self.accel == Some(Accel::Kvm);
        (vm.simulated_snp, vm.snp) = (is_simulated, is_snp);
        vm.restricted_injection = self.launch.restricted_injection;
        vm.secure_tsc = self.launch.secure_tsc;
        vm.simulated_host = self.simulated_host.unwrap_or_default();
        vm.insecure_no_colours = self.insecure_no_colours;
        Ok(Platform::Kernel(vm))
    }
}
