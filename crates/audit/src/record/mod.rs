//! Running a program with probes, and reading back all that it did.

mod event;

pub use event::*;
