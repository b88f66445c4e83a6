//! The one region of memory that the host shares with the kernel. All zeros is a valid state.

use core::{
    ops::Range,
    sync::atomic::{
        AtomicU8, AtomicU32, AtomicU64,
        Ordering::{Relaxed, SeqCst},
    },
};

use crate::{highway::Highway, layout::PAGE_SIZE};

/// Only what is touched takes memory.
pub const SIZE: u64 = 32 << 30;
/// Where every proxy maps it, so that the kernel can write pointers for them.
pub const IN_PROXY: u64 = 0x7200_0000_0000;

/// The most processes in one VM.
pub const CHANNELS: usize = 512;
/// What the calls that one process has in flight may carry together.
pub const DATA_BYTES: u64 = 48 << 20;
/// The most sealed pages.
pub const SEALED_PAGES: u64 = 1 << 20;
pub const TAG_BYTES: u64 = 16;

/// The offset of a channel's data.
pub const fn data(channel: usize) -> u64 {
    (8 << 30) + channel as u64 * DATA_BYTES
}

/// The offsets of a sealed page and of its tag.
pub const fn sealed(slot: u64) -> [u64; 2] {
    [(4 << 30) + slot * PAGE_SIZE, (1 << 30) + slot * TAG_BYTES]
}

/// At offset zero.
#[repr(C)]
pub struct Header {
    /// Bytes of guest memory.
    pub memory: AtomicU64,
    /// Bytes that enclaves may keep before the host wants pages back, or zero for all.
    pub allowance: AtomicU64,
    /// How many pages the host holds.
    pub sealed: AtomicU64,
    /// Of the first enclave's [strings](super::pack), which lie in the first channel's data.
    pub start_length: AtomicU64,
    pub cpus: AtomicU32,
    pub has_sensor: AtomicU32,
    pub insecure_no_colours: AtomicU32,
    /// Why the whole VM has ended.
    pub failure: Text,

    /// One of the next two sets has grown.
    pub news: AtomicU32,
    /// Whoever clears it must ring the doorbell.
    pub asleep: AtomicU32,
    pub answered: Set,
    /// Their proxies have ended.
    pub gone: Set,

    /// For the relay: channels whose proxies it must wake, and those that have a new proxy.
    pub ordered: Set,
    pub forked: Set,

    /// Stand-ins for futexes in memory that enclaves share.
    pub futexes: [AtomicU32; 1024],
    pub channels: [Channel; CHANNELS],
}

/// Between one enclave and its proxy.
#[repr(C)]
pub struct Channel {
    pub highway: Highway,
    pub pid: AtomicU32,
    /// The proxy's own descriptor, which the program must not reach.
    pub doorbell: AtomicU32,
    /// Grows when a proxy has started, or has failed to start anew for this reason.
    pub starts: AtomicU32,
    pub exec_error: AtomicU32,
    /// The real and effective user, and the same for the group.
    pub ids: [AtomicU32; 4],
    /// The signals that the proxy started with: blocked, and ignored.
    pub signals: [AtomicU64; 2],
    /// How the proxy is to end, as an [`Exit`](crate::process::Exit), and what it says first.
    pub ending: AtomicU32,
    pub last_words: Text,
}

/// Of channels.
#[repr(C, align(128))]
pub struct Set([AtomicU64; CHANNELS / 64]);

impl Set {
    pub fn insert(&self, channel: usize) {
        self.0[channel / 64].fetch_or(1 << (channel % 64), SeqCst);
    }

    pub fn drain(&self) -> impl Iterator<Item = usize> {
        self.0.iter().enumerate().flat_map(|(index, word)| {
            let mut bits = match word.load(SeqCst) {
                0 => 0,
                _ => word.swap(0, SeqCst),
            };
            core::iter::from_fn(move || {
                let bit = (bits != 0).then(|| bits.trailing_zeros() as usize)?;
                bits &= bits - 1;
                Some(index * 64 + bit)
            })
        })
    }
}

/// One line, cut to fit.
#[repr(C)]
pub struct Text {
    length: AtomicU32,
    bytes: [AtomicU8; Self::ROOM],
}

impl Text {
    pub const ROOM: usize = 400;

    pub fn is_empty(&self) -> bool {
        self.length.load(SeqCst) == 0
    }

    pub fn set(&self, line: core::fmt::Arguments) {
        struct Cursor<'a>(&'a Text, Range<usize>);
        impl core::fmt::Write for Cursor<'_> {
            fn write_str(&mut self, text: &str) -> core::fmt::Result {
                for (byte, index) in text.bytes().zip(&mut self.1) {
                    self.0.bytes[index].store(byte, Relaxed);
                }
                Ok(())
            }
        }
        let mut cursor = Cursor(self, 0..Self::ROOM);
        _ = core::fmt::write(&mut cursor, line);
        self.length.store(cursor.1.start as u32, SeqCst);
    }

    /// Printable ASCII, with `?` for all else.
    pub fn chars(&self) -> impl Iterator<Item = char> {
        let bytes = self.bytes.iter().take(self.length.load(SeqCst) as usize);
        bytes.map(|byte| match byte.load(Relaxed) {
            byte @ b' '..=b'~' => byte.into(),
            _ => '?',
        })
    }
}
