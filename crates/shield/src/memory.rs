//! The program's address space, and what the shield does for it.

use alloc::{vec, vec::Vec};

use abi::{calls::Errno, launch::FileId, trace::Tag};
use linux_raw_sys::general::{AT_FDCWD, O_ACCMODE, O_RDWR, RLIMIT_STACK, UIO_MAXIOV};
use platform::Platform;
use space::{OpenFile, Runtime, Services, Stamp};
use zerocopy::IntoBytes;

use crate::{
    error::{Error, Result, ensure, recover},
    own::{self, file},
    trace::Trace,
};

pub type Space<P> = space::Space<P, Shielded>;

pub struct Shielded;

impl Runtime for Shielded {
    type Error = Error;
    type Trace = Trace;

    fn is_errno(error: &Error) -> bool {
        matches!(error, Error::Errno(_))
    }
}

impl<P: Platform> Services<P> for Shielded {
    fn identify(platform: &mut P, fd: i32) -> Result<OpenFile> {
        let status = file::status(platform, fd)?;
        Ok(OpenFile {
            id: status.id,
            name: file::name(platform, fd).unwrap_or_default(),
            stamp: status.stamp(),
            is_regular: status.is_regular(),
        })
    }

    fn is_open_to_write(platform: &mut P, fd: i32) -> Result<bool> {
        Ok(file::flags(platform, fd)? & O_ACCMODE == O_RDWR)
    }

    fn stamp(platform: &mut P, path: &[u8], id: FileId) -> Result<Option<Stamp>> {
        let status = recover(file::status_at(platform, AT_FDCWD, path, 0))?;
        let status = status.ok().filter(|status| status.id == id);
        Ok(status.map(|status| status.stamp()))
    }

    fn stack_limit(platform: &mut P) -> Result<u64> {
        own::limit(platform, RLIMIT_STACK)
    }

    fn free_memory(platform: &mut P) -> Option<u64> {
        own::memory_figure(platform, "MemAvailable")
    }

    fn most_mappings(platform: &mut P) -> Option<usize> {
        let text = file::read_small(platform, b"/proc/sys/vm/max_map_count").ok()?;
        str::from_utf8(&text).ok()?.trim().parse().ok()
    }

    fn record(trace: &mut Trace, platform: &mut P, bytes: &[u8], tag: Tag, words: &[u64]) {
        if !bytes.is_empty() {
            trace.attach(platform, bytes);
        }
        trace.put(platform, tag, words);
    }
}

/// The addresses and lengths in one of the program's `iovec` arrays.
pub fn read_vectors<P: Platform>(
    space: &mut Space<P>,
    address: u64,
    count: u64,
) -> Result<Vec<[u64; 2]>> {
    ensure(count <= UIO_MAXIOV.into(), Errno::EINVAL)?;
    let mut parts = vec![[0_u64; 2]; count as usize];
    space.read(address, parts.as_mut_bytes())?;
    let are_sound = parts.iter().all(|&[_, length]| length as i64 >= 0);
    ensure(are_sound, Errno::EINVAL).map(|()| parts)
}
