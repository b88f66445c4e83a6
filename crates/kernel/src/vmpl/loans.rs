//! The memory that Linux lends to shifts, and the way back of all that it has lent.

use abi::{
    layout::PAGE_SIZE,
    vm::{
        machine::snp::LARGE_PAGE,
        vmpl::{Block, WAS_MEMORY},
    },
};
use ring0::{
    global::Global,
    guest,
    lower::{self, Page},
};
use snp::svsm::Refusal;

use super::owners::{OWNERS, Owner};

/// Of the pages that are [`Owner::Returned`] or [`Owner::Freed`].
struct Returns {
    count: u64,
    /// None lies below this.
    floor: u64,
}

static RETURNS: Global<Returns> = Global::new(Returns { count: 0, floor: 0 });

/// Takes the listed pages from Linux, which can then neither read nor write them.
pub fn borrow(list: u64, shift: u8) -> Result<Block, Refusal> {
    let mut owners = OWNERS.get();
    let block: Block = owners.read(list)?;
    // To the kernel, frame zero is none.
    if block.contains(&0) {
        return Err(Refusal::ADDRESS);
    }
    owners.claim(&block, Owner::Enclaves(shift))?;
    if !guest::insecure_is_open() {
        // SAFETY: they were Linux's, and so are validated and no save areas.
        unsafe {
            match large_page(block[0]).filter(|page| page.parts().eq(block)) {
                Some(page) => lower::withdraw([page]),
                None => lower::withdraw(block.map(Page::small)),
            }
        }
    }
    Ok(block)
}

fn large_page(address: u64) -> Option<Page> {
    let is_large = true;
    (address.is_multiple_of(LARGE_PAGE)).then_some(Page { address, is_large })
}

/// For a page that no shift uses any more.
pub fn give_up(page: u64) {
    let (mut owners, mut returns) = (OWNERS.get(), RETURNS.get());
    let next = match owners.of(page) {
        Owner::Lent => Owner::Returned,
        _ => Owner::Freed,
    };
    owners.set(Page::small(page), next);
    (returns.count, returns.floor) = (returns.count + 1, returns.floor.min(page));
}

/// No CPU may have its tables.
pub fn give_up_memory(shift: u8) {
    let next = |from| (OWNERS.get()).find(from, |owner| owner == Owner::Enclaves(shift));
    core::iter::successors(next(0), |page| next(page + PAGE_SIZE)).for_each(give_up);
}

pub fn has_returns() -> bool {
    RETURNS.get().count != 0
}

/// Lists at most a block, and gives how many. What was a shift's memory is wiped first.
pub fn take_back(list: u64) -> Result<u64, Refusal> {
    let (mut owners, mut returns) = (OWNERS.get(), RETURNS.get());
    owners.demand(list, Owner::Linux)?;
    let is_due = |owner| matches!(owner, Owner::Returned | Owner::Freed);
    let mut count = 0;
    while returns.count != 0 {
        let address = (owners.find(returns.floor, is_due)).expect("they were counted");
        let is_freed = |part| owners.of(part) == Owner::Freed;
        let whole = large_page(address).filter(|page| page.parts().all(is_freed));
        let (page, was_memory) = (whole.unwrap_or(Page::small(address)), is_freed(address));
        returns.floor = address;
        if count * PAGE_SIZE + page.bytes() > LARGE_PAGE {
            break;
        }
        if was_memory {
            // SAFETY: it was validated when it came, and its shift has given it up.
            unsafe { lower::grant_new(page) };
        }
        owners.set(page, Owner::Linux);
        for part in page.parts() {
            owners.write(
                list + 8 * count,
                part | (u64::from(was_memory) * WAS_MEMORY),
            )?;
            (count, returns.count) = (count + 1, returns.count - 1);
        }
    }
    Ok(count)
}
