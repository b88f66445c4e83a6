//! The way between enclaves and the monitor. Each process has a heap of its own, so what they
//! exchange lies in the kernel's statics, which no program and no proxy can reach.

mod link;

use alloc::vec::Vec;

use abi::{
    link::{Amount, Kind},
    vm::region::CHANNELS,
};
pub use link::Sender;
use ring0::global::Global;

use crate::memory::tables::Tree;

const TRAY_BYTES: usize = 128 << 10;
/// Before each letter: its desk and its length in 16 bits each, and its mark.
const HEAD: usize = 5;
/// A letter's mark is a [`Kind`] or one of these.
const ANSWER_PART: u8 = 0xfe;
const ANSWER_END: u8 = 0xff;

/// What the kernel keeps for one enclave.
#[derive(Clone, Copy)]
struct Desk {
    /// Zero while it is free.
    enclave: u64,
    spent: Amount,
    allowance: Amount,
    /// Where its next order lies in the monitor's address space, and its length.
    order: Option<(Tree, u64, usize)>,
}

const FREE: Desk = Desk {
    enclave: 0,
    spent: Amount { log: 0, output: 0 },
    allowance: Amount { log: 0, output: 0 },
    order: None,
};

struct Post {
    desks: [Desk; CHANNELS],
    /// Letters to the monitor.
    tray: [u8; TRAY_BYTES],
    used: usize,
    /// The monitor will look soon unasked, so records need not wake it.
    is_watched: bool,
    is_urgent: bool,
}

static POST: Global<Post> = Global::new(Post {
    desks: [FREE; _],
    tray: [0; _],
    used: 0,
    is_watched: false,
    is_urgent: false,
});

pub enum Letter<'a> {
    Message(Kind, &'a [u8]),
    /// Part of an answer, and whether it is the last.
    Answer(&'a [u8], bool),
}

/// The monitor's hold on a desk.
pub struct Place(usize);

impl Place {
    pub fn open(enclave: u64) -> Option<Self> {
        let desks = &mut POST.get().desks;
        let index = desks.iter().position(|desk| desk.enclave == 0)?;
        desks[index] = Desk { enclave, ..FREE };
        Some(Self(index))
    }

    /// Says whether that is news.
    pub fn allow(&self, allowance: Amount) -> bool {
        core::mem::replace(&mut POST.get().desks[self.0].allowance, allowance) != allowance
    }

    /// The order must stay where it is, in `space`, until it is answered or the desk is closed.
    pub fn order(&self, space: Tree, order: &[u8]) {
        POST.get().desks[self.0].order = Some((space, order.as_ptr() as u64, order.len()));
    }
}

/// The enclave can send nothing more. Letters that are still in the tray are lost.
impl Drop for Place {
    fn drop(&mut self) {
        POST.get().desks[self.0] = FREE;
    }
}

/// Empties the tray. `take` is given each letter's enclave too.
pub fn collect(mut take: impl FnMut(u64, Letter)) {
    // Allocating may end this task, which it must not do while the post is borrowed.
    let used = POST.get().used;
    let mut letters = Vec::with_capacity(used);
    {
        let post = &mut *POST.get();
        letters.extend_from_slice(&post.tray[..core::mem::take(&mut post.used)]);
        post.is_urgent = false;
    }
    let mut rest = &letters[..];
    while let Some((&[desk @ .., low, high, mark], tail)) = rest.split_first_chunk::<HEAD>() {
        let bytes;
        (bytes, rest) = tail.split_at(u16::from_le_bytes([low, high]).into());
        let enclave = POST.get().desks[usize::from(u16::from_le_bytes(desk))].enclave;
        match Kind::ALL.get(usize::from(mark)) {
            Some(&kind) => take(enclave, Letter::Message(kind, bytes)),
            None => take(enclave, Letter::Answer(bytes, mark == ANSWER_END)),
        }
    }
}

/// Whether the monitor may sleep now. If it `watches`, it promises to look again soon.
pub fn may_sleep(watches: bool) -> bool {
    let mut post = POST.get();
    post.is_watched = watches;
    !post.is_urgent && (watches || post.used == 0)
}
