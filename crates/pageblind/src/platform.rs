//! Where a program runs.

#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Platform {
    /// In a Linux process, whose kernel is trusted.
    #[default]
    Process,
    /// As an enclave of pageblind's own kernel, under QEMU. That host can read the VM's memory.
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
    /// Use KVM. This is untested.
    pub kvm: bool,
    /// Run in the simulator of SEV-SNP, which protects nothing. It has at most 1,792 MiB of memory.
    pub simulated_snp: bool,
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
            kvm: false,
            simulated_snp: false,
            simulated_host: Default::default(),
            insecure_no_colours: false,
        }
    }
}

impl Vm {
    #[doc(hidden)]
    pub fn for_launcher(&self) -> launcher::vm::Vm {
        launcher::vm::Vm {
            memory: self.memory,
            allowance: self.balloon,
            kvm: self.kvm,
            simulated: self.simulated_snp.then_some(self.simulated_host),
            insecure_no_colours: self.insecure_no_colours,
            witness: None,
        }
    }
}
