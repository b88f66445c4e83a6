//! A call fails with an error number, or the whole run ends.

use alloc::{boxed::Box, format, string::String};

use abi::{
    calls::{Errno, Sysno},
    status,
};
use platform::Exit;

pub type Result<T> = core::result::Result<T, Error>;

#[derive(Debug)]
pub enum Error {
    Errno(Errno),
    End(Box<End>),
}

#[derive(Debug)]
pub struct End {
    pub exit: Exit,
    pub message: Option<String>,
}

impl Error {
    pub fn exit(exit: Exit) -> Self {
        Self::End(Box::new(End {
            exit,
            message: None,
        }))
    }

    pub fn stop(status: u8, message: String) -> Self {
        Self::End(Box::new(End {
            exit: Exit::Status(status),
            message: Some(message),
        }))
    }

    /// pageblind's own failure.
    pub fn failed(message: impl Into<String>) -> Self {
        Self::stop(status::FAILED, message.into())
    }

    pub fn malformed(call: Sysno, what: &str) -> Self {
        Self::stop(
            status::MALFORMED_REPLY,
            format!("stopped: the host answered {call} with {what}"),
        )
    }

    /// An error number that nothing could be returned to becomes pageblind's own failure.
    pub fn into_end(self) -> End {
        match self {
            Self::End(end) => *end,
            Self::Errno(errno) => End {
                exit: Exit::Status(status::FAILED),
                message: Some(format!(
                    "cannot manage the program's memory: {}",
                    describe(errno)
                )),
            },
        }
    }
}

impl From<Errno> for Error {
    fn from(errno: Errno) -> Self {
        Self::Errno(errno)
    }
}

impl From<defence::Error> for Error {
    fn from(error: defence::Error) -> Self {
        Self::failed(format!("{error}"))
    }
}

pub fn describe(errno: Errno) -> &'static str {
    errno.description().unwrap_or("unknown error")
}

/// Sets an error number apart, to be handled, from the end of the run, to be passed on.
pub fn recover<T>(result: Result<T>) -> Result<core::result::Result<T, Errno>> {
    match result {
        Ok(value) => Ok(Ok(value)),
        Err(Error::Errno(errno)) => Ok(Err(errno)),
        Err(end) => Err(end),
    }
}

/// Fails with `errno` unless `condition` holds.
pub fn ensure(condition: bool, errno: Errno) -> Result<()> {
    if condition { Ok(()) } else { Err(errno.into()) }
}
