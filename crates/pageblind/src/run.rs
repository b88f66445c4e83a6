//! One run of a program.

use std::{
    env,
    ffi::{OsStr, OsString},
    fmt,
    fs::File,
    io::{self, Write},
    num::NonZeroU32,
    os::unix::ffi::OsStringExt,
    path::{self, Path, PathBuf},
    process::Command,
};

use abi::{
    launch::{Launch, Program},
    manifest::{Manifest, Private},
    plan::Plan,
    settings::{Preset, Settings},
};
use attest::manifest::resolve;
use container::Container;
use launcher::{Launcher, cache, guest};

use crate::{Platform, contained, marks, private};

const SIBLINGS: &str = "SMT is on or unknown in this VM, and a sibling hyperthread sees pages in \
    spite of the defence; `pageblind verify --require-no-smt` tells whether it is off";

/// Where rewritten code is kept between runs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cache {
    /// In the user's cache folder, or nowhere if that cannot be used.
    #[default]
    User,
    /// In this folder. It is an error if that cannot be used.
    In(PathBuf),
    Off,
}

/// A program, and how to defend it.
#[derive(Clone, Debug)]
pub struct Run {
    arguments: Vec<OsString>,
    environment: Vec<(OsString, OsString)>,
    settings: Settings,
    platform: Platform,
    cache: Cache,
    stats: Option<PathBuf>,
    stats_every: Option<NonZeroU32>,
    quiet: bool,
    insecure_seed: Option<u64>,
    insecure_no_sensor: bool,
    cores: Option<NonZeroU32>,
    manifest: Option<Manifest>,
    plan: Option<Plan>,
    show_refusals: bool,
    trial: Option<PathBuf>,
    private: Vec<PathBuf>,
    sealed: Vec<PathBuf>,
    sealing_key: Option<Key>,
    marks: Option<PathBuf>,
    accept_rollback: bool,
}

#[derive(Clone, Copy)]
struct Key([u8; 32]);

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Key(..)")
    }
}

