//! The pager's frames, and mapping them at the program's addresses.
//!
//! Every frame has a home in the runtime's part of the address space, where the pager works on it.

mod aliased;
mod moved;
mod stage;

use alloc::vec::Vec;
use core::ops::Range;

use abi::{
    calls::{Errno, Sysno},
    layout::PAGE_SIZE,
};
use defence::{Frame, Mapping};
use linux::sys::{self, FRAMES};
use linux_raw_sys::general::*;
use moved::Moved;
use platform::Access;
use rangemap::RangeMap;
use stage::Stage;

/// The program's hidden memory, and what each part allows.
type Hidden = RangeMap<u64, Access>;

/// Consecutive pages with one protection, in consecutive frames.
pub struct Run {
    at: Range<u64>,
    home: u64,
}

enum Method {
    Moved(Moved),
    /// Slower, but needs nothing that a container forbids.
    Aliased,
}

#[derive(Default)]
pub struct Frames {
    /// Chosen at the first hidden memory.
    method: Option<Method>,
    count: u32,
    hidden: Hidden,
    pub stage: Stage,
}

impl Frames {
    pub fn allocate(&mut self, count: u32) -> Result<Frame, Errno> {
        let total = self
            .count
            .checked_add(count)
            .filter(|&total| home(Frame(total)) <= FRAMES.end)
            .ok_or(Errno::ENOMEM)?;
        let homes = home(Frame(self.count))..home(Frame(total));
        match self.method()? {
            _ if count == 0 => {}
            Method::Moved(_) => moved::add_homes(homes)?,
            Method::Aliased => aliased::add_homes(homes)?,
        }
        Ok(Frame(core::mem::replace(&mut self.count, total)))
    }

    pub fn holds(&self, frame: Frame) -> bool {
        frame.0 < self.count
    }

    pub fn are_moved(&self) -> bool {
        matches!(self.method, Some(Method::Moved(_)))
    }

    pub fn mapping_limit(&self) -> usize {
        if self.are_moved() {
            u32::MAX as usize
        } else {
            aliased::MAPPING_LIMIT
        }
    }

    pub fn give_back(&mut self, frames: &[Frame]) {
        self.stage.send_home();
        for run in frames.chunk_by(|a, b| a.0 + 1 == b.0) {
            let homes = home(run[0])..home(run[0]) + run.len() as u64 * PAGE_SIZE;
            let cleared = match self.method {
                Some(Method::Moved(_)) => advise(&homes, MADV_DONTNEED_LOCKED),
                _ => aliased::clear(&homes),
            };
            // Whoever gets them next counts on zeros.
            if let Err(errno) = cleared {
                sys::abort(format_args!("cannot give memory back: {errno}"));
            }
        }
    }

    /// Whether mapping these makes memory writable for a while that the program has not made so.
    pub fn must_open(&self, mappings: &[Mapping]) -> bool {
        self.are_moved() && runs(&self.hidden, mappings).any(|run| is_closed(&self.hidden, &run.at))
    }

    pub fn map(&mut self, mappings: &[Mapping], is_hot: bool) -> Result<(), Errno> {
        match &mut self.method {
            Some(Method::Moved(moved)) if !self.stage.is_empty() => {
                let mut others = mappings.to_vec();
                self.stage.take(&mut others).map_or(Ok(()), moved::make)?;
                moved.map(&self.hidden, &others, is_hot)
            }
            Some(Method::Moved(moved)) => moved.map(&self.hidden, mappings, is_hot),
            _ => aliased::map(&self.hidden, mappings),
        }
    }

    pub fn map_new(&mut self, mappings: &[Mapping]) -> Result<(), Errno> {
        match &mut self.method {
            Some(Method::Moved(moved)) => moved.map_new(mappings),
            _ => aliased::map(&self.hidden, mappings),
        }
    }

    /// Blank memory is Linux's own, and only readable.
    pub fn set_blank(&mut self, range: Range<u64>, is_blank: bool) -> Result<(), Errno> {
        self.reprotect();
        if is_blank {
            create(&range, Access::READ)?;
            // It only spares the program Linux's faults.
            return advise(&range, MADV_POPULATE_READ).or(Ok(()));
        }
        let cut = |own: &Range<u64>| own.start.max(range.start)..own.end.min(range.end);
        let parts = self.hidden.overlapping(&range);
        let parts = Vec::from_iter(parts.map(|(own, &access)| (cut(own), access)));
        (parts.into_iter()).try_for_each(|(part, access)| self.create(part, access))
    }

    pub fn unmap(&mut self, mappings: &[Mapping]) -> Result<(), Errno> {
        match &mut self.method {
            Some(Method::Moved(moved)) => moved.unmap(&self.hidden, mappings),
            _ => runs(&self.hidden, mappings).try_for_each(|run| unmap(&run.at)),
        }
    }

    /// Gives all hidden memory its true protection. It must come before anything touches it.
    #[inline]
    pub fn reprotect(&mut self) {
        if let Some(Method::Moved(moved)) = &mut self.method {
            moved.reprotect();
        }
    }

