//! What an SEV-SNP guest, its host and the firmware agree on.
//!
//! Our kernel and the simulator both use it. Linux in the simulator checks it against AMD's documents.

#![no_std]
#![forbid(unsafe_code)]

pub mod cpuid;
pub mod ghcb;
pub mod handover;
pub mod inbox;
pub mod message;
pub mod reason;
pub mod rights;
pub mod save_area;
pub mod svsm;
