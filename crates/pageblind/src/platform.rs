//! Where a program runs.

use launcher::{simulation::own::Features, vm::Accelerator};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Platform {
    /// In a Linux process, whose kernel is trusted.
    #[default]
    Process,
    /// As an enclave of pageblind's own kernel, under QEMU. Off SEV-SNP that host can read the VM's memory.
    Kernel(Vm),
}

/// The virtual machine of [`Platform::Kernel`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Vm {
    /// In bytes. Enclaves get three quarters of it.
    pub memory: u64,
    /// The bytes that enclaves may keep before the host takes pages back, sealed.
    pub balloon: Option<u64>,
    /// Start no VM, and use the monitor below which this Linux runs.
    pub monitor: bool,
    /// Use KVM. This is untested.
    pub kvm: bool,
    /// Run in the simulator of SEV-SNP, which protects nothing. It has at most 1,792 MiB of memory.
    pub simulated_snp: bool,
    /// Launch it on this machine's SEV-SNP, with KVM. This is untested, and `simulated_snp` comes first.
    pub snp: bool,
    /// On SEV-SNP: the host can inject no exception or interrupt. It changes the measurement.
    pub restricted_injection: bool,
    /// On SEV-SNP: the host cannot move the time stamp. It changes the measurement.
    pub secure_tsc: bool,
    #[doc(hidden)]
    pub simulated_host: launcher::simulation::Conduct,
    /// Let enclaves and the kernel share the sets of the cache.
    pub insecure_no_colours: bool,
}

impl Default for Vm {
    fn default() -> Self {
        Self {
            memory: launcher::vm::Vm::default().memory,
            balloon: None,
            monitor: false,
            kvm: false,
            simulated_snp: false,
            snp: false,
            restricted_injection: false,
            secure_tsc: false,
            simulated_host: Default::default(),
            insecure_no_colours: false,
        }
    }
}

impl Vm {
    #[doc(hidden)]
    pub fn for_launcher(&self) -> launcher::vm::Vm {
        let features = Features {
            restricted_injection: self.restricted_injection,
            secure_tsc: self.secure_tsc,
        };
        launcher::vm::Vm {
            memory: self.memory,
            allowance: self.balloon,
            accelerator: match (self.simulated_snp, self.snp, self.kvm) {
                _ if self.monitor => Accelerator::Monitor,
                (true, ..) => Accelerator::Simulated(self.simulated_host, features),
                (_, true, _) => Accelerator::Snp(features),
                (.., true) => Accelerator::Kvm,
                _ => Accelerator::Tcg,
            },
            insecure_no_colours: self.insecure_no_colours,
            witness: None,
        }
    }
}
