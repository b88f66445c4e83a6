//! The guest's memory, behind the RMP's checks.

use snp::{
    rights::{EXECUTE_SUPERVISOR, EXECUTE_USER, READ, WRITE},
    save_area::SaveArea,
};
use twox_hash::XxHash64;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{
    board::{Alias, Ram, Size},
    layout::{PAGE, PRIVATE, Page},
    rmp::{Entry, Rmp, State},
    stop::{Result, Stop, ensure},
};

/// The bits of a table's entry that are an address, the C-bit among them.
const FRAME: u64 = 2 * PRIVATE - PAGE;

pub struct Memory<'a, R> {
    pub ram: R,
    rmp: Rmp<'a>,
    /// Stands in for the guest's key.
    seed: u64,
    /// The one page whose frame is another's, and that frame. All others have their own number's.
    detour: Option<(u64, u64)>,
    /// A lower level's page is then in only one view at a time, even if all rings may execute it.
    pub splits_always: bool,
}

impl<'a, R: Ram> Memory<'a, R> {
    pub fn new(ram: R, rmp: &'a mut [Entry], seed: u64) -> Self {
        let rmp = Rmp(rmp);
        Self {
            ram,
            rmp,
            seed,
            detour: None,
            splits_always: false,
        }
    }

    pub fn entry(&self, address: u64) -> Result<Entry> {
        let entry = self.rmp.get(self.frame(address))?;
        let fits = entry.state == State::Shared || entry.displacement == self.displacement(address);
        ensure(fits, Stop::Misplaced(address)).map(|()| entry)
    }

    /// Where the host's tables lead an address.
    fn frame(&self, address: u64) -> u64 {
        match self.detour {
            Some((page, frame)) if address / PAGE == page / PAGE => frame + address % PAGE,
            _ => address,
        }
    }

    fn displacement(&self, address: u64) -> i32 {
        (address / PAGE) as i32 - (self.frame(address) / PAGE) as i32
    }

    /// The host has its tables lead `page` to the frame of `other`. The RMP stays as it is.
    pub fn redirect(&mut self, page: u64, other: u64) {
        self.detour = Some((page, other));
        self.ram.map(page, Size::Small, None);
    }

    /// The host's RMPUPDATE for either of those two: the frame becomes this one's, with its bytes.
    pub fn reassign(&mut self, page: u64) -> Result {
        for each in self.detour.into_iter().flat_map(<[u64; 2]>::from) {
            self.ram.map(each, Size::Small, None);
        }
        self.set_entry(page, Entry::new(State::Assigned, Size::Small))
    }

    /// Keeps the nested tables in step with the RMP.
    pub fn set_entry(&mut self, address: u64, mut entry: Entry) -> Result {
        let page = address & !(entry.size().bytes() - 1);
        let frame = self.frame(page);
        entry.displacement = self.displacement(page);
        self.rmp.set(frame, entry)?;
        self.map(page, entry, EXECUTE_USER);
        Ok(())
    }

    /// After a fetch that `right` allows has faulted.
    pub fn bring_into_view(&mut self, page: u64, right: u8) -> Result {
        if self.splits_always
            && let Some(entry) = self.entry(page)?.sized(Size::Small)
        {
            self.map(page, entry, right);
        }
        Ok(())
    }

    fn map(&mut self, page: u64, mut entry: Entry, preferred: u8) {
        const BOTH: u8 = EXECUTE_USER | EXECUTE_SUPERVISOR;
        for rights in &mut entry.permissions {
            if self.splits_always && *rights & BOTH == BOTH {
                *rights ^= BOTH ^ preferred;
            }
        }
        let mapping = entry.mapping(self.frame(page));
        self.ram.map(page, entry.size(), mapping);
    }

    /// The host's RMPUPDATE. What was in a page cannot be read at its other alias.
    pub fn convert(&mut self, address: u64, size: Size, alias: Alias) -> Result {
        let state = match alias {
            Alias::Shared => State::Shared,
            Alias::Private => State::Assigned,
        };
        let pages = (address..address + size.bytes()).step_by(PAGE as usize);
        let changes = |entry: Entry| (entry.state == State::Shared) != (alias == Alias::Shared);
        let is_whole = (pages.clone()).all(|page| self.entry(page).is_ok_and(changes));
        for page in pages {
            if changes(self.entry(page)?) {
                self.ram.write(self.frame(page), &self.scrambled(page));
                if !is_whole {
                    self.set_entry(page, Entry::new(state, Size::Small))?;
                }
            }
        }
        match is_whole {
            true => self.set_entry(address, Entry::new(state, size)),
            false => Ok(()),
        }
    }

    /// As with ciphertext, the same bytes at the same address always look the same.
    pub fn scrambled(&self, address: u64) -> Page {
        let mut page = [0; _];
        let address = self.frame(address);
        self.ram.read(address, &mut page);
        for (word, place) in page.as_chunks_mut::<8>().0.iter_mut().zip(address..) {
            *word = XxHash64::oneshot(self.seed ^ place, word).to_le_bytes();
        }
        page
    }

