//! Makes evidence.

use std::{
    path::Path,
    sync::{Mutex, PoisonError},
};

use trust::evidence::{Claims, DevelopmentKey, Evidence};

use super::tsm::Entry;
use crate::{input::Unusable, random::random};

pub struct Attester(Source);

enum Source {
    Hardware(Mutex<Entry>),
    Development(Box<DevelopmentKey>),
}

impl Attester {
    /// Where Linux mounts configfs-tsm.
    pub const TSM: &str = "/sys/kernel/config/tsm/report";

    /// Fails outside an SEV-SNP or TDX guest: it never falls back to a development key.
    pub fn hardware() -> Result<Self, Unusable> {
        Self::hardware_at(Self::TSM.as_ref())
    }

    /// `directory` is configfs-tsm's `report`, or an entry that root has made in it.
    pub fn hardware_at(directory: &Path) -> Result<Self, Unusable> {
        let name = format!("pageblind-{}", hex::encode(random::<8>()?));
        Ok(Self(Source::Hardware(
            Entry::open(directory, &name)?.into(),
        )))
    }

    /// Signs with a fresh key, which proves nothing.
    pub fn development() -> Result<Self, Unusable> {
        let key = DevelopmentKey::from_seed(&random()?);
        Ok(Self(Source::Development(key.into())))
    }

    pub fn evidence(&self, claims: &Claims) -> Result<Evidence, Unusable> {
        match &self.0 {
            Source::Hardware(entry) => {
                let entry = entry.lock().unwrap_or_else(PoisonError::into_inner);
                entry.evidence(&claims.report_data())
            }
            Source::Development(key) => Ok(key.sign(claims)),
        }
    }
}
