//! `pageblind prepare`.

use std::{
    env,
    error::Error,
    ffi::OsStr,
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::{Output, Stdio},
};

use clap::Args;
use container::Unpacking;
use pageblind::{Cache, Preset, Run, Settings};

use crate::{
    container_options::{ContainerOptions, within},
    defence_options::preset,
    loader::{inspect, mapping_option, stand_in},
    stats_file::{Stats, StatsFile},
};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Linux's limits on `#!` lines.
const LONGEST_LINE: u64 = 256;
const MOST_SCRIPTS: usize = 4;

const MOST_CHECKS: usize = 4;

/// Fills the cache with programs' rewritten code, without running them
#[derive(Args)]
#[command(after_help = "\
The cache serves both platforms. Name the libraries that a program loads with dlopen, and the
programs that it starts, as well.

Example:
  pageblind prepare --cache-dir /var/cache/pageblind --shared sqlite3")]
pub struct Options {
    /// blur has code of its own; the other defences share theirs
    #[arg(long, visible_alias = "defense", value_parser = preset(), default_value = "full")]
    defence: Preset,
    /// The cache to fill [default: $XDG_CACHE_HOME/pageblind or ~/.cache/pageblind]
    #[arg(long, value_name = "DIR")]
    cache_dir: Option<PathBuf>,
    /// Let every user read DIR; they use it if root prepared it
    #[arg(long, requires = "cache_dir", conflicts_with = "image")]
    shared: bool,
    #[command(flatten)]
    container: ContainerOptions,
    /// Programs, #! scripts or shared libraries; a name without a slash is looked up in PATH
    #[arg(
        value_name = "PROGRAM",
        required_unless_present = "image",
        help_heading = "Arguments"
    )]
    files: Vec<PathBuf>,
}

impl Options {
    pub fn execute(mut self) -> Result<()> {
        let root = self
            .cache_dir
            .clone()
            .or_else(launcher::cache::default_root);
        let root = root.ok_or("there is no HOME to keep a cache in; give --cache-dir")?;
        if self.shared {
            // Or else the folders on the way would be private too.
            fs::create_dir_all(&root).map_err(|why| format!("cannot make {root:?}: {why}"))?;
        }
        let mut container = self.container.open(Some(&root), Unpacking::Once)?;
        if let Some(container) = container.as_ref().filter(|_| self.files.is_empty()) {
            self.files = self.container.command(container, Vec::new())?;
            self.files.truncate(1);
        }
        within(container.as_mut(), Some(root.clone()), |root| {
            self.fill_all(&root.unwrap_or_default())
                .map_err(|why| why.to_string())
        })??;
        if self.shared {
            launcher::cache::share(&root).map_err(|why| format!("cannot share {root:?}: {why}"))?;
        }
        Ok(())
    }

    fn fill_all(&self, root: &Path) -> Result<()> {
        for name in &self.files {
            let (mut rewritten, mut cached) = (0, 0);
            let about = |why| format!("cannot prepare {name:?}: {why}");
            for file in binaries(name, MOST_SCRIPTS).map_err(about)? {
                let stats = self.fill(root, &file).map_err(about)?;
                rewritten += stats.modules_rewritten;
                cached += stats.modules_cached;
            }
            let name = name.display();
            writeln!(
                io::stdout(),
                "{name}: {rewritten} rewritten, {cached} already cached"
            )?;
        }
        Ok(())
    }

    fn fill(&self, root: &Path, file: &Path) -> Result<Stats> {
        let (loader, is_dynamic) = inspect(file)?;
        let loader = loader.unwrap_or_else(|| stand_in(is_dynamic));
        let words = [mapping_option(is_dynamic).as_ref(), file];
        let load = || -> Result<Stats> {
            let (mut settings, stats) = (Settings::default(), StatsFile::new()?);
            settings.preset = self.defence;
            let mut run = Run::new(&loader);
            run.args(words).settings(settings).quiet(true);
            run.cache(Cache::In(root.into())).stats(stats.path());
            let Output { status, stderr, .. } = run.command()?.stdin(Stdio::null()).output()?;
            if !status.success() && (is_dynamic || status.code() != Some(1)) {
                let complaint = String::from_utf8_lossy(&stderr);
                let complaint = complaint.lines().next().map(String::from);
                return Err(complaint.unwrap_or(status.to_string()).into());
            }
            Ok(stats.read()?)
        };
        let stats = load()?;
        // A run puts up with a cache that it cannot write, so look again. Another run may be
        // replacing the same entry just then.
        for _ in 0..MOST_CHECKS {
            if stats.modules_rewritten == 0 || load()?.modules_rewritten == 0 {
                return Ok(stats);
            }
        }
        Err(format!("{root:?} did not keep the code; is it full or read-only?").into())
    }
}

/// The ELF files that start when `name` does.
fn binaries(name: &Path, scripts_left: usize) -> Result<Vec<PathBuf>> {
    let path = find(name)?;
    let mut start = Vec::new();
    (File::open(&path)?.take(LONGEST_LINE)).read_to_end(&mut start)?;
    let Some(script) = start.strip_prefix(b"#!") else {
        return Ok(vec![path]);
    };
    let scripts_left = (scripts_left.checked_sub(1)).ok_or("too many scripts name one another")?;
    let line = script
        .split(|&byte| byte == b'\n')
        .next()
        .unwrap_or_default();
    let words = line
        .split(u8::is_ascii_whitespace)
        .filter(|word| !word.is_empty());
    let mut words = words.map(|word| Path::new(OsStr::from_bytes(word)));
    let interpreter = words.next().ok_or("its #! line is empty")?;
    let is_program = |word: &&Path| {
        let bytes = word.as_os_str().as_bytes();
        !bytes.starts_with(b"-") && !bytes.contains(&b'=')
    };
    let started_by_env = words
        .find(is_program)
        .filter(|_| interpreter.ends_with("env"));
    let mut all = Vec::new();
    for next in [interpreter].into_iter().chain(started_by_env) {
        all.extend(binaries(next, scripts_left).map_err(|why| format!("{next:?}: {why}"))?);
    }
    Ok(all)
}

/// Its real path, from which the loader takes `$ORIGIN`.
fn find(name: &Path) -> Result<PathBuf> {
    let path = if name.as_os_str().as_bytes().contains(&b'/') {
        name.into()
    } else {
        let folders = env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
        let mut paths = env::split_paths(&folders).map(|folder| folder.join(name));
        (paths.find(|path| path.is_file())).ok_or("it is not in PATH")?
    };
    match fs::metadata(&path)?.is_file() {
        true => Ok(path.canonicalize()?),
        false => Err("it is not a regular file".into()),
    }
}
