//! Fetching, trimming and verifying logs.

use std::{
    io::{BufRead, Read, Write},
    ops::Range,
};

use trust::{
    channel,
    log::{Expected, Extent, MOST_HOST_TEXT, MOST_LINE, Summary, Verifier},
    protocol::{HOST_OPENING, Matter, Refusal, Response},
};

use super::{Address, Client, Error, Result, wire::Wire};
use crate::Unusable;

impl Client {
    /// Writes an enclave's log as JSON Lines, as far as it went when this began, and gives the
    /// numbers of the records. `from` is where an earlier fetch stopped; `None` starts with the
    /// first record that is kept.
    pub fn fetch_log(
        &mut self,
        enclave: u64,
        mut from: Option<u64>,
        lines: &mut impl Write,
    ) -> Result<Range<u64>> {
        let (mut first, mut until) = (from, u64::MAX);
        loop {
            let Response::Page(page) = self.about(enclave, Matter::Fetch { from, until })? else {
                return Err(Error::Unexpected);
            };
            (lines.write_all(&page.lines))
                .map_err(|error| Error::io("cannot write the log", error))?;
            let first = *first.get_or_insert(page.first);
            if page.extent != Extent::More {
                return Ok(first..page.next);
            }
            (from, until) = (Some(page.next), until.min(page.length));
        }
    }

    /// Drops the records before one where a fetch stopped, which makes room. With `u64::MAX` it
    /// drops all, fetched or not. An enclave that has ended is forgotten once all are
    /// dropped and its output is read, or by `u64::MAX` at once.
    pub fn trim_log(&mut self, enclave: u64, before: u64) -> Result<()> {
        self.about(enclave, Matter::Trim { before }).map(drop)
    }

    /// What [`verify_log`] should expect of the whole log of an enclave that has ended.
    pub fn expected_log(&self, enclave: u64) -> Expected {
        Expected {
            log_key: self.monitor.log_key,
            owner: self.tenant.public_key(),
            enclave: Some(enclave),
            first: 0,
            running: false,
        }
    }
}

/// Checks one fetch, or several that follow one another. It needs no monitor.
pub fn verify_log(lines: impl BufRead, expected: Expected) -> Result<Summary> {
    verify_log_across(lines, expected, &[])
}

/// The same, where some fetches may be from other monitors that the tenant has attested, which
/// have these log keys.
pub fn verify_log_across(
    mut lines: impl BufRead,
    expected: Expected,
    log_keys: &[[u8; 32]],
) -> Result<Summary> {
    let (mut verifier, mut line) = (Verifier::new(expected).also_by(log_keys), Vec::new());
    loop {
        line.clear();
        let read = (&mut lines)
            .take(MOST_LINE as u64 + 1)
            .read_until(b'\n', &mut line);
        match read.map_err(|error| Error::io("cannot read the log", error))? {
            0 => return Ok(verifier.finish()?),
            _ => verifier.push(&line)?,
        }
    }
}

/// Adds a record to a running enclave's log, marked as the host's. It takes no key.
pub fn append_as_host(address: &Address, enclave: u64, text: &[u8]) -> Result<()> {
    if text.len() > MOST_HOST_TEXT {
        return Err(Unusable::new(format!("a record holds at most {MOST_HOST_TEXT} bytes")).into());
    }
    let (mut wire, mut stream) = (Wire::connect(address)?, Vec::new());
    channel::put_frame(
        &mut stream,
        &[HOST_OPENING, &enclave.to_le_bytes(), text].concat(),
    );
    wire.send(&stream)?;
    match &wire.receive()?[..] {
        [] => Ok(()),
        why => {
            Err(Refusal::Other(String::from_utf8_lossy(why).replace(char::is_control, "?")).into())
        }
    }
}
