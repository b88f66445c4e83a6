//! What is kept of a run once it has been read.

use std::{hash::Hash, mem, path::PathBuf};

use super::program::Context;
use crate::{
    digest::Digest,
    granularity::{Granularity, span},
    record::{Detail, Rare},
};

/// Calls that an outline lists one by one.
const LISTED_CALLS: usize = 1 << 14;

/// The scope of one run, in little memory.
#[derive(Clone, Default, PartialEq)]
pub struct Outline {
    pub instructions: u64,
    /// The program's own addresses, at the audit's granularity.
    pub addresses: Digest,
    /// The same by line and by byte.
    pub finer: [Digest; 2],
    /// All that the model gets to know. Runs that agree here look alike to every observer.
    pub replayed: Digest,
    pub calls: Digest,
    pub call_count: u64,
    pub first_calls: Vec<Listed>,
    /// The path of the call that is being served.
    pub(super) path: PathBuf,
    pub children: u32,
    /// It is a child's, and ends before that did.
    pub is_cut: bool,
    pub output: [u8; 32],
}

/// One system call.
#[derive(Clone, PartialEq)]
pub struct Listed {
    pub number: u32,
    /// [`Outline::calls`] after it, and [`Outline::instructions`].
    pub calls: Digest,
    pub instructions: u64,
    pub path: PathBuf,
    pub context: Context,
}

impl Outline {
    #[inline(always)]
    pub(super) fn add_finer(&mut self, address: u64, size: u32) {
        self.finer[0].add(span(address, size, Granularity::Line.bits()));
        self.finer[1].add(span(address, size, Granularity::Byte.bits()));
    }

    pub(super) fn add(&mut self, rare: &Rare, context: Context) {
        match rare {
            Rare::SystemCall { number, forwarded } => {
                (number, forwarded).hash(&mut self.calls);
                number.hash(&mut self.replayed);
                self.call_count += 1;
                if self.first_calls.len() < LISTED_CALLS {
                    self.first_calls.push(Listed {
                        number: *number,
                        calls: self.calls,
                        instructions: self.instructions,
                        path: mem::take(&mut self.path),
                        context,
                    });
                }
            }
            Rare::Detail(Detail::Request(call)) => self.path.clone_from(&call.path),
            Rare::Detail(_) => {}
            _ => format!("{rare:?}").hash(&mut self.replayed),
        }
    }
}
