//! What an audit found, and the forms in which it is written. None holds a byte of a secret.

mod baseline;
mod finding;
mod html;
mod join;
mod listing;
mod object;
mod plot;
mod sarif;
mod short;
mod text;

use std::collections::{BTreeMap, BTreeSet};

pub use baseline::Baseline;
pub use finding::{Cause, Finding, Frame, Place};
pub(crate) use object::amount;
pub use object::{Home, Object};
pub use plot::Plot;
use serde::Serialize;
pub use text::printable;

use crate::{Error, Granularity, model::Summary};

/// Of the JSON report.
const VERSION: u32 = 1;

/// Whether secrets can be told apart by one thing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Verdict {
    pub leaks: bool,
    /// A lower bound on the min-entropy leakage.
    pub bits: f64,
    /// Corrected for all of the audit's comparisons. `None` where traces were compared exactly.
    pub p: Option<f64>,
}

/// One observer under one defence.
#[derive(Serialize)]
pub struct Cell {
    pub observer: &'static str,
    /// By the order of frames alone.
    pub pages: Verdict,
    /// By that, and by when each was touched and each system call was made.
    pub with_clock: Verdict,
    /// The defence stopped a run. The verdicts are on all that was seen until then.
    pub stopped: bool,
    pub alarmed: bool,
    #[serde(skip)]
    pub plots: Vec<Plot>,
}

impl Cell {
    pub(crate) fn new(observer: &'static str) -> Self {
        Self {
            observer,
            pages: Verdict::default(),
            with_clock: Verdict::default(),
            stopped: false,
            alarmed: false,
            plots: Vec::new(),
        }
    }

    /// Takes note of how one run went.
    pub(crate) fn describe(&mut self, summary: &Summary, plot: Option<Plot>) {
        self.stopped |= summary.stopped_at.is_some();
        self.alarmed |= summary.alarmed;
        self.plots.extend(plot);
    }

    pub fn leaks(&self) -> bool {
        self.pages.leaks || self.with_clock.leaks
    }
}

#[derive(Serialize)]
pub struct Defence {
    pub name: String,
    pub observers: Vec<Cell>,
}

/// What following the secret's bytes has found.
#[derive(Default, Serialize)]
pub struct Taint {
    /// Those of the findings.
    pub causes: Vec<Cause>,
    /// Instructions that read a value which depends on the secret.
    pub instructions: u64,
    /// Those of them whose flow is not known, by mnemonic.
    pub unknown: BTreeMap<String, u64>,
    /// What the user declared.
    pub public: Vec<String>,
}

/// What was asked for.
#[derive(Serialize)]
pub struct Setup {
    pub command: Vec<String>,
    /// Their names.
    pub secrets: Vec<String>,
    pub functions: Vec<String>,
    pub modules: Vec<String>,
    pub granularity: Granularity,
    pub platform: &'static str,
    pub sensor: &'static str,
    pub tlb: String,
    pub runs: usize,
    /// Whether the program ran with a plan.
    pub hardened: bool,
    /// Whether that has the runtime read through the ORAM, which the model does not play.
    #[serde(skip)]
    pub has_oram: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Conclusion {
    NoLeakFound,
    /// There are leaks, and the baseline has them all.
    KnownLeaks,
    Leak,
    Inconclusive,
}

impl Conclusion {
    pub fn status(self) -> u8 {
        match self {
            Self::NoLeakFound | Self::KnownLeaks => 0,
            Self::Leak => 1,
            Self::Inconclusive => 3,
        }
    }
}

#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub setup: Setup,
    /// Each was audited on its own. Verdicts are the worst of any, and counts are sums.
    pub processes: usize,
    /// The program's own addresses, at the audit's granularity.
    pub addresses: Verdict,
    pub length: Verdict,
    /// The fewest and the most in a run's scope.
    pub instructions: [u64; 2],
    pub calls: Verdict,
    pub call_counts: [u64; 2],
    pub first_differing_call: Option<String>,
    pub defences: Vec<Defence>,
    /// With it no runs were compared, and the verdicts above give no bits.
    pub taint: Option<Taint>,
    pub findings: Vec<Finding>,
    /// Of the finer granularities, each with whether addresses differ by it. Empty if not compared.
    pub finer: BTreeMap<&'static str, bool>,
    /// Why finding nothing would mean nothing.
    pub doubt: Option<String>,
    pub notes: Vec<String>,
    /// Of a plan's sites, the numbers of those at which runs differ.
    #[serde(skip)]
    pub open_sites: BTreeSet<usize>,
    /// What ended the audit early.
    #[serde(skip)]
    pub failure: Option<Error>,
    #[serde(skip)]
    baseline: Option<Baseline>,
}