impl Run {
    /// A name without a slash is looked up in the `PATH` of the program's environment, which
    /// starts as this process's.
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        Self {
            arguments: vec![program.as_ref().into()],
            environment: env::vars_os().collect(),
            settings: Settings::default(),
            platform: Platform::default(),
            cache: Cache::default(),
            stats: None,
            stats_every: None,
            quiet: false,
            insecure_seed: None,
            insecure_no_sensor: false,
            cores: None,
            manifest: None,
            plan: None,
            show_refusals: false,
            trial: None,
            private: Vec::new(),
            sealed: Vec::new(),
            sealing_key: None,
            marks: None,
            accept_rollback: false,
        }
    }

    /// The run that a manifest's file describes. The manifest's defence, plan and private folders
    /// overrule any set here, and arguments and variables count only as far as it allows them.
    pub fn from_manifest(file: impl AsRef<Path>) -> io::Result<Self> {
        let manifest = attest::manifest::load(file).map_err(io::Error::other)?;
        Ok(Self {
            arguments: manifest.arguments.iter().map(OsString::from).collect(),
            manifest: Some(manifest),
            ..Self::new("")
        })
    }

    /// Applies the plan that `pageblind harden` has written to `file`.
    pub fn harden(&mut self, file: impl AsRef<Path>) -> io::Result<&mut Self> {
        let plan = attest::manifest::plan::load(file).map_err(io::Error::other)?;
        Ok(self.plan(Some(plan)))
    }

    #[doc(hidden)]
    pub fn plan(&mut self, plan: Option<Plan>) -> &mut Self {
        self.plan = plan;
        self
    }

    /// Names on stderr each path that the manifest hides from the program.
    pub fn show_refusals(&mut self, show: bool) -> &mut Self {
        self.show_refusals = show;
        self
    }

    /// Has the run append what it uses to `file`, for `pageblind init`.
    #[doc(hidden)]
    pub fn trial(&mut self, file: impl AsRef<Path>) -> &mut Self {
        self.trial = Some(file.as_ref().into());
        self
    }

    /// Keeps all that is under `folder` in defended memory, until the run ends.
    pub fn private(&mut self, folder: impl AsRef<Path>) -> &mut Self {
        self.private.push(folder.as_ref().into());
        self
    }

    /// The same, and has the host store it in `folder` under [`Self::sealing_key`].
    pub fn sealed(&mut self, folder: impl AsRef<Path>) -> &mut Self {
        self.sealed.push(folder.as_ref().into());
        self
    }

    /// The key must be random. The marks by which a rollback shows are kept in the user's state
    /// folder.
    pub fn sealing_key(&mut self, key: [u8; 32]) -> &mut Self {
        self.sealing_key = Some(Key(key));
        self
    }

    /// Takes that key from a file, and keeps the marks beside it.
    pub fn key_file(&mut self, file: impl AsRef<Path>) -> io::Result<&mut Self> {
        let key = attest::sealing_key::load(&file).map_err(io::Error::other)?;
        self.marks = marks::beside(file.as_ref());
        Ok(self.sealing_key(key))
    }

    /// Takes the sealed folders as they are, even if they are older than their marks, or gone.
    pub fn accept_rollback(&mut self, accept: bool) -> &mut Self {
        self.accept_rollback = accept;
        self
    }

    pub fn arg(&mut self, argument: impl AsRef<OsStr>) -> &mut Self {
        self.args([argument])
    }

    pub fn args(&mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> &mut Self {
        self.arguments.extend(
            arguments
                .into_iter()
                .map(|argument| argument.as_ref().into()),
        );
        self
    }

    pub fn env(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> &mut Self {
        self.environment.retain(|(own, _)| own != name.as_ref());
        self.environment
            .push((name.as_ref().into(), value.as_ref().into()));
        self
    }

    pub fn env_clear(&mut self) -> &mut Self {
        self.environment.clear();
        self
    }

    pub fn settings(&mut self, settings: Settings) -> &mut Self {
        self.settings = settings;
        self
    }

    pub fn platform(&mut self, platform: Platform) -> &mut Self {
        self.platform = platform;
        self
    }

    pub fn cache(&mut self, cache: Cache) -> &mut Self {
        self.cache = cache;
        self
    }

    /// Has the run's counts written to this file when it ends: as Prometheus text if its name
    /// ends in `.prom`, and else as JSON.
    pub fn stats(&mut self, file: impl AsRef<Path>) -> &mut Self {
        self.stats = Some(file.as_ref().into());
        self
    }

    /// Keeps the file of [`Self::stats`] current, and one beside it for each child process.
    /// Whoever reads them learns a little of what the program does.
    pub fn stats_every(&mut self, seconds: NonZeroU32) -> &mut Self {
        self.stats_every = Some(seconds);
        self
    }

    /// Leaves out progress, hints and alarm reports. Errors still show.
    pub fn quiet(&mut self, quiet: bool) -> &mut Self {
        self.quiet = quiet;
        self
    }

    /// Fixes all randomness, the program's `getrandom` included. That voids the defence.
    pub fn insecure_seed(&mut self, seed: u64) -> &mut Self {
        self.insecure_seed = Some(seed);
        self
    }

    /// Runs without the time-stamp sensor, as on a machine where it does not work. A host that
    /// interrupts then sees all.
    pub fn insecure_no_sensor(&mut self, without: bool) -> &mut Self {
        self.insecure_no_sensor = without;
        self
    }

    /// Runs each process's threads on at most so many cores, and shows it no more CPUs.
    pub fn cores(&mut self, most: NonZeroU32) -> &mut Self {
        self.cores = Some(most);
        self
    }

    /// Replaces this process with the run. Returns only if that fails.
    pub fn exec(&self) -> io::Error {
        let launcher = self.launch(None).and_then(|launch| self.launcher(&launch));
        launcher.map_or_else(|error| error, |launcher| launcher.exec())
    }

    /// The same in a container. This process must have one thread.
    #[doc(hidden)]
    pub fn exec_in(&self, mut container: Container) -> io::Error {
        let launcher = self.launch(Some(&container)).and_then(|mut launch| {
            contained::lend_files(&mut launch, &mut container);
            if let Some(manifest) = &self.manifest {
                container.start_in(&manifest.directory);
            }
            container.enter()?;
            self.launcher(&launch)
        });
        launcher.map_or_else(|error| error, |launcher| launcher.exec())
    }

    /// The run as a child process. Set its stdio and working directory on the result; arguments
    /// and environment set there have no effect.
    pub fn command(&self) -> io::Result<Command> {
        Ok(self.launcher(&self.launch(None)?)?.into_command())
    }

    fn what_to_run(&self, container: Option<&Container>) -> io::Result<Launch> {
        if let Some(manifest) = &self.manifest {
            contained::check(manifest, container)?;
            return Ok(Launch::of_manifest(manifest.clone()));
        }
        let program = Program::Named(self.arguments[0].clone().into_vec());
        let base = PathBuf::from(container.map(|own| own.absolute(".")).unwrap_or_default());
        let resolve =
            |names: &[PathBuf]| resolve(&Vec::from_iter(names.iter().map(|own| base.join(own))));
        Ok(Launch {
            private: Private {
                memory: resolve(&self.private)?,
                sealed: resolve(&self.sealed)?,
            },
            plan: self.plan.clone(),
            ..Launch::new(program, self.settings.clone())
        })
    }

    /// With the host's names for the runtime's own files.
    fn launch(&self, container: Option<&Container>) -> io::Result<Launch> {
        defence::validate(&self.settings)
            .map_err(|why| io::Error::new(io::ErrorKind::InvalidInput, why))?;
        let cache_dir = match &self.cache {
            Cache::User => cache::default_root().and_then(|root| cache::prepare(&root).ok()),
            Cache::In(root) => Some(
                cache::prepare(root)
                    .map_err(|error| about("cannot keep a cache in", root, error))?,
            ),
            Cache::Off => None,
        };
        let stats_file = self.stats.as_deref().map(|file| {
            let is_special = file.symlink_metadata().is_ok_and(|file| !file.is_file());
            if is_special && self.stats_every.is_some() {
                let error = io::Error::other("it is not a regular file");
                return Err(about("cannot keep replacing", file, error));
            }
            // Better to fail now than after a long run.
            let checked = File::options()
                .append(true)
                .create(true)
                .open(file)
                .and_then(|_| path::absolute(file));
            checked.map_err(|error| about("cannot write", file, error))
        });
        let bytes = |path: PathBuf| path.into_os_string().into_vec();
        let mut launch = Launch {
            cache_dir: cache_dir.map(bytes),
            stats_file: stats_file.transpose()?.map(bytes),
            stats_every: self.stats_every,
            quiet: self.quiet,
            insecure_seed: self.insecure_seed,
            insecure_no_sensor: self.insecure_no_sensor,
            cores: self.cores,
            show_refusals: self.show_refusals,
            trial: self
                .trial
                .as_ref()
                .map(path::absolute)
                .transpose()?
                .map(bytes),
            sealing_key: self.sealing_key.map(|key| key.0),
            accepts_rollback: self.accept_rollback,
            ..self.what_to_run(container)?
        };
        let sealed = &launch.private.sealed;
        let places = sealed
            .iter()
            .map(|own| contained::sealed_folder(own, container));
        let places = places.collect::<io::Result<Vec<_>>>()?;
        private::check(&launch.private, &places, launch.sealing_key.is_some())?;
        if let Some(key) = &launch.sealing_key {
            for (folder, place) in sealed.iter().zip(&places) {
                let file = marks::file(key, folder, place, self.marks.as_deref())?;
                launch.marks.push(bytes(file));
            }
        }
        if meets_siblings(&launch.settings) && !self.quiet {
            _ = writeln!(io::stderr(), "pageblind: {SIBLINGS}");
        }
        Ok(launch)
    }

    fn launcher(&self, launch: &Launch) -> io::Result<Launcher> {
        let environment = self
            .environment
            .iter()
            .map(|(name, value)| [name, value].map(OsString::as_os_str).join("=".as_ref()));
        let (arguments, environment) = (self.arguments.clone(), environment.collect());
        match &self.platform {
            Platform::Process => Launcher::new(launch, arguments, environment),
            Platform::Kernel(vm) => {
                Launcher::in_vm(vm.for_launcher(), launch, arguments, environment)
            }
        }
    }
}

/// No guest can be sure that SMT is off: its host need not show it the siblings.
fn meets_siblings(settings: &Settings) -> bool {
    matches!(settings.preset, Preset::Blur | Preset::Full) && guest::kind().is_confidential()
}

fn about(what: &str, path: &Path, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{what} {path:?}: {error}"))
}
