//! What the runtime has Linux do with a process.

/// How it ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Status(u8),
    /// By this signal, and with no core file.
    Signal(u8),
}

/// What becomes of a signal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disposition {
    Default,
    Ignore,
    Catch,
}

impl Disposition {
    pub const ALL: [Self; 3] = [Self::Default, Self::Ignore, Self::Catch];
}
