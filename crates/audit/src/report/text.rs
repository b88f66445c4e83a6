//! The report in words, for a terminal.

use std::fmt;

use super::{Cause, Cell, Conclusion, Finding, Report, Verdict};
use crate::Granularity;

impl Report {
    /// The conclusion, in a sentence or two.
    pub fn summary(&self) -> String {
        let inputs = counted(self.setup.secrets.len(), "input");
        let list = |leaks: Vec<(String, String)>| {
            let names: Vec<_> = leaks.into_iter().map(|leak| leak.1).collect();
            names.join("; ")
        };
        match self.conclusion() {
            Conclusion::Leak if self.baseline.is_some() => {
                let mut new = self.new_leaks();
                let count = new.len();
                new.truncate(3);
                let more = if count > 3 { "; ..." } else { "" };
                format!("LEAK: {count} not in the baseline: {}{more}.", list(new))
            }
            Conclusion::Leak if self.taint.is_some() => {
                format!("LEAK: the secret decides: {}.", list(self.channels()))
            }
            Conclusion::Leak => {
                format!(
                    "LEAK: the secrets can be told apart by: {}.",
                    list(self.channels())
                )
            }
            Conclusion::KnownLeaks => format!(
                "No new leak found in {inputs}: the baseline has all {}. This is no proof.",
                self.leaks().len()
            ),
            Conclusion::NoLeakFound => {
                format!("No leak found in {inputs}. This is no proof: other inputs may leak.")
            }
            Conclusion::Inconclusive => {
                format!(
                    "Inconclusive: {}.",
                    self.doubt.as_deref().unwrap_or_default()
                )
            }
        }
    }

    pub(super) fn heading(&self) -> String {
        let setup = &self.setup;
        let mut heading = format!(
            "{}: {}",
            setup.command.join(" "),
            counted(setup.secrets.len(), "secret")
        );
        if self.processes > 1 {
            heading += &format!(", {} processes", self.processes);
        }
        for names in [&setup.functions, &setup.modules] {
            if !names.is_empty() {
                heading += &format!(", within {}", names.join(", "));
            }
        }
        if setup.hardened {
            heading += ", with a plan";
        }
        if self.taint.is_some() {
            heading += ", followed by taint";
        } else if setup.platform == "kernel" {
            heading += ", on the kernel under QEMU";
        } else if self.defences.iter().any(|defence| defence.name != "native") {
            heading += &format!(", {} sensor", setup.sensor);
        }
        heading
    }

    /// Whether the audit got far enough for its verdicts to mean anything.
    pub(super) fn has_verdicts(&self) -> bool {
        self.instructions[1] > 0
    }

    /// What holds under every defence: a name, a verdict, and whether that is a leak.
    pub(super) fn common_rows(&self) -> Vec<(String, String, bool)> {
        if let Some(taint) = &self.taint {
            let row = |cause: Cause| {
                let leaks = taint.causes.contains(&cause);
                let verdict = if leaks { "some depend" } else { "none depends" };
                (
                    cause.plural().into(),
                    format!("{verdict} on the secret"),
                    leaks,
                )
            };
            let (all, unknown) = (taint.instructions, taint.unknown.values().sum::<u64>());
            let mut counts = format!("{all} instructions, {unknown} of them of unknown flow");
            if unknown > 0 {
                let kinds = Vec::from_iter(taint.unknown.keys().take(5).map(String::as_str));
                counts += &format!(", such as {}", kinds.join(", "));
            }
            let rows = Cause::ALL.into_iter().map(row);
            return rows
                .chain([("the secret met".into(), counts, false)])
                .collect();
        }
        let range = |[least, most]: [u64; 2]| match least == most {
            true => least.to_string(),
            false => format!("{least} to {most}"),
        };
        let first = self.first_differing_call.as_ref();
        let first = first
            .map(|call| format!(", from a {call} on"))
            .unwrap_or_default();
        vec![
            (
                format!("addresses by {}", self.setup.granularity.name()),
                self.addresses.to_string(),
                self.addresses.leaks,
            ),
            (
                "length".into(),
                format!("{}; {} instructions", self.length, range(self.instructions)),
                self.length.leaks,
            ),
            (
                "system calls".into(),
                format!("{}{first}; {} calls", self.calls, range(self.call_counts)),
                self.calls.leaks,
            ),
        ]
    }

    /// The notes, and what else a reader should weigh.
    pub(super) fn remarks(&self) -> Vec<String> {
        let mut remarks = self.notes.clone();
        let cells = || self.defences.iter().flat_map(|defence| &defence.observers);
        let missed = |verdict: Verdict| verdict.p.is_some() && !verdict.leaks;
        if missed(self.addresses) || cells().any(|cell| !cell.leaks() && missed(cell.pages)) {
            remarks.push(format!(
                "A test of {} runs a class finds only what few runs show. More --runs see more.",
                self.setup.runs
            ));
        }
        if let Some(doubt) = self
            .doubt
            .as_ref()
            .filter(|_| self.conclusion() == Conclusion::Leak)
        {
            remarks.push(format!("There may be more: {doubt}."));
        }
        let leaks = self.leaks();
        let known = self
            .baseline
            .iter()
            .flat_map(|baseline| baseline.fingerprints());
        let stale = known
            .filter(|known| leaks.iter().all(|leak| leak.0 != **known))
            .count();
        if stale > 0 && self.doubt.is_none() {
            remarks.push(format!(
                "Entries of the baseline that were not found: {stale}."
            ));
        }
        if self.conclusion().status() == 0 {
            remarks.extend(self.finer_remark());
            remarks.push(format!("Not examined: {}.", self.unexamined().join("; ")));
        }
        remarks
    }

