//! Reports that real chips signed. They are not part of this repository.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use serde_json::Value;

pub struct Sample {
    pub name: String,
    pub folder: PathBuf,
    pub expected: Value,
}

impl Sample {
    pub fn leaf(&self) -> PathBuf {
        self.folder
            .join(self.expected["leaf"]["file"].as_str().unwrap())
    }
}

fn root() -> PathBuf {
    let beside = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data/snp");
    env::var_os("PAGEBLIND_SNP_DATA").map_or(beside, PathBuf::from)
}

/// A file of the folders `azure` and `tdx`, which lie beside SEV-SNP's.
pub fn beside(name: &str) -> Vec<u8> {
    fs::read(root().join("..").join(name)).expect(name)
}

/// Every folder with an `expected.json`.
pub fn all() -> Vec<Sample> {
    let root = root();
    let entries = fs::read_dir(&root).expect("the real reports are there");
    let mut samples: Vec<_> = entries
        .filter_map(|entry| {
            let entry = entry.unwrap();
            let expected = fs::read(entry.path().join("expected.json")).ok()?;
            Some(Sample {
                name: entry.file_name().into_string().unwrap(),
                folder: entry.path(),
                expected: serde_json::from_slice(&expected).unwrap(),
            })
        })
        .collect();
    assert!(!samples.is_empty(), "no reports in {}", root.display());
    samples.sort_by(|a, b| a.name.cmp(&b.name));
    samples
}

pub fn named(name: &str) -> Sample {
    all()
        .into_iter()
        .find(|sample| sample.name == name)
        .unwrap()
}
