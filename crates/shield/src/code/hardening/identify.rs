//! The hash by which a plan knows a file.

use abi::manifest::Digest;
use platform::Platform;
use sha2::{Digest as _, Sha256};

use crate::{
    code::{Cache, settled::settle},
    error::Result,
    own::{
        Console,
        file::{self, Status},
    },
};

/// A smaller file is hashed sooner than its hash is found in the cache.
const LARGE: u64 = 32 << 10;

/// The cache keeps it for as long as the file stays as it is.
pub fn identify(
    platform: &mut impl Platform,
    (cache, console): (Option<&Cache>, &Console),
    fd: i32,
) -> Result<Digest> {
    let status = file::status(platform, fd)?;
    let cache = cache.filter(|_| status.size >= LARGE);
    let Some((cache, name)) = cache.and_then(|own| Some((own, own.name_of_state(&status)?))) else {
        return hash(platform, fd, &status);
    };
    if let Some(Ok(kept)) = cache.recall(platform, name)?.map(TryInto::try_into) {
        return Ok(Digest(kept));
    }
    let is_settled = settle(platform, fd, &status)?;
    let digest = hash(platform, fd, &status)?;
    if is_settled {
        cache.keep(platform, console, name, &digest.0)?;
    }
    Ok(digest)
}

fn hash(platform: &mut impl Platform, fd: i32, status: &Status) -> Result<Digest> {
    let mut hasher = Sha256::new();
    file::read_in_chunks(platform, fd, 0..status.size, |chunk| hasher.update(chunk))?;
    Ok(Digest(hasher.finalize().into()))
}
