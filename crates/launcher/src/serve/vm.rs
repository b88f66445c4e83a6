//! The monitor on the `kernel` platform. It is a task in a VM, whose first proxy is this process's
//! child. This process holds nothing of the tenants'.

use std::{
    fs::File,
    io::{self, Read},
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::{ffi::OsStringExt, process::CommandExt},
    },
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use trust::{
    measurement,
    monitor::{Limits, Setup},
};

use super::{STOPS, StateFolder, checked, fitted, prepare_child, signal_file, take_signals};
use crate::{KERNEL, Launcher, vm::Vm};

pub struct VmServer {
    proxy: Child,
    channel_key: [u8; 32],
    signals: File,
    _state: StateFolder,
}

impl VmServer {
    /// It takes over the signals of this process, which must have one thread.
    pub fn new(
        listener: OwnedFd,
        vm: Vm,
        limits: Limits,
        cache_dir: Option<PathBuf>,
        state: StateFolder,
    ) -> io::Result<Self> {
        let setup = Setup {
            runtime: measurement::of_runtime(KERNEL),
            limits: fitted(limits),
            store: state.path().to_owned().into_os_string().into_vec(),
            cache_dir: cache_dir.map(|folder| folder.into_os_string().into_vec()),
        };
        let (launcher, signals) = (Launcher::of_monitor(vm, &setup)?, signal_file()?);
        let mut command = Command::new("pageblind");
        command
            .stdin(listener)
            .stdout(Stdio::piped())
            .process_group(0);
        // SAFETY: these are system calls alone, and the command's own program is never reached.
        unsafe {
            command.pre_exec(move || {
                prepare_child();
                Err(launcher.exec())
            })
        };
        let (mut proxy, mut channel_key) = (command.spawn()?, [0; 32]);
        match proxy
            .stdout
            .take()
            .map(|mut pipe| pipe.read_exact(&mut channel_key))
        {
            Some(Ok(())) => Ok(Self {
                proxy,
                channel_key,
                signals,
                _state: state,
            }),
            _ => Err(io::Error::other(format!(
                "the VM did not start ({})",
                proxy.wait()?
            ))),
        }
    }

    pub fn channel_key(&self) -> [u8; 32] {
        self.channel_key
    }

    /// Whether Linux can keep an enclave's proxy from signalling and tracing other processes.
    pub fn can_confine() -> bool {
        const SCOPES_SIGNALS: i64 = 6;
        // SAFETY: with this flag it only gives Landlock's version.
        unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0, 0, 1) >= SCOPES_SIGNALS }
    }

    /// Waits until a signal asks it to stop, or the VM ends.
    pub fn run(mut self) -> io::Result<()> {
        let mut is_stopping = false;
        loop {
            let (fd, events) = (self.signals.as_raw_fd(), libc::POLLIN);
            // SAFETY: it reads and writes one entry.
            unsafe {
                libc::poll(
                    &mut libc::pollfd {
                        fd,
                        events,
                        revents: 0,
                    },
                    1,
                    -1,
                )
            };
            if take_signals(&mut self.signals)
                .iter()
                .any(|signal| STOPS.contains(signal))
            {
                // The monitor stores what it has and ends. A second signal does not wait for that.
                let signal = match std::mem::replace(&mut is_stopping, true) {
                    false => libc::SIGTERM,
                    true => libc::SIGKILL,
                };
                // SAFETY: it takes no pointer. The proxy is not reaped yet, so the id is its own.
                checked(unsafe { libc::kill(self.proxy.id() as i32, signal) })?;
            }
            // The relay then ends the VM and all other proxies.
            match self.proxy.try_wait()? {
                Some(status) if is_stopping && status.success() => return Ok(()),
                Some(status) => {
                    return Err(io::Error::other(format!("the VM has ended ({status})")));
                }
                None => {}
            }
        }
    }
}
