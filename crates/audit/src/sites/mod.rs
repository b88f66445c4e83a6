//! Finds the instructions at which runs differ, and names them.

mod atlas;
mod binary;
mod diff;
mod findings;
mod gaps;
mod merge;
mod names;
mod outline;
mod program;
mod prologue;
mod site;
mod sketch;
mod spool;
mod step;
mod steps;
mod tally;
mod tracker;
mod turns;

pub use atlas::Atlas;
pub use binary::Binary;
pub use diff::Diff;
pub use findings::{earliest, findings, is_allocating};
pub use gaps::Gaps;
pub use names::{Names, is_runtime};
pub use outline::{Listed, Outline};
pub use program::{Context, Program, Scope};
pub use prologue::{Exposure, Prologue};
pub use site::{Reach, Sightings, Site, Sites};
pub use spool::Spool;
pub use steps::Steps;
pub use tally::Tally;
pub use tracker::Tracker;
