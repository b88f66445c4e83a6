//! The parts of a run that no other run has been matched with yet.

use std::ops::Range;

use rustc_hash::FxHashSet;

/// A branch, and the instruction to which a run went from there.
pub type Way = [u64; 2];

/// Stands for all ways, once there is no room to list more.
const ANY: Way = [u64::MAX; 2];

#[derive(Clone)]
struct Gap {
    /// Counted from the run's start.
    steps: Range<u64>,
    /// The last one that was taken before these steps, as far as is known.
    way: Way,
}

/// In order. They may cover too much, which costs comparisons and loses no finding.
#[derive(Clone)]
pub struct Gaps {
    list: Vec<Gap>,
    room: usize,
}

impl Gaps {
    /// Of a run that has been compared with none. It lists at most `room` gaps later on.
    pub fn whole(room: usize) -> Self {
        let (steps, way) = (0..u64::MAX, [0; 2]);
        Self {
            list: vec![Gap { steps, way }],
            room,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    pub fn steps(&self) -> u64 {
        let lengths = self.list.iter().map(|gap| gap.steps.end - gap.steps.start);
        lengths.sum()
    }

    pub fn ways(&self) -> FxHashSet<Way> {
        self.list.iter().map(|gap| gap.way).collect()
    }

    /// Whether a run whose gaps start with `ways` could be matched with some of these.
    pub fn meet(&self, ways: &FxHashSet<Way>) -> bool {
        let is_shared = |gap: &Gap| gap.way == ANY || ways.contains(&gap.way);
        ways.contains(&ANY) || self.list.iter().any(is_shared)
    }

    /// None, with as much room.
    pub(super) fn emptied(&self) -> Self {
        Self {
            list: Vec::new(),
            room: self.room,
        }
    }

    pub(super) fn hold(&self, step: u64) -> bool {
        (self.from(step).first()).is_some_and(|gap| gap.steps.start <= step)
    }

    /// Adds what `old` has of the `steps` that follow `way`. They come after all that are here.
    pub(super) fn keep(&mut self, old: &Self, steps: Range<u64>, way: Way) {
        let gaps = old.from(steps.start).iter();
        for gap in gaps.take_while(|gap| gap.steps.start < steps.end && !steps.is_empty()) {
            let is_inner = gap.way != ANY && steps.start >= gap.steps.start;
            let mut kept = Gap {
                steps: gap.steps.start.max(steps.start)..gap.steps.end.min(steps.end),
                way: if is_inner { way } else { gap.way },
            };
            if self.list.len() >= self.room
                && let Some(last) = self.list.pop()
            {
                (kept.steps.start, kept.way) = (last.steps.start, ANY);
            }
            self.list.push(kept);
        }
    }

    /// Those that end after `step`.
    fn from(&self, step: u64) -> &[Gap] {
        &self.list[self.list.partition_point(|gap| gap.steps.end <= step)..]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn narrowed(old: &Gaps, skipped: &[(Range<u64>, u64)]) -> Gaps {
        let mut new = old.emptied();
        for (steps, branch) in skipped {
            new.keep(old, steps.clone(), [*branch, 0]);
        }
        new
    }

    #[test]
    fn a_step_stays_open_until_one_comparison_matches_it() {
        let first = narrowed(&Gaps::whole(9), &[(10..20, 1), (30..40, 2), (50..50, 5)]);
        let second = narrowed(&first, &[(12..15, 3), (25..60, 4)]);
        let open = Vec::from_iter((0..70).filter(|&step| second.hold(step)));
        assert_eq!(open, Vec::from_iter((12..15).chain(30..40)));
        assert_eq!(second.ways(), FxHashSet::from_iter([[3, 0], [2, 0]]));
        assert!(second.meet(&first.ways()) && !second.meet(&FxHashSet::from_iter([[1, 0]])));
    }

    #[test]
    fn without_room_nothing_is_lost() {
        let gaps = narrowed(
            &Gaps::whole(2),
            &[(1..2, 1), (3..4, 2), (5..6, 3), (7..8, 4)],
        );
        assert!(gaps.list.len() == 2 && [1, 3, 5, 7].iter().all(|&step| gaps.hold(step)));
        assert!(gaps.meet(&FxHashSet::from_iter([[4, 0]])));
    }
}
