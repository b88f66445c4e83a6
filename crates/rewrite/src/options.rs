//! Which probes an image has, and what a plan changes in it.

use crate::Change;

/// With any probe, two of the program's registers live in slots: see
/// [`PROBE_REGISTERS`](abi::context::PROBE_REGISTERS).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// Keep the [page access map](abi::access_map).
    pub blur: bool,
    /// Write a [trace](abi::trace) of what the same image without this option, the *production*
    /// image, would do. Traced code does not keep the access map itself.
    pub trace: bool,
    /// For a segment. A fragment has those of its [`Surroundings`](crate::Surroundings).
    pub changes: &'static [Change],
}

impl Options {
    pub fn has_probes(self) -> bool {
        self.blur || self.trace
    }
}
