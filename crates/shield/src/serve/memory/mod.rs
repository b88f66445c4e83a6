//! Memory calls.

mod advice;
mod guarded;
mod locks;
mod segments;

use alloc::{format, sync::Arc, vec::Vec};
use core::ops::Range;

use abi::{
    calls::Errno,
    layout::{PAGE_SIZE, PROGRAM, PROGRAM_PARTS, USER_END, is_programs, page_ceil, page_floor},
};
use linux_raw_sys::{auxvec::AT_BASE, general::*};
use platform::{Access, Platform, cpu::RCX};
pub use segments::shmget;
use space::{FileCopy, NewMapping, Zone};

use crate::{
    borrow::borrow,
    code::Code,
    descriptors::{Descriptors, Kind},
    error::{Result, ensure, recover},
    guard::Guard,
    memory::Space,
    own::{self, Console},
    private::Files,
    process::Locked,
    record::Recording,
    rules::Pinned,
    threads::{Scheduler, Threads},
};

/// Linux refuses one private mapping that could never be backed. Smaller ones need no look.
const SURELY_FITS: u64 = 1 << 30;
/// Linux aligns large mappings for huge pages, and allocators have come to like it.
const HUGE_PAGE: u64 = 2 << 20;

/// Linux's `LEGACY_MAP_MASK`.
const KNOWN_FLAGS: u32 = MAP_SHARED_VALIDATE
    | MAP_FIXED
    | MAP_ANONYMOUS
    | MAP_DENYWRITE
    | MAP_EXECUTABLE
    | MAP_UNINITIALIZED
    | MAP_GROWSDOWN
    | MAP_LOCKED
    | MAP_NORESERVE
    | MAP_POPULATE
    | MAP_NONBLOCK
    | MAP_STACK
    | MAP_32BIT
    | MAP_ABOVE4G
    | MAP_FIXED_NOREPLACE;

/// What an `mmap` shows. All but the first are private memory.
#[derive(Clone, Copy)]
pub enum Mapped<'a> {
    AsAsked,
    Pinned(&'a Pinned),
    /// A copy that starts at the mapping's offset.
    Part(&'a Arc<FileCopy>),
    Zeros,
}

/// Where the loader has put things.
pub struct Layout {
    /// What `brk` has given out.
    pub heap: Range<u64>,
    pub stack: Range<u64>,
    pub auxv: Vec<[u64; 2]>,
    /// The user has heard that address space ran out.
    pub is_short: bool,
}

pub struct Mapper<'a, P> {
    pub layout: &'a mut Layout,
    pub locked: &'a mut Locked,
    pub space: &'a mut Space<P>,
    pub code: &'a mut Code,
    pub files: &'a mut Files,
    pub threads: &'a mut Threads,
    pub descriptors: &'a Descriptors,
    pub guard: &'a Guard,
    pub recording: &'a mut Recording,
    pub console: &'a mut Console,
}

impl Layout {
    pub fn auxiliary(&self, wanted: u32) -> u64 {
        let pair = self.auxv.iter().find(|[key, _]| *key == u64::from(wanted));
        pair.map_or(0, |[_, value]| *value)
    }
}

