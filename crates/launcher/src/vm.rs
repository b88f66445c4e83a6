//! The virtual machine of the `kernel` platform, as QEMU's command line.

use std::{
    arch::x86_64::__cpuid_count,
    fs::File,
    io,
    os::{fd::AsRawFd, unix::ffi::OsStringExt},
    path::Path,
    thread,
};

use abi::vm::{
    self, Start,
    descriptor::{DOORBELL, FIRST_GIVEN, REGION, RELAY},
    machine::{HOLE, MEMORY, MOST_CPUS, REGION_SLOT, RELAY_PORT},
    region,
    vmpl::{DEVICE, MOST_SHIFTS},
};
use snp::cpuid::ENCRYPTION;

pub use crate::emulator::find_qemu;
use crate::{
    emulator,
    images::{KERNEL, SIMULATOR, memory_file},
    simulation::{self, Conduct, own, qemu},
};

const NOTICE: &str = "under QEMU the host can read this VM's memory, and there is no exit sensor";
const SIMULATED: &str = "under QEMU, SEV-SNP is simulated and protects nothing";
const UNTESTED: &str =
    "--accel snp is untested, and needs an SEV-SNP host and QEMU 10.1 or later, built with IGVM";

const MACHINE: &str = "pic=off,pit=off,dump-guest-core=off,mem-merge=off";
const TCG: &str = "tcg,thread=multi";

/// How QEMU runs the VM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accelerator {
    Tcg,
    Kvm,
    /// In the simulator of SEV-SNP, under this host.
    Simulated(Conduct, own::Features),
    Snp(own::Features),
    /// No QEMU: the kernel has VMPL0 of this very VM.
    Monitor,
}

pub struct Vm {
    /// In bytes.
    pub memory: u64,
    /// The bytes that enclaves may keep before the host takes pages back, sealed.
    pub allowance: Option<u64>,
    pub accelerator: Accelerator,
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
            accelerator: Accelerator::Tcg,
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
        if self.witness.is_some() && self.accelerator != Accelerator::Tcg {
            return invalid("the witness needs QEMU's plain emulator".into());
        }
        if self.is_simulated() && self.memory > simulation::MEMORY {
            let most = simulation::MEMORY >> 20;
            return invalid(format!(
                "the simulator of SEV-SNP has at most {most}MiB of memory"
            ));
        }
        let memory = self.memory >> 20 << 20;
        let cpus = self.cpus(most_cores);
        let (qemu, mut arguments) = match self.accelerator {
            Accelerator::Monitor => (None, Vec::new()),
            _ => (Some(find_qemu()?), self.arguments(memory, cpus)),
        };
        let has_sensor = self.witness.is_some() || self.is_simulated();
        let (mut files, notice) = match self.accelerator {
            Accelerator::Simulated(host, features) => {
                let launch = own::launch(cpus, features).file(host)?;
                (vec![memory_file(SIMULATOR)?, launch], Some(SIMULATED))
            }
            Accelerator::Snp(features) => {
                let launch = own::launch(cpus, features).to_igvm()?;
                (vec![memory_file(&launch)?], Some(UNTESTED))
            }
            Accelerator::Monitor => (vec![open_monitor()?], None),
            Accelerator::Tcg | Accelerator::Kvm => {
                let notice = (!quiet && !has_sensor).then_some(NOTICE);
                (vec![memory_file(KERNEL)?], notice)
            }
        };
        if let Some(witness) = self.witness {
            files.extend(witness.files);
            arguments.extend(witness.arguments);
        }
        let start = Start::Boot(vm::Vm {
            qemu: qemu.map(|path| path.into_os_string().into_vec()),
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
        let room = match self.is_simulated() {
            true => simulation::MOST_CPUS,
            false => MOST_CPUS,
        };
        native.min(most.unwrap_or(native)).min(room)
    }

    fn is_simulated(&self) -> bool {
        matches!(self.accelerator, Accelerator::Simulated(..))
    }

    fn arguments(&self, memory: u64, cpus: usize) -> Vec<String> {
        let given = |index: i32| format!("/proc/self/fd/{}", FIRST_GIVEN + index);
        let microvm = |accelerator: &str, cpu: &str, memory: u64| {
            format!(
                "-machine microvm,pcie=on,rtc=off,ioapic2=off,{MACHINE} -accel {accelerator}
                 -cpu {cpu} -m {memory}B -bios qboot.rom -kernel {}",
                given(0)
            )
        };
        let machine = match self.accelerator {
            Accelerator::Tcg => microvm(TCG, emulator::CPU, memory),
            Accelerator::Kvm => microvm("kvm", "max", memory),
            // The relay passes on the first line of QEMU's errors.
            Accelerator::Simulated(..) => {
                let devices = qemu::devices(&given(1), "/proc/self/fd/2");
                format!("{} {devices}", microvm(TCG, &qemu::cpu(), qemu::MEMORY))
            }
            Accelerator::Snp(_) => confidential_machine(memory, &given(0)),
            Accelerator::Monitor => unreachable!("it has no QEMU"),
        };
        let cpus = cpus + usize::from(self.is_simulated()) * qemu::SPARE_CPUS;
        // With room for only one CPU, TCG drops the guest's locks and fences, which the Highway needs.
        let (room, size) = (cpus.max(2), region::SIZE);
        let line = format!(
            "-nodefaults -no-user-config -no-reboot -display none {machine} -smp {cpus},maxcpus={room}
             -object memory-backend-file,id=region,share=on,size={size},mem-path=/proc/self/fd/{REGION}
             -device ivshmem-plain,memdev=region,addr={REGION_SLOT}
             -chardev socket,id=doorbell,fd={DOORBELL} -serial chardev:doorbell
             -chardev socket,id=relay,fd={RELAY} -device isa-debugcon,chardev=relay,iobase={RELAY_PORT}"
        );
        line.split_whitespace().map(String::from).collect()
    }
}

/// Whether this Linux runs below the kernel, and has the module for it.
pub fn has_monitor() -> bool {
    Path::new(DEVICE).exists()
}

fn open_monitor() -> io::Result<File> {
    File::open(DEVICE).map_err(|error| {
        let why = match error.kind() {
            io::ErrorKind::NotFound => {
                "it takes Linux below pageblind's monitor, with the module pageblind".into()
            }
            io::ErrorKind::ResourceBusy => {
                format!("the monitor has {MOST_SHIFTS} runs and serves already")
            }
            _ => error.to_string(),
        };
        io::Error::other(format!("{DEVICE}: {why}"))
    })
}

/// QEMU 10.1 launches IGVM files on `pc` and `q35` alone, and only `pc` can have the kernel's hole.
/// The file has the policy and the features, and takes the place of any firmware.
fn confidential_machine(memory: u64, igvm: &str) -> String {
    // SAFETY: every x86-64 CPU has `cpuid`. Newer compilers know that.
    #[allow(unused_unsafe)]
    let c_bit = unsafe { __cpuid_count(ENCRYPTION, 0) }.ebx % 64;
    format!(
        "-machine pc,max-ram-below-4g={},smm=off,vmport=off,{MACHINE},confidential-guest-support=snp,igvm-cfg=launch
         -accel kvm -cpu EPYC-v4 -m {memory}B
         -object sev-snp-guest,id=snp,cbitpos={c_bit},reduced-phys-bits=1
         -object igvm-cfg,id=launch,file={igvm}",
        HOLE.start
    )
}
