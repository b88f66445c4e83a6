//! Writes the rewritten code.
//!
//! Each instruction becomes, in this order and as needed: a landing pad or a bare return site, a
//! handover of `r11`, a prologue for direct calls, a tick, probes, and its translation. Its label,
//! which is its index, follows the prologue.

mod addresses;
mod assembler;
mod blur;
mod operands;
mod pads;
mod reach;
mod returns;
mod trace;
mod transfers;

use alloc::{collections::VecDeque, vec::Vec};

use abi::context::{PROBE_REGISTERS, slot};
use abi::layout::{CODE, PAGE_SIZE};

use crate::decode::{Kind, Reader, Slow};
use crate::image::{Draft, State};
use crate::program::{Node, Pad, Program};
use crate::script::{Operand, Role, Step};
use crate::survey::Survey;
use crate::ticks::Plan;
use crate::x86::{self, RCX};
use crate::{Error, Options};
use assembler::{Assembler, Destination, HANDOVER_SIZE};
use blur::{Blur, NOTE_SIZE};
use operands::SWAPS_SIZE;
use pads::Chains;
use returns::Routine;
use trace::{BLOCK_SIZE, Tracer};

// Upper bounds on the sizes of sequences, stubs included.
const PROLOGUE_SIZE: usize = 8;
const TICK_SIZE: usize = 64;
const PAD_SIZE: usize = 112;
const TRANSFER_SIZE: usize = 96;
/// A direct call within the unit.
const CALL_SIZE: usize = 13;
/// Loading or storing one of the probes' registers.
const HOME_SIZE: usize = 9;
/// Telling the sensor of a slow instruction.
const EXCUSE_SIZE: usize = 13;
/// A traced tick's test of the cursor.
const CURSOR_TEST_SIZE: usize = 40;

pub enum Placement<'a> {
    /// Whole pages, to be linked anywhere.
    Segment,
    /// For one address, with pads that chain to those already in the lookup table.
    Fragment {
        at: u32,
        production_at: u32,
        table_entry: &'a mut dyn FnMut(u64) -> u32,
    },
}

struct Emitter<'a> {
    program: &'a Program<'a>,
    live: &'a [bool],
    plan: &'a Plan,
    chains: &'a Chains,
    reader: Reader<'a>,
    out: Assembler,
    /// Instructions whose pads wait for a spot that control does not fall through.
    deferred: Vec<usize>,
    /// Whether the program has its `r11` where code is being written.
    lent: bool,
    /// Which of the probes' registers are known to hold the program's value there.
    holds: [bool; 2],
    /// By their [`Way`](returns::Way).
    routines: [Routine; 2],
    options: Options,
    /// Empty without probes.
    survey: &'a Survey,
    blur: Blur,
    tracer: Tracer,
    /// What traced code must know of the production code, in the order in which both are written.
    production: Option<VecDeque<u32>>,
}

pub fn emit(
    program: &Program,
    live: &[bool],
    plan: &Plan,
    options: Options,
    placement: Placement,
) -> Result<Draft, Error> {
    let (at, production_at, chains) = match placement {
        Placement::Segment => (0, 0, Chains::new(program, &mut |_| 0)),
        Placement::Fragment {
            at,
            production_at,
            table_entry,
        } => (at, production_at, Chains::new(program, table_entry)),
    };
    let survey = options
        .has_probes()
        .then(|| Survey::new(program, options.blur));
    let no_survey = Survey::default();
    let write = |at, options: Options, production| {
        let mut emitter = Emitter {
            program,
            live,
            plan,
            out: Assembler::new(at, chains.label_count()),
            chains: &chains,
            reader: Reader::new(program.text),
            deferred: Vec::new(),
            lent: false,
            holds: [false; 2],
            routines: Default::default(),
            options,
            survey: survey
                .as_ref()
                .filter(|_| options.has_probes())
                .unwrap_or(&no_survey),
            blur: Blur::new(program, options),
            tracer: Tracer::default(),
            production,
        };
        emitter.all().map(|()| emitter)
    };
    if !options.trace {
        return write(at, options, None)?.out.finish();
    }
    let untraced = Options {
        trace: false,
        ..options
    };
    let Emitter {
        out, production, ..
    } = write(production_at, untraced, Some(VecDeque::new()))?;
    let production_len = out.here();
    drop(out);
    let traced = write(at, options, production)?;
    Ok(Draft {
        script: traced
            .tracer
            .script
            .serialize(program.text.base, production_len),
        ..traced.out.finish()?
    })
}

