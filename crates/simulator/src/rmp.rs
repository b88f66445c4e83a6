//! The reverse map table: whose each frame is, and whether the guest has validated it.

use snp::rights;

use crate::{
    board::{Alias, Mapping, Size},
    layout::{LEVELS, MEMORY, PAGE},
    stop::{Result, Stop},
};

pub const PAGES: usize = (MEMORY / PAGE) as usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// The guest's, but not validated.
    Assigned,
    Validated,
    Shared,
}

/// Each small page of a large one has a copy of its entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub state: State,
    is_small: bool,
    pub is_save_area: bool,
    /// Of VMPL 1 to 3: reading, writing, and executing in ring 3 and below it. VMPL0 has all.
    pub permissions: [u8; 3],
    /// The pages from its frame to the one guest address at which it is private.
    pub(crate) displacement: i32,
}

impl Entry {
    /// As under KVM, all memory starts as the guest's, in large pages.
    pub const FIRST: Self = Self::new(State::Assigned, Size::Large);

    pub(crate) const fn new(state: State, size: Size) -> Self {
        Self {
            state,
            is_small: matches!(size, Size::Small),
            is_save_area: false,
            permissions: [0; 3],
            displacement: 0,
        }
    }

    pub fn size(self) -> Size {
        Size::from_bit((!self.is_small).into())
    }

    /// The entry that an instruction of this size finds. A host splits a large page for it, but
    /// cannot join small ones.
    pub(crate) fn sized(self, size: Size) -> Option<Self> {
        let is_small = size == Size::Small;
        (is_small || !self.is_small).then_some(Self { is_small, ..self })
    }

    pub(crate) fn rights(self) -> [u8; LEVELS] {
        let [first, second, third] = self.permissions;
        [rights::ALL, first, second, third]
    }

    pub(crate) fn mapping(self, frame: u64) -> Option<Mapping> {
        let alias = match self.state {
            State::Assigned => return None,
            State::Validated => Alias::Private,
            State::Shared => Alias::Shared,
        };
        let rights = self.rights();
        Some(Mapping {
            alias,
            frame,
            rights,
        })
    }
}

pub(crate) struct Rmp<'a>(pub &'a mut [Entry]);

impl Rmp<'_> {
    pub fn get(&self, address: u64) -> Result<Entry> {
        let entry = self.0.get((address / PAGE) as usize);
        entry.copied().ok_or(Stop::NoMemory(address))
    }

    /// A small entry first splits the large page around it, as the host's PSMASH does.
    pub fn set(&mut self, address: u64, entry: Entry) -> Result {
        if entry.is_small && !self.get(address)?.is_small {
            let around = self.page(address, Size::Large)?;
            around.iter_mut().for_each(|entry| entry.is_small = true);
        }
        self.page(address, entry.size())?.fill(entry);
        Ok(())
    }

    fn page(&mut self, address: u64, size: Size) -> Result<&mut [Entry]> {
        let count = (size.bytes() / PAGE) as usize;
        let first = (address / size.bytes()) as usize * count;
        (self.0.get_mut(first..first + count)).ok_or(Stop::NoMemory(address))
    }
}
