//! A standard stream, for what must not get lost on its way to the reader.

use std::{
    io::{self, ErrorKind, Write},
    os::fd::AsFd,
};

use attest::client::Sink;
use launcher::outlet::Outlet;
use pageblind::tenant::{Error, Result};

pub struct Stream(Outlet);

impl Stream {
    pub fn new(stream: impl AsFd) -> Result<Self> {
        (Outlet::new(stream).map(Self)).map_err(|error| Error::io("cannot write", error))
    }

    /// Fails too if the reader goes without taking it.
    pub fn deliver(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.write_all(bytes)?;
        match self.settle()? {
            (1.., true) => Err(ErrorKind::BrokenPipe.into()),
            _ => Ok(()),
        }
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl Sink for Stream {
    fn settle(&mut self) -> io::Result<(u64, bool)> {
        self.0.settle()
    }
}
