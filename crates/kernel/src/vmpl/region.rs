//! A shift's shared region, which here is pages that Linux lends. The host sees none of them.

use core::{mem::take, ops::Range};

use abi::{
    layout::PAGE_SIZE,
    vm::{
        region::{self, CHANNELS, DATA_BYTES},
        vmpl::CHUNK,
    },
};
use ring0::{global::Global, tlb};
use snp::svsm::Refusal;

use super::{
    loans,
    owners::{OWNERS, Owner},
};
use crate::{
    layout::REGION,
    memory::{
        frames::Partition,
        space,
        tables::{FRAME, NO_EXECUTE, PRESENT, WRITABLE},
    },
    shared,
};

/// The most tables that a chunk needs.
pub const TABLES: u64 = 2;
/// Of the sealed pages and their tags.
const SEALED: Range<u64> = region::sealed(0)[1]..region::data(0);
/// Linux cannot swap what it has lent, so no more of those stay for long.
const MOST_SEALED_CHUNKS: u64 = 32;

struct Chunks {
    /// The channels whose data has any.
    has_data: [bool; CHANNELS],
    sealed: u64,
}

/// Each shift has its own, unlike the other statics of the monitor.
#[unsafe(link_section = ".data.shift")]
static CHUNKS: Global<Chunks> = Global::new(Chunks {
    has_data: [false; _],
    sealed: 0,
});

pub fn lend(chunk: u64, list: u64) -> Result<(), Refusal> {
    if chunk >= region::SIZE || !chunk.is_multiple_of(CHUNK) {
        return Err(Refusal::PARAMETER);
    }
    shared::missing(chunk, CHUNK).ok_or(Refusal::UNCHANGED)?;
    let (space, mut owners) = (space::current(), OWNERS.get());
    let pages: [u64; (CHUNK / PAGE_SIZE) as usize] = owners.read(list)?;
    // All are in one table.
    (space.make(REGION + chunk, Partition::Kernel)).ok_or(Refusal::REQUEST)?;
    owners.claim(&pages, Owner::Lent)?;
    for (address, page) in (REGION + chunk..).step_by(PAGE_SIZE as usize).zip(pages) {
        (space.find(address)).inspect(|slot| slot.set(page | PRESENT | WRITABLE | NO_EXECUTE));
    }
    let mut chunks = CHUNKS.get();
    chunks.sealed += u64::from(SEALED.contains(&chunk));
    if let Some(offset) = chunk.checked_sub(region::data(0)) {
        chunks.has_data[(offset / DATA_BYTES) as usize] = true;
    }
    Ok(())
}

fn unmap(offsets: Range<u64>) {
    tlb::withdraw_from_ring0();
    space::current().for_each(REGION + offsets.start..REGION + offsets.end, |_, slot| {
        loans::give_up(slot.take() & FRAME);
    });
    tlb::settle();
}

/// For a channel that is free. The relay has cut its pages out of the proxies' region.
pub fn return_data(channel: usize) {
    if take(&mut CHUNKS.get().has_data[channel]) {
        unmap(region::data(channel)..region::data(channel) + DATA_BYTES);
    }
}

/// They stay in the proxies' region, and are lent again when they are needed.
pub fn return_sealed() {
    if CHUNKS.get().sealed > MOST_SEALED_CHUNKS {
        CHUNKS.get().sealed = 0;
        unmap(SEALED);
    }
}

pub fn return_all() {
    unmap(0..region::SIZE);
}
