//! Replacing this process with the runtime, or with the first proxy of a VM.

use std::{
    ffi::{CString, OsStr, OsString, c_char},
    fs::File,
    io,
    os::{
        fd::AsRawFd,
        unix::{
            ffi::{OsStrExt, OsStringExt},
            process::CommandExt,
        },
    },
    path::Path,
    process::Command,
};

use abi::{
    launch::{self, Launch},
    settings::Preset,
    vm,
};
use serde::Serialize;
use trust::monitor::Setup;

use crate::{
    images::{PROXY, RUNTIME, memory_file},
    kept, machine, tlb,
    vm::Vm,
};

/// All that an `execve` of the runtime needs, made ready so that it can follow a `fork`.
pub struct Launcher {
    image: File,
    /// The image is the cache's, which Linux may refuse to run.
    is_kept: bool,
    /// They stay open in it.
    files: Vec<File>,
    /// Owns what `pointers` point to.
    _strings: Vec<CString>,
    /// The arguments and then the environment, each list ended by zero.
    pointers: Vec<usize>,
    argument_count: usize,
}

impl Launcher {
    /// `environment` holds `NAME=value` strings.
    pub fn new(
        launch: &Launch,
        arguments: Vec<OsString>,
        environment: Vec<OsString>,
    ) -> io::Result<Self> {
        machine::check()?;
        let mut launch = launch.clone();
        let cache = launch.cache_dir.as_deref().map(OsStr::from_bytes);
        let cache = cache.map(Path::new);
        if launch.settings.preset == Preset::Full {
            launch.tlb = tlb::room(cache);
        }
        // A manifest believes the cache only as far as it pins it.
        let kept = cache.filter(|_| launch.manifest.is_none());
        let kept = kept.and_then(kept::runtime);
        let is_kept = kept.is_some();
        let image = kept.map_or_else(|| memory_file(RUNTIME), Ok)?;
        let environment = environment.into_iter().map(OsString::into_vec);
        let mut files = Vec::new();
        let environment = environment.chain([launch_entry(&launch, &mut files)?]);
        Ok(Self {
            is_kept,
            ..Self::of(image, arguments, environment, files)?
        })
    }

    /// The same on the `kernel` platform.
    pub fn in_vm(
        vm: Vm,
        launch: &Launch,
        arguments: Vec<OsString>,
        environment: Vec<OsString>,
    ) -> io::Result<Self> {
        let (start, mut files) = vm.prepare(launch.most_cores(), launch.quiet)?;
        let ours = [
            launch_entry(launch, &mut files)?,
            entry(vm::PREFIX, &start)?,
        ];
        let environment = environment.into_iter().map(OsString::into_vec);
        Self::of(
            memory_file(PROXY)?,
            arguments,
            environment.chain(ours),
            files,
        )
    }

    /// A VM whose first task is a monitor.
    pub(crate) fn of_monitor(vm: Vm, setup: &Setup) -> io::Result<Self> {
        let (start, files) = vm.prepare(None, false)?;
        let ours = [entry(Setup::PREFIX, setup)?, entry(vm::PREFIX, &start)?];
        Self::of(
            memory_file(PROXY)?,
            vec!["pageblind monitor".into()],
            ours.into_iter(),
            files,
        )
    }

    fn of(
        image: File,
        arguments: Vec<OsString>,
        environment: impl Iterator<Item = Vec<u8>>,
        files: Vec<File>,
    ) -> io::Result<Self> {
        let argument_count = arguments.len();
        let strings = arguments
            .into_iter()
            .map(OsString::into_vec)
            .chain(environment);
        let strings = strings.map(CString::new).collect::<Result<Vec<_>, _>>()?;
        let mut pointers: Vec<usize> = strings
            .iter()
            .map(|string| string.as_ptr() as usize)
            .chain([0])
            .collect();
        pointers.insert(argument_count, 0);
        Ok(Self {
            image,
            is_kept: false,
            files,
            _strings: strings,
            pointers,
            argument_count,
        })
    }

    /// Returns only if it fails. It allocates nothing before that.
    pub fn exec(&self) -> io::Error {
        for file in &self.files {
            // SAFETY: it takes no pointer.
            unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETFD, 0) };
        }
        let error = self.exec_file(&self.image);
        match self.is_kept.then(|| memory_file(RUNTIME)) {
            Some(copy) => copy.map_or_else(|error| error, |copy| self.exec_file(&copy)),
            None => error,
        }
    }

    fn exec_file(&self, image: &File) -> io::Error {
        let (argv, envp) = self.pointers.split_at(self.argument_count + 1);
        // SAFETY: both are null-ended lists of strings that `self` owns.
        unsafe {
            libc::fexecve(
                image.as_raw_fd(),
                argv.as_ptr().cast::<*const c_char>(),
                envp.as_ptr().cast(),
            )
        };
        io::Error::last_os_error()
    }

    pub fn into_command(self) -> Command {
        let mut command = Command::new("pageblind");
        // SAFETY: `exec` makes only system calls, and the command's own program is never reached.
        unsafe { command.pre_exec(move || Err(self.exec())) };
        command
    }
}

/// Lets this process outlast a Ctrl-C that is meant for its child.
pub fn ignore_interrupts() {
    // SAFETY: it installs no handler.
    unsafe { libc::signal(libc::SIGINT, libc::SIG_IGN) };
}

/// One that is too long for Linux joins `files`, and is named instead.
fn launch_entry(launch: &Launch, files: &mut Vec<File>) -> io::Result<Vec<u8>> {
    let whole = entry(launch::PREFIX, launch)?;
    if whole.len() < launch::TOO_LONG {
        return Ok(whole);
    }
    let file = memory_file(&whole)?;
    let name = format!("{}{},{}", launch::IN_FILE, file.as_raw_fd(), whole.len());
    files.push(file);
    Ok(name.into())
}

fn entry(prefix: &[u8], value: &impl Serialize) -> io::Result<Vec<u8>> {
    Ok([
        prefix,
        &serde_json::to_vec(value).map_err(io::Error::other)?,
    ]
    .concat())
}
