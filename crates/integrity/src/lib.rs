//! Decides which code may run in ring 0 of the Linux below the monitor.
//!
//! Until the seal, Linux has run only what the launch has measured, so its [`Description`] is believed.
//! From then on nothing that it says is: every byte that becomes code is one that this crate has made
//! from a signed module, or one of the few instructions that a listed site may hold.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod code;
mod description;
mod exports;
mod keys;
mod memory;
mod module;
mod sealed;
mod sites;
mod x86;

pub use description::{Description, Placement, Span};
pub use keys::Keys;
pub use memory::{Frames, Tables};
pub use sealed::{LARGEST_MODULE, Sealed};

/// `module/integrity.c` repeats the numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Refusal {
    /// Something is not mapped, or not to a plain page of Linux's.
    Address,
    /// No trusted key has signed the module.
    Signature,
    /// The module or a table has a form that is not known here.
    Form,
    /// Linux's copy of the module's code is not what the module's file gives.
    Changed,
    /// The module is too large, or too many are loaded.
    Room,
    /// No table lists that patch.
    Unlisted,
    /// The address is not of approved code.
    NotCode,
    /// At the seal, Linux's own tables have a page both writable and executable.
    Writable,
}

type Result<T> = core::result::Result<T, Refusal>;
