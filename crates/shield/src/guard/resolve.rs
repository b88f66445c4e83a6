//! From the names in a call to the places that they mean.

use alloc::{format, vec::Vec};

use abi::{
    calls::Errno,
    inherited::{Inode, Location},
    path,
};
use linux_raw_sys::general::AT_FDCWD;
use platform::Platform;

use super::{Checker, decode::Name};
use crate::{
    descriptors::Origin,
    error::{Result, ensure},
    own::file,
};

pub enum Place {
    Host(HostPlace),
    Private(Spot),
}

#[derive(Default)]
pub struct HostPlace {
    /// What the rules are asked about. `None` for a descriptor that was not opened by name.
    pub path: Option<Vec<u8>>,
    /// The descriptor, if the call gave no path.
    pub fd: Option<i32>,
    /// The path for Linux.
    pub told: Vec<u8>,
}

pub struct Spot {
    pub volume: u8,
    pub target: Target,
}

pub enum Target {
    Node(u64),
    Path {
        /// From the volume's root.
        rest: Vec<u8>,
        ending: Ending,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Name,
    Slash,
    /// `.` or `..`.
    Dots,
}

/// A name under `/proc` or `/dev` that leads somewhere else.
pub enum Alias<'a> {
    /// With the names after it.
    Descriptor(i32, Vec<&'a [u8]>),
    Executable,
    /// Another root, another process's files, or memory. With whether it ends in a link.
    Unknowable(bool),
}

impl Ending {
    fn of(path: &[u8]) -> Self {
        let mut parts = path.rsplit(|&byte| byte == b'/');
        match parts.find(|part| !part.is_empty()) {
            Some(b"." | b"..") => Self::Dots,
            _ if path.ends_with(b"/") => Self::Slash,
            _ => Self::Name,
        }
    }

    fn text(self) -> &'static [u8] {
        match self {
            Self::Name => b"",
            Self::Slash => b"/",
            Self::Dots => b"/.",
        }
    }
}

impl From<Inode> for Place {
    fn from(Inode { volume, node }: Inode) -> Self {
        let target = Target::Node(node);
        Self::Private(Spot { volume, target })
    }
}

/// `path` is resolved, and calls this process `self`.
pub fn alias(path: &[u8]) -> Option<Alias<'_>> {
    let number = |name: &[u8]| str::from_utf8(name).ok()?.parse().ok();
    let (is_own, rest) = match &Vec::from_iter(path::names(path))[..] {
        [
            b"dev",
            stream @ (b"stdin" | b"stdout" | b"stderr"),
            rest @ ..,
        ] => {
            let fd = i32::from(*stream != b"stdin") + i32::from(*stream == b"stderr");
            return Some(Alias::Descriptor(fd, rest.into()));
        }
        [b"dev", b"fd", fd, rest @ ..] => return Some(Alias::Descriptor(number(fd)?, rest.into())),
        [b"proc", who, b"task", _, rest @ ..] | [b"proc", who, rest @ ..] => {
            (matches!(*who, b"self" | b"thread-self"), rest.to_vec())
        }
        _ => return None,
    };
    match rest[..] {
        [b"fd", fd, ref rest @ ..] if is_own => Some(Alias::Descriptor(number(fd)?, rest.into())),
        [b"exe"] if is_own => Some(Alias::Executable),
        [b"fd" | b"map_files", _, ref rest @ ..] | [b"root" | b"cwd", ref rest @ ..] => {
            Some(Alias::Unknowable(rest.is_empty()))
        }
        [b"mem"] => Some(Alias::Unknowable(false)),
        _ => None,
    }
}

