//! The part of a run before it can know its secret. It is read once, for all runs.

use std::{ffi::OsString, hash::Hash, os::unix::ffi::OsStrExt};

use abi::calls::Sysno;

use super::{
    atlas::Atlas,
    outline::Outline,
    tracker::{Standing, Tracker},
};
use crate::{
    Error, Result, Run,
    digest::Digest,
    error::Kind,
    record::{Detail, Event, File, Rare},
};

/// The ways in which a program can learn of its secret.
pub struct Exposure {
    pub files: Vec<File>,
    /// The name of the folder that holds the secret alone.
    pub folder: OsString,
    /// It is standard input, which has other names too.
    pub is_input: bool,
}

impl Exposure {
    /// Errs towards yes.
    pub(super) fn is_at(&self, rare: &Rare) -> bool {
        let Rare::Detail(Detail::Request(call)) = rare else {
            // Another process can pass it on in any way.
            return matches!(rare, Rare::Fork | Rare::Child(_));
        };
        let path = call.path.as_os_str().as_bytes();
        let names = |part: &[u8]| path.windows(part.len()).any(|own| own == part);
        // Kernel AIO has its descriptors in memory.
        let is_hidden = call.name() == Some(Sysno::io_submit);
        call.files.iter().any(|file| self.files.contains(file))
            || names(self.folder.as_bytes())
            || self.is_input && (is_hidden || names(b"stdin") || names(b"/fd"))
    }
}

/// How far a run has come, by what can be read of it without its instructions.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Mark {
    events: u64,
    digest: Digest,
}

impl Mark {
    pub fn add(&mut self, rare: &Rare) {
        match rare {
            Rare::Detail(Detail::Request(call)) => (call.number, call.time).hash(&mut self.digest),
            Rare::Detail(_) => return,
            _ => format!("{rare:?}").hash(&mut self.digest),
        }
        self.events += 1;
    }
}

pub struct Prologue {
    pub(super) mark: Mark,
    pub(super) standing: Standing,
    pub(super) atlas: Atlas,
    pub(super) outline: Outline,
    /// Few events that leave the same memory, if the whole has many.
    pub sketch: Option<Vec<Event>>,
}

impl Prologue {
    /// Those in scope.
    pub fn instructions(&self) -> u64 {
        self.outline.instructions
    }

    /// Passes over it in a new run with details. That must make the same calls, with the same
    /// replies, after as many instructions.
    pub fn skip(&self, run: &mut Run, tracker: &mut Tracker) -> Result<()> {
        let (mut mark, mut events) = (Mark::default(), Vec::new());
        run.recording().skim(true);
        while mark.events < self.mark.events && run.next_batch(&mut events)? {
            if let [Event::Rare(rare)] = &events[..] {
                mark.add(rare);
            }
        }
        run.recording().skim(false);
        tracker.now = self.standing.clone();
        match mark == self.mark {
            true => Ok(()),
            false => Err(Error::of(Kind::Strayed, "the run started in another way")),
        }
    }
}
