//! How the host behaves. Tests of our kernel choose a hostile one.

use zerocopy::{Immutable, IntoBytes, KnownLayout, TryFromBytes};

pub const SECRET: [u8; 8] = *b"a secret";

/// Most wait for a cue: the first `cpuid` in VMPL0's ring 3, which any C library executes as it starts.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(u64)]
pub enum Conduct {
    #[default]
    Honest,
    /// Looks for the [`SECRET`] in the program's stack and in the kernel's shared pages, at each request.
    ReadMemory,
    /// Writes over those.
    WriteMemory,
    /// Takes the page of the program's stack back, to read it.
    TakePage,
    /// Puts a page of its own in that place, for the guest to validate.
    SwapPage,
    /// Leads that page to the frame of the program's code.
    AliasPage,
    /// Backs the next new page with the stack's frame, and assigns that to whichever of the two is used.
    AliasNewPage,
    /// Only pretends to take the frames that the guest gives back, so that they might be validated twice.
    KeepFrames,
    /// Only pretends to give them to the guest again.
    WithholdFrames,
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
    /// The two vectors of `SIGTRAP`. Their cue is an invalid instruction after a byte that reads as a trap.
    InjectBreakpoint,
    InjectDebug,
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
    /// #HV within the handler of another.
    InjectHvTwice,
    /// #HV, with the vector 0x80 in the inbox.
    InjectHvInt80,
    /// #HV for nothing, every millisecond and wherever the guest is.
    InjectHvOften,
    /// Moves the time stamp far ahead.
    MoveClock,
    /// Takes an interrupt of its own, again and again.
    Interrupt,
    /// Takes a fault whenever ring 3 goes on to another page of code.
    PageFault,
    /// Takes the page of the save area, writes other registers there, and gives it back.
    EditSaveArea,
    /// Runs Linux's save area in its place, before the monitor has answered.
    SwapSaveArea,
    /// Now and then ignores a request for another level, or runs VMPL0 unasked.
    WrongLevel,
    /// Delivers Linux's interrupts to VMPL0 while that runs.
    MisrouteInterrupts,
    /// No attack: lower levels pay for telling rings apart, whatever their rights. It is to compare with.
    SplitExecution,
}

impl Conduct {
    pub const NAMED: [(&str, Self); 35] = [
        ("honest", Self::Honest),
        ("read-memory", Self::ReadMemory),
        ("write-memory", Self::WriteMemory),
        ("take-page", Self::TakePage),
        ("swap-page", Self::SwapPage),
        ("alias-page", Self::AliasPage),
        ("alias-new-page", Self::AliasNewPage),
        ("keep-frames", Self::KeepFrames),
        ("withhold-frames", Self::WithholdFrames),
        ("hide-leaf", Self::HideLeaf),
        ("move-c-bit", Self::MoveCBit),
        ("false-reply", Self::FalseReply),
        ("keep-save-area", Self::KeepSaveArea),
        ("replay-message", Self::ReplayMessage),
        ("inject-vc", Self::InjectVc),
        ("inject-fault", Self::InjectFault),
        ("inject-int80", Self::InjectInt80),
        ("inject-breakpoint", Self::InjectBreakpoint),
        ("inject-debug", Self::InjectDebug),
        ("inject-late", Self::InjectLate),
        ("inject-call", Self::InjectCall),
        ("inject-unused", Self::InjectUnused),
        ("inject-short-frame", Self::InjectShortFrame),
        ("inject-masked", Self::InjectMasked),
        ("inject-hv-twice", Self::InjectHvTwice),
        ("inject-hv-int80", Self::InjectHvInt80),
        ("inject-hv-often", Self::InjectHvOften),
        ("move-clock", Self::MoveClock),
        ("interrupt", Self::Interrupt),
        ("page-fault", Self::PageFault),
        ("edit-save-area", Self::EditSaveArea),
        ("swap-save-area", Self::SwapSaveArea),
        ("wrong-level", Self::WrongLevel),
        ("misroute-interrupts", Self::MisrouteInterrupts),
        ("split-execution", Self::SplitExecution),
    ];
}