impl Report {
    pub(crate) fn new(setup: Setup) -> Self {
        Self {
            setup,
            processes: 1,
            open_sites: BTreeSet::new(),
            failure: None,
            addresses: Verdict::default(),
            length: Verdict::default(),
            instructions: [0; 2],
            calls: Verdict::default(),
            call_counts: [0; 2],
            first_differing_call: None,
            defences: Vec::new(),
            taint: None,
            findings: Vec::new(),
            finer: BTreeMap::new(),
            doubt: None,
            notes: Vec::new(),
            baseline: None,
        }
    }

    /// Marks what `baseline` holds as known.
    pub fn accept(&mut self, baseline: Baseline) {
        for finding in &mut self.findings {
            finding.known = baseline.holds(&finding.fingerprint);
        }
        self.baseline = Some(baseline);
    }

    /// A baseline of all that leaks now.
    pub fn to_baseline(&self) -> Baseline {
        Baseline::new(self.leaks())
    }

    pub fn conclusion(&self) -> Conclusion {
        if !self.new_leaks().is_empty() {
            Conclusion::Leak
        } else if self.doubt.is_some() {
            Conclusion::Inconclusive
        } else if self.channels().is_empty() {
            Conclusion::NoLeakFound
        } else {
            Conclusion::KnownLeaks
        }
    }

    pub fn to_json(&self) -> String {
        #[derive(Serialize)]
        struct Stored<'a> {
            version: u32,
            conclusion: Conclusion,
            summary: String,
            unexamined: Vec<String>,
            #[serde(flatten)]
            report: &'a Report,
        }
        pretty(&Stored {
            version: VERSION,
            conclusion: self.conclusion(),
            summary: self.summary(),
            unexamined: self.unexamined(),
            report: self,
        })
    }

    /// The fingerprint and description of each way in which the host can tell secrets apart.
    fn channels(&self) -> Vec<(String, String)> {
        if let Some(taint) = &self.taint {
            let channel =
                |cause: &Cause| (format!("taint:{}", cause.name()), cause.plural().into());
            return taint.causes.iter().map(channel).collect();
        }
        let mut channels = Vec::new();
        for defence in &self.defences {
            let name = &defence.name;
            if defence.observers.iter().any(|cell| cell.pages.leaks) {
                channels.push((format!("pages:{name}"), format!("pages under {name}")));
            } else if defence.observers.iter().any(Cell::leaks) {
                let what = format!("timing under {name}");
                channels.push((format!("timing:{name}"), what));
            }
        }
        // No defence hides offsets within a page. A test by instruction can also find pages that
        // the test of a whole trace misses.
        let granularity = self.setup.granularity;
        let undefended = self.defences.iter().any(|defence| defence.name == "native");
        let by_chance = undefended && self.addresses.p.is_some();
        if self.addresses.leaks && (granularity != Granularity::Page || by_chance) {
            channels.push((
                "addresses".into(),
                format!("addresses by {}", granularity.name()),
            ));
        }
        for (verdict, name, what) in [
            (self.length, "length", "the run's length"),
            (self.calls, "calls", "system calls"),
        ] {
            channels.extend(verdict.leaks.then(|| (name.into(), what.into())));
        }
        channels
    }

    /// The channels, and the findings behind them.
    fn leaks(&self) -> Vec<(String, String)> {
        let mut leaks = self.channels();
        if !leaks.is_empty() {
            let entry = |f: &Finding| (f.fingerprint.clone(), f.place.to_string());
            leaks.extend(self.findings.iter().map(entry));
        }
        leaks
    }

    fn new_leaks(&self) -> Vec<(String, String)> {
        let mut leaks = self.leaks();
        leaks.retain(|(fingerprint, _)| !self.is_known(fingerprint));
        leaks
    }

    fn is_known(&self, fingerprint: &str) -> bool {
        self.baseline.as_ref().is_some_and(|b| b.holds(fingerprint))
    }
}

fn pretty(value: &impl Serialize) -> String {
    serde_json::to_string_pretty(value).expect("reports have only string keys") + "\n"
}
