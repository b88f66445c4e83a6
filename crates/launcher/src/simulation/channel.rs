//! What the launcher and the guest's first process tell each other, over one port.

use std::io::{self, Read, Write};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// More than Linux takes as a program's arguments and environment.
const LONGEST: usize = 16 << 20;

/// The launcher's first message.
#[derive(Serialize, Deserialize)]
pub struct Job {
    pub command: Vec<Vec<u8>>,
    pub environment: Vec<[Vec<u8>; 2]>,
    pub folder: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    Input(Vec<u8>),
    EndOfInput,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// For the job. Until a write has passed, the guest would read the port as closed.
    Ready,
    Output(Vec<u8>),
    Errors(Vec<u8>),
    Status(u8),
}

pub fn send(channel: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    let bytes = postcard::to_allocvec(message).map_err(io::Error::other)?;
    channel.write_all(&[&(bytes.len() as u32).to_le_bytes(), &bytes[..]].concat())
}

pub fn receive<T: DeserializeOwned>(channel: &mut impl Read) -> io::Result<T> {
    let mut length = [0; 4];
    channel.read_exact(&mut length)?;
    let mut bytes = vec![0; LONGEST.min(u32::from_le_bytes(length) as usize)];
    channel.read_exact(&mut bytes)?;
    postcard::from_bytes(&bytes).map_err(io::Error::other)
}

/// Hands on what `source` gives, as it comes, until it ends.
pub fn pump(
    mut source: impl Read,
    mut take: impl FnMut(Vec<u8>) -> io::Result<()>,
) -> io::Result<()> {
    // With its frame, this fits one write to the port.
    let mut buffer = [0; 32_000];
    loop {
        match source.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(length) => take(buffer[..length].into())?,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}
