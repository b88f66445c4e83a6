//! The owner's side: learns what runs, and whether the hardware vouches for it.

#![forbid(unsafe_code)]

pub mod azure;
pub mod bundle;
pub mod client;
pub mod input;
pub mod manifest;
mod random;
mod report;
pub mod sealing_key;
pub mod snp;
pub mod tdx;
pub mod verdict;

pub use input::Unusable;
pub use report::Report;
pub use verdict::Verdict;
