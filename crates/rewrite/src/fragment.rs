//! Translates a little code on demand.

use alloc::{vec, vec::Vec};

use abi::layout::CODE;
use iced_x86::InstructionInfoFactory;

use crate::bits::Bits;
use crate::decode::{Kind, Reader, Text};
use crate::emit::{self, Placement};
use crate::program::{Pad, Program};
use crate::team::ALONE;
use crate::ticks::Ticks;
use crate::{Change, Entrance, Error, Options, changes, discover, lending, liveness};

/// A fragment stands for at most this many bytes, from its entry on.
pub const FRAGMENT_WINDOW: usize = 2048;

/// The address space that a fragment joins.
pub trait Surroundings {
    /// Copies executable original bytes, and returns how many were available.
    fn code(&mut self, address: u64, buffer: &mut [u8]) -> usize;
    /// The lookup table's entry for `address`, or zero. New pads chain to it.
    fn table_entry(&mut self, address: u64) -> u32;
    /// This instruction's place in a segment image that is already loaded.
    fn translated(&mut self, address: u64) -> Option<Entrance>;
    /// Where a traced fragment's production code would go, if not where it goes itself.
    fn production_at(&self) -> Option<u32> {
        None
    }
    fn changes(&self) -> &[Change] {
        &[]
    }
}

/// Translates from `entry`, and returns a serialized [`Image`](crate::Image) that links with
/// bias 0 at `at`, a 16-aligned address in [`CODE`].
pub fn rewrite_fragment(
    entry: u64,
    at: u32,
    options: Options,
    around: &mut dyn Surroundings,
) -> Result<Vec<u8>, Error> {
    if !CODE.contains(&at.into()) || !at.is_multiple_of(16) {
        return Err(Error::BadPlacement);
    }
    let mut window;
    let mut program = if let Some(place) = around.translated(entry) {
        bridge(entry, place)
    } else {
        window = vec![0; FRAGMENT_WINDOW.min((u64::MAX - entry) as usize)];
        let available = around.code(entry, &mut window);
        window.truncate(available);
        if window.is_empty() {
            return Err(Error::NoCode(entry));
        }
        let text = Text {
            base: entry,
            bytes: &window,
        };
        let mut program = Program::new(text, discover::from_entry(text));
        changes::apply(&mut program, around.changes());
        program
    };
    program.want_pad(entry, Pad::Likely);
    lending::widen(ALONE, &mut program);
    let live = liveness::live_flags(ALONE, &program);
    let ticks = Ticks::new(&program, &live, Some(0));
    let production_at = around.production_at().unwrap_or(at);
    let table_entry = &mut |address| around.table_entry(address);
    let draft = emit::emit(
        ALONE,
        &program,
        &live,
        &ticks,
        options,
        Placement::Fragment {
            at,
            production_at,
            table_entry,
        },
    )?;
    let ends = program
        .nodes
        .iter()
        .map(|node| node.offset + u32::from(node.len));
    Ok(draft.serialize(entry, ends.max().unwrap_or(0)))
}

/// How many of these bytes can run before any could change, or a change could be known of: up to
/// the end of the first instruction that uses memory or does not simply go on.
///
/// `None` if there is no such instruction, or if it could lead back.
pub fn straight_length(bytes: &[u8]) -> Option<usize> {
    let text = Text { base: 0, bytes };
    let (mut reader, mut factory, mut end) = (Reader::new(text), InstructionInfoFactory::new(), 0);
    loop {
        let instruction = reader.at(end)?;
        let kind = Kind::of(&instruction);
        end += instruction.len();
        if kind.has_target() && instruction.near_branch_target() < end as u64 {
            return None;
        }
        let goes_on = matches!(kind, Kind::Plain | Kind::Relative | Kind::Nop);
        if !goes_on || !factory.info(&instruction).used_memory().is_empty() {
            return Some(end);
        }
    }
}

/// One stand-in instruction at `entry` that goes on at `place`.
fn bridge(entry: u64, place: Entrance) -> Program<'static> {
    let mut starts = Bits::new(1);
    starts.insert(0);
    let mut program = Program::new(
        Text {
            base: entry,
            bytes: &[0x90],
        },
        starts,
    );
    program.nodes[0].kind = Kind::Bridge;
    program.elsewhere.insert(0, place.at);
    program.nodes[0].lent = place.lent;
    program
}
