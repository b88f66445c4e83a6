//! Follows a run's calls, to know the depth of each instruction and whether it is in scope.

use std::{mem, ops::Range};

use rustc_hash::FxHashMap;

use super::program::{Context, Program};
use crate::record::{Event, FIRST_THREAD, Flow, Rare};

#[derive(Clone, Default)]
struct Thread {
    /// For each live call, where its return address lies, and its own address. Going by the first
    /// survives `longjmp`.
    calls: Vec<(u64, u64)>,
    /// Of the outermost of them. Contexts are few, so a call gets one only when asked.
    contexts: Vec<Context>,
    /// How many calls were live when the scope began.
    scope_base: Option<usize>,
    /// The last instruction, if it was a call or a return: its flow and address.
    transfer: Option<(Flow, u64)>,
    last_access: u64,
}

/// Where a run stands.
#[derive(Clone)]
pub struct Standing {
    /// Whether all that this process does is in scope.
    everything: bool,
    entries: Vec<(Range<u64>, usize)>,
    /// How many more children the recording enters before it is in the audited process.
    generations: usize,
    /// Of that process.
    pub children: u32,
    first_id: u32,
    thread: Thread,
    id: u32,
    parked: FxHashMap<u32, Thread>,
}

pub struct Tracker<'a> {
    program: &'a mut Program,
    pub now: Standing,
}

impl<'a> Tracker<'a> {
    pub fn new(program: &'a mut Program) -> Self {
        let now = Standing {
            everything: program.scope.is_everything(),
            entries: Vec::new(),
            generations: program.generations,
            children: 0,
            first_id: FIRST_THREAD,
            thread: Thread::default(),
            id: FIRST_THREAD,
            parked: FxHashMap::default(),
        };
        Self { program, now }
    }

    /// Takes the next event, and says whether it is in scope.
    #[inline(always)]
    pub fn follow(&mut self, event: &Event) -> bool {
        match *event {
            Event::Instruction { address, flow, .. } => {
                if let Some((flow, site)) = self.now.thread.transfer.take() {
                    self.transfer(flow, site);
                }
                if matches!(flow, Flow::Call | Flow::Return) {
                    self.now.thread.transfer = Some((flow, address));
                }
                for (range, name) in &self.now.entries {
                    if range.contains(&address) {
                        self.now
                            .thread
                            .scope_base
                            .get_or_insert(self.now.thread.calls.len());
                        self.program.reach(*name);
                    }
                }
            }
            Event::Access { address, .. } => self.now.thread.last_access = address,
            Event::Rare(ref rare) => self.rare(rare),
            _ => {}
        }
        (self.now.everything || self.now.thread.scope_base.is_some()) && self.now.generations == 0
    }

    /// Whether all that this process does is in scope.
    pub fn takes_everything(&self) -> bool {
        self.now.everything && self.now.generations == 0
    }

    /// From 1, where the scope began.
    #[inline]
    pub fn depth(&self) -> u32 {
        (self.now.thread.calls.len() + 1 - self.now.thread.scope_base.unwrap_or(0)) as u32
    }

    #[inline]
    pub fn live_calls(&self) -> usize {
        self.now.thread.calls.len()
    }

    pub fn thread(&self) -> u32 {
        self.now.id
    }

    pub fn program(&self) -> &Program {
        self.program
    }

    #[inline]
    pub fn context(&mut self) -> Context {
        let Thread {
            calls, contexts, ..
        } = &mut self.now.thread;
        let mut context = contexts.last().copied().unwrap_or(0);
        for &(_, site) in &calls[contexts.len()..] {
            context = self.program.call(context, site);
            contexts.push(context);
        }
        context
    }

    fn transfer(&mut self, flow: Flow, site: u64) {
        let thread = &mut self.now.thread;
        let (slot, calls) = (thread.last_access, &mut thread.calls);
        while calls.pop_if(|call| call.0 <= slot).is_some() {}
        thread.contexts.truncate(calls.len());
        thread.scope_base.take_if(|base| calls.len() < *base);
        if flow == Flow::Call {
            calls.push((slot, site));
        }
    }

    #[cold]
    fn rare(&mut self, rare: &Rare) {
        match rare {
            Rare::Module { path, bias, code } => {
                let entries = self.program.load(path, *bias, code);
                self.now.entries.extend_from_slice(entries);
            }
            Rare::Unmap(gone) => self
                .now
                .entries
                .retain(|(code, _)| !gone.contains(&code.start)),
            Rare::Thread(id) if self.now.id != *id => {
                let next = self.now.parked.remove(id).unwrap_or_default();
                let last = mem::replace(&mut self.now.thread, next);
                self.now
                    .parked
                    .insert(mem::replace(&mut self.now.id, *id), last);
            }
            Rare::Fork if self.now.generations == 0 => self.now.children += 1,
            Rare::Child(id) => {
                let now = &mut self.now;
                now.everything |= now.thread.scope_base.is_some();
                now.generations = now.generations.saturating_sub(1);
                (now.first_id, now.id) = (*id, *id);
                now.parked.clear();
            }
            Rare::Exec => {
                (self.now.thread, self.now.id) = (Thread::default(), self.now.first_id);
                self.now.entries.clear();
                self.now.parked.clear();
            }
            _ => {}
        }
    }
}
