//! Copies of a plan's objects in ORAMs. A sweep serves whatever they cannot.
//!
//! When one is made, used and dropped follows from how often its object is read and when that is
//! changed, and never from the part that is read.

use alloc::{collections::BTreeMap, vec};
use core::ops::Range;

use abi::layout::PAGE_SIZE;
use oblivious::Mirror;
use platform::Platform;
use rand_chacha::ChaCha20Rng;

use crate::{
    error::{Result, recover},
    memory::Space,
    own,
    random::Random,
};

const PAGE: usize = PAGE_SIZE as usize;
/// So many sweeps take about as long as a new copy. Each loss of a copy doubles the wait.
const FIRST_WAIT: u64 = 2048;

#[derive(Default)]
struct Object {
    copy: Option<(Mirror, ChaCha20Rng)>,
    /// Sweeps that are to come before the next copy, and how many there were to be at first.
    wait: u64,
    last_wait: u64,
}

#[derive(Default)]
pub struct Mirrors {
    objects: BTreeMap<[u64; 2], Object>,
    pub reads: u64,
}

impl Mirrors {
    /// Writes the page of `address` and the next to `window`, unless `range` must be swept.
    /// Oblivious to `address`.
    pub fn fetch<P: Platform>(
        &mut self,
        space: &mut Space<P>,
        random: &mut Random,
        range: &Range<u64>,
        (address, window): (u64, u64),
    ) -> Result<bool> {
        let object = self.objects.entry([range.start, range.end]).or_default();
        if object.wait > 0 {
            object.wait -= 1;
            return Ok(false);
        }
        if object.copy.is_none() {
            object.copy = copy(space, random, range)?;
        }
        let (first, mut pages) = (
            address.wrapping_sub(range.start) / PAGE_SIZE,
            vec![[0; PAGE]; 2],
        );
        if let Some((mirror, rng)) = &mut object.copy
            && space.is_frozen(range)?
            && mirror.read(rng, first, &mut pages).is_some()
        {
            self.reads += 1;
            return Ok(recover(space.write(window, pages.as_flattened()))?.is_ok());
        }
        let wait = FIRST_WAIT.max(object.last_wait.saturating_mul(2));
        (object.copy, object.wait, object.last_wait) = (None, wait, wait);
        space.thaw(range).map(|_| false)
    }

    /// Drops the copies of what was in `range`.
    pub fn forget<P: Platform>(&mut self, space: &mut Space<P>, range: &Range<u64>) -> Result<()> {
        let meets =
            |&[start, end]: &[u64; 2], _: &mut Object| start < range.end && range.start < end;
        for ([start, end], _) in self.objects.extract_if(.., meets) {
            space.thaw(&(start..end))?;
        }
        Ok(())
    }

    /// In a forked child, whose first read of a page would take the same path as its parent's.
    pub fn forget_all(&mut self) {
        self.objects.clear();
    }
}

fn copy<P: Platform>(
    space: &mut Space<P>,
    random: &mut Random,
    range: &Range<u64>,
) -> Result<Option<(Mirror, ChaCha20Rng)>> {
    let needed = (range.end - range.start).saturating_mul(Mirror::MOST_FRAMES);
    let free = own::memory_figure(&mut space.platform, "MemAvailable");
    let mirror = Mirror::new().filter(|_| free.is_none_or(|free| needed < free / 2));
    let Some(mut mirror) = mirror else {
        return Ok(None);
    };
    if !space.freeze(range)? {
        return Ok(None);
    }
    let (mut rng, mut page) = (random.stream(&mut space.platform), [0; PAGE]);
    for address in range.clone().step_by(PAGE) {
        if recover(space.read(address, &mut page))?.is_err()
            || mirror.push(&mut rng, &page).is_none()
        {
            return Ok(None);
        }
    }
    Ok(Some((mirror, rng)))
}
