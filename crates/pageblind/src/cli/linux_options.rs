//! What `simulate` boots and `image` packs. The launch measurement covers each of these options.

use std::{io, path::PathBuf};

use attest::{Unusable, input, snp::Certificate};
use clap::Args;
use integrity::Keys;
use launcher::simulation::{COMMAND_LINE, Initramfs, Kernel, Launch, ModuleKey, Simulation, Top};

/// So that the two commands measure the same.
pub const CPUS: u8 = 2;

#[derive(Args)]
#[group(id = "linux")]
pub struct LinuxOptions {
    /// A vmlinuz, installed or in an unpacked package [default: the newest in /boot]
    #[arg(long, help_heading = HEADING, value_name = "FILE")]
    kernel: Option<PathBuf>,
    /// Its first files, below 512 MiB [default: those of `simulate`, which run whatever the host sends]
    #[arg(long, help_heading = HEADING, value_name = "FILE")]
    pub initramfs: Option<PathBuf>,
    /// Its command line
    #[arg(long, help_heading = HEADING, value_name = "TEXT", default_value = COMMAND_LINE)]
    command_line: String,
    /// Have pageblind's monitor keep VMPL0, with Linux (6.11 or later) below it
    #[arg(long, help_heading = HEADING)]
    pub monitor: bool,
    /// Have the monitor keep Linux's audit records for this tenant, as the log of enclave 0
    #[arg(long, help_heading = HEADING, value_name = "KEY", requires = "monitor")]
    #[arg(value_parser = crate::policy_options::bytes::<32>)]
    log_owner: Option<[u8; 32]>,
    /// Switch the monitor's protection off, to see an attack succeed
    #[arg(long, help_heading = HEADING, requires = "monitor")]
    insecure_open_monitor: bool,
    /// Let Linux run any code in its ring 0
    #[arg(long, help_heading = HEADING, requires = "monitor")]
    insecure_no_code_integrity: bool,
    /// A certificate whose key may sign modules, as the kernel's own keys may
    #[arg(long, help_heading = HEADING, value_name = "FILE", requires = "monitor")]
    module_key: Option<PathBuf>,
}

const HEADING: &str = "Linux, all under the measurement";

impl LinuxOptions {
    pub fn launch(&self, cpus: u8) -> io::Result<Launch> {
        let kernel = (self.kernel.as_deref()).map_or_else(Kernel::installed, Kernel::open)?;
        let initramfs = match &self.initramfs {
            Some(file) => Initramfs::File(file),
            None => Initramfs::ForJobs("/proc/self/exe".as_ref()),
        };
        let top = match self.monitor {
            false => Top::Linux,
            true => Top::Monitor {
                log_owner: self.log_owner,
                insecure_is_open: self.insecure_open_monitor,
                integrity: Some(self.module_key()?)
                    .filter(|_| !self.insecure_no_code_integrity && !self.insecure_open_monitor),
            },
        };
        Ok(Simulation::new(kernel, initramfs, &self.command_line, cpus.into(), top)?.launch)
    }

    fn module_key(&self) -> io::Result<ModuleKey> {
        let parse = |bytes: &[u8]| match &Certificate::parse_all(bytes)?[..] {
            [certificate] => ModuleKey::new(certificate.key())
                .filter(|key| Keys::default().add(key.bytes()))
                .ok_or(Unusable::new(
                    "its key is neither P-384 nor RSA of up to 8,192 bits",
                )),
            all => Err(Unusable::new(format_args!(
                "it has {} certificates, not one",
                all.len()
            ))),
        };
        let key = self
            .module_key
            .as_deref()
            .map(|path| input::load(path, parse));
        key.unwrap_or(Ok(ModuleKey::NONE)).map_err(io::Error::other)
    }
}
