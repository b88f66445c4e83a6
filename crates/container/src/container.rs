//! An unpacked container, and how its program is to start.

use std::{
    collections::BTreeMap,
    env,
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    panic,
    path::{Path, PathBuf},
    sync::Barrier,
    thread,
};

use abi::manifest::Digest;
use tempfile::Builder;

use crate::{
    error::About,
    mounts,
    namespaces::{self, Rights},
    source::Reference,
    store::{ROOT, Store, Unpacked, Unpacking},
    tree,
    volume::{Volume, tidy},
};

/// Where pageblind finds its own files in a container.
pub const OWN: &str = "/dev/pageblind";
const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// As a main thread's.
const STACK: usize = 8 << 20;

pub struct Container {
    unpacked: Unpacked,
    /// The outer ones first.
    volumes: Vec<Volume>,
    directory: String,
    pub environment: BTreeMap<String, String>,
}

impl Container {
    /// Unpacks it under `cache`, if need be.
    pub fn open(reference: &Reference, cache: &Path, unpacking: Unpacking) -> io::Result<Self> {
        let store = Store::open(cache).about(format_args!("cannot keep images in {cache:?}"))?;
        let unpacked = store.get(reference, unpacking);
        let unpacked = unpacked.about(format_args!("the image {:?}", reference.path))?;
        let (start, user) = (&unpacked.facts.start, &unpacked.facts.user);
        let own = start
            .env
            .iter()
            .flatten()
            .filter_map(|own| own.split_once('='));
        let all = [("PATH", PATH), ("HOME", &user.home)]
            .into_iter()
            .chain(own);
        Ok(Self {
            environment: all
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
            directory: tidy("/", start.working_dir.as_deref().unwrap_or_default()),
            volumes: Vec::new(),
            unpacked,
        })
    }

    /// The digest of its configuration, which holds those of its layers.
    pub fn id(&self) -> Digest {
        self.unpacked.facts.id
    }

    /// As Docker has it: `given` follows the entry point, in the place of the container's own
    /// arguments. Another entry point drops those too.
    pub fn command<T: From<String>>(&self, entry_point: Option<&str>, given: Vec<T>) -> Vec<T> {
        let start = &self.unpacked.facts.start;
        let (mut first, own) = match entry_point {
            Some(program) => (vec![program.into()], None),
            None => (
                start.entrypoint.clone().unwrap_or_default(),
                start.cmd.clone(),
            ),
        };
        if first == [""] {
            first.clear();
        }
        let own = own.filter(|_| given.is_empty()).into_iter().flatten();
        first
            .into_iter()
            .chain(own)
            .map(T::from)
            .chain(given)
            .collect()
    }

    /// A path from the working directory, in the form that a manifest has.
    pub fn absolute(&self, name: &str) -> String {
        tidy(&self.directory, name)
    }

    pub fn start_in(&mut self, directory: &str) {
        self.directory = self.absolute(directory);
    }

    pub fn mount(&mut self, volume: Volume) {
        let place = (self.volumes).partition_point(|own| own.inside <= volume.inside);
        self.volumes.insert(place, volume);
    }

    /// Mounts a file or folder of pageblind's as `name` in [`OWN`], and gives that path.
    pub fn lend(&mut self, host: &Path, name: impl AsRef<Path>, is_writable: bool) -> PathBuf {
        let inside = Path::new(OWN).join(name);
        self.mount(Volume {
            host: host.into(),
            inside: inside.clone(),
            is_writable,
        });
        inside
    }

    /// Where the host keeps what is written at a path, if it does. No link may lead out of it.
    pub fn kept_at(&self, path: &Path) -> Option<PathBuf> {
        let (volume, kept) = self.volume_of(path)?;
        let mut way = kept.ancestors().take_while(|own| *own != volume.host);
        (volume.is_writable && !way.any(Path::is_symlink)).then_some(kept)
    }

    /// Where the host has the file that each start finds at a path.
    pub fn original(&self, path: &Path) -> io::Result<PathBuf> {
        match self.volume_of(path) {
            Some((_, file)) => Ok(file),
            None => tree::resolve(&self.unpacked.folder.join(ROOT), path),
        }
    }

    /// The folders that the container expects to outlast it, and that have no volume in or above.
    pub fn missing_volumes(&self) -> impl Iterator<Item = String> {
        let expected = self.unpacked.facts.start.volumes.iter().flatten();
        expected.map(|(name, _)| tidy("/", name)).filter(|name| {
            let meets = |own: &Path| own.starts_with(name) || Path::new(name).starts_with(own);
            !self.volumes.iter().any(|own| meets(&own.inside))
        })
    }

    /// Moves this process in, for good. It must have one thread.
    pub fn enter(&self) -> io::Result<()> {
        self.move_in(Rights::take(&self.unpacked.facts.user)?)
    }

    /// Does `work` on a thread inside, with all the threads and processes that it starts. This one
    /// keeps the host's files. The process must have one thread, can do this once, and is left with
    /// the container's user and environment.
    pub fn visit<T: Send>(&mut self, work: impl FnOnce() -> T + Send) -> io::Result<T> {
        // An audit's temporary files can be too large for memory.
        let scratch = Builder::new()
            .permissions(Permissions::from_mode(0o711))
            .tempdir();
        let scratch = scratch.about("cannot make a temporary folder")?;
        let inside = self.lend(scratch.path(), "tmp", true);
        _ = tempfile::env::override_temp_dir(&inside);
        namespaces::replace_environment(self.environment.iter())?;
        let rights = Rights::take(&self.unpacked.facts.user)?;
        let is_ready = &Barrier::new(2);
        thread::scope(|scope| {
            let visitor = thread::Builder::new().stack_size(STACK);
            let visitor = visitor.spawn_scoped(scope, || {
                is_ready.wait();
                self.move_in(rights).map(|()| work())
            })?;
            let given_up = rights.give_up();
            is_ready.wait();
            let outcome = visitor
                .join()
                .unwrap_or_else(|own| panic::resume_unwind(own));
            given_up.and(outcome)
        })
    }

    fn move_in(&self, rights: Rights) -> io::Result<()> {
        namespaces::own_mounts()?;
        mounts::enter(&self.unpacked.folder, &self.volumes)?;
        let directory = &self.directory;
        let start = || env::set_current_dir(directory);
        let started = start().or_else(|error| match error.kind() {
            io::ErrorKind::NotFound => fs::create_dir_all(directory).and_then(|()| start()),
            _ => Err(error),
        });
        started.about(format_args!("cannot start in {directory:?}"))?;
        rights.give_up()
    }

    fn volume_of(&self, path: &Path) -> Option<(&Volume, PathBuf)> {
        let mut volumes = self.volumes.iter().rev();
        volumes.find_map(|own| Some((own, own.on_host(path)?)))
    }
}
