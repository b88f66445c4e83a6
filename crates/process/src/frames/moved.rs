//! Frames as anonymous pages, which `UFFDIO_MOVE` (Linux 6.8) takes from home and back.
//!
//! A page that is away faults with `SIGBUS`. Linux moves pages only between writable mappings,
//! so other memory is made writable for a move and protected again before the program runs.

use alloc::vec::Vec;
use core::ops::Range;

use abi::{
    calls::{Errno, Sysno},
    layout::PAGE_SIZE,
};
use defence::Mapping;
use linux::{
    descriptor,
    sys::{self, PRIVATE_ZEROS, abort, address_mut},
};
use linux_raw_sys::general::{
    MADV_POPULATE_WRITE, MAP_FIXED, O_CLOEXEC, UFFD_FEATURE_MOVE, UFFD_FEATURE_SIGBUS,
    UFFD_USER_MODE_ONLY,
};
use platform::Access;

use super::{Hidden, home, protect, protection};

const API_VERSION: u64 = 0xaa;
const UFFDIO_API: u64 = 0xc018_aa3f;
const UFFDIO_REGISTER: u64 = 0xc020_aa00;
const UFFDIO_MOVE: u64 = 0xc028_aa05;
const MISSING_PAGES_FAULT: u64 = 1;
/// Registers a range as a place to move to, and leaves its first touches to Linux.
const WRITE_PROTECTED_PAGES_FAULT: u64 = 2;
const DONT_WAKE: u64 = 1;

#[derive(Default)]
pub struct Moved {
    /// Memory that is writable for now, with its true protection.
    opened: Vec<(Range<u64>, Access)>,
}

impl Moved {
    pub fn map(&mut self, hidden: &Hidden, mappings: &[Mapping]) -> Result<(), Errno> {
        self.open_for(hidden, mappings)?;
        mappings
            .iter()
            .try_for_each(|mapping| move_page(home(mapping.frame), mapping.page * PAGE_SIZE))
    }

    pub fn unmap(&mut self, hidden: &Hidden, mappings: &[Mapping]) -> Result<(), Errno> {
        self.open_for(hidden, mappings)?;
        mappings
            .iter()
            .try_for_each(|mapping| move_page(mapping.page * PAGE_SIZE, home(mapping.frame)))
    }

    #[inline]
    pub fn reprotect(&mut self) {
        while let Some((range, access)) = self.opened.pop() {
            if let Err(errno) = protect(&range, access) {
                abort(format_args!("cannot protect the program's memory: {errno}"));
            }
        }
    }

    /// Opens no more than the span of the pages, since Linux walks all of a range to change it.
    fn open_for(&mut self, hidden: &Hidden, mappings: &[Mapping]) -> Result<(), Errno> {
        let addresses = || mappings.iter().map(|mapping| mapping.page * PAGE_SIZE);
        let span = addresses().min().unwrap_or(0)..addresses().max().unwrap_or(0) + PAGE_SIZE;
        for address in addresses() {
            let (range, &access) = hidden.get_key_value(&address).ok_or(Errno::EFAULT)?;
            if access != Access::WRITE
                && !self.opened.iter().any(|(open, _)| open.contains(&address))
            {
                let range = range.start.max(span.start)..range.end.min(span.end);
                protect(&range, Access::WRITE)?;
                self.opened.push((range, access));
            }
        }
        Ok(())
    }
}

pub fn open() -> Result<(), Errno> {
    // Faults in user mode are all that is needed, and that takes no privilege.
    descriptor::adopt(sys::plain(
        Sysno::userfaultfd,
        [(O_CLOEXEC | UFFD_USER_MODE_ONLY).into()],
    )?)?;
    control(
        UFFDIO_API,
        &mut [
            API_VERSION,
            (UFFD_FEATURE_SIGBUS | UFFD_FEATURE_MOVE).into(),
            0,
        ],
    )
    .inspect_err(|_| descriptor::close())
}

/// A forked child keeps the memory but not its registration.
pub fn reopen(hidden: &Hidden, homes: Range<u64>) -> Result<(), Errno> {
    descriptor::close();
    open()?;
    if !homes.is_empty() {
        register(&homes, WRITE_PROTECTED_PAGES_FAULT)?;
    }
    hidden
        .iter()
        .try_for_each(|(range, _)| register(range, MISSING_PAGES_FAULT))
}

pub fn add_homes(homes: Range<u64>) -> Result<(), Errno> {
    create(&homes, Access::WRITE)?;
    register(&homes, WRITE_PROTECTED_PAGES_FAULT)
}

pub fn reserve(range: &Range<u64>, access: Access) -> Result<(), Errno> {
    create(range, access)?;
    register(range, MISSING_PAGES_FAULT)
}

fn create(range: &Range<u64>, access: Access) -> Result<(), Errno> {
    let flags = (PRIVATE_ZEROS | MAP_FIXED).into();
    // SAFETY: the range is the program's, or homes that have no frames yet.
    unsafe {
        sys::raw(
            Sysno::mmap,
            [
                range.start,
                range.end - range.start,
                protection(access),
                flags,
                u64::MAX,
                0,
            ],
        )
    }?;
    sys::keep_pages_small(range);
    Ok(())
}

fn register(range: &Range<u64>, mode: u64) -> Result<(), Errno> {
    control(
        UFFDIO_REGISTER,
        &mut [range.start, range.end - range.start, mode, 0],
    )
}

fn move_page(from: u64, to: u64) -> Result<(), Errno> {
    for _ in 0..1000 {
        match control(UFFDIO_MOVE, &mut [to, from, PAGE_SIZE, DONT_WAKE, 0]) {
            Err(Errno::EAGAIN | Errno::EINTR) => {}
            Err(Errno::EBUSY) => {
                // SAFETY: it changes no byte. The page is shared since a fork, and this copies it.
                unsafe {
                    sys::raw(
                        Sysno::madvise,
                        [from, PAGE_SIZE, MADV_POPULATE_WRITE.into()],
                    )
                }?;
            }
            moved => return moved,
        }
    }
    Err(Errno::EBUSY)
}

fn control(command: u64, argument: &mut [u64]) -> Result<(), Errno> {
    // SAFETY: each use passes its command's structure. The pager touches no frame that is away.
    unsafe {
        sys::raw(
            Sysno::ioctl,
            [descriptor::word(), command, address_mut(argument)],
        )
    }
    .map(drop)
}
