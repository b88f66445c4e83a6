//! Signals that come from Linux.

pub use abi::process::Disposition;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Linux knows the process as one thread.
pub trait Signals {
    /// The signals that were blocked, and those that were ignored, at the start.
    fn inherited_signals(&mut self) -> (u64, u64);
    /// `flags` are the `SA_NOCLD*` ones.
    fn dispose(&mut self, signal: u8, disposition: Disposition, flags: u64);
    fn block_signals(&mut self, mask: u64);
    /// A caught signal. It stays blocked until the next [`Signals::block_signals`].
    fn take_signal(&mut self) -> Option<SignalInfo>;
}

/// Linux's `siginfo_t`.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct SignalInfo {
    pub signal: i32,
    pub errno: i32,
    pub code: i32,
    pub padding: i32,
    /// The first is an address, a sender's pid and uid, or a timer's id and overruns.
    pub fields: [u64; 14],
}

impl SignalInfo {
    pub fn new(signal: u8, code: i32, first_field: u64) -> Self {
        let mut fields = [0; 14];
        fields[0] = first_field;
        Self {
            signal: signal.into(),
            errno: 0,
            code,
            padding: 0,
            fields,
        }
    }
}
