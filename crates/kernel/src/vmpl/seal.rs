//! Code integrity. The crate `integrity` decides, and this sets the RMP to match.

use core::ops::Range;

use abi::{
    layout::PAGE_SIZE,
    vm::{
        machine::{DIRECT, snp::LARGE_PAGE},
        vmpl::{ADMIT, CHECK, FORGET, PATCH, RELEASE, SEAL, WANTS_SEAL},
    },
};
use integrity::{Frames, Keys, Sealed, Span};
use ring0::{
    global::Global,
    guest,
    lower::{self, Page},
};
use snp::svsm::Refusal;

use super::{
    arena,
    callers::{self, Words},
    owners::{OWNERS, Owner, Owners},
};
use crate::{
    layout::{STATICS, image},
    memory::{
        frames::Partition,
        space,
        tables::{NO_EXECUTE, PRESENT, WRITABLE},
    },
};

/// For a check of the largest module, and for the tables of the kernel and of all others.
pub const MEMORY_BYTES: u64 = 2 * integrity::LARGEST_MODULE + (12 << 20);
/// The protocol's own statuses start here.
const FIRST_REFUSAL: u32 = 0x8000_2000;

static SEALED: Global<Option<Sealed>> = Global::new(None);

/// Gives the present tables what other crates need: their statics, and a heap.
///
/// # Safety
/// The memory must be validated, and nothing else may ever use it.
pub unsafe fn prepare(memory: Range<u64>) -> Option<()> {
    let (slot, statics) = (
        space::current().make(STATICS.start, Partition::Kernel)?,
        image::first_statics(),
    );
    slot.set(memory.start | PRESENT | WRITABLE | NO_EXECUTE);
    // SAFETY: the caller's promise.
    unsafe {
        ((DIRECT + memory.start) as *mut u8).copy_from(statics.as_ptr(), statics.len());
        arena::start(memory.start + PAGE_SIZE..memory.end);
    }
    Some(())
}

/// `None` if no Linux runs below.
pub fn has_code_integrity() -> Option<bool> {
    guest::has_linux().then(|| SEALED.get().is_some())
}

pub fn serve(number: u32, words: Words) -> Result<Words, Refusal> {
    let [first, second, third, _] = words;
    let tables = callers::tables().ok_or(Refusal::REQUEST)?;
    let (sealed, frames) = (&mut *SEALED.get(), &mut Linux(&mut OWNERS.get()));
    let is_wanted = sealed.is_none() && guest::handover().insecure_no_code_integrity == 0;
    let work = || match (number, &mut *sealed) {
        (WANTS_SEAL, _) if is_wanted => Some(Ok(())),
        (SEAL, _) if is_wanted => Some(
            (tables.read(frames, first))
                .and_then(|kernel| Sealed::new(frames, tables, kernel, launchs_keys()))
                .map(|new| *sealed = Some(new)),
        ),
        (CHECK, Some(sealed)) => {
            let (start, end) = (second, third);
            Some(sealed.check(frames, tables, first, Span { start, end }))
        }
        (FORGET, Some(sealed)) => {
            sealed.forget(first);
            Some(Ok(()))
        }
        (ADMIT, Some(sealed)) => Some(
            (tables.read(frames, first))
                .and_then(|placement| sealed.admit(frames, tables, &placement)),
        ),
        (PATCH, Some(sealed)) => {
            let bytes = &second.to_le_bytes()[..third.min(8) as usize];
            Some(sealed.patch(frames, first, bytes))
        }
        (RELEASE, Some(sealed)) => {
            let (start, end) = (first, second);
            Some(sealed.release(frames, Span { start, end }))
        }
        _ => None,
    };
    // SAFETY: nothing in it waits, and only it touches the contents of `SEALED`.
    let outcome = unsafe { arena::within(work) }.ok_or(Refusal::CALL)?;
    (outcome.map(|()| words)).map_err(|refusal| Refusal(FIRST_REFUSAL + refusal as u32))
}

fn launchs_keys() -> Keys {
    let mut keys = Keys::default();
    keys.add(guest::handover().module_key.bytes());
    keys
}

struct Linux<'a>(&'a mut Owners);

impl Linux<'_> {
    fn place(&self, address: u64, length: usize, owners: &[Owner]) -> Option<*mut u8> {
        let fits = address % PAGE_SIZE + length as u64 <= PAGE_SIZE;
        (fits && owners.contains(&self.0.of(address))).then(|| (DIRECT + address) as *mut u8)
    }

    /// Takes from ring 0 the right to execute whatever Linux may write.
    fn demote(&self, page: Page) {
        if page.parts().all(|part| self.0.of(part).is_writable_below()) {
            // SAFETY: Linux could write it before.
            unsafe { lower::grant(page) };
        } else if page.is_large {
            page.parts().for_each(|part| self.demote(Page::small(part)));
        }
    }
}

fn pages(frames: &[u64]) -> impl Iterator<Item = Page> {
    frames.iter().copied().map(Page::small)
}

impl Frames for Linux<'_> {
    fn read(&self, address: u64, bytes: &mut [u8]) -> Option<()> {
        let place = self.place(address, bytes.len(), &[Owner::Linux, Owner::Code])?;
        // SAFETY: Linux may be writing there, which only changes the bytes. Only the copy is used.
        unsafe { place.copy_to(bytes.as_mut_ptr(), bytes.len()) };
        core::hint::black_box(bytes);
        Some(())
    }

    fn write(&mut self, address: u64, bytes: &[u8]) {
        if let Some(place) = self.place(address, bytes.len(), &[Owner::Code]) {
            // SAFETY: Rust knows nothing there.
            unsafe { place.copy_from(bytes.as_ptr(), bytes.len()) };
        }
    }

    fn seal(&mut self, code: &[u64]) -> Option<()> {
        self.0.claim(code, Owner::Code).ok()?;
        self.approve(code);
        lower::grant_no_more_code();
        for address in (0..self.0.end()).step_by(LARGE_PAGE as usize) {
            let is_large = true;
            self.demote(Page { address, is_large });
        }
        lower::flush_all_cpus();
        Some(())
    }

    fn freeze(&mut self, frames: &[u64]) -> Option<()> {
        self.0.claim(frames, Owner::Code).ok()?;
        // SAFETY: they are Linux's.
        unsafe { lower::freeze(frames) };
        Some(())
    }

    fn approve(&mut self, frames: &[u64]) {
        // SAFETY: the same.
        pages(frames).for_each(|page| unsafe { lower::grant_code(page) });
    }

    /// Some CPU's TLB may still let it execute them, so none may write them before a flush.
    fn thaw(&mut self, frames: &[u64]) {
        // SAFETY: the same.
        unsafe { lower::freeze(frames) };
        for page in pages(frames) {
            // SAFETY: the same.
            unsafe { lower::grant(page) };
            self.0.set(page, Owner::Linux);
        }
    }
}
