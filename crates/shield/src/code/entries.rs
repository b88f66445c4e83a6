//! Changes to the lookup table, made a page at a time: each patch costs a change of mapping.

use alloc::{collections::BTreeMap, vec, vec::Vec};

use abi::{layout::page_floor, trace::Tag};
use platform::Platform;
use zerocopy::IntoBytes;

use crate::{error::Result, memory::Space};

/// Entries by their address in the table.
pub type Entries = BTreeMap<u64, u32>;

/// What the table will hold at `slot` once `pending` is written.
pub fn read<P: Platform>(space: &mut Space<P>, pending: &Entries, slot: u64) -> Result<u32> {
    (pending.get(&slot)).map_or_else(|| space.get(slot), |&pad| Ok(pad))
}

/// Writes `entries`, and tells `replaced` what each place held before.
pub fn write<P: Platform>(
    space: &mut Space<P>,
    entries: &Entries,
    mut replaced: impl FnMut(u64, u32),
) -> Result<()> {
    let entries = Vec::from_iter(entries.iter().map(|(&slot, &pad)| (slot, pad)));
    for page in entries.chunk_by(|a, b| page_floor(a.0) == page_floor(b.0)) {
        let index = |slot: u64| (slot - page[0].0) as usize / 4;
        let mut span = vec![0_u32; index(page[page.len() - 1].0) + 1];
        space.read(page[0].0, span.as_mut_bytes())?;
        for &(slot, pad) in page {
            replaced(slot, core::mem::replace(&mut span[index(slot)], pad));
        }
        let (start, bytes) = (page[0].0, span.as_bytes());
        space.record(Tag::Patch, &[start, start + bytes.len() as u64]);
        space.patch(start, bytes)?;
    }
    Ok(())
}
