//! Calls on the descriptors of private files. None reaches the host as it was made.

use alloc::vec;

use abi::{
    calls::{Errno, Sysno as S},
    inherited::Handle,
};
use linux_raw_sys::{
    general::*,
    ioctl::{FICLONE, FIONBIO, FIONREAD},
};
use platform::Platform;
use trust::sealing::Description;

use super::{
    Checker, Intent, explain_claim,
    transfer::{self, Transfer},
};
use crate::{
    error::{Result, ensure, recover},
    private::{self, Lock, MOST_AT_ONCE, Volume},
    step::Step,
};

const SETTABLE: u32 = O_APPEND | O_NONBLOCK;

impl<P: Platform> Checker<'_, P> {
    pub(super) fn private_call(
        &mut self,
        number: S,
        handle: Handle,
        args: [u64; 6],
    ) -> Result<Step> {
        let (volume, command) = (handle.inode.volume, args[1] as u32);
        match (number, command) {
            (S::flock, _) => return self.lock_whole(handle, args),
            (S::fcntl, F_SETLK | F_SETLKW) => {
                let lock = self.space.get(args[2])?;
                let (fd, lock) = self.files.with(self.space, volume, |volume| {
                    volume.translate(handle, lock, true)
                })?;
                return self.send_lock(fd, command, lock);
            }
            (S::ioctl, FICLONE) => return Err(Errno::EOPNOTSUPP.into()),
            _ => transfer::bypass(number).map_or(Ok(()), Err)?,
        }
        let value = self.files.with(self.space, volume, |volume| {
            let mut own = volume.description(handle)?;
            let value = serve(volume, handle, &mut own, number, args)?;
            volume.update(handle, own).map(|()| value)
        });
        explain_claim(self.console, &mut self.space.platform, value).map(Step::Return)
    }

    fn lock_whole(&mut self, handle: Handle, [fd, operation, ..]: [u64; 6]) -> Result<Step> {
        let kind = match operation as u32 & !LOCK_NB {
            LOCK_SH => F_RDLCK,
            LOCK_EX => F_WRLCK,
            LOCK_UN => F_UNLCK,
            _ => return Err(Errno::EINVAL.into()),
        };
        let (fd, platform) = (fd as i32, &mut self.space.platform);
        let lock = private::whole_file(handle.inode, kind);
        match recover(lock.send(platform, fd, F_OFD_SETLK))? {
            Err(Errno::EAGAIN) if operation as u32 & LOCK_NB == 0 => {
                // `flock` lets go of what it holds before it waits.
                private::whole_file(handle.inode, F_UNLCK).send(platform, fd, F_OFD_SETLK)?;
                self.send_lock(fd, F_OFD_SETLKW, lock)
            }
            taken => Ok(taken.map(|_| Step::Return(0))?),
        }
    }

    /// As a call of the program's, so that other threads and signals go on while it waits.
    fn send_lock(&mut self, fd: i32, command: u32, lock: Lock) -> Result<Step> {
        self.intend(Intent::Lock(lock));
        Ok(Step::Forward(
            S::fcntl,
            [fd as u64, command.into(), 0, 0, 0, 0],
        ))
    }
}

fn serve<P: Platform>(
    volume: &mut Volume<P>,
    handle: Handle,
    own: &mut Description,
    number: S,
    args: [u64; 6],
) -> Result<u64> {
    let command = args[1] as u32;
    if (number, command) == (S::fcntl, F_GETFL) {
        return Ok(own.flags.into());
    }
    ensure(own.flags & O_PATH == 0, Errno::EBADF)?;
    if let Some(transfer) = Transfer::decode(volume.space, number, args)? {
        return move_bytes(volume, own, transfer);
    }
    match (number, command) {
        (S::lseek, _) => {
            own.offset = transfer::seek(own.offset, volume.size(own.node)?, args)?;
            return Ok(own.offset);
        }
        (S::getdents64, _) => {
            let (listing, next) = volume.list(own.node, own.offset, args[2] as u32 as usize)?;
            volume.space.write(args[1], &listing)?;
            own.offset = next;
            return Ok(listing.len() as u64);
        }
        (S::ftruncate, _) => {
            let valid = own.flags & O_ACCMODE != O_RDONLY && args[1] as i64 >= 0;
            ensure(valid, Errno::EINVAL)?;
            volume.resize(own.node, args[1])?;
        }
        (S::fsync | S::fdatasync | S::sync_file_range, _) => volume.sync()?,
        (S::fadvise64 | S::readahead, _) => {}
        (S::fcntl, F_SETFL) => own.flags = own.flags & !SETTABLE | args[2] as u32 & SETTABLE,
        (S::fcntl, F_GETLK) => {
            let asked = volume.space.get(args[2])?;
            let found = volume.test_lock(handle, asked)?;
            volume.space.put(args[2], found)?;
        }
        (S::ioctl, FIONBIO) => {
            let on = volume.space.get::<u32>(args[2])? != 0;
            own.flags = own.flags & !O_NONBLOCK | if on { O_NONBLOCK } else { 0 };
        }
        (S::ioctl, FIONREAD) => {
            let left = volume.size(own.node)?.saturating_sub(own.offset);
            volume
                .space
                .put(args[2], left.min(i32::MAX as u64) as i32)?;
        }
        (S::ioctl, _) => return Err(Errno::ENOTTY.into()),
        (S::fcntl, _) => return Err(Errno::EINVAL.into()),
        (S::fallocate | S::getdents, _) => return Err(Errno::EOPNOTSUPP.into()),
        // Shells ask these to learn whether their input is a socket.
        (S::getsockname | S::getpeername | S::getsockopt | S::sendto | S::recvfrom, _) => {
            return Err(Errno::ENOTSOCK.into());
        }
        _ => return Err(Errno::EINVAL.into()),
    }
    Ok(0)
}

fn move_bytes<P: Platform>(
    volume: &mut Volume<P>,
    own: &mut Description,
    mut transfer: Transfer,
) -> Result<u64> {
    let forbidden = if transfer.writes { O_RDONLY } else { O_WRONLY };
    ensure(own.flags & O_ACCMODE != forbidden, Errno::EBADF)?;
    let start = match transfer.writes && own.flags & O_APPEND != 0 {
        true => volume.size(own.node)?,
        false => transfer.offset.unwrap_or(own.offset),
    };
    let mut total = transfer.left();
    if !transfer.writes && !volume.is_folder(own.node)? {
        total = total.min(volume.size(own.node)?.saturating_sub(start));
    }
    let mut buffer = vec![0; MOST_AT_ONCE.min(total as usize)];
    let mut done = 0;
    while done < total {
        let part = &mut buffer[..MOST_AT_ONCE.min((total - done) as usize)];
        let moved = match transfer.writes {
            true => (transfer.gather(volume.space, part))
                .and_then(|()| volume.write(own.node, start + done, part)),
            false => (volume.read(own.node, start + done, part))
                .and_then(|_| transfer.scatter(volume.space, part)),
        };
        match recover(moved)? {
            Ok(()) => done += part.len() as u64,
            Err(_) if done > 0 => break,
            Err(errno) => return Err(errno.into()),
        }
    }
    if transfer.writes && own.flags & O_DSYNC != 0 {
        volume.sync()?;
    }
    if transfer.offset.is_none() && done > 0 {
        own.offset = start + done;
    }
    Ok(done)
}
