//! The first process of the simulated Linux. It runs the job among the host's files.

use std::{
    env,
    ffi::{CString, OsStr, OsString},
    fs::{self, File},
    io::{self, Read, Write},
    net::UdpSocket,
    os::{
        fd::AsRawFd,
        unix::{
            ffi::OsStrExt,
            fs::{chroot, symlink},
            process::ExitStatusExt,
        },
    },
    path::{Path, PathBuf},
    process::{self, Child, ChildStdin, Command, ExitStatus, Stdio},
    sync::Mutex,
    thread::{self, sleep},
    time::Duration,
};

use abi::status;

use super::{
    channel::{self, Job, Reply, Request},
    initramfs::{INIT, MODULES},
    kernel::OWN_MODULE,
    qemu::TAG,
};

/// Where the host's files are mounted, until they become the root.
const ROOT: &str = "/root";
const PROGRAMS: &str = "/run/bin";
const SCRATCH: &str = "/run/tmp";
const MODULE_IS_COMPRESSED: libc::c_int = 4;

/// Returns only if it fails. Linux then panics, and the launcher shows the console.
pub fn init() -> io::Error {
    if process::id() != 1 || !Path::new(MODULES).is_dir() {
        return io::Error::other("this is not the first process of a simulated Linux");
    }
    match serve() {
        Ok(()) => loop {
            thread::park();
        },
        Err(error) => error,
    }
}

fn serve() -> io::Result<()> {
    load_modules()?;
    mount("devtmpfs", "/dev", "devtmpfs", 0, "")?;
    let mut port = open_port()?;
    let replies = Mutex::new(port.try_clone()?);
    let reply = |reply| channel::send(&mut *replies.lock().expect("no thread panics"), &reply);
    reply(Reply::Ready)?;
    let job: Job = channel::receive(&mut port)?;
    enter_root()?;
    raise_loopback()?;

    let mut child = match start(&job) {
        Ok(child) => child,
        Err((status, name, error)) => {
            let line = format!("pageblind: {:?}: {error}\n", OsStr::from_bytes(name));
            reply(Reply::Errors(line.into()))?;
            return reply(Reply::Status(status));
        }
    };
    let stdin = child.stdin.take();
    thread::spawn(move || stdin.map(|stdin| feed(port, stdin)));
    let pass = |stream: Option<&mut dyn Read>, wrap: fn(Vec<u8>) -> Reply| {
        stream.map(|stream| channel::pump(stream, |bytes| reply(wrap(bytes))))
    };
    let status = thread::scope(|scope| {
        let id = child.id();
        scope.spawn(|| pass(child.stdout.as_mut().map(|pipe| pipe as _), Reply::Output));
        scope.spawn(|| pass(child.stderr.as_mut().map(|pipe| pipe as _), Reply::Errors));
        let status = reap_until(id);
        // What it left running would keep the pipes open.
        // SAFETY: it takes no pointer, and every process here is the program's.
        unsafe { libc::kill(-1, libc::SIGKILL) };
        status
    })?;
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    reply(Reply::Status(
        code.map_or(status::FAILED, |code| code as u8),
    ))
}

