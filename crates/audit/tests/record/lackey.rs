//! Recorded accesses against valgrind's, and against the manual where valgrind differs.

use std::process::Command;

use pageblind_audit::record::Event;

use crate::support::{BARE, build, record, subject};

/// `I`, `L` or `S`, an address and a size.
type Line = (char, u64, u32);

fn lines(events: &[Event]) -> Vec<Line> {
    let line = |event: &Event| match *event {
        Event::Instruction {
            address, length, ..
        } => Some(('I', address, length.into())),
        Event::Access {
            address,
            size,
            write,
        } => Some((if write { 'S' } else { 'L' }, address, size)),
        _ => None,
    };
    events.iter().filter_map(line).collect()
}

/// Two things are normalised. Lackey's `M` is a load and then a store. And it shows a `rep`
/// string once more when the count has run out, with no access.
fn lackey(text: &str) -> Vec<Line> {
    let mut lines: Vec<Line> = Vec::new();
    for line in text.lines().filter(|line| !line.starts_with("==")) {
        let (kind, rest) = line.trim().split_at(1);
        let (address, size) = rest.trim().split_once(',').unwrap();
        let (address, size) = (
            u64::from_str_radix(address, 16).unwrap(),
            size.parse().unwrap(),
        );
        lines.extend(
            kind.replace('M', "LS")
                .chars()
                .map(|kind| (kind, address, size)),
        );
    }
    let mut instructions: Vec<&[Line]> = lines.chunk_by(|_, next| next.0 != 'I').collect();
    instructions.dedup_by(|this, before| this.len() == 1 && this[0] == before[0]);
    instructions.concat()
}

#[test]
fn agrees_with_lackey() {
    let folder = tempfile::tempdir().unwrap();
    let program = build("accesses.S", BARE, folder.path());
    let output = Command::new("valgrind")
        // Its optimiser would drop the loads whose results are not used.
        .args([
            "--tool=lackey",
            "--trace-mem=yes",
            "--vex-iropt-level=0",
            "--vex-guest-chase=no",
        ])
        .arg(&program)
        .output()
        .expect("valgrind is in Debian's valgrind");
    assert!(output.status.success());
    let expected = lackey(str::from_utf8(&output.stderr).unwrap());
    assert!(expected.len() > 80_000);
    for blur in [false, true] {
        let mut subject = subject([&program]);
        subject.blur = blur;
        let found = lines(&record(&subject));
        if let Some(at) = found.iter().zip(&expected).position(|(a, b)| a != b) {
            let near = at.saturating_sub(4)..at + 4;
            panic!(
                "{:x?}\nis not\n{:x?}",
                &found[near.clone()],
                &expected[near]
            );
        }
        assert_eq!(found.len(), expected.len());
    }
}

#[test]
fn special_instructions_follow_the_manual() {
    follow_the_manual(false);
}

#[test]
#[cfg_attr(not(avx512), ignore = "needs AVX-512")]
fn so_do_those_of_avx512() {
    follow_the_manual(true);
}

fn follow_the_manual(wide: bool) {
    const DATA: u64 = 0x80_0000;
    let folder = tempfile::tempdir().unwrap();
    let program = build(
        "special.S",
        &[BARE, &["-Wl,-Tbss=0x800000"]].concat(),
        folder.path(),
    );
    let mut subject = subject([program]);
    let mut expected = vec![
        ('L', 200, 1),
        ('L', 784, 8),
        ('L', 12, 4),
        ('S', 12, 4),
        ('S', 1002, 1),
    ];
    expected.extend((0..3).flat_map(|at| [('L', 1000 + at, 1), ('L', 2000 + at, 1)]));
    expected.extend(
        [576, 832]
            .into_iter()
            .flat_map(|size| [('L', 3072, size), ('S', 3072, size)]),
    );
    expected.extend([('L', 80, 4), ('L', 320, 4)]);
    if wide {
        subject.command.push("wide".into());
        expected.extend([
            ('S', 500, 1),
            ('S', 502, 1),
            ('S', 563, 1),
            ('S', 81, 8),
            ('S', 241, 8),
        ]);
    }
    let mut found = lines(&record(&subject));
    found.retain(|line| (DATA..DATA + 8192).contains(&line.1));
    found.iter_mut().for_each(|line| line.1 -= DATA);
    assert_eq!(found, expected);
}
