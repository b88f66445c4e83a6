//! A model machine that replays a recording through the real address space and defence, under an
//! observer.
//!
//! `docs/model.md` says what is modelled and what is not.

mod changes;
mod clock;
mod config;
mod hardware;
mod memory;
mod period;
mod refill;
mod replay;
mod tables;

pub use config::{Config, Sensor, Vm};
pub use memory::Error;
pub use observe::{Observer, Seen, Sight, TlbShape};
pub(crate) use period::{budget_to_respect, quiet_period};
pub use replay::{Replay, Summary};

/// Stands for all code of the shield and of the guest's kernel.
pub const SYSTEM_FRAME: u64 = 1;
