//! Where new frames are filled that are about to be mapped.
//!
//! Linux then makes each page at its place, from the stage. A detour through its home would cost a
//! fault there, and a second page or a move.

use alloc::{boxed::Box, vec::Vec};

use abi::layout::PAGE_SIZE;
use defence::{Frame, Mapping, Page};
use linux::sys;

use super::{Run, home};

/// One chunk.
const PAGES: usize = 4;

pub struct Stage {
    frames: Vec<Frame>,
    pages: Box<[Page; PAGES]>,
}

impl Default for Stage {
    fn default() -> Self {
        Self {
            frames: Vec::with_capacity(PAGES),
            pages: Box::new([const { Page([0; PAGE_SIZE as usize]) }; PAGES]),
        }
    }
}

impl Stage {
    /// The home of `frame` must be empty.
    pub fn admit(&mut self, frame: Frame) {
        if self.frames.len() < PAGES {
            self.frames.push(frame);
        }
    }

    #[inline]
    pub fn page(&mut self, frame: Frame) -> Option<&mut Page> {
        let index = self.frames.iter().position(|&own| own == frame)?;
        Some(&mut self.pages[index])
    }

    /// Empties the stage. Takes its frames out of `mappings`, and gives a run from the stage if they
    /// make one. Otherwise they go home.
    pub fn take(&mut self, mappings: &mut Vec<Mapping>) -> Option<Run> {
        let page_of = |frame: &Frame| Some(mappings.iter().find(|own| own.frame == *frame)?.page);
        let (first, count) = (page_of(self.frames.first()?), self.frames.len() as u64);
        let follows =
            |first: &u64| (self.frames.iter().map(page_of)).eq((*first..first + count).map(Some));
        let Some(first) = first.filter(follows) else {
            self.send_home();
            return None;
        };
        mappings.retain(|own| !self.frames.contains(&own.frame));
        self.frames.clear();
        Some(Run {
            at: first * PAGE_SIZE..(first + count) * PAGE_SIZE,
            home: sys::address(&*self.pages),
        })
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    #[cold]
    pub fn send_home(&mut self) {
        for (frame, page) in self.frames.drain(..).zip(&*self.pages) {
            // SAFETY: a frame's home is mapped for good, and nothing borrows it meanwhile.
            unsafe { (home(frame) as *mut Page).copy_from_nonoverlapping(page, 1) };
        }
    }
}
