//! Recordings of programs that fault, fork, fail or hang.

use std::{
    path::Path,
    thread,
    time::{Duration, Instant},
};

use pageblind_audit::record::{Error, Event, Rare, Recording, Subject};

use crate::support::{build, rare, record, subject};

#[test]
fn the_trace_stays_in_step_through_a_program_s_life() {
    const MARKS: u64 = 0x1000_0000;
    let folder = tempfile::tempdir().unwrap();
    let events = record(&subject([build("life.c", &["-O1"], folder.path())]));
    let word = |event: &Event| match (event, rare(event)) {
        (
            &Event::Access {
                address: address @ MARKS..0x1000_2000,
                ..
            },
            _,
        ) => Some((address - MARKS).to_string()),
        (_, Some(Rare::Signal(signal))) => Some(format!("signal-{signal}")),
        (_, Some(Rare::Fork)) => Some("fork".into()),
        (_, Some(Rare::Exec)) => Some("exec".into()),
        _ => None,
    };
    assert_eq!(
        events.iter().filter_map(word).collect::<Vec<_>>().join(" "),
        "1 4096 signal-11 2 4096 3 4094 4095 4096 signal-11 2 4096 4097 signal-10 5 6 7 8 fork fork 9 exec"
    );
    let count = |is: fn(&Rare) -> bool| {
        events
            .iter()
            .filter_map(rare)
            .filter(|rare| is(rare))
            .count()
    };
    assert!(count(|rare| matches!(rare, Rare::Thread(_))) >= 2);
    assert!(count(|rare| matches!(rare, Rare::Translation(_))) >= 2);
    assert_eq!(
        count(|rare| matches!(rare, Rare::Module { path, .. } if path.ends_with("life"))),
        2
    );
    assert_eq!(
        count(
            |rare| matches!(rare, Rare::SystemCall { number: 62, forwarded: Some(call) } if call.args[1] == 10)
        ),
        1
    );
}

#[test]
fn the_ending_has_status_and_output() {
    let ending = |command: &[&str]| {
        Recording::start(&subject(command))
            .unwrap()
            .finish()
            .unwrap()
    };
    let failed = ending(&["sh", "-c", "echo out; echo oops >&2; exit 3"]);
    assert_eq!(failed.status.code(), Some(3));
    assert_eq!(failed.stderr_tail, b"oops\n");
    assert_eq!(blake3::hash(b"out\n"), failed.stdout_hash);
    assert_eq!(ending(&["/no/such/program"]).status.code(), Some(127));
}

#[test]
fn a_hang_times_out_and_is_killed() {
    for script in ["sleep 100", "while :; do :; done"] {
        let timeout = Some(Duration::from_secs(1));
        let recording = Recording::start(&Subject {
            timeout,
            ..subject(["sh", "-c", script])
        })
        .unwrap();
        let (pid, start) = (recording.pid(), Instant::now());
        assert!(matches!(recording.finish(), Err(Error::Timeout)));
        assert!(start.elapsed() < Duration::from_secs(50));
        assert!(!Path::new(&format!("/proc/{pid}")).exists());
    }
}

#[test]
fn a_slow_reader_holds_the_program_up_and_spends_no_timeout() {
    let mut subject = subject(["seq", "100000"]);
    let whole = record(&subject).len();
    subject.timeout = Some(Duration::from_secs(3));
    let (mut recording, mut batch, mut count) =
        (Recording::start(&subject).unwrap(), Vec::new(), 0);
    thread::sleep(Duration::from_millis(3100));
    let status = std::fs::read_to_string(format!("/proc/{}/status", recording.pid())).unwrap();
    assert!(!status.contains("zombie"));
    while recording.next_batch(&mut batch).unwrap() {
        count += batch.len();
    }
    assert_eq!(count, whole);
}