impl<P: Platform> Checker<'_, P> {
    /// Leaves in `args` what the host is to hear, if the place is the host's.
    pub(super) fn place_of(&mut self, name: Name, args: &mut [u64; 6]) -> Result<Place> {
        let (folder, index, follows, may_be_empty) = match name {
            Name::Descriptor(index) if (args[index] as i32) < 0 => return Err(Errno::EBADF.into()),
            Name::Descriptor(index) => return Ok(self.place_of_descriptor(args[index] as i32)),
            Name::Path {
                folder,
                path,
                follows,
                may_be_empty,
            } => (folder, path, follows, may_be_empty),
        };
        let fd = folder.map_or(AT_FDCWD, |index| args[index] as i32);
        let given = match args[index] {
            0 if may_be_empty => Vec::new(),
            address => self.space.path(address)?,
        };
        let place = match given.is_empty() && may_be_empty {
            true => self.place_of_descriptor(fd),
            false => self.resolve(fd, &given, follows)?,
        };
        if let Place::Host(host) = &place {
            args[index] = self.space.check_path(host.told.clone());
            if let Some(folder) = folder.filter(|_| host.told.starts_with(b"/")) {
                args[folder] = AT_FDCWD as u64;
            }
        }
        Ok(place)
    }

    pub(super) fn place_of_descriptor(&self, fd: i32) -> Place {
        let path = match (self.descriptors.origin(fd), &self.guard.directory) {
            (Some(Origin::Private(handle)), _) => return handle.inode.into(),
            (Some(Origin::Host(path)), _) => Some(path.clone()),
            (Some(Origin::Pinned(open)), _) => Some(open.file.copy.name.clone()),
            (None, Location::Private(inode)) if fd == AT_FDCWD => return (*inode).into(),
            (None, Location::Host(path)) if fd == AT_FDCWD => Some(path.clone()),
            (None, _) => None,
        };
        Place::Host(HostPlace {
            path,
            fd: Some(fd),
            told: Vec::new(),
        })
    }

    pub(super) fn resolve(&mut self, folder: i32, given: &[u8], follows: bool) -> Result<Place> {
        ensure(!given.is_empty(), Errno::ENOENT)?;
        let (base, starts_inside) = match given.starts_with(b"/") {
            true => (b"/".into(), false),
            false => self.base(folder)?,
        };
        let ending = Ending::of(given);
        let literal = path::resolve(&base, given);
        let own = format!("/proc/{}", self.threads.identity.pid);
        let mut path = match path::within(own.as_bytes(), &literal) {
            Some(rest) => path::resolve(b"/proc/self", rest),
            None => literal.clone(),
        };
        let mut told = match starts_inside || self.must_not_climb(&base, given) {
            true => [&literal, ending.text()].concat(),
            false => given.into(),
        };

        let follows = follows || ending != Ending::Name;
        match alias(&path) {
            Some(Alias::Descriptor(fd, rest)) if follows || !rest.is_empty() => {
                let is_ours =
                    self.files.owns(fd) || self.space.platform.own_descriptor() == Some(fd);
                ensure(!is_ours && fd >= 0, Errno::ENOENT)?;
                match self.place_of_descriptor(fd) {
                    _ if !rest.is_empty() => {
                        let (base, inside) = self.base(fd)?;
                        path = path::resolve(&base, &rest.join(&b'/'));
                        ensure(alias(&path).is_none(), Errno::EACCES)?;
                        if inside {
                            told = path.clone();
                        }
                    }
                    Place::Host(host) => path = host.path.unwrap_or(path),
                    private => return Ok(private),
                }
            }
            Some(Alias::Executable) if follows && self.guard.confines() => {
                path = self.guard.program.clone();
                told = path.clone();
            }
            Some(Alias::Unknowable(is_link)) => ensure(is_link && !follows, Errno::EACCES)?,
            _ => {}
        }
        Ok(match self.files.locate(&path) {
            Some((volume, rest)) => {
                let rest = rest.into();
                let target = Target::Path { rest, ending };
                Place::Private(Spot { volume, target })
            }
            None => Place::Host(HostPlace {
                path: Some(path),
                fd: None,
                told,
            }),
        })
    }

    pub(super) fn path_of(&mut self, inode: Inode) -> Result<Vec<u8>> {
        (self.files).with(self.space, inode.volume, |own| own.path_of(inode.node))
    }

    /// The path that names start from, and whether it is private.
    fn base(&mut self, fd: i32) -> Result<(Vec<u8>, bool)> {
        match self.place_of_descriptor(fd) {
            Place::Private(spot) => self.files.with(self.space, spot.volume, |volume| {
                let node = spot.node(volume)?;
                ensure(volume.is_folder(node)?, Errno::ENOTDIR)?;
                Ok((volume.path_of(node)?, true))
            }),
            Place::Host(HostPlace {
                path: Some(path), ..
            }) => Ok((path, false)),
            Place::Host(_) => {
                file::status(&mut self.space.platform, fd)?;
                ensure(!self.guard.confines(), Errno::EACCES)?;
                let name = file::name(&mut self.space.platform, fd).ok_or(Errno::EACCES)?;
                Ok((path::resolve(b"/", &name), false))
            }
        }
    }

    /// Linux would take `..` from wherever a link has led, and would hear private names.
    fn must_not_climb(&self, base: &[u8], given: &[u8]) -> bool {
        let names = Vec::from_iter(path::names(given));
        let mut climbs = (0..names.len()).filter(|&index| names[index] == b"..");
        climbs.any(|index| {
            let from = || path::resolve(base, &names[..index].join(&b'/'));
            self.guard.confines() || self.files.locate(&from()).is_some()
        })
    }
}
