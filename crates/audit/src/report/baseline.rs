//! The leaks that a project knows of and accepts.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{ErrorKind, Read},
    path::Path,
};

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

const VERSION: u32 = 1;
const MOST_BYTES: u64 = 16 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Baseline {
    version: u32,
    /// By fingerprint. The descriptions are for people, and are not compared.
    known: BTreeMap<String, String>,
}

impl Baseline {
    pub(super) fn new(leaks: Vec<(String, String)>) -> Self {
        Self {
            version: VERSION,
            known: leaks.into_iter().collect(),
        }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let failed = |cause: String| Error::file("read the baseline", path, cause);
        let mut bytes = Vec::new();
        match File::open(path).and_then(|file| file.take(MOST_BYTES + 1).read_to_end(&mut bytes)) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Err(failed("no such file; --update-baseline makes it".into()))
            }
            Err(error) => Err(failed(error.to_string())),
            Ok(size) if size as u64 > MOST_BYTES => Err(failed("it exceeds 16 MiB".into())),
            Ok(_) => Self::parse(&bytes).map_err(failed),
        }
    }

    pub fn to_json(&self) -> String {
        super::pretty(self)
    }

    pub(super) fn holds(&self, fingerprint: &str) -> bool {
        self.known.contains_key(fingerprint)
    }

    pub(super) fn fingerprints(&self) -> impl Iterator<Item = &String> {
        self.known.keys()
    }

    fn parse(bytes: &[u8]) -> std::result::Result<Self, String> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let text = decode(bytes);
        let text = text.trim_start_matches('\u{feff}');
        let Versioned { version } = serde_json::from_str(text).map_err(|e| e.to_string())?;
        if version != VERSION {
            return Err(format!(
                "it has version {version}, and this pageblind reads {VERSION}"
            ));
        }
        serde_json::from_str(text).map_err(|error| error.to_string())
    }
}

/// UTF-8, or the UTF-16 that PowerShell writes.
fn decode(bytes: &[u8]) -> String {
    let unit = match bytes {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => return String::from_utf8_lossy(bytes).into(),
    };
    let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
    String::from_utf16_lossy(&units)
}
