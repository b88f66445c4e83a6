//! Linux's log, as its owner verifies it.

use ed25519_dalek::SigningKey;
use pageblind_trust::log::{Expected, Extent, Flaw, LinuxLog, Verifier};

const OWNER: [u8; 32] = [7; 32];

fn key() -> SigningKey {
    SigningKey::from_bytes(&[1; 32])
}

fn linux_log(seed: u8, bytes: usize) -> LinuxLog {
    LinuxLog::new(OWNER, [seed; 32], vec![0; bytes].leak())
}

fn fetch(linux_log: &mut LinuxLog, mut from: u64) -> String {
    let mut lines = Vec::new();
    loop {
        let page = linux_log.fetch(from, u64::MAX, &key()).unwrap();
        lines.extend(page.lines);
        from = page.next;
        if page.extent != Extent::More {
            return String::from_utf8(lines).unwrap();
        }
    }
}

/// Gives the number of records.
fn verify(lines: &str) -> Result<u64, Flaw> {
    let mut verifier = Verifier::new(Expected {
        log_key: key().verifying_key().to_bytes(),
        owner: OWNER,
        enclave: Some(LinuxLog::NUMBER),
        first: 0,
        running: true,
    });
    lines
        .lines()
        .try_for_each(|line| verifier.push(line.as_bytes()))?;
    verifier.finish().map(|summary| summary.records.end)
}

#[test]
fn a_full_linux_log_keeps_what_it_has_and_says_where_records_are_missing() {
    let mut linux_log = linux_log(1, 100_000);
    let count = (0..)
        .take_while(|&time| linux_log.add(time, &[b'x'; 1000]))
        .count() as u64;
    assert!(count == 98 && !linux_log.add(0, b""));
    let first = fetch(&mut linux_log, 0);
    assert_eq!(verify(&first), Ok(count + 1));
    assert!(
        first
            .lines()
            .nth_back(1)
            .unwrap()
            .contains(r#""event":"full""#)
    );
    assert_eq!(fetch(&mut linux_log, 0), first);

    linux_log.trim(50);
    assert!(linux_log.add(0, b"later"));
    assert_eq!(linux_log.range(), 50..count + 2);
    assert!(
        [49, count + 3]
            .iter()
            .all(|&from| linux_log.fetch(from, 0, &key()).is_none())
    );
    assert_eq!(
        verify(&(first + &fetch(&mut linux_log, count + 1))),
        Ok(count + 2)
    );
}

#[test]
fn the_linux_log_of_another_vm_does_not_go_on_with_it() {
    let [mut own, mut other] = [1, 2].map(|seed| linux_log(seed, 1000));
    assert!(own.add(0, b"first") && other.add(0, b"first") && other.add(0, b"forged"));
    let lines = fetch(&mut own, 0) + &fetch(&mut other, 1);
    assert!(matches!(verify(&lines), Err(Flaw::Altered { .. })));
}
