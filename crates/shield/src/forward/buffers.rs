//! Room in a request for the program's buffers. It ends in a hole where their memory ends.

use alloc::{vec, vec::Vec};

use abi::calls::{Content, Sysno};
use linux_raw_sys::general::UIO_MAXIOV;
use platform::{Access, MOST_TRANSFER, Platform};
use zerocopy::IntoBytes;

use super::{Output, Place, UNREACHABLE, stage::Stager};
use crate::error::Result;

/// The most file data that a hole stands for. It exceeds every limit on a datagram or a value.
const LONGEST_HOLE: u64 = 1 << 20;

/// Whether Linux would look at a buffer at all.
pub fn is_reachable(address: u64, length: u64) -> bool {
    address.saturating_add(length) < 1 << 47
}

impl<P: Platform> Stager<'_, P> {
    #[inline(always)]
    pub fn lay(&mut self, address: u64, length: usize, need: Access) -> Result<Place> {
        let reach = self.space.extent(address, length as u64, need) as usize;
        self.lay_as_far_as(address, reach, length)
    }

    #[inline(always)]
    pub fn lay_as_far_as(&mut self, address: u64, reach: usize, length: usize) -> Result<Place> {
        Ok(Place {
            to: address,
            at: match reach == length {
                true => self.request.reserve(length)?,
                false => self.request.reserve_with_hole(reach, length)?,
            },
            length: reach,
        })
    }

    pub fn copy(&mut self, address: u64, length: usize) -> Result<Place> {
        let place = self.lay(address, length, Access::READ)?;
        self.fetch(place).map(|()| place)
    }

    #[inline(always)]
    pub fn fetch(&mut self, place: Place) -> Result<()> {
        let bytes = self.request.bytes_mut(place.at, place.length);
        self.space.read(place.to, bytes)
    }

    pub fn room(&mut self, address: u64, length: usize) -> Result<Place> {
        let place = self.lay(address, length, Access::WRITE)?;
        self.request.bytes_mut(place.at, place.length).fill(0);
        Ok(place)
    }

    /// File data with its size in the argument `count`: to receive as `content`, or to send.
    #[inline(always)]
    pub fn data(
        &mut self,
        address: u64,
        count: usize,
        content: Option<Content>,
    ) -> Result<Option<usize>> {
        use Sysno as S;
        let (wanted, moved) = (self.staged.args[count], self.staged.moved);
        let checked = match self.staged.call.number {
            S::read | S::write | S::pread64 | S::pwrite64 => wanted,
            _ => wanted.min(MOST_TRANSFER),
        };
        if !is_reachable(address, checked) {
            return Ok(None);
        }
        let (address, left) = (address + moved, wanted.min(MOST_TRANSFER) - moved);
        let need = content.map_or(Access::READ, |_| Access::WRITE);
        let reach = self.space.extent(address, left.min(P::MOST_BYTES), need);
        let length = left.min(P::MOST_BYTES).min(reach + LONGEST_HOLE);
        self.staged.has_more = reach == length && length < left;
        self.request.set(count, length);
        let place = self.lay_as_far_as(address, reach as usize, length as usize)?;
        match content {
            Some(content) => self.staged.outputs.push(Output::Filled(place, 1, content)),
            None => self.fetch(place)?,
        }
        self.staged.capacity = content.map_or(length, |_| reach);
        Ok(Some(place.at))
    }

    /// Linux sees one `iovec`, with the parts joined. `None` if it is to refuse the list.
    pub fn vector(&mut self, address: u64, count: u32, send: bool) -> Result<Option<usize>> {
        if count > UIO_MAXIOV {
            return Ok(None);
        }
        let mut vectors = vec![[0_u64; 2]; count as usize];
        let list = vectors.as_mut_bytes();
        let listed = self.space.extent(address, list.len() as u64, Access::READ) as usize;
        self.space.read(address, &mut list[..listed / 16 * 16])?;
        let checked = |length: u64| length.min(if count == 1 { MOST_TRANSFER } else { u64::MAX });
        if vectors.iter().any(|&[_, length]| (length as i64) < 0) {
            return Ok(Some(self.request.push([0, u64::MAX].as_bytes())?));
        } else if listed < 16 * vectors.len() {
            return Ok(None);
        } else if !(vectors.iter()).all(|&[base, length]| is_reachable(base, checked(length))) {
            return Ok(Some(self.request.push([UNREACHABLE, 1].as_bytes())?));
        }

        let (mut skipped, need) = (0, if send { Access::READ } else { Access::WRITE });
        let total: u64 = vectors.iter().map(|[_, length]| length).sum();
        let left = total.min(MOST_TRANSFER).saturating_sub(self.staged.moved);
        let (wanted, mut reach, mut parts) = (left.min(P::MOST_BYTES), 0, Vec::new());
        for [base, length] in vectors {
            let skip = length.min(self.staged.moved - skipped);
            let (to, length) = (base + skip, (length - skip).min(wanted - reach));
            let found = self.space.extent(to, length, need);
            parts.push(Place {
                to,
                at: reach as usize,
                length: found as usize,
            });
            (skipped, reach) = (skipped + skip, reach + found);
            if found < length {
                break;
            }
        }
        let length = wanted.min(reach + LONGEST_HOLE);
        self.staged.has_more = reach == length && length < left;
        self.staged.capacity = if send { length } else { reach };

        let start = self.lay_as_far_as(0, reach as usize, length as usize)?.at;
        parts.iter_mut().for_each(|part| part.at += start);
        if send {
            parts.into_iter().try_for_each(|part| self.fetch(part))?;
        } else {
            self.staged.outputs.push(Output::Scatter(parts));
        }
        let joined = self.request.push([0, length].as_bytes())?;
        self.request.point_within(joined, start);
        Ok(Some(joined))
    }
}
