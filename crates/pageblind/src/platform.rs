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
    /// Let enclaves and the kernel share the sets of the cache.
    pub insecure_no_colours: bool,
}

impl Default for Vm {
    fn default() -> Self {
        Self {
            memory: launcher::vm::Vm::default().memory,
            balloon: None,
            kvm: false,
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
            insecure_no_colours: self.insecure_no_colours,
            witness: None,
        }
    }
}
