//! The program's mappings, and the runtime's views of files.

use alloc::boxed::Box;
use core::{ops::Range, sync::atomic::AtomicU64};

use abi::{
    calls::{
        Errno, Sysno,
        ipc::{SHM_RDONLY, SHM_REMAP},
    },
    layout::{PAGE_SIZE, PROGRAM},
    trace,
};
use linux::{copy, sys};
use linux_raw_sys::general::*;
use platform::{Access, Advice, Backing, Bytes, Memory, Shortage, View, Views};

use super::Process;
use crate::frames;

/// Between the program's memory and the pager's frames.
const SHARED_TRACE: u64 = sys::FRAMES.start - (2 << 30);
const UNREAD_TRACE: u64 = sys::FRAMES.start - (1 << 30);
/// Addresses without memory, whose lock counts against the limit.
const CHARGE: Range<u64> = sys::FRAMES.start - (3 << 30)..SHARED_TRACE;

/// The start and length of a range that is the program's, so that calls on it cannot harm the runtime.
fn programs(range: &Range<u64>) -> Result<[u64; 2], Errno> {
    let inside =
        PROGRAM.start <= range.start && range.start < range.end && range.end <= PROGRAM.end;
    inside
        .then(|| [range.start, range.end - range.start])
        .ok_or(Errno::EINVAL)
}

fn charge(bytes: u64) -> Result<(), Errno> {
    let (start, room) = (CHARGE.start, CHARGE.end - CHARGE.start);
    if bytes > room {
        return Err(Errno::ENOMEM);
    }
    let flags = (sys::PRIVATE_ZEROS | MAP_FIXED).into();
    // SAFETY: only this maps there, and nothing reads it.
    unsafe {
        sys::raw(Sysno::munmap, [start, room])?;
        sys::raw(
            Sysno::mmap,
            [start, bytes, PROT_NONE.into(), flags, u64::MAX, 0],
        )?;
        sys::raw(Sysno::mlock2, [start, bytes, MLOCK_ONFAULT.into()]).map(drop)
    }
}

impl Memory for Process {
    #[inline]
    fn halt_others(&mut self) {
        self.seats.halt();
    }

    #[inline]
    fn copy_in(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), u64> {
        self.frames.reprotect();
        copy::read(address, bytes)
    }

    #[inline]
    fn copy_out(&mut self, address: u64, bytes: &[u8]) -> Result<(), u64> {
        programs(&(address..address.saturating_add(bytes.len() as u64))).map_err(|_| address)?;
        self.frames.reprotect();
        // SAFETY: the destination is the program's.
        unsafe { copy::write(address, bytes) }
    }

    fn exchange_word(&mut self, address: u64, old: u32, new: u32) -> Result<bool, u64> {
        programs(&(address..address.saturating_add(4))).map_err(|_| address)?;
        // SAFETY: the word is the program's.
        unsafe { copy::exchange(address, old, new) }
    }

    fn residence(&mut self, start: u64, pages: &mut [u8]) -> Result<(), Errno> {
        let words = [
            start,
            pages.len() as u64 * PAGE_SIZE,
            sys::address_mut(pages),
        ];
        // SAFETY: it writes a byte for each page.
        unsafe { sys::raw(Sysno::mincore, words) }.map(drop)
    }

    fn create(&mut self, range: Range<u64>, access: Access, backing: Backing) -> Result<(), Errno> {
        self.seats.halt();
        let [start, length] = programs(&range)?;
        self.clocks.give_way(&range);
        let (shared, file) = match backing {
            Backing::Plain { shared, file } => (shared, file),
            Backing::Hidden => {
                self.private.set(range.clone(), Some(access));
                return self.frames.create(range, access);
            }
            Backing::Segment { id, .. } => {
                let flags = SHM_REMAP | if access.write { 0 } else { SHM_RDONLY };
                self.frames.reprotect();
                // SAFETY: the range is the program's, and as long as Linux has said the segment is.
                unsafe { sys::raw(Sysno::shmat, [id.into(), start, flags.into()]) }?;
                self.private.set(range.clone(), None);
                self.frames.forget(range);
                return Ok(());
            }
        };
        let (source, (fd, offset)) = file.map_or((MAP_ANONYMOUS, (-1, 0)), |file| (0, file));
        let flags =
            source | MAP_FIXED | MAP_NORESERVE | if shared { MAP_SHARED } else { MAP_PRIVATE };
        self.frames.reprotect();
        // SAFETY: the range is the program's.
        unsafe {
            sys::raw(
                Sysno::mmap,
                [
                    start,
                    length,
                    frames::protection(access),
                    flags.into(),
                    fd as u64,
                    offset,
                ],
            )
        }?;
        self.private.set(range.clone(), (!shared).then_some(access));
        self.frames.forget(range);
        Ok(())
    }

    fn keeps_hot_pages(&self) -> bool {
        self.frames.are_moved()
    }

    fn protect(&mut self, range: Range<u64>, access: Access) -> Result<(), Errno> {
        self.seats.halt();
        programs(&range)?;
        self.frames.protect(range.clone(), access)?;
        self.private.set(
            range.clone(),
            self.private.access(range.start).and(Some(access)),
        );
        Ok(())
    }

