//! Unpacked containers in the cache.
//!
//! One is unpacked into a draft, and gets its id as its name only when it is checked and on the
//! disk. A shortcut spares a start the reading of the source, while none of its files has changed.

use std::{
    fs::{self, DirBuilder, File},
    io,
    os::unix::{
        ffi::OsStrExt,
        fs::{DirBuilderExt, MetadataExt},
    },
    path::{self, Path, PathBuf},
};

use abi::manifest::Digest;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::{
    catalogue::{self, Contents},
    config::Start,
    error::{About, invalid},
    layer::Layer,
    source::{Reference, Source, Stamp},
    stream::{self, MOST_BYTES},
    tree::Tree,
    user::User,
};

/// The number is the version of all that it holds.
const FOLDER: &str = "containers-1";
const DRAFT: &str = "draft-";
/// In a container's folder: its files, and an empty folder on which a run mounts its changes.
pub const ROOT: &str = "root";
pub const CHANGES: &str = "changes";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unpacking {
    /// The cache keeps the files, and is believed.
    Once,
    /// The files come from the layers now, and go with the container.
    Afresh,
}

#[derive(Serialize, Deserialize)]
pub struct Facts {
    pub id: Digest,
    pub start: Start,
    pub user: User,
}

pub struct Unpacked {
    pub facts: Facts,
    pub folder: PathBuf,
    _draft: Option<Draft>,
}

#[derive(Serialize, Deserialize)]
struct Shortcut {
    stamps: Vec<Stamp>,
    facts: Facts,
}

struct Draft {
    folder: TempDir,
    /// Tells it from one that a crash has left.
    _lock: File,
}

pub struct Store(PathBuf);

impl Store {
    pub fn open(cache: &Path) -> io::Result<Self> {
        let folder = path::absolute(cache)?.join(FOLDER);
        let status = fs::metadata(&folder).or_else(|_| {
            (DirBuilder::new().recursive(true).mode(0o700)).create(&folder)?;
            fs::metadata(&folder)
        })?;
        if status.uid() != rustix::process::geteuid().as_raw() || status.mode() & 0o077 != 0 {
            return invalid(format_args!("{FOLDER} must be this user's alone"));
        }
        Ok(Self(folder))
    }

    pub fn get(&self, reference: &Reference, unpacking: Unpacking) -> io::Result<Unpacked> {
        let is_kept = unpacking == Unpacking::Once;
        if is_kept && let Some(known) = self.follow_shortcut(reference) {
            return Ok(known);
        }
        let _turn = locked(&self.0)?;
        if is_kept && let Some(known) = self.follow_shortcut(reference) {
            return Ok(known);
        }
        self.remove_old_drafts()?;
        let mut source = Source::open(&reference.path, &self.0)?;
        let contents = catalogue::read(&mut source, reference.name.as_deref())?;
        let folder = self.0.join(contents.id.to_string());
        if !is_kept {
            let draft = self.unpack(&contents)?;
            let folder = draft.folder.path().to_owned();
            return Ok(Unpacked {
                facts: facts(contents, &folder)?,
                folder,
                _draft: Some(draft),
            });
        } else if is_there(&folder) {
            each(&contents.layers, |_| Ok(()))?;
        } else {
            let mut draft = self.unpack(&contents)?;
            rustix::fs::syncfs(File::open(&self.0)?)?;
            _ = fs::remove_dir_all(&folder);
            fs::rename(&draft.folder, &folder)?;
            draft.folder.disable_cleanup(true);
        }
        let shortcut = Shortcut {
            stamps: source.stamps,
            facts: facts(contents, &folder)?,
        };
        // Half of one is no JSON, and its reader then waits for its turn.
        _ = fs::write(self.shortcut(reference)?, serde_json::to_vec(&shortcut)?);
        Ok(self.kept(shortcut.facts))
    }

    fn kept(&self, facts: Facts) -> Unpacked {
        Unpacked {
            folder: self.0.join(facts.id.to_string()),
            facts,
            _draft: None,
        }
    }

    fn shortcut(&self, Reference { path, name }: &Reference) -> io::Result<PathBuf> {
        let (path, name) = (path::absolute(path)?, name.as_deref().unwrap_or_default());
        let both = [path.as_os_str().as_bytes(), name.as_bytes()].join(&0);
        Ok(self.0.join(format!("{}-shortcut", stream::digest(&both))))
    }

    fn follow_shortcut(&self, reference: &Reference) -> Option<Unpacked> {
        let text = fs::read(self.shortcut(reference).ok()?).ok()?;
        let Shortcut { stamps, facts } = serde_json::from_slice(&text).ok()?;
        let is_same = stamps.iter().all(|stamp| stamp.holds(&reference.path));
        Some(self.kept(facts)).filter(|kept| is_same && is_there(&kept.folder))
    }

    fn unpack(&self, contents: &Contents) -> io::Result<Draft> {
        let folder = tempfile::Builder::new().prefix(DRAFT).tempdir_in(&self.0)?;
        let (root, _lock) = (folder.path().join(ROOT), locked(folder.path())?);
        let mut tree = Tree::new(&root)?;
        each(&contents.layers, |layer| tree.apply(layer))?;
        tree.finish(contents.start.volumes.iter().flat_map(|own| own.keys()))?;
        fs::create_dir(folder.path().join(CHANGES))?;
        Ok(Draft { folder, _lock })
    }

    fn remove_old_drafts(&self) -> io::Result<()> {
        for entry in fs::read_dir(&self.0)?.flatten() {
            let is_unused = || File::open(entry.path()).is_ok_and(|own| own.try_lock().is_ok());
            if entry.file_name().as_bytes().starts_with(DRAFT.as_bytes()) && is_unused() {
                _ = fs::remove_dir_all(entry.path());
            }
        }
        Ok(())
    }
}

fn locked(folder: &Path) -> io::Result<File> {
    let file = File::open(folder)?;
    file.lock().map(|()| file)
}

fn is_there(folder: &Path) -> bool {
    [ROOT, CHANGES].iter().all(|own| folder.join(own).is_dir())
}

fn each(
    layers: &[Layer],
    mut take: impl FnMut(&mut dyn io::Read) -> io::Result<()>,
) -> io::Result<()> {
    let mut bytes_left = MOST_BYTES;
    (1..).zip(layers).try_for_each(|(number, layer)| {
        (layer.read(&mut bytes_left, &mut take)).about(format_args!("layer {number}"))
    })
}

fn facts(Contents { id, start, .. }: Contents, folder: &Path) -> io::Result<Facts> {
    let user = User::find(&folder.join(ROOT), start.user.as_deref().unwrap_or(""))?;
    Ok(Facts { id, start, user })
}
