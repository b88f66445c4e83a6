//! Drives a recorded server: waits until it listens, runs a client, then ends the server.

use std::{
    ffi::OsString,
    fs::{self, File},
    path::PathBuf,
    process::{Command, Stdio},
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender},
    thread::{self, JoinHandle},
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process};

use crate::{Error, Result};

const POLL: Duration = Duration::from_millis(5);

/// The command that talks to a server.
#[derive(Clone, Debug)]
pub struct Client {
    pub command: Vec<OsString>,
    pub stdin: Option<PathBuf>,
}

impl Client {
    /// Splits `line` into words as a shell does, but expands nothing.
    pub fn parse(line: &str) -> std::result::Result<Self, &'static str> {
        let words = shlex::split(line).ok_or("a quote is not closed")?;
        if words.is_empty() {
            return Err("expected a command");
        }
        Ok(Self {
            command: words.into_iter().map(OsString::from).collect(),
            stdin: None,
        })
    }

    /// `server` must stay unreaped until the driver is finished or dropped.
    pub(crate) fn drive(&self, server: u32, show_output: bool) -> Driver {
        let (alive, cancel) = mpsc::channel();
        let client = self.clone();
        let thread = thread::spawn(move || {
            while !listens(server) {
                if is_cancelled(&cancel) {
                    return Err(Error::new(
                        "the program ended before it listened on a socket",
                    ));
                }
            }
            settle(server, &cancel);
            let outcome = client.run(&cancel, show_output);
            settle(server, &cancel);
            if let Some(pid) = Pid::from_raw(server as i32) {
                _ = kill_process(pid, Signal::TERM);
            }
            outcome
        });
        Driver {
            alive: Some(alive),
            thread: Some(thread),
        }
    }

    fn run(&self, cancel: &Receiver<()>, show_output: bool) -> Result<()> {
        let name = self.command[0].display();
        let output = || match show_output {
            true => Stdio::inherit(),
            false => Stdio::null(),
        };
        let stdin = match &self.stdin {
            Some(path) => File::open(path)?.into(),
            None => Stdio::null(),
        };
        let mut child = Command::new(&self.command[0])
            .args(&self.command[1..])
            .stdin(stdin)
            .stdout(output())
            .stderr(output())
            .spawn()
            .map_err(|error| Error::new(format!("cannot run the client {name}: {error}")))?;
        // A server may end as soon as it has answered, so the client gets a moment more.
        let mut grace = Duration::from_secs(2);
        while !grace.is_zero() {
            match child.try_wait()? {
                Some(status) if status.success() => return Ok(()),
                Some(status) => {
                    return Err(Error::new(format!("the client {name} failed: {status}")));
                }
                None if is_cancelled(cancel) => {
                    thread::sleep(POLL);
                    grace = grace.saturating_sub(POLL);
                }
                None => {}
            }
        }
        child.kill()?;
        child.wait()?;
        Err(Error::new(format!(
            "the server ended before the client {name}"
        )))
    }
}

/// The thread that runs a [`Client`].
pub(crate) struct Driver {
    alive: Option<Sender<()>>,
    thread: Option<JoinHandle<Result<()>>>,
}

impl Driver {
    pub fn finish(&mut self) -> Result<()> {
        self.alive = None;
        let joined = self.thread.take().map_or(Ok(Ok(())), JoinHandle::join);
        joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        _ = self.finish();
    }
}

/// Waits a moment.
fn is_cancelled(cancel: &Receiver<()>) -> bool {
    cancel.recv_timeout(POLL) != Err(RecvTimeoutError::Timeout)
}

/// Waits, for two seconds at most, until the server idles, so that runs meet it in the same state.
fn settle(server: u32, cancel: &Receiver<()>) {
    let cpu_time = || {
        let tasks = fs::read_dir(format!("/proc/{server}/task")).ok()?;
        let figures = tasks.flatten().map(|task| task.path().join("schedstat"));
        Some(figures.flat_map(fs::read).collect::<Vec<_>>())
    };
    let (mut last, mut idle) = (cpu_time(), 0);
    for _ in 0..400 {
        if idle == 20 || is_cancelled(cancel) {
            return;
        }
        let now = cpu_time();
        idle = if now == last { idle + 1 } else { 0 };
        last = now;
    }
}

/// Whether the process holds a listening TCP or Unix socket.
fn listens(pid: u32) -> bool {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd"))
        .into_iter()
        .flatten();
    let targets: Vec<PathBuf> = descriptors
        .flatten()
        .flat_map(|entry| fs::read_link(entry.path()))
        .collect();
    // Each table's fourth column, its value for a listener, and the inode's column.
    let tables = [("tcp", "0A", 9), ("tcp6", "0A", 9), ("unix", "00010000", 6)];
    tables.iter().any(|&(table, listening, inode)| {
        let text = fs::read(format!("/proc/{pid}/net/{table}")).unwrap_or_default();
        String::from_utf8_lossy(&text).lines().any(|line| {
            let columns: Vec<&str> = line.split_whitespace().collect();
            columns.len() > inode
                && columns[3] == listening
                && targets.contains(&format!("socket:[{}]", columns[inode]).into())
        })
    })
}
