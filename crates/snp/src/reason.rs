//! Why our kernel asks its host to end it.

use crate::ghcb::short;

/// AMD has the first set of reasons, and Linux the second.
const SET: u64 = 0xb;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    FalseReply,
    FalseCpuid,
    ValidatedTwice,
    Replaced,
    FalseVc,
    FalseEvent,
    Abandoned,
    Failed,
}

impl Reason {
    const TEXTS: [&str; 8] = [
        "the host has refused a request, or answered it wrongly",
        "the CPUID page lacks a leaf",
        "a page cannot be validated, or is already",
        "the host has replaced a private page",
        "a #VC does not fit its instruction",
        "an exception or an interrupt cannot be genuine",
        "the host runs a save area that was given up",
        "it has failed, with Linux below it",
    ];

    /// For the GHCB's MSR.
    pub const fn request(self) -> u64 {
        short::TERMINATION | SET << 12 | (self as u64) << 16
    }

    pub fn explain(set: u64, reason: u64) -> Option<&'static str> {
        (Self::TEXTS.get(reason as usize).copied()).filter(|_| set == SET)
    }
}
