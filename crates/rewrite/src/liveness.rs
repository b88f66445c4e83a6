//! Finds the instructions before which no status flag matters.

use alloc::{vec, vec::Vec};

use crate::decode::Kind;
use crate::flags::ALL;
use crate::program::{Edge, Program};

/// Every sweep starts from a safe answer and improves it, so stopping early is safe.
const SWEEPS: usize = 3;

/// For each instruction, whether any flag must be preserved before it.
pub fn live_flags(program: &Program) -> Vec<bool> {
    let mut live = vec![ALL; program.nodes.len()];
    for _ in 0..SWEEPS {
        for (index, node) in program.nodes.iter().enumerate().rev() {
            let at = |edge: Edge| edge.get().map_or(ALL, |index| live[index]);
            let after = match node.kind {
                Kind::Plain | Kind::Relative | Kind::Nop | Kind::CallNext => at(node.next),
                Kind::Branch | Kind::CountBranch => at(node.next) | at(node.target),
                Kind::Jump | Kind::Transaction | Kind::Call => at(node.target),
                _ => continue,
            };
            live[index] = node.effect.live_before(after);
        }
    }
    live.into_iter().map(|flags| flags != 0).collect()
}
