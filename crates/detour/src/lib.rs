//! The code that runs in the place of a plan's sites.
//!
//! A *detour* is ordinary x86-64 code in the program's own address space. It is rewritten, defended
//! and recorded like any other, so the auditor sees each of its accesses and takes none on trust.

#![no_std]
#![deny(unsafe_code)]

extern crate alloc;

mod call;
mod operand;
pub mod pages;
pub mod routines;
mod text;
mod ways;
mod writer;

use core::ops::Range;

use abi::{
    layout::{NEAR, PAGE_SIZE},
    plan::{Cure, Plan},
};
use pages::Page;
pub use text::Text;
pub use ways::merge;
use writer::Writer;

const SITES: u64 = Plan::MOST_SITES as u64;
const RECORD_SIZE: u64 = 16;

/// The records, the routines, and a page for each site. They lie where a module may.
pub const AREA: Range<u64> = NEAR.end - SITES * (RECORD_SIZE + PAGE_SIZE) - PAGE_SIZE..NEAR.end;
/// For each site, the start and the size of the object that it used last, or zeros.
pub const RECORDS: Range<u64> = AREA.start..AREA.start + SITES * RECORD_SIZE;
const DETOURS: u64 = routines::START + PAGE_SIZE;

/// Why a site cannot have its cure.
pub type Unfit = &'static str;

/// Where the site of this number has its detour.
pub const fn start(site: usize) -> u64 {
    DETOURS + site as u64 * PAGE_SIZE
}

pub const fn record(site: usize) -> u64 {
    RECORDS.start + site as u64 * RECORD_SIZE
}

/// The number of the site whose detour or record holds `address`.
pub fn site_at(address: u64) -> Option<usize> {
    match address {
        _ if RECORDS.contains(&address) => Some(((address - RECORDS.start) / RECORD_SIZE) as usize),
        _ if AREA.contains(&address) => Some((address.checked_sub(DETOURS)? / PAGE_SIZE) as usize),
        _ => None,
    }
}

/// The page of the site with this number, if its cure needs one. Addresses are the module's own.
pub fn build(
    site: usize,
    address: u64,
    cure: &Cure,
    text: &mut Text,
) -> Result<Option<Page>, Unfit> {
    let mut out = Writer::new(start(site));
    let record = record(site) as u32;
    match *cure {
        Cure::Sweep { .. } => operand::write(&mut out, record, &text.at(address))?,
        Cure::Call {
            function,
            pointer,
            pad,
            ..
        }
        | Cure::Oram {
            function,
            pointer,
            pad,
            ..
        } => {
            let how = (function, pointer, matches!(cure, Cure::Oram { .. }));
            call::write(&mut out, (record, pad), how, &text.at(address))?;
        }
        Cure::BothWays { merge } => ways::write(&mut out, address, merge, text)?,
        Cure::OnePage => return Ok(None),
    }
    out.finish().map(Some)
}
