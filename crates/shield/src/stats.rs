//! The counts behind `--stats` and `--stats-every`.

use alloc::{collections::BTreeMap, format, string::String, vec::Vec};

use abi::{
    calls::Errno,
    launch::{Launch, Program},
    layout::PAGE_SIZE,
};
use linux_raw_sys::general::{
    CLOCK_MONOTONIC, CLOCK_REALTIME, O_CREAT, O_EXCL, O_TRUNC, O_WRONLY, RLIMIT_FSIZE,
};
use platform::Platform;
use serde_json::{Map, Value};

use crate::{
    code::Code,
    error::{Result, describe, ensure, recover},
    memory::Space,
    own::{self, Console, NANOSECONDS, file},
    process::{Counts, Process},
    record::Recording,
};

const FORMAT_VERSION: u64 = 1;
/// Finer figures, kept current, would tell their reader which path a request took.
const COARSE: [&str; 2] = ["instructions", "ticks"];
const COARSE_STEP: u64 = 1_000_000;
const OUTSIDE: &str = "outside_plan";

/// What no other part counts.
#[derive(Default)]
pub struct Tally {
    pub system_calls: u64,
    /// The instructions and ticks that the defence has not been told of.
    pub unreported: (u64, u64),
}

pub struct Reporter<'a, P> {
    pub tally: &'a Tally,
    pub process: &'a mut Process,
    pub space: &'a mut Space<P>,
    pub code: &'a Code,
    pub recording: &'a Recording,
    pub launch: &'a Launch,
    pub console: &'a mut Console,
}