    pub fn create(&mut self, range: Range<u64>, access: Access) -> Result<(), Errno> {
        self.reprotect();
        match self.method()? {
            Method::Moved(_) => moved::reserve(&range, access)?,
            Method::Aliased => unmap(&range)?,
        }
        self.hidden.insert(range, access);
        Ok(())
    }

    pub fn protect(&mut self, range: Range<u64>, access: Access) -> Result<(), Errno> {
        self.reprotect();
        let hidden = self.hidden.contains_key(&range.start);
        if !(hidden && matches!(self.method, Some(Method::Aliased))) {
            protect(&range, access)?;
        }
        if let Some(Method::Moved(moved)) = self.method.as_mut().filter(|_| access.write) {
            moved.note_writable(&range);
        }
        if hidden {
            self.hidden.insert(range, access);
        }
        Ok(())
    }

    /// `range` is about to hold something else, or nothing.
    pub fn forget(&mut self, range: Range<u64>) {
        self.reprotect();
        self.hidden.remove(range);
    }

    /// Forks with `fork`, and gives the child frames of its own.
    pub fn fork(&mut self, fork: impl FnOnce() -> Result<u32, Errno>) -> Result<u32, Errno> {
        self.reprotect();
        let homes = FRAMES.start..home(Frame(self.count));
        let copy = matches!(self.method, Some(Method::Aliased))
            .then(|| aliased::copy(&homes))
            .transpose()?;
        let forked = fork();
        let own = match (forked, copy) {
            (Ok(0), Some(copy)) => aliased::adopt(copy, homes),
            (Ok(0), None) if self.method.is_some() => moved::reopen(&self.hidden, homes),
            (_, Some(copy)) => sys::plain(Sysno::close, [copy]).map(drop).or(Ok(())),
            (_, None) => Ok(()),
        };
        if let Err(errno) = own {
            sys::abort(format_args!(
                "cannot give a forked process its memory: {errno}"
            ));
        }
        forked
    }

    fn method(&mut self) -> Result<&Method, Errno> {
        let method = match self.method.take() {
            Some(method) => method,
            None if moved::open().is_ok() => Method::Moved(Moved::default()),
            None => aliased::open().map(|()| Method::Aliased)?,
        };
        Ok(self.method.insert(method))
    }
}

pub fn home(frame: Frame) -> u64 {
    FRAMES.start + u64::from(frame.0) * PAGE_SIZE
}

/// It looks at two pages only if their frames are neighbours, which those drawn by chance seldom are.
fn runs(hidden: &Hidden, mappings: &[Mapping]) -> impl Iterator<Item = Run> {
    let access = |mapping: &Mapping| hidden.get(&(mapping.page * PAGE_SIZE));
    let follows = move |a: &Mapping, b: &Mapping| {
        a.frame.0 + 1 == b.frame.0 && a.page + 1 == b.page && access(a) == access(b)
    };
    mappings.chunk_by(follows).map(|run| Run {
        at: run[0].page * PAGE_SIZE..(run[0].page + run.len() as u64) * PAGE_SIZE,
        home: home(run[0].frame),
    })
}

/// The addresses of consecutive pages, whatever their frames.
fn stretches(mappings: &[Mapping]) -> impl Iterator<Item = Range<u64>> {
    (mappings.chunk_by(|a, b| a.page + 1 == b.page))
        .map(|own| own[0].page * PAGE_SIZE..(own[0].page + own.len() as u64) * PAGE_SIZE)
}

fn is_closed(hidden: &Hidden, run: &Range<u64>) -> bool {
    !hidden.get(&run.start).is_some_and(|access| access.write)
}

pub fn protection(access: Access) -> u64 {
    let bit = |allowed: bool, bit: u32| if allowed { u64::from(bit) } else { 0 };
    bit(access.read, PROT_READ) | bit(access.write, PROT_WRITE) | bit(access.execute, PROT_EXEC)
}

fn protect(range: &Range<u64>, access: Access) -> Result<(), Errno> {
    // SAFETY: the range is the program's.
    unsafe {
        sys::raw(
            Sysno::mprotect,
            [range.start, range.end - range.start, protection(access)],
        )
    }
    .map(drop)
}

pub fn unmap(range: &Range<u64>) -> Result<(), Errno> {
    // SAFETY: the range is the program's.
    unsafe { sys::raw(Sysno::munmap, [range.start, range.end - range.start]) }.map(drop)
}

fn create(range: &Range<u64>, access: Access) -> Result<(), Errno> {
    let flags = (sys::PRIVATE_ZEROS | MAP_FIXED).into();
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

fn advise(range: &Range<u64>, advice: u32) -> Result<(), Errno> {
    let words = [range.start, range.end - range.start, advice.into()];
    // SAFETY: it changes no byte, or only those of copies and of frames that were given back.
    unsafe { sys::raw(Sysno::madvise, words) }.map(drop)
}
