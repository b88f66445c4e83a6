//! Turns the records of [`abi::trace`] into events.

use std::{
    ffi::OsString,
    fs, mem,
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use abi::{
    layout::page_floor,
    trace::{BLOCK_WORDS, CHUNK, Tag, next_record},
};
use launcher::Ring;
use object::{Object, ObjectSegment, ReadCache};
use rewrite::script::Step;
use rustix::fs::FileType;

use super::{
    Access, Call, Detail, Error, Event, File, Forwarded, Rare, Sieve, endings::Endings,
    library::Library,
};

const UNKNOWN_CODE: Error = Error::Damaged("it names code that has no script");
const BAD_RECORD: Error = Error::Damaged("a record is cut short or unknown");

/// One stay in traced code.
#[derive(Clone, Copy, Default)]
struct Run {
    /// The position after its last block.
    end: u64,
    /// Steps from this address on did not happen.
    stop: u32,
    /// `rsi` and `rdi`, if a trap ended it.
    trap: Option<[u64; 2]>,
}

#[derive(Default)]
pub struct Decoder {
    position: u64,
    run: Run,
    library: Library,
    endings: Endings,
    /// What came for the next record that takes bytes.
    bytes: Vec<u8>,
    words: Vec<u64>,
    released: u64,
    details: bool,
    /// Leaves out instructions and all that they do.
    pub skims: bool,
    /// One recording can have but one, since it marks the blocks.
    pub sieve: Option<Sieve>,
    /// Linux's ids of the children in which the recording has gone on.
    pub lineage: Vec<u32>,
    /// Set with each [`Event::Rare`].
    pub gave_rare: bool,
}

impl Decoder {
    pub fn new(details: bool) -> Self {
        Self {
            details,
            ..Self::default()
        }
    }

    /// Adds events until there are about `limit`, or all that is `written` has been read.
    pub fn decode(
        &mut self,
        ring: &Ring,
        written: u64,
        events: &mut Vec<Event>,
        limit: usize,
    ) -> Result<(), Error> {
        loop {
            self.endings.repeat(events, limit, self.sieve.as_mut());
            if let Some(sieve) = self.sieve.as_mut().filter(|_| self.gave_rare) {
                sieve.start_era();
                return Ok(());
            }
            if events.len() >= limit {
                return Ok(());
            }
            if self.position < self.run.end {
                self.blocks(ring.at(self.position), events, limit)?;
                continue;
            }
            self.position = next_record(self.position);
            if self.position / CHUNK != self.released {
                self.released = self.position / CHUNK;
                ring.release(self.released);
            }
            if self.position >= written {
                return Ok(());
            }
            self.record(ring.at(self.position), events)?;
        }
    }

    /// Reads blocks of the current run, up to one whose ending may have more to add.
    fn blocks(
        &mut self,
        words: &[AtomicU64],
        events: &mut Vec<Event>,
        limit: usize,
    ) -> Result<(), Error> {
        let length = (self.run.end - self.position) as usize;
        let mut rest = words.get(..length).ok_or(BAD_RECORD)?;
        while let Some((head, tail)) = rest.split_first()
            && events.len() < limit
        {
            let address = head.load(Relaxed) as u32;
            let Some(block) = self.library.block(address) else {
                return Err(UNKNOWN_CODE);
            };
            let Some((words, after)) = tail.split_at_checked(block.words) else {
                return Err(BAD_RECORD);
            };
            rest = after;
            if rest.is_empty() {
                self.part(address + 1, words, true, events)?;
                break;
            }
            if self
                .sieve
                .as_mut()
                .is_some_and(|sieve| sieve.drops(block, words))
            {
                continue;
            }
            block.expand(words, events);
            if let Some(step) = block.ending {
                self.endings.apply(step, words, None, events);
                break;
            }
        }
        self.position = self.run.end - rest.len() as u64;
        Ok(())
    }

    /// A block from an address within it on, whose words are the last of `words`.
    fn part(
        &mut self,
        from: u32,
        words: &[AtomicU64],
        is_last: bool,
        events: &mut Vec<Event>,
    ) -> Result<(), Error> {
        let Run { stop, trap, .. } = if is_last { self.run } else { Run::default() };
        let block = self.library.part(from, stop).ok_or(UNKNOWN_CODE)?;
        let words = &words[words.len().checked_sub(block.words).ok_or(BAD_RECORD)?..];
        block.expand(words, events);
        if let Some(step) = block.ending {
            self.endings.apply(step, words, trap, events);
        }
        // A string has elements to come, and goes on where it stopped.
        if trap.is_some() && self.details && !matches!(block.ending, Some(Step::Repeat { .. })) {
            self.gave_rare = true;
            events.push(Event::Rare(Rare::Detail(Detail::Fault).into()));
        }
        Ok(())
    }

    fn record(&mut self, words: &[AtomicU64], events: &mut Vec<Event>) -> Result<(), Error> {
        let (tag, count) = Tag::of(words[0].load(Relaxed)).ok_or(BAD_RECORD)?;
        let shared = words.get(1..=count).ok_or(BAD_RECORD)?;
        self.position += 1 + count as u64;
        self.words.clear();
        self.words
            .extend(shared.iter().map(|word| word.load(Relaxed)));
        let rare = match (tag, &self.words[..]) {
            (Tag::Run, &[at, stop, trapped, rsi, rdi, end, ref gap @ ..])
                if gap.len() == BLOCK_WORDS =>
            {
                if self.skims {
                    self.position = self.position.max(end);
                    return Ok(());
                }
                // The instruction that trapped has happened, as far as an observer can tell.
                let stop = stop.wrapping_add(trapped) as u32;
                self.run = Run {
                    end,
                    stop,
                    trap: (trapped != 0).then_some([rsi, rdi]),
                };
                return self.part(at as u32, shared, self.position == end, events);
            }
            (Tag::Bytes, [length, words @ ..]) => {
                let end = self.bytes.len().saturating_add(*length as usize);
                self.bytes
                    .extend(words.iter().flat_map(|word| word.to_le_bytes()));
                self.bytes.truncate(end);
                return Ok(());
            }
            (Tag::Script, &[start, end, production, bias]) => {
                let script = mem::take(&mut self.bytes);
                let added =
                    self.library
                        .add(start as u32..end as u32, production as u32, bias, script);
                return added.ok_or(Error::Damaged("a script is of another version"));
            }
            (Tag::Copy, &[address, size, write]) => {
                events.push(Event::Copy {
                    address,
                    size: size as u32,
                    write: write != 0,
                });
                return Ok(());
            }
            (Tag::Module, &[bias, start, end]) => Rare::Module {
                path: OsString::from_vec(mem::take(&mut self.bytes)).into(),
                bias,
                code: start..end,
            },
            (Tag::Segment, &[start, end, offset]) => {
                let path = PathBuf::from(OsString::from_vec(mem::take(&mut self.bytes)));
                let bias = start.wrapping_sub(address_of(&path, offset).unwrap_or(offset));
                let code = start..end;
                Rare::Module { path, bias, code }
            }
            (Tag::Code, &[address]) => {
                let bytes = mem::take(&mut self.bytes);
                if !self.details {
                    return Ok(());
                }
                Rare::Detail(Detail::Code { address, bytes })
            }
            (Tag::Request | Tag::Reply, words) => {
                let call = call(words, mem::take(&mut self.bytes)).ok_or(BAD_RECORD)?;
                Rare::Detail(match tag {
                    Tag::Request => Detail::Request(call),
                    _ => Detail::Reply(call),
                })
            }
            (Tag::Child, &[shown, real]) => {
                self.lineage.push(real as u32);
                Rare::Child(shown as u32)
            }
            (Tag::Exec, []) => {
                self.library = Library::default();
                Rare::Exec
            }
            (tag, words) => rare(tag, words).ok_or(BAD_RECORD)?,
        };
        self.gave_rare = true;
        events.push(Event::Rare(Box::new(rare)));
        Ok(())
    }
}

fn call(words: &[u64], path: Vec<u8>) -> Option<Call> {
    let ([number, time, args @ ..], files) = words.split_first_chunk::<8>()?;
    let file = |&[device, number, mode]: &[u64; 3]| match FileType::from_raw_mode(mode as u32) {
        FileType::Socket => File::Socket,
        _ => File::Inode { device, number },
    };
    Some(Call {
        number: *number as u32,
        time: *time,
        args: *args,
        files: files.as_chunks().0.iter().map(file).collect(),
        path: OsString::from_vec(path).into(),
    })
}

/// The address that an ELF file gives to the page of code at `offset`.
fn address_of(path: &Path, offset: u64) -> Option<u64> {
    path.is_file().then_some(())?;
    let bytes = ReadCache::new(fs::File::open(path).ok()?);
    let file = object::File::parse(&bytes).ok()?;
    let holds = |segment: &object::Segment<_>| {
        let (start, size) = segment.file_range();
        (page_floor(start)..start.saturating_add(size)).contains(&offset)
    };
    // Two segments may share a page of the file.
    let holding = file.segments().filter(holds);
    let segment = holding.max_by_key(|segment| segment.permissions().executable())?;
    let moved = segment.address().wrapping_sub(segment.file_range().0);
    Some(offset.wrapping_add(moved))
}

fn rare(tag: Tag, words: &[u64]) -> Option<Rare> {
    let access = |read, write, execute| Access {
        read: read != 0,
        write: write != 0,
        execute: execute != 0,
    };
    Some(match (tag, words) {
        (Tag::Map, &[start, end, read, write, execute, shared, file]) => Rare::Map {
            range: start..end,
            access: access(read, write, execute),
            shared: shared != 0,
            file: file != 0,
        },
        (Tag::Protect, &[start, end, read, write, execute]) => Rare::Protect {
            range: start..end,
            access: access(read, write, execute),
        },
        (Tag::Unmap, &[start, end]) => Rare::Unmap(start..end),
        (Tag::Reset, &[start, end]) => Rare::Reset(start..end),
        (Tag::Install, &[start, end]) => Rare::Install(start..end),
        (Tag::Patch, &[start, end]) => Rare::Patch(start..end),
        (Tag::Clear, &[start, end]) => Rare::Clear(start..end),
        (Tag::Watch, &[start, end]) => Rare::Watch(start..end),
        (Tag::Move, &[a, b, c, d]) => Rare::Move {
            from: a..b,
            to: c..d,
        },
        (Tag::Translation, &[address]) => Rare::Translation(address),
        (Tag::SystemCall, &[number]) => Rare::SystemCall {
            number: number as u32,
            forwarded: None,
        },
        (Tag::SystemCall, &[number, ref args @ .., reply]) => Rare::SystemCall {
            number: number as u32,
            forwarded: Some(Forwarded {
                args: args.try_into().ok()?,
                reply: reply as i64,
            }),
        },
        (Tag::Thread, &[id]) => Rare::Thread(id as u32),
        (Tag::Signal, &[signal]) => Rare::Signal(signal as u8),
        (Tag::Fork, []) => Rare::Fork,
        _ => return None,
    })
}
