//! A file or folder of the host's that a container sees.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use abi::path;

use crate::error::{About, invalid};

#[derive(Clone, Debug)]
pub struct Volume {
    pub(crate) host: PathBuf,
    pub(crate) inside: PathBuf,
    pub(crate) is_writable: bool,
}

impl Volume {
    /// `HOST[:PATH][:ro]`, as Docker has it. Without `PATH` it keeps its name.
    pub fn find(text: &str) -> io::Result<Self> {
        let (host, inside, mode) = match Vec::from_iter(text.split(':'))[..] {
            [host] => (host, None, "rw"),
            [host, mode @ ("ro" | "rw")] => (host, None, mode),
            [host, inside] => (host, Some(inside), "rw"),
            [host, inside, mode @ ("ro" | "rw")] => (host, Some(inside), mode),
            _ => return invalid("expected HOST[:PATH][:ro]"),
        };
        let real = fs::canonicalize(host).about(format_args!("{host:?}"))?;
        let inside = inside.map_or_else(|| std::path::absolute(host), |own| Ok(own.into()))?;
        if !inside.is_absolute() {
            return invalid("the path in the image must start with /");
        }
        let inside = tidy("/", &inside.to_string_lossy());
        if ["/", "/dev", "/proc"].contains(&&*inside) {
            return invalid(format_args!("{inside} cannot be a volume"));
        }
        Ok(Self {
            host: real,
            inside: inside.into(),
            is_writable: mode == "rw",
        })
    }

    /// The host's name for a path in it.
    pub(crate) fn on_host(&self, inside: &Path) -> Option<PathBuf> {
        Some(self.host.join(inside.strip_prefix(&self.inside).ok()?))
    }
}

/// A path in the form that a manifest has.
pub fn tidy(base: &str, name: &str) -> String {
    String::from_utf8_lossy(&path::resolve(base.as_bytes(), name.as_bytes())).into()
}
