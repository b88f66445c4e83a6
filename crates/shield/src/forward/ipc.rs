//! System V messages, and the values of a set of semaphores.

use abi::calls::{Sysno, ipc::*};
use platform::{Access, Platform};
use zerocopy::IntoBytes;

use super::{MOST_ITEM_BYTES, Output, stage::Stager};
use crate::{
    error::{Result, recover},
    own::{self, Own},
};

/// The bytes of a message's type.
pub const TYPE: usize = 8;
/// Among the words of a `semid_ds`.
const SET_SIZE: usize = 10;

impl<P: Platform> Stager<'_, P> {
    #[cold]
    pub fn queued(&mut self, address: u64, send: bool) -> Result<usize> {
        let size = self.staged.args[2];
        if (size as i64) < 0 || send && size > MOST_ITEM_BYTES {
            // Linux reads the type, and then refuses the size.
            self.request.set(2, u64::MAX);
            return Ok(self.copy(address, TYPE * usize::from(send))?.at);
        }
        let size = size.min(MOST_ITEM_BYTES);
        self.request.set(2, size);
        if send {
            return Ok(self.copy(address, TYPE + size as usize)?.at);
        }
        let place = self.room(address, TYPE + size as usize)?;
        self.staged.capacity = place.length.saturating_sub(TYPE) as u64;
        self.staged.outputs.push(Output::Queued(place));
        Ok(place.at)
    }

    /// The call has no size. Linux faults where it would go beyond the one that is known here.
    #[cold]
    pub fn semaphores(&mut self, address: u64, send: bool) -> Result<Option<usize>> {
        let id = self.staged.args[0] as u32;
        let count = match self.descriptors.ipc.semaphores(id) {
            Some(count) => count,
            None => self.ask_for_count(id)?,
        };
        let need = if send { Access::READ } else { Access::WRITE };
        let place = self.fenced(address, 2 * usize::from(count), need)?;
        if send {
            self.fetch(place)?;
        } else {
            self.request.bytes_mut(place.at, place.length).fill(0);
            self.staged.outputs.push(Output::Whole(place));
        }
        Ok(Some(place.at))
    }

    /// Zero if there is no such set.
    fn ask_for_count(&mut self, id: u32) -> Result<u16> {
        let mut status = [0_u64; 13];
        let args = &mut [
            Own::Int(id.into()),
            Own::Int(0),
            Own::Int(SEM_STAT_ANY.into()),
            Own::Out(status.as_mut_bytes()),
        ];
        let platform = &mut self.space.platform;
        let found = recover(own::call(platform, Sysno::semctl, args, i32::MAX as u64))?;
        Ok(found.map_or(0, |_| status[SET_SIZE] as u16))
    }
}

/// Whether a `msgrcv` with these arguments can give a message of this type.
pub fn is_wanted([.., wanted, flags, _]: [u64; 6], given: i64) -> bool {
    given > 0
        && match wanted as i64 {
            // It asks by position.
            _ if flags as u32 & MSG_COPY != 0 => true,
            0 => true,
            most @ ..0 => given as u64 <= most.unsigned_abs(),
            wanted => (given == wanted) == (flags as u32 & MSG_EXCEPT == 0),
        }
}
