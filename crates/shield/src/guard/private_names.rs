//! Calls that name private files.

use abi::{calls::Errno, inherited::Location};
use linux_raw_sys::general::*;
use platform::Platform;

use super::{
    Checker,
    decode::{Operation, Unit},
    explain_claim,
    resolve::{Ending, Spot, Target},
};
use crate::{
    descriptors::Origin,
    error::{Result, ensure},
    memory::Space,
    own::NANOSECONDS,
    private::{Entry, Time, Volume},
};

impl Spot {
    /// What is there now.
    pub fn node<P: Platform>(&self, volume: &mut Volume<P>) -> Result<u64> {
        Ok(self.find(volume)?.ok_or(Errno::ENOENT)?)
    }

    fn find<P: Platform>(&self, volume: &mut Volume<P>) -> Result<Option<u64>> {
        let (node, ending) = match &self.target {
            Target::Node(node) => (Some(*node), Ending::Name),
            Target::Path { rest, ending } => (volume.find(rest)?.node, *ending),
        };
        let is_folder = node.map_or(Ok(true), |node| volume.is_folder(node))?;
        ensure(is_folder || ending == Ending::Name, Errno::ENOTDIR)?;
        Ok(node)
    }

    /// The name, to give or to take away. `for_folder` if a folder is to get it.
    fn entry<P: Platform>(&self, volume: &mut Volume<P>, for_folder: bool) -> Result<Entry<'_>> {
        let exists = self.find(volume)?.is_some();
        match &self.target {
            Target::Path { rest, ending } => {
                let fits = match ending {
                    Ending::Name => true,
                    Ending::Slash => exists || for_folder,
                    Ending::Dots => false,
                };
                ensure(fits, if exists { Errno::EINVAL } else { Errno::ENOENT })?;
                volume.find(rest)
            }
            Target::Node(_) => Err(Errno::EINVAL.into()),
        }
    }

    fn create<P: Platform>(&self, volume: &mut Volume<P>, mode: u32) -> Result<u64> {
        ensure(self.find(volume)?.is_none(), Errno::EEXIST)?;
        let entry = self.entry(volume, mode & S_IFMT == S_IFDIR)?;
        volume.create(Some(&entry), mode)
    }

    fn open<P: Platform>(&self, volume: &mut Volume<P>, flags: u32, mode: u32) -> Result<u64> {
        let asks = |flag: u32| flags & flag == flag;
        let found = self.find(volume)?;
        if asks(O_CREAT) && (found.is_none() || asks(O_EXCL)) {
            return self.create(volume, S_IFREG | mode);
        }
        let node = found.ok_or(Errno::ENOENT)?;
        let is_folder = volume.is_folder(node)?;
        ensure(is_folder || !asks(O_DIRECTORY), Errno::ENOTDIR)?;
        if asks(O_TMPFILE) {
            ensure(flags & O_ACCMODE != O_RDONLY, Errno::EINVAL)?;
            volume.permit(node, W_OK)?;
            return volume.create(None, S_IFREG | mode);
        }
        let reads = flags & O_ACCMODE != O_WRONLY && !asks(O_PATH);
        let writes = flags & O_ACCMODE != O_RDONLY || asks(O_TRUNC);
        ensure(!is_folder || !writes && !asks(O_CREAT), Errno::EISDIR)?;
        volume.permit(node, u32::from(reads) * R_OK + u32::from(writes) * W_OK)?;
        if asks(O_TRUNC) {
            volume.resize(node, 0)?;
        }
        Ok(node)
    }
}

