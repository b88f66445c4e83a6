//! Reading an enclave's output. The monitor drops none until its reader has it safe.

use std::io::{self, ErrorKind, Write};

use trust::protocol::{End, Matter, Offsets, Output, Refusal, Response};

use super::{Client, Error, Result};

/// With this much of a stream on its way, the enclave is not asked for more.
const MOST_UNSETTLED: u64 = 256 << 10;

/// Where one stream of output goes.
#[doc(hidden)]
pub trait Sink: Write {
    /// At least how many of the bytes written are not safe yet, and whether they never will be.
    fn settle(&mut self) -> io::Result<(u64, bool)>;
}

/// What it has flushed counts as safe.
struct Flushed<W>(W);

impl<W: Write> Write for Flushed<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl<W: Write> Sink for Flushed<W> {
    fn settle(&mut self) -> io::Result<(u64, bool)> {
        self.flush().map(|()| (0, false))
    }
}

impl Client {
    /// Waits until the enclave has written something, or has ended. The monitor then drops what
    /// this gives. An enclave waits while 1 MiB of its output is unread.
    pub fn watch(&mut self, enclave: u64) -> Result<Output> {
        let ([out, err], output) = self.output_from(enclave, [0; 2])?;
        let lengths = [&output.stdout, &output.stderr].map(|bytes| bytes.len() as u64);
        // If this fails, the monitor keeps a copy, and the next call shows the failure.
        _ = self.acknowledge(enclave, [out + lengths[0], err + lengths[1]]);
        Ok(output)
    }

    /// Copies an enclave's output until it ends. What cannot be written and flushed stays with the
    /// monitor.
    pub fn wait(
        &mut self,
        enclave: u64,
        stdout: &mut impl Write,
        stderr: &mut impl Write,
    ) -> Result<End> {
        self.pour(enclave, [&mut Flushed(stdout), &mut Flushed(stderr)])
    }

    /// As [`Self::wait`], for writers that know more of their readers.
    #[doc(hidden)]
    pub fn pour(&mut self, enclave: u64, sinks: [&mut dyn Sink; 2]) -> Result<End> {
        let (mut written, mut safe) = ([0; 2], [0; 2]);
        loop {
            let (start, output) = self.output_from(enclave, written)?;
            let mut result = Ok(());
            written = start;
            for (place, bytes) in [output.stdout, output.stderr].iter().enumerate() {
                let (sink, written) = (&mut *sinks[place], &mut written[place]);
                result = result.and_then(|()| write_counted(sink, bytes, written));
                result = result.and(settle(sink, *written, &mut safe[place]));
            }
            let acknowledged = self.acknowledge(enclave, safe);
            result.map_err(|error| {
                Error::io("cannot write the output, so the monitor keeps it", error)
            })?;
            match output.end {
                Some(end) => return Ok(end),
                None => acknowledged?,
            }
        }
    }

    fn output_from(&mut self, enclave: u64, offsets: Offsets) -> Result<(Offsets, Output)> {
        match self.about(enclave, Matter::Watch(offsets))? {
            Response::Output(start, output) => Ok((start, output)),
            _ => Err(Error::Unexpected),
        }
    }

    fn acknowledge(&mut self, enclave: u64, offsets: Offsets) -> Result<()> {
        match self.about(enclave, Matter::Acknowledge(offsets)) {
            // Another reader was quicker.
            Ok(_) | Err(Error::Refused(Refusal::NoSuchEnclave(_))) => Ok(()),
            Err(error) => Err(error),
        }
    }
}

fn write_counted(sink: &mut dyn Sink, mut bytes: &[u8], written: &mut u64) -> io::Result<()> {
    while !bytes.is_empty() {
        match sink.write(bytes) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(count) => (bytes, *written) = (&bytes[count..], *written + count as u64),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Moves `safe` on towards `written`.
fn settle(sink: &mut dyn Sink, written: u64, safe: &mut u64) -> io::Result<()> {
    loop {
        let (unsettled, is_lost) = sink.settle()?;
        *safe = written.saturating_sub(unsettled).max(*safe);
        if is_lost && *safe < written {
            return Err(ErrorKind::BrokenPipe.into());
        }
        if unsettled.min(written - *safe) < MOST_UNSETTLED {
            return Ok(());
        }
    }
}
