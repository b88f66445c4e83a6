//! The file in which a run notes what it uses.

use std::{
    collections::BTreeSet,
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::Path,
    time::SystemTime,
};

use attest::manifest::{Use, trial};
use tempfile::{Builder, NamedTempFile, TempDir};

use super::Result;

pub struct Notes {
    file: NamedTempFile,
    _folder: TempDir,
    /// By the clock that dates files.
    pub made: SystemTime,
}

impl Notes {
    pub fn new() -> io::Result<Self> {
        // A program that changes its user can reach the file, and no other knows its name.
        let folder = Builder::new()
            .permissions(Permissions::from_mode(0o711))
            .tempdir()?;
        let file = Builder::new().rand_bytes(24).tempfile_in(&folder)?;
        fs::set_permissions(&file, Permissions::from_mode(0o622))?;
        Ok(Self {
            made: fs::metadata(&file)?.modified()?,
            file,
            _folder: folder,
        })
    }

    pub fn path(&self) -> &Path {
        self.file.path()
    }

    pub fn read(&self) -> Result<BTreeSet<Use>> {
        Ok(trial::uses(&fs::read(&self.file)?)?)
    }
}