    fn release(&mut self, range: Range<u64>) -> Result<(), Errno> {
        self.seats.halt();
        programs(&range)?;
        self.clocks.give_way(&range);
        self.private.set(range.clone(), None);
        self.frames.forget(range.clone());
        frames::unmap(&range)
    }

    fn relocate(&mut self, from: Range<u64>, to: Range<u64>) -> Result<(), Errno> {
        self.seats.halt();
        let ([old, old_length], [new, new_length]) = (programs(&from)?, programs(&to)?);
        self.clocks.give_way(&to);
        let flags = if old == new {
            0
        } else {
            MREMAP_MAYMOVE | MREMAP_FIXED
        };
        // SAFETY: both ranges are the program's.
        unsafe {
            sys::raw(
                Sysno::mremap,
                [old, old_length, new_length, flags.into(), new],
            )
        }?;
        let access = self.private.access(old);
        self.private.set(from, None);
        self.private.set(to, access);
        Ok(())
    }

    fn advise(&mut self, range: Range<u64>, advice: Advice) -> Result<(), Errno> {
        let [start, length] = programs(&range)?;
        if matches!(advice, Advice::Reset | Advice::Remove) {
            self.seats.halt();
        }
        let (number, argument) = match advice {
            Advice::Reread => return Ok(()),
            Advice::Populate { write: true } => (Sysno::madvise, MADV_POPULATE_WRITE),
            Advice::Populate { write: false } => (Sysno::madvise, MADV_POPULATE_READ),
            Advice::Reset => (Sysno::madvise, MADV_DONTNEED_LOCKED),
            Advice::Remove => (Sysno::madvise, MADV_REMOVE),
            Advice::Sync(flags) => (Sysno::msync, flags),
            Advice::Hint(hint) => (Sysno::madvise, hint),
            Advice::Lock => (Sysno::mlock, 0),
            Advice::Unlock => (Sysno::munlock, 0),
            Advice::Charge(bytes) => return charge(bytes),
            Advice::LockAll => {
                return sys::plain(
                    Sysno::mlockall,
                    [(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT).into()],
                )
                .map(drop);
            }
            Advice::UnlockAll => return sys::plain(Sysno::munlockall, []).map(drop),
        };
        // SAFETY: the range is the program's.
        unsafe { sys::raw(number, [start, length, argument.into()]) }.map(drop)
    }

    fn take_shortage(&mut self) -> Option<Shortage> {
        sys::take_shortage()
    }
}

struct Loan(View);

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: it is mapped until `self` goes, from a file that stays as it is.
        unsafe { core::slice::from_raw_parts(self.0.handle as *const u8, self.0.length as usize) }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        // SAFETY: `lend` mapped it, and nothing borrows from it any more.
        _ = unsafe { sys::raw(Sysno::munmap, [self.0.handle, self.0.length]) };
    }
}

impl Views for Process {
    fn open_view(&mut self, fd: i32, offset: u64, length: u64) -> Result<View, Errno> {
        sys::map_own(length, PROT_READ, MAP_PRIVATE, fd, offset)
            .map(|handle| View { handle, length })
    }

    fn grow_view(&mut self, view: View, length: u64) -> Result<View, Errno> {
        let handle = sys::map_own(length, PROT_NONE, sys::PRIVATE_ZEROS, -1, 0)?;
        let (grown, flags) = (View { handle, length }, MREMAP_MAYMOVE | MREMAP_FIXED);
        let words = [view.handle, view.length, length, flags.into(), handle];
        // SAFETY: both ranges are views, and nothing borrows from them.
        let moved = unsafe { sys::raw(Sysno::mremap, words) };
        moved.map(|_| grown).inspect_err(|_| self.close_view(grown))
    }

    fn read_view(&mut self, view: View, offset: u64, bytes: &mut [u8]) -> bool {
        let within =
            offset.saturating_add(bytes.len() as u64) <= view.length.next_multiple_of(PAGE_SIZE);
        within && copy::read(view.handle + offset, bytes).is_ok()
    }

    fn close_view(&mut self, view: View) {
        // SAFETY: `open_view` mapped it, and nothing borrows from it.
        _ = unsafe { sys::raw(Sysno::munmap, [view.handle, view.length]) };
    }

    fn lend(&mut self, fd: i32, length: u64) -> Option<Bytes> {
        Some(Box::new(Loan(self.open_view(fd, 0, length).ok()?)))
    }

    fn map_trace(&mut self, fd: Option<i32>) -> Result<&'static [AtomicU64], Errno> {
        let (at, flags) = match fd {
            Some(_) => (SHARED_TRACE, MAP_SHARED),
            None => (UNREAD_TRACE, sys::PRIVATE_ZEROS),
        };
        let (length, fd) = (8 * trace::WORDS as u64, fd.unwrap_or(-1) as u64);
        let (protection, flags) = (sys::READ_WRITE.into(), (flags | MAP_FIXED).into());
        // SAFETY: only this maps there, always as many atomic words, and nothing unmaps them.
        unsafe {
            sys::raw(Sysno::mmap, [at, length, protection, flags, fd, 0])?;
            Ok(core::slice::from_raw_parts(
                at as *const AtomicU64,
                trace::WORDS,
            ))
        }
    }
}
