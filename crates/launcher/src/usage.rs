//! What one run of a command costs.

use std::{
    io,
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Command, ExitStatus},
    time::{Duration, Instant},
};

pub struct Usage {
    pub status: ExitStatus,
    pub time: Duration,
    /// The peak resident bytes of its largest process.
    pub memory: u64,
}

/// Runs `command` to its end.
pub fn measure(command: &mut Command) -> io::Result<Usage> {
    // SAFETY: it does nothing, but forces a fork: a child in our memory would report our peak.
    unsafe { command.pre_exec(|| Ok(())) };
    let started = Instant::now();
    let pid = command.spawn()?.id() as i32;
    let mut status = 0;
    // SAFETY: it holds only numbers.
    let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
    // SAFETY: it writes those two, and nothing else waits for this child.
    if unsafe { libc::wait4(pid, &mut status, 0, &mut usage) } < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(Usage {
        status: ExitStatus::from_raw(status),
        time: started.elapsed(),
        memory: usage.ru_maxrss as u64 * 1024,
    })
}
