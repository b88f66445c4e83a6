//! Under restricted injection a host leaves each interrupt in a shared page, and raises #HV. The GHCB
//! specification calls that page the #HV doorbell.
//!
//! Its first 16 bits hold a vector or zero, and above that some flags.

/// It comes whether or not interrupts are on, and has no error code.
pub const HV: u64 = 28;

pub const VECTOR: u16 = 0xff;
/// The host has raised #HV, and raises no other until the guest clears this.
pub const IS_RAISED: u16 = 1 << 15;

/// The kind of [request](crate::ghcb::code::INBOX) that names a CPU's page.
pub const SET: u64 = 1;
