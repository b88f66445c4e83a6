//! Child processes that cannot outlive or hang their test.

use std::{
    fs::{self, File},
    os::unix::process::CommandExt,
    process::{Child, Command, ExitStatus},
    thread::{panicking, sleep},
    time::{Duration, Instant},
};

use tempfile::TempDir;

/// Only there to turn a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(900);

pub struct Running {
    child: Child,
    output: TempDir,
}

#[derive(Debug)]
pub struct Ended {
    pub status: ExitStatus,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Running {
    pub fn new(command: &mut Command) -> Self {
        let output = tempfile::tempdir().unwrap();
        let file = |name| File::create(output.path().join(name)).unwrap();
        let child = command
            .stdout(file("stdout"))
            .stderr(file("stderr"))
            .process_group(0)
            .spawn();
        Self {
            child: child.unwrap_or_else(|error| panic!("{command:?}: {error}")),
            output,
        }
    }

    pub fn id(&self) -> i32 {
        self.child.id() as i32
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: it takes no pointer, and the child is not reaped yet.
        assert_eq!(unsafe { libc::kill(self.id(), signal) }, 0);
    }

    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut holds: impl FnMut(&Self) -> bool) {
        let started = Instant::now();
        while !holds(self) {
            let ended = self.child.try_wait().unwrap();
            assert!(
                ended.is_none() && started.elapsed() < PATIENCE,
                "no {what}: {ended:?} {}",
                self.stderr()
            );
            sleep(Duration::from_millis(5));
        }
    }

    #[track_caller]
    pub fn wait_for_output(&mut self, text: &str) {
        self.wait_until(text, |running| {
            String::from_utf8_lossy(&running.stdout()).contains(text)
        });
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn stdout(&self) -> Vec<u8> {
        fs::read(self.output.path().join("stdout")).unwrap()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.output.path().join("stderr")).unwrap()).into()
    }

    pub fn end(mut self) -> Ended {
        let started = Instant::now();
        loop {
            if let Some(status) = self.child.try_wait().unwrap() {
                return Ended {
                    status,
                    stdout: self.stdout(),
                    stderr: self.stderr(),
                };
            }
            assert!(started.elapsed() < PATIENCE, "it hangs: {}", self.stderr());
            sleep(Duration::from_millis(2));
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            // SAFETY: it takes no pointer, and the group is the unreaped child's own.
            unsafe { libc::kill(-self.id(), libc::SIGKILL) };
            _ = self.child.wait();
        }
        // A client's failure is often the server's.
        if panicking() {
            eprintln!("{:?} said: {}", self.child.try_wait(), self.stderr());
        }
    }
}

impl Ended {
    /// Its stdout.
    #[track_caller]
    pub fn success(&self) -> String {
        assert!(
            self.status.success(),
            "{}: {}\n{}",
            self.status,
            self.stderr,
            self.text()
        );
        self.text()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into()
    }

    /// Its stderr, less the lines that depend on how busy the machine is, on the layout, or on
    /// the platform.
    pub fn steady_stderr(&self) -> Vec<&str> {
        self.stderr
            .lines()
            .filter(|line| !(super::guest::is_inside() && line.starts_with("pageblind: SMT is on")))
            .filter(|line| {
                !line.starts_with("pageblind: alarm:")
                    && !line.contains("outgrown the hot tier")
                    && !line.starts_with("pageblind: under QEMU")
            })
            .collect()
    }

    #[track_caller]
    pub fn assert_like(&self, native: &Self, what: &str) {
        let ending = |ended: &Self| {
            (
                ended.status.code(),
                std::os::unix::process::ExitStatusExt::signal(&ended.status),
            )
        };
        assert_eq!(
            (ending(self), self.steady_stderr()),
            (ending(native), native.steady_stderr()),
            "{what}"
        );
        assert!(
            self.stdout == native.stdout,
            "{what}: stdout was\n{:.2000}\nand natively\n{:.2000}",
            self.text(),
            native.text()
        );
    }

    /// It ended with `status` and one line of pageblind's, which has `words` in it.
    #[track_caller]
    pub fn assert_refused(&self, status: i32, words: &str) {
        let one_line = matches!(self.steady_stderr()[..], [line] if line.starts_with("pageblind: ") && line.contains(words));
        assert!(
            self.status.code() == Some(status) && one_line,
            "wanted {status} and {words:?}: {} {:?}",
            self.status,
            self.stderr
        );
    }
}
