//! The files of a layout, whether they lie in a folder or in an archive.

use std::{
    collections::HashMap,
    ffi::OsStr,
    fs::{self, File, Metadata},
    io::{self, BufReader, Read, Seek},
    os::unix::{
        ffi::OsStrExt,
        fs::{FileExt, MetadataExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
    rc::Rc,
};

use abi::path;
use serde::{Deserialize, Serialize};
use tar::{Archive, EntryType};

use crate::{
    error::{About, invalid},
    stream::{BUFFER, Compression, Hashed, MOST_BYTES, Metered},
};

/// As skopeo and Podman have them before a path.
const TRANSPORTS: [&[u8]; 3] = [b"oci:", b"oci-archive:", b"docker-archive:"];
const MOST_MEMBERS: usize = 100_000;
const LONGEST_NAME: usize = 512;
const MOST_LINKS: usize = 8;

/// What a user gives to `--image`.
#[derive(Clone, Debug)]
pub struct Reference {
    pub path: PathBuf,
    /// Chooses among several.
    pub name: Option<String>,
}

impl Reference {
    /// `PATH` or `PATH:NAME`. Both may hold colons, so the longest path that exists is taken.
    pub fn find(text: &OsStr) -> io::Result<Self> {
        let whole = text.as_bytes();
        let bare = TRANSPORTS.iter().find_map(|own| whole.strip_prefix(*own));
        for text in bare.into_iter().chain([whole]) {
            let ends = (0..=text.len()).rev();
            for end in ends.filter(|&end| matches!(text.get(end), None | Some(b':'))) {
                let path = PathBuf::from(OsStr::from_bytes(&text[..end]));
                if path.try_exists().about(format_args!("{path:?}"))? {
                    let name = text.get(end + 1..).filter(|name| !name.is_empty());
                    let name = name.map(|name| String::from_utf8_lossy(name).into());
                    return Ok(Self { path, name });
                }
            }
        }
        invalid(format_args!(
            "there is no file or folder {text:?}; pageblind pulls no images, so save one with \
             `docker save` or `skopeo copy`"
        ))
    }
}

/// One state of one file that was read.
#[derive(Serialize, Deserialize)]
pub struct Stamp {
    /// Empty for the folder or the archive itself.
    name: String,
    version: ([u64; 3], [i64; 4]),
}

impl Stamp {
    fn new(name: &str, of: &Metadata) -> Self {
        let times = [of.mtime(), of.mtime_nsec(), of.ctime(), of.ctime_nsec()];
        Self {
            name: name.into(),
            version: ([of.dev(), of.ino(), of.len()], times),
        }
    }

    pub fn holds(&self, source: &Path) -> bool {
        let status = match self.name.is_empty() {
            true => fs::metadata(source),
            false => fs::metadata(source.join(&self.name)),
        };
        status.is_ok_and(|status| Self::new("", &status).version == self.version)
    }
}

/// A file, or a member of an archive.
#[derive(Clone)]
pub struct Part {
    file: Rc<File>,
    start: u64,
    pub length: u64,
}

impl Read for Part {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = buffer.len().min(self.length as usize);
        let count = self.file.read_at(&mut buffer[..wanted], self.start)?;
        self.start += count as u64;
        self.length -= count as u64;
        Ok(count)
    }
}

enum Member {
    File(Part),
    /// `docker save` links the layers that are the same.
    Link(Vec<u8>),
}

enum Place {
    Folder(PathBuf),
    Archive(HashMap<Vec<u8>, Member>),
}

pub struct Source {
    place: Place,
    pub stamps: Vec<Stamp>,
}

impl Source {
    /// A compressed archive is expanded into a nameless file in `scratch`.
    pub fn open(path: &Path, scratch: &Path) -> io::Result<Self> {
        let status = fs::metadata(path)?;
        let place = match status.is_dir() {
            true => Place::Folder(path.into()),
            false => Place::Archive(members(expanded(open(path)?.0, scratch)?)?),
        };
        let stamps = vec![Stamp::new("", &status)];
        Ok(Self { place, stamps })
    }

    /// `..` leads no further than the top.
    pub fn part(&mut self, name: &str) -> io::Result<Part> {
        let mut name = path::resolve(b"/", name.as_bytes());
        match &self.place {
            Place::Folder(folder) => {
                let name = String::from_utf8_lossy(&name[1..]);
                let (file, status) = open(&folder.join(&*name))?;
                self.stamps.push(Stamp::new(&name, &status));
                Ok(Part {
                    file: file.into(),
                    start: 0,
                    length: status.len(),
                })
            }
            Place::Archive(members) => {
                for _ in 0..MOST_LINKS {
                    match members.get(&name) {
                        Some(Member::File(part)) => return Ok(part.clone()),
                        Some(Member::Link(target)) => name.clone_from(target),
                        None => break,
                    }
                }
                let why = "the archive lacks it";
                Err(io::Error::new(io::ErrorKind::NotFound, why))
            }
        }
    }
}

/// Without waiting for a pipe's writer.
fn open(path: &Path) -> io::Result<(File, Metadata)> {
    let mut options = File::options();
    let file = (options.read(true).custom_flags(libc::O_NONBLOCK)).open(path)?;
    match file.metadata()? {
        status if status.is_file() => Ok((file, status)),
        _ => invalid("it is not a regular file"),
    }
}

fn expanded(file: File, scratch: &Path) -> io::Result<File> {
    let mut reader = BufReader::with_capacity(BUFFER, file);
    let mut file = match Compression::of(&mut reader)? {
        Compression::None => reader.into_inner(),
        compression => {
            let (mut copy, mut left) = (tempfile::tempfile_in(scratch)?, MOST_BYTES);
            let stream = Hashed::new(compression.undo(reader), &mut left);
            io::copy(&mut BufReader::with_capacity(BUFFER, stream), &mut copy)?;
            copy
        }
    };
    file.rewind().map(|()| file)
}

fn members(file: File) -> io::Result<HashMap<Vec<u8>, Member>> {
    let (file, mut members) = (Rc::new(file), HashMap::new());
    let (reader, meter) = Metered::new(&*file);
    let (mut archive, size) = (Archive::new(reader), file.metadata()?.len());
    for (count, entry) in archive.entries_with_seek()?.enumerate() {
        let Ok(entry) = entry else {
            return invalid("it is no tar archive, or a damaged one");
        };
        meter.expect_header();
        let name = path::resolve(b"/", &entry.path_bytes());
        let target = entry.link_name_bytes().unwrap_or_default();
        if count == MOST_MEMBERS || name.len().max(target.len()) > LONGEST_NAME {
            return invalid("it is no archive of an image; make one with `docker save`");
        }
        let (start, length) = (entry.raw_file_position(), entry.size());
        let member = match entry.header().entry_type() {
            EntryType::Regular if start.saturating_add(length) > size => {
                return invalid("the archive is cut short");
            }
            EntryType::Regular => Member::File(Part {
                file: file.clone(),
                start,
                length,
            }),
            EntryType::Link => Member::Link(path::resolve(b"/", &target)),
            EntryType::Symlink => {
                Member::Link(path::resolve(&path::resolve(&name, b".."), &target))
            }
            _ => continue,
        };
        members.insert(name, member);
    }
    Ok(members)
}
