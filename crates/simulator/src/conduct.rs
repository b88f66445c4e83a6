//! How the host behaves. Tests of our kernel choose a hostile one.

use zerocopy::{Immutable, IntoBytes, KnownLayout, TryFromBytes};

/// Most wait for a cue: the first `cpuid` in ring 3, which any C library executes as it starts.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(u64)]
pub enum Conduct {
    #[default]
    Honest,
    /// Takes the page of the program's stack back, to read it.
    TakePage,
    /// Puts a page of its own in that place, for the guest to validate.
    SwapPage,
    /// Leaves the size of the vector state out of the CPUID page.
    HideLeaf,
    /// Names another C-bit there.
    MoveCBit,
    /// Has the guest raise an exception in place of an answer.
    FalseReply,
    /// Goes on running the first save area, which the guest has replaced.
    KeepSaveArea,
    /// Answers each message with the firmware's first reply.
    ReplayMessage,
    /// As WeSee does, with the code of VMMCALL.
    InjectVc,
    /// As Heckler does: a division error, and vector 0x80.
    InjectFault,
    InjectInt80,
    /// The division error again, left pending behind an interrupt.
    InjectLate,
    /// The vector by which our kernel's ring 3 calls it.
    InjectCall,
    /// A machine check.
    InjectUnused,
    /// A page fault that lacks its error code.
    InjectShortFrame,
    /// An interrupt while they are off.
    InjectMasked,
    /// Takes an interrupt of its own, again and again.
    Interrupt,
    /// Takes a fault whenever ring 3 goes on to another page of code.
    PageFault,
}

impl Conduct {
    pub const NAMED: [(&str, Self); 18] = [
        ("honest", Self::Honest),
        ("take-page", Self::TakePage),
        ("swap-page", Self::SwapPage),
        ("hide-leaf", Self::HideLeaf),
        ("move-c-bit", Self::MoveCBit),
        ("false-reply", Self::FalseReply),
        ("keep-save-area", Self::KeepSaveArea),
        ("replay-message", Self::ReplayMessage),
        ("inject-vc", Self::InjectVc),
        ("inject-fault", Self::InjectFault),
        ("inject-int80", Self::InjectInt80),
        ("inject-late", Self::InjectLate),
        ("inject-call", Self::InjectCall),
        ("inject-unused", Self::InjectUnused),
        ("inject-short-frame", Self::InjectShortFrame),
        ("inject-masked", Self::InjectMasked),
        ("interrupt", Self::Interrupt),
        ("page-fault", Self::PageFault),
    ];
}
