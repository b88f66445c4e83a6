//! Follows the secret through the events of one run.

use std::{collections::BTreeMap, mem};

use abi::calls::Sysno;
use iced_x86::{InstructionInfoFactory, Mnemonic};
use platform::cpu::{RAX, RDI, RDX, RSI};
use rustc_hash::FxHashMap;

use super::{
    calls::{Calls, has_tainted_argument},
    image::{CONTEXT_SIZE, FRAME_SIZE, Form, RIP_AT, Transfer, VECTOR_SIZE},
    public::Public,
    registers::{Cell, Registers},
    rule::{Outcome, Rule, Touch, Uses},
    shadow::Shadow,
    text::{LONGEST_INSTRUCTION, Text},
};
use crate::{
    record::{Detail, Event, FIRST_THREAD, File, Flow, Rare},
    report::Cause,
    sites::{Atlas, Context, Program, Site, Sites, Tracker},
};

/// Where a function leaves its result.
const RESULTS: [Cell; 4] = [
    Cell::general(RAX),
    Cell::general(RDX),
    Cell::vector(0),
    Cell::vector(1),
];

const SHARED: &str = "the secret was stored in shared memory, which is not followed";

/// What following the secret has found, over all runs.
#[derive(Default)]
pub struct Evidence {
    pub sites: Sites,
    /// Instructions in scope in the last run, and those of all runs that read a tainted value.
    pub instructions: u64,
    pub tainted: u64,
    /// How many of those were of each kind whose flow is not known.
    pub unknown: BTreeMap<Mnemonic, u64>,
    /// Bytes of the secret that the last run got.
    pub received: u64,
    /// Its children, and the files that held taint at its end.
    pub children: u32,
    pub carriers: Vec<File>,
    /// The declarations that took effect, by index.
    pub declared: Vec<usize>,
    /// Why taint may have been lost.
    pub doubt: Option<&'static str>,
}

#[derive(Default)]
struct Thread {
    registers: Registers,
    /// Its live calls of public functions: the depth, and the cells written since.
    public_calls: Vec<(usize, u64)>,
}

/// An instruction whose accesses may still follow.
#[derive(Clone, Copy, Default)]
struct Running {
    address: u64,
    length: u8,
    context: Context,
    depth: usize,
    is_return: bool,
    is_in_scope: bool,
    is_open: bool,
}

struct Known {
    rule: Rule,
    /// Its own bytes are tainted.
    is_secret: bool,
    /// Whether its line is declared public, once that has mattered.
    is_public: Option<bool>,
}

pub struct Follower<'a> {
    tracker: Tracker<'a>,
    public: &'a [Public],
    /// The start of each public function, and the index of its declaration.
    public_entries: FxHashMap<u64, usize>,
    secret: usize,
    evidence: &'a mut Evidence,

    text: Text,
    known: FxHashMap<u64, Known>,
    factory: InstructionInfoFactory,
    memory: Shadow,
    calls: Calls,
    atlas: Atlas,
    thread: Thread,
    id: u32,
    parked: FxHashMap<u32, Thread>,
    /// All that a new thread may have from the one that made it.
    inherited: Registers,

    clock: u64,
    running: Running,
    touches: Vec<Touch>,
    last_form: Form,
    awaits_frame: bool,
    /// A branch or a store outside the scope has depended on the secret.
    has_strayed: bool,
    /// The memory is a parent's too, which is followed in a run of its own.
    is_borrowed: bool,
}

impl<'a> Follower<'a> {
    /// All that the program reads from `sources` is secret number `secret`.
    pub fn new(
        program: &'a mut Program,
        public: &'a [Public],
        (secret, sources): (usize, Vec<File>),
        evidence: &'a mut Evidence,
    ) -> Self {
        (evidence.instructions, evidence.received) = (0, 0);
        Self {
            tracker: Tracker::new(program),
            public,
            public_entries: FxHashMap::default(),
            secret,
            evidence,
            text: Text::default(),
            known: FxHashMap::default(),
            factory: InstructionInfoFactory::new(),
            memory: Shadow::default(),
            calls: Calls::new(sources),
            atlas: Atlas::default(),
            thread: Thread::default(),
            id: FIRST_THREAD,
            parked: FxHashMap::default(),
            inherited: Registers::default(),
            clock: 0,
            running: Running::default(),
            touches: Vec::new(),
            last_form: Form::default(),
            awaits_frame: false,
            has_strayed: false,
            is_borrowed: false,
        }
    }

