//! Frames over a socket.

use std::{
    io::{self, Read, Write},
    net::TcpStream,
    os::unix::net::UnixStream,
    time::Duration,
};

use trust::channel::Frames;

use super::{Address, Error, Result};

trait Socket: Read + Write + Send {
    fn set_timeout(&self, timeout: Option<Duration>) -> io::Result<()>;
}

impl Socket for UnixStream {
    fn set_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        self.set_read_timeout(timeout)
            .and(self.set_write_timeout(timeout))
    }
}

impl Socket for TcpStream {
    fn set_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        self.set_read_timeout(timeout)
            .and(self.set_write_timeout(timeout))
    }
}

pub(super) struct Wire {
    socket: Box<dyn Socket>,
    frames: Frames,
    buffer: Vec<u8>,
    pub timeout: Option<Duration>,
}

impl Wire {
    /// Until it is told otherwise, it waits this long: hardware can be slow to give evidence.
    const PATIENCE: Duration = Duration::from_secs(60);

    pub fn connect(address: &Address) -> Result<Self> {
        let socket: io::Result<Box<dyn Socket>> = match address {
            Address::Unix(path) => UnixStream::connect(path).map(|socket| Box::new(socket) as _),
            Address::Tcp(address) => TcpStream::connect(address)
                .and_then(|socket| socket.set_nodelay(true).map(|()| Box::new(socket) as _)),
        };
        let mut wire = Self {
            socket: socket
                .map_err(|error| Error::io(format!("no monitor answers at {address}"), error))?,
            frames: Frames::default(),
            buffer: vec![0; 128 << 10],
            timeout: None,
        };
        wire.set_timeout(Some(Self::PATIENCE)).map(|()| wire)
    }

    pub fn set_timeout(&mut self, timeout: Option<Duration>) -> Result<()> {
        self.timeout = timeout;
        self.socket.set_timeout(timeout).map_err(lost)
    }

    pub fn send(&mut self, stream: &[u8]) -> Result<()> {
        self.socket.write_all(stream).map_err(lost)
    }

    pub fn receive(&mut self) -> Result<Vec<u8>> {
        loop {
            if let Some(frame) = self.frames.pop() {
                return Ok(frame);
            }
            match self.socket.read(&mut self.buffer) {
                Ok(0) => return Err(lost(io::ErrorKind::UnexpectedEof.into())),
                Ok(count) => self.frames.push(&self.buffer[..count]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(lost(error)),
            }
        }
    }
}

fn lost(error: io::Error) -> Error {
    Error::io("the connection to the monitor is lost", error)
}
