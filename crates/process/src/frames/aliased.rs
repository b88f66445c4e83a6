//! Frames as pages of a memfd, with one mapping for each run of them that is in use.

use core::ops::Range;

use abi::calls::{Errno, Sysno};
use defence::Mapping;
use linux::{
    descriptor, memory_file,
    sys::{self, FRAMES, READ_WRITE},
};
use linux_raw_sys::general::{
    MAP_FIXED, MAP_POPULATE, MAP_SHARED, MFD_CLOEXEC, SEEK_DATA, SEEK_HOLE,
};

use super::{Hidden, Run, protection, runs};

/// Well below Linux's default of 65,530 mappings a process.
pub const MAPPING_LIMIT: usize = 50_000;

pub fn open() -> Result<(), Errno> {
    descriptor::adopt(create()?)
}

pub fn add_homes(homes: Range<u64>) -> Result<(), Errno> {
    let size = homes.end - FRAMES.start;
    with_room_for(size, || {
        sys::plain(Sysno::ftruncate, [descriptor::word(), size])
    })?;
    show(homes.clone(), homes.start, READ_WRITE.into(), 0)?;
    sys::keep_pages_small(&homes);
    Ok(())
}

pub fn map(hidden: &Hidden, mappings: &[Mapping]) -> Result<(), Errno> {
    runs(hidden, mappings).try_for_each(|Run { at, home }| {
        let access = *hidden.get(&at.start).ok_or(Errno::EFAULT)?;
        show(at, home, protection(access), MAP_POPULATE)
    })
}

pub fn clear(homes: &Range<u64>) -> Result<(), Errno> {
    const PUNCH_HOLE_AND_KEEP_SIZE: u64 = 3;
    let (offset, length) = (homes.start - FRAMES.start, homes.end - homes.start);
    let words = [descriptor::word(), PUNCH_HOLE_AND_KEEP_SIZE, offset, length];
    sys::plain(Sysno::fallocate, words).map(drop)
}

/// A new memfd with the frames as they are now. Those never touched stay holes.
pub fn copy(homes: &Range<u64>) -> Result<u64, Errno> {
    let fill = |copy: u64| {
        sys::plain(Sysno::ftruncate, [copy, homes.end - homes.start])?;
        let seek = |from: u64, whence: u32| {
            sys::plain(Sysno::lseek, [descriptor::word(), from, whence.into()])
        };
        let mut done = 0;
        while let Ok(start) = seek(done, SEEK_DATA) {
            let length = seek(start, SEEK_HOLE)? - start;
            // SAFETY: it reads frames at home.
            done = start
                + unsafe { sys::raw(Sysno::pwrite64, [copy, homes.start + start, length, start]) }?;
        }
        Ok(copy)
    };
    let copy = create()?;
    with_room_for(homes.end - homes.start, || fill(copy))
        .inspect_err(|_| _ = sys::plain(Sysno::close, [copy]))
}

/// Switches to a copy of the frames.
pub fn adopt(copy: u64, homes: Range<u64>) -> Result<(), Errno> {
    descriptor::close();
    descriptor::adopt(copy)?;
    if homes.is_empty() {
        Ok(())
    } else {
        add_homes(homes)
    }
}

fn with_room_for<T>(size: u64, work: impl FnOnce() -> T) -> T {
    memory_file::with_room_for(size, work).unwrap_or_else(|| {
sys::abort(format_args!(
"without userfaultfd, memory counts against the hard limit on file sizes (ulimit -Hf), and {size} bytes pass it"
))
})
}

fn create() -> Result<u64, Errno> {
    memory_file::create(c"pageblind-frames", MFD_CLOEXEC)
}

fn show(at: Range<u64>, home: u64, protection: u64, flags: u32) -> Result<(), Errno> {
    let flags = (flags | MAP_SHARED | MAP_FIXED).into();
    // SAFETY: `at` is the program's hidden memory, or the frames' own homes.
    unsafe {
        sys::raw(
            Sysno::mmap,
            [
                at.start,
                at.end - at.start,
                protection,
                flags,
                descriptor::word(),
                home - FRAMES.start,
            ],
        )
    }
    .map(drop)
}
