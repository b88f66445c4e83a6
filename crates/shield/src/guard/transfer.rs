//! `read`, `write` and their kin, in one form.

use alloc::{vec, vec::Vec};

use abi::calls::{Errno, Sysno as S};
use linux_raw_sys::general::{SEEK_CUR, SEEK_DATA, SEEK_END, SEEK_HOLE, SEEK_SET};
use platform::{Access, MOST_TRANSFER, Platform};

use crate::{
    error::{Result, ensure},
    memory::{Space, read_vectors},
};

pub struct Transfer {
    pub writes: bool,
    /// `None` for the description's own.
    pub offset: Option<u64>,
    /// Addresses and lengths that are still to do, the next one last.
    parts: Vec<[u64; 2]>,
}

impl Transfer {
    pub fn decode<P: Platform>(
        space: &mut Space<P>,
        number: S,
        [_, address, count, offset, _, flags]: [u64; 6],
    ) -> Result<Option<Self>> {
        let offset = match number {
            S::read | S::write | S::readv | S::writev => None,
            S::pread64 | S::pwrite64 | S::preadv | S::pwritev => Some(offset),
            S::preadv2 | S::pwritev2 => {
                ensure(flags as u32 == 0, Errno::EOPNOTSUPP)?;
                (offset != u64::MAX).then_some(offset)
            }
            _ => return Ok(None),
        };
        ensure(offset.unwrap_or(0) as i64 >= 0, Errno::EINVAL)?;
        let writes = matches!(
            number,
            S::write | S::writev | S::pwrite64 | S::pwritev | S::pwritev2
        );
        let mut parts = match number {
            S::read | S::write | S::pread64 | S::pwrite64 => vec![[address, count]],
            _ => read_vectors(space, address, count)?,
        };
        ensure(count as i64 >= 0, Errno::EINVAL)?;
        // As in Linux, a transfer ends where the program's memory does.
        let need = if writes { Access::READ } else { Access::WRITE };
        let (mut total, mut faults) = (0, false);
        for [base, length] in &mut parts {
            let wanted = if faults {
                0
            } else {
                (*length).min(MOST_TRANSFER - total)
            };
            *length = space.extent(*base, wanted, need);
            (total, faults) = (total + *length, faults || *length < wanted);
        }
        ensure(total > 0 || !faults, Errno::EFAULT)?;
        parts.reverse();
        Ok(Some(Self {
            writes,
            offset,
            parts,
        }))
    }

    pub fn left(&self) -> u64 {
        self.parts.iter().map(|[_, length]| length).sum()
    }

    /// Fills `buffer`, which is no longer than what is left.
    pub fn gather<P: Platform>(
        &mut self,
        space: &mut Space<P>,
        mut buffer: &mut [u8],
    ) -> Result<()> {
        while let Some((address, length)) = self.take(buffer.len()) {
            space.read(address, buffer.split_off_mut(..length).unwrap_or_default())?;
        }
        Ok(())
    }

    pub fn scatter<P: Platform>(&mut self, space: &mut Space<P>, mut bytes: &[u8]) -> Result<()> {
        while let Some((address, length)) = self.take(bytes.len()) {
            space.write(address, bytes.split_off(..length).unwrap_or_default())?;
        }
        Ok(())
    }

    fn take(&mut self, most: usize) -> Option<(u64, usize)> {
        let [address, length] = self.parts.pop_if(|_| most > 0)?;
        let taken = length.min(most as u64);
        if taken < length {
            self.parts.push([address + taken, length - taken]);
        }
        Some((address, taken as usize))
    }
}

/// Where `lseek` leads in a file that shows no holes.
pub fn seek(from: u64, size: u64, [_, distance, whence, ..]: [u64; 6]) -> Result<u64> {
    let base = match whence as u32 {
        SEEK_SET => 0,
        SEEK_CUR => from,
        SEEK_END => size,
        SEEK_DATA | SEEK_HOLE if distance >= size => return Err(Errno::ENXIO.into()),
        SEEK_DATA => return Ok(distance),
        SEEK_HOLE => return Ok(size),
        _ => return Err(Errno::EINVAL.into()),
    };
    let to = (base as i64).checked_add(distance as i64);
    Ok(to.filter(|&to| to >= 0).ok_or(Errno::EINVAL)? as u64)
}

/// The error for a call that would have Linux move a file's bytes. Callers fall back on `read`.
pub fn bypass(number: S) -> Option<Errno> {
    match number {
        S::copy_file_range => Some(Errno::EXDEV),
        S::sendfile | S::splice | S::tee => Some(Errno::EINVAL),
        _ => None,
    }
}
