//! Runs unmodified Linux x86-64 programs so that the host of a confidential VM learns little from
//! the pages they touch.
//!
//! ```
//! use pageblind::{Preset, Run, Settings};
//!
//! let mut settings = Settings::default();
//! settings.preset = Preset::Shuffle;
//! let output = Run::new("echo").arg("hello").settings(settings).command()?.output()?;
//! assert_eq!(output.stdout, b"hello\n");
//! # Ok::<(), std::io::Error>(())
//! ```

#![forbid(unsafe_code)]

mod contained;
mod marks;
mod platform;
mod private;
mod run;
pub mod tenant;

pub use abi::{
    settings::{ExitBudget, OnAlarm, Preset, Rerandomize, Settings},
    status,
};
pub use platform::{Platform, Vm};
pub use run::{Cache, Run};
