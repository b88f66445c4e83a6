//! The rewritten code of a pinned file. The cache is believed only as far as the manifest pins it.

use alloc::{boxed::Box, format};

use abi::manifest::Digest;
use platform::{Bytes, Platform};
use rewrite::{Image, Options, Team, rewrite_in_team};

use super::{Cache, Counts};
use crate::{error::Result, own::Console, rules::Pinned};

/// The image of the segment at `offset`, if the file has one there.
pub fn obtain<P: Platform>(
    platform: &mut P,
    console: &Console,
    counts: &mut Counts,
    cache: Option<&Cache>,
    options: Options,
    (file, offset): (&Pinned, u64),
    most_cores: usize,
) -> Result<Option<Bytes>> {
    let key = Cache::key(&file.copy.bytes, offset, options);
    let digest = |image: &[u8]| Digest(Cache::digest(key, image).into());
    let cache = cache.filter(|_| file.may_be_cached());
    if let Some(cache) = cache
        && let Some(entry) = cache.copy(platform, key)?
        // A stale pin may be for a format that would be left to translation on demand.
        && Image::parse(entry.as_ref()).is_ok()
        && file.accepts(platform, digest(entry.as_ref()))?
    {
        counts.modules_cached += 1;
        return Ok(Some(Box::new(entry)));
    }
    let team: Team = &|job| P::in_team(most_cores, job);
    let Ok(image) = rewrite_in_team(team, &file.copy.bytes, offset, options, &mut |_, _| ()) else {
        return Ok(None);
    };
    counts.modules_rewritten += 1;
    if file.accepts(platform, digest(&image))? {
        let source = (&file.copy.bytes[..], offset);
        cache.map_or(Ok(()), |cache| {
            cache.store(platform, console, key, source, &image)
        })?;
    } else if file.may_be_cached() {
        let hint = format!(
            "the manifest pins the code of {} as another defence or version rewrites it, \
             so each start rewrites it again; `pageblind init` gives new pins",
            file.name()
        );
        console.hint(platform, &hint);
    }
    Ok(Some(Box::new(image)))
}
