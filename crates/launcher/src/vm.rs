//! The virtual machine of the `kernel` platform, as QEMU's command line.

use std::{
    fs::File,
    io,
    os::{fd::AsRawFd, unix::ffi::OsStringExt},
    thread,
};

use abi::vm::{
    self, Start,
    descriptor::{DOORBELL, FIRST_GIVEN, REGION, RELAY},
    machine::{MEMORY, MOST_CPUS, REGION_SLOT, RELAY_PORT},
    region,
};

pub use crate::emulator::find_qemu;
use crate::{
    emulator,
    images::{KERNEL, SIMULATOR, memory_file},
    simulation::{self, Conduct, own, qemu},
};

const NOTICE: &str = "under QEMU the host can read this VM's memory, and there is no exit sensor";
const SIMULATED: &str = "under QEMU, SEV-SNP is simulated and protects nothing";

pub struct Vm {
    /// In bytes.
    pub memory: u64,
    /// The bytes that enclaves may keep before the host takes pages back, sealed.
    pub allowance: Option<u64>,
    pub kvm: bool,
    /// Runs it in the simulator of SEV-SNP, under this host.
    pub simulated: Option<Conduct>,
    pub insecure_no_colours: bool,
    pub witness: Option<Witness>,
}

/// A plugin that watches the VM, and marks its exits.
pub struct Witness {
    /// QEMU finds each at [`Witness::path`].
    pub files: Vec<File>,
    /// More of QEMU's command line.
    pub arguments: Vec<String>,
}

impl Witness {
    pub fn descriptor(index: usize) -> usize {
        FIRST_GIVEN as usize + 1 + index
    }

    pub fn path(index: usize) -> String {
        format!("/proc/self/fd/{}", Self::descriptor(index))
    }
}

impl Default for Vm {
    fn default() -> Self {
        Self {
            memory: 4 << 30,
            allowance: None,
            kvm: false,
            simulated: None,
            insecure_no_colours: false,
            witness: None,
        }
    }
}

impl Vm {
    /// What the first proxy is told, and the files that must stay open for it.
    pub(crate) fn prepare(
        self,
        most_cores: Option<usize>,
        quiet: bool,
    ) -> io::Result<(Start, Vec<File>)> {
        let invalid = |why: String| Err(io::Error::new(io::ErrorKind::InvalidInput, why));
        if !(MEMORY.start..=MEMORY.end).contains(&self.memory) {
            let (least, most) = (MEMORY.start >> 20, MEMORY.end >> 30);
            return invalid(format!("memory must be from {least}MiB to {most}GiB"));
        }
        if self.allowance == Some(0) {
            return invalid("balloon must be more than 0".into());
        }
        let is_simulated = self.simulated.is_some();
        if is_simulated && (self.kvm || self.witness.is_some()) {
            return invalid(
                "the simulator of SEV-SNP runs neither on KVM nor under the witness".into(),
            );
        }
        if is_simulated && self.memory > simulation::MEMORY {
            let most = simulation::MEMORY >> 20;
            return invalid(format!(
                "the simulator of SEV-SNP has at most {most}MiB of memory"
            ));
        }
        let memory = self.memory >> 20 << 20;
        let cpus = self.cpus(most_cores);
        let mut arguments = self.arguments(memory, cpus);
        let qemu = find_qemu()?;
        let mut files = match self.simulated {
            Some(host) => vec![memory_file(SIMULATOR)?, own::launch(cpus).file(host)?],
            None => vec![memory_file(KERNEL)?],
        };
        let has_sensor = self.witness.is_some() || is_simulated;
        let notice = match is_simulated {
            true => Some(SIMULATED),
            false => (!quiet && !has_sensor).then_some(NOTICE),
        };
        if let Some(witness) = self.witness {
            files.extend(witness.files);
            arguments.extend(witness.arguments);
        }
        let start = Start::Boot(vm::Vm {
            qemu: qemu.into_os_string().into_vec(),
            arguments,
            files: files.iter().map(File::as_raw_fd).collect(),
            notice: notice.map(String::from),
            memory,
            allowance: self.allowance.unwrap_or(0),
            cpus: cpus as u32,
            has_sensor,
            insecure_no_colours: self.insecure_no_colours,
        });
        Ok((start, files))
    }

    /// The witness follows one CPU.
    fn cpus(&self, most_cores: Option<usize>) -> usize {
        let native = thread::available_parallelism().map_or(1, usize::from);
        let most = self.witness.as_ref().map_or(most_cores, |_| Some(1));
        let room = self.simulated.map_or(MOST_CPUS, |_| simulation::MOST_CPUS);
        native.min(most.unwrap_or(native)).min(room)
    }

    fn arguments(&self, memory: u64, cpus: usize) -> Vec<String> {
        let accelerator = if self.kvm { "kvm" } else { "tcg,thread=multi" };
        let size = region::SIZE;
        let (cpu, memory, more) = match self.simulated {
            // The relay passes on the first line of QEMU's errors.
            Some(_) => {
                let launch = format!("/proc/self/fd/{}", FIRST_GIVEN + 1);
                (
                    qemu::cpu(),
                    qemu::MEMORY,
                    qemu::devices(&launch, "/proc/self/fd/2"),
                )
            }
            None if self.kvm => ("max".into(), memory, String::new()),
            None => (emulator::CPU.into(), memory, String::new()),
        };
        // With room for only one CPU, TCG drops the guest's locks and fences, which the Highway needs.
        let room = cpus.max(2);
        let line = format!(
            "-nodefaults -no-user-config -no-reboot -display none
             -machine microvm,pcie=on,rtc=off,pic=off,pit=off,ioapic2=off,dump-guest-core=off,mem-merge=off
             -accel {accelerator} -cpu {cpu} -smp {cpus},maxcpus={room} -m {memory}B
             -bios qboot.rom -kernel /proc/self/fd/{FIRST_GIVEN}
             -object memory-backend-file,id=region,share=on,size={size},mem-path=/proc/self/fd/{REGION}
             -device ivshmem-plain,memdev=region,addr={REGION_SLOT}
             -chardev socket,id=doorbell,fd={DOORBELL} -serial chardev:doorbell
             -chardev socket,id=relay,fd={RELAY} -device isa-debugcon,chardev=relay,iobase={RELAY_PORT}
             {more}"
        );
        line.split_whitespace().map(String::from).collect()
    }
}
