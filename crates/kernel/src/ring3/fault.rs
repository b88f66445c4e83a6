//! The page faults that the shield never hears of, and copies that survive them.

use core::sync::atomic::{AtomicU32, Ordering::SeqCst};

use abi::{
    layout::{PAGE_SIZE, PROGRAM, page_floor},
    status,
};
use platform::{Access, View};
use ring0::{entry, tlb};

use super::{areas::Kind, lower::rights, pages::Pages, source::Source};
use crate::{
    heap::out_of_memory,
    memory::{
        frames::{self, Partition},
        objects::Object,
        sealed::{self, Failure},
        space,
        tables::{
            ACCESSED, DIRTY, DORMANT, FORKED, FRAME, NO_EXECUTE, OWNED, PRESENT, SEALED, Slot,
            WRITABLE,
        },
    },
    proxy,
    task::{self, reclaim},
};

/// A private file is read in aligned clusters of this size.
const CLUSTER: u64 = 64 << 10;

impl Pages {
    /// Makes a faulting access possible, if that is the platform's job.
    pub(super) fn mend(&mut self, address: u64, need: Access) -> bool {
        let page = page_floor(address);
        let found = self.areas.get_key_value(&page);
        let Some((range, area)) = found.filter(|(_, area)| area.access.allows(need)) else {
            return false;
        };
        let (range, area) = (range.clone(), area.clone());
        reclaim::make_room();
        let (entry, rights) = (space::current().entry(page), rights(area.access));
        let mended = match &area.kind {
            // Another core has been here first.
            _ if allows(entry, need) => return true,
            Kind::Hidden if entry & DORMANT == 0 => return false,
            Kind::Hidden => self.frame((entry & FRAME) / PAGE_SIZE),
            _ if entry & SEALED != 0 => restore(entry, page) | OWNED,
            _ if entry & FORKED != 0 && need.write => unshare(entry) | OWNED,
            _ if entry != 0 => return false,
            Kind::Zeros => take_frame() | OWNED,
            Kind::Mapped { source, base } => match (source.object, source.view.get()) {
                (Some(object), _) => match shared_frame(object, source, page.wrapping_sub(*base)) {
                    Some(frame) => frame,
                    None => return false,
                },
                (None, view) => {
                    let start = (page / CLUSTER * CLUSTER).max(range.start);
                    let cluster = start..range.end.min(page / CLUSTER * CLUSTER + CLUSTER);
                    view.inspect(|&view| self.read_cluster(view, *base, cluster, rights));
                    return space::current().entry(page) != 0;
                }
            },
        };
        self.lower.slot(page).set(mended | rights | ACCESSED);
        true
    }

    fn read_cluster(&mut self, view: View, base: u64, pages: core::ops::Range<u64>, rights: u64) {
        let (offset, wanted) = (pages.start.wrapping_sub(base), pages.end - pages.start);
        let ready = proxy::with(|proxy| proxy.fetch_view(view, offset, wanted));
        for page in (pages.start..pages.start + ready).step_by(PAGE_SIZE as usize) {
            let slot = self.lower.slot(page);
            if slot.get() == 0 {
                slot.set(ready_frame(view, page.wrapping_sub(base)) | OWNED | rights);
            }
        }
    }

    /// Brings a plain page back, if the host has it.
    pub(super) fn unseal(&self, page: u64, slot: Slot) {
        if let (Some(area), SEALED) = (self.areas.get(&page), slot.get() & SEALED) {
            reclaim::spare_others(1);
            slot.set(restore(slot.get(), page) | OWNED | rights(area.access));
        }
    }

