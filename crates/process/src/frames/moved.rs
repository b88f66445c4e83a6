//! Frames as anonymous pages, which `UFFDIO_MOVE` (Linux 6.8) takes from home and back.
//!
//! A page that is away faults with `SIGBUS`. Linux moves pages only between writable mappings. So a
//! hot page that is not writable is a copy of its frame, which stays at home. Others are made
//! writable for a move, and protected again before the program runs.

use alloc::vec::Vec;
use core::ops::Range;

use abi::{
    calls::{Errno, Sysno},
    layout::PAGE_SIZE,
};
use defence::Mapping;
use linux::{
    copy, descriptor,
    sys::{self, PRIVATE_ZEROS, abort, address_mut},
};
use linux_raw_sys::general::{
    MADV_DONTNEED_LOCKED, MADV_POPULATE_WRITE, O_CLOEXEC, PROT_READ, UFFD_FEATURE_MOVE,
    UFFD_FEATURE_SIGBUS, UFFD_USER_MODE_ONLY,
};
use platform::Access;
use rangemap::RangeSet;

use super::{Hidden, Run, advise, create, home, is_closed, protect, runs, stretches};

const API_VERSION: u64 = 0xaa;
const UFFDIO_API: u64 = 0xc018_aa3f;
const UFFDIO_REGISTER: u64 = 0xc020_aa00;
const UFFDIO_COPY: u64 = 0xc028_aa03;
const UFFDIO_MOVE: u64 = 0xc028_aa05;
const MISSING_PAGES_FAULT: u64 = 1;
/// Registers a range as a place to move to, and leaves its first touches to Linux.
const WRITE_PROTECTED_PAGES_FAULT: u64 = 2;
const DONT_WAKE: u64 = 1;
const ZEROS: u64 = 256 * PAGE_SIZE;

#[derive(Default)]
pub struct Moved {
    /// Memory that is writable for now, with its true protection.
    opened: Vec<(Range<u64>, Access)>,
    /// The address of [`ZEROS`] bytes to copy from, once they are needed.
    zeros: u64,
    copies: RangeSet<u64>,
    /// Copies that have been made writable, so that their frames are out of date.
    written: RangeSet<u64>,
}

impl Moved {
    pub fn map(
        &mut self,
        hidden: &Hidden,
        mappings: &[Mapping],
        is_hot: bool,
    ) -> Result<(), Errno> {
        if !is_hot {
            self.open_for(hidden, mappings)?;
        }
        runs(hidden, mappings).try_for_each(|Run { at, home }| {
            let is_copy = is_hot && is_closed(hidden, &at);
            self.copies.extend(is_copy.then(|| at.clone()));
            let command = if is_copy { UFFDIO_COPY } else { UFFDIO_MOVE };
            fill(command, at.start, home, at.end - at.start)
        })
    }

    /// These frames come to be at their pages, which takes no move and no flush of any TLB.
    pub fn map_new(&mut self, mappings: &[Mapping]) -> Result<(), Errno> {
        if self.zeros == 0 {
            self.zeros = sys::map_own(ZEROS, PROT_READ, PRIVATE_ZEROS, -1, 0)?;
        }
        let parts = mappings.chunks((ZEROS / PAGE_SIZE) as usize);
        (parts.flat_map(stretches))
            .try_for_each(|at| fill(UFFDIO_COPY, at.start, self.zeros, at.end - at.start))
    }

    pub fn unmap(&mut self, hidden: &Hidden, mappings: &[Mapping]) -> Result<(), Errno> {
        let is_copy = |mapping: &&Mapping| self.copies.contains(&(mapping.page * PAGE_SIZE));
        let (copied, moved): (Vec<_>, Vec<_>) = mappings.iter().partition(is_copy);
        for Mapping { page, frame } in &copied {
            if self.written.contains(&(page * PAGE_SIZE)) {
                // SAFETY: the frame's home is mapped, and nothing borrows it meanwhile.
                let count = unsafe { copy::between(home(*frame), page * PAGE_SIZE, PAGE_SIZE) };
                (count == PAGE_SIZE).then_some(()).ok_or(Errno::EFAULT)?;
            }
        }
        // A chunk comes in the order of its frames, and needs but one call.
        let whole =
            Some(span(&copied)).filter(|at| at.end - at.start == copied.len() as u64 * PAGE_SIZE);
        let parts = stretches(&copied).filter(|_| whole.is_none());
        for at in whole.clone().into_iter().chain(parts) {
            advise(&at, MADV_DONTNEED_LOCKED)?;
            self.written.remove(at.clone());
            self.copies.remove(at);
        }
        self.open_for(hidden, &moved)?;
        runs(hidden, &moved)
            .try_for_each(|Run { at, home }| fill(UFFDIO_MOVE, home, at.start, at.end - at.start))
    }

    pub fn note_writable(&mut self, range: &Range<u64>) {
        let cut = |own: &Range<u64>| own.start.max(range.start)..own.end.min(range.end);
        self.written.extend(self.copies.overlapping(range).map(cut));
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
        let span = span(mappings);
        for address in mappings.iter().map(|mapping| mapping.page * PAGE_SIZE) {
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

/// From the lowest page to the highest, or one page if there is none.
fn span(mappings: &[Mapping]) -> Range<u64> {
    let addresses = || mappings.iter().map(|mapping| mapping.page * PAGE_SIZE);
    addresses().min().unwrap_or(0)..addresses().max().unwrap_or(0) + PAGE_SIZE
}

/// Frames whose homes are empty come to be at their pages, with the contents at the run's `home`.
pub fn make(Run { at, home }: Run) -> Result<(), Errno> {
    fill(UFFDIO_COPY, at.start, home, at.end - at.start)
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

fn register(range: &Range<u64>, mode: u64) -> Result<(), Errno> {
    control(
        UFFDIO_REGISTER,
        &mut [range.start, range.end - range.start, mode, 0],
    )
}

/// Moves or copies pages to where there are none.
fn fill(command: u64, to: u64, from: u64, length: u64) -> Result<(), Errno> {
    let (mut done, mut step, mut tries) = (0, length, 0);
    while done < length {
        let mut request = [to + done, from + done, step, DONT_WAKE, 0];
        let result = control(command, &mut request);
        let made = (request[4] as i64).clamp(0, step as i64) as u64;
        (done, tries) = (done + made, tries + 1);
        match result {
            _ if made > 0 => (step, tries) = (length - done, 0),
            _ if tries > 1000 => return Err(Errno::EBUSY),
            Ok(()) | Err(Errno::EAGAIN | Errno::EINTR) => {}
            // A page is shared since a fork, and this copies it.
            Err(Errno::EBUSY) => advise(&(from + done..from + done + step), MADV_POPULATE_WRITE)?,
            // One request cannot span two of Linux's mappings.
            Err(_) if step > PAGE_SIZE => step = step / 2 / PAGE_SIZE * PAGE_SIZE,
            Err(errno) => return Err(errno),
        }
    }
    Ok(())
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
