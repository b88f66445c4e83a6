//! Rewritten segments on disk, by the hash of their file.
//!
//! An entry is a checksum and an image. The checksum is keyed with the entry's name, so an entry
//! that is cut short, damaged or misplaced fails it and is made again. That is all the locking
//! there is: concurrent runs write the same bytes.

use alloc::{format, vec, vec::Vec};

use abi::{
    calls::{Errno, Sysno},
    launch::FULL_MARK,
};
use blake3::{Hash, Hasher};
use linux_raw_sys::general::{
    O_CREAT, O_EXCL, O_NOFOLLOW, O_NONBLOCK, O_RDONLY, O_WRONLY, RLIMIT_FSIZE,
};
use platform::Platform;
use rewrite::Options;
use twox_hash::XxHash64;

use crate::{
    error::{Result, ensure, recover},
    own::{self, Console, Own, file},
};

const CHECKSUM_SIZE: usize = 8;
const LARGEST_ENTRY: u64 = 2 << 30;
const WRITABLE_BY_OTHERS: u32 = 0o022;

pub struct Cache {
    directory: Vec<u8>,
}

impl Cache {
    pub fn new(directory: Vec<u8>) -> Self {
        Self { directory }
    }

    pub fn key(elf: &[u8], segment_offset: u64, options: Options) -> Hash {
        hasher(segment_offset, options).update(elf).finalize()
    }

    /// The same key, without holding the file in memory.
    pub fn key_of_file(
        platform: &mut impl Platform,
        fd: i32,
        size: u64,
        segment_offset: u64,
        options: Options,
    ) -> Result<Hash> {
        let mut hasher = hasher(segment_offset, options);
        let mut chunk = vec![0; file::CHUNK];
        for offset in (0..size).step_by(file::CHUNK) {
            let count = file::read_at(platform, fd, offset, &mut chunk)?;
            hasher.update(&chunk[..count]);
        }
        Ok(hasher.finalize())
    }

    /// What a manifest pins. It stands for the file, the segment, the probes and the image.
    pub fn digest(key: Hash, image: &[u8]) -> Hash {
        blake3::keyed_hash(key.as_bytes(), image)
    }

    pub fn load(&self, platform: &mut impl Platform, key: Hash) -> Result<Option<Vec<u8>>> {
        let flags = O_RDONLY | O_NOFOLLOW | O_NONBLOCK;
        let image = file::with(platform, &self.path(key), flags, 0, |platform, fd| {
            let status = file::status(platform, fd)?;
            let owned =
                status.owner == 0 || status.owner == own::simple(platform, Sysno::geteuid, [])?;
            let trusted = owned && status.mode & WRITABLE_BY_OTHERS == 0;
            ensure(
                trusted && status.is_regular() && status.size <= LARGEST_ENTRY,
                Errno::EPERM,
            )?;
            let stored = file::read(platform, fd, 0, CHECKSUM_SIZE)?;
            let image = file::read(platform, fd, CHECKSUM_SIZE as u64, status.size as usize)?;
            ensure(stored == checksum(key, &image), Errno::EIO)?;
            Ok(image)
        });
        Ok(recover(image)?.ok())
    }

    /// A cache that cannot be written only costs time.
    pub fn store(
        &self,
        platform: &mut impl Platform,
        console: &Console,
        key: Hash,
        image: &[u8],
    ) -> Result<()> {
        // Passing the limit would send the program a SIGXFSZ.
        if own::limit(platform, RLIMIT_FSIZE)? < (CHECKSUM_SIZE + image.len()) as u64 {
            return Ok(());
        }
        let path = self.path(key);
        remove(platform, &path)?;
        let stored = create(platform, &path, &[&checksum(key, image), image]);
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
    recover(own::call(
        platform,
        Sysno::unlink,
        &mut [Own::Path(path)],
        0,
    ))
    .map(drop)
}

/// Against accidents only: whoever can write an entry could compute any checksum.
fn checksum(key: Hash, image: &[u8]) -> [u8; CHECKSUM_SIZE] {
    XxHash64::oneshot(XxHash64::oneshot(0, key.as_bytes()), image).to_le_bytes()
}

fn hasher(segment_offset: u64, options: Options) -> Hasher {
    let mut key = [0; 32];
    key[..8].copy_from_slice(&segment_offset.to_le_bytes());
    key[8..10].copy_from_slice(&[options.blur.into(), options.trace.into()]);
    Hasher::new_keyed(&key)
}
