//! A sieve drops nothing that it was asked for.

use std::collections::HashSet;

use pageblind_audit::record::{Event, Flow, Kind, Recording, Sieve, Subject};

use crate::support::{BARE, build, subject};

/// The events that pass, and the instructions that do not.
fn sift(subject: &Subject, sieve: Option<Sieve>) -> (Vec<Event>, u64) {
    let mut recording = Recording::start(subject).unwrap();
    let (mut all, mut batch) = (Vec::new(), Vec::new());
    *recording.sieve() = sieve;
    while recording.next_batch(&mut batch).unwrap() {
        all.extend_from_slice(&batch);
    }
    let dropped = recording.sieve().take().map_or(0, |sieve| sieve.dropped);
    assert!(recording.finish().unwrap().status.success());
    (all, dropped)
}

fn instructions(events: &[Event]) -> impl Iterator<Item = u64> {
    events.iter().filter_map(|event| match *event {
        Event::Instruction { address, .. } => Some(address),
        _ => None,
    })
}

fn first_uses_and_calls(events: &[Event]) -> Vec<&Event> {
    let mut used = HashSet::new();
    let is_first = |used: &mut HashSet<_>, address: u64, size: u32, write| {
        let pages = address / 4096..=(address + u64::from(size) - 1) / 4096;
        pages.filter(|&page| used.insert((page, write))).count() > 0
    };
    let is_kept = |event: &&Event| match **event {
        Event::Instruction {
            address,
            length,
            rewritten,
            flow,
        } => {
            is_first(&mut used, address, length.into(), false)
                | is_first(&mut used, rewritten.into(), 1, false)
                | matches!(flow, Flow::Call | Flow::Return)
        }
        Event::Access {
            address,
            size,
            write,
        } => is_first(&mut used, address, size, write),
        Event::Overhead { address, kind } => is_first(&mut used, address, 1, kind == Kind::Write),
        Event::Tick { .. } | Event::Note { .. } => false,
        Event::Copy { .. } => true,
        Event::Rare(_) => {
            used.clear();
            true
        }
    };
    events.iter().filter(is_kept).collect()
}

#[test]
fn what_is_asked_for_passes_and_the_rest_is_counted() {
    let folder = tempfile::tempdir().unwrap();
    let strings = build("strings.S", BARE, folder.path());
    for subject in [subject([strings]), subject(["gzip", "-c", "/usr/bin/gzip"])] {
        let (all, _) = sift(&subject, None);
        let count = instructions(&all).count() as u64;

        let (some, dropped) = sift(&subject, Some(Sieve::of_first_uses()));
        assert_eq!(instructions(&some).count() as u64 + dropped, count);
        assert!(dropped > count / 2, "{dropped} of {count}");
        assert!(first_uses_and_calls(&some) == first_uses_and_calls(&all));

        let wanted = HashSet::<u64>::from_iter(instructions(&all).step_by(count as usize / 5));
        let (some, dropped) = sift(&subject, Some(Sieve::of_instructions(wanted.clone())));
        assert_eq!(instructions(&some).count() as u64 + dropped, count);
        let [some, all] =
            [&some, &all].map(|own| instructions(own).filter(|at| wanted.contains(at)));
        assert!(some.eq(all));
    }
}