    pub fn feed(&mut self, events: &[Event]) {
        for event in events {
            let is_in_scope = self.tracker.follow(event);
            match *event {
                Event::Instruction {
                    address,
                    length,
                    flow,
                    ..
                } => {
                    self.retire(Outcome::Done);
                    self.calls.end();
                    self.clock += 1;
                    self.evidence.instructions += u64::from(is_in_scope);
                    self.running = Running {
                        address,
                        length,
                        context: if self.calls.received > 0 {
                            self.tracker.context()
                        } else {
                            0
                        },
                        depth: self.tracker.live_calls(),
                        is_return: flow == Flow::Return,
                        is_in_scope,
                        is_open: true,
                    };
                }
                Event::Access {
                    address,
                    size,
                    write,
                } => self.touches.push(Touch {
                    address,
                    size,
                    write,
                }),
                Event::Copy {
                    address,
                    size,
                    write,
                } => self.copy(Touch {
                    address,
                    size,
                    write,
                }),
                Event::Rare(ref rare) => self.rare(rare),
                Event::Overhead { .. } | Event::Tick { .. } | Event::Note { .. } => {}
            }
        }
        self.evidence.received = self.calls.received;
    }

    /// The run has no more events.
    pub fn finish(mut self) {
        self.retire(Outcome::Done);
        self.evidence.children = self.tracker.now.children;
        self.evidence.carriers = self.calls.carriers().collect();
    }

    /// Applies the running instruction, which has all of its accesses now.
    #[inline(always)]
    fn retire(&mut self, outcome: Outcome) {
        if mem::take(&mut self.running.is_open) {
            if !self.public_entries.is_empty() {
                self.follow_public_calls();
            }
            // Nothing is tainted until the secret arrives.
            if self.calls.received > 0 {
                self.execute(outcome);
            }
            if self.running.is_return && outcome == Outcome::Done {
                self.leave_public_call();
            }
        } else if !self.touches.is_empty() {
            self.evidence.doubt = Some("an access came without its instruction");
        }
        self.touches.clear();
    }

    fn execute(&mut self, mut outcome: Outcome) {
        let Running {
            address,
            length,
            is_in_scope,
            ..
        } = self.running;
        if mem::take(&mut self.awaits_frame) {
            self.evidence.doubt = Some("a signal's frame was not understood");
        }
        let known = match self.known.get_mut(&address) {
            Some(known) => known,
            None => {
                let Some(instruction) = self.text.decode(address, length) else {
                    return self.evidence.doubt = Some("some code that ran could not be read");
                };
                self.known.entry(address).or_insert(Known {
                    rule: Rule::of(&instruction, &mut self.factory),
                    is_secret: self.memory.get(address, length.into()) != 0,
                    is_public: None,
                })
            }
        };
        let (rule, registers, touches) = (&known.rule, &mut self.thread.registers, &self.touches);
        if let Some((_, written)) = self.thread.public_calls.last_mut() {
            *written |= rule.written();
        }
        let mut uses = rule.examine(registers, &self.memory, touches);
        if uses.input {
            self.evidence.tainted += 1;
            if !rule.is_known {
                *self.evidence.unknown.entry(rule.mnemonic).or_default() += 1;
            }
            let is_public = known.is_public.get_or_insert_with(|| {
                let index = public_line(self.public, self.tracker.program(), address);
                self.evidence.declared.extend(index);
                index.is_some()
            });
            if *is_public && outcome == Outcome::Done {
                (outcome, uses.branch) = (Outcome::Public, false);
            }
        }
        match Transfer::of(rule.mnemonic).zip(touches.first()) {
            None => rule.apply(registers, &mut self.memory, touches, (uses, outcome)),
            Some((Transfer::Save(form), &image)) => {
                self.last_form = if form == Form::Legacy {
                    self.last_form
                } else {
                    form
                };
                form.save(registers, &mut self.memory, image);
            }
            Some((Transfer::Restore(form), &image)) => {
                form.unwrap_or(self.last_form)
                    .restore(registers, &self.memory, image);
            }
        }
        let is_shared = |touch: &Touch| {
            touch.write && (self.is_borrowed || self.calls.is_shared(touch.address))
        };
        if registers[Cell::STORED] != 0 && touches.iter().any(is_shared) {
            self.evidence.doubt = Some(SHARED);
        }
        if self.has_strayed && is_in_scope {
            self.evidence.doubt = Some(
                "the secret decided a branch or a store's address before the scope, \
                 and taint does not follow what that gave away",
            );
        }
        uses.branch |= known.is_secret;
        if uses.branch || uses.address || uses.time {
            self.report(uses);
        }
    }

