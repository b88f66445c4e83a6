//! Finds the instructions at which runs differ, and names them.

mod binary;
mod diff;
mod findings;
mod gaps;
mod merge;
mod program;
mod spool;
mod steps;
mod tally;
mod tracker;

pub use binary::Binary;
pub use diff::{Diff, Sites};
pub use findings::findings;
pub use gaps::Gaps;
pub use program::{Program, Scope};
pub use spool::Spool;
pub use steps::{Granularity, Outline, Steps};
pub use tally::Tally;
pub use tracker::Tracker;
