//! Which files get a pin, and their hashes.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{self, Read},
    path::Path,
};

use abi::path;
use sha2::{Digest as _, Sha256};

use super::{Digest, Invalid, Manifest, Pin, Use};

/// What the owner says of files, and of folders with all that they hold.
#[derive(Default)]
pub struct Choice {
    /// The host may supply these.
    pub inputs: BTreeSet<String>,
    /// Exceptions to the inputs.
    pub pinned: BTreeSet<String>,
}

impl Choice {
    /// The longest name that holds `path` decides.
    pub(super) fn is_input(&self, path: &str) -> bool {
        let mut names = path::ancestors(path.as_bytes());
        let named = names.find(|name| self.pinned.contains(*name) || self.inputs.contains(*name));
        named.is_some_and(|name| !self.pinned.contains(name))
    }
}

/// Whether it is a regular file, and not one that Linux makes up at each read.
pub(super) fn is_stored(name: &str) -> bool {
    let is_made_up = |path: &Path| {
        let folders = ["/proc", "/sys", "/dev/fd", "/dev/stdin"];
        folders.iter().any(|folder| path.starts_with(folder))
    };
    !is_made_up(name.as_ref())
        && fs::canonicalize(name).is_ok_and(|real| real.is_file() && !is_made_up(&real))
}

pub(super) fn hash(path: impl AsRef<Path>) -> io::Result<Digest> {
    let path = path.as_ref();
    // Opening a pipe would wait for its writer.
    let status = fs::metadata(path)?;
    if !status.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    if status.len() > Pin::LARGEST_FILE {
        let why = "a pinned file can be at most 1 GiB; name it with --input";
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, why));
    }
    let (mut file, mut hasher, mut chunk) = (File::open(path)?, Sha256::new(), [0; 1 << 16]);
    loop {
        match file.read(&mut chunk)? {
            0 => return Ok(Digest(hasher.finalize().into())),
            count => hasher.update(&chunk[..count]),
        }
    }
}

/// Whether it belongs to Python's cache, which Python runs in place of the source.
pub(super) fn is_bytecode(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or_default();
    let is_tagged = name.contains(".cpython-") && name.contains(".pyc");
    is_tagged || path.split('/').any(|name| name == "__pycache__")
}

/// The module that a file in `__pycache__` was compiled from.
pub(super) fn source_of(bytecode: &str) -> Option<String> {
    let (folder, name) = bytecode.rsplit_once("/__pycache__/")?;
    Some(format!("{folder}/{}.py", name.split_once('.')?.0))
}

pub(super) fn pin(manifest: &mut Manifest, path: String, sha256: Digest) -> Result<(), Invalid> {
    let new = Pin {
        sha256,
        ..Pin::default()
    };
    if manifest.files.entry(path.clone()).or_insert(new).sha256 != sha256 {
        return Err(Invalid::new(format!(
            "{path:?} changed while it was being pinned"
        )));
    }
    Ok(())
}

/// Each file gets the checksums of the rewritten code that was made from its contents.
pub(super) fn pin_rewritten(manifest: &mut Manifest, uses: &BTreeSet<Use>) {
    let mut checksums: BTreeMap<Digest, Vec<Digest>> = BTreeMap::new();
    for used in uses {
        if let Use::Rewritten(file, checksum) = used {
            checksums.entry(*file).or_default().push(*checksum);
        }
    }
    for pin in manifest.files.values_mut() {
        (pin.rewritten).extend(checksums.get(&pin.sha256).into_iter().flatten());
    }
}

pub(super) fn text(path: &[u8]) -> Result<String, Invalid> {
    String::from_utf8(path.into()).map_err(|_| {
        let path = path.escape_ascii();
        Invalid::new(format_args!(
            "a manifest cannot hold the path \"{path}\", which is not UTF-8"
        ))
    })
}
