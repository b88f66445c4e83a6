//! The writing end of [`abi::trace`].

use alloc::format;
use core::sync::atomic::{
    AtomicU64,
    Ordering::{Acquire, Relaxed, Release},
};

use abi::{
    calls::{Errno, Sysno},
    context::slot,
    trace::{BYTES_WORDS, CHUNK, RING, RUN_WORDS, Tag, VERSION, control, next_record},
};
use linux_raw_sys::general::{FUTEX_WAIT, FUTEX_WAKE, O_RDWR, SIGKILL};
use platform::{
    Platform, Ran, Stop,
    cpu::{Cpu, RDI, RSI},
};
use zerocopy::IntoBytes;

use crate::{
    error::{Error, Result, ensure},
    own::{self, Own, file},
};

#[derive(Clone)]
pub struct Trace {
    words: &'static [AtomicU64],
    position: u64,
    /// The reading process, unless the trace goes nowhere.
    reader: Option<u32>,
}

impl Trace {
    /// Maps the reader's descriptor `ring`, and keeps no descriptor that the program could meet.
    pub fn open(platform: &mut impl Platform, reader: u32, ring: Option<i32>) -> Result<Self> {
        let Some(ring) = ring else {
            return Ok(Self {
                words: platform.map_trace(None)?,
                position: 0,
                reader: None,
            });
        };
        let path = format!("/proc/{reader}/fd/{ring}");
        let words = file::with(platform, path.as_bytes(), O_RDWR, 0, |platform, fd| {
            Ok(platform.map_trace(Some(fd))?)
        })?;
        ensure(
            words[control::VERSION].load(Relaxed) == VERSION,
            Errno::EPROTO,
        )?;
        let position = words[control::WRITTEN].load(Relaxed);
        Ok(Self {
            words,
            position,
            reader: Some(reader),
        })
    }

    pub fn is_read(&self) -> bool {
        self.reader.is_some()
    }

    pub fn put(&mut self, platform: &mut impl Platform, tag: Tag, words: &[u64]) {
        self.fill(tag.head(words.len()), words);
        self.advance(platform, 1 + words.len() as u64);
    }

    /// Sends bytes for the next record.
    pub fn attach(&mut self, platform: &mut impl Platform, bytes: &[u8]) {
        let mut words = [0_u64; BYTES_WORDS];
        for part in bytes.chunks(8 * (BYTES_WORDS - 1)) {
            words[0] = part.len() as u64;
            words[1..].as_mut_bytes()[..part.len()].copy_from_slice(part);
            self.put(platform, Tag::Bytes, &words[..1 + part.len().div_ceil(8)]);
        }
    }

    /// Runs traced code, and says in front of its blocks how that began and ended.
    pub fn run(
        &mut self,
        platform: &mut impl Platform,
        cpu: &mut Cpu,
        at: u32,
        budget: u32,
    ) -> Ran {
        let start = self.address((self.position % RING) as usize);
        platform.set_slot(slot::CURSOR, start + 8 * (1 + RUN_WORDS as u64));
        let ran = platform.run(cpu, at, budget);
        let length = platform.slot(slot::CURSOR).wrapping_sub(start) / 8;
        let (stopped, trapped) = match ran.stop {
            Stop::Miss(_) => (0, false),
            _ => (ran.resume, matches!(ran.stop, Stop::Trap(_))),
        };
        let end = self.position + length;
        let words = [
            at.into(),
            stopped.into(),
            trapped.into(),
            cpu.gpr[RSI],
            cpu.gpr[RDI],
            end,
        ];
        self.fill(Tag::Run.head(RUN_WORDS), &words);
        self.advance(platform, length);
        ran
    }

    fn address(&self, index: usize) -> u64 {
        self.words[index].as_ptr() as u64
    }

    fn fill(&self, head: u64, words: &[u64]) {
        let room = &self.words[(self.position % RING) as usize..];
        for (to, &word) in room.iter().zip([head].iter().chain(words)) {
            to.store(word, Relaxed);
        }
    }

    fn advance(&mut self, platform: &mut impl Platform, words: u64) {
        let chunk = self.position / CHUNK;
        self.position = next_record(self.position + words);
        let Some(reader) = self.reader else {
            self.position = 0;
            return;
        };
        self.words[control::WRITTEN].store(self.position, Release);
        if self.position / CHUNK != chunk {
            let written = self.address(control::WRITTEN);
            _ = own::simple(platform, Sysno::futex, [written, FUTEX_WAKE.into(), 1]);
            self.await_room(platform, reader);
        }
    }

    fn await_room(&self, platform: &mut impl Platform, reader: u32) {
        loop {
            let reading = self.words[control::READING].load(Acquire);
            if self.position / CHUNK < reading + RING / CHUNK {
                return;
            }
            let args = &mut [
                Own::Int(self.address(control::READING)),
                Own::Int(FUTEX_WAIT.into()),
                Own::Int(reading),
                Own::In([1_u64, 0].as_bytes()),
            ];
            // The reader's death sends no signal to a child, or after a change of user.
            if own::call(platform, Sysno::futex, args, 0).is_err()
                && own::simple(platform, Sysno::getppid, []).is_ok_and(|parent| parent != reader)
                && let Err(Error::Errno(Errno::ESRCH)) =
                    own::simple(platform, Sysno::kill, [reader.into(), 0])
                && let Ok(own) = own::simple(platform, Sysno::getpid, [])
            {
                _ = own::simple(platform, Sysno::kill, [own.into(), SIGKILL.into()]);
            }
        }
    }
}
