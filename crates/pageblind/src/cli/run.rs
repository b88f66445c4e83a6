//! `pageblind run`.

use std::{
    ffi::OsString,
    io::{self, Write},
    mem,
    num::NonZeroU32,
    path::PathBuf,
};

use clap::Args;
use container::{Container, Unpacking};
use pageblind::{Cache, Platform, Preset, Run};

use crate::{
    container_options::{self, ContainerOptions, NO_KERNEL},
    defence_options::{DefenceOptions, preset},
    platform_options::PlatformOptions,
    private_options::PrivateOptions,
};

/// Runs a program under a defence
#[derive(Args)]
#[command(after_help = "\
Examples:
  pageblind run -- sqlite3 test.db < script.sql
  pageblind run --image redis.tar -v ./data:/data")]
pub struct Options {
    /// none: the shield and ticks alone; pin: no demand paging; blur: recent pages are hidden;
    /// shuffle: pages keep moving; full: a hot tier is hidden, pages move, exits have a budget
    #[arg(long, visible_alias = "defense", value_parser = preset(), default_value = "full")]
    defence: Preset,
    /// Run what FILE says, and let it do only that; see `pageblind init`
    #[arg(long, value_name = "FILE")]
    #[arg(conflicts_with_all = ["defence", "DefenceOptions", "harden", "insecure_seed", "private", "sealed"])]
    #[arg(conflicts_with_all = ["entrypoint", "workdir"])]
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
    #[arg(long, conflicts_with_all = ["cache_dir", "image"])]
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
    container: ContainerOptions,
    /// Add a variable to the image's, or copy it from this environment; may be repeated
    #[arg(short, long, help_heading = container_options::HEADING, value_name = "NAME[=VALUE]")]
    #[arg(requires = "image")]
    env: Vec<String>,
    #[command(flatten)]
    platform: PlatformOptions,
    #[command(flatten)]
    files: PrivateOptions,
    #[command(flatten)]
    tuning: DefenceOptions,
    /// The program and its arguments; with a manifest, further arguments if it allows them
    #[arg(
        value_name = "PROGRAM",
        required_unless_present_any = ["manifest", "image"],
        trailing_var_arg = true,
        help_heading = "Arguments"
    )]
    command: Vec<OsString>,
}

impl Options {
    /// Returns only if the run cannot start.
    pub fn exec(self) -> io::Error {
        match self.prepare() {
            Ok((run, Some(container))) => run.exec_in(container),
            Ok((run, None)) => run.exec(),
            Err(error) => error,
        }
    }

    fn prepare(mut self) -> io::Result<(Run, Option<Container>)> {
        let platform = self.platform.platform()?;
        if self.container.image.is_some() && platform != Platform::Process {
            return Err(io::Error::other(NO_KERNEL));
        }
        let variables = container_options::variables(&self.env)?;
        let pinned = self.manifest.as_ref().map(Run::from_manifest).transpose()?;
        let container = (self.container).open(self.cache_dir.as_deref(), Unpacking::Once)?;
        let mut run = match pinned {
            Some(run) => run,
            None => self.unpinned(container.as_ref())?,
        };
        for (name, value) in variables {
            run.env(name, value);
        }
        let missing = container.iter().flat_map(Container::missing_volumes);
        for folder in missing.filter(|_| !self.quiet) {
            let hint = "is lost when the run ends; --volume keeps it";
            _ = writeln!(
                io::stderr(),
                "pageblind: what is written to {folder:?} {hint}"
            );
        }
        let cache = if self.no_cache {
            Cache::Off
        } else {
            self.cache_dir.map_or(Cache::User, Cache::In)
        };
        run.args(self.command)
            .platform(platform)
            .cache(cache)
            .quiet(self.quiet)
            .insecure_no_sensor(self.insecure_no_sensor)
            .show_refusals(self.show_refusals);
        self.files.apply(&mut run)?;
        if let Some(file) = self.harden {
            run.harden(file)?;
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
        Ok((run, container))
    }

    /// A run without a manifest. It takes the program from `command`, and leaves its arguments.
    fn unpinned(&mut self, container: Option<&Container>) -> io::Result<Run> {
        if let Some(container) = container {
            self.command = self
                .container
                .command(container, mem::take(&mut self.command))?;
        }
        let mut run = Run::new(self.command.remove(0));
        run.settings(self.tuning.settings(self.defence));
        if let Some(container) = container {
            run.env_clear();
            for (name, value) in &container.environment {
                run.env(name, value);
            }
        }
        Ok(run)
    }
}
