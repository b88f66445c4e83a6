//! The recorded process, and its output.

use std::{
    env,
    ffi::OsString,
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::{
        ffi::{OsStrExt, OsStringExt},
        fs::MetadataExt,
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::{self, Child, Command, Stdio},
    sync::{Arc, LazyLock, Mutex, PoisonError, mpsc},
    thread,
    time::{Duration, SystemTime},
};

use abi::{
    launch::{FileId, Launch, Program, Record},
    settings::{Preset, Settings},
};
use launcher::{Launcher, cache, vm::Vm};
use rustix::{
    fs::fstat,
    process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid},
};

use super::{Ending, Subject};

const STDERR_TAIL: usize = 4096;
/// How long output may go on once the process group is dead.
const LAST_OUTPUT: Duration = Duration::from_secs(1);

/// Files made since the first recording may differ between recordings. File times are coarse.
static NEW_SINCE: LazyLock<SystemTime> =
    LazyLock::new(|| SystemTime::now() - Duration::from_millis(20));

#[derive(Default)]
struct Output {
    stdout: blake3::Hasher,
    stderr: Vec<u8>,
}

pub struct Process {
    child: Child,
    is_reaped: bool,
    /// The pipes of its standard output and error.
    pub outputs: Vec<super::File>,
    output: Arc<Mutex<Output>>,
    /// Hangs up when both streams have ended.
    draining: mpsc::Receiver<()>,
    /// Keeps alive the thread whose end kills the process.
    _parent: mpsc::Sender<()>,
}

impl Process {
    /// In a VM, the process is the first proxy.
    pub fn start(subject: &Subject, launch: &Launch, vm: Option<Vm>) -> io::Result<Self> {
        let mut command = command(subject, launch, vm)?;
        let (spawned, child) = mpsc::channel();
        let (parent, dropped) = mpsc::channel();
        thread::Builder::new().spawn(move || {
            _ = spawned.send(command.spawn());
            drop(command);
            _ = dropped.recv();
        })?;
        let child = child.recv().map_err(io::Error::other)??;
        let (drainer, draining) = mpsc::channel();
        let ends = [
            child.stdout.as_ref().map(fstat),
            child.stderr.as_ref().map(fstat),
        ];
        let pipes = ends.into_iter().flatten().flatten();
        let outputs = Vec::from_iter(pipes.map(|own| super::File::Inode {
            device: own.st_dev,
            number: own.st_ino,
        }));
        let mut process = Self {
            child,
            outputs,
            is_reaped: false,
            output: Arc::default(),
            draining,
            _parent: parent,
        };

        let (stdout, stderr) = (process.child.stdout.take(), process.child.stderr.take());
        let show = subject.show_output;
        process.drain(
            stdout,
            show.then(io::stdout),
            drainer.clone(),
            |output, bytes| {
                output.stdout.update(bytes);
            },
        )?;
        process.drain(stderr, show.then(io::stderr), drainer, |output, bytes| {
            output.stderr.extend(bytes);
            output
                .stderr
                .drain(..output.stderr.len().saturating_sub(STDERR_TAIL));
        })?;
        Ok(process)
    }

    fn drain(
        &self,
        from: Option<impl Read + Send + 'static>,
        mut show: Option<impl Write + Send + 'static>,
        drainer: mpsc::Sender<()>,
        keep: fn(&mut Output, &[u8]),
    ) -> io::Result<()> {
        let (mut from, output) = (from.ok_or(io::ErrorKind::BrokenPipe)?, self.output.clone());
        let work = move || {
            let (mut buffer, _drainer) = (vec![0; 64 << 10], drainer);
            loop {
                let bytes = match from.read(&mut buffer) {
                    Ok(count @ 1..) => &buffer[..count],
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                    _ => return,
                };
                keep(
                    &mut output.lock().unwrap_or_else(PoisonError::into_inner),
                    bytes,
                );
                if let Some(to) = &mut show {
                    _ = to.write_all(bytes).and_then(|()| to.flush());
                }
            }
        };
        thread::Builder::new().spawn(work).map(drop)
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Leaves it unreaped, so that its id still names its group.
    pub fn has_ended(&self) -> io::Result<bool> {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        Ok(waitid(WaitId::Pid(Pid::from_child(&self.child)), options)?.is_some())
    }

    /// For one whose VM has ended, and which so ends at once.
    pub fn await_end(self) -> io::Result<Ending> {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(Pid::from_child(&self.child)), options)?;
        self.end()
    }

