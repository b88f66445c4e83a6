//! What is written, and in which order. Where it then lies is for [`pages`](super::pages) to find.

use alloc::vec::Vec;
use core::ops::Range;

use super::returns::Way;
use crate::decode::Kind;
use crate::program::{Pad, Program};

/// Code that must lie on one page.
#[derive(Clone, Copy)]
pub enum Piece {
    Routine(Way),
    Instruction {
        index: u32,
        falls_in: bool,
        /// It is a branch that should try two bytes, though its target is not yet written.
        is_short: bool,
        /// It is a call, and its return site follows at once, or the return is mispredicted.
        has_site: bool,
    },
    /// A pad or a bare site, just before its instruction.
    Arrival(u32),
    /// A pad that jumps to its instruction. `next` is the next instruction to be written.
    Apart {
        index: u32,
        next: u32,
    },
    /// A jump to what follows this instruction in the original, and not here.
    Leave(u32),
}

/// The instructions of `part` in their original order. A pad that control would fall into waits
/// for a spot where it does not.
pub fn code(program: &Program, part: Range<usize>, pieces: &mut Vec<Piece>) {
    let (mut falls_in, mut waiting) = (false, Vec::new());
    let apart = |next: usize| {
        let next = next as u32;
        move |index| Piece::Apart { index, next }
    };
    for (index, node) in (part.start as u32..).zip(&program.nodes[part.clone()]) {
        if node.kind == Kind::Padding {
            continue;
        }
        if node.pad > Pad::Cold && node.pad != Pad::Bare && falls_in {
            waiting.push(index);
        } else if node.pad > Pad::Cold {
            match pieces.last_mut() {
                Some(Piece::Instruction {
                    index: call,
                    has_site,
                    ..
                }) if *call + 1 == index && program.nodes[*call as usize].kind.is_call() => {
                    *has_site = true
                }
                _ => pieces.push(Piece::Arrival(index)),
            }
            falls_in = true;
        }
        pieces.push(Piece::Instruction {
            index,
            falls_in,
            is_short: false,
            has_site: false,
        });
        let next = index as usize + 1;
        falls_in = node.kind.falls_through() && node.next.get() == Some(next);
        if node.kind.falls_through() && !falls_in {
            pieces.push(Piece::Leave(index));
        }
        if !falls_in && !node.kind.is_call() {
            pieces.extend(waiting.drain(..).map(apart(next)));
        }
    }
    pieces.extend(waiting.into_iter().map(apart(part.end)));
}

/// The pads that are seldom used, which come after all code.
pub fn cold_pads(program: &Program, pads: impl Iterator<Item = u32>, pieces: &mut Vec<Piece>) {
    let next = program.nodes.len() as u32;
    let cold = pads.filter(|&index| program.nodes[index as usize].pad == Pad::Cold);
    pieces.extend(cold.map(|index| Piece::Apart { index, next }));
}

/// Chooses the forward branches that try to be short. A wrong guess costs only time or space.
/// `notes` counts those of an instruction.
pub fn guess_reach(
    program: &Program,
    ticks: &[bool],
    notes: impl Fn(usize) -> usize,
    part: Range<usize>,
    pieces: &mut [Piece],
) {
    let size = |index: usize| {
        let node = &program.nodes[index];
        let growth = match node.kind {
            Kind::Call => 14,
            Kind::Return => 7,
            Kind::IndirectCall | Kind::IndirectJump => 50,
            _ => 0,
        };
        let has_pad = node.pad == Pad::Likely || node.pad == Pad::ReturnSite;
        let before = 13 * u32::from(ticks[index]) + 45 * u32::from(has_pad);
        before + 20 * notes(index) as u32 + u32::from(node.len) + growth
    };
    let mut end = 0_u32;
    let ends = part.clone().map(|index| {
        end = end.wrapping_add(size(index));
        end
    });
    let ends = Vec::from_iter(ends);
    for piece in pieces {
        if let Piece::Instruction {
            index, is_short, ..
        } = piece
            && let node = &program.nodes[*index as usize]
            && matches!(node.kind, Kind::Branch | Kind::Jump)
            && let Some(target) = node.target.get()
            && (*index as usize + 1..part.end).contains(&target)
        {
            let [from, to] = [*index as usize, target - 1].map(|at| ends[at - part.start]);
            *is_short = to.wrapping_sub(from) < 128;
        }
    }
}
