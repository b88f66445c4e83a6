//! Finds the instructions before which no status flag matters.

use alloc::{vec, vec::Vec};

use crate::decode::Kind;
use crate::flags::ALL;
use crate::program::{Edge, Program};

/// Every sweep starts from a safe answer and improves it, so stopping early is safe.
const SWEEPS: usize = 3;

/// In instructions.
const LONGEST_LOOP: usize = 32;

/// For each instruction, whether any flag must be preserved before it.
pub fn live_flags(program: &Program) -> Vec<bool> {
    let mut live = vec![ALL; program.nodes.len()];
    for _ in 0..SWEEPS {
        for (index, node) in program.nodes.iter().enumerate().rev() {
            let at = |edge: Edge| edge.get().map_or(ALL, |index| live[index]);
            let after = match node.kind {
                Kind::Plain | Kind::Relative | Kind::Nop | Kind::CallNext => at(node.next),
                Kind::Branch | Kind::CountBranch => {
                    let next = at(node.next);
                    next | once_round(program, index, next).unwrap_or_else(|| at(node.target))
                }
                Kind::Jump | Kind::Transaction | Kind::Call => at(node.target),
                _ => continue,
            };
            live[index] = node.effect.live_before(after);
        }
    }
    live.into_iter().map(|flags| flags != 0).collect()
}

/// What is live at the head of a straight loop that ends at `index`, given what is live after it.
///
/// Sweeps would keep a flag alive that the loop never sets, such as the carry around a `dec`.
fn once_round(program: &Program, index: usize, after: u8) -> Option<u8> {
    let branch = &program.nodes[index];
    let head =
        (branch.target.get()).filter(|&head| head <= index && index - head < LONGEST_LOOP)?;
    (head..index).try_rfold(branch.effect.live_before(after), |live, index| {
        let node = &program.nodes[index];
        let goes_on = matches!(node.kind, Kind::Plain | Kind::Relative | Kind::Nop);
        (goes_on && node.next.get() == Some(index + 1)).then(|| node.effect.live_before(live))
    })
}
