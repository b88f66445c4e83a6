//! Structures that say in a header how long they are.

use abi::{calls::Sysno, layout::PAGE_SIZE};
use platform::Platform;
use zerocopy::IntoBytes;

use super::{MOST_ITEM_BYTES, Output, Place, stage::Stager};
use crate::error::{Result, recover};

/// Of a file handle, without its header.
const LONGEST_HANDLE: u32 = 128;
/// What a size of zero stands for in a `sched_attr`.
const FIRST_SIZE: usize = 48;

/// A header that asks for items, which Linux puts after it and counts.
pub struct Header {
    pub size: usize,
    pub item: usize,
    asked_at: usize,
    pub given_at: usize,
    /// Where the two words begin that Linux writes.
    pub reply_at: usize,
    /// The most items that get room.
    most: u32,
    /// Whether to ask for none is to ask how many there are.
    pub can_count: bool,
}

impl Header {
    pub const HANDLE: Self = Self {
        size: 8,
        item: 1,
        asked_at: 0,
        given_at: 0,
        reply_at: 0,
        // So that Linux still refuses what is too long.
        most: LONGEST_HANDLE + 1,
        can_count: false,
    };
    pub const EXTENTS: Self = Self {
        size: 32,
        item: 56,
        asked_at: 24,
        given_at: 20,
        reply_at: 16,
        most: MOST_ITEM_BYTES as u32 / 56,
        can_count: true,
    };
}

impl<P: Platform> Stager<'_, P> {
    #[cold]
    pub fn extensible(&mut self, address: u64) -> Result<Option<usize>> {
        let Ok(size) = recover(self.space.get::<u32>(address))? else {
            return Ok(None);
        };
        let length = match size {
            0 => FIRST_SIZE,
            // Linux refuses it unread.
            _ if u64::from(size) > PAGE_SIZE => 4,
            _ => size.max(4) as usize,
        };
        let place = self.copy_with_size(address, length, size)?;
        if self.staged.call.number == Sysno::sched_setattr {
            (self.staged.outputs).push(Output::OwnSize(place.cut(4), size));
        }
        Ok(Some(place.at))
    }

    #[cold]
    pub fn handle(&mut self, address: u64) -> Result<Option<usize>> {
        let Ok(size) = recover(self.space.get::<u32>(address))? else {
            return Ok(None);
        };
        let rest = if size > LONGEST_HANDLE { 0 } else { size };
        let place = self.copy_with_size(address, Header::HANDLE.size + rest as usize, size)?;
        Ok(Some(place.at))
    }

    #[cold]
    pub fn counted(&mut self, address: u64, header: &'static Header) -> Result<Option<usize>> {
        let count_at = address.saturating_add(header.asked_at as u64);
        let Ok(asked) = recover(self.space.get::<u32>(count_at))? else {
            return Ok(None);
        };
        let asked = asked.min(header.most);
        let place = self.room(address, header.size + asked as usize * header.item)?;
        self.fetch(place.cut(header.asked_at))?;
        self.set_word(place.field(header.asked_at, 4), asked);
        (self.staged.outputs).push(Output::Counted(place, header, asked));
        Ok(Some(place.at))
    }

    /// Another thread may have changed the size since it was read.
    fn copy_with_size(&mut self, address: u64, length: usize, size: u32) -> Result<Place> {
        let place = self.copy(address, length)?;
        self.set_word(place.cut(4), size);
        Ok(place)
    }

    pub fn set_word(&mut self, place: Place, word: u32) {
        let bytes = self.request.bytes_mut(place.at, place.length);
        bytes.copy_from_slice(&word.as_bytes()[..place.length]);
    }
}
