//! Where a monitor listens.

use std::{convert::Infallible, env, fmt, path::PathBuf, str::FromStr};

/// Spelled as a socket's path, or as `tcp:HOST:PORT`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Unix(PathBuf),
    Tcp(String),
}

/// `pageblind.sock` in `$XDG_RUNTIME_DIR`, or else in the working directory.
impl Default for Address {
    fn default() -> Self {
        let folder = env::var_os("XDG_RUNTIME_DIR").unwrap_or_default();
        Self::Unix(PathBuf::from(folder).join("pageblind.sock"))
    }
}

impl FromStr for Address {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(match text.strip_prefix("tcp:") {
            Some(address) => Self::Tcp(address.trim_start_matches('/').into()),
            None => Self::Unix(text.strip_prefix("unix:").unwrap_or(text).into()),
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Unix(path) => path.display().fmt(f),
            Self::Tcp(address) => write!(f, "tcp:{address}"),
        }
    }
}