    #[cold]
    fn report(&mut self, uses: Uses) {
        if !self.running.is_in_scope {
            let stores = self.touches.iter().any(|touch| touch.write);
            return self.has_strayed |= uses.branch || uses.address && stores;
        }
        for (cause, is_used) in [
            (Cause::Code, uses.branch),
            (Cause::Data, uses.address),
            (Cause::Time, uses.time),
        ] {
            if is_used {
                self.note(cause);
            }
        }
    }

    fn note(&mut self, cause: Cause) {
        let site = Site {
            address: self.running.address,
            cause,
            context: self.running.context,
        };
        // With two operands in memory, either may be the one that the secret chose.
        let is_alone = |first: &&Touch| {
            let is_part = |own: &Touch| own.address == first.address || own.write == first.write;
            cause == Cause::Data && self.touches.iter().all(is_part)
        };
        let touched = self
            .touches
            .first()
            .filter(is_alone)
            .map(|touch| touch.address);
        let region = |address| self.atlas.region(u64::MAX, address);
        (self.evidence.sites).note(site, self.secret, touched.as_slice(), region);
    }

    fn follow_public_calls(&mut self) {
        let Running { address, depth, .. } = self.running;
        let calls = &mut self.thread.public_calls;
        while calls.pop_if(|call| call.0 > depth).is_some() {}
        if let Some(&index) = self.public_entries.get(&address) {
            if !self.evidence.declared.contains(&index) {
                self.evidence.declared.push(index);
            }
            if calls.last().is_none_or(|call| call.0 != depth) {
                calls.push((depth, 0));
            }
        }
    }

    /// A register that the function did not write may hold a value of its caller's.
    fn leave_public_call(&mut self) {
        let calls = &mut self.thread.public_calls;
        if let Some((_, written)) = calls.pop_if(|call| call.0 == self.running.depth) {
            calls
                .last_mut()
                .into_iter()
                .for_each(|outer| outer.1 |= written);
            for cell in RESULTS.into_iter().filter(|cell| written & cell.bit() != 0) {
                self.thread.registers[cell] = 0;
            }
        }
    }

    #[cold]
    fn copy(&mut self, copy: Touch) {
        self.retire(Outcome::Done);
        let registers = &mut self.thread.registers;
        let is_return = self.calls.name() == Some(Sysno::rt_sigreturn);
        match (copy.write, copy.size) {
            (true, VECTOR_SIZE) if self.awaits_frame => {
                self.memory.fill(copy.range(), false);
                Form::Standard.save(registers, &mut self.memory, copy);
            }
            (true, FRAME_SIZE) if self.awaits_frame => {
                self.awaits_frame = false;
                self.memory.fill(copy.range(), false);
                let context = Touch {
                    address: copy.address + 8,
                    ..copy
                };
                Form::General.save(registers, &mut self.memory, context);
                let vectors = (0..32).map(Cell::vector).chain((0..8).map(Cell::mask));
                for cell in vectors.chain([RAX, RDI, RSI, RDX].map(Cell::general)) {
                    registers[cell] = 0;
                }
            }
            (false, CONTEXT_SIZE) if is_return => {
                let segments = mem::take(registers)[Cell::SEGMENTS];
                registers[Cell::SEGMENTS] = segments;
                Form::General.restore(registers, &self.memory, copy);
                if self.memory.get(copy.address + u64::from(RIP_AT), 8) != 0 {
                    self.note(Cause::Code);
                }
            }
            (false, VECTOR_SIZE) if is_return => {
                Form::Standard.restore(registers, &self.memory, copy)
            }
            _ => {
                if self.calls.copy(copy, &mut self.memory) {
                    self.note_call();
                }
                let is_shared = self.is_borrowed || self.calls.is_shared(copy.address);
                if copy.write && is_shared && self.memory.any(copy.range()) {
                    self.evidence.doubt = Some(SHARED);
                }
            }
        }
    }

