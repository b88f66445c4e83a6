//! Errors that say what they are about.

use std::{fmt::Display, io};

pub fn invalid<T>(why: impl Display) -> io::Result<T> {
    Err(io::Error::new(io::ErrorKind::InvalidData, why.to_string()))
}

pub trait About<T> {
    fn about(self, what: impl Display) -> io::Result<T>;
}

impl<T, E: Into<io::Error>> About<T> for Result<T, E> {
    /// The cause may quote an archive, which must not get to steer a terminal.
    fn about(self, what: impl Display) -> io::Result<T> {
        self.map_err(|error| {
            let error = error.into();
            let line = format!("{:.300}: {:.900}", what.to_string(), error.to_string());
            io::Error::new(error.kind(), line.replace(char::is_control, "?"))
        })
    }
}
