//! `pageblind run`.

use std::{ffi::OsString, io, num::NonZeroU32, path::PathBuf};

use clap::Args;
use pageblind::{Cache, Preset, Run};

use crate::{
    defence_options::{DefenceOptions, preset},
    platform_options::PlatformOptions,
    private_options::PrivateOptions,
};

/// Runs a program under a defence
#[derive(Args)]
#[command(after_help = "Example:\n  pageblind run -- sqlite3 test.db < script.sql")]
pub struct Options {
    /// none: the shield and ticks alone; pin: no demand paging; blur: recent pages are hidden;
    /// shuffle: pages keep moving; full: a hot tier is hidden, pages move, exits have a budget
    #[arg(long, visible_alias = "defense", value_parser = preset(), default_value = "full")]
    defence: Preset,
    /// Run what FILE says, and let it do only that; see `pageblind init`
    #[arg(long, value_name = "FILE")]
    #[arg(conflicts_with_all = ["defence", "DefenceOptions", "harden", "insecure_seed", "private", "sealed"])]
    manifest: Option<PathBuf>,
    /// Close the leaks that PLAN names; see `pageblind harden`
    #[arg(long, value_name = "PLAN")]
    harden: Option<PathBuf>,
    /// Name each path that the manifest hides from the program
    #[arg(long, requires = "manifest", conflicts_with = "quiet")]
    show_refusals: bool,
    /// Write the run's counts to FILE: as Prometheus text if it ends in .prom, else as JSON
    #[arg(long, value_name = "FILE")]
    stats: Option<PathBuf>,
    /// Keep FILE current, and one beside it for each child; their reader learns a little
    #[arg(long, value_name = "SECONDS", requires = "stats")]
    stats_every: Option<NonZeroU32>,
    /// Print nothing but errors
    #[arg(short, long)]
    quiet: bool,
    /// Keep rewritten code in DIR [default: $XDG_CACHE_HOME/pageblind or ~/.cache/pageblind]
    #[arg(long, value_name = "DIR")]
    cache_dir: Option<PathBuf>,
    /// Rewrite all code afresh and keep none
    #[arg(long, conflicts_with = "cache_dir")]
    no_cache: bool,
    /// Fix all randomness, the program's getrandom included; this voids the defence
    #[arg(long, value_name = "N")]
    insecure_seed: Option<u64>,
    /// Run each process's threads on at most N cores [default: all that it may use]
    #[arg(long, value_name = "N")]
    cores: Option<NonZeroU32>,
    /// Run where the exit sensor does not work; a host that interrupts then sees all
    #[arg(long, conflicts_with = "manifest")]
    insecure_no_sensor: bool,
    #[command(flatten)]
    platform: PlatformOptions,
    #[command(flatten)]
    files: PrivateOptions,
    #[command(flatten)]
    tuning: DefenceOptions,
    /// The program and its arguments; with a manifest, further arguments if it allows them
    #[arg(
        value_name = "PROGRAM",
        required_unless_present = "manifest",
        trailing_var_arg = true,
        help_heading = "Arguments"
    )]
    command: Vec<OsString>,
}

impl Options {
    /// Returns only if the run cannot start.
    pub fn exec(mut self) -> io::Error {
        let cache = if self.no_cache {
            Cache::Off
        } else {
            self.cache_dir.map_or(Cache::User, Cache::In)
        };
        let platform = match self.platform.platform() {
            Ok(platform) => platform,
            Err(error) => return error,
        };
        let mut run = match self.manifest.map(Run::from_manifest) {
            Some(Ok(run)) => run,
            Some(Err(error)) => return error,
            None => {
                let mut run = Run::new(self.command.remove(0));
                run.settings(self.tuning.settings(self.defence));
                run
            }
        };
        run.args(self.command)
            .platform(platform)
            .cache(cache)
            .quiet(self.quiet)
            .insecure_no_sensor(self.insecure_no_sensor)
            .show_refusals(self.show_refusals);
        if let Err(error) = self.files.apply(&mut run) {
            return error;
        }
        if let Some(Err(error)) = self.harden.map(|file| run.harden(file)) {
            return error;
        }
        if let Some(file) = self.stats {
            run.stats(file);
        }
        if let Some(seconds) = self.stats_every {
            run.stats_every(seconds);
        }
        if let Some(most) = self.cores {
            run.cores(most);
        }
        if let Some(seed) = self.insecure_seed {
            run.insecure_seed(seed);
        }
        run.exec()
    }
}
