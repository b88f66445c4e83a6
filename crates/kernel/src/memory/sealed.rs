//! Pages in the host's keeping.
//!
//! Each is encrypted under a key that lasts for one boot or shift, with a counter that is never used again,
//! and is bound to its slot and its place. The counter and the place stay in private memory.

use core::sync::atomic::Ordering::Relaxed;

use abi::{
    layout::PAGE_SIZE,
    vm::region::{self, SEALED_PAGES, TAG_BYTES},
};
use chacha20poly1305::{AeadInOut, ChaCha20Poly1305, KeyInit, Nonce};
use ring0::{features, global::Global, guest};

use super::{
    frames::{self, Partition},
    tables::{FRAME, SEALED, Slot, Tree},
};
use crate::{shared, turn};

struct Vault {
    cipher: ChaCha20Poly1305,
    /// For each slot, the counter of the page in it, or zero.
    counters: Tree,
    last_counter: u64,
    held: u64,
    /// The slots below this are in use, or were. It grows only when most of them are in use.
    width: u64,
    hand: u64,
}

static VAULT: Global<Option<Vault>> = Global::new(None);

pub enum Failure {
    NoMemory,
    /// What came back is not what left, or not the latest, or another page.
    Forged,
}

impl Vault {
    fn new() -> Option<Self> {
        Some(Self {
            cipher: ChaCha20Poly1305::new(&features::entropy().into()),
            counters: Tree::new(Partition::Kernel)?,
            last_counter: 0,
            held: 0,
            width: 0,
            hand: 0,
        })
    }

    fn free_slot(&mut self) -> Option<(u64, Slot)> {
        (self.held < SEALED_PAGES).then_some(())?;
        self.width = (self.held + self.held / 8 + 64).clamp(self.width, SEALED_PAGES);
        (0..self.width).find_map(|_| {
            self.hand = (self.hand + 1) % self.width;
            let counter = self.counters.make(self.hand * PAGE_SIZE, Partition::Kernel);
            Some((self.hand, counter.filter(|counter| counter.get() == 0)?))
        })
    }

    fn count(&mut self, change: i64) {
        self.held = self.held.wrapping_add_signed(change);
        shared::header().sealed.store(self.held, Relaxed);
    }
}

fn binding(counter: u64, slot: u64, place: u64) -> (Nonce, [u8; 16]) {
    let mut nonce = Nonce::default();
    nonce[..8].copy_from_slice(&counter.to_le_bytes());
    let both = u128::from(slot) << 64 | u128::from(place);
    (nonce, both.to_le_bytes())
}

/// Hands a frame's page to the host and frees the frame. Gives the entry that stands for it.
pub fn seal(frame: u64, place: u64) -> Option<u64> {
    // Linux may first have to lend the slot.
    (!guest::has_linux() || turn::can_wait()).then_some(())?;
    let mut vault = VAULT.get();
    if vault.is_none() {
        *vault = Vault::new();
    }
    let vault = vault.as_mut()?;
    let (slot, counter) = vault.free_slot()?;
    vault.last_counter += 1;
    let (nonce, place) = binding(vault.last_counter, slot, place);
    // SAFETY: the caller gives the frame up.
    let page = unsafe { &mut *frames::pointer(frame) }.0.as_mut_slice();
    let tag = vault
        .cipher
        .encrypt_inout_detached(&nonce, &place, (&mut *page).into())
        .ok()?;
    let [page_at, tag_at] = region::sealed(slot);
    shared::write(page_at, page);
    shared::write(tag_at, &tag);
    counter.set(vault.last_counter);
    vault.count(1);
    frames::give_back(frame);
    Some((slot * PAGE_SIZE) | SEALED)
}

/// A new frame with the page that `entry` stands for. The slot stays taken until [`forget`].
pub fn open(entry: u64, place: u64) -> Result<u64, Failure> {
    let vault = VAULT.get();
    let vault = vault.as_ref().ok_or(Failure::Forged)?;
    let slot = (entry & FRAME) / PAGE_SIZE;
    let (nonce, place) = binding(vault.counters.entry(entry & FRAME), slot, place);
    let frame = frames::take_dirty(Partition::Enclaves).ok_or(Failure::NoMemory)?;
    // SAFETY: the frame is ours alone.
    let page = unsafe { &mut *frames::pointer(frame) }.0.as_mut_slice();
    let mut tag = [0; TAG_BYTES as usize];
    let [page_at, tag_at] = region::sealed(slot);
    shared::read(page_at, page);
    shared::read(tag_at, &mut tag);
    let opened = vault
        .cipher
        .decrypt_inout_detached(&nonce, &place, page.into(), &tag.into());
    opened.map(|()| frame).map_err(|_| {
        frames::give_back(frame);
        Failure::Forged
    })
}

pub fn forget(entry: u64) {
    if let Some(vault) = &mut *VAULT.get()
        && let Some(counter) = vault.counters.find(entry & FRAME)
    {
        counter.set(0);
        vault.count(-1);
    }
}
