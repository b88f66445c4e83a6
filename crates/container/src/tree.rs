//! Applies layers to a folder that nobody else can reach.
//!
//! Linux is never given a path with a link on its way: [`resolve`] follows links as the container's
//! program will, with the folder as its root.

use std::{
    collections::HashSet,
    ffi::{OsStr, OsString},
    fs::{self, File, Permissions},
    hash::{BuildHasher, RandomState},
    io::{self, ErrorKind, Read},
    os::unix::{
        ffi::OsStrExt,
        fs::{MetadataExt, PermissionsExt, symlink},
    },
    path::{Path, PathBuf},
};

use abi::path::names;
use rustix::fs::{AtFlags, CWD, Mode, Timespec, Timestamps};
use tar::{Archive, Entry, EntryType};

use crate::{
    error::{About, invalid},
    stream::{MOST_BYTES, Metered, TOO_LARGE},
};

const WHITEOUT: &[u8] = b".wh.";
/// After that prefix, it hides all that lower layers have in the folder.
const OPAQUE: &[u8] = b".wh..opq";
/// The names on one way, with those of its links. That bounds the depth of folders too.
const MOST_STEPS: usize = 256;
const MOST_ENTRIES: u32 = 2_000_000;
const LONGEST_TAIL: u64 = 1 << 20;
/// Mounts come here, and must not be led elsewhere.
const MOUNTED: [&str; 3] = ["dev", "proc", "sys"];
const HOSTS: &str = "127.0.0.1 localhost\n::1 localhost\n";

pub struct Tree<'a> {
    root: &'a Path,
    /// Bytes that were free on its disk.
    room: u64,
    bytes: u64,
    entries: u32,
    /// Hashes of the paths that this layer has made, and of their folders. Whiteouts spare them.
    made: HashSet<u64>,
    hasher: RandomState,
}

impl<'a> Tree<'a> {
    pub fn new(root: &'a Path) -> io::Result<Self> {
        make_folder(root, 0o755)?;
        let disk = rustix::fs::statvfs(root)?;
        let room = disk.f_bavail.saturating_mul(disk.f_frsize);
        Ok(Self {
            root,
            // A tmpfs without a limit gives no size.
            room: if disk.f_blocks == 0 { u64::MAX } else { room },
            bytes: 0,
            entries: 0,
            made: HashSet::new(),
            hasher: RandomState::new(),
        })
    }

    pub fn apply(&mut self, layer: &mut dyn Read) -> io::Result<()> {
        self.made.clear();
        let (reader, meter) = Metered::new(layer);
        let mut archive = Archive::new(reader);
        for entry in archive.entries()? {
            let mut entry = entry?;
            let name = entry.path()?.into_owned();
            meter.expect_contents();
            self.add(&name, &mut entry)
                .about(format_args!("{name:?}"))?;
            meter.expect_header();
        }
        meter.expect_contents();
        let mut tail = archive.into_inner().take(LONGEST_TAIL);
        match io::copy(&mut tail, &mut io::sink())? {
            LONGEST_TAIL => invalid("it goes on after its end"),
            _ => Ok(()),
        }
    }

