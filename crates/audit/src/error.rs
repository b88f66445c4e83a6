//! Why an audit or a trace could not be made.

use std::{fmt, io, path::Path};

/// A message for the user, which names the cause.
#[derive(Debug)]
pub struct Error(String);

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub fn new(message: impl fmt::Display) -> Self {
        Self(message.to_string())
    }

    /// "cannot `action` `path`: `cause`".
    pub fn file(action: &str, path: &Path, cause: impl fmt::Display) -> Self {
        Self(format!("cannot {action} {}: {cause}", path.display()))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::new(error)
    }
}
