//! How the auditor's commands write their files, their progress and their errors.

use std::{
    ffi::c_int,
    fs::{self, File},
    io::{self, IsTerminal, Write},
    path::Path,
};

use audit::{Error, Result, report::printable};

/// Their status after any error.
pub const ERROR: u8 = 2;

/// Runs a command that gives a status, and reports its error.
pub fn conclude(command: impl FnOnce() -> Result<u8>) -> c_int {
    let outcome = command().and_then(|status| Ok(io::stdout().flush().map(|()| status)?));
    let status = outcome.unwrap_or_else(|error| {
        _ = writeln!(io::stderr(), "pageblind: {}", printable(&error.to_string()));
        ERROR
    });
    status.into()
}

/// Better to fail now than after a long audit. It leaves nothing behind.
pub fn check_writable(path: &Path) -> Result<()> {
    let existed = path.symlink_metadata().is_ok();
    let opened = File::options().append(true).create(true).open(path);
    opened
        .and_then(|_| {
            if existed {
                Ok(())
            } else {
                fs::remove_file(path)
            }
        })
        .map_err(|error| Error::file("write", path, error))
}

pub fn write(path: &Path, contents: String) -> Result<()> {
    fs::write(path, contents).map_err(|error| Error::file("write", path, error))
}

/// Each line replaces the last, on a terminal only.
pub fn show_progress(line: &str) {
    if io::stderr().is_terminal() {
        _ = write!(io::stderr(), "\r\x1b[K{line}");
    }
}
