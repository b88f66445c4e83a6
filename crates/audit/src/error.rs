//! Why an audit or a trace could not be made.

use std::{fmt, io, path::Path};

/// A message for the user, which names the cause.
#[derive(Debug)]
pub struct Error {
    message: String,
    pub(crate) kind: Kind,
}

/// For the errors from which an audit can still make something.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Timeout,
    /// A run did not start as the first one did.
    Strayed,
    Other,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub fn new(message: impl fmt::Display) -> Self {
        Self::of(Kind::Other, message)
    }

    pub(crate) fn of(kind: Kind, message: impl fmt::Display) -> Self {
        let message = message.to_string();
        Self { message, kind }
    }

    /// "cannot `action` `path`: `cause`".
    pub fn file(action: &str, path: &Path, cause: impl fmt::Display) -> Self {
        Self::new(format!("cannot {action} {}: {cause}", path.display()))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::new(error)
    }
}
