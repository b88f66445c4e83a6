//! The options that put a program in a container.

use std::{
    env,
    ffi::OsString,
    io,
    path::{Path, PathBuf},
};

use clap::Args;
use container::{Container, Reference, Unpacking, Volume};
use launcher::cache;

use crate::loader::{LOADER, SYSTEM_LOADER};

pub const HEADING: &str = "Container";
pub const NO_KERNEL: &str = "--image needs --platform process";
const CACHE: &str = "cache";

#[derive(Args)]
pub struct ContainerOptions {
    /// Use the files, entry point and environment of an OCI layout or a `docker save` archive
    #[arg(long, help_heading = HEADING, value_name = "PATH[:NAME]")]
    pub image: Option<OsString>,
    /// Show the program this file or folder of the host's, at PATH; may be repeated
    #[arg(short, long, help_heading = HEADING, value_name = "HOST[:PATH][:ro]")]
    #[arg(requires = "image", value_parser = Volume::find)]
    volume: Vec<Volume>,
    /// Start PROGRAM in the place of the image's entry point
    #[arg(long, help_heading = HEADING, value_name = "PROGRAM", requires = "image")]
    entrypoint: Option<String>,
    /// Start in DIR, and not where the image says
    #[arg(short, long, help_heading = HEADING, value_name = "DIR", requires = "image")]
    workdir: Option<String>,
}

impl ContainerOptions {
    /// `cache` is the root of the cache, unless that is the user's.
    pub fn open(
        &self,
        cache: Option<&Path>,
        unpacking: Unpacking,
    ) -> io::Result<Option<Container>> {
        let Some(text) = &self.image else {
            // clap requires nothing that another option conflicts with.
            let is_plain =
                self.volume.is_empty() && self.entrypoint.is_none() && self.workdir.is_none();
            let why = "--volume, --entrypoint and --workdir need --image";
            return is_plain
                .then_some(None)
                .ok_or_else(|| io::Error::other(why));
        };
        let mut container = Container::open(&Reference::find(text)?, &root(cache)?, unpacking)?;
        (self.volume.iter()).for_each(|volume| container.mount(volume.clone()));
        (self.workdir.iter()).for_each(|directory| container.start_in(directory));
        Ok(Some(container))
    }

    /// What starts, if `given` are the words on the command line.
    pub fn command<T: From<String>>(
        &self,
        container: &Container,
        given: Vec<T>,
    ) -> io::Result<Vec<T>> {
        Some(container.command(self.entrypoint.as_deref(), given))
            .filter(|command| !command.is_empty())
            .ok_or_else(|| io::Error::other("the image names no program; give one after --"))
    }
}

/// What `--env` asks for: `NAME=VALUE`, or `NAME` for this process's value.
pub fn variables(entries: &[String]) -> io::Result<Vec<(String, String)>> {
    let variable = |entry: &String| match entry.split_once('=') {
        Some(("", _)) => Err(io::Error::other(format!("--env {entry}: it has no name"))),
        Some((name, value)) => Ok((name.into(), value.into())),
        None => match env::var(entry) {
            Ok(value) => Ok((entry.clone(), value)),
            Err(why) => Err(io::Error::other(format!("--env {entry}: {why}"))),
        },
    };
    entries.iter().map(variable).collect()
}

/// Does `work` in the container if there is one, and gives it the root of the cache as it is
/// seen from there.
pub fn within<T: Send>(
    container: Option<&mut Container>,
    cache: Option<PathBuf>,
    work: impl FnOnce(Option<PathBuf>) -> T + Send,
) -> io::Result<T> {
    let Some(container) = container else {
        return Ok(work(cache));
    };
    let root = root(cache.as_deref())?;
    let folder = cache::prepare(&root)
        .map_err(|why| io::Error::other(format!("cannot keep a cache in {root:?}: {why}")))?;
    let name = Path::new(CACHE).join(folder.file_name().unwrap_or_default());
    container.lend(&folder, name, true);
    if Path::new(SYSTEM_LOADER).exists() {
        container.lend(SYSTEM_LOADER.as_ref(), LOADER, false);
    }
    container.visit(|| work(Some(Path::new(container::OWN).join(CACHE))))
}

fn root(cache: Option<&Path>) -> io::Result<PathBuf> {
    let why = "there is no HOME to unpack the image in; set $XDG_CACHE_HOME";
    (cache.map(PathBuf::from).or_else(cache::default_root)).ok_or_else(|| io::Error::other(why))
}
