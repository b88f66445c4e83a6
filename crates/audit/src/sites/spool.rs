//! Keeps one run's steps on disk, so that each other run can be compared with it as it happens.

use std::{
    fs::File,
    io::{self, BufReader, BufWriter, Read, Seek, Write},
};

use lz4_flex::frame::{FrameDecoder, FrameEncoder};
use zerocopy::IntoBytes;

use super::step::{Source, Step};
use crate::{Error, Result};

const BATCH: u64 = 1 << 13;

/// The file has no name, and goes with this value.
pub struct Spool {
    file: File,
    steps: u64,
}

impl Spool {
    pub fn of(source: &mut impl Source) -> Result<Self> {
        let file = tempfile::tempfile().map_err(no_room)?;
        let mut out = FrameEncoder::new(BufWriter::new(&file));
        let (mut batch, mut steps) = (Vec::new(), 0);
        while source.read(&mut batch)? {
            out.write_all(batch.as_bytes()).map_err(no_room)?;
            steps += batch.len() as u64;
            batch.clear();
        }
        let finished = out.finish().map_err(io::Error::from);
        finished.and_then(|mut out| out.flush()).map_err(no_room)?;
        Ok(Self { file, steps })
    }

    pub fn rewind(&mut self) -> Result<impl Source> {
        self.file.rewind()?;
        Ok(Reader {
            input: FrameDecoder::new(BufReader::new(&self.file)),
            left: self.steps,
        })
    }
}

pub fn no_room(error: io::Error) -> Error {
    let folder = std::env::temp_dir();
    Error::file("keep a run's trace in", &folder, error)
}

struct Reader<R> {
    input: R,
    left: u64,
}

impl<R: Read> Source for Reader<R> {
    fn read(&mut self, steps: &mut Vec<Step>) -> Result<bool> {
        let (start, count) = (steps.len(), self.left.min(BATCH));
        steps.resize(start + count as usize, Step::default());
        self.input.read_exact(steps[start..].as_mut_bytes())?;
        self.left -= count;
        Ok(count > 0)
    }
}
