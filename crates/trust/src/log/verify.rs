//! Checking fetched lines, one at a time.

use alloc::vec::Vec;
use core::{fmt, ops::Range};

use super::{Checkpoint, Extent, checkpoint, extend};

/// No line of a log is longer.
pub const MOST_LINE: usize = 256 << 10;
/// Nor are the lines between two checkpoints, together.
const MOST_PAGE: usize = 4 << 20;

/// What the owner knows before reading a log.
#[derive(Clone, Debug)]
pub struct Expected {
    /// The monitor's, from its attestation.
    pub log_key: [u8; 32],
    pub owner: [u8; 32],
    /// `None` takes any of the owner's.
    pub enclave: Option<u64>,
    /// The first record. It is zero unless the log was trimmed.
    pub first: u64,
    /// Takes a log that stops before its enclave's end. A later fetch may then have more.
    pub running: bool,
}

/// What a log that verified covers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    pub enclave: u64,
    pub records: Range<u64>,
    pub ended: bool,
}

/// Why a log does not verify. Lines count from one.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Flaw {
    Unreadable {
        line: u64,
    },
    Unsigned {
        line: u64,
    },
    OtherOwner {
        line: u64,
    },
    OtherEnclave {
        line: u64,
        expected: u64,
        found: u64,
    },
    Gap {
        line: u64,
        expected: u64,
        found: u64,
    },
    Altered {
        lines: Range<u64>,
    },
    Truncated {
        line: u64,
    },
    Unfinished {
        records: u64,
    },
    Cut {
        records: u64,
    },
    Empty,
}

pub struct Verifier {
    expected: Expected,
    /// Those that may sign, with the last to do so in front.
    keys: Vec<[u8; 32]>,
    line: u64,
    /// The records since the last checkpoint, each with its line break.
    page: Vec<u8>,
    last: Option<Checkpoint>,
    last_line: u64,
}

impl Verifier {
    pub fn new(expected: Expected) -> Self {
        Self {
            keys: [expected.log_key].into(),
            expected,
            line: 0,
            page: Vec::new(),
            last: None,
            last_line: 0,
        }
    }

    /// Accepts the checkpoints of further monitors too: one goes on with another's logs.
    pub fn also_by(mut self, log_keys: &[[u8; 32]]) -> Self {
        self.keys.extend(log_keys);
        self
    }

    /// Takes one line. What editors do to a file's start and its line ends does not matter.
    pub fn push(&mut self, mut text: &[u8]) -> Result<(), Flaw> {
        self.line += 1;
        let line = self.line;
        if line == 1 {
            text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        }
        let text = text.trim_ascii_end();
        if text.is_empty() {
            return Ok(());
        }
        if !text.starts_with(b"{") || text.len() > MOST_LINE || self.page.len() > MOST_PAGE {
            return Err(Flaw::Unreadable { line });
        }
        if !text.starts_with(checkpoint::PREFIX) {
            self.page.extend(text.iter().chain(b"\n"));
            return Ok(());
        }
        match Checkpoint::read(text, &self.keys) {
            Some((checkpoint, Some(signer))) => {
                self.keys.swap(0, signer);
                self.check(checkpoint)
            }
            Some((_, None)) => Err(Flaw::Unsigned { line }),
            None => Err(Flaw::Unreadable { line }),
        }
    }

    fn check(&mut self, checkpoint: Checkpoint) -> Result<(), Flaw> {
        let line = self.line;
        if checkpoint.owner != self.expected.owner {
            return Err(Flaw::OtherOwner { line });
        }
        let (expected, found) = (
            *self.expected.enclave.get_or_insert(checkpoint.enclave),
            checkpoint.enclave,
        );
        if expected != found {
            return Err(Flaw::OtherEnclave {
                line,
                expected,
                found,
            });
        }
        let (expected, found) = (
            self.last.map_or(self.expected.first, |last| last.next),
            checkpoint.first,
        );
        if expected != found {
            return Err(Flaw::Gap {
                line,
                expected,
                found,
            });
        }
        let previous = self.last.map_or(checkpoint.previous, |last| last.hash);
        let records = self.page.split_inclusive(|&byte| byte == b'\n');
        let hash = records.fold(previous, |hash, record| {
            extend(&hash, record.trim_ascii_end())
        });
        if hash != checkpoint.hash {
            let lines = self.last_line + 1..line;
            return Err(Flaw::Altered { lines });
        }
        self.page.clear();
        (self.last, self.last_line) = (Some(checkpoint), line);
        Ok(())
    }

    pub fn finish(self) -> Result<Summary, Flaw> {
        let truncated = Flaw::Truncated { line: self.line };
        let last = match self.last {
            _ if !self.page.is_empty() => return Err(truncated),
            None => return Err(Flaw::Empty),
            Some(last) => last,
        };
        match last.extent {
            Extent::More => Err(truncated),
            Extent::Current if !self.expected.running => {
                Err(Flaw::Unfinished { records: last.next })
            }
            Extent::Cut if !self.expected.running => Err(Flaw::Cut { records: last.next }),
            extent => Ok(Summary {
                enclave: last.enclave,
                records: self.expected.first..last.next,
                ended: extent == Extent::Ended,
            }),
        }
    }
}

impl fmt::Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Unreadable { line } => {
                write!(
                    f,
                    "line {line} is not as version 1 of the log's format has it"
                )
            }
            Self::Unsigned { line } => {
                write!(
                    f,
                    "the checkpoint on line {line} is not signed by an attested monitor"
                )
            }
            Self::OtherOwner { line } => write!(f, "line {line} is from another tenant's log"),
            Self::OtherEnclave {
                line,
                expected,
                found,
            } => {
                write!(
                    f,
                    "line {line} is from the log of enclave {found}, not {expected}"
                )
            }
            Self::Gap {
                line,
                expected,
                found,
            } => write!(
                f,
                "the checkpoint on line {line} covers records from {found}, but {expected} is next"
            ),
            Self::Altered { lines } => write!(
                f,
                "records were edited, reordered, added or removed in lines {} to {}",
                lines.start, lines.end
            ),
            Self::Truncated { line } => write!(f, "the log is cut short after line {line}"),
            Self::Unfinished { records } => {
                write!(
                    f,
                    "the log stops after {records} records, before its enclave's end"
                )
            }
            Self::Cut { records } => write!(
                f,
                "its {records} records are genuine, but its monitor was killed or could keep no more"
            ),
            Self::Empty => f.write_str("the log is empty"),
        }
    }
}

impl core::error::Error for Flaw {}