impl<P: Platform> Mapper<'_, P> {
    pub fn scheduler(&mut self) -> Scheduler<'_, P> {
        borrow!(self => Scheduler { threads, space, code, recording })
    }

    pub fn brk(&mut self, wanted: u64) -> Result<u64> {
        let (Some(old), Some(new)) = (page_ceil(self.layout.heap.end), page_ceil(wanted)) else {
            return Ok(self.layout.heap.end);
        };
        let changed = if wanted < self.layout.heap.start || new > PROGRAM.end {
            Err(Errno::ENOMEM)
        } else if new < old {
            recover(self.unmap(new..old))?
        } else if new > old {
            recover(self.grow_heap(old..new))?.inspect_err(|_| self.explain_shortage(new - old))
        } else {
            Ok(())
        };
        if changed.is_ok() {
            self.layout.heap.end = wanted;
        }
        Ok(self.layout.heap.end)
    }

    fn grow_heap(&mut self, range: Range<u64>) -> Result<()> {
        ensure(self.space.is_free(&range), Errno::ENOMEM)?;
        self.ensure_could_fit(range.end - range.start)?;
        self.code.hardening.follow(self.space, &range, false)?;
        self.space.map(range, NewMapping::zeros(Access::WRITE))
    }

    pub fn map(
        &mut self,
        [address, length, protection, flags, fd, offset]: [u64; 6],
        mapped: Mapped,
    ) -> Result<u64> {
        let (all_flags, flags, access) = (flags, flags as u32, access(protection));
        ensure(offset.is_multiple_of(PAGE_SIZE), Errno::EINVAL)?;
        ensure(flags & MAP_ANONYMOUS != 0 || fd as i32 >= 0, Errno::EBADF)?;
        ensure(length > 0, Errno::EINVAL)?;
        ensure(
            matches!(
                flags & MAP_TYPE,
                MAP_PRIVATE | MAP_SHARED | MAP_SHARED_VALIDATE
            ),
            Errno::EINVAL,
        )?;
        ensure(flags & MAP_HUGETLB == 0, Errno::ENOMEM)?;
        // Only this type asks to hear of a flag that has no effect.
        ensure(
            flags & MAP_TYPE != MAP_SHARED_VALIDATE || all_flags & !u64::from(KNOWN_FLAGS) == 0,
            Errno::EOPNOTSUPP,
        )?;
        ensure(flags & MAP_SYNC == 0, Errno::EOPNOTSUPP)?;
        self.space.ensure_few_areas()?;
        let length = page_ceil(length)
            .filter(|&length| length < PROGRAM.end)
            .ok_or(Errno::ENOMEM)?;
        let shared = flags & MAP_TYPE != MAP_PRIVATE;
        let file = (flags & MAP_ANONYMOUS == 0).then_some((fd as i32, offset));
        ensure(
            file.is_none() || self.space.platform.own_descriptor() != Some(fd as i32),
            Errno::EBADF,
        )?;
        let grows_down = flags & MAP_GROWSDOWN != 0;
        ensure(!grows_down || !shared && file.is_none(), Errno::EINVAL)?;
        if access.write && file.is_none() && flags & MAP_NORESERVE == 0 {
            self.ensure_could_fit(length)?;
        }

        let start = if flags & (MAP_FIXED | MAP_FIXED_NOREPLACE) != 0 {
            let range = page_range(address, length)?;
            if !is_programs(&range) {
                let is_fence = access == Access::NONE && file.is_none() && !shared;
                ensure(is_fence && flags & MAP_FIXED_NOREPLACE == 0, Errno::ENOMEM)?;
                return self.fence(range, all_flags);
            }
            ensure(
                flags & MAP_FIXED_NOREPLACE == 0 || self.space.is_free(&range),
                Errno::EEXIST,
            )?;
            ensure(!self.space.is_sealed(&range), Errno::EPERM)?;
            address
        } else {
            let library = flags & MAP_DENYWRITE != 0
                || file.is_some() && access.execute
                || self.called_by_loader();
            self.place(page_floor(address), length, flags & MAP_32BIT != 0, library)?
        };
        let range = start..start + length;
        self.scheduler().forget_code(&range)?;
        let private = NewMapping::zeros(access);
        let is_own = |(fd, _)| matches!(self.descriptors.kind(fd as u32), Kind::OwnFile(_));
        let exposed = shared && !file.is_none_or(is_own);
        let (space, all) = (&mut *self.space, range.clone());
        match mapped {
            Mapped::AsAsked => space.map(
                all,
                NewMapping {
                    shared,
                    file,
                    exposed,
                    grows_down,
                    ..private
                },
            )?,
            Mapped::Pinned(file) => space.map_copy(all, access, &file.copy, offset)?,
            Mapped::Part(copy) => space.map_copy(all, access, copy, 0)?,
            Mapped::Zeros => space.map(all, private)?,
        }
        self.forget_lock(range.clone())?;
        (self.code.hardening).follow(self.space, &range, file.is_none())?;
        if let Some(file) = file.filter(|_| access.execute && !access.write && !shared) {
            let pinned = match mapped {
                Mapped::Pinned(pinned) => Some(pinned),
                _ => None,
            };
            self.scheduler().leave_code()?;
            self.code
                .add_module(self.space, self.console, range.clone(), file, pinned)?;
            self.space.watch(&range)?;
        }
        self.suspect_code(&(start..start + length), access);
        if flags & MAP_LOCKED != 0 && recover(self.mlock(start, length, 0))?.is_err() {
            self.unmap(start..start + length)?;
            return Err(Errno::EAGAIN.into());
        }
        if flags & (MAP_POPULATE | MAP_NONBLOCK) == MAP_POPULATE {
            self.populate(&(start..start + length))?;
        }
        Ok(start)
    }

    /// Sanitizers keep vast ranges from all use. What is pageblind's there is kept from it already.
    fn fence(&mut self, range: Range<u64>, flags: u64) -> Result<u64> {
        ensure(
            range.start >= PROGRAM.start && range.end <= USER_END,
            Errno::ENOMEM,
        )?;
        for part in PROGRAM_PARTS {
            let (start, end) = (part.start.max(range.start), part.end.min(range.end));
            if start < end {
                self.map([start, end - start, 0, flags, 0, 0], Mapped::Zeros)?;
            }
        }
        Ok(range.start)
    }

    /// Says so if `length` more bytes were refused that the program alone could have had.
    fn explain_shortage(&mut self, length: u64) {
        if let Some(shortage) = self.space.platform.take_shortage()
            && let own = self.space.areas().map(|(range, _)| range.end - range.start)
            && own.sum::<u64>().saturating_add(length) <= shortage.limit
            && !core::mem::replace(&mut self.layout.is_short, true)
        {
            let hint = format!("the program gets no more memory: {shortage}");
            self.console.hint(&mut self.space.platform, &hint);
        }
    }

    pub fn munmap(&mut self, [address, length, ..]: [u64; 6]) -> Result<()> {
        let range = page_range(address, length)?;
        // Nothing is ever mapped at the lowest addresses.
        let range = range.start.max(PROGRAM.start)..range.end;
        if length > 0 && range.is_empty() {
            return Ok(());
        }
        ensure(length > 0 && is_programs(&range), Errno::EINVAL)?;
        self.unmap(range)
    }

    pub fn mprotect(&mut self, [address, length, protection, ..]: [u64; 6]) -> Result<()> {
        const KNOWN: u32 = PROT_READ | PROT_WRITE | PROT_EXEC | PROT_SEM | PROT_GROWSDOWN;
        ensure(address.is_multiple_of(PAGE_SIZE), Errno::EINVAL)?;
        let asked = page_range(address, length).map_err(|_| Errno::ENOMEM)?;
        if asked.is_empty() {
            return Ok(());
        }
        ensure(protection & !u64::from(KNOWN) == 0, Errno::EINVAL)?;
        self.space.ensure_few_areas()?;
        // Linux changes what comes before a hole, and then fails.
        let (mut range, access) = (self.space.mapped_start(&asked), access(protection));
        ensure(!range.is_empty(), Errno::ENOMEM)?;
        if protection as u32 & PROT_GROWSDOWN != 0 {
            range.start = self.space.stack_at(address).ok_or(Errno::EINVAL)?.start;
        }
        ensure(!self.space.is_sealed(&range), Errno::EPERM)?;
        // Code that stays executable and unwritable keeps its translation.
        if !access.execute || access.write {
            self.scheduler().forget_code(&range)?;
        }
        self.space.protect(&range, access)?;
        self.suspect_code(&range, access);
        if access.execute && !access.write {
            self.code.expect(self.space, &range)?;
        }
        ensure(range.end == asked.end, Errno::ENOMEM)
    }

    /// A file that runs and is no library is likely to be a compiler's, and to change.
    fn suspect_code(&mut self, range: &Range<u64>, access: Access) {
        if access.execute && !self.called_by_loader() && !self.code.has_module(range) {
            self.space.make_volatile(range);
        }
    }

    pub fn mremap(
        &mut self,
        [address, old_length, new_length, flags, target, _]: [u64; 6],
    ) -> Result<u64> {
        let (may_move, fixed) = (
            flags as u32 & MREMAP_MAYMOVE != 0,
            flags as u32 & MREMAP_FIXED != 0,
        );
        let known = flags & !u64::from(MREMAP_MAYMOVE | MREMAP_FIXED) == 0;
        let fits = |length| (1..1 << 47).contains(&length);
        ensure(
            known && (may_move || !fixed) && fits(old_length) && fits(new_length),
            Errno::EINVAL,
        )?;
        ensure(address.is_multiple_of(PAGE_SIZE), Errno::EINVAL)?;
        ensure(address < PROGRAM.end, Errno::EFAULT)?;
        let (old, in_place) = (
            page_range(address, old_length)?,
            page_range(address, new_length)?,
        );
        // What is cut off may have holes.
        let kept = address..old.end.min(in_place.end);
        ensure(
            is_programs(&old) && self.space.is_mapped(&kept),
            Errno::EFAULT,
        )?;
        ensure(!self.space.is_sealed(&old), Errno::EPERM)?;
        let length = in_place.end - address;
        if length > old_length {
            self.ensure_could_fit(length - old_length)?;
        }

        let new = if fixed {
            let new = page_range(target, length)?;
            ensure(
                is_programs(&new) && (new.end <= old.start || new.start >= old.end),
                Errno::EINVAL,
            )?;
            self.unmap(new.clone())?;
            new
        } else if in_place.end <= old.end
            || is_programs(&in_place) && self.space.is_free(&(old.end..in_place.end))
        {
            in_place
        } else {
            ensure(may_move, Errno::ENOMEM)?;
            let start = self.place(0, length, false, false)?;
            start..start + length
        };
        if kept.end < old.end {
            self.unmap(kept.end..old.end)?;
        }
        if new != kept {
            self.scheduler().forget_code(&kept)?;
            self.space.relocate(kept.clone(), new.clone())?;
            if self.locked.ranges.overlaps(&kept) {
                self.locked.ranges.remove(kept.clone());
                self.locked.ranges.insert(new.clone());
            }
        }
        self.code.hardening.follow(self.space, &kept, false)?;
        self.code.hardening.follow(self.space, &new, true)?;
        Ok(new.start)
    }

    pub fn unmap(&mut self, range: Range<u64>) -> Result<()> {
        ensure(!self.space.is_sealed(&range), Errno::EPERM)?;
        self.scheduler().forget_code(&range)?;
        self.space.unmap(range.clone())?;
        self.code.hardening.follow(self.space, &range, false)?;
        self.forget_lock(range)
    }

    fn place(&self, hint: u64, length: u64, low: bool, library: bool) -> Result<u64> {
        let hinted = hint..hint.saturating_add(length);
        if is_programs(&hinted) && self.space.is_free(&hinted) {
            return Ok(hint);
        }
        let near = || (low || library).then(|| self.space.find(Zone::Near, length, PAGE_SIZE))?;
        let alignment = if length.is_multiple_of(HUGE_PAGE) {
            HUGE_PAGE
        } else {
            PAGE_SIZE
        };
        let far = || {
            self.space
                .find(Zone::Far, length, alignment)
                .filter(|_| !low)
        };
        Ok(near().or_else(far).ok_or(Errno::ENOMEM)?)
    }

    /// The loader reserves room for some libraries with a mapping that looks like any other.
    fn called_by_loader(&self) -> bool {
        let file = |address: u64| Some(self.space.area(address)?.file.as_ref()?.file.id);
        let loader = file(self.layout.auxiliary(AT_BASE));
        loader.is_some() && loader == file(self.threads.list[self.threads.current].cpu.gpr[RCX])
    }

    fn ensure_could_fit(&mut self, length: u64) -> Result<()> {
        let mut figure = |name: &str| own::memory_figure(&mut self.space.platform, name);
        let fits = length <= SURELY_FITS
            || figure("MemTotal")
                .zip(figure("SwapTotal"))
                .is_none_or(|(ram, swap)| length <= ram.saturating_add(swap));
        ensure(fits, Errno::ENOMEM)
    }

    /// `None` for no pages at all.
    pub fn mapped_range(&self, address: u64, length: u64) -> Result<Option<Range<u64>>> {
        let range = page_range(address, length)?;
        ensure(
            range.is_empty() || is_programs(&range) && self.space.is_mapped(&range),
            Errno::ENOMEM,
        )?;
        Ok((!range.is_empty()).then_some(range))
    }
}

/// The pages that a call names.
fn page_range(address: u64, length: u64) -> Result<Range<u64>> {
    ensure(address.is_multiple_of(PAGE_SIZE), Errno::EINVAL)?;
    let end = address.checked_add(length).and_then(page_ceil);
    Ok(address..end.ok_or(Errno::EINVAL)?)
}

/// Where Linux does not check, the longest lengths come to none.
fn wrapping_ceil(length: u64) -> u64 {
    page_ceil(length).unwrap_or(0)
}

/// On x86-64, whatever can be written or executed can be read.
fn access(protection: u64) -> Access {
    let protection = protection as u32;
    Access {
        read: protection & (PROT_READ | PROT_WRITE | PROT_EXEC) != 0,
        write: protection & PROT_WRITE != 0,
        execute: protection & PROT_EXEC != 0,
    }
}
