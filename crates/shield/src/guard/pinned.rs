//! Descriptors of pinned files, which read from the checked copy.

use alloc::{format, sync::Arc};
use core::sync::atomic::Ordering::Relaxed;

use abi::calls::{Errno, Sysno};
use linux_raw_sys::{general::*, ioctl::FICLONE};
use platform::Platform;

use super::{
    Checker,
    transfer::{self, Transfer},
};
use crate::{
    descriptors::{OpenPinned, Origin},
    error::{Result, ensure, recover},
    own::{self, Own, file},
    step::Step,
};

const SENT_AT_ONCE: u64 = 64 << 10;

impl<P: Platform> Checker<'_, P> {
    pub(super) fn open_pinned(&mut self, path: &[u8], flags: u32) -> Result<u64> {
        let kept = flags & (O_CLOEXEC | O_DIRECTORY | O_NOFOLLOW | O_NONBLOCK);
        let args = &mut [
            Own::Path(path),
            Own::Int((O_RDONLY | O_NOCTTY | kept).into()),
        ];
        let fd = own::call(&mut self.space.platform, Sysno::open, args, i32::MAX as u64)? as i32;
        let origin = self.load_pinned(path, fd, 0);
        let origin = origin.inspect_err(|_| file::close(&mut self.space.platform, fd))?;
        self.adopt(fd, origin, flags)
    }

    pub(super) fn load_pinned(&mut self, path: &[u8], fd: i32, offset: u64) -> Result<Origin> {
        let source = self
            .guard
            .gate()
            .source(&mut self.space.platform, path, fd)?;
        Ok(Origin::Pinned(Arc::new(OpenPinned {
            file: source.pinned.ok_or(Errno::EACCES)?,
            offset: offset.into(),
        })))
    }

    pub(super) fn pinned_call(
        &mut self,
        number: Sysno,
        fd: i32,
        open: &OpenPinned,
        args: [u64; 6],
    ) -> Result<Option<Step>> {
        let (copy, own) = (&open.file.copy, open.offset.load(Relaxed));
        let value = match Transfer::decode(self.space, number, args)? {
            Some(transfer) if transfer.writes => return Err(Errno::EBADF.into()),
            Some(mut transfer) => {
                let bytes = copy.part(transfer.offset.unwrap_or(own), transfer.left());
                if transfer.offset.is_none() {
                    self.move_offset(fd, open, own + bytes.len() as u64, true)?;
                }
                transfer.scatter(self.space, bytes)?;
                bytes.len() as u64
            }
            None if number == Sysno::lseek => {
                let to = transfer::seek(own, copy.bytes.len() as u64, args)?;
                self.move_offset(fd, open, to, args[2] as u32 == SEEK_CUR)?;
                to
            }
            None if number == Sysno::sendfile && args[0] as i32 != fd => {
                self.send_pinned(fd, open, args)?
            }
            None if number == Sysno::ioctl && args[1] as u32 == FICLONE => {
                return Err(Errno::EXDEV.into());
            }
            None => return transfer::bypass(number).map_or(Ok(None), |errno| Err(errno.into())),
        };
        Ok(Some(Step::Return(value)))
    }

    /// Web servers know no other way. Callers whose output blocks fall back on `read`, and so do
    /// not hold up the other threads here.
    fn send_pinned(&mut self, fd: i32, open: &OpenPinned, args: [u64; 6]) -> Result<u64> {
        let [to, _, position, count, ..] = args;
        let flags = file::flags(&mut self.space.platform, to as i32)?;
        ensure(flags & O_NONBLOCK != 0, Errno::EINVAL)?;
        let given = self.space.get_unless_null::<u64>(position)?;
        let from = given.unwrap_or(open.offset.load(Relaxed));
        ensure(from as i64 >= 0 && count as i64 >= 0, Errno::EINVAL)?;

        // A short count tells nginx that the socket is full, so go on until it is.
        let mut sent = 0;
        loop {
            let part = (open.file.copy).part(from + sent, (count - sent).min(SENT_AT_ONCE));
            let length = part.len() as u64;
            if length == 0 {
                break;
            }
            let words = &mut [Own::Int(to), Own::In(part), Own::Int(length)];
            match recover(own::call(
                &mut self.space.platform,
                Sysno::write,
                words,
                length,
            ))? {
                Err(errno) if sent == 0 => return Err(errno.into()),
                Err(_) | Ok(0) => break,
                Ok(written) => sent += written,
            }
        }
        match given {
            Some(_) => self.space.put(position, from + sent)?,
            None => self.move_offset(fd, open, from + sent, true)?,
        }
        Ok(sent)
    }

    /// The host keeps the offset too. Its word cannot be taken for it, but it shows when another
    /// process has moved it.
    fn move_offset(&mut self, fd: i32, open: &OpenPinned, to: u64, relative: bool) -> Result<()> {
        let (distance, whence) = match relative {
            true => (to.wrapping_sub(open.offset.load(Relaxed)), SEEK_CUR),
            false => (to, SEEK_SET),
        };
        if file::seek(&mut self.space.platform, fd, distance, whence)? != to {
            let name = open.file.name();
            let why = format!("processes cannot share an offset in the pinned file {name}");
            return self.refuse(Errno::ESTALE, why);
        }
        open.offset.store(to, Relaxed);
        Ok(())
    }
}
