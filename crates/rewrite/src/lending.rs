//! Chooses where the program has its `r11`, which elsewhere holds the counter.
//!
//! Only the instructions that name it need it. The rest is about speed: each change of hands
//! takes three moves, so short gaps and short loops are lent whole.

use alloc::vec;

use crate::decode::Kind;
use crate::program::{Node, Program};
use crate::team::{self, Team};

/// In instructions.
const LONGEST_GAP: usize = 40;
const LONGEST_LOOP: usize = 120;

/// Widens `lent` from the instructions that name `r11`.
pub fn widen(team: Team, program: &mut Program) {
    team::share_out(team, &mut program.nodes, &program.parts, widen_part);
}

fn widen_part(first: usize, nodes: &mut [Node]) {
    // The last instruction that names it, and the first since the last lookup or call.
    let (mut last, mut start) = (None::<usize>, 0);
    // How far from each instruction on it is lent.
    let mut spans = vec![0_u8; nodes.len()];
    for (index, node) in nodes.iter().enumerate() {
        if node.lent {
            if let Some(last) = last.filter(|&last| last >= start && index - last <= LONGEST_GAP) {
                spans[last] = spans[last].max((index - last) as u8);
            }
            last = Some(index);
        }
        if node.kind.is_call() || matches!(node.kind, Kind::Return | Kind::IndirectJump) {
            start = index + 1;
        } else if let Some((head, last)) =
            (node.target.get().and_then(|head| head.checked_sub(first))).zip(last)
            && (start..=last).contains(&head)
            && index - head < LONGEST_LOOP
        {
            spans[head] = spans[head].max((index - head + 1) as u8);
        }
    }
    let mut left = 0;
    for (node, span) in nodes.iter_mut().zip(spans) {
        left = span.max(left);
        node.lent |= left > 0;
        left = left.saturating_sub(1);
    }
}
