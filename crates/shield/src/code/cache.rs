//! Rewritten segments on disk, by the hash of their file.
//!
//! An entry is a checksum, a sum of the original code, and an image. The checksum is keyed with the
//! entry's name, so an entry that is cut short, damaged or misplaced fails it and is made again.
//! So readers need no lock, and writers take one only to spare each other the work.
//!
//! A shortcut leads from a file's inode to an entry that was found whole in this boot. It spares the
//! hash and the checksum while neither file's times change. Unless the file is
//! [settled](super::settled), its times can miss a store, so its code is still compared with the
//! sum: the rest of the file only gave the rewriter hints.

use alloc::{boxed::Box, format, vec::Vec};
use core::{hash::Hasher as _, ops::Range};

use abi::{
    calls::{Errno, Sysno},
    launch::FULL_MARK,
    layout::PAGE_SIZE,
};
use blake3::{Hash, Hasher};
use linux_raw_sys::general::{
    O_CREAT, O_EXCL, O_NOFOLLOW, O_NONBLOCK, O_RDONLY, O_WRONLY, RLIMIT_FSIZE,
};
use platform::{Bytes, Platform};
use rewrite::{Image, Options};
use twox_hash::XxHash64;
use zerocopy::IntoBytes;

use super::{settled::settle, turn};
use crate::{
    error::{Result, ensure, recover},
    own::{
        self, Console,
        file::{self, Status},
    },
};

const SUM_SIZE: usize = 8;
const HEAD_SIZE: usize = 2 * SUM_SIZE;
const READING: u32 = O_RDONLY | O_NOFOLLOW | O_NONBLOCK;
const LARGEST_ENTRY: u64 = 2 << 30;
const WRITABLE_BY_OTHERS: u32 = 0o022;

pub struct Cache {
    directory: Vec<u8>,
    /// A crash can damage an entry and leave its times.
    boot: Option<Vec<u8>>,
}

/// An executable segment of an open file.
pub struct Segment {
    pub fd: i32,
    pub status: Status,
    pub offset: u64,
    pub options: Options,
}

pub struct Entry {
    /// At least the head.
    bytes: Bytes,
    status: Status,
}

/// Its image.
impl AsRef<[u8]> for Entry {
    fn as_ref(&self) -> &[u8] {
        &(*self.bytes).as_ref()[HEAD_SIZE..]
    }
}

impl Entry {
    fn is_whole(&self, key: Hash) -> bool {
        let (stored, rest) = (*self.bytes).as_ref().split_at(SUM_SIZE);
        stored == checksum(key, &[rest])
    }

    fn stands_for(&self, platform: &mut impl Platform, segment: &Segment) -> Result<bool> {
        let mut sum = XxHash64::default();
        let range = source(self.as_ref(), segment.offset, segment.status.size);
        file::read_in_chunks(platform, segment.fd, range, |chunk| sum.write(chunk))?;
        Ok((*self.bytes).as_ref()[SUM_SIZE..HEAD_SIZE] == sum.finish().to_le_bytes())
    }
}

impl Cache {
    pub fn new(platform: &mut impl Platform, directory: Vec<u8>) -> Self {
        let boot = file::read_small(platform, b"/proc/sys/kernel/random/boot_id").ok();
        Self { directory, boot }
    }

    pub fn key(elf: &[u8], segment_offset: u64, options: Options) -> Hash {
        hasher(segment_offset, options).update(elf).finalize()
    }

    /// The key of something else than a file's image.
    pub fn name(what: &[u8], number: u64, options: Options) -> Hash {
        let key = Self::key(what, number, options);
        blake3::derive_key("pageblind: no image", key.as_bytes()).into()
    }

    /// The same for a fact about one state of a [settled](super::settled) file.
    pub fn name_of_state(&self, status: &Status) -> Option<Hash> {
        let state = [status.version().as_bytes(), self.boot.as_ref()?].concat();
        Some(Self::name(&state, 0, Options::default()))
    }

    pub fn recall(&self, platform: &mut impl Platform, name: Hash) -> Result<Option<Vec<u8>>> {
        Ok(self
            .copy(platform, name)?
            .map(|entry| entry.as_ref().to_vec()))
    }

    pub fn keep(
        &self,
        platform: &mut impl Platform,
        console: &Console,
        name: Hash,
        bytes: &[u8],
    ) -> Result<()> {
        self.store(platform, console, name, (&[], 0), bytes)
    }

