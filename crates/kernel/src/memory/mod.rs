//! Physical memory and page tables.

pub mod frames;
pub mod homes;
pub mod ledger;
pub mod mover;
pub mod objects;
pub mod sealed;
pub mod space;
pub mod tables;
