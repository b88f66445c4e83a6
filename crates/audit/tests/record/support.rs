use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use pageblind_audit::record::{Ending, Event, Rare, Recording, Subject};

/// For a program with no libc, at fixed addresses.
pub const BARE: &[&str] = &["-nostdlib", "-static", "-no-pie"];

pub fn build(source: &str, flags: &[&str], folder: &Path) -> PathBuf {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/record/fixtures");
    let program = folder.join(source).with_extension("");
    let status = Command::new("cc")
        .args(flags)
        .arg(fixtures.join(source))
        .arg("-o")
        .arg(&program)
        .status();
    assert!(status.expect("cc runs").success());
    program
}

pub fn subject(command: impl IntoIterator<Item = impl Into<OsString>>) -> Subject {
    Subject {
        cache_dir: Some(Path::new(env!("CARGO_TARGET_TMPDIR")).join("record")),
        timeout: Some(Duration::from_secs(120)),
        ..Subject::new(command)
    }
}

/// Shows every event of a run that must succeed.
pub fn stream(subject: &Subject, mut read: impl FnMut(&Event)) -> Ending {
    let (mut recording, mut batch) = (Recording::start(subject).unwrap(), Vec::new());
    while recording.next_batch(&mut batch).unwrap() {
        batch.iter().for_each(&mut read);
    }
    let ending = recording.finish().unwrap();
    let said = String::from_utf8_lossy(&ending.stderr_tail);
    assert!(
        ending.status.success(),
        "{:?}: {}: {said}",
        subject.command,
        ending.status
    );
    ending
}

pub fn record(subject: &Subject) -> Vec<Event> {
    let mut events = Vec::new();
    stream(subject, |event| events.push(event.clone()));
    events
}

pub fn rare(event: &Event) -> Option<&Rare> {
    match event {
        Event::Rare(rare) => Some(rare),
        _ => None,
    }
}