    /// An error is the address that faulted.
    pub(super) fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), u64> {
        self.copy(
            address,
            bytes.len(),
            Access::READ,
            bytes.as_mut_ptr() as u64,
        )
    }

    pub(super) fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), u64> {
        self.copy(address, bytes.len(), Access::WRITE, bytes.as_ptr() as u64)
    }

    pub(super) fn exchange(&mut self, address: u64, old: u32, new: u32) -> Result<bool, u64> {
        let is_shared = self
            .areas
            .get(&address)
            .is_some_and(|area| area.is_shared());
        if !is_shared || !address.is_multiple_of(4) || !self.mend(address, Access::WRITE) {
            return Err(address);
        }
        let slot = self.lower.slot(page_floor(address));
        slot.set(slot.get() | DIRTY);
        // SAFETY: the word lies in a shared page's frame, which this process keeps alive.
        let word = unsafe {
            let page = frames::pointer(slot.get() & FRAME).cast::<u32>();
            AtomicU32::from_ptr(page.add((address % PAGE_SIZE / 4) as usize))
        };
        Ok(word.compare_exchange(old, new, SeqCst, SeqCst).is_ok())
    }

    pub(super) fn has_frame(&self, page: u64) -> bool {
        let entry = space::current().entry(page);
        entry != 0 && entry & SEALED == 0
    }

    fn copy(&mut self, address: u64, length: usize, need: Access, own: u64) -> Result<(), u64> {
        let end = address.saturating_add(length as u64);
        if address < PROGRAM.start || end > PROGRAM.end {
            return Err(address);
        }
        let mut at = address;
        while at < end {
            let part = (PAGE_SIZE - at % PAGE_SIZE).min(end - at);
            let own = own + (at - address);
            let (to, from) = if need.write { (at, own) } else { (own, at) };
            tlb::settle();
            // SAFETY: one side is the program's, and the other is the caller's buffer.
            if unsafe { entry::copy(to, from, part) } {
                at += part;
            } else if !self.mend(at, need) {
                return Err(at);
            }
        }
        Ok(())
    }
}

fn allows(entry: u64, need: Access) -> bool {
    let given = Access {
        read: entry & PRESENT != 0,
        write: entry & WRITABLE != 0,
        execute: entry & NO_EXECUTE == 0,
    };
    given.allows(need)
}

pub fn take_frame() -> u64 {
    frames::take(Partition::Enclaves).unwrap_or_else(|| out_of_memory())
}

/// The frame of a page that the host had. A forgery stops the process.
pub fn restore(entry: u64, place: u64) -> u64 {
    match sealed::open(entry, place) {
        Ok(frame) => {
            sealed::forget(entry);
            frame
        }
        Err(Failure::NoMemory) => out_of_memory(),
        Err(Failure::Forged) => task::stop(
            status::MALFORMED_REPLY,
            format_args!("stopped: the host gave back a sealed page that is not the one it took"),
        ),
    }
}

fn unshare(entry: u64) -> u64 {
    tlb::withdraw();
    if !space::is_shared(entry) {
        return entry & FRAME;
    }
    let copy = frames::take_copy(entry & FRAME).unwrap_or_else(|| out_of_memory());
    space::release(entry);
    copy
}

fn ready_frame(view: View, offset: u64) -> u64 {
    let frame = frames::take_dirty(Partition::Enclaves).unwrap_or_else(|| out_of_memory());
    // SAFETY: the frame is ours alone.
    let page = unsafe { &mut (*frames::pointer(frame)).0 };
    proxy::with(|proxy| proxy.copy_ready(view, offset, page));
    frame
}

/// `None` past the end of the file.
fn shared_frame(object: Object, source: &Source, offset: u64) -> Option<u64> {
    let slot = object
        .pages()
        .make(source.offset + offset, Partition::Enclaves);
    let slot = slot.unwrap_or_else(|| out_of_memory());
    let view = source.view.get().filter(|_| slot.get() == 0);
    if view.is_some_and(|view| proxy::with(|proxy| proxy.fetch_view(view, offset, PAGE_SIZE)) == 0)
    {
        return None;
    }
    // Another process may have brought the page in meanwhile.
    if slot.get() == 0 {
        slot.set(view.map_or_else(take_frame, |view| ready_frame(view, offset)));
    }
    Some(slot.get())
}
