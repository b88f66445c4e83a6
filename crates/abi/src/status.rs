//! The exit statuses that are pageblind's own. The last three follow `env`.

/// An enclave's log had no room for its next call.
pub const LOG_FULL: u8 = 121;
/// The host's reply to a system call was malformed.
pub const MALFORMED_REPLY: u8 = 122;
/// The exit rate stayed alarming for the whole grace period.
pub const ALARM: u8 = 123;
/// pageblind itself failed: a bad option, a feature that the machine lacks, no memory.
pub const FAILED: u8 = 125;
/// The program exists but cannot run.
pub const CANNOT_RUN: u8 = 126;
/// The program, or its interpreter, does not exist.
pub const NOT_FOUND: u8 = 127;
