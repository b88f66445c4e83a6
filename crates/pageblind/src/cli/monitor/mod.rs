//! `pageblind serve`, and the commands of its tenants.

pub mod enclave;
mod folder;
pub mod log;
pub mod serve;
mod stream;
pub mod tenant;

use std::{
    fmt::Display,
    io::{self, Write},
};

use pageblind::tenant::{Error, Result};

use crate::verify::{REJECTED, UNUSABLE};

/// The status of `tenant` and `log`, which is `verify`'s: 1 for a no, and 2 for no answer.
pub fn conclude(result: Result<()>) -> u8 {
    result.map_or_else(
        |error| match complain(&error) {
            Error::Unusable(_) | Error::Io(_) | Error::TimedOut => UNUSABLE,
            _ => REJECTED,
        },
        |()| 0,
    )
}

fn complain(error: &Error) -> &Error {
    if let Error::Rejected(verdict) = error {
        _ = say(verdict.to_string().trim_end());
    }
    // A refusal may quote what an enclave wrote.
    let text = error
        .to_string()
        .replace('\n', "; ")
        .replace(char::is_control, "?");
    _ = writeln!(io::stderr(), "pageblind: {text}");
    error
}

fn say(line: impl Display) -> Result<()> {
    let mut stdout = io::stdout();
    let written = writeln!(stdout, "{line}").and_then(|()| stdout.flush());
    written.map_err(|error| Error::io("cannot write", error))
}
