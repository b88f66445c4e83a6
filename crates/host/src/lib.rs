//! The launcher: checks the machine, prepares the rewrite cache, and starts the core.

pub mod cache;
mod launcher;
mod machine;

pub use launcher::Launcher;
