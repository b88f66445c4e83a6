//! Taking turns at one entry of the cache, so that runs which start together rewrite a file once.

use abi::calls::{Errno, Sysno};
use blake3::Hash;
use linux_raw_sys::general::{F_OFD_SETLK, F_WRLCK, O_CREAT, O_NOFOLLOW, O_NONBLOCK, O_WRONLY};
use platform::Platform;
use zerocopy::IntoBytes;

use crate::{
    error::{Result, recover},
    own::{self, NANOSECONDS, Own, file},
};

const PAUSE_NANOSECONDS: u64 = 4_000_000;
/// Whoever has the turn may be stopped. It is given ten seconds, and one more for each MiB.
const LEAST_SECONDS: u64 = 10;

/// Does `work` for a file of `size` bytes while no other run has the turn for `key`, or else
/// regardless. A turn is a lock on one byte of the file at `path`.
pub fn take<P: Platform, T>(
    platform: &mut P,
    path: &[u8],
    key: Hash,
    size: u64,
    work: impl FnOnce(&mut P) -> Result<T>,
) -> Result<T> {
    let flags = O_WRONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK;
    let Ok(fd) = recover(file::open(platform, path, flags, 0o600))? else {
        return work(platform);
    };
    let byte = (key.as_bytes()[..7].iter()).fold(0, |sum, &byte| sum << 8 | u64::from(byte));
    let pauses = (LEAST_SECONDS + (size >> 20)) * (NANOSECONDS / PAUSE_NANOSECONDS);
    let done = wait(platform, fd, byte, pauses).and_then(|()| work(platform));
    file::close(platform, fd);
    done
}

fn wait(platform: &mut impl Platform, fd: i32, byte: u64, pauses: u64) -> Result<()> {
    let (lock, pause) = ([F_WRLCK.into(), byte, 1, 0], [0, PAUSE_NANOSECONDS]);
    for _ in 0..pauses {
        let args = &mut [
            Own::Int(fd as u64),
            Own::Int(F_OFD_SETLK.into()),
            Own::In(lock.as_bytes()),
        ];
        if recover(own::call(platform, Sysno::fcntl, args, 0))? != Err(Errno::EAGAIN) {
            break;
        }
        let args = &mut [Own::In(pause.as_bytes())];
        _ = recover(own::call(platform, Sysno::nanosleep, args, 0))?;
    }
    Ok(())
}