    /// What a manifest pins. It stands for the file, the segment, the probes and the image.
    pub fn digest(key: Hash, image: &[u8]) -> Hash {
        blake3::keyed_hash(key.as_bytes(), image)
    }

    /// The entry that the file's shortcut leads to. Its image is read as it is used.
    pub fn find<P: Platform>(&self, platform: &mut P, segment: &Segment) -> Result<Option<Entry>> {
        let (path, mut stored) = (self.shortcut_path(segment), [[0; 32]; 2]);
        let read = |platform: &mut P, fd| file::read_at(platform, fd, 0, stored.as_mut_bytes());
        if recover(file::with(platform, &path, READING, 0, read))?.is_err() {
            return Ok(None);
        }
        let key = stored[0].into();
        let Some(entry) = self.open(platform, key, true)? else {
            return Ok(None);
        };
        let leads_here =
            |is_settled| self.shortcut(segment, key, &entry, is_settled) == Some(stored);
        if leads_here(true) {
            return Ok(Some(entry));
        }
        if !leads_here(false) {
            return Ok(None);
        }
        let is_settled = settle(platform, segment.fd, &segment.status)?;
        if !entry.stands_for(platform, segment)? {
            return Ok(None);
        }
        if is_settled {
            self.leave_shortcut(platform, segment, key, &entry, true)?;
        }
        Ok(Some(entry))
    }

    /// The entry for a file without a shortcut. `rewrite` makes its image if there is none, and
    /// gives the bytes that it has read.
    pub fn find_or_make<P: Platform>(
        &self,
        platform: &mut P,
        console: &Console,
        segment: &Segment,
        rewrite: impl FnOnce(&mut P) -> Result<Option<[Vec<u8>; 2]>>,
    ) -> Result<Option<Bytes>> {
        let is_settled = settle(platform, segment.fd, &segment.status)?;
        let mut hasher = hasher(segment.offset, segment.options);
        let all = 0..segment.status.size;
        file::read_in_chunks(platform, segment.fd, all, |chunk| _ = hasher.update(chunk))?;
        let key = hasher.finalize();
        let lock = [&self.directory, &b"/lock"[..]].concat();
        turn::take(platform, &lock, key, segment.status.size, |platform| {
            let found = self.open(platform, key, true)?;
            if let Some(entry) = found.filter(|entry| entry.is_whole(key)) {
                self.leave_shortcut(platform, segment, key, &entry, is_settled)?;
                return Ok(Some(Box::new(entry) as Bytes));
            }
            let Some([elf, image]) = rewrite(platform)? else {
                return Ok(None);
            };
            // Keyed by the bytes that were rewritten, in case the file changed meanwhile.
            let key = Self::key(&elf, segment.offset, segment.options);
            self.store(platform, console, key, (&elf, segment.offset), &image)?;
            Ok(Some(Box::new(image) as Bytes))
        })
    }

    /// An entry in the runtime's own memory, where the host cannot change it.
    pub fn copy(&self, platform: &mut impl Platform, key: Hash) -> Result<Option<Entry>> {
        let entry = self.open(platform, key, false)?;
        Ok(entry.filter(|entry| entry.is_whole(key)))
    }

    fn open(
        &self,
        platform: &mut impl Platform,
        key: Hash,
        may_borrow: bool,
    ) -> Result<Option<Entry>> {
        let entry = file::with(platform, &self.path(key), READING, 0, |platform, fd| {
            let status = file::status(platform, fd)?;
            let owned =
                status.owner == 0 || status.owner == own::simple(platform, Sysno::geteuid, [])?;
            let trusted = owned && status.mode & WRITABLE_BY_OTHERS == 0;
            ensure(
                trusted && status.is_regular() && status.size <= LARGEST_ENTRY,
                Errno::EPERM,
            )?;
            let bytes = match may_borrow.then(|| platform.lend(fd, status.size)) {
                Some(Some(bytes)) => bytes,
                _ => Box::new(file::read(platform, fd, 0, status.size as usize)?),
            };
            ensure((*bytes).as_ref().len() >= HEAD_SIZE, Errno::EIO)?;
            Ok(Entry { bytes, status })
        });
        Ok(recover(entry)?.ok())
    }

    fn shortcut_path(&self, segment: &Segment) -> Vec<u8> {
        let mut name = hasher(segment.offset, segment.options);
        let name = name.update(segment.status.version()[..2].as_bytes());
        let name = format!("/{}-shortcut", name.finalize());
        [&self.directory, name.as_bytes()].concat()
    }

