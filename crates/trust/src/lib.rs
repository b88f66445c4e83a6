//! The trusted side of attestation: what the monitor proves, and how it keeps an owner's secrets.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod archive;
pub mod channel;
mod end;
pub mod evidence;
pub mod log;
pub mod measurement;
pub mod monitor;
mod piece;
pub mod protocol;
pub mod sealing;
mod signature;
