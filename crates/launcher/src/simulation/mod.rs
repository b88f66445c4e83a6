//! Linux and one program in the simulator of SEV-SNP, and the launch of our [`own`] kernel.
//!
//! The guest's first process is `pageblind` itself, in [`init`]. It gets the program over the
//! `channel`, so that the launch measurement is the same for every program.

mod acpi;
mod channel;
mod igvm;
mod init;
mod initramfs;
mod kernel;
mod launch;
mod linux;
pub mod own;
pub(crate) mod qemu;
#[cfg(test)]
mod rings;

use std::{
    env,
    ffi::OsString,
    fs::File,
    io::{self, Read, Write},
    os::unix::{ffi::OsStringExt, net::UnixStream},
    path::Path,
    thread,
};

pub use init::init;
pub use kernel::Kernel;
pub use launch::Launch;
pub use linux::{COMMAND_LINE, Top};
pub use simulator::{
    conduct::Conduct,
    launch::{Kind, Measurement},
    layout::{MEMORY, MOST_CPUS, SWITCHES_MSR},
};
pub use snp::handover::ModuleKey;

use crate::images::memory_file;
use channel::{Job, Reply, Request};
use initramfs::LIBRARIES;
use qemu::Qemu;

const LARGEST_INITRAMFS: u64 = 512 << 20;

pub enum Initramfs<'a> {
    /// One that runs what the host sends. It has this `pageblind`, which must need the same libraries
    /// as this process.
    ForJobs(&'a Path),
    File(&'a Path),
}

pub struct Simulation {
    kernel: Kernel,
    initramfs: Vec<u8>,
    command_line: String,
    pub launch: Launch,
}

impl Simulation {
    pub fn new(
        kernel: Kernel,
        initramfs: Initramfs,
        command_line: &str,
        cpus: usize,
        top: Top,
    ) -> io::Result<Self> {
        if top != Top::Linux {
            kernel.check_for_monitor()?;
        }
        let (initramfs, command_line) = match initramfs {
            Initramfs::File(path) => (read_below(path, LARGEST_INITRAMFS)?, command_line.into()),
            Initramfs::ForJobs(init) => (
                initramfs::pack(init, &kernel.modules(top)?)?,
                format!("{command_line} LD_LIBRARY_PATH={LIBRARIES} -- simulate --as-init"),
            ),
        };
        let launch = linux::launch(&kernel, &initramfs, &command_line, cpus, top)?;
        Ok(Self {
            kernel,
            initramfs,
            command_line,
            launch,
        })
    }

    pub fn run(self, command: Vec<OsString>) -> io::Result<u8> {
        self.launch.run(Conduct::Honest, command)
    }

    /// The same boot of plain Linux, to compare with.
    pub fn run_without_simulator(self, command: Vec<OsString>) -> io::Result<u8> {
        let mut qemu = Qemu::new(self.launch.cpus)?;
        let kernel = qemu.give(memory_file(&self.kernel.image)?);
        let initramfs = qemu.give(memory_file(&self.initramfs)?);
        qemu.add(["-kernel", &kernel, "-initrd", &initramfs]);
        let command_line = format!("tsc_early_khz={} {}", linux::tsc_khz(), self.command_line);
        qemu.add(["-smp", &self.launch.cpus.to_string()]);
        qemu.add(["-append", &command_line]);
        converse(qemu, command)
    }
}

impl Launch {
    /// Runs it with this process's folder, environment and standard streams, and gives its status.
    /// That takes the initramfs [for jobs](Initramfs::ForJobs).
    pub fn run(self, host: Conduct, command: Vec<OsString>) -> io::Result<u8> {
        converse(self.into_qemu(host)?, command)
    }

    /// Prints Linux's console until that powers off. It has none of this machine's files.
    pub fn watch(self, host: Conduct) -> io::Result<()> {
        (self.into_qemu(host)?.start()?).follow(|bytes| pass(io::stdout(), bytes))
    }

    fn into_qemu(mut self, host: Conduct) -> io::Result<Qemu> {
        self.set_rate(linux::tsc_khz());
        Qemu::simulating(&self, host)
    }
}

fn read_below(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let why = match File::open(path).and_then(|file| file.take(limit).read_to_end(&mut bytes)) {
        Ok(length) if (length as u64) < limit => return Ok(bytes),
        Ok(_) => format!("it must be smaller than {} MiB", limit >> 20),
        Err(error) => error.to_string(),
    };
    Err(io::Error::other(format!("{path:?}: {why}")))
}

fn converse(mut qemu: Qemu, command: Vec<OsString>) -> io::Result<u8> {
    let job = Job {
        command: command.into_iter().map(OsString::into_vec).collect(),
        environment: Vec::from_iter(
            env::vars_os().map(|(name, value)| [name, value].map(OsString::into_vec)),
        ),
        folder: env::current_dir()?.into_os_string().into_vec(),
    };
    let (mut ours, theirs) = UnixStream::pair()?;
    qemu.connect(theirs);
    let running = qemu.start()?;
    let mut job = Some(job);
    while let Ok(reply) = channel::receive(&mut ours) {
        match reply {
            Reply::Ready => {
                let (channel, job) = (ours.try_clone()?, job.take());
                thread::spawn(move || job.map(|job| feed(channel, job)));
            }
            Reply::Output(bytes) => pass(io::stdout(), &bytes)?,
            Reply::Errors(bytes) => pass(io::stderr(), &bytes)?,
            Reply::Status(status) => return Ok(status),
        }
    }
    Err(io::Error::other(running.last_words()?))
}

fn feed(mut channel: UnixStream, job: Job) -> io::Result<()> {
    channel::send(&mut channel, &job)?;
    // Input that cannot be read has ended.
    _ = channel::pump(io::stdin(), |bytes| {
        channel::send(&mut channel, &Request::Input(bytes))
    });
    channel::send(&mut channel, &Request::EndOfInput)
}

fn pass(mut stream: impl Write, bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes).and_then(|()| stream.flush())
}
