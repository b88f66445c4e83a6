//! Makes each recorded change to memory again, by the call that the shield made.

use std::{ops::Range, sync::Arc};

use abi::{
    calls::Errno,
    layout::{CODE, PAGE_SIZE, PROGRAM, TABLE},
};
use space::{Contents, NewMapping};

use super::memory::{Error, Space};
use crate::record::Rare;

/// Rewritten code and its lookup table.
const OWN: Range<u64> = CODE.start..TABLE.end;

/// The bytes of rewritten code, which the model has no use for.
struct Unknown;

impl Contents for Unknown {
    fn write(&self, _: u64, _: &mut [u8]) -> Result<(), Errno> {
        Ok(())
    }
}

/// What a recording leaves out.
#[derive(Default)]
pub struct Changes {
    /// The descriptor that was last made up.
    descriptor: i32,
    /// Stands for all contents. Nothing reads or writes it, so it takes no memory.
    zeros: Vec<u8>,
}

impl Changes {
    pub fn apply(&mut self, space: &mut Space, change: &Rare) -> Result<(), Error> {
        // The recording says what became of written code.
        while space.take_written_code().is_some() {}
        match *change {
            Rare::Map {
                ref range,
                access,
                shared,
                file,
            } => {
                self.descriptor = self.descriptor.wrapping_add(1);
                let new = NewMapping {
                    access,
                    shared,
                    file: file.then_some((self.descriptor, 0)),
                    ..NewMapping::default()
                };
                space.map(pages(range, PROGRAM)?, new)
            }
            Rare::Protect { ref range, access } => space.protect(&pages(range, PROGRAM)?, access),
            Rare::Unmap(ref range) => space.unmap(pages(range, PROGRAM)?),
            Rare::Reset(ref range) => space.reset(&pages(range, PROGRAM)?),
            Rare::Move { ref from, ref to } => {
                let (from, to) = (pages(from, PROGRAM)?, pages(to, PROGRAM)?);
                if to.end - to.start < from.end - from.start {
                    return Err(Errno::EINVAL.into());
                }
                space.relocate(from, to)
            }
            Rare::Exec => {
                space.unmap(PROGRAM)?;
                space.reserve_own_areas()
            }
            Rare::Fork | Rare::Child(_) => space.unmap_all_hidden(),
            Rare::Install(ref range) => space.install(pages(range, OWN)?, Arc::new(Unknown)),
            Rare::Patch(ref range) => space.patch(range.start, self.contents(&bytes(range, OWN)?)),
            Rare::Clear(ref range) => space.clear(pages(range, OWN)?),
            Rare::Watch(ref range) => space.watch(&pages(range, PROGRAM)?),
            _ => Ok(()),
        }
    }

    /// A copy of the shield's. One that failed in the recording fails here too.
    pub fn copy(
        &mut self,
        space: &mut Space,
        address: u64,
        size: u32,
        write: bool,
    ) -> Result<(), Error> {
        let contents = self.contents(&(0..size.into()));
        let copied = match write {
            true => space.write(address, contents),
            false => space.read(address, contents),
        };
        match copied {
            Err(Error::Refused(_)) => Ok(()),
            copied => copied,
        }
    }

    fn contents(&mut self, range: &Range<u64>) -> &mut [u8] {
        let length = (range.end - range.start) as usize;
        if self.zeros.len() < length {
            self.zeros = vec![0; length];
        }
        &mut self.zeros[..length]
    }
}

/// The recorded program can write to its own trace, so a range may be anything.
fn bytes(range: &Range<u64>, within: Range<u64>) -> Result<Range<u64>, Errno> {
    let fits = within.start <= range.start && !range.is_empty() && range.end <= within.end;
    fits.then(|| range.clone()).ok_or(Errno::EINVAL)
}

fn pages(range: &Range<u64>, within: Range<u64>) -> Result<Range<u64>, Errno> {
    match (range.start | range.end) % PAGE_SIZE {
        0 => bytes(range, within),
        _ => Err(Errno::EINVAL),
    }
}