    /// Kills whatever still runs.
    pub fn end(mut self) -> io::Result<Ending> {
        let status = self.reap()?;
        _ = self.draining.recv_timeout(LAST_OUTPUT);
        let output = self.output.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(Ending {
            status,
            stderr_tail: output.stderr.clone(),
            stdout_hash: output.stdout.finalize().into(),
        })
    }

    fn reap(&mut self) -> io::Result<process::ExitStatus> {
        if !std::mem::replace(&mut self.is_reaped, true) {
            _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            // It may have left its group.
            _ = self.child.kill();
        }
        self.child.wait()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.reap();
    }
}

/// A quiet run of the subject's program.
pub fn launch(subject: &Subject, settings: Settings) -> io::Result<Launch> {
    let program = subject
        .command
        .first()
        .ok_or_else(|| io::Error::new(io::ErrorKind::InvalidInput, "no program to record"))?;
    let cache_dir = match &subject.cache_dir {
        Some(root) => Some(cache::prepare(root).map_err(about("cannot keep a cache in", root))?),
        None => cache::default_root().and_then(|root| cache::prepare(&root).ok()),
    };
    Ok(Launch {
        cache_dir: cache_dir.map(|path| path.into_os_string().into_vec()),
        quiet: true,
        access_map: subject.blur,
        plan: subject.plan.clone(),
        ..Launch::new(Program::Named(program.clone().into_vec()), settings)
    })
}

/// The same with probes, which write to `ring`.
pub fn recorded_launch(subject: &Subject, ring: i32) -> io::Result<Launch> {
    let mut settings = Settings::default();
    settings.preset = Preset::None;
    Ok(Launch {
        insecure_seed: Some(subject.random_seed),
        record: Some(Record {
            reader: process::id(),
            ring: Some(ring),
            fixed_time: subject.fixed_time,
            details: subject.details,
            lineage: subject.lineage.clone(),
            files: inputs(subject).collect(),
            new_since: NEW_SINCE
                .duration_since(SystemTime::UNIX_EPOCH)
                .unwrap_or_default()
                .as_nanos() as u64,
            ..Record::default()
        }),
        ..launch(subject, settings)?
    })
}

fn command(subject: &Subject, launch: &Launch, vm: Option<Vm>) -> io::Result<Command> {
    let stdin = match &subject.stdin {
        Some(path) => File::open(path).map_err(about("cannot read", path))?.into(),
        None => Stdio::null(),
    };
    let environment =
        env::vars_os().map(|(name, value)| [name, value].join("=".as_ref() as &std::ffi::OsStr));
    let (arguments, environment) = (subject.command.clone(), environment.collect());
    let launcher = match vm {
        Some(vm) => Launcher::in_vm(vm, launch, arguments, environment)?,
        None => Launcher::new(launch, arguments, environment)?,
    };
    let mut command = launcher.into_command();
    command
        .stdin(stdin)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .process_group(0);
    Ok(command)
}

/// The files that stdin and the arguments name, whole or after a `=`.
fn inputs(subject: &Subject) -> impl Iterator<Item = FileId> {
    let paths = subject.command.iter().skip(1).flat_map(|argument| {
        let value = argument.as_bytes().splitn(2, |&byte| byte == b'=').nth(1);
        let value = value.map(|value| OsString::from_vec(value.into()));
        [argument.clone()]
            .into_iter()
            .chain(value)
            .map(PathBuf::from)
    });
    let found = subject
        .stdin
        .clone()
        .into_iter()
        .chain(paths)
        .flat_map(fs::metadata);
    found.filter(fs::Metadata::is_file).map(|file| FileId {
        device: file.dev(),
        inode: file.ino(),
    })
}

fn about(what: &str, path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{what} {path:?}: {error}"))
}
