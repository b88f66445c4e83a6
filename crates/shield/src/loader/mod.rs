//! From a name to a program in memory.

mod elf;
pub mod find;
pub mod map;
mod source;
pub mod stack;

use alloc::{format, string::String};

use abi::{calls::Errno, status};
pub use source::Gate;

use crate::error::{Error, describe};

/// Why a program cannot start: an error for `execve`, and words for a person.
pub struct Failure {
    pub error: Error,
    why: String,
    of_interpreter: bool,
    by_manifest: bool,
}

impl Failure {
    fn new(errno: Errno, why: String) -> Self {
        Self {
            error: errno.into(),
            why,
            of_interpreter: false,
            by_manifest: false,
        }
    }

    fn refused(errno: Errno, why: &str) -> Self {
        Self {
            by_manifest: true,
            ..Self::new(errno, why.into())
        }
    }

    /// Why a manifest refuses a file that the program can see.
    pub fn refusal(&self) -> Option<&str> {
        (self.is(Errno::EACCES) && self.by_manifest).then_some(&self.why)
    }

    fn is(&self, errno: Errno) -> bool {
        matches!(self.error, Error::Errno(own) if own == errno)
    }

    fn of_interpreter(self, path: &[u8]) -> Self {
        Self {
            why: format!(
                "its interpreter {:?}: {}",
                String::from_utf8_lossy(path),
                self.why
            ),
            of_interpreter: true,
            ..self
        }
    }

    /// The end of a run of `name`, with the status that `env` would give.
    pub fn into_stop(self, name: &[u8]) -> Error {
        let status = if self.is(Errno::ENOENT) {
            status::NOT_FOUND
        } else {
            status::CANNOT_RUN
        };
        match self.error {
            Error::Errno(_) => Error::stop(
                status,
                format!(
                    "cannot run {:?}: {}",
                    String::from_utf8_lossy(name),
                    self.why
                ),
            ),
            end => end,
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let why = if let Error::Errno(errno) = error {
            describe(errno)
        } else {
            ""
        };
        Self {
            error,
            why: why.into(),
            of_interpreter: false,
            by_manifest: false,
        }
    }
}
