//! What the host gets to know.

use crate::record::Kind;

/// Stands for all code of the shield and of the guest's kernel.
pub const SYSTEM_FRAME: u64 = 1;

/// One observation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Seen {
    /// The program's instructions that have started while the observer watched.
    pub clock: u64,
    pub kind: Sight,
    /// A physical frame, or the number that [`Sight`] names.
    pub frame: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Sight {
    Execute,
    Read,
    Write,
    /// The observer's own timer interrupted the guest.
    Interrupt,
    /// A system call, by number. Its arguments and reply follow if it was forwarded.
    Call,
    /// An argument that is a number. Pointers are zero, and trailing zeros are left out.
    Argument,
    Reply,
    /// A pass of a refill, which a host knows by its code. So many accesses of the pass follow:
    /// none if they are those of the last pass.
    Refill,
}

impl Sight {
    pub fn word(self) -> &'static str {
        match self {
            Self::Execute => "x",
            Self::Read => "r",
            Self::Write => "w",
            Self::Interrupt => "interrupt",
            Self::Call => "call",
            Self::Argument => "argument",
            Self::Reply => "reply",
            Self::Refill => "refill",
        }
    }

    /// Whether [`Seen::frame`] is a frame.
    pub fn is_access(self) -> bool {
        self <= Self::Write
    }
}

impl From<Kind> for Sight {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::Execute => Self::Execute,
            Kind::Read => Self::Read,
            Kind::Write => Self::Write,
        }
    }
}
