//! Attaching System V shared memory.

use alloc::vec::Vec;

use abi::{
    calls::{Errno, Sysno, ipc::*},
    layout::{PAGE_SIZE, PROGRAM, is_programs, page_ceil, page_floor},
};
use platform::{Access, Platform};
use space::Segment;
use zerocopy::IntoBytes;

use super::{Mapper, page_range};
use crate::{
    error::{Error, Result, ensure, recover},
    own::{self, Own},
    step::Step,
};

// Among the words of a `shmid_ds`.
const KEY: usize = 0;
const SIZE: usize = 6;
const CREATOR: usize = 10;

/// With huge pages, a segment would take more addresses than its size says.
pub fn shmget(args: [u64; 6]) -> Result<Step> {
    ensure(args[2] as u32 & SHM_HUGETLB == 0, Errno::ENOMEM)?;
    Ok(Step::Forward(Sysno::shmget, args))
}

impl<P: Platform> Mapper<'_, P> {
    pub fn shmat(&mut self, [id, address, flags, ..]: [u64; 6]) -> Result<u64> {
        let (id, asks) = (id as u32, |flag: u32| flags as u32 & flag != 0);
        let start = page_floor(address);
        ensure(start == address || asks(SHM_RND), Errno::EINVAL)?;
        ensure(start != 0 || !asks(SHM_REMAP), Errno::EINVAL)?;
        // The host would say how much is replaced, or what code there is.
        ensure(
            !asks(SHM_REMAP | SHM_EXEC) || !self.guard.is_active(),
            Errno::EACCES,
        )?;

        let mut status = [0_u64; 14];
        let args = &mut [
            Own::Int(id.into()),
            Own::Int(IPC_STAT.into()),
            Own::Out(status.as_mut_bytes()),
        ];
        own::call(&mut self.space.platform, Sysno::shmctl, args, 0)?;
        if status[SIZE] == 0 {
            return Err(Error::malformed(Sysno::shmctl, "an empty segment"));
        }
        let length = page_ceil(status[SIZE]).filter(|&length| length < PROGRAM.end);
        let length = length.ok_or(Errno::ENOMEM)?;
        self.space.ensure_few_areas()?;
        let start = match address {
            0 => self.place(0, length, false, false)?,
            _ => start,
        };
        let range = page_range(start, length)?;
        ensure(is_programs(&range), Errno::EINVAL)?;
        ensure(asks(SHM_REMAP) || self.space.is_free(&range), Errno::EINVAL)?;
        ensure(!self.space.is_sealed(&range), Errno::EPERM)?;

        let access = Access {
            read: true,
            write: !asks(SHM_RDONLY),
            execute: asks(SHM_EXEC),
        };
        let segment = Segment {
            id,
            key: status[KEY] as u32,
            creator: status[CREATOR] as u32,
        };
        self.scheduler().forget_code(&range)?;
        match recover(self.space.attach(range.clone(), access, segment))? {
            Err(Errno::EREMOTE) => {
                let why = "a System V segment that was made outside would show Linux its contents; share a file instead";
                (self.console).refuse(&mut self.space.platform, Errno::EACCES, why.into())?
            }
            attached => attached?,
        }
        self.forget_lock(range).map(|()| start)
    }

    /// Whatever is left of the segment that was attached there.
    pub fn shmdt(&mut self, address: u64) -> Result<()> {
        let parts = self.space.areas().filter(|(_, area)| {
            (area.file.as_ref()).is_some_and(|span| span.file.is_segment && span.base == address)
        });
        let parts = Vec::from_iter(parts.map(|(range, _)| range.clone()));
        ensure(
            address.is_multiple_of(PAGE_SIZE) && !parts.is_empty(),
            Errno::EINVAL,
        )?;
        for part in parts {
            // Linux, too, does not say that it has left one.
            if !self.space.is_sealed(&part) {
                self.unmap(part)?;
            }
        }
        Ok(())
    }
}
