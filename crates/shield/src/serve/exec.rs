//! `execve`: check the new program here, where an error can still be returned, then start a new
//! runtime for it.

use alloc::{boxed::Box, format, string::String, vec::Vec};

use abi::{
    calls::{Errno, Sysno},
    launch::{self, Handover, Launch, Program},
};
use linux_raw_sys::general::{
    AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW, F_SETFD, RLIMIT_STACK, S_IFLNK, S_IFMT,
};
use platform::Platform;

use super::{Spawner, confinement::check_execution};
use crate::{
    descriptors::Output,
    error::{Result, ensure, recover},
    loader::find::Executable,
    own::{self, file},
};

/// Linux's limits: for one string, and for all of them under the smallest and the largest stack.
const LONGEST_STRING: usize = 128 << 10;
const LEAST_BYTES: usize = 128 << 10;
const MOST_BYTES: usize = 6 << 20;

impl<P: Platform> Spawner<'_, P> {
    pub fn execve(&mut self, [path, arguments, environment, ..]: [u64; 6]) -> Result<()> {
        self.execveat([AT_FDCWD as u64, path, arguments, environment, 0, 0])
    }

    pub fn execveat(
        &mut self,
        [directory, path, arguments, environment, flags, _]: [u64; 6],
    ) -> Result<()> {
        let (directory, flags) = (directory as i32, flags as u32);
        ensure(
            flags & !(AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW) == 0,
            Errno::EINVAL,
        )?;
        let mut path = self.space.path(path)?;
        ensure(
            !path.is_empty() || flags & AT_EMPTY_PATH != 0,
            Errno::ENOENT,
        )?;
        let guarded = self.checker().program_path(directory, &path)?;
        if flags & AT_SYMLINK_NOFOLLOW != 0 {
            let name = guarded
                .as_ref()
                .filter(|_| !path.is_empty())
                .unwrap_or(&path);
            let status = file::status_at(&mut self.space.platform, directory, name, flags)?;
            ensure(status.mode & S_IFMT != S_IFLNK, Errno::ELOOP)?;
        }
        if path.is_empty() && flags & AT_EMPTY_PATH != 0 {
            file::status(&mut self.space.platform, directory)?;
            path = format!("/proc/self/fd/{directory}").into();
        } else if directory != AT_FDCWD && !path.is_empty() && !path.starts_with(b"/") {
            file::status(&mut self.space.platform, directory)?;
            path = [format!("/proc/self/fd/{directory}/").as_bytes(), &path].concat();
        }
        let (arguments, environment) = (self.strings(arguments)?, self.strings(environment)?);

        let own = self.process.threads.identity.real_path(&path).into_owned();
        let real = guarded.as_ref().unwrap_or(&own);
        let gate = self.process.guard.gate();
        let opened = Executable::open(&mut self.space.platform, gate, real, &path, arguments);
        let executable = opened.map_err(|failure| {
            if let Some(why) = failure.refusal() {
                let note = format!("cannot run {:?}: {why}", String::from_utf8_lossy(&path));
                self.console.note(&mut self.space.platform, note);
            }
            failure.error
        })?;
        let (fd, pinned) = (executable.program.source.fd, executable.pinned_path());
        let mut allowed = Ok(());
        if self.process.threads.has_landlock {
            let loaded = [&executable.program]
                .into_iter()
                .chain(&executable.interpreter);
            let loaded = loaded.map(|elf| (elf.source.fd, &[][..]));
            allowed = (loaded.chain([(AT_FDCWD, &real[..])]))
                .try_for_each(|(fd, path)| check_execution(&mut self.space.platform, fd, path));
        }
        executable
            .interpreter
            .iter()
            .for_each(|interpreter| file::close(&mut self.space.platform, interpreter.source.fd));
        *self.exec_strings = [executable.arguments, environment];
        drop((executable.program, executable.interpreter));

        let failure = allowed
            .and_then(|()| self.check_size(&path))
            .and_then(|()| self.start_runtime(fd, path, pinned));
        file::close(&mut self.space.platform, fd);
        self.scheduler().masks_changed()?;
        failure
    }

    /// The strings may take a quarter of the stack. Linux would refuse them only after the old
    /// program had been wound up, and on some platforms never sees them.
    fn check_size(&mut self, path: &[u8]) -> Result<()> {
        let stack = own::limit(&mut self.space.platform, RLIMIT_STACK)? as usize;
        let strings = self.exec_strings.iter().flatten();
        let size = path.len() + 1 + strings.map(|string| footprint(string)).sum::<usize>();
        ensure(
            size <= (stack / 4).clamp(LEAST_BYTES, MOST_BYTES),
            Errno::E2BIG,
        )
    }

    /// Returns only if it fails.
    fn start_runtime(&mut self, fd: i32, path: Vec<u8>, pinned: Vec<u8>) -> Result<()> {
        self.space.platform.halt_others();
        let borrows_memory = self.process.borrows_memory;
        let inherited = self
            .checker()
            .bequeath(pinned, borrows_memory)?
            .map(Box::new);
        own::simple(
            &mut self.space.platform,
            Sysno::fcntl,
            [fd as u64, F_SETFD.into(), 0],
        )?;
        self.scheduler().hold_signals()?;
        self.process
            .threads
            .signals
            .restore_ignored(&mut self.space.platform);
        _ = recover(
            self.process
                .threads
                .bequeath_settings(&mut self.space.platform),
        )?;
        let kept = self
            .process
            .descriptors
            .iter()
            .filter(|(_, own)| !own.closes_on_exec);
        let outputs = kept
            .filter_map(|(fd, own)| Some((fd, own.output? == Output::Errors)))
            .collect();
        let seccomp = self.process.threads.current().seccomp.clone();
        let handover = Handover {
            fd,
            path,
            signal_mask: self.process.threads.current().mask,
            counts: self.reporter().counts(),
            debt: self.space.defence.debt(),
            is_first: self.process.is_first,
            console: self.console.file,
            outputs,
            filters: seccomp.map(|own| own.sources()).unwrap_or_default(),
            has_landlock: self.process.threads.has_landlock,
            inherited,
        };
        let launch = Launch {
            program: Program::Executed(handover),
            insecure_seed: self.random.next_insecure_seed(),
            record: self.recording.next(self.space),
            ..self.launch.clone()
        };
        let entry = [
            launch::PREFIX,
            &serde_json::to_vec(&launch).map_err(|_| Errno::EINVAL)?,
        ]
        .concat();
        drop(launch);
        self.exec_strings[1].push(entry);

        // Waiting signals outlive an `execve`, so Linux gets them back.
        let own = core::mem::take(&mut self.process.threads.current().pending);
        for mut waiting in [
            own,
            core::mem::take(&mut self.process.threads.signals.pending),
        ] {
            while let Some(info) = waiting.take(u64::MAX) {
                self.scheduler().queue_on_linux(&info)?;
            }
        }
        for index in 0..self.process.threads.list.len() {
            _ = recover(self.scheduler().release_robust_futexes(index))?;
        }
        Err(self
            .space
            .platform
            .exec(&self.exec_strings[0], &self.exec_strings[1])
            .into())
    }

    fn strings(&mut self, mut array: u64) -> Result<Vec<Vec<u8>>> {
        let (mut strings, mut total) = (Vec::new(), 0);
        while let Some(address) = self
            .space
            .get_unless_null::<u64>(array)?
            .filter(|&address| address != 0)
        {
            let string = self.space.string(address, LONGEST_STRING)?;
            total += footprint(&string);
            ensure(
                string.len() < LONGEST_STRING && total <= MOST_BYTES,
                Errno::E2BIG,
            )?;
            strings.push(string);
            array += 8;
        }
        Ok(strings)
    }
}

/// With its NUL and its pointer.
fn footprint(string: &[u8]) -> usize {
    string.len() + 1 + size_of::<u64>()
}
