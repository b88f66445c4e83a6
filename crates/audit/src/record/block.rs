//! One block of traced code, ready to turn its words into events.

use std::{
    cell::Cell,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use abi::{
    access_map,
    layout::{PAGE_SIZE, table_entry},
};
use rewrite::script::{Operand, Role, Step};

use super::{CONTEXT_BASE, Event, Flow, Kind, template::Template};

/// What a script's offsets count from.
#[derive(Clone, Copy)]
pub struct Bases {
    pub bias: u64,
    pub source: u64,
    pub production: u32,
}

/// An event whose address comes from one of the block's words.
struct Blank {
    event: u32,
    word: u8,
    role: Role,
    plus: i64,
}

#[derive(Default)]
pub struct Block {
    pub words: usize,
    template: Template,
    /// Those that are the address of an `Access` or an `Overhead` as it is, and the rest.
    plain: Vec<Blank>,
    derived: Vec<Blank>,
    /// A step that changes the last instruction's accesses.
    pub ending: Option<Step>,
    pub instructions: u64,
    /// It has no call, no return, and no address that [`Self::touches`] leaves out and that varies.
    pub is_plain: bool,
    /// For a [`Sieve`](super::Sieve).
    pub dull_in: Cell<u64>,
}

impl Block {
    /// `entered` finds the production code for an address in traced code.
    pub fn new(
        words: u8,
        steps: impl Iterator<Item = Step>,
        bases: Bases,
        entered: impl Fn(u32) -> Option<u32>,
    ) -> Option<Self> {
        let mut block = Self {
            words: words.into(),
            ..Self::default()
        };
        let mut events = Vec::new();
        for step in steps {
            match step {
                Step::Instruction {
                    source,
                    length,
                    rewritten,
                    flow,
                } => events.push(Event::Instruction {
                    address: bases.source.wrapping_add(source.into()),
                    length,
                    rewritten: bases.production.wrapping_add(rewritten),
                    flow,
                }),
                Step::Tick(instructions) => events.push(Event::Tick { instructions }),
                Step::Touch(role, operand) => {
                    let event = events.len();
                    let address = match operand {
                        Operand::Word(word, plus) => {
                            (word < words).then_some(())?;
                            let blanks = match role {
                                Role::Lookup | Role::Note | Role::NoteLookup => &mut block.derived,
                                _ => &mut block.plain,
                            };
                            blanks.push(Blank {
                                event: event as u32,
                                word,
                                role,
                                plus,
                            });
                            0
                        }
                        Operand::Original(address) => address.wrapping_add(bases.bias),
                        Operand::Rewritten(offset) => bases.production.wrapping_add(offset).into(),
                        Operand::Entered(address) => entered(address)?.into(),
                    };
                    push_touch(&mut events, role);
                    fill(&mut events[event..], role, address);
                }
                Step::Repeat { word, .. } | Step::Mask { word, .. } | Step::State { word, .. } => {
                    (word < words).then_some(())?;
                    block.ending = Some(step);
                }
            }
        }
        block.template = Template::new(&events);
        let flows = || {
            events.iter().filter_map(|event| match event {
                Event::Instruction { flow, .. } => Some(flow),
                _ => None,
            })
        };
        block.instructions = flows().count() as u64;
        block.is_plain = block.derived.is_empty()
            && flows().all(|flow| matches!(flow, Flow::Next | Flow::Branch));
        Some(block)
    }

    /// Those addresses that come from its words are blank.
    pub fn events(&self) -> impl Iterator<Item = &Event> {
        self.template.events()
    }

    /// The address and size of each access that `words` give as they are, and whether it writes.
    #[inline(always)]
    pub fn touches(&self, words: &[AtomicU64]) -> impl Iterator<Item = (u64, u32, bool)> {
        self.plain.iter().map(move |blank| match blank.role {
            Role::Read(size) => (blank.address(words), size, false),
            Role::Write(size) => (blank.address(words), size, true),
            role => (blank.address(words), 1, matches!(role, Role::Spill)),
        })
    }

    /// `words` are at least as many as the block has.
    #[inline(always)]
    pub fn expand(&self, words: &[AtomicU64], events: &mut Vec<Event>) {
        let events = self.template.append_to(events);
        for blank in &self.plain {
            if let Event::Access { address, .. } | Event::Overhead { address, .. } =
                &mut events[blank.event as usize]
            {
                *address = blank.address(words);
            }
        }
        for blank in &self.derived {
            fill(
                &mut events[blank.event as usize..],
                blank.role,
                blank.address(words),
            );
        }
    }
}

impl Blank {
    #[inline(always)]
    fn address(&self, words: &[AtomicU64]) -> u64 {
        words[usize::from(self.word)]
            .load(Relaxed)
            .wrapping_add_signed(self.plus)
    }
}

fn push_touch(events: &mut Vec<Event>, role: Role) {
    let access = |size, write| Event::Access {
        address: 0,
        size,
        write,
    };
    let overhead = |kind| Event::Overhead { address: 0, kind };
    match role {
        Role::Read(size) => events.push(access(size, false)),
        Role::Write(size) => events.push(access(size, true)),
        Role::Fetch => events.push(overhead(Kind::Execute)),
        Role::Spill => events.push(overhead(Kind::Write)),
        Role::Lookup => events.push(overhead(Kind::Read)),
        Role::Note | Role::NoteLookup => {
            events.extend([Event::Note { page: 0 }, overhead(Kind::Write)])
        }
    }
}

/// Gives the events of one touch their addresses.
#[inline]
fn fill(events: &mut [Event], role: Role, address: u64) {
    let address = match role {
        Role::Lookup | Role::NoteLookup => table_entry(address),
        _ => address,
    };
    match events {
        [
            Event::Access { address: blank, .. } | Event::Overhead { address: blank, .. },
            ..,
        ] => *blank = address,
        [
            Event::Note { page },
            Event::Overhead { address: noted, .. },
            ..,
        ] => {
            let entry = CONTEXT_BASE + 8 * access_map::index(address) as u64;
            *page = address / PAGE_SIZE;
            *noted = entry + u64::from(access_map::EXTENT.start);
        }
        _ => {}
    }
}
