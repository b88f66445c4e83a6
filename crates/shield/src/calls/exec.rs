//! `execve`: check the new program here, where an error can still be returned, then start a new
//! core for it.

use alloc::{boxed::Box, format, string::String, vec::Vec};

use platform::{Platform};
use abi::{
    calls::{Errno, Sysno},
    launch::{self, Handover, Launch, Program},
};
use linux_raw_sys::general::{
    AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW, F_SETFD, S_IFLNK, S_IFMT,
};

use crate::{error::{Result, ensure, recover}, host::{self, file}, loader::find::Executable, state::Shield};

/// Linux's limits: for one string, and for all of them under the largest stack.
const LONGEST_STRING: usize = 128 << 10;
const MOST_BYTES: usize = 6 << 20;

impl<P: Platform> Shield<P> {
    pub(super) fn execve(&mut self, [path, arguments, environment, ..]: [u64; 6]) -> Result<()> {
        self.execveat([AT_FDCWD as u64, path, arguments, environment, 0, 0])
    }

    pub(super) fn execveat(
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
        let guarded = self.program_path(directory, &path)?;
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
            path = [format!("/proc/self/fd/{directory}/").as_bytes(), &path].concat();
        }
        let (arguments, environment) = (self.strings(arguments)?, self.strings(environment)?);

        let real = guarded
            .as_deref()
            .unwrap_or(self.task.identity.real_path(&path));
        let gate = self.task.guard.gate();
        let opened = Executable::open(&mut self.space.platform, gate, real, &path, arguments);
        let executable = opened.map_err(|failure| {
            if let Some(why) = failure.refusal() {
                let note = format!("cannot run {:?}: {why}", String::from_utf8_lossy(&path));
                self.console.note(&mut self.space.platform, note);
            }
            failure.error
        })?;
        let (fd, pinned) = (executable.program.source.fd, executable.pinned_path());
        executable
            .interpreter
            .iter()
            .for_each(|interpreter| file::close(&mut self.space.platform, interpreter.source.fd));
        self.exec_strings = [executable.arguments, environment];
        drop((executable.program, executable.interpreter));

        let failure = self.start_runtime(fd, path, pinned);
        file::close(&mut self.space.platform, fd);
        self.masks_changed()?;
        failure
    }

    /// Returns only if it fails.
    fn start_runtime(&mut self, fd: i32, path: Vec<u8>, pinned: Vec<u8>) -> Result<()> {
        let inherited = self.bequeath(pinned)?.map(Box::new);
        host::simple(
            &mut self.space.platform,
            Sysno::fcntl,
            [fd as u64, F_SETFD.into(), 0],
        )?;
        self.hold_signals()?;
        self.task.signals.restore_ignored(&mut self.space.platform);
        let handover = Handover {
            fd,
            path,
            signal_mask: self.task.thread().mask,
            counts: self.counts(),
            debt: self.space.defence.debt(),
            is_first: self.task.is_first,
            console: self.console.file,
            outputs: self.task.outputs.after_exec(),
            inherited,
        };
        let launch = Launch {
            program: Program::Executed(handover),
            insecure_seed: self.random.next_insecure_seed(),
            record: self.next_record(),
            ..self.launch.clone()
        };
        let entry = [
            launch::PREFIX,
            &serde_json::to_vec(&launch).map_err(|_| Errno::EINVAL)?,
        ]
        .concat();
        drop(launch);
        self.exec_strings[1].push(entry);

        // Waiting signals outlive an `execve`, so the host gets them back.
        let own = core::mem::take(&mut self.task.thread().pending);
        for mut waiting in [own, core::mem::take(&mut self.task.signals.pending)] {
            while let Some(info) = waiting.take(u64::MAX) {
                self.queue_on_host(&info)?;
            }
        }
        for index in 0..self.task.threads.len() {
            _ = recover(self.release_robust_futexes(index))?;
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
            total += string.len() + 9;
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
