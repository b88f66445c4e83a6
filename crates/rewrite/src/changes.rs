//! What a plan asks of the rewriter.

use crate::decode::Kind;
use crate::program::{Edge, Pad, Program};

/// Addresses are those of the code that is rewritten. One that starts no instruction there is
/// passed over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// The instruction becomes a jump to original code at `to`, wherever its own module lies.
    Detour { from: u64, to: u32 },
    /// A detour comes back here.
    Landing(u64),
    /// The instruction starts a page.
    NewPage(u64),
}

impl Change {
    /// For a module that is moved up by `bias`.
    pub fn moved(mut self, bias: u64) -> Self {
        let (Self::Detour { from: at, .. } | Self::Landing(at) | Self::NewPage(at)) = &mut self;
        *at = at.wrapping_add(bias);
        self
    }

    /// No two changes have the same.
    pub fn words(self) -> [u64; 3] {
        match self {
            Self::Detour { from, to } => [0, from, to.into()],
            Self::Landing(at) => [1, at, 0],
            Self::NewPage(at) => [2, at, 0],
        }
    }
}

pub fn apply(program: &mut Program, changes: &[Change]) {
    for &change in changes {
        match change {
            Change::Detour { from, to } => {
                if let Some(index) = program.index(from) {
                    let node = &mut program.nodes[index];
                    (node.kind, node.target) = (Kind::Detour, Edge::new(None));
                    program.elsewhere.insert(index, to);
                    program.want_pad(program.next_address(&program.nodes[index]), Pad::Likely);
                }
            }
            Change::Landing(at) => program.want_pad(at, Pad::Likely),
            Change::NewPage(at) => {
                if let Some(index) = program.index(at) {
                    program.nodes[index].starts_page = true;
                    // No short branch passes a pad.
                    program.want_pad(at, Pad::Likely);
                }
            }
        }
    }
}
