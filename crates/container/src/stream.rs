//! Readers that decompress, hash and bound what they pass on.

use std::{
    cell::Cell,
    io::{self, BufRead, Read, Seek, SeekFrom},
    rc::Rc,
};

use abi::manifest::Digest;
use flate2::bufread::MultiGzDecoder;
use ruzstd::decoding::{
    BlockDecodingStrategy, FrameDecoder,
    errors::{FrameDecoderError, ReadFrameHeaderError::SkipFrame},
};
use sha2::{Digest as _, Sha256};

use crate::error::invalid;

/// Of all of a container's layers, packed or unpacked.
pub const MOST_BYTES: u64 = 64 << 30;
pub const TOO_LARGE: &str = "an image can have at most 64 GiB";
pub const BUFFER: usize = 128 << 10;
/// With its long names and attributes, which the `tar` crate reads into memory.
const LONGEST_HEADER: u64 = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Compression {
    None,
    Gzip,
    Zstd,
}

impl Compression {
    /// By the first bytes, since `docker save` names no type.
    pub fn of(source: &mut impl BufRead) -> io::Result<Self> {
        match source.fill_buf()? {
            [0x1f, 0x8b, 8, ..] => Ok(Self::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Ok(Self::Zstd),
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..]
            | [b'B', b'Z', b'h', _, b'1', b'A', b'Y', b'&', ..]
            | [b'P', b'K', 3, 4, ..] => invalid("it is compressed with neither gzip nor zstd"),
            [0xff, 0xfe, _, 0, ..] => {
                invalid("it is UTF-16, as after PowerShell's `>`; use `docker save -o FILE`")
            }
            _ => Ok(Self::None),
        }
    }

    pub fn undo<'a>(self, source: impl BufRead + 'a) -> Box<dyn Read + 'a> {
        match self {
            Self::None => Box::new(source),
            Self::Gzip => Box::new(MultiGzDecoder::new(source)),
            Self::Zstd => Box::new(Frames {
                source,
                frame: FrameDecoder::new(),
            }),
        }
    }
}

/// All frames of a zstd stream. `zstd:chunked` has one for each file, and some to skip.
struct Frames<R> {
    source: R,
    frame: FrameDecoder,
}

impl<R: BufRead> Read for Frames<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self { source, frame } = self;
        while frame.can_collect() == 0 {
            if !frame.is_finished() {
                let decoded =
                    frame.decode_blocks(&mut *source, BlockDecodingStrategy::UptoBlocks(1));
                decoded.map_err(io::Error::other)?;
            } else if source.fill_buf()?.is_empty() {
                return Ok(0);
            } else {
                match frame.reset(&mut *source) {
                    Err(FrameDecoderError::ReadFrameHeaderError(SkipFrame { length, .. })) => {
                        io::copy(&mut source.take(length.into()), &mut io::sink())?;
                    }
                    started => started.map_err(io::Error::other)?,
                }
            }
        }
        frame.read(buffer)
    }
}

/// Takes what it reads from an allowance that several may use in turn.
pub struct Hashed<'a, R> {
    source: R,
    hasher: Sha256,
    left: &'a mut u64,
}

impl<'a, R: Read> Hashed<'a, R> {
    pub fn new(source: R, left: &'a mut u64) -> Self {
        let hasher = Sha256::new();
        Self {
            source,
            hasher,
            left,
        }
    }

    /// Reads the rest first.
    pub fn digest(mut self) -> io::Result<Digest> {
        let mut buffer = vec![0; BUFFER];
        while self.read(&mut buffer)? > 0 {}
        Ok(Digest(self.hasher.finalize().into()))
    }
}

impl<R: Read> Read for Hashed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        let Some(left) = self.left.checked_sub(count as u64) else {
            return invalid(TOO_LARGE);
        };
        *self.left = left;
        self.hasher.update(&buffer[..count]);
        Ok(count)
    }
}

/// A tar stream whose headers are bounded.
pub struct Metered<R> {
    source: R,
    meter: Meter,
}

/// How much more the present header may take. `None` within a file's contents.
#[derive(Clone)]
pub struct Meter(Rc<Cell<Option<u64>>>);

impl Meter {
    pub fn expect_header(&self) {
        self.0.set(Some(LONGEST_HEADER));
    }

    pub fn expect_contents(&self) {
        self.0.set(None);
    }
}

impl<R> Metered<R> {
    pub fn new(source: R) -> (Self, Meter) {
        let meter = Meter(Rc::new(Some(LONGEST_HEADER).into()));
        let own = meter.clone();
        (Self { source, meter }, own)
    }
}

impl<R: Read> Read for Metered<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut count = self.source.read(buffer)?;
        if let Some(left) = self.meter.0.get() {
            // `umoci insert` leaves out the zeros after the last file.
            if count == 0 {
                buffer.fill(0);
                count = buffer.len();
            }
            let Some(left) = left.checked_sub(count as u64) else {
                return invalid("a header has more than 1 MiB");
            };
            self.meter.0.set(Some(left));
        }
        Ok(count)
    }
}

impl<R: Seek> Seek for Metered<R> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.source.seek(to)
    }
}

pub fn digest(bytes: &[u8]) -> Digest {
    Digest(Sha256::digest(bytes).into())
}

pub fn check(found: Digest, wanted: Digest) -> io::Result<()> {
    match found == wanted {
        true => Ok(()),
        false => invalid(format_args!("it does not match its digest sha256:{wanted}")),
    }
}
