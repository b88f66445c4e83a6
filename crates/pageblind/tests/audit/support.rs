//! A folder to build and audit programs in.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;
use tempfile::TempDir;

pub struct Folder(TempDir);

/// How an audit ended.
pub struct Audited {
    pub status: i32,
    pub text: String,
    pub error: String,
    pub json: Value,
}

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// With `fixtures/audit/leaks.c` built.
    pub fn with_leaks() -> Self {
        let folder = Self::new();
        folder.compile(&fixture("leaks.c"), "leaks", &[]);
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.0.path())
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .env("HOME", self.0.path())
            .env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR"));
        command
    }

    pub fn compile(&self, source: &Path, name: &str, flags: &[&str]) {
        let mut gcc = self.command("gcc");
        gcc.args(["-O2", "-g", "-Wall", "-Werror", "-o", name]);
        succeed(gcc.arg(source).args(flags));
    }

    pub fn pageblind(&self, words: &str) -> Command {
        let mut command = self.command(env!("CARGO_BIN_EXE_pageblind"));
        command.args(words.split_whitespace());
        command
    }

    pub fn audit(&self, words: &str) -> Audited {
        self.audit_with(words, |_| ())
    }

    /// `adjust` may add to the command after `words`.
    pub fn audit_with(&self, words: &str, adjust: impl FnOnce(&mut Command)) -> Audited {
        _ = fs::remove_file(self.path("report.json"));
        let mut command = self.pageblind(&format!("audit --json report.json {words}"));
        adjust(&mut command);
        let output = command.output().unwrap();
        let json = fs::read(self.path("report.json"));
        Audited {
            status: output.status.code().unwrap(),
            text: String::from_utf8(output.stdout).unwrap(),
            error: String::from_utf8(output.stderr).unwrap(),
            json: json.map_or(Value::Null, |json| serde_json::from_slice(&json).unwrap()),
        }
    }
}

impl Audited {
    #[track_caller]
    pub fn ends(self, status: i32, saying: &str) -> Self {
        let said = format!("{}{}", self.text, self.error);
        assert!(
            self.status == status && said.contains(saying),
            "{}: {said}",
            self.status
        );
        assert!(
            self.text.lines().count() <= 60,
            "more than two screens: {said}"
        );
        self
    }

    pub fn findings(&self) -> &[Value] {
        self.json["findings"].as_array().unwrap()
    }

    /// The user's own line of each finding, in order of lines.
    pub fn lines(&self) -> Vec<u64> {
        let line = |finding: &Value| {
            let lines = ["caller", "place"].map(|key| finding[key]["line"].as_u64());
            lines[0].or(lines[1]).unwrap_or(0)
        };
        let mut lines: Vec<_> = self.findings().iter().map(line).collect();
        lines.sort_unstable();
        lines
    }

    pub fn cell(&self, defence: &str, observer: &str) -> &Value {
        fn named<'a>(list: &'a Value, key: &str, name: &str) -> &'a Value {
            list.as_array()
                .unwrap()
                .iter()
                .find(|item| item[key] == name)
                .unwrap()
        }
        let defence = named(&self.json["defences"], "name", defence);
        named(&defence["observers"], "observer", observer)
    }
}

#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8_lossy(&output.stdout).into()
}

pub fn fixture(name: &str) -> PathBuf {
    repository("crates/pageblind/tests/fixtures/audit").join(name)
}

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../..")
        .join(path)
}

/// The number of the last line of `source` that holds `text`.
pub fn line_of(source: &Path, text: &str) -> u64 {
    let source = fs::read_to_string(source).unwrap();
    let holding = (1..)
        .zip(source.lines())
        .filter(|(_, line)| line.contains(text));
    holding.last().unwrap().0
}
