//! What the shield knows about a run of pages.

use alloc::{collections::BTreeMap, sync::Arc, vec::Vec};
use core::ops::Range;

use abi::launch::FileId;
use defence::Region;
use platform::{Access, View};
use spin::Mutex;

use crate::{FileCopy, Stamp, sums::Sums};

#[derive(Clone, PartialEq, Eq)]
pub struct Area {
    /// What the program asked for.
    pub access: Access,
    pub placement: Placement,
    pub owner: Owner,
    pub file: Option<FileSpan>,
    pub content: Content,
    pub on_fork: OnFork,
    /// Holds translated code or is frozen, so a write must come to the shield first.
    pub watched: bool,
    /// Shared, and another process may have it too.
    pub exposed: bool,
    pub grows_down: bool,
    /// Its place and its access are fixed for good.
    pub is_sealed: bool,
    /// It faults as if it were not mapped, whatever its access.
    pub is_guard: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Placement {
    /// In frames that the pager moves.
    Hidden,
    Plain,
    /// Seen by other processes, and so never hidden.
    Shared,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    Program,
    /// Rewritten code.
    Code,
    /// The lookup table.
    Table,
}

/// Hidden memory holds a copy of its file, made at the first touch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Content {
    Ready,
    Unread,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnFork {
    Keep,
    Wipe,
    Drop,
}

#[derive(Clone)]
pub struct FileSpan {
    pub file: Arc<MappedFile>,
    /// The address of the file's `offset`, whichever part of the mapping is left.
    pub base: u64,
}

pub struct MappedFile {
    pub id: FileId,
    pub name: Vec<u8>,
    pub offset: u64,
    pub length: u64,
    /// Only for hidden memory.
    pub view: Slot<Option<View>>,
    /// For each page of the view that was read, by its offset there.
    pub sums: Mutex<BTreeMap<u64, Sums>>,
    /// The file's, at the last look. `None` if the mapping does not follow a file of Linux's.
    pub stamp: Slot<Option<Stamp>>,
    /// The mapping is private, and its file is likely to change.
    pub is_volatile: Slot<bool>,
    /// Takes the place of Linux's file.
    pub copy: Option<Arc<FileCopy>>,
    /// It is a System V segment.
    pub is_segment: bool,
}

/// A value that the areas of one mapping share.
#[derive(Default)]
pub struct Slot<T>(Mutex<T>);

impl<T: Copy> Slot<T> {
    fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    pub fn get(&self) -> T {
        *self.0.lock()
    }

    pub fn set(&self, value: T) {
        self.replace(value);
    }

    pub fn replace(&self, value: T) -> T {
        core::mem::replace(&mut self.0.lock(), value)
    }
}

impl PartialEq for FileSpan {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.file, &other.file) && self.base == other.base
    }
}

impl Eq for FileSpan {}

impl FileSpan {
    /// The part of the file that `range` shows.
    pub fn bytes(&self, range: &Range<u64>) -> Range<u64> {
        let start = (self.file.offset).saturating_add(range.start.wrapping_sub(self.base));
        start..start.saturating_add(range.end - range.start)
    }
}

impl MappedFile {
    pub fn new(id: FileId, name: Vec<u8>, offset: u64, length: u64) -> Self {
        Self {
            id,
            name,
            offset,
            length,
            view: Slot::new(None),
            sums: Mutex::default(),
            stamp: Slot::default(),
            is_volatile: Slot::new(false),
            copy: None,
            is_segment: false,
        }
    }
}

impl Area {
    pub fn new(access: Access, placement: Placement, owner: Owner) -> Self {
        Self {
            access,
            placement,
            owner,
            file: None,
            content: Content::Ready,
            on_fork: OnFork::Keep,
            watched: false,
            exposed: false,
            grows_down: false,
            is_sealed: false,
            is_guard: false,
        }
    }

    pub fn is_hidden(&self) -> bool {
        self.placement == Placement::Hidden
    }

    pub fn is_volatile(&self) -> bool {
        (self.file.as_ref()).is_some_and(|span| span.file.is_volatile.get())
    }

    /// Whether it can run, and can change without a fault.
    pub fn is_foreign_code(&self) -> bool {
        self.access.execute && (self.exposed || self.is_volatile())
    }

    /// What the hardware allows. Original code never runs.
    pub fn real_access(&self) -> Access {
        Access {
            read: self.access.read && !self.is_guard,
            write: self.access.write && !self.watched && !self.is_guard,
            execute: self.owner == Owner::Code,
        }
    }

    pub fn region(&self) -> Region {
        if self.owner == Owner::Code {
            Region::Code
        } else {
            Region::Data
        }
    }
}
