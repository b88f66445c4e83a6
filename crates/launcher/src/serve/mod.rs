//! Running a monitor. On `process` it is this process, with each enclave as its child.

mod children;
mod lane;
mod segment;
mod sockets;
mod state;
mod vm;

use std::{
    fs::File,
    io::{self, Read, Write},
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
    path::PathBuf,
    time::SystemTime,
};

use abi::{calls::Errno, link::shared::BELL};
use children::Children;
pub use lane::Lane;
use sockets::Sockets;
pub use state::StateFolder;
use trust::{
    measurement,
    monitor::{Attester, Limits, Monitor},
};
pub use vm::VmServer;

/// While enclaves run, their messages are taken at least this often, in milliseconds.
const LOOK_EVERY: i32 = 10;
/// The descriptors that are not for connections.
const OWN_DESCRIPTORS: u64 = 32;
const STOPS: [i32; 3] = [libc::SIGTERM, libc::SIGINT, libc::SIGHUP];

pub struct Server {
    monitor: Monitor,
    sockets: Sockets,
    children: Children,
    signals: File,
    /// Why the disk does not have all.
    failure: Option<Errno>,
}

impl Server {
    /// It takes over the signals and the children of this process, which must have one thread.
    pub fn new(
        listener: OwnedFd,
        attester: Attester,
        limits: Limits,
        cache_dir: Option<PathBuf>,
        state: StateFolder,
    ) -> io::Result<Self> {
        crate::machine::check()?;
        // SAFETY: none takes a pointer. No core file, and no debugger of this user, gets the keys.
        unsafe {
            libc::prctl(libc::PR_SET_DUMPABLE, 0);
            libc::signal(libc::SIGPIPE, libc::SIG_IGN);
        }
        let runtime = measurement::of_runtime(crate::RUNTIME);
        let monitor = Monitor::new(
            random()?,
            runtime,
            attester,
            fitted(limits),
            Box::new(state),
        );
        Ok(Self {
            monitor: monitor.map_err(error_of)?,
            failure: None,
            sockets: Sockets::new(listener)?,
            children: Children::new(cache_dir),
            signals: signal_file()?,
        })
    }

    pub fn channel_key(&self) -> [u8; 32] {
        self.monitor.channel_key()
    }

    /// Serves until a signal asks it to stop. Its enclaves end with it.
    pub fn run(mut self) -> io::Result<()> {
        loop {
            let timeout = if self.children.is_empty() && self.failure.is_none() {
                -1
            } else {
                LOOK_EVERY
            };
            let signalled = self
                .sockets
                .wait(&self.monitor, self.signals.as_raw_fd(), timeout)?;
            let signals = if signalled {
                take_signals(&mut self.signals)
            } else {
                Vec::new()
            };
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            self.monitor.set_time(now.as_micros() as u64);
            if signals.iter().any(|signal| STOPS.contains(signal)) {
                self.children.stop(&mut self.monitor);
                return self.monitor.save().map_err(|errno| {
                    io::Error::other(format!("not all logs are stored: {}", error_of(errno)))
                });
            }
            // Logs are brought up to date before they are fetched.
            self.children.collect(&mut self.monitor);
            if signals.contains(&libc::SIGCHLD) {
                self.children.reap(&mut self.monitor);
            }
            self.sockets.receive(&mut self.monitor);
            self.children.obey(&mut self.monitor);
            self.save();
            self.children.allow(&self.monitor);
            self.sockets.send(&mut self.monitor);
            self.children.tidy();
        }
    }

    fn save(&mut self) {
        let failure = self.monitor.save().err();
        if let (None, Some(errno)) = (std::mem::replace(&mut self.failure, failure), failure) {
            let error = error_of(errno);
            _ = writeln!(
                io::stderr(),
                "pageblind: enclaves wait until their logs can be stored: {error}"
            );
        }
    }
}

/// With no more connections than there are descriptors for.
fn fitted(limits: Limits) -> Limits {
    let mut limit = libc::rlimit {
        rlim_cur: libc::RLIM_INFINITY,
        rlim_max: 0,
    };
    // SAFETY: it writes `limit`.
    unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) };
    let most = limit.rlim_cur.saturating_sub(OWN_DESCRIPTORS).max(1);
    Limits {
        connections: limits.connections.min(most as usize),
        ..limits
    }
}

fn error_of(errno: Errno) -> io::Error {
    io::Error::from_raw_os_error(errno.into_raw())
}

fn take_signals(file: &mut File) -> Vec<i32> {
    let mut infos = [[0; size_of::<libc::signalfd_siginfo>()]; 8];
    let length = file.read(infos.as_flattened_mut()).unwrap_or(0);
    let infos = &infos[..length / infos[0].len()];
    infos.iter().map(|info| info[0].into()).collect()
}

/// Between `fork` and `execve`: the child keeps nothing of this process's, and ends with it.
fn prepare_child() {
    // SAFETY: zeros are an empty set of signals, and the other calls take no pointer.
    unsafe {
        libc::sigprocmask(libc::SIG_SETMASK, &std::mem::zeroed(), std::ptr::null_mut());
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
        libc::syscall(
            libc::SYS_close_range,
            3,
            u32::MAX,
            libc::CLOSE_RANGE_CLOEXEC,
        );
    }
}

/// Blocks the signals that the monitor acts on, and gives a file that tells of them.
fn signal_file() -> io::Result<File> {
    // SAFETY: zeros are an empty set, and the descriptor is new.
    unsafe {
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        let mut set = std::mem::zeroed();
        for signal in STOPS.into_iter().chain([libc::SIGCHLD, BELL as i32]) {
            libc::sigaddset(&mut set, signal);
        }
        libc::sigprocmask(libc::SIG_BLOCK, &set, std::ptr::null_mut());
        let fd = checked(libc::signalfd(
            -1,
            &set,
            libc::SFD_CLOEXEC | libc::SFD_NONBLOCK,
        ))?;
        Ok(File::from_raw_fd(fd))
    }
}

fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    // SAFETY: it writes `bytes`. Linux gives up to 256 in one go.
    checked(unsafe { libc::getrandom(bytes.as_mut_ptr().cast(), N, 0) } as i32)?;
    Ok(bytes)
}

fn checked(result: i32) -> io::Result<i32> {
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(result)
    }
}
