//! Recording a program for the auditor: its trace, and a world that is the same in every run.
//!
//! None of this is trusted, and none of it runs unless the launch asks for it.

mod clock;
mod details;
mod files;
mod ids;
mod questions;
mod replies;

use alloc::{boxed::Box, collections::BTreeMap, vec::Vec};

use abi::{
    calls::Sysno,
    launch::{Launch, Record},
    settings::Preset,
    trace::Tag,
};
use linux_raw_sys::{general::SIGKILL, prctl::PR_SET_PDEATHSIG};
use platform::Platform;

use crate::{
    error::{Error, Result},
    memory::Space,
    own,
    trace::Trace,
};

/// The seed of every recording's address layout.
pub const LAYOUT_SEED: u64 = 1;

/// Empty unless the program is recorded.
#[derive(Clone, Default)]
pub struct Recording(pub Option<Box<Recorder>>);

#[derive(Clone)]
pub struct Recorder {
    /// What the next program in this process goes on with.
    pub state: Record,
    /// The thread that ran last.
    thread: u32,
    /// For each thread in a system call, the words of its record so far.
    calls: BTreeMap<u32, Vec<u64>>,
    /// Real time spent waiting that the clock does not show yet.
    idle: u64,
    /// The trace, while it waits for the child that is to go on with it.
    bequest: Option<Trace>,
}

/// The probes that this run's code has.
pub fn probes(launch: &Launch) -> rewrite::Options {
    rewrite::Options {
        changes: &[],
        blur: launch.settings.preset == Preset::Blur || launch.access_map,
        trace: launch.record.is_some(),
    }
}

/// Joins the reader, if the launch names one.
pub fn start(
    platform: &mut impl Platform,
    launch: &Launch,
) -> Result<Option<(Box<Recorder>, Trace)>> {
    let Some(mut state) = launch.record.clone() else {
        return Ok(None);
    };
    let is_first = state.ids.is_empty();
    if is_first {
        own::simple(
            platform,
            Sysno::prctl,
            [PR_SET_PDEATHSIG.into(), SIGKILL.into()],
        )?;
        state
            .ids
            .extend([state.reader, own::simple(platform, Sysno::getpid, [])?]);
    }
    let mut trace = Trace::open(platform, state.reader, state.ring)
        .map_err(|_| Error::failed("cannot reach the auditor's trace buffer"))?;
    if !is_first {
        trace.put(platform, Tag::Exec, &[]);
    }
    let mut recorder = Box::new(Recorder {
        state,
        thread: 0,
        calls: BTreeMap::new(),
        idle: 0,
        bequest: None,
    });
    recorder.thread = recorder.shown_id(own::simple(platform, Sysno::getpid, [])?);
    Ok(Some((recorder, trace)))
}

impl Recording {
    #[inline(always)]
    pub fn is_on(&self) -> bool {
        self.0.is_some()
    }

    /// A thread is about to run: says so if it is another, and ends its system call.
    pub fn resume<P: Platform>(&mut self, space: &mut Space<P>, thread: u32) {
        let Some(recorder) = &mut self.0 else { return };
        if core::mem::replace(&mut recorder.thread, thread) != thread {
            space.record(Tag::Thread, &[thread.into()]);
        }
        if let Some(words) = recorder.calls.remove(&thread) {
            space.record(Tag::SystemCall, &words);
        }
    }

    /// A child is about to be made. If it is the one to be recorded, this process's trace ends.
    pub fn expect_child<P: Platform>(&mut self, space: &mut Space<P>) -> Result<()> {
        if let Some(recorder) = &mut self.0
            && recorder.state.lineage.first() == Some(&recorder.state.children)
            && is_read(space)
        {
            let unread = Trace::open(&mut space.platform, 0, None)?;
            recorder.bequest = space.trace.replace(unread);
        }
        Ok(())
    }

    /// In a new process, which lives in the same made-up world. Gives its id as the program sees it.
    pub fn start_child<P: Platform>(&mut self, space: &mut Space<P>, pid: u32) -> Result<u32> {
        let shown = self.number_child(space, pid);
        let Some(recorder) = &mut self.0 else {
            return Ok(shown);
        };
        space.trace = recorder.bequest.take();
        if space.trace.is_none() {
            space.trace = Some(Trace::open(&mut space.platform, 0, None)?);
            return Ok(shown);
        }
        recorder.state.lineage.remove(0);
        (recorder.state.children, recorder.thread) = (0, shown);
        recorder.calls.clear();
        space.record(Tag::Child, &[shown.into(), pid.into()]);
        Ok(shown)
    }

    /// Gives the result of a fork as the program sees it.
    pub fn fork<P: Platform>(&mut self, space: &mut Space<P>, child: u32) -> u32 {
        if child == 0 {
            return 0;
        }
        space.record(Tag::Fork, &[]);
        let shown = self.number_child(space, child);
        if let Some(recorder) = &mut self.0 {
            recorder.state.children = recorder.state.children.saturating_add(1);
            recorder.bequest = None;
        }
        shown
    }

    /// How the next program in this process is recorded.
    pub fn next<P>(&self, space: &Space<P>) -> Option<Record> {
        let mut state = self.0.as_ref()?.state.clone();
        state.ring = state.ring.filter(|_| is_read(space));
        Some(state)
    }

    fn number_child<P>(&mut self, space: &Space<P>, child: u32) -> u32 {
        let Some(recorder) = &mut self.0 else {
            return child;
        };
        // Only the traced process numbers its children: cousins would pick the same numbers.
        if is_read(space) || recorder.bequest.is_some() {
            recorder.add_id(child);
        }
        recorder.shown_id(child)
    }
}

fn is_read<P>(space: &Space<P>) -> bool {
    space.trace.as_ref().is_some_and(Trace::is_read)
}