    /// The key, and a hash of all that must stay the same.
    fn shortcut(
        &self,
        segment: &Segment,
        key: Hash,
        entry: &Entry,
        is_settled: bool,
    ) -> Option<[[u8; 32]; 2]> {
        let versions = [segment.status.version(), entry.status.version()];
        let state = [
            versions.as_bytes(),
            &[is_settled.into()],
            self.boot.as_ref()?,
        ]
        .concat();
        Some([key, blake3::keyed_hash(key.as_bytes(), &state)].map(Into::into))
    }

    fn leave_shortcut(
        &self,
        platform: &mut impl Platform,
        segment: &Segment,
        key: Hash,
        entry: &Entry,
        is_settled: bool,
    ) -> Result<()> {
        if let Some(shortcut) = self.shortcut(segment, key, entry, is_settled)
            && may_write(platform, size_of_val(&shortcut))?
        {
            let path = self.shortcut_path(segment);
            remove(platform, &path)?;
            _ = recover(create(platform, &path, &[shortcut.as_bytes()]))?;
        }
        Ok(())
    }

    /// A cache that cannot be written only costs time.
    pub fn store(
        &self,
        platform: &mut impl Platform,
        console: &Console,
        key: Hash,
        (elf, offset): (&[u8], u64),
        image: &[u8],
    ) -> Result<()> {
        if !may_write(platform, HEAD_SIZE + image.len())? {
            return Ok(());
        }
        let path = self.path(key);
        remove(platform, &path)?;
        let range = source(image, offset, elf.len() as u64);
        let sum =
            XxHash64::oneshot(0, &elf[range.start as usize..range.end as usize]).to_le_bytes();
        let stored = create(
            platform,
            &path,
            &[&checksum(key, &[&sum, image]), &sum, image],
        );
        if let Err(Errno::ENOSPC | Errno::EDQUOT) = recover(stored)? {
            remove(platform, &path)?;
            let mark = [&self.directory, &b"/"[..], FULL_MARK.as_bytes()].concat();
            if recover(create(platform, &mark, &[]))? != Err(Errno::EEXIST) {
                let hint = "the cache's disk is full, so code is rewritten at each start; make room, or give --cache-dir";
                console.hint(platform, hint);
            }
        }
        Ok(())
    }

    fn path(&self, key: Hash) -> Vec<u8> {
        [
            &self.directory,
            format!("/{key}-{}", rewrite::FORMAT_VERSION).as_bytes(),
        ]
        .concat()
    }
}

fn create(platform: &mut impl Platform, path: &[u8], parts: &[&[u8]]) -> Result<()> {
    file::with(
        platform,
        path,
        O_WRONLY | O_CREAT | O_EXCL,
        0o644,
        |platform, fd| {
            parts
                .iter()
                .try_for_each(|part| file::write_all(platform, fd, part))
        },
    )
}

fn remove(platform: &mut impl Platform, path: &[u8]) -> Result<()> {
    recover(file::remove(platform, path)).map(drop)
}

/// Against accidents only: whoever can write an entry could compute any checksum.
fn checksum(key: Hash, parts: &[&[u8]]) -> [u8; SUM_SIZE] {
    let mut sum = XxHash64::with_seed(XxHash64::oneshot(0, key.as_bytes()));
    parts.iter().for_each(|part| sum.write(part));
    sum.finish().to_le_bytes()
}

/// The part of a file of `size` bytes that holds an image's original code, which starts in the page
/// at `offset`.
fn source(image: &[u8], offset: u64, size: u64) -> Range<u64> {
    let code = Image::parse(image).map_or(0..0, |image| image.source());
    let length = code.end.wrapping_sub(code.start) + PAGE_SIZE;
    offset.min(size)..offset.saturating_add(length).min(size)
}

/// Passing the limit would send the program a SIGXFSZ.
fn may_write(platform: &mut impl Platform, length: usize) -> Result<bool> {
    Ok(own::limit(platform, RLIMIT_FSIZE)? >= length as u64)
}

fn hasher(segment_offset: u64, options: Options) -> Hasher {
    // Taken apart, so that a new option cannot be left out.
    let Options {
        blur,
        trace,
        changes,
    } = options;
    let mut key = [0; 32];
    key[..8].copy_from_slice(&segment_offset.to_le_bytes());
    key[8..10].copy_from_slice(&[blur.into(), trace.into()]);
    key[16..24].copy_from_slice(&(changes.len() as u64).to_le_bytes());
    let mut hasher = Hasher::new_keyed(&key);
    for change in changes {
        hasher.update(change.words().as_bytes());
    }
    hasher
}
