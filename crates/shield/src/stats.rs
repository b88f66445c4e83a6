//! The counts behind `--stats`.

use alloc::{collections::BTreeMap, format, string::String};

use abi::{calls::Errno, launch::Program};
use linux_raw_sys::general::{O_CREAT, O_TRUNC, O_WRONLY};
use serde_json::{Map, Value};

use crate::{
    error::{Error, Result, describe},
    host::file,
    platform::Platform,
    state::Shield,
};

const FORMAT_VERSION: u64 = 1;

impl<P: Platform> Shield<P> {
    /// Every count of this process, those from before an `execve` included.
    pub fn counts(&self) -> BTreeMap<String, u64> {
        let code = self.code.counts;
        let own = [
            ("instructions", self.unreported.0),
            ("ticks", self.unreported.1),
            ("system_calls", self.system_calls),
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
        for (name, count) in defence.chain(own) {
            *counts.entry(name.into()).or_default() += count;
        }
        counts
    }

    pub fn write_stats(&mut self) {
        let Some(path) = self
            .launch
            .stats_file
            .clone()
            .filter(|_| self.task.is_first)
        else {
            return;
        };
        if let Err(Error::Errno(errno)) = self.try_write_stats(&path) {
            let message = format!(
                "cannot write {:?}: {}",
                String::from_utf8_lossy(&path),
                describe(errno)
            );
            self.console.error(&mut self.space.platform, &message);
        }
    }

    fn try_write_stats(&mut self, path: &[u8]) -> Result<()> {
        let mut stats: Map<String, Value> = self
            .counts()
            .into_iter()
            .map(|(name, count)| (name, count.into()))
            .collect();
        if let Ok(Value::Object(gauges)) = serde_json::to_value(self.space.defence.gauges()) {
            stats.extend(gauges);
        }
        stats.insert("version".into(), FORMAT_VERSION.into());
        stats.insert(
            "defence".into(),
            serde_json::to_value(self.launch.settings.preset).unwrap_or_default(),
        );
        let text = serde_json::to_string_pretty(&stats).map_err(|_| Errno::EINVAL)? + "\n";
        file::with(
            &mut self.space.platform,
            path,
            O_WRONLY | O_CREAT | O_TRUNC,
            0o666,
            |platform, fd| file::write_all(platform, fd, text.as_bytes()),
        )
    }
}
