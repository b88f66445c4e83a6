//! Records a program, replays it through the real defence on a model machine, and reports what
//! the host could tell.

mod client;
mod error;
pub mod model;
pub mod record;
mod target;
pub mod trace;

pub use client::Client;
pub use error::{Error, Result};
pub use target::{Run, Target};
