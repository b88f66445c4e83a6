//! Calls that name the host's files: what each needs of the manifest.

use alloc::{format, string::String, vec::Vec};

use abi::{calls::Errno, inherited::Location, manifest::Use, path};
use linux_raw_sys::general::*;
use platform::Platform;

use super::{
    Checker, Intent,
    decode::{Named, Operation},
    resolve::{Alias, HostPlace, Place, alias},
};
use crate::{
    descriptors::Origin,
    error::{Result, ensure, recover},
    own::file,
    step::Step,
};

/// Where `stat` and `statx` have the size.
const SIZE_AT: [u64; 2] = [48, 40];

impl<P: Platform> Checker<'_, P> {
    pub(super) fn named_call(&mut self, call: Named, args: &mut [u64; 6]) -> Result<Option<Step>> {
        let first = self.place_of(call.first, args)?;
        let second = call.second.map(|name| self.place_of(name, args));
        let value = match (first, second.transpose()?) {
            (Place::Host(place), None) => self.host_name(call.operation, place, args)?,
            (Place::Host(from), Some(Place::Host(to))) => {
                self.check_write(&from)?;
                self.check_write(&to)?;
                if let (Operation::Rename(flags), Some(paths)) =
                    (call.operation, from.path.zip(to.path))
                {
                    self.intend(Intent::Rename(paths, flags & RENAME_EXCHANGE != 0));
                }
                None
            }
            (Place::Private(spot), None) => Some(self.private_name(call.operation, &spot)?),
            (Place::Private(from), Some(Place::Private(to))) if from.volume == to.volume => self
                .private_pair(call.operation, &from, &to)
                .map(|()| Some(0))?,
            _ => return Err(Errno::EXDEV.into()),
        };
        Ok(value.map(Step::Return))
    }

    pub(super) fn getcwd(&mut self, [to, room, ..]: [u64; 6]) -> Result<Option<Step>> {
        let mut path = match self.guard.directory.clone() {
            Location::Private(inode) => self.path_of(inode)?,
            // With the host's answer, the program would go on to names that are not listed.
            Location::Host(path) if self.guard.confines() => path,
            Location::Host(_) => return Ok(None),
        };
        path.push(0);
        ensure(path.len() as u64 <= room, Errno::ERANGE)?;
        self.space.write(to, &path)?;
        Ok(Some(Step::Return(path.len() as u64)))
    }

    /// The path to load for an `execve`, unless it is the one that the program gave.
    pub fn program_path(&mut self, folder: i32, given: &[u8]) -> Result<Option<Vec<u8>>> {
        if !self.guard.is_active() {
            return Ok(None);
        }
        let place = match given {
            b"" => self.place_of_descriptor(folder),
            _ => self.resolve(folder, given, true)?,
        };
        match place {
            Place::Private(_) => {
                self.refuse(Errno::EACCES, "private files cannot be executed".into())
            }
            Place::Host(host) if self.guard.confines() => {
                let named = host.path.filter(|path| alias(path).is_none());
                Ok(Some(named.ok_or(Errno::EACCES)?))
            }
            Place::Host(host) => Ok((host.told != given).then_some(host.told)),
        }
    }

    pub(super) fn check_write(&mut self, place: &HostPlace) -> Result<()> {
        match &place.path {
            Some(path) if !self.allow(Use::Write(path.clone()))? => {
                let path = String::from_utf8_lossy(path);
                let why = format!("the manifest does not allow changing {path:?}");
                self.refuse(Errno::EACCES, why)
            }
            Some(path) if place.fd.is_none() && self.leads_to_private_folder(path)? => {
                let why = "a private folder cannot be reached through a link; use its own path";
                self.refuse(Errno::EXDEV, why.into())
            }
            _ => Ok(()),
        }
    }

    /// Whether Linux would take `path` into its own folder of a private one's name, where the
    /// program's writes would lie in the clear.
    fn leads_to_private_folder(&mut self, path: &[u8]) -> Result<bool> {
        let platform = &mut self.space.platform;
        let mut id = |path: &[u8]| -> Result<_> {
            let status = recover(file::status_at(platform, AT_FDCWD, path, 0))?;
            Ok(status.ok().map(|status| status.id))
        };
        for folder in self.launch.private.folders() {
            if let Some(own) = id(folder.as_bytes())?
                && id(&path::resolve(path, b".."))? == Some(own)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// What is not listed does not exist: programs probe for many a file, and expect no other error.
    fn check_read(&mut self, place: &HostPlace, wanted: fn(Vec<u8>) -> Use) -> Result<()> {
        let Some(path) = place.path.as_ref().filter(|_| place.fd.is_none()) else {
            return Ok(());
        };
        if self.allow(wanted(path.clone()))? {
            return Ok(());
        }
        let why = || {
            let path = String::from_utf8_lossy(path);
            format!("the manifest does not allow reading {path:?}")
        };
        match self.allow(Use::Look(path.clone()))? {
            true => self.refuse(Errno::EACCES, why()),
            false if self.launch.show_refusals => self.refuse(Errno::ENOENT, why()),
            false => Err(Errno::ENOENT.into()),
        }
    }

    /// Gives the call's value if it is served here.
    fn host_name(
        &mut self,
        operation: Operation,
        place: HostPlace,
        args: &mut [u64; 6],
    ) -> Result<Option<u64>> {
        use Operation::*;
        match operation {
            Open { flags, at, .. } => return self.open_host(place, flags, at, args),
            Stat(to) | Statx(to) => {
                self.check_read(&place, Use::Look)?;
                if let Some(Origin::Pinned(open)) =
                    place.fd.and_then(|fd| self.descriptors.origin(fd))
                {
                    let at = to.wrapping_add(SIZE_AT[usize::from(matches!(operation, Statx(_)))]);
                    self.intend(Intent::Correct(at, open.file.copy.bytes.len() as u64));
                }
            }
            ReadLink { to, room } => {
                if let Some(target) = self.private_link(&place)? {
                    ensure(room > 0, Errno::EINVAL)?;
                    let target = &target[..target.len().min(room as usize)];
                    return self
                        .space
                        .write(to, target)
                        .map(|()| Some(target.len() as u64));
                }
                self.check_read(&place, Use::Look)?;
            }
            Statfs(_) | Access(_) | GetAttribute | ListAttributes => {
                self.check_read(&place, Use::Look)?;
            }
            Watch => self.check_read(&place, Use::Read)?,
            Enter => {
                self.check_read(&place, Use::Look)?;
                let named = place.path.filter(|path| alias(path).is_none());
                ensure(named.is_some() || !self.guard.confines(), Errno::EACCES)?;
                self.intend(Intent::Enter(named.unwrap_or_default()));
            }
            // `mkdir -p` tries each folder on the way, which need not be writable.
            MakeFolder(_) if self.is_there(&place)? => return Err(Errno::EEXIST.into()),
            // A device's node would open a door to it under an allowed name.
            MakeNode(mode) if matches!(mode & S_IFMT, S_IFCHR | S_IFBLK) => {
                ensure(!self.guard.confines(), Errno::EPERM)?;
            }
            MakeLink(index) => {
                self.check_write(&place)?;
                let target = self.space.path(args[index])?;
                self.check_link_target(&target)?;
                args[index] = self.space.check_path(target);
            }
            _ => self.check_write(&place)?,
        }
        Ok(None)
    }

    fn open_host(
        &mut self,
        place: HostPlace,
        flags: u32,
        at: Option<usize>,
        args: &mut [u64; 6],
    ) -> Result<Option<u64>> {
        let path = place.path.clone().unwrap_or_default();
        let rules = self.guard.rules.clone();
        if flags & O_PATH != 0 {
            self.check_read(&place, Use::Look)?;
        } else if flags & (O_ACCMODE | O_CREAT | O_TRUNC) != O_RDONLY {
            self.check_write(&place)?;
        } else if self.guard.pins(&path) {
            return self.open_pinned(&path, flags).map(Some);
        } else if let Some(at) = at.filter(|_| rules.is_some_and(|rules| rules.lists(&path))) {
            if !self.allow(Use::Read(path.clone()))? {
                args[at] |= u64::from(O_DIRECTORY);
            }
        } else {
            self.check_read(&place, Use::Read)?;
        }
        if alias(&path).is_none() {
            self.intend(Intent::Open(path, flags & O_CLOEXEC != 0));
        }
        Ok(None)
    }

    fn is_there(&mut self, place: &HostPlace) -> Result<bool> {
        let path = place.path.clone().unwrap_or_default();
        if !self.guard.confines() || !self.allow(Use::Look(path.clone()))? {
            return Ok(false);
        }
        let status = file::status_at(
            &mut self.space.platform,
            AT_FDCWD,
            &path,
            AT_SYMLINK_NOFOLLOW,
        );
        Ok(recover(status)?.is_ok())
    }

    /// Linux follows links, so one must not lead further than its own name may. A relative one
    /// would, after a rename.
    fn check_link_target(&mut self, target: &[u8]) -> Result<()> {
        let path = path::resolve(b"/", target);
        if self.files.locate(&path).is_some() && target.starts_with(b"/") {
            return self.refuse(Errno::EPERM, "a link cannot lead to a private file".into());
        }
        // Through one of these, an alias would go by a name that is not known for one.
        let holds_aliases = matches!(&path[..], b"/" | b"/dev" | b"/dev/fd")
            || path::within(b"/proc", &path).is_some();
        let is_plain = path == target && alias(&path).is_none() && !holds_aliases;
        if self.guard.confines() && !(is_plain && self.allow(Use::Write(path))?) {
            let why = "under a manifest, a new link must hold the whole path of a writable file";
            return self.refuse(Errno::EPERM, why.into());
        }
        Ok(())
    }

    /// The path of the private file that a link under `/proc/self/fd` stands for.
    fn private_link(&mut self, place: &HostPlace) -> Result<Option<Vec<u8>>> {
        let fd = match place.path.as_deref().map(|path| (path, alias(path))) {
            Some((path, Some(Alias::Descriptor(fd, _)))) if !path.starts_with(b"/dev/std") => fd,
            Some((b"/proc/self/cwd", _)) => AT_FDCWD,
            _ => return Ok(None),
        };
        let Place::Private(spot) = self.place_of_descriptor(fd) else {
            return Ok(None);
        };
        self.files.with(self.space, spot.volume, |volume| {
            let node = spot.node(volume)?;
            volume.path_of(node).map(Some)
        })
    }
}
