//! Starting the guard, taking the owner's secrets, and passing on at `execve`.

use alloc::{format, sync::Arc, vec::Vec};
use core::sync::atomic::Ordering::Relaxed;

use abi::{
    calls::{Errno, Sysno},
    inherited::{Inherited, Location, Open},
    launch::Launch,
    layout::PROGRAM,
    manifest::Use,
    path,
};
use linux_raw_sys::general::{O_CLOEXEC, S_IFDIR, S_IFREG};
use platform::Platform;
use trust::sealing::Key;

use super::{Checker, Guard};
use crate::{
    descriptors::Origin,
    error::{End, Error, Result, describe, ensure, recover},
    own::{self, Own, file},
    private::{Files, Keeper, MOST_AT_ONCE},
    rules::Rules,
};

pub(super) fn linux_directory(platform: &mut impl Platform) -> Result<Vec<u8>> {
    let mut path = [0; 4096];
    let room = path.len() as u64;
    own::call(
        platform,
        Sysno::getcwd,
        &mut [Own::Out(&mut path), Own::Int(room)],
        room,
    )?;
    let name = path.split(|&byte| byte == 0).next().unwrap_or_default();
    Ok(path::resolve(b"/", name))
}

impl Guard {
    pub fn new(platform: &mut impl Platform, launch: &Launch, files: &Files) -> Result<Self> {
        let Some(rules) = Rules::of(launch) else {
            return Ok(Self::default());
        };
        let mut guard = Self::default();
        if let Some(inherited) = launch.inherited() {
            guard.program = inherited.program.clone();
            guard.directory = inherited.directory.clone();
        } else {
            let entered = recover(first_directory(platform, &rules, files))?;
            guard.directory = entered.map_err(|errno| {
                let name = rules.manifest().map_or(".", |manifest| &manifest.directory);
                Error::failed(format!("cannot start in {name:?}: {}", describe(errno)))
            })?;
        }
        if !files.is_empty() {
            guard.umask = own::simple(platform, Sysno::umask, [0])?;
            own::simple(platform, Sysno::umask, [guard.umask.into()])?;
        }
        guard.rules = Some(Arc::new(rules));
        Ok(guard)
    }

    /// The path under which the program that this runtime runs is pinned.
    pub fn program(&self) -> &[u8] {
        &self.program
    }

    /// Notes the first program of a run: the path that was run, and the file that was loaded.
    pub fn started(
        &mut self,
        platform: &mut impl Platform,
        path: &[u8],
        loaded: &[u8],
    ) -> Result<()> {
        self.program = loaded.into();
        let gate = self.gate();
        let resolved = path::resolve(gate.directory.unwrap_or(b"/"), path);
        let rules = gate.rules;
        rules
            .map_or(Ok(true), |rules| {
                rules.allow(platform, Use::Program(resolved))
            })
            .map(drop)
    }
}

fn first_directory(platform: &mut impl Platform, rules: &Rules, files: &Files) -> Result<Location> {
    let path = match rules.manifest() {
        Some(manifest) => manifest.directory.clone().into(),
        None => linux_directory(platform)?,
    };
    if let Some((volume, rest)) = files.locate(&path) {
        ensure(rest.is_empty(), Errno::ENOENT)?;
        return Ok(Location::Private(files.root(volume)));
    }
    if rules.manifest().is_some() {
        own::call(platform, Sysno::chdir, &mut [Own::Path(&path)], 0)?;
    }
    Ok(Location::Host(path))
}

