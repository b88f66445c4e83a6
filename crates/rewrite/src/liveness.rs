//! Finds the instructions before which no status flag matters.

use alloc::{vec, vec::Vec};

use crate::decode::Kind;
use crate::flags::ALL;
use crate::program::{Edge, Program};
use crate::team::{self, Team};

/// Every sweep starts from a safe answer and improves it, so stopping early is safe.
const SWEEPS: usize = 3;

/// In instructions.
const LONGEST_LOOP: usize = 32;

/// For each instruction, whether any flag must be preserved before it.
pub fn live_flags(team: Team, program: &Program) -> Vec<bool> {
    let mut live = vec![ALL; program.nodes.len()];
    for _ in 0..SWEEPS {
        let earlier = live.clone();
        team::share_out(team, &mut live, &program.parts, |first, live| {
            sweep(program, first, live, &earlier)
        });
    }
    live.into_iter().map(|flags| flags != 0).collect()
}

/// Improves `live`, which is from the `first` instruction on. For the others it has `earlier`.
fn sweep(program: &Program, first: usize, live: &mut [u8], earlier: &[u8]) {
    for (own, node) in program.nodes[first..][..live.len()]
        .iter()
        .enumerate()
        .rev()
    {
        let known = |to: usize| {
            live.get(to.wrapping_sub(first))
                .unwrap_or_else(|| &earlier[to])
        };
        let at = |edge: Edge| edge.get().map_or(ALL, |to| *known(to));
        let after = match node.kind {
            Kind::Plain | Kind::Relative | Kind::Nop | Kind::CallNext => at(node.next),
            Kind::Branch | Kind::CountBranch => {
                let next = at(node.next);
                match at(node.target) & !next {
                    0 => next,
                    more => next | once_round(program, first + own, next).unwrap_or(more),
                }
            }
            Kind::Jump | Kind::Transaction | Kind::Call => at(node.target),
            _ => continue,
        };
        live[own] = node.effect.live_before(after);
    }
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
