//! A program's address space: its areas, their files, and the faults that the pager serves.
//!
//! The shield runs it on a platform, and the auditor on its model of one.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod access;
mod area;
mod change;
mod copy;
mod fault;
mod follow;
mod frozen;
mod grow;
mod needs;
mod own;
mod place;
mod sums;

use alloc::{sync::Arc, vec::Vec};
use core::ops::Range;

use abi::{calls::Errno, layout::PAGE_SIZE, trace::Tag};
use area::MappedFile;
pub use area::{Area, OnFork, Owner, Placement};
pub use change::{NewMapping, Segment};
pub use copy::FileCopy;
use defence::Defence;
pub use fault::Refusal;
pub use follow::WHOLE_FILE;
use frozen::Frozen;
pub use needs::*;
pub use own::Contents;
use own::Deferred;
pub use place::Zone;
use place::Zones;
use platform::Backing;
use rand_core::Rng;
use rangemap::{RangeMap, RangeSet};

/// The address space, with the platform and the defence that realise it.
pub struct Space<P, R: Runtime> {
    pub platform: P,
    pub defence: Defence,
    /// Only while the program is recorded.
    pub trace: Option<R::Trace>,
    /// For the present call: see [`Self::check_path`].
    pub checked_paths: Vec<Vec<u8>>,
    /// Instructions that have run since what others can change was last compared.
    pub allowance: u64,
    areas: RangeMap<u64, Area>,
    /// The parts of the rewritten code's and the table's areas that the platform knows of.
    claimed: RangeSet<u64>,
    deferred: RangeMap<u64, Deferred>,
    zones: Zones,
    /// Each mapping of a file of Linux's. Its view is closed once no area shows it.
    files: Vec<Arc<MappedFile>>,
    /// Whether one of them may be volatile, and whether one may be shared.
    pub has_volatile: bool,
    pub has_shared_files: bool,
    /// Pages were loaded in a known order, and have not moved since.
    unsettled: bool,
    /// Pages that were written, whose translations are now wrong.
    written_code: Vec<Range<u64>>,
    frozen: Vec<Frozen>,
}

impl<P: Backend, R: Services<P>> Space<P, R> {
    pub fn new(platform: P, defence: Defence, random: &mut impl Rng) -> Self {
        Self {
            platform,
            defence,
            trace: None,
            checked_paths: Vec::new(),
            allowance: 0,
            areas: RangeMap::new(),
            claimed: RangeSet::new(),
            deferred: RangeMap::new(),
            zones: Zones::new(random),
            files: Vec::new(),
            has_volatile: false,
            has_shared_files: false,
            unsettled: false,
            written_code: Vec::new(),
            frozen: Vec::new(),
        }
    }

    /// Adds to the trace, if there is one.
    #[inline]
    pub fn record(&mut self, tag: Tag, words: &[u64]) {
        self.record_with(&[], tag, words);
    }

    /// The same for a record that takes bytes.
    #[inline]
    pub fn record_with(&mut self, bytes: &[u8], tag: Tag, words: &[u64]) {
        if let Some(trace) = &mut self.trace {
            R::record(trace, &mut self.platform, bytes, tag, words);
        }
    }

    pub fn area(&self, address: u64) -> Option<&Area> {
        self.areas.get(&address)
    }

    /// The program's own areas, in order.
    pub fn areas(&self) -> impl Iterator<Item = (&Range<u64>, &Area)> {
        self.areas
            .iter()
            .filter(|(_, area)| area.owner == Owner::Program)
    }

    pub fn is_free(&self, range: &Range<u64>) -> bool {
        !self.areas.overlaps(range)
    }

    pub fn is_mapped(&self, range: &Range<u64>) -> bool {
        self.areas.gaps(range).next().is_none()
    }

    /// As much of `range` as is the program's memory, from its start.
    pub fn mapped_start(&self, range: &Range<u64>) -> Range<u64> {
        let mut end = range.start;
        while let Some((next, area)) = self.areas.get_key_value(&end)
            && area.owner == Owner::Program
            && end < range.end
        {
            end = next.end;
        }
        range.start..end.min(range.end)
    }

    #[inline(always)]
    pub fn earn(&mut self, instructions: u64) {
        self.allowance = self.allowance.saturating_add(instructions);
    }

    pub fn take_written_code(&mut self) -> Option<Range<u64>> {
        self.written_code.pop()
    }

    /// Moves freshly loaded pages, so that the program's first touches do not name them.
    #[inline]
    pub fn settle(&mut self) -> Result<(), R::Error> {
        if core::mem::take(&mut self.unsettled) {
            self.defence.settle(&mut self.platform)?;
        }
        Ok(())
    }

    fn private_placement(&self) -> Placement {
        if self.defence.hides_pages() {
            Placement::Hidden
        } else {
            Placement::Plain
        }
    }

    /// The areas in `range`, cut to it.
    pub fn pieces(&self, range: &Range<u64>) -> Vec<(Range<u64>, Area)> {
        let cut = |piece: &Range<u64>| piece.start.max(range.start)..piece.end.min(range.end);
        self.areas
            .overlapping(range)
            .map(|(piece, area)| (cut(piece), area.clone()))
            .collect()
    }
}

/// Fails with `errno` unless `condition` holds.
#[inline]
fn ensure(condition: bool, errno: Errno) -> Result<(), Errno> {
    if condition { Ok(()) } else { Err(errno) }
}

fn backing(placement: Placement, file: Option<(i32, u64)>) -> Backing {
    match placement {
        Placement::Hidden => Backing::Hidden,
        Placement::Plain => Backing::Plain {
            shared: false,
            file,
        },
        Placement::Shared => Backing::Plain { shared: true, file },
    }
}

fn pages(range: &Range<u64>) -> Range<u64> {
    range.start / PAGE_SIZE..range.end / PAGE_SIZE
}
