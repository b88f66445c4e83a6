//! PATH lookup and `#!` lines: from a name to open, checked ELF files.

use alloc::{vec, vec::Vec};

use abi::calls::{Errno, Sysno};
use linux_raw_sys::general::{
    AT_EACCESS, AT_EMPTY_PATH, O_NONBLOCK, O_RDONLY, S_IFDIR, S_IFMT, X_OK,
};
use platform::Platform;

use super::{Failure, Gate, elf::Elf, source::Source};
use crate::own::{self, Own, file};

/// How much of a `#!` line Linux reads, and how deep it follows them.
const FIRST_BYTES: u64 = 256;
const MOST_SCRIPTS: usize = 5;
const DEFAULT_PATH: &[u8] = b"/bin:/usr/bin";
const SHELL: &[u8] = b"/bin/sh";

/// A program that is ready to be mapped.
pub struct Executable {
    pub program: Elf,
    pub interpreter: Option<Elf>,
    pub arguments: Vec<Vec<u8>>,
}

impl Executable {
    /// Finds `name` as `execvp` does, and gives the path that it ran.
    pub fn search(
        platform: &mut impl Platform,
        gate: Gate,
        name: &[u8],
        search_path: Option<&[u8]>,
        arguments: &[Vec<u8>],
    ) -> Result<(Self, Vec<u8>), Failure> {
        let mut attempt =
            |path: Vec<u8>| match Self::open(platform, gate, &path, &path, arguments.to_vec()) {
                Err(failure) if failure.is(Errno::ENOEXEC) && is_plain_text(platform, &path) => {
                    let arguments = [
                        &[SHELL.to_vec(), path],
                        arguments.get(1..).unwrap_or_default(),
                    ]
                    .concat();
                    Ok((
                        Self::open(platform, gate, SHELL, SHELL, arguments)?,
                        SHELL.to_vec(),
                    ))
                }
                opened => Ok((opened?, path)),
            };
        if name.is_empty() || name.contains(&b'/') {
            return attempt(name.to_vec());
        }
        let mut best = Failure::new(Errno::ENOENT, "not found in PATH".into());
        for directory in search_path
            .unwrap_or(DEFAULT_PATH)
            .split(|&byte| byte == b':')
        {
            let directory = if directory.is_empty() {
                b"."
            } else {
                directory
            };
            match attempt([directory, b"/", name].concat()) {
                Err(failure) if failure.is(Errno::EACCES) => best = failure,
                Err(failure) if failure.is(Errno::ENOENT) || failure.is(Errno::ENOTDIR) => {
                    if failure.of_interpreter && best.is(Errno::ENOENT) {
                        best = failure;
                    }
                }
                done => return done,
            }
        }
        Err(best)
    }

    /// Opens `path` as `execve` does. A script's interpreter gets `shown` as the script's name.
    pub fn open(
        platform: &mut impl Platform,
        gate: Gate,
        path: &[u8],
        shown: &[u8],
        arguments: Vec<Vec<u8>>,
    ) -> Result<Self, Failure> {
        Self::follow(platform, gate, path, shown, arguments, MOST_SCRIPTS)
    }

    /// The path under which the ELF file is pinned, if it is.
    pub fn pinned_path(&self) -> Vec<u8> {
        let pinned = self.program.source.pinned.as_ref();
        pinned.map(|own| own.copy.name.clone()).unwrap_or_default()
    }

    /// Takes an ELF file that is open already.
    pub fn from_source(
        platform: &mut impl Platform,
        gate: Gate,
        source: Source,
        arguments: Vec<Vec<u8>>,
    ) -> Result<Self, Failure> {
        let program = read_elf(platform, gate, source)?;
        let open_interpreter = |path: &Vec<u8>| {
            let source = open_executable(platform, gate, path)
                .map_err(|failure| failure.of_interpreter(path))?;
            let fd = source.fd;
            read_elf(platform, gate, source).map_err(|failure| {
                file::close(platform, fd);
                failure.of_interpreter(path)
            })
        };
        let interpreter = program
            .interpreter
            .as_ref()
            .map(open_interpreter)
            .transpose()?;
        Ok(Self {
            program,
            interpreter,
            arguments,
        })
    }

