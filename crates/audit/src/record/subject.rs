//! What to record, and how that can end.

use std::{ffi::OsString, fmt, io, path::PathBuf, process::ExitStatus, time::Duration};

use abi::plan::Plan;

#[derive(Clone, Debug)]
pub struct Subject {
    /// The program, which is looked up in `PATH`, and its arguments.
    pub command: Vec<OsString>,
    /// `None` gives an empty input.
    pub stdin: Option<PathBuf>,
    /// The root of the rewrite cache. `None` is the user's.
    pub cache_dir: Option<PathBuf>,
    /// Decides every random byte that the program gets, and nothing else.
    pub random_seed: u64,
    /// The longest that the reader waits for the program, in all.
    pub timeout: Option<Duration>,
    /// Passes the program's stdout and stderr on to this process's.
    pub show_output: bool,
    /// The production image has the probes of the page access map.
    pub blur: bool,
    /// Clocks count instructions and sleeps, in place of real time.
    pub fixed_time: bool,
    /// Adds the events of [`Detail`](super::Detail).
    pub details: bool,
    /// The recording goes on in the child of the first number, and so on in its children.
    pub lineage: Vec<u32>,
    pub plan: Option<Plan>,
}

impl Subject {
    pub fn new(command: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self {
            command: command.into_iter().map(Into::into).collect(),
            stdin: None,
            cache_dir: None,
            random_seed: 0,
            timeout: None,
            show_output: false,
            blur: false,
            fixed_time: true,
            details: false,
            lineage: Vec::new(),
            plan: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ending {
    pub status: ExitStatus,
    /// The last few KiB.
    pub stderr_tail: Vec<u8>,
    /// BLAKE3.
    pub stdout_hash: [u8; 32],
}

impl Ending {
    /// The last line of stderr, if it is pageblind's own.
    pub(crate) fn complaint(&self) -> Option<String> {
        let said = String::from_utf8_lossy(&self.stderr_tail);
        let last = said.lines().rfind(|line| !line.trim().is_empty())?;
        last.strip_prefix("pageblind: ").map(String::from)
    }
}

#[derive(Debug)]
pub enum Error {
    /// The program could not be started or waited for.
    Io(io::Error),
    Timeout,
    /// The trace makes no sense; says where.
    Damaged(&'static str),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Io(error) => error.fmt(f),
            Self::Timeout => f.write_str("the program did not end in time"),
            Self::Damaged(what) => write!(f, "the program's trace is damaged: {what}"),
        }
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}