    /// Adds what a container engine would, and `folders`.
    pub fn finish<'b>(mut self, folders: impl Iterator<Item = &'b String>) -> io::Result<()> {
        for name in MOUNTED {
            let path = self.root.join(name);
            remove(&path).and_then(|()| make_folder(&path, 0o755))?;
        }
        let tmp = self.root.join("tmp");
        if tmp.symlink_metadata().is_err() {
            make_folder(&tmp, 0o1777)?;
        }
        for name in folders.map(Path::new).chain([Path::new("etc")]) {
            let path = resolve(self.root, name)?;
            self.make_way(&path).about(format_args!("{name:?}"))?;
        }
        let hosts = resolve(self.root, "etc".as_ref())?.join("hosts");
        if !hosts.symlink_metadata().is_ok_and(|own| own.len() > 0) {
            remove(&hosts)?;
            fs::write(&hosts, HOSTS)?;
            fs::set_permissions(&hosts, Permissions::from_mode(0o644))?;
            set_time(&hosts, 0)?;
        }
        Ok(())
    }

    fn add(&mut self, name: &Path, entry: &mut Entry<impl Read>) -> io::Result<()> {
        self.charge(entry.size())?;
        let kind = entry.header().entry_type();
        if kind == EntryType::XGlobalHeader {
            return io::copy(entry, &mut io::sink()).map(drop);
        }
        let Some((folder, last)) = self.locate(name)? else {
            return match kind.is_dir() {
                true => Ok(()),
                false => invalid("the root must be a folder"),
            };
        };
        self.make_way(&folder)?;
        for own in folder.ancestors() {
            self.made.insert(self.hasher.hash_one(own));
        }
        let time = folder.metadata()?.mtime();
        match last.as_bytes().strip_prefix(WHITEOUT) {
            Some(OPAQUE) => self.hide_within(&folder)?,
            Some(b"" | b"." | b"..") => return invalid("this whiteout names no file"),
            Some(hidden) => self.hide(&folder.join(OsStr::from_bytes(hidden)))?,
            None => self.make(&folder.join(last), entry)?,
        }
        set_time(&folder, time)
    }

    /// The folder that an entry lies in, and its name there. `None` for the root.
    fn locate<'b>(&self, name: &'b Path) -> io::Result<Option<(PathBuf, &'b OsStr)>> {
        if steps(name).any(|step| step == "..") {
            return invalid("a name in a layer cannot have `..`");
        }
        let Some((folder, last)) = name.parent().zip(name.file_name()) else {
            return Ok(None);
        };
        Ok(Some((resolve(self.root, folder)?, last)))
    }

    fn make(&mut self, path: &Path, entry: &mut Entry<impl Read>) -> io::Result<()> {
        let header = entry.header();
        // No set-id bits: all files are their unpacker's.
        let (mode, time) = (header.mode()? & 0o1777, header.mtime()?);
        let kind = match header.entry_type() {
            EntryType::Regular if entry.path_bytes().ends_with(b"/") => EntryType::Directory,
            kind => kind,
        };
        let target = entry.link_name()?.unwrap_or_default().into_owned();
        let stays = kind.is_dir() && is_folder(path);
        if !stays {
            remove(path)?;
        }
        self.made.insert(self.hasher.hash_one(path));
        match kind {
            EntryType::Directory if stays => set_folder_mode(path, mode)?,
            EntryType::Directory => make_folder(path, mode)?,
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                write(path, mode, entry)?;
            }
            EntryType::Symlink => symlink(target, path)?,
            EntryType::Link => {
                let (folder, last) = self.locate(&target)?.ok_or(ErrorKind::IsADirectory)?;
                let linked = fs::hard_link(folder.join(last), path);
                return linked.about(format_args!("its target {target:?}"));
            }
            EntryType::Fifo => {
                rustix::fs::mkfifoat(CWD, path, Mode::empty())?;
                fs::set_permissions(path, Permissions::from_mode(mode))?;
            }
            EntryType::Char | EntryType::Block => return Ok(()),
            _ => return invalid("its type is unknown"),
        }
        set_time(path, time.try_into().unwrap_or(0))
    }

    /// Makes the missing folders of a resolved path.
    fn make_way(&mut self, path: &Path) -> io::Result<()> {
        let missing = Vec::from_iter(path.ancestors().take_while(|own| !is_folder(own)));
        missing.into_iter().rev().try_for_each(|folder| {
            self.charge(0)?;
            make_folder(folder, 0o755).map_err(|error| match error.kind() {
                ErrorKind::AlreadyExists => ErrorKind::NotADirectory.into(),
                _ => error,
            })
        })
    }

    fn hide(&mut self, path: &Path) -> io::Result<()> {
        // Or whiteouts could have one folder read without end.
        self.charge(0)?;
        match self.made.contains(&self.hasher.hash_one(path)) {
            false => remove(path),
            true if is_folder(path) => self.hide_within(path),
            true => Ok(()),
        }
    }

    fn hide_within(&mut self, folder: &Path) -> io::Result<()> {
        fs::read_dir(folder)?.try_for_each(|entry| self.hide(&entry?.path()))
    }

    /// For one entry, before any of it is read.
    fn charge(&mut self, size: u64) -> io::Result<()> {
        (self.entries, self.bytes) = (self.entries + 1, self.bytes.saturating_add(size));
        if self.entries > MOST_ENTRIES {
            invalid("an image can have at most 2,000,000 entries")
        } else if self.bytes > MOST_BYTES {
            invalid(TOO_LARGE)
        } else if self.bytes > self.room {
            let room = self.room >> 20;
            invalid(format_args!("the cache's disk has only {room} MiB free"))
        } else {
            Ok(())
        }
    }
}

/// Where `name` leads for a program whose root is `root`. No part of the result is a link.
pub fn resolve(root: &Path, name: &Path) -> io::Result<PathBuf> {
    let mut path = root.to_owned();
    let mut ahead = Vec::from_iter(steps(name).rev().map(OsString::from));
    for _ in 0..MOST_STEPS {
        match ahead.pop() {
            None => return Ok(path),
            Some(step) if step == ".." => _ = path != root && path.pop(),
            Some(step) => match fs::read_link(path.join(&step)) {
                Ok(target) => {
                    if target.is_absolute() {
                        path = root.to_owned();
                    }
                    ahead.extend(steps(&target).rev().map(OsString::from));
                }
                Err(error) => match error.raw_os_error() {
                    Some(libc::EINVAL | libc::ENOENT | libc::ENOTDIR) => path.push(step),
                    _ => return Err(error),
                },
            },
        }
    }
    invalid("there are more than 255 folders and links on its way")
}

fn steps(path: &Path) -> impl DoubleEndedIterator<Item = &OsStr> {
    names(path.as_os_str().as_bytes()).map(OsStr::from_bytes)
}

fn write(path: &Path, mode: u32, entry: &mut Entry<impl Read>) -> io::Result<()> {
    let mut extensions = entry.pax_extensions()?.into_iter().flatten().flatten();
    let is_sparse = extensions.any(|own| own.key_bytes().starts_with(b"GNU.sparse."));
    if is_sparse || entry.header().entry_type().is_gnu_sparse() {
        return invalid("a layer cannot have sparse files");
    }
    let mut file = File::create_new(path)?;
    if io::copy(entry, &mut file)? != entry.size() {
        return invalid("it is cut short");
    }
    file.set_permissions(Permissions::from_mode(mode))
}

fn is_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|own| own.is_dir())
}

fn make_folder(path: &Path, mode: u32) -> io::Result<()> {
    fs::create_dir(path).and_then(|()| set_folder_mode(path, mode))
}

/// Its owner can always fill it, and remove it.
fn set_folder_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode | 0o700))
}

fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::IsADirectory => fs::remove_dir_all(path),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

/// Python's bytecode, for one, is good only while its source keeps its time.
fn set_time(path: &Path, tv_sec: i64) -> io::Result<()> {
    let time = Timespec { tv_sec, tv_nsec: 0 };
    let times = Timestamps {
        last_access: time,
        last_modification: time,
    };
    Ok(rustix::fs::utimensat(
        CWD,
        path,
        &times,
        AtFlags::SYMLINK_NOFOLLOW,
    )?)
}