impl<P: Platform> Reporter<'_, P> {
    /// Every count of this process, those from before an `execve` included.
    pub fn counts(&self) -> Counts {
        let mut counts = self.counts_with_ancestors();
        for (name, inherited) in &self.process.inherited_counts {
            counts
                .entry(name.clone())
                .and_modify(|count| *count = count.saturating_sub(*inherited));
        }
        counts
    }

    pub fn counts_with_ancestors(&self) -> Counts {
        let code = self.code.counts;
        let own = [
            ("instructions", self.tally.unreported.0),
            ("ticks", self.tally.unreported.1),
            ("system_calls", self.tally.system_calls),
            ("modules_rewritten", code.modules_rewritten),
            ("modules_cached", code.modules_cached),
            ("translated_on_demand", code.translated_on_demand),
        ];
        let defence = serde_json::to_value(self.space.defence.stats()).unwrap_or_default();
        let defence = defence
            .as_object()
            .into_iter()
            .flatten()
            .filter_map(|(name, count)| Some((name.as_str(), count.as_u64()?)));
        let mut counts = match &self.launch.program {
            Program::Executed(handover) => handover.counts.clone(),
            Program::Named(_) => BTreeMap::new(),
        };
        let hardening = &self.code.hardening;
        let planned = [
            (OUTSIDE, hardening.outside),
            ("plan_oram_reads", hardening.mirrors.reads),
        ];
        let planned = planned.into_iter().filter(|_| hardening.has_plan());
        for (name, count) in defence.chain(own).chain(planned) {
            *counts.entry(name.into()).or_default() += count;
        }
        counts
    }

    /// Sets the time of the next report, if the run makes any.
    pub fn schedule_report(&mut self) -> Result<()> {
        if let Some(seconds) = self.launch.stats_every {
            let period = u64::from(seconds.get()) * NANOSECONDS;
            self.process.threads.due = Some(self.clock(CLOCK_MONOTONIC)?.saturating_add(period));
        }
        Ok(())
    }

    pub fn report_if_due(&mut self) -> Result<()> {
        let Some(due) = self.process.threads.due else {
            return Ok(());
        };
        if due <= self.clock(CLOCK_MONOTONIC)? {
            self.report()?;
        }
        Ok(())
    }

    /// Brings this process's file up to date.
    pub fn report(&mut self) -> Result<()> {
        if let Some(path) = self.own_stats_file()
            && let Err(errno) = recover(self.write_stats_to(&path))?
        {
            let path = String::from_utf8_lossy(&path);
            let message = format!("cannot write {path:?}: {}", describe(errno));
            self.console.error_once(&mut self.space.platform, message);
        }
        self.schedule_report()
    }

    /// The process ends.
    pub fn say_what_the_plan_missed(&mut self) {
        if !self.code.hardening.has_plan() {
            return;
        }
        let outside = self.counts().get(OUTSIDE).copied().unwrap_or(0);
        let platform = &mut self.space.platform;
        if outside > 0 {
            let hint = format!("accesses outside the plan's objects, and not hidden: {outside}");
            self.console.hint(platform, &hint);
        }
        // Another process may have loaded it.
        if self.process.is_first && !self.code.hardening.has_children {
            for name in self.code.hardening.missing() {
                let hint =
                    format!("{name} was never loaded, so its part of the plan had no effect");
                self.console.hint(platform, &hint);
            }
        }
    }

    /// The process ends: the first one's file stays, and any other's goes.
    pub fn write_stats(&mut self) {
        if self.process.is_first {
            _ = self.report();
        } else if let Some(path) = self.own_stats_file() {
            self.remove(&path);
        }
    }

    /// A child's has its id before the extension.
    fn own_stats_file(&self) -> Option<Vec<u8>> {
        let path = self.launch.stats_file.as_ref()?;
        if self.process.is_first {
            return Some(path.clone());
        }
        self.launch.stats_every?;
        let last = path.iter().rposition(|byte| b"./".contains(byte));
        let (stem, extension) =
            path.split_at(last.filter(|&at| path[at] == b'.').unwrap_or(path.len()));
        let id = format!(".{}", self.process.threads.identity.pid);
        Some([stem, id.as_bytes(), extension].concat())
    }

    fn write_stats_to(&mut self, path: &[u8]) -> Result<()> {
        let text = self.stats_text(path.ends_with(b".prom"))?;
        let platform = &mut self.space.platform;
        // Passing the limit would send the program a SIGXFSZ.
        let fits = text.len() as u64 <= own::limit(platform, RLIMIT_FSIZE)?;
        ensure(fits, Errno::EFBIG)?;
        let write = |platform: &mut P, path: &[u8], flags: u32| {
            file::with(
                platform,
                path,
                O_WRONLY | O_CREAT | flags,
                0o666,
                |platform, fd| file::write_all(platform, fd, text.as_bytes()),
            )
        };
        if self.launch.stats_every.is_none() {
            return write(platform, path, O_TRUNC);
        }
        let draft = [path, b".new"].concat();
        self.remove(&draft);
        write(&mut self.space.platform, &draft, O_EXCL)?;
        file::rename(&mut self.space.platform, &draft, path).inspect_err(|_| self.remove(&draft))
    }

    fn stats_text(&mut self, prometheus: bool) -> Result<String> {
        let mut counts = self.counts();
        for (name, count) in &mut counts {
            if self.launch.stats_every.is_some() && COARSE.contains(&name.as_str()) {
                *count -= *count % COARSE_STEP;
            }
        }
        let defence = serde_json::to_value(self.launch.settings.preset).unwrap_or_default();
        let (pid, time) = (
            self.process.threads.identity.pid,
            self.clock(CLOCK_REALTIME)? / NANOSECONDS,
        );
        let areas = self.space.areas().filter(|(_, area)| area.access.read);
        let usable: u64 = areas.map(|(range, _)| range.end - range.start).sum();
        let pages = usable / PAGE_SIZE + self.space.deferred_pages();
        let mut gauges = match serde_json::to_value(self.space.defence.gauges(pages)) {
            Ok(Value::Object(gauges)) => gauges,
            _ => Map::new(),
        };
        if prometheus {
            let metric = |name: &str, kind: &str, value: Value| {
                let name = format!("pageblind_{name}");
                format!("# TYPE {name} {kind}\n{name}{{pid=\"{pid}\",defence={defence}}} {value}\n")
            };
            let counters = counts
                .iter()
                .map(|(name, &count)| metric(&format!("{name}_total"), "counter", count.into()));
            let facts = [("format_version", FORMAT_VERSION), ("time_seconds", time)];
            gauges.extend(facts.map(|(name, value)| (name.into(), value.into())));
            let gauges = gauges
                .into_iter()
                .map(|(name, value)| metric(&name, "gauge", value));
            return Ok(gauges.chain(counters).collect());
        }
        let facts = [
            ("version", FORMAT_VERSION),
            ("pid", pid.into()),
            ("time", time),
        ];
        counts.extend(facts.map(|(name, value)| (name.into(), value)));
        let mut stats: Map<String, Value> = counts
            .into_iter()
            .map(|(name, count)| (name, count.into()))
            .collect();
        stats.extend(gauges);
        stats.insert("defence".into(), defence);
        Ok(serde_json::to_string_pretty(&stats).map_err(|_| Errno::EINVAL)? + "\n")
    }

    fn clock(&mut self, id: u32) -> Result<u64> {
        self.recording.clock(&mut self.space.platform, id)
    }

    fn remove(&mut self, path: &[u8]) {
        _ = file::remove(&mut self.space.platform, path);
    }
}
