//! Two recordings of one input are the same.

use std::{fs, process::Command};

use pageblind_audit::record::{Recording, Subject};

use crate::support::{build, stream, subject};

/// Reads both in lockstep.
fn assert_same(subjects: [&Subject; 2]) {
    let mut recordings = subjects.map(|subject| Recording::start(subject).unwrap());
    let (mut batches, mut done, mut total) = ([Vec::new(), Vec::new()], [0, 0], 0);
    loop {
        for side in 0..2 {
            if done[side] == batches[side].len() {
                recordings[side].next_batch(&mut batches[side]).unwrap();
                done[side] = 0;
            }
        }
        let [a, b] = [0, 1].map(|side| &batches[side][done[side]..]);
        let count = a.len().min(b.len());
        if let Some(at) = (0..count).find(|&at| a[at] != b[at]) {
            panic!(
                "{:?} at {}: {:x?} and {:x?}",
                subjects[0].command,
                total + at,
                a[at],
                b[at]
            );
        }
        if count == 0 {
            assert_eq!(a, b);
            break;
        }
        done = done.map(|done| done + count);
        total += count;
    }
    let [a, b] = recordings.map(|recording| recording.finish().unwrap());
    assert!(
        a.status.success(),
        "{}",
        String::from_utf8_lossy(&a.stderr_tail)
    );
    assert_eq!(a, b);
    assert!(total > 100_000);
}

#[test]
fn real_programs_repeat() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| {
        folder
            .path()
            .join(name)
            .into_os_string()
            .into_string()
            .unwrap()
    };
    let pixels = (0..64 * 64).map(|at| (at * at / 7) as u8);
    fs::write(
        path("picture"),
        b"P5 64 64 255\n"
            .iter()
            .copied()
            .chain(pixels)
            .collect::<Vec<_>>(),
    )
    .unwrap();
    let jpeg = Command::new("cjpeg")
        .arg(path("picture"))
        .output()
        .expect("cjpeg runs");
    fs::write(path("picture"), jpeg.stdout).unwrap();
    fs::write(path("en.aff"), "").unwrap();
    fs::write(path("en.dic"), "2\nhello\nworld\n").unwrap();
    fs::write(path("words"), "hello wrold\n").unwrap();
    let script =
        "import os, random, time; print(set('abcdef'), random.random(), time.time(), os.getpid())";
    let commands: [&[&str]; 5] = [
        &["djpeg", &path("picture")],
        &["hunspell", "-d", &path("en"), "-l", &path("words")],
        &["openssl", "genpkey", "-algorithm", "ed25519"],
        &["/usr/bin/python3", "-c", script],
        &["sqlite3", ":memory:", "select random(), datetime('now')"],
    ];
    commands
        .into_iter()
        .map(subject)
        .for_each(|subject| assert_same([&subject; 2]));
}

#[test]
fn time_ids_and_layout_depend_on_neither_the_cache_nor_the_seed() {
    let folder = tempfile::tempdir().unwrap();
    let mut warm = subject([build(
        "world.c",
        &["-w", "-mrdrnd", "-mrdseed"],
        folder.path(),
    )]);
    let inputs = ["a", "b"].map(|name| folder.path().join(name));
    inputs
        .iter()
        .for_each(|input| fs::write(input, "secret").unwrap());
    warm.stdin = Some(inputs[0].clone());
    let output = stream(&warm, |_| ()).stdout_hash;
    let cold = Subject {
        cache_dir: Some(folder.path().join("cache")),
        stdin: Some(inputs[1].clone()),
        ..warm.clone()
    };
    assert_same([&warm, &cold]);
    let other = |subject: Subject| stream(&subject, |_| ()).stdout_hash;
    assert_eq!(
        other(Subject {
            random_seed: 5,
            ..warm.clone()
        }),
        output
    );
    assert_ne!(
        other(Subject {
            fixed_time: false,
            ..warm
        }),
        output
    );
}

#[test]
fn each_source_of_randomness_follows_the_seed() {
    let folder = tempfile::tempdir().unwrap();
    let program = build("world.c", &["-w", "-mrdrnd", "-mrdseed"], folder.path());
    for source in ["getrandom", "urandom", "device", "rdrand", "seed", "auxv"] {
        let subject = subject([program.as_os_str(), source.as_ref()]);
        let [a, b, c] = [1, 1, 2].map(|random_seed| {
            stream(
                &Subject {
                    random_seed,
                    ..subject.clone()
                },
                |_| (),
            )
            .stdout_hash
        });
        assert!(a == b && a != c, "{source}");
    }
}
