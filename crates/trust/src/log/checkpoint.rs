//! The monitor's signature on a stretch of a log.

use alloc::vec::Vec;

use ed25519_dalek::{Signer, SigningKey};
use serde::{Deserialize, Serialize};

use crate::signature;

/// A checkpoint's line begins with this and the format's version.
pub(super) const PREFIX: &[u8] = br#"{"checkpoint":"#;
const VERSION: u32 = 1;
const LABEL: &[u8] = b"pageblind log checkpoint 1\0";

/// What comes after a checkpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Extent {
    /// More of the same fetch.
    More,
    /// Nothing that was there when the fetch began. The enclave had not ended.
    Current,
    /// Nothing, ever.
    Ended,
    /// Nothing that was kept. The enclave may have done more.
    Cut,
}

/// Records `first` up to `next` take the chain from `previous` to `hash`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    #[serde(with = "hex")]
    pub owner: [u8; 32],
    pub enclave: u64,
    pub first: u64,
    pub next: u64,
    #[serde(with = "hex")]
    pub previous: [u8; 32],
    #[serde(with = "hex")]
    pub hash: [u8; 32],
    pub extent: Extent,
}

#[derive(Serialize, Deserialize)]
struct Line {
    checkpoint: u32,
    #[serde(flatten)]
    signed: Checkpoint,
    #[serde(with = "hex")]
    signature: [u8; 64],
}

impl Checkpoint {
    fn message(&self) -> Vec<u8> {
        let numbers = [self.enclave, self.first, self.next, self.extent as u64];
        let numbers = numbers.map(u64::to_le_bytes);
        let hashes = [self.owner, self.previous, self.hash];
        [LABEL, hashes.as_flattened(), numbers.as_flattened()].concat()
    }

    pub(super) fn write_signed(self, key: &SigningKey, lines: &mut Vec<u8>) {
        let line = Line {
            checkpoint: VERSION,
            signed: self,
            signature: key.sign(&self.message()).to_bytes(),
        };
        lines.extend(serde_json::to_vec(&line).unwrap_or_default());
        lines.push(b'\n');
    }

    /// The checkpoint in a line, and which of `keys` signed it. `None` unless the line is spelled
    /// exactly as the monitor spells it.
    pub(super) fn read(text: &[u8], keys: &[[u8; 32]]) -> Option<(Self, Option<usize>)> {
        let line: Line = serde_json::from_slice(text).ok()?;
        let is_exact = line.checkpoint == VERSION && serde_json::to_vec(&line).ok()? == text;
        let message = line.signed.message();
        let signer =
            (keys.iter()).position(|key| signature::is_valid(key, &message, &line.signature));
        is_exact.then_some((line.signed, signer))
    }
}
