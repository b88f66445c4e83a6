//! An OCI layout and a cache, in a folder of their own.

use std::{
    fs,
    path::{Path, PathBuf},
};

use pageblind_container::{Container, Reference, Unpacking};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::{EntryType, Header};
use tempfile::TempDir;

pub const TIME: u64 = 1_000_000_000;

/// With its name as it is given: the `tar` crate would refuse the hostile ones.
pub fn header(kind: EntryType, name: &str, target: &str, mode: u32, size: u64) -> Vec<u8> {
    if name.len().max(target.len()) > 100 {
        let name = entry(EntryType::GNULongName, "", 0, name.as_bytes());
        let target = entry(EntryType::GNULongLink, "", 0, target.as_bytes());
        return [name, target, header(kind, "", "", mode, size)].concat();
    }
    let mut header = Header::new_gnu();
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header.set_link_name_literal(target).unwrap();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size);
    header.set_mtime(TIME);
    header.set_cksum();
    header.as_bytes().into()
}

pub fn entry(kind: EntryType, name: &str, mode: u32, contents: &[u8]) -> Vec<u8> {
    let mut bytes = header(kind, name, "", mode, contents.len() as u64);
    bytes.extend(contents);
    bytes.resize(bytes.len().next_multiple_of(512), 0);
    bytes
}

pub fn file(name: &str, text: &str) -> Vec<u8> {
    entry(EntryType::Regular, name, 0o644, text.as_bytes())
}

pub fn folder(name: &str) -> Vec<u8> {
    entry(EntryType::Directory, name, 0o755, &[])
}

pub fn symlink(name: &str, target: &str) -> Vec<u8> {
    header(EntryType::Symlink, name, target, 0o777, 0)
}

pub fn link(name: &str, target: &str) -> Vec<u8> {
    header(EntryType::Link, name, target, 0o777, 0)
}

pub fn tar(entries: &[Vec<u8>]) -> Vec<u8> {
    [entries.concat(), vec![0; 1024]].concat()
}

pub fn sha256(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

pub fn config(layers: &[Vec<u8>], start: Value) -> Value {
    let digests = Vec::from_iter(layers.iter().map(|layer| sha256(layer)));
    json!({"os": "linux", "architecture": "amd64", "config": start, "rootfs": {"diff_ids": digests}})
}

pub struct Layout(TempDir);

impl Layout {
    pub fn empty() -> Self {
        let layout = Self(tempfile::tempdir().unwrap());
        fs::create_dir_all(layout.path("oci/blobs/sha256")).unwrap();
        layout
    }

    pub fn of(layers: &[Vec<u8>]) -> Self {
        Self::with(&config(layers, Value::Null), layers)
    }

    pub fn with(config: &Value, blobs: &[Vec<u8>]) -> Self {
        let layout = Self::empty();
        layout.list(&[layout.add(config, blobs)]);
        layout
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn blob_path(&self, digest: &str) -> PathBuf {
        self.path("oci/blobs").join(digest.replace(':', "/"))
    }

    /// Gives its descriptor.
    pub fn blob(&self, bytes: impl AsRef<[u8]>) -> Value {
        let (digest, size) = (sha256(bytes.as_ref()), bytes.as_ref().len());
        fs::write(self.blob_path(&digest), bytes).unwrap();
        json!({"digest": digest, "size": size})
    }

    /// Gives its manifest's descriptor.
    pub fn add(&self, config: &Value, blobs: &[Vec<u8>]) -> Value {
        let layers = Vec::from_iter(blobs.iter().map(|blob| self.blob(blob)));
        self.blob(json!({"config": self.blob(config.to_string()), "layers": layers}).to_string())
    }

    pub fn list(&self, manifests: &[Value]) {
        let index = json!({"manifests": manifests}).to_string();
        fs::write(self.path("oci/index.json"), index).unwrap();
    }

    pub fn open_as(&self, name: &str, unpacking: Unpacking) -> Result<Container, String> {
        Reference::find(self.path(name).as_os_str())
            .and_then(|reference| Container::open(&reference, &self.path("cache"), unpacking))
            .map_err(|error| error.to_string())
    }

    pub fn open(&self) -> Container {
        self.open_as("oci", Unpacking::Afresh).unwrap()
    }

    #[track_caller]
    pub fn assert_refused(&self, name: &str, words: &str) {
        let before = self.stored();
        let why = self
            .open_as(name, Unpacking::Once)
            .err()
            .unwrap_or_default();
        assert!(why.contains(words), "wanted {words:?} in {why:?}");
        assert!(!why.contains(char::is_control), "{why:?}");
        assert_eq!(self.stored(), before);
    }

    /// The folders in the cache.
    pub fn stored(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.path("cache/containers-1")).into_iter();
        let paths = entries.flatten().map(|entry| entry.unwrap().path());
        paths.filter(|path| path.is_dir()).collect()
    }
}

pub fn on_host(container: &Container, name: &str) -> PathBuf {
    container.original(Path::new(name)).unwrap()
}

pub fn read(container: &Container, name: &str) -> String {
    fs::read_to_string(on_host(container, name)).unwrap()
}

pub fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
    let mut names = Vec::from_iter(entries.map(|own| own.file_name().into_string().unwrap()));
    names.sort();
    names
}
