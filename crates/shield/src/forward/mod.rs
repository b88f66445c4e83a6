//! Forwarding a call: stage a private copy of its arguments, ask Linux, check, collect.
//!
//! A bad argument is Linux's to refuse, so that errors and their order are Linux's own.

mod buffers;
mod collect;
mod headers;
mod ipc;
mod message;
mod nested;
mod sets;
mod sizes;
mod stage;

use alloc::vec::Vec;

use abi::calls::{Call, Content};
pub use buffers::is_reachable;
use headers::Header;
pub use message::{CONTROL_LENGTH, MESSAGE_SIZE, descriptors};
use sizes::Form;

/// A pointer that Linux refuses without a look.
const UNREACHABLE: u64 = 1 << 63;
/// The most for a buffer that is no file data: addresses, options, `poll` and `select` sets.
const MOST_ITEM_BYTES: u64 = 16 << 20;

/// A call on its way, and where the parts of its reply belong.
pub struct Staged {
    pub call: &'static Call,
    /// As the program gave them.
    pub args: [u64; 6],
    /// The signal mask for the time of the call.
    pub mask: Option<u64>,
    /// The most that the reply may count.
    pub capacity: u64,
    /// The file data that earlier parts of the call have moved.
    pub moved: u64,
    /// The program has more file data than this part holds.
    pub has_more: bool,
    outputs: Outputs,
}

/// Most calls have one at most, which then needs no allocation.
#[derive(Default)]
struct Outputs {
    first: Option<Output>,
    rest: Vec<Output>,
}

impl Outputs {
    #[inline]
    fn push(&mut self, output: Output) {
        match self.first {
            None => self.first = Some(output),
            Some(_) => self.rest.push(output),
        }
    }

    #[inline]
    fn iter(&self) -> impl Iterator<Item = &Output> {
        self.first.iter().chain(&self.rest)
    }
}

/// Bytes of the request at `at` that go to the program's address `to`.
#[derive(Clone, Copy)]
struct Place {
    to: u64,
    at: usize,
    /// As far as the program has the memory. A hole stands for the rest.
    length: usize,
}

impl Place {
    #[inline]
    fn cut(self, length: usize) -> Self {
        self.field(0, length)
    }

    /// As much of a part as there is.
    fn field(self, offset: usize, length: usize) -> Self {
        let offset = offset.min(self.length);
        Self {
            to: self.to.wrapping_add(offset as u64),
            at: self.at + offset,
            length: length.min(self.length - offset),
        }
    }
}

enum Output {
    Whole(Place),
    IfFound(Place),
    Prefix(Place),
    /// With the size of one item.
    Filled(Place, usize, Content),
    Time(Place),
    Timeout(Place),
    ChildInfo(Place),
    /// Of capabilities, with the one that was asked for.
    Version(Place, u32),
    /// A structure's size, with the one that was given. Only its refusal replaces it.
    OwnSize(Place, u32),
    FdPair(Place),
    /// A buffer, and the `socklen_t` that says how much of it counts and that was `asked`.
    Sized {
        buffer: Place,
        size: Place,
        asked: u32,
        form: Form,
    },
    /// Consecutive parts, filled as far as the reply counts.
    Scatter(Vec<Place>),
    /// Control messages, the room that was claimed for them, and their `msghdr`.
    Control(Place, usize, Place),
    Polls(Place),
    FdSet(Place),
    /// A System V message, with its type.
    Queued(Place),
    /// A header and the items that follow it, with how many were asked for.
    Counted(Place, &'static Header, u32),
}
