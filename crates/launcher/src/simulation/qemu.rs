//! QEMU under the simulator. It has no network, and does not outlive its launcher.

use std::{
    fs::File,
    io::{self, Read, Seek},
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    process::{self, Child, Command, Stdio},
    thread,
    time::Duration,
};

use simulator::{
    conduct::Conduct,
    layout::{LAUNCH, MOST_CPUS, STOP_PORT},
};

use super::launch::Launch;
use crate::{
    emulator::{CPU, find_qemu},
    images::{SIMULATOR, memory_file},
};

/// The simulator runs no guest on QEMU's first.
pub const SPARE_CPUS: usize = 1;
/// By which the guest mounts this machine's files.
pub const TAG: &str = "host";
/// Of the console, when the guest has failed.
const LAST_LINES: usize = 40;

pub const MEMORY: u64 = LAUNCH.end;

/// The C-bit must be among the bits of an address.
pub fn cpu() -> String {
    format!("{CPU},phys-bits=48,la57=off")
}

/// What QEMU needs besides the simulator as its kernel, given the paths of the launch and of the
/// file that is to say why the simulator stops.
pub fn devices(launch: &str, stop: &str) -> String {
    format!(
        "-device loader,force-raw=on,file={launch},addr={}
         -chardev file,id=stop,path={stop},append=on -device isa-debugcon,chardev=stop,iobase={STOP_PORT}",
        LAUNCH.start
    )
}

pub struct Qemu {
    command: Command,
    files: Vec<OwnedFd>,
    /// What the simulator, the guest's console and QEMU itself have said.
    logs: [File; 3],
}

impl Qemu {
    pub(super) fn new(cpus: usize) -> io::Result<Self> {
        if !(1..=MOST_CPUS).contains(&cpus) {
            return Err(io::Error::other(format!(
                "the simulator has 1 to {MOST_CPUS} CPUs"
            )));
        }
        let mut qemu = Self {
            command: Command::new(find_qemu()?),
            files: Vec::new(),
            logs: [
                tempfile::tempfile()?,
                tempfile::tempfile()?,
                tempfile::tempfile()?,
            ],
        };
        let console = qemu.give(qemu.logs[1].try_clone()?);
        let cpu = cpu();
        // Unless the absent PIT's port gives zero, Linux reads it 100,000 times.
        let line = format!(
            "-nodefaults -no-user-config -no-reboot -display none -nic none -bios qboot.rom
             -machine microvm,pic=off,pit=off,rtc=on,ioapic2=off,dump-guest-core=off,mem-merge=off
             -accel tcg,thread=multi -cpu {cpu} -m {MEMORY}B
             -global virtio-mmio.force-legacy=off -serial file:{console}
             -chardev null,id=none -device isa-debugcon,chardev=none,iobase=0x42,readback=0"
        );
        qemu.add(line.split_whitespace());
        Ok(qemu)
    }

    pub fn simulating(launch: &Launch, host: Conduct) -> io::Result<Self> {
        let mut qemu = Self::new(launch.cpus)?;
        qemu.add(["-smp", &(launch.cpus + SPARE_CPUS).to_string()]);
        let image = qemu.give(memory_file(SIMULATOR)?);
        let launch = qemu.give(launch.file(host)?);
        let stop = qemu.give(qemu.logs[0].try_clone()?);
        qemu.add(["-kernel", &image]);
        qemu.add(devices(&launch, &stop).split_whitespace());
        Ok(qemu)
    }

    /// Gives the guest a port to `channel`, and this machine's files to read.
    pub(super) fn connect(&mut self, channel: UnixStream) {
        let line = format!(
            "-chardev socket,id=channel,fd={} -device virtio-serial-device,max_ports=2,iommu_platform=on
             -device virtserialport,chardev=channel
             -fsdev local,id=files,path=/,readonly=on,security_model=none,multidevs=remap
             -device virtio-9p-device,fsdev=files,mount_tag={TAG},iommu_platform=on",
            channel.as_raw_fd()
        );
        self.add(line.split_whitespace());
        self.files.push(channel.into());
    }

    pub(super) fn add<'a>(&mut self, arguments: impl IntoIterator<Item = &'a str>) {
        self.command.args(arguments);
    }

    /// Gives the path at which QEMU finds it.
    pub(super) fn give(&mut self, file: File) -> String {
        let path = format!("/proc/self/fd/{}", file.as_raw_fd());
        self.files.push(file.into());
        path
    }

    /// It ends with the calling thread, at the latest.
    pub fn start(mut self) -> io::Result<Running> {
        let (parent, given) = (
            process::id(),
            Vec::from_iter(self.files.iter().map(AsRawFd::as_raw_fd)),
        );
        // SAFETY: these calls take no pointer, and are safe after a fork.
        unsafe {
            self.command.pre_exec(move || {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                given
                    .iter()
                    .for_each(|&file| _ = libc::fcntl(file, libc::F_SETFD, 0));
                match libc::getppid() as u32 == parent {
                    true => Ok(()),
                    false => Err(io::ErrorKind::Interrupted.into()),
                }
            })
        };
        let command = self.command.stdin(Stdio::null()).stdout(Stdio::null());
        let child = command.stderr(self.logs[2].try_clone()?).spawn()?;
        Ok(Running {
            child,
            logs: self.logs,
        })
    }
}

pub struct Running {
    child: Child,
    logs: [File; 3],
}

impl Running {
    /// Hands on the console as it grows. It fails unless the guest powers off.
    pub(super) fn follow(
        mut self,
        mut take: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        loop {
            let (status, mut bytes) = (self.child.try_wait()?, Vec::new());
            self.logs[1].read_to_end(&mut bytes)?;
            take(&bytes)?;
            match status {
                None => thread::sleep(Duration::from_millis(50)),
                Some(status) if status.success() && self.logs[0].metadata()?.len() == 0 => {
                    return Ok(());
                }
                Some(_) => {
                    // It has been shown.
                    self.logs[1].set_len(0)?;
                    return Err(io::Error::other(self.last_words()?));
                }
            }
        }
    }

    /// Waits for the end, and says what led to it.
    pub fn last_words(mut self) -> io::Result<String> {
        let status = self.child.wait()?;
        let [stop, console, errors] = self.logs.each_mut().map(|file| {
            let mut bytes = Vec::new();
            _ = file.rewind().and_then(|()| file.read_to_end(&mut bytes));
            let is_odd = |letter: char| letter.is_control() && letter != '\n';
            String::from_utf8_lossy(&bytes).trim().replace(is_odd, "")
        });
        let mut words = match (&*stop, &*errors) {
            ("", "") => format!("QEMU ended with {status}"),
            ("", errors) => format!("QEMU ended with {status}: {errors}"),
            (stop, _) => stop.into(),
        };
        let lines = Vec::from_iter(console.lines());
        for line in &lines[lines.len().saturating_sub(LAST_LINES)..] {
            words += &format!("\n  {line}");
        }
        Ok(words)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
