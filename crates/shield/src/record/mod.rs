//! Recording a program for the auditor: its trace, and a world that is the same in every run.
//!
//! None of this is trusted, and none of it runs unless the launch asks for it.

mod clock;
mod files;
mod ids;
mod questions;
mod replies;
mod trace;

use alloc::{boxed::Box, collections::BTreeMap, vec::Vec};

use platform::{Platform, Ran, Stop};
use abi::{
    calls::Sysno,
    context::{PROBE_REGISTERS, slot},
    launch::{Launch, Record},
    settings::Preset,
    trace::{Question, Tag},
};
use linux_raw_sys::{general::SIGKILL, prctl::PR_SET_PDEATHSIG};
use rewrite::Entrance;
pub use trace::Trace;

use crate::{code::run_from, error::{Error, Result}, host, state::Shield};

/// The seed of every recording's address layout.
pub const LAYOUT_SEED: u64 = 1;

/// What a `vfork` child will change, and its parent needs again.
pub struct Paused {
    recorder: Option<Box<Recorder>>,
    trace: Option<Trace>,
    translations: u64,
}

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
}

/// The probes that this run's code has.
pub fn probes(launch: &Launch) -> rewrite::Options {
    rewrite::Options {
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
        host::simple(
            platform,
            Sysno::prctl,
            [PR_SET_PDEATHSIG.into(), SIGKILL.into()],
        )?;
        state
            .ids
            .extend([state.reader, host::simple(platform, Sysno::getpid, [])?]);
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
    });
    recorder.thread = recorder.shown_id(host::simple(platform, Sysno::getpid, [])?);
    Ok(Some((recorder, trace)))
}

impl<P: Platform> Shield<P> {
    /// [`Processor::run`] for code with probes.
    pub fn run_probed(&mut self, entrance: Entrance, budget: u32) -> (Ran, Entrance) {
        self.record_resumption();
        let cpu = &mut self.task.threads[self.task.current].cpu;
        let platform = &mut self.space.platform;
        for (register, home) in PROBE_REGISTERS {
            platform.set_slot(home, cpu.gpr[usize::from(register)]);
        }
        let run = |platform: &mut P, cpu: &mut _| match &mut self.space.trace {
            Some(trace) => trace.run(platform, cpu, entrance.at, budget),
            None => platform.run(cpu, entrance.at, budget),
        };
        let (mut ran, next) = run_from(entrance, platform, cpu, run);
        for (register, home) in PROBE_REGISTERS {
            cpu.gpr[usize::from(register)] = platform.slot(home);
        }
        if let Some(recorder) = &mut self.recorder {
            recorder.work(ran.instructions);
            if let Some(question) = Question::decode(platform.slot(slot::QUESTION) as u32) {
                platform.set_slot(slot::QUESTION, 0);
                self.answer(question);
                ran.stop = Stop::Tick;
            }
        }
        (ran, next)
    }

    /// The current thread is about to run: says so if it is another, and ends its system call.
    pub fn record_resumption(&mut self) {
        let Some(recorder) = &mut self.recorder else {
            return;
        };
        let id = self.task.thread().id;
        if core::mem::replace(&mut recorder.thread, id) != id {
            self.space.record(Tag::Thread, &[id.into()]);
        }
        if let Some(words) = recorder.calls.remove(&id) {
            self.space.record(Tag::SystemCall, &words);
        }
    }

    /// In a new process, which lives in the same made-up world but leaves no trace. Gives its
    /// id as the program sees it.
    pub fn stop_tracing(&mut self, pid: u32) -> Result<u32> {
        let shown = self.number_child(pid);
        if self.recorder.is_some() {
            self.space.trace = Some(Trace::open(&mut self.space.platform, 0, None)?);
        }
        Ok(shown)
    }

    pub fn pause_tracing(&self) -> Paused {
        Paused {
            recorder: self.recorder.clone(),
            trace: self.space.trace.clone(),
            translations: self.code.counts.translated_on_demand,
        }
    }

    pub fn resume_tracing(&mut self, paused: Paused) -> Result<()> {
        (self.recorder, self.space.trace) = (paused.recorder, paused.trace);
        // The reader has no script for what the child translated.
        if self.recorder.is_some() && self.code.counts.translated_on_demand != paused.translations {
            self.code.make_room(&mut self.space)?;
        }
        Ok(())
    }

    /// Gives the result of a fork as the program sees it.
    pub fn record_fork(&mut self, child: u32) -> u32 {
        self.space.record(Tag::Fork, &[]);
        self.number_child(child)
    }

    fn number_child(&mut self, child: u32) -> u32 {
        let Some(recorder) = &mut self.recorder else {
            return child;
        };
        // Only the traced process numbers its children: cousins would pick the same numbers.
        if self.space.trace.as_ref().is_some_and(Trace::is_read) {
            recorder.add_id(child);
        }
        recorder.shown_id(child)
    }

    /// How the next program in this process is recorded.
    pub fn next_record(&self) -> Option<Record> {
        let mut state = self.recorder.as_ref()?.state.clone();
        state.ring = state
            .ring
            .filter(|_| self.space.trace.as_ref().is_some_and(Trace::is_read));
        Some(state)
    }
}
