//! What the runtime is started with, and what a manifest makes of that.

use alloc::{format, string::String, vec::Vec};

use abi::launch::{Launch, Program};

use crate::error::{Error, Result};

/// What the platform was started with.
pub struct Boot {
    pub launch: Launch,
    pub arguments: Vec<Vec<u8>>,
    pub environment: Vec<Vec<u8>>,
    pub auxv: Vec<[u64; 2]>,
}

impl Boot {
    /// Whoever starts the runtime is not believed where a manifest speaks.
    pub(crate) fn follow_manifest(&mut self) -> Result<()> {
        let launch = &mut self.launch;
        if let (Some(manifest), Program::Named(name)) = (&launch.manifest, &mut launch.program) {
            let insecure = &manifest.insecure;
            if launch.insecure_seed.is_some() || launch.record.is_some() {
                return Err(Error::failed(
                    "a manifest allows no fixed seed and no recording",
                ));
            }
            if launch.insecure_no_sensor {
                return Err(Error::failed("a manifest allows no run without the sensor"));
            }
            if launch.stats_file.is_some() && !insecure.stats {
                return Err(Error::failed(
                    "the manifest allows no stats; see `stats` in [insecure]",
                ));
            }
            let more = self
                .arguments
                .get(manifest.arguments.len()..)
                .unwrap_or_default();
            if !more.is_empty() && !insecure.host_arguments {
                let why =
                    "the manifest allows no more arguments; see `host_arguments` in [insecure]";
                return Err(Error::failed(why));
            }
            let own = manifest.arguments.iter().map(|word| word.as_bytes().into());
            self.arguments = own.chain(more.iter().cloned()).collect();

            let sets =
                |entry: &[u8], name: &String| entry.starts_with(format!("{name}=").as_bytes());
            let mut given = core::mem::take(&mut self.environment);
            given.retain(|entry| {
                insecure
                    .host_environment
                    .iter()
                    .any(|name| sets(entry, name))
            });
            for (name, value) in &manifest.environment {
                if !given.iter().any(|entry| sets(entry, name)) {
                    self.environment.push(format!("{name}={value}").into());
                }
            }
            self.environment.extend(given);

            *name = manifest.program.clone().into();
            launch.settings = manifest.settings.clone();
            launch.plan = manifest.plan.clone();
            launch.private = manifest.private.clone();
            (launch.access_map, launch.trial) = (false, None);
        }
        launch.private.validate().map_err(Error::failed)
    }
}