impl Emitter<'_> {
    fn all(&mut self) -> Result<(), Error> {
        let nodes = &self.program.nodes;
        let mut falls_in = false;
        self.write_routines();
        for (index, node) in nodes.iter().enumerate() {
            if node.kind == Kind::Padding {
                continue;
            }
            if node.pad == Pad::Bare {
                self.bare_site(index);
                falls_in = true;
            } else if node.pad > Pad::Cold && falls_in {
                self.deferred.push(index);
            } else if node.pad > Pad::Cold {
                self.pad(index, index);
                falls_in = true;
            }
            self.instruction(index, falls_in);
            falls_in = node.kind.falls_through() && node.next.get() == Some(index + 1);
            if node.kind.falls_through() && !falls_in {
                self.leave_after(index);
            }
            if !falls_in && !node.kind.is_call() {
                self.deferred_pads(index + 1)?;
            }
            self.check_size()?;
        }
        let cold = (0..nodes.len()).filter(|&index| nodes[index].pad == Pad::Cold);
        self.deferred.extend(cold);
        self.deferred_pads(nodes.len())?;
        self.close_block();
        match self.out.draft.fixed_at {
            0 => self.out.end_page(),
            _ => self.out.write_island(),
        }
        self.chains.publish(self.program, &mut self.out);
        Ok(())
    }

    /// Goes on at the instruction after this one, which is not the next to be written.
    fn leave_after(&mut self, index: usize) {
        let node = &self.program.nodes[index];
        self.out
            .reserve(HANDOVER_SIZE + TRANSFER_SIZE + self.room_for_lookups(2));
        let here = self.in_production(self.out.here());
        if self.options.blur {
            self.note_arrival(here, index + 1);
        }
        self.step(Step::Touch(Role::Fetch, Operand::Rewritten(here)));
        self.jump(node.next, self.program.next_address(node));
        self.close_block();
    }

    fn deferred_pads(&mut self, next_node: usize) -> Result<(), Error> {
        for index in core::mem::take(&mut self.deferred) {
            self.pad(index, next_node);
            self.note_edge(index);
            self.out.branch(x86::JUMP, Destination::Label(index as u32));
            self.check_size()?;
        }
        Ok(())
    }

    /// The value that this same call had when the production code was written.
    fn in_production(&mut self, value: u32) -> u32 {
        match &mut self.production {
            Some(values) if self.options.trace => return values.pop_front().unwrap_or_default(),
            Some(values) => values.push_back(value),
            None => {}
        }
        value
    }

    fn check_size(&self) -> Result<(), Error> {
        let fits = u64::from(self.out.here()) < CODE.end - CODE.start;
        fits.then_some(()).ok_or(Error::ImageTooLarge)
    }

    /// The room that an instruction asks for, but for the trace's probes.
    fn room(&self, index: usize) -> usize {
        let node = &self.program.nodes[index];
        let translation = match node.kind {
            Kind::Plain | Kind::Nop => node.len.into(),
            // The return site's pad must follow at once, or the return is mispredicted.
            Kind::Call | Kind::IndirectCall => {
                let is_bare = self.site_after(index).is_some();
                let call = match is_bare && node.target.get().is_some() {
                    true => CALL_SIZE,
                    false => TRANSFER_SIZE + self.room_for_lookups(1),
                };
                call + self.room_for_site(is_bare)
            }
            Kind::Branch | Kind::Jump if node.target.get().is_some() => {
                7 + self.room_for_lookups(1)
            }
            _ => TRANSFER_SIZE + self.room_for_lookups(1),
        };
        let homes = self.survey.facts.get(index).map_or(0, |facts| {
            HOME_SIZE
                * facts
                    .needs
                    .iter()
                    .chain(&facts.changes)
                    .filter(|&&is| is)
                    .count()
                + usize::from(facts.sets_fs) * (5 + HOME_SIZE)
        });
        let tick = usize::from(self.plan.ticks[index]) * TICK_SIZE;
        let handovers = self.handovers(index) * (HANDOVER_SIZE + 5);
        let page = usize::from(node.starts_page) * PAGE_SIZE as usize;
        let extras = tick + usize::from(node.slow.is_some()) * EXCUSE_SIZE + homes + page;
        let swaps = usize::from(node.uses_gs) * SWAPS_SIZE;
        handovers + PROLOGUE_SIZE + extras + swaps + self.room_for_notes(index) + translation
    }

    /// At most how often `r11` changes hands on the way into an instruction and out of it.
    fn handovers(&self, index: usize) -> usize {
        let nodes = &self.program.nodes;
        let node = &nodes[index];
        let beyond = node.target.get().is_some_and(|target| nodes[target].lent);
        let transfers = !matches!(node.kind, Kind::Plain | Kind::Relative | Kind::Nop);
        let before = node.pad != Pad::Bare && self.lent_after(&nodes[index.saturating_sub(1)]);
        usize::from(before != node.lent) + usize::from(transfers && beyond != node.lent)
    }

    fn lend(&mut self, lent: bool) {
        if core::mem::replace(&mut self.lent, lent) != lent {
            self.out.hand_over(lent);
        }
    }

    /// What probes add to this many lookups, or arrivals on a page.
    fn room_for_lookups(&self, count: usize) -> usize {
        count * usize::from(self.options.has_probes()) * NOTE_SIZE
    }

    fn room_for_pad(&self) -> usize {
        let traced = usize::from(self.options.trace) * (BLOCK_SIZE + CURSOR_TEST_SIZE);
        PAD_SIZE + HANDOVER_SIZE + self.room_for_lookups(2) + traced
    }

    fn room_for_site(&self, is_bare: bool) -> usize {
        match is_bare && !self.options.trace {
            true => 3 + TICK_SIZE + self.room_for_lookups(1),
            false => self.room_for_pad(),
        }
    }

    fn instruction(&mut self, index: usize, falls_in: bool) {
        let node = &self.program.nodes[index];
        let traced = match self.options.trace {
            true => self.prepare_trace(node) + CURSOR_TEST_SIZE,
            false => 0,
        };
        self.out.reserve(self.room(index) + traced);
        let facts = self.survey.facts.get(index).copied().unwrap_or_default();
        if facts.jumpers.is_some() || node.pad != Pad::None || !falls_in {
            self.close_block();
            self.holds = [false; 2];
        }
        match falls_in {
            true => self.lend(node.lent),
            false => self.lent = node.lent,
        }
        if node.called {
            if falls_in {
                self.out.put(x86::SKIP_FIVE);
            }
            self.out.put(x86::DROP_WORD);
        }
        self.out.bind(index as u32);
        self.out.mark(node.offset, State::Entry { lent: node.lent });
        let mut marked = self.out.here();
        if self.options.blur {
            self.note_entry(index);
        }
        if self.plan.ticks[index] {
            self.tick(index);
            self.out.mark(node.offset, State::Same);
            marked = self.out.here();
        }
        if let Some(slow) = node.slow {
            self.excuse(slow, self.live[index]);
        }
        if self.options.blur {
            self.note_data(index);
        }
        let rewritten = self.in_production(self.out.here());
        if self.options.trace {
            self.trace_instruction(node, rewritten);
            if self.ask(node) {
                return;
            }
        }
        let probe_registers = |which: [bool; 2]| {
            let chosen = PROBE_REGISTERS.into_iter().zip(which);
            chosen.filter_map(|(register, is_chosen)| is_chosen.then_some(register))
        };
        probe_registers(facts.needs).for_each(|(register, _)| self.fetch(register));
        if self.out.here() != marked {
            self.out.mark(node.offset, State::Same);
        }
        self.translate(index);
        for (register, home) in probe_registers(facts.changes) {
            self.out.store(home, register);
            self.set_held(register, true);
        }
        if facts.sets_fs {
            self.copy_fs_base();
        }
        if self.options.trace {
            self.trace_outcome();
        }
        if facts.repeats {
            self.note_data(index);
        }
        if !matches!(node.kind, Kind::Plain | Kind::Relative | Kind::Nop) {
            self.close_block();
        }
    }

    /// Tells the sensor that a gap here may be the program's own, or the shield that a thread spins.
    fn excuse(&mut self, slow: Slow, flags_are_live: bool) {
        match slow {
            Slow::ByCount if flags_are_live => self.out.store(slot::SLOW, RCX),
            Slow::ByCount => x86::on_slot(self.out.code(), true, x86::OR, RCX, slot::SLOW),
            Slow::ByNature | Slow::Spin => {
                let mark = if slow == Slow::Spin {
                    slot::PAUSED
                } else {
                    slot::SLOW
                };
                x86::on_slot(self.out.code(), true, 0xc7, 0, mark);
                self.out.put(&[0xff; 4]);
            }
        }
    }

    fn translate(&mut self, index: usize) {
        let node = &self.program.nodes[index];
        match node.kind {
            Kind::Plain | Kind::Halt => self.out.put(self.program.bytes(node)),
            // Each traced instruction needs a place of its own.
            Kind::Nop if self.options.trace => self.out.put(&[x86::NOP]),
            Kind::Nop | Kind::Padding => {}
            Kind::Relative => self.relative(node),
            Kind::Branch | Kind::CountBranch | Kind::Jump | Kind::Transaction => self.branch(index),
            Kind::Call | Kind::IndirectCall => self.call(index),
            Kind::CallNext => self.push_return_address(node, State::Pushed),
            Kind::IndirectJump => self.indirect_jump(index),
            Kind::Return => self.ret(node),
            Kind::Syscall => {
                self.load_address(RCX, self.program.next_address(node));
                self.leave_for_runtime(node);
            }
            Kind::Trap => {
                self.out.put(self.program.bytes(node));
                self.resume_point(node);
            }
            Kind::Forbidden => self.out.put(x86::UD2),
            Kind::Detour(to) => self.detour(to),
            Kind::Bridge(place) => {
                if self.options.blur {
                    self.note_bridge(place);
                }
                if !self.options.trace {
                    // The code there may count on what earlier instructions have fetched.
                    if self.options.blur {
                        PROBE_REGISTERS.iter().for_each(|own| self.fetch(own.0));
                    }
                    return self.out.branch(x86::JUMP, Destination::Absolute(place));
                }
                // Only the runtime can enter a block in the middle.
                x86::on_slot(self.out.code(), false, 0xc7, 0, slot::RESUME);
                self.out.put(&place.to_le_bytes());
                x86::exit(self.out.code(), slot::ON_TICK);
            }
        }
    }

    fn leave_for_runtime(&mut self, node: &Node) {
        // Setting the address takes 12 bytes, and leaving 8.
        self.out
            .set_resume(Destination::Offset(self.out.here() + 20));
        x86::exit(self.out.code(), slot::ON_SYSCALL);
        self.resume_point(node);
    }

    /// Makes this place map back to exactly the instruction after `node`.
    fn resume_point(&mut self, node: &Node) {
        self.out.mark(node.offset, State::After(node.len));
        let next = node.next.get().map(|next| self.program.nodes[next].kind);
        if next == Some(Kind::Nop) {
            self.out.put(&[x86::NOP]);
        }
    }
}
