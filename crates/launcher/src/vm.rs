//! The virtual machine of the `kernel` platform, as QEMU's command line.

use std::{
    env,
    fs::File,
    io,
    os::{
        fd::AsRawFd,
        unix::{ffi::OsStringExt, fs::PermissionsExt},
    },
    path::{self, PathBuf},
    thread,
};

use abi::vm::{
    self, Start,
    descriptor::{DOORBELL, FIRST_GIVEN, REGION, RELAY},
    machine::{MEMORY, MOST_CPUS, REGION_SLOT, RELAY_PORT},
    region,
};

use crate::images::{KERNEL, memory_file};

const QEMU: &str = "qemu-system-x86_64";
const NOTICE: &str = "under QEMU the host can read this VM's memory, and there is no exit sensor";

pub struct Vm {
    /// In bytes.
    pub memory: u64,
    /// The bytes that enclaves may keep before the host takes pages back, sealed.
    pub allowance: Option<u64>,
    pub kvm: bool,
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
            insecure_no_colours: false,
            witness: None,
        }
    }
}

/// The first in this process's `PATH`, or in `/usr/bin` if it has none.
pub fn find_qemu() -> io::Result<PathBuf> {
    let folders = env::var_os("PATH").unwrap_or_else(|| "/usr/bin".into());
    let is_program = |path: &PathBuf| {
        path.metadata()
            .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    let mut paths = env::split_paths(&folders).map(|folder| folder.join(QEMU));
    let missing = || {
        let advice = "install it with: sudo apt-get install qemu-system-x86";
        io::Error::new(
            io::ErrorKind::NotFound,
            format!("the kernel platform needs {QEMU}; {advice}"),
        )
    };
    path::absolute(paths.find(is_program).ok_or_else(missing)?)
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
        let memory = self.memory >> 20 << 20;
        let cpus = self.cpus(most_cores);
        let mut arguments = self.arguments(memory, cpus);
        let (qemu, mut files) = (find_qemu()?, vec![memory_file(KERNEL)?]);
        let has_sensor = self.witness.is_some();
        if let Some(witness) = self.witness {
            files.extend(witness.files);
            arguments.extend(witness.arguments);
        }
        let start = Start::Boot(vm::Vm {
            qemu: qemu.into_os_string().into_vec(),
            arguments,
            files: files.iter().map(File::as_raw_fd).collect(),
            notice: (!quiet && !has_sensor).then(|| NOTICE.into()),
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
        native.min(most.unwrap_or(native)).min(MOST_CPUS)
    }

    fn arguments(&self, memory: u64, cpus: usize) -> Vec<String> {
        let accelerator = if self.kvm { "kvm" } else { "tcg,thread=multi" };
        let size = region::SIZE;
        // With room for only one CPU, TCG drops the guest's locks and fences, which the Highway needs.
        let room = cpus.max(2);
        let line = format!(
            "-nodefaults -no-user-config -no-reboot -display none
             -machine microvm,pcie=on,rtc=off,pic=off,pit=off,ioapic2=off,dump-guest-core=off,mem-merge=off
             -accel {accelerator} -cpu max -smp {cpus},maxcpus={room} -m {memory}B
             -bios qboot.rom -kernel /proc/self/fd/{FIRST_GIVEN}
             -object memory-backend-file,id=region,share=on,size={size},mem-path=/proc/self/fd/{REGION}
             -device ivshmem-plain,memdev=region,addr={REGION_SLOT}
             -chardev socket,id=doorbell,fd={DOORBELL} -serial chardev:doorbell
             -chardev socket,id=relay,fd={RELAY} -device isa-debugcon,chardev=relay,iobase={RELAY_PORT}"
        );
        line.split_whitespace().map(String::from).collect()
    }
}
