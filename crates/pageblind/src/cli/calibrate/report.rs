//! What `calibrate` found, as text and as JSON.

use std::fmt;

use launcher::usage::Usage;
use pageblind::{ExitBudget, Preset};
use serde::Serialize;

use super::budget;
use crate::stats_file::Stats;

const FORMAT_VERSION: u32 = 1;
/// In a shorter native run, pageblind's start outweighs the defence.
const SHORT_SECONDS: f64 = 0.1;

#[derive(Serialize)]
pub struct Report {
    version: u32,
    defence: Preset,
    rounds: usize,
    native_seconds: Spread,
    defended_seconds: Spread,
    slowdown: Spread,
    native_bytes: u64,
    defended_bytes: u64,
    translated_on_demand: u64,
    hot_pages: Option<u64>,
    hot_coverage: Option<f64>,
    used_coverage: Option<f64>,
    exit_budget: Option<ExitBudget>,
}

/// One native run, and the defended one after it.
pub struct Round {
    pub native: Usage,
    pub defended: Usage,
    pub stats: Stats,
}

#[derive(Serialize)]
struct Spread {
    median: f64,
    least: f64,
    most: f64,
}

impl Report {
    /// There must be a round. `probe` is the budget that they ran under.
    pub fn new(defence: Preset, rounds: &[Round], probe: Option<ExitBudget>) -> Self {
        let spread = |figure: fn(&Round) -> f64| {
            let mut figures = Vec::from_iter(rounds.iter().map(figure));
            figures.sort_by(f64::total_cmp);
            let last = figures.len() - 1;
            Spread {
                median: figures[last / 2].midpoint(figures[last.div_ceil(2)]),
                least: figures[0],
                most: figures[last],
            }
        };
        let most = |figure: fn(&Round) -> u64| rounds.iter().map(figure).max().unwrap_or(0);
        let stats = || rounds.iter().map(|round| &round.stats);
        let headroom = stats().filter_map(|stats| stats.budget_headroom).min();
        let least_hidden = stats()
            .filter_map(|stats| stats.hot_pages.zip(stats.hot_coverage))
            .min_by(|one, other| one.1.total_cmp(&other.1));
        let (hot_pages, hot_coverage) = least_hidden.unzip();
        Self {
            version: FORMAT_VERSION,
            defence,
            rounds: rounds.len(),
            native_seconds: spread(|round| round.native.time.as_secs_f64()),
            defended_seconds: spread(|round| round.defended.time.as_secs_f64()),
            slowdown: spread(|round| round.defended.time.div_duration_f64(round.native.time)),
            native_bytes: most(|round| round.native.memory),
            defended_bytes: most(|round| round.defended.memory),
            translated_on_demand: most(|round| round.stats.translated_on_demand),
            hot_pages,
            hot_coverage,
            used_coverage: (stats().filter_map(|stats| stats.used_coverage)).min_by(f64::total_cmp),
            exit_budget: (probe.zip(headroom)).map(|(probe, left)| budget::suggest(probe, left)),
        }
    }

    fn remarks(&self) -> impl Iterator<Item = &'static str> {
        let default = ExitBudget::DEFAULT;
        let is_looser = |own: ExitBudget| own.every < default.every || own.burst > default.burst;
        let remarks = [
            (
                self.native_seconds.median < SHORT_SECONDS,
                "So short a run measures mostly pageblind's start; give the program more work.",
            ),
            (
                self.hot_coverage.is_some_and(|share| share < 1.0),
                "The host sees each first touch, and every use of a page that is not hot; `pageblind audit --defence full` tells what leaks.",
            ),
            (
                self.translated_on_demand > 0,
                "Some code was translated while it ran. The host can tell when, and roughly which.",
            ),
            (
                self.exit_budget.is_some_and(is_looser),
                "This budget is in part looser than the default, and a hostile host gets as much of it.",
            ),
            (
                self.exit_budget.is_some(),
                "The budget fits this input on this machine, now.",
            ),
        ];
        (remarks.into_iter()).filter_map(|(holds, remark)| holds.then_some(remark))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Spread {
            median,
            least,
            most,
        } = self.slowdown;
        writeln!(
            f,
            "slowdown  {median:.2}x ({least:.2} to {most:.2}): {:.3} s, and {:.3} s natively",
            self.defended_seconds.median, self.native_seconds.median
        )?;
        let [defended, native] =
            [self.defended_bytes, self.native_bytes].map(|bytes| bytes as f64 / f64::from(1 << 20));
        writeln!(
            f,
            "memory    {defended:.1} MiB at the peak, and {native:.1} MiB natively"
        )?;
        if let Some((pages, share)) = self.hot_pages.zip(self.hot_coverage) {
            let [all, used] =
                [share, self.used_coverage.unwrap_or(0.0)].map(|share| (share * 100.0).floor());
            writeln!(
                f,
                "hot tier  {pages} pages, {all}% of all that the program has, {used}% of those that it used"
            )?;
        }
        if let Some(suggested) = self.exit_budget {
            writeln!(f, "budget    --exit-budget {}", budget::spell(suggested))?;
        }
        self.remarks()
            .try_for_each(|remark| write!(f, "\n{remark}"))
    }
}