    fn follow(
        platform: &mut impl Platform,
        gate: Gate,
        path: &[u8],
        shown: &[u8],
        arguments: Vec<Vec<u8>>,
        scripts_left: usize,
    ) -> Result<Self, Failure> {
        let source = open_executable(platform, gate, path)?;
        let fd = source.fd;
        let start = source.read(platform, 0, FIRST_BYTES).unwrap_or_default();
        let Some(line) = start.strip_prefix(b"#!") else {
            return Self::from_source(platform, gate, source, arguments)
                .inspect_err(|_| file::close(platform, fd));
        };
        file::close(platform, fd);
        if scripts_left == 0 {
            return Err(Failure::new(
                Errno::ELOOP,
                "its #! lines lead through too many scripts".into(),
            ));
        }
        let mut words = split_line(line)?;
        let interpreter = words[0].clone();
        words.push(shown.to_vec());
        words.extend(arguments.into_iter().skip(1));
        Self::follow(
            platform,
            gate,
            &interpreter,
            &interpreter,
            words,
            scripts_left - 1,
        )
        .map_err(|failure| failure.of_interpreter(&interpreter))
    }
}

fn open_executable(
    platform: &mut impl Platform,
    gate: Gate,
    path: &[u8],
) -> Result<Source, Failure> {
    let path = gate.admit(platform, path)?;
    let fd = file::open(platform, &path, O_RDONLY | O_NONBLOCK, 0)?;
    check_executable(platform, fd)
        .and_then(|()| Ok(gate.source(platform, &path, fd)?))
        .inspect_err(|_| file::close(platform, fd))
}

fn check_executable(platform: &mut impl Platform, fd: i32) -> Result<(), Failure> {
    let status = file::status(platform, fd)?;
    if !status.is_regular() {
        let why = if status.mode & S_IFMT == S_IFDIR {
            "it is a directory"
        } else {
            "it is not a regular file"
        };
        return Err(Failure::new(Errno::EACCES, why.into()));
    }
    let flags = Own::Int((AT_EACCESS | AT_EMPTY_PATH).into());
    own::call(
        platform,
        Sysno::faccessat2,
        &mut [
            Own::Int(fd as u64),
            Own::Path(b""),
            Own::Int(X_OK.into()),
            flags,
        ],
        0,
    )?;
    Ok(())
}

fn read_elf(platform: &mut impl Platform, gate: Gate, source: Source) -> Result<Elf, Failure> {
    let start = source.read(platform, 0, FIRST_BYTES)?;
    if !start.starts_with(&object::elf::ELFMAG) {
        return Err(Failure::new(
            Errno::ENOEXEC,
            "it is neither an ELF program nor a script".into(),
        ));
    }
    let mut elf = Elf::read(platform, source, &start)?;
    let mut accesses = elf.segments.iter().map(|segment| segment.access);
    let writes_code = accesses.any(|access| access.write && access.execute);
    if (writes_code || elf.executable_stack) && !gate.allows_generated_code(platform)? {
        if writes_code {
            let why = "its code is writable, and the manifest does not allow `generated_code`";
            return Err(Failure::refused(Errno::EACCES, why));
        }
        // Few of the programs that ask for one use it.
        elf.executable_stack = false;
    }
    Ok(elf)
}

/// The interpreter, and the rest of the line as its one argument.
fn split_line(line: &[u8]) -> Result<Vec<Vec<u8>>, Failure> {
    let blank = |byte: &u8| matches!(byte, b' ' | b'\t');
    let trim = |text: &[u8]| {
        let start = text
            .iter()
            .position(|byte| !blank(byte))
            .unwrap_or(text.len());
        let end = text
            .iter()
            .rposition(|byte| !blank(byte))
            .map_or(start, |last| last + 1);
        text[start..end].to_vec()
    };
    let line = trim(
        line.split(|&byte| byte == b'\n' || byte == 0)
            .next()
            .unwrap_or_default(),
    );
    match line.iter().position(blank) {
        _ if line.is_empty() => Err(Failure::new(
            Errno::ENOEXEC,
            "its #! line names no interpreter".into(),
        )),
        Some(end) => Ok(vec![line[..end].to_vec(), trim(&line[end..])]),
        None => Ok(vec![line]),
    }
}

/// `execvp` hands a file that Linux refuses to the shell. Binary files get a clear error instead.
fn is_plain_text(platform: &mut impl Platform, path: &[u8]) -> bool {
    file::read_small(platform, path).is_ok_and(|start| {
        !start.contains(&0)
            && !start.starts_with(b"#!")
            && !start.starts_with(&object::elf::ELFMAG[..1])
    })
}