impl<P: Platform> Checker<'_, P> {
    pub(super) fn private_name(&mut self, operation: Operation, spot: &Spot) -> Result<u64> {
        use Operation::*;
        let permissions = 0o7777 & !self.guard.umask;
        if let Open { flags, mode, .. } = operation {
            return self.open_private(spot, flags, mode & permissions);
        }
        let directory = &mut self.guard.directory;
        self.files
            .with(self.space, spot.volume, |volume| match operation {
                MakeFolder(mode) => spot.create(volume, S_IFDIR | mode & permissions).map(drop),
                MakeNode(mode) if matches!(mode & S_IFMT, 0 | S_IFREG) => {
                    spot.create(volume, S_IFREG | mode & permissions).map(drop)
                }
                // As a file system without them answers.
                MakeNode(_) | MakeLink(_) => Err(Errno::EPERM.into()),
                Remove { folder } => {
                    let entry = spot.entry(volume, true)?;
                    volume.remove(&entry, folder)
                }
                Enter => {
                    let node = spot.node(volume)?;
                    ensure(volume.is_folder(node)?, Errno::ENOTDIR)?;
                    volume.permit(node, X_OK)?;
                    *directory = Location::Private(volume.inode(node));
                    Ok(())
                }
                _ => {
                    let node = spot.node(volume)?;
                    on_node(volume, operation, node)
                }
            })?;
        Ok(0)
    }

    pub(super) fn private_pair(
        &mut self,
        operation: Operation,
        from: &Spot,
        to: &Spot,
    ) -> Result<()> {
        self.files.with(self.space, from.volume, |volume| {
            if matches!(operation, Operation::Rename(_)) {
                // Linux walks to both names before it misses either.
                from.find(volume).and(to.find(volume))?;
            }
            let node = from.node(volume)?;
            let new = to.entry(volume, volume.is_folder(node)?)?;
            match operation {
                Operation::Rename(flags) => {
                    let old = from.entry(volume, true)?;
                    volume.rename(&old, &new, flags)
                }
                _ => volume.link(node, &new),
            }
        })
    }

    fn open_private(&mut self, spot: &Spot, mut flags: u32, mode: u32) -> Result<u64> {
        if flags & O_PATH != 0 {
            flags &= O_PATH | O_DIRECTORY | O_CLOEXEC;
        }
        let makes_folder = flags & (O_CREAT | O_DIRECTORY) == O_CREAT | O_DIRECTORY;
        ensure(
            flags & O_ACCMODE != O_ACCMODE && !makes_folder,
            Errno::EINVAL,
        )?;
        let opened = self.files.with(self.space, spot.volume, |volume| {
            volume.open(flags, |volume| spot.open(volume, flags, mode))
        });
        let (fd, handle) = explain_claim(self.console, &mut self.space.platform, opened)?;
        self.adopt(fd, Origin::Private(handle), flags)
    }
}

fn on_node<P: Platform>(volume: &mut Volume<P>, operation: Operation, node: u64) -> Result<()> {
    use Operation::*;
    match operation {
        Stat(to) => volume
            .stat(node)
            .and_then(|stat| volume.space.put(to, stat)),
        Statx(to) => volume
            .statx(node)
            .and_then(|stat| volume.space.put(to, stat)),
        Statfs(to) => volume.space.put(to, volume.statfs()),
        Access(need) => {
            ensure(need & !(R_OK | W_OK | X_OK) == 0, Errno::EINVAL)?;
            volume.permit(node, need)
        }
        ReadLink { .. } => Err(Errno::EINVAL.into()),
        SetMode(mode) => volume.set_mode(node, mode),
        SetOwner(ids) => volume.set_owner(ids),
        SetTimes(address, unit) => {
            let times = times(volume.space, address, unit)?;
            volume.set_times(node, times)
        }
        Truncate(size) => {
            volume.permit(node, W_OK)?;
            volume.resize(node, size.try_into().map_err(|_| Errno::EINVAL)?)
        }
        _ => Err(Errno::EOPNOTSUPP.into()),
    }
}

fn times<P: Platform>(space: &mut Space<P>, address: u64, unit: Unit) -> Result<[Time; 2]> {
    let pairs: [[i64; 2]; 2] = match unit {
        _ if address == 0 => return Ok([Time::Now; 2]),
        Unit::None => space.get::<[i64; 2]>(address)?.map(|seconds| [seconds, 0]),
        _ => space.get(address)?,
    };
    let second = NANOSECONDS as i64;
    let scale = if unit == Unit::Microseconds { 1000 } else { 1 };
    let [accessed, modified] = pairs.map(|[seconds, fraction]| match u32::try_from(fraction) {
        Ok(UTIME_NOW) if unit == Unit::Nanoseconds => Ok(Time::Now),
        Ok(UTIME_OMIT) if unit == Unit::Nanoseconds => Ok(Time::Keep),
        Ok(_) if fraction * scale < second => {
            let whole = seconds.saturating_mul(second);
            Ok(Time::At(whole.saturating_add(fraction * scale)))
        }
        _ => Err(Errno::EINVAL),
    });
    Ok([accessed?, modified?])
}