    pub fn check(&self, alias: Alias, address: u64, length: u64) -> Result {
        let pages = address / PAGE..=address.saturating_add(length.max(1) - 1) / PAGE;
        for page in pages.map(|number| number * PAGE) {
            match (alias, self.entry(page)?.state) {
                (Alias::Private, State::Validated) | (Alias::Shared, State::Shared) => {}
                (Alias::Private, State::Assigned) => return Err(Stop::NotValidated(page)),
                (Alias::Private, State::Shared) => return Err(Stop::NotPrivate(page)),
                (Alias::Shared, _) => return Err(Stop::NotShared(page)),
            }
        }
        Ok(())
    }

    /// For an access by the guest's CPU. A page that is not private and validated has no rights to check.
    pub fn permit(&self, area: &SaveArea, address: u64, right: u8) -> Result {
        let (entry, vmpl, page) = (self.entry(address)?, area.vmpl, address / PAGE * PAGE);
        let verb = match right {
            READ => "read",
            WRITE => "write",
            EXECUTE_USER => "execute in ring 3",
            _ => "execute in ring 0",
        };
        let has_it = entry.rights()[usize::from(vmpl)] & right != 0;
        ensure(
            has_it || entry.state != State::Validated,
            Stop::Forbidden { vmpl, verb, page },
        )
    }

    pub fn read<T: FromBytes + IntoBytes>(&self, alias: Alias, address: u64) -> Result<T> {
        let mut value = T::new_zeroed();
        self.read_into(alias, address, value.as_mut_bytes())?;
        Ok(value)
    }

    pub fn read_into(&self, alias: Alias, address: u64, bytes: &mut [u8]) -> Result {
        self.check(alias, address, bytes.len() as u64)?;
        self.ram.read(self.frame(address), bytes);
        Ok(())
    }

    pub fn write<T>(&mut self, alias: Alias, address: u64, value: &T) -> Result
    where
        T: IntoBytes + Immutable + ?Sized,
    {
        self.check(alias, address, size_of_val(value) as u64)?;
        self.ram.write(self.frame(address), value.as_bytes());
        Ok(())
    }

    /// Walks the guest's tables, which are private whatever their C-bits say.
    pub fn translate(&self, area: &SaveArea, address: u64) -> Result<(Alias, u64)> {
        if !area.is_paging() {
            return Ok((Alias::Private, address));
        }
        let short = Stop::NotModelled("paging outside long mode, with CR3", area.cr3);
        ensure(area.is_long_mode(), short)?;
        let mut entry = area.cr3;
        let mut shift = 48;
        while shift == 48 || shift > 12 && entry >> 7 & 1 == 0 {
            shift -= 9;
            let table = entry & FRAME & !PRIVATE;
            self.permit(area, table, READ)?;
            entry = self.read(Alias::Private, table + (address >> shift) % 512 * 8)?;
            ensure(entry & 1 != 0, Stop::NotMapped(address))?;
        }
        let within = (1 << shift) - 1;
        Ok(split(entry & FRAME & !within | address & within))
    }

    /// Shows `visit` the small pages that ring 3 may execute. A real host would have to profile them.
    pub fn visit_user_code(&self, area: &SaveArea, visit: &mut impl FnMut(u64)) -> Result {
        self.visit_table(area.cr3, 4, visit)
    }

    fn visit_table(&self, entry: u64, level: u32, visit: &mut impl FnMut(u64)) -> Result {
        const PRESENT_FOR_USER: u64 = 0b101;
        const LARGE_OR_NO_EXECUTE: u64 = 1 << 7 | 1 << 63;
        let page = entry & FRAME & !PRIVATE;
        if level == 0 {
            visit(page);
            return Ok(());
        }
        let table: [u64; 512] = self.read(Alias::Private, page)?;
        (table.into_iter())
            .filter(|entry| entry & (PRESENT_FOR_USER | LARGE_OR_NO_EXECUTE) == PRESENT_FOR_USER)
            .try_for_each(|entry| self.visit_table(entry, level - 1, visit))
    }

    /// Reads as the guest's CPU does, but for the rights in its tables.
    pub fn fetch<T: FromBytes + IntoBytes>(&self, area: &SaveArea, address: u64) -> Result<T> {
        let mut value = T::new_zeroed();
        let first = size_of::<T>().min((PAGE - address % PAGE) as usize);
        let (head, tail) = value.as_mut_bytes().split_at_mut(first);
        for (offset, part) in [(0, head), (first as u64, tail)] {
            if !part.is_empty() {
                let (alias, physical) = self.translate(area, address.wrapping_add(offset))?;
                self.permit(area, physical, READ)?;
                self.read_into(alias, physical, part)?;
            }
        }
        Ok(value)
    }

    /// Writes likewise, at most a page.
    pub fn store(&mut self, area: &SaveArea, address: u64, bytes: &[u8]) -> Result {
        let (head, tail) = bytes.split_at(bytes.len().min((PAGE - address % PAGE) as usize));
        for (offset, part) in [(0, head), (head.len() as u64, tail)] {
            if !part.is_empty() {
                let (alias, physical) = self.translate(area, address.wrapping_add(offset))?;
                self.permit(area, physical, WRITE)?;
                self.write(alias, physical, part)?;
            }
        }
        Ok(())
    }
}

/// Takes the C-bit off an address.
pub fn split(address: u64) -> (Alias, u64) {
    match address & PRIVATE {
        0 => (Alias::Shared, address),
        _ => (Alias::Private, address ^ PRIVATE),
    }
}
