//! The one table of whose each page is. Every address that Linux names is checked against it.

use abi::{layout::PAGE_SIZE, vm::machine::DIRECT};
use ring0::{global::Global, lower::Page};
use snp::svsm::Refusal;
use zerocopy::{FromBytes, IntoBytes};

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Owner {
    /// So is whatever lies beyond the table.
    Monitor,
    Linux,
    /// Linux has given it up, and no frame is validated for it.
    Host,
    /// One of Linux's CPUs runs from it.
    Cpu,
    /// Linux's, which cannot write it. Only such pages can be executable in its ring 0, once it is sealed.
    Code,
    /// Linux's, but part of the region. The kernel writes there unchecked, so it must stay plain memory.
    Lent,
    /// Lent no more, which Linux has yet to hear.
    Returned,
    /// The memory of this shift. Linux has no right to it.
    Enclaves(u8),
    /// A shift's memory no more, but not wiped yet.
    Freed,
}

impl Owner {
    pub fn is_writable_below(self) -> bool {
        matches!(self, Self::Linux | Self::Lent | Self::Returned)
    }
}

pub struct Owners(&'static mut [Owner]);

pub static OWNERS: Global<Owners> = Global::new(Owners(&mut []));

impl Owners {
    /// # Safety
    /// The room for so many owners from `address` must be validated memory that nothing else ever uses.
    pub unsafe fn at(address: u64, pages: usize) -> Self {
        let first = (DIRECT + address) as *mut Owner;
        // SAFETY: the caller's promise, and zero is an owner.
        Self(unsafe {
            first.write_bytes(0, pages);
            core::slice::from_raw_parts_mut(first, pages)
        })
    }

    pub fn end(&self) -> u64 {
        self.0.len() as u64 * PAGE_SIZE
    }

    pub fn of(&self, address: u64) -> Owner {
        let owner = self.0.get((address / PAGE_SIZE) as usize);
        owner.copied().unwrap_or(Owner::Monitor)
    }

    pub fn set(&mut self, page: Page, owner: Owner) {
        (page.parts()).for_each(|part| self.0[(part / PAGE_SIZE) as usize] = owner);
    }

    /// The first page from `address` on.
    pub fn find(&self, address: u64, fits: impl Fn(Owner) -> bool) -> Option<u64> {
        let rest = self.0.get((address / PAGE_SIZE) as usize..)?;
        let index = rest.iter().position(|own| fits(*own))?;
        Some(address + index as u64 * PAGE_SIZE)
    }

    /// For the start of a small page.
    pub fn demand(&self, page: u64, owner: Owner) -> Result<(), Refusal> {
        page.is_multiple_of(PAGE_SIZE)
            .then_some(())
            .ok_or(Refusal::PARAMETER)?;
        (self.of(page) == owner)
            .then_some(())
            .ok_or(Refusal::ADDRESS)
    }

    /// Gives these pages of Linux's to another owner: all of them, or none.
    pub fn claim(&mut self, pages: &[u64], owner: Owner) -> Result<(), Refusal> {
        for (index, &page) in pages.iter().enumerate() {
            if let Err(refusal) = self.demand(page, Owner::Linux) {
                (pages[..index].iter()).for_each(|&page| self.set(Page::small(page), Owner::Linux));
                return Err(refusal);
            }
            self.set(Page::small(page), owner);
        }
        Ok(())
    }

    /// Of an aligned `T` within one page of Linux's.
    fn place<T>(&self, address: u64) -> Result<*mut T, Refusal> {
        let within = address % PAGE_SIZE;
        self.demand(address - within, Owner::Linux)?;
        let place = (DIRECT + address) as *mut T;
        let fits = place.is_aligned() && within + size_of::<T>() as u64 <= PAGE_SIZE;
        fits.then_some(place).ok_or(Refusal::PARAMETER)
    }

    pub fn read<T: FromBytes>(&self, address: u64) -> Result<T, Refusal> {
        // SAFETY: Linux may be writing there, which only changes the bytes.
        self.place::<T>(address)
            .map(|place| unsafe { place.read_volatile() })
    }

    pub fn write<T: IntoBytes>(&self, address: u64, value: T) -> Result<(), Refusal> {
        // SAFETY: Rust knows nothing there, and the value has no padding, which could hold anything.
        self.place::<T>(address)
            .map(|place| unsafe { place.write_volatile(value) })
    }
}
