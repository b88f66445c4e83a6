//! Files whose contents a manifest pins. Each is copied in whole, the copy is hashed, and only the
//! copy is used from then on.

use alloc::{format, string::String, sync::Arc, vec::Vec};

use abi::{
    calls::Errno,
    manifest::{Digest, Pin, Use},
    status,
};
use platform::Platform;
use sha2::{Digest as _, Sha256};
use space::FileCopy;

use super::Rules;
use crate::{
    error::{Error, Result, ensure},
    own::file,
};

#[derive(Clone)]
pub struct Pinned {
    /// Its name is the path that is pinned.
    pub copy: Arc<FileCopy>,
    pub sha256: Digest,
    rules: Arc<Rules>,
}

impl Pinned {
    /// Ends the run unless `fd` has what the manifest pins for `path`. A trial pins what it finds.
    pub fn load(
        rules: &Arc<Rules>,
        platform: &mut impl Platform,
        path: &[u8],
        fd: i32,
    ) -> Result<Self> {
        let status = file::status(platform, fd)?;
        ensure(status.size <= Pin::LARGEST_FILE, Errno::EFBIG)?;
        let mut bytes = Vec::new();
        let room = bytes.try_reserve_exact(status.size as usize);
        room.map_err(|_| Errno::ENOMEM)?;
        bytes.resize(status.size as usize, 0);
        let length = file::read_at(platform, fd, 0, &mut bytes)?;
        bytes.truncate(length);

        let sha256 = Digest(Sha256::digest(&bytes).into());
        let copy = Arc::new(FileCopy {
            id: status.id,
            name: path.into(),
            is_whole: true,
            bytes,
        });
        let rules = rules.clone();
        let found = Self {
            copy,
            sha256,
            rules,
        };
        match found.pin() {
            Some(pin) if pin.sha256 != sha256 => Err(found.changed(pin)),
            Some(_) => Ok(found),
            None => {
                let noted = found
                    .rules
                    .allow(platform, Use::Code(path.into(), sha256))?;
                ensure(noted, Errno::EACCES).map(|()| found)
            }
        }
    }

    /// Whether rewritten code with this checksum may stand for the file's.
    pub fn accepts(&self, platform: &mut impl Platform, checksum: Digest) -> Result<bool> {
        match self.pin() {
            Some(pin) => Ok(pin.rewritten.contains(&checksum)),
            None => (self.rules).allow(platform, Use::Rewritten(self.sha256, checksum)),
        }
    }

    /// Whether any entry of the cache could be accepted.
    pub fn may_be_cached(&self) -> bool {
        self.pin().is_none_or(|pin| !pin.rewritten.is_empty())
    }

    pub fn name(&self) -> String {
        format!("{:?}", String::from_utf8_lossy(&self.copy.name))
    }

    fn pin(&self) -> Option<&Pin> {
        let path = str::from_utf8(&self.copy.name).ok()?;
        self.rules.manifest()?.files.get(path)
    }

    fn changed(&self, pin: &Pin) -> Error {
        let why = format!(
            "stopped: {} has changed: the manifest pins SHA-256 {}, and it has {}; \
             `pageblind init --update` renews pins, and with --input unpins data",
            self.name(),
            pin.sha256,
            self.sha256
        );
        Error::stop(status::CANNOT_RUN, why)
    }
}
