//! Moves pages without showing which page goes where.
//!
//! *Oblivious* here means that no branch and no address depends on a secret.
//! Nothing depends on what a page holds, so a model that keeps no contents can
//! implement [`PageOps`] and see exactly the frames that a real machine touches.

#![no_std]
#![deny(unsafe_code)]

extern crate alloc;

mod mirror;
mod oram;
mod page;
mod permute;
mod random;
#[allow(unsafe_code)]
mod simd;

pub use mirror::Mirror;
pub use oram::{Oram, PAGE_LIMIT, STASH_PAGES, StashOverflow};
pub use page::{Frame, Mask, OutOfMemory, Page, PageMemory, PageOps};
pub use permute::{Tag, permute};
pub use random::below;
pub use simd::{Choice, Simd, VACANT};