fn check(result: impl Into<i64>) -> io::Result<()> {
    match result.into() {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

fn list(folder: &str) -> io::Result<Vec<PathBuf>> {
    let paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
    let mut paths = paths.collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

/// Kernels differ in which needs which, so those that fail get further turns. One that never loads
/// may not be needed, and the console just hears of it. But nothing may run without our own.
fn load_modules() -> io::Result<()> {
    let mut paths = list(MODULES)?;
    let is_own = |path: &PathBuf| {
        path.to_string_lossy()
            .contains(&format!("-{OWN_MODULE}.ko"))
    };
    if paths.first().is_some_and(is_own) {
        load_module(&paths.remove(0))
            .map_err(|error| io::Error::other(format!("the module {OWN_MODULE}: {error}")))?;
    }
    let mut count = usize::MAX;
    while std::mem::replace(&mut count, paths.len()) > paths.len() {
        paths.retain(|path| load_module(path).is_err());
    }
    for path in paths {
        _ = writeln!(io::stderr(), "{path:?} does not load");
    }
    Ok(())
}

fn load_module(path: &Path) -> io::Result<()> {
    let is_plain = path.extension().is_some_and(|ending| ending == "ko");
    let flags = if is_plain { 0 } else { MODULE_IS_COMPRESSED };
    let file = File::open(path)?;
    // SAFETY: it reads the empty string.
    check(unsafe {
        libc::syscall(
            libc::SYS_finit_module,
            file.as_raw_fd(),
            c"".as_ptr(),
            flags,
        )
    })
}

/// It appears a moment after its driver.
fn open_port() -> io::Result<File> {
    for _ in 0..2000 {
        let is_port = |path: &PathBuf| path.as_os_str().as_bytes().starts_with(b"/dev/vport");
        if let Some(path) = list("/dev")?.into_iter().find(is_port) {
            return File::options().read(true).write(true).open(path);
        }
        sleep(Duration::from_millis(5));
    }
    Err(io::Error::other(
        "this kernel finds no virtio console on MMIO",
    ))
}

fn mount(source: &str, target: &str, kind: &str, flags: u64, options: &str) -> io::Result<()> {
    let texts = [source, target, kind, options].map(|text| CString::new(text).unwrap_or_default());
    let [from, to, kind, options] = texts.each_ref().map(|text| text.as_ptr());
    // SAFETY: it reads the four strings.
    check(unsafe { libc::mount(from, to, kind, flags, options.cast()) })
        .map_err(|error| io::Error::other(format!("mounting {source} on {target}: {error}")))
}

fn enter_root() -> io::Result<()> {
    let options = "trans=virtio,version=9p2000.L,msize=262144,cache=loose";
    mount(TAG, ROOT, "9p", libc::MS_RDONLY, options)?;
    let own = [
        ("proc", "/proc"),
        ("sysfs", "/sys"),
        ("configfs", "/sys/kernel/config"),
        ("devtmpfs", "/dev"),
        ("devpts", "/dev/pts"),
        ("tmpfs", "/dev/shm"),
        ("tmpfs", "/run"),
        ("tmpfs", SCRATCH),
    ];
    for (kind, folder) in own {
        let folder = format!("{ROOT}{folder}");
        fs::create_dir_all(&folder)?;
        mount(kind, &folder, kind, 0, "")?;
    }
    let pageblind = format!("{ROOT}{PROGRAMS}/pageblind");
    fs::create_dir(format!("{ROOT}{PROGRAMS}"))?;
    File::create(&pageblind)?;
    mount(INIT, &pageblind, "", libc::MS_BIND, "")?;

    env::set_current_dir(ROOT)?;
    mount(".", "/", "", libc::MS_MOVE, "")?;
    chroot(".")?;
    for (name, target) in [
        ("fd", ""),
        ("stdin", "/0"),
        ("stdout", "/1"),
        ("stderr", "/2"),
    ] {
        symlink(format!("/proc/self/fd{target}"), format!("/dev/{name}"))?;
    }
    Ok(())
}

fn raise_loopback() -> io::Result<()> {
    let socket = UdpSocket::bind("0.0.0.0:0")?;
    // SAFETY: zeros are a request, which the call reads.
    check(unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&b"lo".map(|letter| letter as _));
        request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS, &request)
    })
}

/// An error comes with its status, and the name that it is about.
fn start(job: &Job) -> Result<Child, (u8, &[u8], io::Error)> {
    let text = |bytes| OsStr::from_bytes(Vec::as_slice(bytes));
    env::set_current_dir(text(&job.folder))
        .map_err(|error| (status::FAILED, &*job.folder, error))?;
    let path = job.environment.iter().find(|[name, _]| name == b"PATH");
    let mut search = OsString::from(format!("{PROGRAMS}:"));
    search.push(path.map_or("/usr/bin:/bin".as_ref(), |[_, value]| text(value)));
    let program = &job.command[0];
    let mut command = Command::new(text(program));
    command.args(job.command[1..].iter().map(text)).env_clear();
    command.envs((job.environment.iter()).map(|[name, value]| (text(name), text(value))));
    command.env("PATH", search).env("TMPDIR", SCRATCH);
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command.spawn().map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => (status::NOT_FOUND, &**program, error),
        _ => (status::CANNOT_RUN, &**program, error),
    })
}

fn feed(mut port: File, mut stdin: ChildStdin) -> io::Result<()> {
    while let Request::Input(bytes) = channel::receive(&mut port)? {
        stdin.write_all(&bytes)?;
    }
    Ok(())
}

/// Orphans come to the first process too.
fn reap_until(id: u32) -> io::Result<ExitStatus> {
    loop {
        let mut status = 0;
        // SAFETY: it writes `status`.
        let ended = unsafe { libc::wait(&mut status) };
        check(ended)?;
        if ended as u32 == id {
            return Ok(ExitStatus::from_raw(status));
        }
    }
}
