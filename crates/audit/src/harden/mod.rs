//! From the sites that an audit has found to a plan, and what that plan has closed.

mod candidates;
mod cost;
mod draft;
mod elf;
mod outcome;

pub(crate) use candidates::candidates;
pub(crate) use cost::Survey;
pub(crate) use draft::Drafting;
pub use draft::{Draft, Left, Planned};
pub use outcome::Outcome;
