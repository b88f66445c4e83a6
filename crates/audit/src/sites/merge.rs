//! Where two runs meet again after a branch.

use petgraph::{algo::dominators, graph::DiGraph};
use rustc_hash::{FxHashMap, FxHashSet};

/// No instruction has this address.
const EXIT: u64 = u64::MAX;

/// The instructions that one run executed after the branch, without those of its callees.
pub struct Path {
    pub addresses: Vec<u64>,
    /// False if the function was still running where the look ahead ended.
    pub returned: bool,
}

/// The first instruction that all ways from `branch` lead through, as far as `paths` show the
/// function's control flow. `None` if they meet only in the caller.
pub fn merge_point(branch: u64, paths: [Path; 2]) -> Option<u64> {
    let endless = paths.iter().all(|path| !path.returned);
    let mut edges = FxHashSet::default();
    for path in &paths {
        let mut last = branch;
        for &address in &path.addresses {
            // With no return in sight, the next turn of the loop stands in for it.
            if endless && address == branch {
                break;
            }
            edges.insert((std::mem::replace(&mut last, address), address));
        }
        if endless || path.returned {
            edges.insert((last, EXIT));
        }
    }

    let mut reversed = DiGraph::<u64, ()>::new();
    let mut nodes = FxHashMap::default();
    for (from, to) in edges {
        let mut node = |at| *nodes.entry(at).or_insert_with(|| reversed.add_node(at));
        let (from, to) = (node(from), node(to));
        reversed.add_edge(to, from, ());
    }
    let dominators = dominators::simple_fast(&reversed, nodes[&EXIT]);
    let merge = reversed[dominators.immediate_dominator(*nodes.get(&branch)?)?];
    (merge != EXIT).then_some(merge)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merge(paths: [&[u64]; 2], returned: bool) -> Option<u64> {
        let path = |addresses: &[u64]| Path {
            addresses: addresses.to_vec(),
            returned,
        };
        merge_point(2, paths.map(path))
    }

    #[test]
    fn a_long_arm_in_a_short_loop_is_not_matched_with_the_next_turn() {
        let paths: [&[u64]; 2] = [&[3, 4, 5, 6, 7, 1, 2, 7, 9], &[7, 1, 2, 3, 4, 5, 6, 7, 9]];
        assert_eq!(merge(paths, true), Some(7));
        assert_eq!(merge(paths, false), Some(7));
    }

    #[test]
    fn an_inner_loop_meets_at_its_exit() {
        assert_eq!(
            merge([&[1, 2, 1, 2, 3, 9], &[3, 0, 1, 2, 3, 9]], true),
            Some(3)
        );
    }

    #[test]
    fn separate_returns_meet_in_the_caller() {
        assert_eq!(merge([&[3, 4], &[5, 6]], true), None);
    }
}
