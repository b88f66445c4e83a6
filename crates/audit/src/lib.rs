//! Records a program, replays it through the real defence on a model machine, and reports what
//! the host could tell.

mod client;
mod digest;
mod error;
mod granularity;
pub mod harden;
mod judge;
pub mod model;
pub mod picture;
pub mod record;
pub mod recover;
pub mod report;
mod secrets;
mod sites;
pub mod taint;
mod target;
pub mod trace;
pub mod witness;

pub use client::Client;
pub use error::{Error, Result};
pub use granularity::Granularity;
pub use judge::Audit;
pub use secrets::Secret;
pub use sites::{Binary, Scope};
pub use target::{Run, Target};