impl<P: Platform> Checker<'_, P> {
    /// Opens the sealed folders, or goes on with what the last runtime had open.
    pub fn open_files(&mut self, key: Option<Key>) -> Result<()> {
        if let Some(key) = key {
            let keeper = Keeper::Files {
                paths: self.launch.marks.clone(),
                accepts_rollback: self.launch.accepts_rollback,
            };
            self.give_sealing_key(key, &keeper)?;
        }
        let Some(inherited) = self.launch.inherited().cloned() else {
            return Ok(());
        };
        if let Some(shared) = inherited.private {
            self.files.inherit(&mut self.space.platform, shared)?;
        }
        for (fd, open) in inherited.descriptors {
            let origin = match open {
                Open::Host(path) => Origin::Host(path),
                Open::Pinned { path, offset } => self.load_pinned(&path, fd, offset)?,
                Open::Private(handle) => Origin::Private(handle),
            };
            self.track(fd, origin, false);
        }
        Ok(())
    }

    /// Until then, a sealed folder answers `ENOKEY`. A wrong key ends the run.
    pub fn give_sealing_key(&mut self, key: Key, keeper: &Keeper) -> Result<()> {
        self.files.unseal(self.space, key, keeper)
    }

    /// Makes or replaces a file in a private folder, and the folders on the way to it.
    pub fn give_private_file(&mut self, path: &[u8], contents: &[u8]) -> Result<()> {
        let path = path::resolve(b"/", path);
        let (volume, rest) = self.files.locate(&path).ok_or(Errno::EXDEV)?;
        self.files.with(self.space, volume, |volume| {
            let mut make = |end: usize, mode: u32| {
                let entry = volume.find(&rest[..end])?;
                entry
                    .node
                    .map_or_else(|| volume.create(Some(&entry), mode), Ok)
            };
            for end in (0..rest.len()).filter(|&end| rest[end] == b'/') {
                make(end, S_IFDIR | 0o700)?;
            }
            let node = make(rest.len(), S_IFREG | 0o600)?;
            volume.resize(node, 0)?;
            let mut parts = (0..)
                .step_by(MOST_AT_ONCE)
                .zip(contents.chunks(MOST_AT_ONCE));
            parts.try_for_each(|(offset, part)| volume.write(node, offset, part))
        })
    }

    /// In a forked child that is to go its own way: it keeps a copy of the folders in memory, and
    /// loses the sealed ones until it gets their key.
    pub fn detach_private_files(&mut self) -> Result<()> {
        self.files.detach(self.space)?;
        let platform = &mut self.space.platform;
        let mut renewed: Vec<(u64, i32)> = Vec::new();
        for (fd, own) in self.descriptors.iter() {
            let Some(Origin::Private(handle)) = own.origin else {
                continue;
            };
            let twin = renewed.iter().find(|(id, _)| *id == handle.description);
            let flags = if own.closes_on_exec { O_CLOEXEC } else { 0 };
            let from = match twin {
                Some(&(_, twin)) => own::simple(platform, Sysno::dup, [twin as u64])? as i32,
                None => self.files.stand_in(platform, handle.description, 0)?,
            };
            own::simple(
                platform,
                Sysno::dup3,
                [from as u64, fd as u64, flags.into()],
            )?;
            file::close(platform, from);
            renewed.push((handle.description, fd));
        }
        Ok(())
    }

    /// A run that loses what it wrote must not end as if all were well.
    pub fn end_with_files(&mut self, end: End, borrows_memory: bool) -> End {
        // With a message, pageblind has stopped the run, and the files may be in doubt.
        if end.message.is_some() {
            return end;
        }
        match self.leave_files(borrows_memory) {
            Ok(()) => end,
            Err(Error::Errno(errno)) => {
                Error::failed(format!("cannot store a private file: {}", describe(errno)))
                    .into_end()
            }
            Err(error) => error.into_end(),
        }
    }

    /// Stores what the program wrote through shared mappings, before they go with its memory, and
    /// marks the sealed folders.
    fn leave_files(&mut self, borrows_memory: bool) -> Result<()> {
        if !borrows_memory {
            self.files.write_back(self.space, &PROGRAM, false)?;
        }
        self.files.mark(self.space)
    }

    /// What the runtime needs that is to run the file pinned as `program`.
    pub fn bequeath(
        &mut self,
        program: Vec<u8>,
        borrows_memory: bool,
    ) -> Result<Option<Inherited>> {
        if !self.guard.is_active() {
            return Ok(None);
        }
        self.leave_files(borrows_memory)?;
        self.files.share(self.space)?;
        let (mut descriptors, mut closed) = (Vec::new(), Vec::new());
        for (fd, own) in self.descriptors.iter() {
            let Some(origin) = &own.origin else { continue };
            let open = match origin {
                Origin::Host(path) => Open::Host(path.clone()),
                Origin::Pinned(open) => Open::Pinned {
                    path: open.file.copy.name.clone(),
                    offset: open.offset.load(Relaxed),
                },
                Origin::Private(handle) => Open::Private(*handle),
            };
            match (own.closes_on_exec, open) {
                (false, open) => descriptors.push((fd, open)),
                (true, Open::Private(handle)) => closed.push(handle.inode),
                (true, _) => {}
            }
        }
        Ok(Some(Inherited {
            program,
            directory: self.guard.directory.clone(),
            descriptors,
            private: self.files.handover(closed.into_iter()),
        }))
    }
}
