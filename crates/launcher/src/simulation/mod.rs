//! Linux and one program in the simulator of SEV-SNP, and the launch of our [`own`] kernel.
//!
//! The guest's first process is `pageblind` itself, in [`init`]. It gets the program over the
//! `channel`, so that the launch measurement is the same for every program.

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
    io::{self, Write},
    os::unix::{ffi::OsStringExt, net::UnixStream},
    path::Path,
    thread,
};

pub use init::init;
pub use kernel::Kernel;
pub use launch::Launch;
pub use linux::Top;
pub use simulator::{
    conduct::Conduct,
    launch::{Kind, Measurement},
    layout::{MEMORY, MOST_CPUS, SWITCHES_MSR},
};

use crate::images::memory_file;
use channel::{Job, Reply, Request};
use qemu::Qemu;

pub struct Simulation {
    kernel: Kernel,
    initramfs: Vec<u8>,
    command_line: String,
    launch: Launch,
    pub host: Conduct,
}

impl Simulation {
    /// `init` is a `pageblind` that needs the same libraries as this process.
    pub fn new(mut kernel: Kernel, init: &Path, cpus: usize, top: Top) -> io::Result<Self> {
        if top != Top::Linux {
            kernel.fit_for_monitor()?;
        }
        let initramfs = initramfs::pack(init, &kernel.modules)?;
        let command_line = linux::command_line();
        let launch = linux::launch(&kernel, &initramfs, &command_line, cpus, top)?;
        Ok(Self {
            kernel,
            initramfs,
            command_line,
            launch,
            host: Conduct::Honest,
        })
    }

    pub fn measurement(&self) -> Measurement {
        self.launch.measurement()
    }

    /// Runs it with this process's folder, environment and standard streams, and gives its status.
    pub fn run(self, command: Vec<OsString>) -> io::Result<u8> {
        let qemu = Qemu::simulating(&self.launch, self.host)?;
        drop(self);
        converse(qemu, command)
    }

    /// The same boot of plain Linux, to compare with.
    pub fn run_without_simulator(self, command: Vec<OsString>) -> io::Result<u8> {
        let mut qemu = Qemu::new(self.launch.cpus)?;
        let kernel = qemu.give(memory_file(&self.kernel.image)?);
        let initramfs = qemu.give(memory_file(&self.initramfs)?);
        qemu.add(["-kernel", &kernel, "-initrd", &initramfs]);
        qemu.add(["-append", &self.command_line]);
        converse(qemu, command)
    }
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
