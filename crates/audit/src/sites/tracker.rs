//! Follows a run's calls, to know the depth of each instruction and whether it is in scope.

use std::{mem, ops::Range};

use rustc_hash::FxHashMap;

use super::program::{Context, Program};
use crate::record::{Event, FIRST_THREAD, Flow, Rare};

#[derive(Default)]
struct Thread {
    /// For each live call, where its return address lies. Going by that survives `longjmp`.
    calls: Vec<(u64, Context)>,
    /// How many calls were live when the scope began.
    scope_base: Option<usize>,
    /// The last instruction, if it was a call or a return: its flow and address.
    transfer: Option<(Flow, u64)>,
    last_access: u64,
}

pub struct Tracker<'a> {
    program: &'a mut Program,
    everything: bool,
    entries: Vec<(Range<u64>, usize)>,
    thread: Thread,
    id: u32,
    parked: FxHashMap<u32, Thread>,
}

impl<'a> Tracker<'a> {
    pub fn new(program: &'a mut Program) -> Self {
        Self {
            everything: program.scope.is_everything(),
            program,
            entries: Vec::new(),
            thread: Thread::default(),
            id: FIRST_THREAD,
            parked: FxHashMap::default(),
        }
    }

    /// Takes the next event, and says whether it is in scope.
    #[inline(always)]
    pub fn follow(&mut self, event: &Event) -> bool {
        match *event {
            Event::Instruction { address, flow, .. } => {
                if let Some((flow, site)) = self.thread.transfer.take() {
                    self.transfer(flow, site);
                }
                if matches!(flow, Flow::Call | Flow::Return) {
                    self.thread.transfer = Some((flow, address));
                }
                for (range, name) in &self.entries {
                    if range.contains(&address) {
                        self.thread
                            .scope_base
                            .get_or_insert(self.thread.calls.len());
                        self.program.reach(*name);
                    }
                }
            }
            Event::Access { address, .. } => self.thread.last_access = address,
            Event::Rare(ref rare) => self.rare(rare),
            _ => {}
        }
        self.everything || self.thread.scope_base.is_some()
    }

    /// From 1, where the scope began.
    #[inline]
    pub fn depth(&self) -> u32 {
        (self.thread.calls.len() + 1 - self.thread.scope_base.unwrap_or(0)) as u32
    }

    #[inline]
    pub fn live_calls(&self) -> usize {
        self.thread.calls.len()
    }

    pub fn program(&self) -> &Program {
        self.program
    }

    #[inline]
    pub fn context(&self) -> Context {
        self.thread.calls.last().map_or(0, |call| call.1)
    }

    fn transfer(&mut self, flow: Flow, site: u64) {
        let slot = self.thread.last_access;
        let Thread {
            calls, scope_base, ..
        } = &mut self.thread;
        while calls.pop_if(|call| call.0 <= slot).is_some() {}
        scope_base.take_if(|base| calls.len() < *base);
        if flow == Flow::Call {
            let context = self.program.call(self.context(), site);
            self.thread.calls.push((slot, context));
        }
    }

    #[cold]
    fn rare(&mut self, rare: &Rare) {
        match rare {
            Rare::Module { path, bias, code } => {
                let entries = self.program.load(path, *bias, code);
                self.entries.extend_from_slice(entries);
            }
            Rare::Unmap(gone) => self.entries.retain(|(code, _)| !gone.contains(&code.start)),
            Rare::Thread(id) if self.id != *id => {
                let next = self.parked.remove(id).unwrap_or_default();
                let last = mem::replace(&mut self.thread, next);
                self.parked.insert(mem::replace(&mut self.id, *id), last);
            }
            Rare::Exec => {
                (self.thread, self.id) = (Thread::default(), FIRST_THREAD);
                self.entries.clear();
                self.parked.clear();
            }
            _ => {}
        }
    }
}