    fn note_call(&mut self) {
        match self.running.is_in_scope {
            true => self.note(Cause::Call),
            false => self.has_strayed = true,
        }
    }

    #[cold]
    fn rare(&mut self, rare: &Rare) {
        let faulted = *rare == Rare::Detail(Detail::Fault);
        self.retire(if faulted {
            Outcome::Faulted
        } else {
            Outcome::Done
        });
        self.atlas.follow(rare, self.clock, self.tracker.context());
        self.calls.change(rare, &mut self.memory);
        match rare {
            Rare::Detail(Detail::Request(call)) => {
                if has_tainted_argument(call, &self.thread.registers) {
                    self.note_call();
                }
                self.thread.registers[Cell::general(RAX)] = 0;
                if matches!(call.name(), Some(Sysno::clone | Sysno::clone3)) {
                    self.inherited.add(&self.thread.registers);
                }
                self.calls.serve(call, &mut self.memory);
            }
            Rare::Detail(Detail::Reply(call)) => self.calls.serve(call, &mut self.memory),
            Rare::Detail(Detail::Code { address, bytes }) => {
                for at in address.saturating_sub(LONGEST_INSTRUCTION)..address + bytes.len() as u64
                {
                    self.known.remove(&at);
                }
                self.text.add_bytes(*address, bytes.clone());
            }
            Rare::Module { path, bias, code } => {
                self.known.retain(|address, _| !code.contains(address));
                self.public_entries
                    .retain(|address, _| !code.contains(address));
                self.text.add_module(path.clone(), *bias, code.clone());
                self.find_public_functions(code.start);
            }
            Rare::Signal(_) => {
                self.awaits_frame = true;
                self.calls.end();
            }
            Rare::Thread(id) if *id != self.id => {
                let next = self.parked.remove(id).unwrap_or_else(|| Thread {
                    registers: self.inherited.clone(),
                    ..Thread::default()
                });
                let last = mem::replace(&mut self.thread, next);
                self.parked.insert(mem::replace(&mut self.id, *id), last);
            }
            Rare::Exec => {
                (self.thread, self.id, self.inherited) = (
                    Thread::default(),
                    self.tracker.thread(),
                    Registers::default(),
                );
                self.is_borrowed = false;
                self.parked.clear();
                self.public_entries.clear();
                self.calls.end();
            }
            Rare::Child(id) => {
                (self.id, self.is_borrowed) = (*id, self.is_borrowed || self.calls.lends_memory());
                self.parked.clear();
                // What its ancestors gave away is among their own findings.
                self.has_strayed &= !self.tracker.takes_everything();
            }
            _ => {}
        }
    }

    fn find_public_functions(&mut self, code: u64) {
        let Some(module) = self.tracker.program().module(code) else {
            return;
        };
        for (index, public) in self.public.iter().enumerate() {
            if let Public::Function(name) = public {
                let starts = module.binary().find(name).map(|code| code.start);
                (self.public_entries)
                    .extend(starts.map(|at| (at.wrapping_add(module.bias), index)));
            }
        }
    }
}

/// The index of the declaration that names this instruction's line.
fn public_line(public: &[Public], program: &Program, address: u64) -> Option<usize> {
    public.iter().find(|own| matches!(own, Public::Line(..)))?;
    let module = program.module(address)?;
    let line = module.binary().line(address.wrapping_sub(module.bias))?;
    public.iter().position(|own| own.is_line(&line))
}
