//! Marks: what the key's holder keeps of a sealed folder, to tell its latest state from older ones.

use alloc::vec::Vec;

use sha2::{Digest, Sha256};

use super::{Damage, Key, Position, frame::Cipher};
use crate::protocol;

const LABEL: &[u8] = b"pageblind mark 1\0";
/// Of a mark's file. It is less than a sector, so it is written whole.
pub const FILE_SIZE: usize = LABEL.len() + 256;

/// What the mark of the folder at this path goes by. It tells nothing of the key.
pub fn name(key: &Key, folder: &str) -> [u8; 32] {
    let hasher = Sha256::new().chain_update(LABEL).chain_update(key);
    hasher.chain_update(folder).finalize().into()
}

/// The least name of a run at this time, in nanoseconds from 1970.
pub fn run_at(time: u64) -> [u8; 16] {
    (u128::from(time) << 64).to_be_bytes()
}

pub fn run_after(run: [u8; 16]) -> [u8; 16] {
    u128::from_be_bytes(run).saturating_add(1).to_be_bytes()
}

/// Of two marks for one folder, the one to keep.
pub fn later(one: Position, other: Position) -> Position {
    core::cmp::max_by_key(one, other, |mark| (mark.run, *mark))
}

pub fn to_file(key: &Key, mark: &Position, entropy: [u8; 32]) -> Result<Vec<u8>, Damage> {
    let frame = Cipher::new(key, b"").seal(LABEL, &protocol::encode(mark), entropy);
    Ok([LABEL, &frame.ok_or(Damage::Mark)?].concat())
}

/// A file of zeros holds no mark yet.
pub fn from_file(key: &Key, bytes: &mut [u8]) -> Result<Position, Damage> {
    if bytes.iter().all(|&byte| byte == 0) {
        return Ok(Position::default());
    }
    let frame = bytes.get_mut(LABEL.len()..).ok_or(Damage::Mark)?;
    let (payload, _) = (Cipher::new(key, b"").open(LABEL, frame)).ok_or(Damage::Mark)?;
    postcard::from_bytes(payload).map_err(|_| Damage::Mark)
}
