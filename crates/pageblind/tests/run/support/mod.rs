//! A folder to run programs in, natively and shielded.

pub mod below;
mod container;
pub mod data;
pub mod group;
pub mod guest;
pub mod monitor;
pub mod namespace;
pub mod page;
pub mod platform;
mod process;
mod seccomp;
pub mod servers;
pub mod vm;

use std::{
    fs::{self, File, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

pub use process::{Ended, Running};
pub use seccomp::{forbid, skip};
use tempfile::TempDir;

pub const PAGEBLIND: &str = env!("CARGO_BIN_EXE_pageblind");
pub const DEFENCES: [&str; 5] = ["none", "pin", "blur", "shuffle", "full"];

/// Whether the slow tests were asked for. The others then take their slow cases too, but not in the
/// simulator, where all of the list is slow already.
pub fn is_thorough() -> bool {
    let is_asked = std::env::args().any(|word| word == "--ignored" || word == "--include-ignored");
    is_asked && platform::accelerator().is_empty() && !guest::is_inside()
}

/// Binds the calling thread, and the children that it starts, to the CPU that it is on.
pub fn keep_to_one_cpu() {
    // SAFETY: the set is valid.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::CPU_SET(libc::sched_getcpu() as usize, &mut set);
        libc::sched_setaffinity(0, size_of_val(&set), &set);
    }
}

pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        fs::write(self.path(name), contents).unwrap();
        self
    }

    /// Another process writes it: a file that a thread of ours had open could be busy.
    pub fn write_executable(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        self.write("draft", contents)
            .native(&["cp", "draft", name])
            .end()
            .success();
        fs::set_permissions(self.path(name), Permissions::from_mode(0o755)).unwrap();
        self
    }

    /// Builds a file of `tests/fixtures` into a program that is named for its stem.
    pub fn compile(&self, fixture: &str, flags: &[&str]) -> &Self {
        let (name, extension) = fixture.split_once('.').unwrap();
        let compiler = if extension == "cpp" { "g++" } else { "gcc" };
        let source = fixture_path(fixture);
        let words = [compiler, "-O2", "-Wall", "-Werror", "-o", name];
        self.build(
            name,
            &[&words, &[source.to_str().unwrap()][..], flags].concat(),
        )
    }

    /// Runs a command that makes `product`, and that reads nothing here but earlier products.
    pub fn build(&self, product: &str, words: &[&str]) -> &Self {
        if guest::is_inside() {
            let built = guest::build(product, words);
            self.native(&["cp", &built, product]).end().success();
        } else {
            self.native(words).end().success();
        }
        self
    }

    /// Its stdin is the folder's file `stdin`, if there is one.
    pub fn native(&self, words: &[&str]) -> Command {
        let mut command = Command::new(words[0]);
        command
            .args(&words[1..])
            .current_dir(self.0.path())
            .env_clear()
            .env("PATH", data::PATH);
        command
            .env("HOME", self.0.path())
            .env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR"));
        if guest::is_inside() {
            command.env("XDG_CACHE_HOME", guest::cache_home());
            command.env("TMPDIR", std::env::temp_dir());
        }
        command.stdin(File::open(self.path("stdin")).map_or_else(|_| Stdio::null(), Stdio::from));
        command
    }

    pub fn shielded(&self, options: &[&str], words: &[&str]) -> Command {
        self.native(
            &[
                &[PAGEBLIND, "run", platform::option()],
                platform::accelerator(),
                options,
                &["--"],
                words,
            ]
            .concat(),
        )
    }

    /// Gives the native run, once the shielded one has matched it.
    #[track_caller]
    pub fn compare(&self, options: &[&str], words: &[&str]) -> Ended {
        let native = self.native(words).end();
        self.shielded(options, words)
            .end()
            .assert_like(&native, &format!("{options:?} {words:?}"));
        native
    }

    #[track_caller]
    pub fn compare_under_each_defence(&self, words: &[&str]) -> Ended {
        let [.., last] = DEFENCES.map(|defence| self.compare(&["--defence", defence], words));
        last
    }

    /// The file `stats`.
    pub fn stats(&self) -> serde_json::Value {
        serde_json::from_slice(&fs::read(self.path("stats")).unwrap()).unwrap()
    }

    pub fn count(&self, name: &str) -> u64 {
        let stats = self.stats();
        stats[name]
            .as_u64()
            .unwrap_or_else(|| panic!("no {name} in {stats}"))
    }
}

pub fn fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/fixtures")
        .join(name)
}

pub trait Launch {
    fn start(&mut self) -> Running;

    fn end(&mut self) -> Ended {
        self.start().end()
    }
}

impl Launch for Command {
    fn start(&mut self) -> Running {
        Running::new(self)
    }
}
