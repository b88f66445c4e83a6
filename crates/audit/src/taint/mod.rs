//! Follows the secret's bytes through one recording. What is *tainted* may depend on the secret.
//!
//! A recording has addresses and no values, so each rule must hold for all values.

mod bytes;
mod calls;
mod derive;
mod follower;
mod image;
mod public;
mod registers;
mod rule;
mod shadow;
mod text;

pub(crate) use follower::{Evidence, Follower};
pub use public::Public;
pub use registers::{Cell, Part, Registers};
pub use rule::{Outcome, Rule, Touch, Uses};
pub use shadow::Shadow;
