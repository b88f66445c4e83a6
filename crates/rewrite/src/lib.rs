//! x86-64 code in, code with ticks out.
//!
//! The stages, each of which reads only those before it: `elf` collects hints, `discover` finds
//! instructions, `program` joins them into a graph, `lending` shares out `r11`, `targets` chooses
//! landing pads, `liveness` finds dead flags, `runs` finds loops, `ticks` places and prices ticks,
//! `survey` and `notes` choose probes, `emit` writes code and `image` stores it.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod accesses;
mod bits;
mod changes;
mod decode;
mod discover;
mod elf;
mod emit;
mod error;
mod flags;
mod forbidden;
mod fragment;
mod image;
mod lending;
mod liveness;
mod notes;
mod options;
mod program;
mod runs;
pub mod script;
mod segment;
mod survey;
mod targets;
mod team;
mod ticks;
mod x86;

pub use changes::Change;
pub use error::Error;
pub use forbidden::{Far, Forbidden, examine};
pub use fragment::{FRAGMENT_WINDOW, Surroundings, rewrite_fragment, straight_length};
pub use image::{Entrance, FORMAT_VERSION, Image, Origin, Retired};
pub use options::Options;
pub use segment::{rewrite_in_team, rewrite_segment};
pub use team::Team;

/// The largest executable segment that can be rewritten, in bytes.
pub const MAX_SEGMENT_SIZE: u64 = 256 << 20;

/// Addresses below this fit a sign-extended 32-bit field.
const NEAR_LIMIT: u64 = 1 << 31;
