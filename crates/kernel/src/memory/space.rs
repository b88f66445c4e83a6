//! Whole address spaces, and who owns a frame.

use core::ops::Range;

use abi::{
    layout::PAGE_SIZE,
    vm::machine::{DIRECT, IMAGE},
};
use ring0::{global::Global, tlb};

use super::{
    frames::{self, Partition},
    sealed,
    tables::{self, DATA, FORKED, FRAME, OWNED, SEALED, Tree},
};
use crate::layout::{LOWER_HALF, PROCESS, REGION, STATICS, image};

/// For each frame, how many owners it has beyond the first.
static SHARERS: Global<Option<Tree>> = Global::new(None);

pub fn current() -> Tree {
    Tree(tlb::root())
}

/// With only what every address space has.
pub fn new() -> Option<Tree> {
    let space = Tree::new(Partition::Enclaves)?;
    let Some(image) = space.make_with(IMAGE, 3, |_| frames::take(Partition::Enclaves)) else {
        frames::give_back(space.0);
        return None;
    };
    image.set(current().find_at(IMAGE, 3)?.get());
    for index in [DIRECT, REGION].map(|address| tables::index(address, 4)) {
        tables::table(space.0)[index].set(tables::table(current().0)[index].get());
    }
    Some(space)
}

/// A copy of the boot's tables, which must be the present ones, with a region and statics of its own.
pub fn for_shift(frames: &mut impl Iterator<Item = u64>) -> Option<Tree> {
    let mut copy = |of: u64| {
        // SAFETY: the new frame is ours alone, and the old one is only read.
        let fill =
            |&frame: &u64| unsafe { frames::pointer(frame).copy_from(frames::pointer(of), 1) };
        frames.next().inspect(fill)
    };
    let own = Tree(copy(current().0)?);
    let pages = image::shifts_data().step_by(PAGE_SIZE as usize);
    let paths = pages.flat_map(|page| [4, 3, 2, 1].map(|level| (page, level)));
    for (address, level) in paths.chain([(REGION, 4)]) {
        let slot = own.find_at(address, level)?;
        let boots = current().find_at(address, level)?.get() & FRAME;
        if slot.get() & FRAME == boots {
            slot.set(slot.get() & !FRAME | copy(boots)?);
        }
    }
    Some(own)
}

/// No CPU may have it loaded.
pub fn destroy(space: Tree) {
    space.find_at(IMAGE, 3).inspect(|image| image.set(0));
    for range in [LOWER_HALF, PROCESS, STATICS] {
        space.clear(range, Partition::Enclaves, &mut release);
    }
    frames::give_back(space.0);
}

/// Gives `range` the pages that it lacks, as zeros for the kernel's use. On failure, some may be there.
pub fn back(space: Tree, range: Range<u64>) -> Option<()> {
    for page in range.step_by(PAGE_SIZE as usize) {
        let slot = space.make(page, Partition::Enclaves)?;
        if slot.get() == 0 {
            slot.set(frames::take(Partition::Enclaves)? | DATA);
        }
    }
    Some(())
}

/// Writes to pages that [`back`] gave.
pub fn write(space: Tree, address: u64, bytes: &[u8]) {
    for (frame, in_page, part) in pieces(space, address, bytes.len()) {
        // SAFETY: that address space owns the frame, and nothing uses this part yet.
        let page = unsafe { &mut (*frames::pointer(frame)).0 };
        page[in_page].copy_from_slice(&bytes[part]);
    }
}

/// Reads from the heap of another process.
pub fn read(space: Tree, address: u64, bytes: &mut [u8]) {
    for (frame, in_page, part) in pieces(space, address, bytes.len()) {
        // SAFETY: that address space owns the frame, and nothing writes it meanwhile.
        let page = unsafe { &(*frames::pointer(frame)).0 };
        bytes[part].copy_from_slice(&page[in_page]);
    }
}

/// The frames behind `length` bytes, each with where its part lies in it and in those bytes.
fn pieces(
    space: Tree,
    address: u64,
    length: usize,
) -> impl Iterator<Item = (u64, Range<usize>, Range<usize>)> {
    let mut done = 0;
    core::iter::from_fn(move || {
        let (start, at) = (done, (done < length).then_some(address + done as u64)?);
        let (entry, offset) = (space.entry(at), (at % PAGE_SIZE) as usize);
        assert!(entry & OWNED != 0, "the page is backed");
        done = length.min(start + PAGE_SIZE as usize - offset);
        Some((entry & FRAME, offset..offset + done - start, start..done))
    })
}

/// Counts one more owner of a frame. Every entry that owns it must then be [`FORKED`].
pub fn share(frame: u64) -> Option<()> {
    let mut sharers = SHARERS.get();
    if sharers.is_none() {
        *sharers = Tree::new(Partition::Kernel);
    }
    let count = sharers.as_ref()?.make(frame, Partition::Kernel)?;
    count.set(count.get() + 1);
    Some(())
}

pub fn is_shared(entry: u64) -> bool {
    entry & FORKED != 0
        && SHARERS
            .get()
            .is_some_and(|all| all.entry(entry & FRAME) != 0)
}

/// Lets go of whatever a page's entry held.
pub fn release(entry: u64) {
    if entry & SEALED != 0 {
        sealed::forget(entry);
    } else if is_shared(entry) {
        let count = SHARERS.get().and_then(|all| all.find(entry & FRAME));
        count.inspect(|count| count.set(count.get() - 1));
    } else if entry & OWNED != 0 {
        frames::give_back(entry & FRAME);
    }
}
