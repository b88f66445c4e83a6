//! The sweeps, which all detours share, and what the runtime must know of them.

use abi::layout::{PAGE_SIZE, page_floor};

use crate::{
    RECORDS, Unfit,
    pages::{self, Page},
};

/// They take less than a page from here.
pub const START: u64 = RECORDS.end;

/// A routine's registers where it traps, by number.
pub mod register {
    pub const LENGTH: usize = 2;
    pub const RECORD: usize = 3;
    pub const ADDRESS: usize = 6;
    /// The answer to [`Stop::Asks`](super::Stop): whole pages, or a size of zero.
    pub const START: usize = 12;
    pub const SIZE: usize = 13;
    /// In a sweep, or just before it.
    pub const END: usize = 13;
    pub const PAGE: usize = 14;
}

/// Offsets, as `routines.s` lists them.
#[repr(C)]
pub(crate) struct Labels {
    pub load: u32,
    pub store: u32,
    pub call: u32,
    ask: u32,
    answered: u32,
    fetch: u32,
    fetched: u32,
    sweeps: u32,
    /// The end of each sweep's work on one page.
    next_pages: [u32; 3],
    end: u32,
}

#[allow(unsafe_code)]
mod assembled {
    use super::Labels;

    core::arch::global_asm!(include_str!("routines.s"), options(raw));

    // SAFETY: `routines.s` defines both, as constant data of these types.
    unsafe extern "C" {
        pub safe static pageblind_labels: Labels;
        pub safe static pageblind_routines: [u8; super::PAGE_SIZE as usize];
    }
}
pub(crate) use assembled::pageblind_labels as LABELS;

pub fn page() -> Result<Page, Unfit> {
    let code = &assembled::pageblind_routines[..LABELS.end as usize];
    pages::of(code, [0; 2]).ok_or("the sweeps do not fit a page")
}

pub(crate) fn address(label: u32) -> u64 {
    START + u64::from(label)
}

/// Why a routine has trapped, with the address at which it goes on.
pub enum Stop {
    /// For the object that holds its access.
    Asks(u64),
    /// For the two pages of the object that hold its access. If they are put at `PAGE`, then
    /// `START`, `END` and `ADDRESS` must follow them.
    Fetches(u64),
    /// A page of a sweep is not there, and the access does not need it. The sweep may go on from
    /// any later page up to `limit`.
    Hole { resume: u64, limit: u64 },
}

/// `None` if the trap at `at` is the program's own.
pub fn stop(at: u64, fault: Option<u64>, registers: &[u64; 16]) -> Option<Stop> {
    if at == address(LABELS.ask) && fault.is_none() {
        return Some(Stop::Asks(address(LABELS.answered)));
    }
    if at == address(LABELS.fetch) && fault.is_none() {
        return Some(Stop::Fetches(address(LABELS.fetched)));
    }
    let resume = (LABELS.next_pages.map(address).into_iter()).find(|&next| at < next)?;
    let (page, first) = (registers[register::PAGE], registers[register::ADDRESS]);
    if at < address(LABELS.sweeps) || page_floor(fault?) != page {
        return None;
    }
    let limit = match page < page_floor(first) {
        true => page_floor(first),
        false if page >= first.saturating_add(registers[register::LENGTH]) => {
            registers[register::END]
        }
        false => return None,
    };
    let limit = limit.min(registers[register::END]);
    (page < limit).then_some(Stop::Hole { resume, limit })
}
