//! What a manifest allows, or what a trial run notes in order to write one.

mod pinned;

use alloc::{collections::BTreeSet, format, vec::Vec};

use abi::{
    launch::Launch,
    manifest::{Manifest, Private, Use},
    path,
};
use linux_raw_sys::general::{O_APPEND, O_WRONLY};
pub use pinned::Pinned;
use platform::Platform;

use crate::{
    error::{Error, Result, describe, recover},
    own::file,
};

pub struct Rules {
    mode: Mode,
    private: Private,
}

enum Mode {
    /// There are only private folders.
    Free,
    Trial {
        file: Vec<u8>,
        noted: spin::Mutex<BTreeSet<Use>>,
    },
    Manifest(alloc::boxed::Box<Manifest>),
}

impl Rules {
    /// `None` if names and descriptors need no watching.
    pub fn of(launch: &Launch) -> Option<Self> {
        let mode = match (&launch.manifest, &launch.trial) {
            (Some(manifest), _) => Mode::Manifest(manifest.clone().into()),
            (None, Some(file)) => Mode::Trial {
                file: file.clone(),
                noted: spin::Mutex::default(),
            },
            (None, None) => launch.private.folders().next().map(|_| Mode::Free)?,
        };
        let private = launch.private.clone();
        Some(Self { mode, private })
    }

    pub fn manifest(&self) -> Option<&Manifest> {
        match &self.mode {
            Mode::Manifest(manifest) => Some(manifest),
            _ => None,
        }
    }

    /// Whether to refuse what no manifest can allow. A trial does, so that it runs alike.
    pub fn confine(&self) -> bool {
        !matches!(self.mode, Mode::Free)
    }

    pub fn is_private(&self, path: &[u8]) -> bool {
        path::covers(&self.private.memory, path) || path::covers(&self.private.sealed, path)
    }

    pub fn pins(&self, path: &[u8]) -> bool {
        let listed = self.manifest().zip(str::from_utf8(path).ok());
        listed.is_some_and(|(manifest, path)| manifest.files.contains_key(path))
    }

    /// Whether `path` may be opened as a folder, to list it.
    pub fn lists(&self, path: &[u8]) -> bool {
        let listed = self.manifest().zip(str::from_utf8(path).ok());
        listed.is_some_and(|(manifest, path)| manifest.host.list.contains(path))
    }

    /// A trial allows everything, and notes it.
    pub fn allow(&self, platform: &mut impl Platform, wanted: Use) -> Result<bool> {
        match &self.mode {
            Mode::Free => Ok(true),
            Mode::Manifest(manifest) => Ok(self.allowed_by(manifest, &wanted)),
            Mode::Trial { file, noted } => {
                if !noted.lock().contains(&wanted) {
                    append(platform, file, &wanted)?;
                    noted.lock().insert(wanted);
                }
                Ok(true)
            }
        }
    }

    fn allowed_by(&self, manifest: &Manifest, wanted: &Use) -> bool {
        let host = &manifest.host;
        let readable = |path| path::covers(&host.read, path) || path::covers(&host.write, path);
        let is_scratch = |path| path::covers(&host.scratch, path);
        match wanted {
            // Each tenant writes its own manifest, so none may lead to the others' files.
            Use::Write(path) | Use::Read(path)
                if path::names(path).any(|name| name == Private::TENANTS.as_bytes()) =>
            {
                false
            }
            Use::Write(path) => {
                (path::covers(&host.write, path) || is_scratch(path)) && !self.pins(path)
            }
            Use::Read(path) => readable(path) || self.pins(path),
            // Programs look at each folder on the way to a file.
            Use::Look(path) => {
                readable(path)
                    || is_scratch(path)
                    || str::from_utf8(path).is_ok_and(|path| manifest.leads_to(path))
            }
            Use::Listen(port) => host.listen.contains(port),
            Use::Connect(port) => host.connect.contains(port),
            Use::GeneratedCode => manifest.insecure.generated_code,
            // Only a trial asks these.
            Use::Program(_) | Use::Code(..) | Use::Rewritten(..) => false,
        }
    }
}

fn append(platform: &mut impl Platform, file: &[u8], used: &Use) -> Result<()> {
    let mut line = serde_json::to_vec(used).unwrap_or_default();
    line.push(b'\n');
    let written = file::with(platform, file, O_WRONLY | O_APPEND, 0, |platform, fd| {
        file::write_all(platform, fd, &line)
    });
    recover(written)?.map_err(|errno| {
        let why = format!("cannot note what the trial run uses: {}", describe(errno));
        Error::failed(why)
    })
}
