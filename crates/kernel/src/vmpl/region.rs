//! The shared region, which here is pages that Linux lends. The host sees none of them.

use core::{mem::take, ops::Range};

use abi::{
    layout::PAGE_SIZE,
    vm::{
        region::{self, CHANNELS, DATA_BYTES},
        vmpl::CHUNK,
    },
};
use ring0::{global::Global, lower::Page, tlb};
use snp::svsm::Refusal;

use super::owners::{OWNERS, Owner};
use crate::{
    layout::REGION,
    memory::{
        frames::Partition,
        space,
        tables::{FRAME, NO_EXECUTE, PRESENT, WRITABLE, span},
    },
};

struct Loans {
    /// The channels whose data has pages.
    has_data: [bool; CHANNELS],
    /// How many pages are [`Owner::Returned`].
    returned: u64,
}

static LOANS: Global<Loans> = Global::new(Loans {
    has_data: [false; _],
    returned: 0,
});

/// The offset of the first chunk that so many bytes lack.
pub fn missing(offset: u64, length: u64) -> Option<u64> {
    let mut chunks = (offset - offset % CHUNK..offset + length).step_by(CHUNK as usize);
    chunks.find(|chunk| space::current().entry(REGION + chunk) == 0)
}

pub fn lend(chunk: u64, list: u64) -> Result<(), Refusal> {
    if chunk >= region::SIZE || !chunk.is_multiple_of(CHUNK) {
        return Err(Refusal::PARAMETER);
    }
    missing(chunk, CHUNK).ok_or(Refusal::UNCHANGED)?;
    let (space, mut owners) = (space::current(), OWNERS.get());
    let pages: [u64; (CHUNK / PAGE_SIZE) as usize] = owners.read(list)?;
    for (index, &page) in pages.iter().enumerate() {
        owners.demand(page, Owner::Linux)?;
        (!pages[..index].contains(&page))
            .then_some(())
            .ok_or(Refusal::ADDRESS)?;
    }
    for (address, page) in (REGION + chunk..).step_by(PAGE_SIZE as usize).zip(pages) {
        // Only the first can fail, since all are in one table.
        let slot = space
            .make(address, Partition::Kernel)
            .ok_or(Refusal::REQUEST)?;
        slot.set(page | PRESENT | WRITABLE | NO_EXECUTE);
        owners.set(Page::small(page), Owner::Lent);
    }
    if let Some(offset) = chunk.checked_sub(region::data(0)) {
        LOANS.get().has_data[(offset / DATA_BYTES) as usize] = true;
    }
    Ok(())
}

fn unmap(offsets: Range<u64>) {
    let (mut owners, mut loans) = (OWNERS.get(), LOANS.get());
    tlb::withdraw_from_ring0();
    space::current().for_each(REGION + offsets.start..REGION + offsets.end, |_, slot| {
        owners.set(Page::small(slot.take() & FRAME), Owner::Returned);
        loans.returned += 1;
    });
    tlb::settle();
}

/// For a channel that is free. The relay has cut its pages out of the proxies' region.
pub fn return_data(channel: usize) {
    if take(&mut LOANS.get().has_data[channel]) {
        unmap(region::data(channel)..region::data(channel) + DATA_BYTES);
    }
}

/// It lets go of the region's tables too, and does not free them.
pub fn return_all() {
    unmap(0..region::SIZE);
    LOANS.get().has_data.fill(false);
    tlb::withdraw_from_ring0();
    let gigabytes = (REGION..REGION + region::SIZE).step_by(span(3) as usize);
    (gigabytes.filter_map(|address| space::current().find_at(address, 3)))
        .for_each(|slot| slot.set(0));
    tlb::settle();
}

pub fn has_returned() -> bool {
    LOANS.get().returned != 0
}

/// Gives how many it has listed.
pub fn take_back(list: u64) -> Result<u64, Refusal> {
    let (mut owners, mut loans) = (OWNERS.get(), LOANS.get());
    owners.demand(list, Owner::Linux)?;
    let (count, mut page) = (loans.returned.min(PAGE_SIZE / 8), 0);
    for index in 0..count {
        page = owners
            .find(page, Owner::Returned)
            .expect("they were counted");
        owners.write(list + 8 * index, page)?;
        owners.set(Page::small(page), Owner::Linux);
    }
    loans.returned -= count;
    Ok(count)
}