    pub(super) fn findings_title(&self) -> &'static str {
        match self.taint {
            Some(_) => "What depends on the secret",
            None => "Where the program's addresses depend on the secret",
        }
    }

    /// What a leak could hide in, however clear the verdict.
    pub(super) fn unexamined(&self) -> Vec<String> {
        let setup = &self.setup;
        let mut parts = Vec::new();
        if !setup.functions.is_empty() || !setup.modules.is_empty() {
            parts.push("code outside the scope".into());
        }
        if setup.has_oram && setup.platform == "process" {
            parts.push("the ORAM's own accesses".into());
        }
        if let Some(taint) = &self.taint {
            if !taint.public.is_empty() {
                parts.push(format!(
                    "what --public gives away ({})",
                    taint.public.join(", ")
                ));
            }
            if !self.findings.is_empty() {
                parts.push("what follows from a known branch".into());
            }
            parts.extend(
                [
                    "code that only other inputs reach",
                    "the secret's length",
                    "speculation",
                ]
                .map(String::from),
            );
            return parts;
        }
        parts.push("code and values that only other secrets reach".into());
        if self.finer.is_empty() && setup.granularity != Granularity::Byte {
            parts.push(format!("offsets within a {}", setup.granularity.name()));
        }
        parts.push("the time that an instruction takes (see --taint)".into());
        parts
    }

    /// What a finer granularity would show.
    fn finer_remark(&self) -> Option<String> {
        let differs = |name: &&str| self.finer.get(name) == Some(&true);
        Some(match ["line", "byte"].into_iter().find(differs) {
            Some(name) => format!("Addresses differ by {name}: --granularity {name} shows where."),
            None if self.finer.is_empty() => return None,
            None => "Addresses agree to the byte.".into(),
        })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "{}", printable(&self.heading()))?;
        if self.has_verdicts() {
            writeln!(f)?;
            for defence in &self.defences {
                for (index, cell) in defence.observers.iter().enumerate() {
                    let name = if index == 0 { &defence.name } else { "" };
                    writeln!(f, "  {name:8} {:14} {cell}", cell.observer)?;
                }
            }
            for (name, verdict, _) in self.common_rows() {
                writeln!(f, "  {name:23} {verdict}")?;
            }
        }
        self.write_findings(f)?;
        writeln!(f)?;
        for remark in self.remarks() {
            writeln!(f, "{}", printable(&remark))?;
        }
        writeln!(f, "{}", printable(&self.summary()))
    }
}

impl Finding {
    /// How widely it showed, to follow its place.
    pub(super) fn extent(&self, report: &Report) -> String {
        let others = report.setup.secrets.len() - 1;
        match self.times {
            0 => String::new(),
            times if report.taint.is_some() => format!(": {times}x"),
            times if self.lookups > 1 => {
                let (lookups, secrets) = (self.lookups, self.secrets);
                format!(": {times}x, {lookups} lookups, in {secrets} of {others} comparisons")
            }
            times => format!(": {times}x, in {} of {others} comparisons", self.secrets),
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        // Rounded down, to stay a lower bound.
        let bits = (self.bits * 10.0 + 1e-9).floor() / 10.0;
        match (self.leaks, self.p) {
            (true, None) => write!(f, "leak of at least {bits:.1} bits"),
            (true, Some(p)) => write!(f, "leak of at least {bits:.1} bits, p = {p:.0e}"),
            (false, None) => f.write_str("no difference"),
            (false, Some(p)) => write!(f, "none found, p = {p:.3}"),
        }
    }
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (self.pages.leaks, self.with_clock.leaks) {
            (true, _) => write!(f, "{}", self.pages)?,
            (false, true) => write!(f, "{}, by timing", self.with_clock)?,
            (false, false) => write!(f, "{}", self.with_clock)?,
        }
        match (self.stopped, self.alarmed) {
            (true, _) => f.write_str(" (before the defence stopped the program)"),
            (false, true) => f.write_str(" (raises the alarm)"),
            (false, false) => Ok(()),
        }
    }
}

fn counted(count: usize, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}

/// Spells out what a terminal or a browser would obey: controls and changes of direction.
pub fn printable(text: &str) -> String {
    let spell = |c: char| match c {
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => c.escape_unicode().to_string(),
        _ if c.is_control() => c.escape_default().to_string(),
        _ => c.to_string(),
    };
    text.chars().map(spell).collect()
}
