//! Which branches can be short. Code is written once, so a forward branch must know beforehand.

use abi::context::RETURN_MARGIN;

use super::assembler::HANDOVER_SIZE;
use super::operands::SWAPS_SIZE;
use super::{CALL_SIZE, EXCUSE_SIZE, Emitter, PAD_SIZE, PROLOGUE_SIZE, TICK_SIZE, TRANSFER_SIZE};
use crate::decode::Kind;
use crate::program::Pad;

/// The most that one instruction asks a page for.
const LARGEST_ROOM: usize = PROLOGUE_SIZE
    + TICK_SIZE
    + EXCUSE_SIZE
    + SWAPS_SIZE
    + TRANSFER_SIZE
    + PAD_SIZE
    + 3 * (HANDOVER_SIZE + 5);

impl Emitter<'_> {
    /// Whether a two-byte branch written now surely reaches `target`.
    pub(super) fn is_close(&self, index: usize, target: usize) -> bool {
        if let Some(offset) = self.out.label(target as u32) {
            return self.out.here() + 2 - offset <= 128;
        }
        let nodes = &self.program.nodes;
        let is_far = nodes[target].offset - nodes[index].offset > 128;
        if is_far || self.options.has_probes() || !self.deferred.is_empty() {
            return false;
        }
        let distance = (index + 1..=target).try_fold(0, |distance, next| {
            let own = if next < target { self.size(next)? } else { 0 };
            Some(distance + self.size_before(next)? + own).filter(|&distance| distance <= 127)
        });
        // No stub is more than twice as long as the code that needs it.
        distance.is_some_and(|distance| self.out.fits(2 + 3 * distance + LARGEST_ROOM))
    }

    /// At most what lies between an instruction's label and the one before it, if that is little.
    fn size_before(&self, index: usize) -> Option<usize> {
        let (before, node) = (&self.program.nodes[index - 1], &self.program.nodes[index]);
        let strays = before.kind.falls_through() && before.next.get() != Some(index);
        if strays || node.called || self.handovers(index) > 0 {
            return None;
        }
        match node.pad {
            Pad::None | Pad::Cold => Some(0),
            Pad::Bare if self.plan.ticks[index] => Some(0),
            Pad::Bare if self.plan.instructions(index) <= RETURN_MARGIN => Some(7),
            _ => None,
        }
    }

    /// The same for its tick and its translation.
    fn size(&self, index: usize) -> Option<usize> {
        let node = &self.program.nodes[index];
        let is_within = node.target.get().is_some();
        let translation = match node.kind {
            _ if node.slow.is_some() || node.uses_gs => return None,
            Kind::Plain => node.len.into(),
            Kind::Relative if !node.is_far => node.len.into(),
            Kind::Nop | Kind::Padding => 0,
            Kind::Branch if is_within => 6,
            Kind::Jump if is_within => 5,
            Kind::Call if is_within && self.site_after(index).is_some() => CALL_SIZE,
            Kind::Return if node.len <= 2 => 8,
            _ => return None,
        };
        match self.plan.ticks[index] {
            true if self.live[index] || node.lent => None,
            true => Some(translation + 13),
            false => Some(translation),
        }
    }
}
