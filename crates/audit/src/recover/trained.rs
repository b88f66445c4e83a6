//! One method, trained.

use super::{
    Layout,
    grid::Grid,
    locate::{Locator, Placement, place},
    spelling::{Method, Text},
    view::View,
    weigh::{Weigher, describe},
};

/// What the attacker knows of a run on its own input.
pub struct Key {
    /// The value of each part.
    pub truth: Vec<f64>,
    /// The clock at which each starts.
    pub boundaries: Vec<u64>,
    /// How many have started by each write.
    pub anchors: Vec<usize>,
}

pub struct Trained<'a> {
    method: Method,
    layout: &'a Layout,
    anchors: &'a [usize],
    locator: Locator,
    weighers: Vec<(Placement, Weigher)>,
}

/// A recovered grid.
pub struct Guess {
    pub grid: Grid,
    /// The parts that the trace seemed to cover.
    pub reached: usize,
}

impl<'a> Trained<'a> {
    /// Needs at least one lesson.
    pub fn new(
        method: Method,
        placements: &[Placement],
        lessons: &[(&View, &'a Key)],
        layout: &'a Layout,
    ) -> Self {
        let first = lessons[0].1;
        let lengths = first.boundaries.windows(2).map(|pair| pair[1] - pair[0]);
        let view = lessons[0].0;
        let reached = first
            .boundaries
            .partition_point(|&clock| view.steps.last().is_some_and(|last| clock <= last.clock));
        let mut locator = Locator::new(
            lengths.min().unwrap_or(1),
            view.steps.len() as f32 / reached.max(1) as f32,
        );
        let mut runs = vec![Vec::new(); placements.len()];
        for (view, key) in lessons {
            let text = Text::new(view, method);
            let expected = locator.learn(&text, &key.boundaries);
            for (runs, &placement) in runs.iter_mut().zip(placements) {
                let starts = place(&text, &expected, &key.anchors, placement);
                runs.push((describe(&text, &starts, layout), &key.truth[..]));
            }
        }
        let weighers = runs.iter().map(|runs| Weigher::fit(runs, layout));
        let weighers = placements.iter().copied().zip(weighers).collect();
        Self {
            method,
            layout,
            anchors: &first.anchors,
            locator,
            weighers,
        }
    }

    /// One guess for each placement, from the view alone.
    pub fn recover(&self, view: &View) -> Vec<Guess> {
        let text = Text::new(view, self.method);
        let expected = self.locator.expect(&text);
        let guess = |(placement, weigher): &(Placement, Weigher)| {
            let starts = place(&text, &expected, self.anchors, *placement);
            let grid = weigher.weigh(&describe(&text, &starts, self.layout), self.layout);
            Guess {
                grid,
                reached: starts.len(),
            }
        };
        self.weighers.iter().map(guess).collect()
    }
}
