extern crate std;

use std::{collections::BTreeMap, vec, vec::Vec};

use rand_chacha::ChaCha8Rng;
use rand_core::{Rng, SeedableRng};

use super::*;

const KEY: Key = [7; 32];
const SECTOR: usize = 512;

/// A disk that loses power after some operations, and then keeps any of its unsynced sectors.
#[derive(Clone)]
struct Flaky {
    bytes: Vec<u8>,
    durable: Vec<u8>,
    /// What each sector has held since the last sync.
    versions: BTreeMap<usize, Vec<Vec<u8>>>,
    operations_left: u32,
    chance: ChaCha8Rng,
}

#[derive(Debug, PartialEq)]
enum Failure {
    Power,
    Damage(Damage),
}

impl From<Damage> for Failure {
    fn from(damage: Damage) -> Self {
        Self::Damage(damage)
    }
}

impl Flaky {
    fn new(seed: u64) -> Self {
        Self {
            bytes: Vec::new(),
            durable: Vec::new(),
            versions: BTreeMap::new(),
            operations_left: u32::MAX,
            chance: ChaCha8Rng::seed_from_u64(seed),
        }
    }

    fn operate(&mut self) -> Result<(), Failure> {
        self.operations_left = self.operations_left.checked_sub(1).ok_or(Failure::Power)?;
        Ok(())
    }

    fn below(&mut self, limit: usize) -> usize {
        self.chance.next_u32() as usize % limit
    }

    fn restart(&mut self) {
        let mut bytes = self.durable.clone();
        for (at, versions) in core::mem::take(&mut self.versions) {
            if let Some(kept) = versions.get(self.below(versions.len() + 1)) {
                bytes.resize(bytes.len().max(at + kept.len()), 0);
                bytes[at..at + kept.len()].copy_from_slice(kept);
            }
        }
        (self.bytes, self.durable) = (bytes.clone(), bytes);
        self.operations_left = u32::MAX;
    }
}

impl Disk for Flaky {
    type Error = Failure;

    fn read(&mut self, at: u64, buffer: &mut [u8]) -> Result<usize, Failure> {
        let rest = self.bytes.get(at as usize..).unwrap_or_default();
        let length = rest.len().min(buffer.len());
        buffer[..length].copy_from_slice(&rest[..length]);
        Ok(length)
    }

    fn write(&mut self, at: u64, bytes: &[u8]) -> Result<(), Failure> {
        self.operate()?;
        let (start, end) = (at as usize, at as usize + bytes.len());
        self.bytes.resize(self.bytes.len().max(end), 0);
        self.bytes[start..end].copy_from_slice(bytes);
        for at in (start - start % SECTOR..end).step_by(SECTOR) {
            let sector = &self.bytes[at..self.bytes.len().min(at + SECTOR)];
            self.versions.entry(at).or_default().push(sector.into());
        }
        Ok(())
    }

    fn truncate(&mut self, length: u64) -> Result<(), Failure> {
        self.operate()?;
        self.bytes.truncate(length as usize);
        self.durable.truncate(length as usize);
        Ok(())
    }

    fn sync(&mut self) -> Result<(), Failure> {
        self.operate()?;
        self.durable = self.bytes.clone();
        self.versions.clear();
        Ok(())
    }

    fn entropy(&mut self) -> [u8; 32] {
        let mut bytes = [0; 32];
        self.chance.fill_bytes(&mut bytes);
        bytes
    }
}

/// The first byte of each record that is new to `journal`.
fn follow(journal: &mut Journal, disk: &mut Flaky) -> Result<Vec<u8>, Failure> {
    journal.refresh(disk)?;
    let (mut window, mut found) = (Window::default(), Vec::new());
    while let Some(payload) = journal.next(disk, &mut window)? {
        found.push(payload[0]);
    }
    Ok(found)
}

fn fresh() -> Journal {
    Journal::new(&KEY, b"name", Position::default())
}

/// Records 1 to 3 synced, and then 4.
fn filled() -> (Journal, Flaky) {
    let (mut journal, mut disk) = (fresh(), Flaky::new(0));
    journal.refresh(&mut disk).unwrap();
    (1..=3).for_each(|number| journal.append(&mut disk, &[number]).unwrap());
    journal.sync(&mut disk).unwrap();
    journal.append(&mut disk, &[4]).unwrap();
    (journal, disk)
}

#[test]
fn a_power_failure_loses_nothing_synced() {
    for seed in 0..300 {
        let mut disk = Flaky::new(seed);
        let (mut synced, mut last) = (0, 0);
        for _ in 0..6 {
            disk.operations_left = disk.below(30) as u32;
            let mut run = || -> Result<(), Failure> {
                let mut journal = fresh();
                let found = follow(&mut journal, &mut disk)?;
                assert!(found.windows(2).all(|pair| pair[1] == pair[0] + 1));
                let reached = found.last().copied().unwrap_or(0);
                assert!((synced..=last).contains(&reached), "seed {seed}");
                last = reached;
                loop {
                    last += 1;
                    let payload = vec![last; 1 + disk.below(3000)];
                    journal.append(&mut disk, &payload)?;
                    match disk.below(4) {
                        0 => journal.sync(&mut disk)?,
                        1 => {
                            let mut draft = journal.draft(&mut disk, 4096)?;
                            draft.append(&mut disk, &payload)?;
                            journal.adopt(&mut disk, draft)?;
                        }
                        _ => continue,
                    }
                    synced = last;
                }
            };
            assert_eq!(run(), Err(Failure::Power), "seed {seed}");
            disk.restart();
        }
    }
}

#[test]
fn a_flipped_bit_is_found_or_loses_only_what_was_not_synced() {
    let (_, disk) = filled();
    let last = disk.bytes.len() - 256;
    for at in (0..frame::HEAD_SIZE).chain(4096..disk.bytes.len()) {
        let mut disk = disk.clone();
        disk.bytes[at] ^= 1 << (at % 8);
        let found = follow(&mut fresh(), &mut disk).ok();
        assert_eq!(found, (at >= last).then(|| vec![1, 2, 3]), "byte {at}");
    }
}

#[test]
fn records_cannot_be_swapped_or_cut_and_folders_cannot_stand_in() {
    let (_, disk) = filled();
    let (mut swapped, mut cut) = (disk.clone(), disk.clone());
    swapped.bytes[4096..4096 + 512].rotate_left(256);
    cut.bytes.truncate(4096 + 512);
    for mut disk in [swapped, cut] {
        assert_eq!(follow(&mut fresh(), &mut disk), Err(Damage::Records.into()));
    }
    for (key, name) in [([8; 32], b"name"), (KEY, b"same")] {
        let mut other = Journal::new(&key, name, Position::default());
        assert_eq!(
            follow(&mut other, &mut disk.clone()),
            Err(Damage::Head.into())
        );
    }
}

#[test]
fn a_rollback_shows_only_to_a_run_that_has_seen_more() {
    let (mut journal, mut disk) = filled();
    let mut old = disk.clone();
    journal.append(&mut disk, &[5]).unwrap();
    assert_eq!(follow(&mut fresh(), &mut old), Ok(vec![1, 2, 3, 4]));
    let mut heir = Journal::new(&KEY, b"name", journal.position());
    assert_eq!(follow(&mut heir, &mut old), Err(Damage::RolledBack.into()));

    let draft = journal.draft(&mut disk, 0).unwrap();
    journal.adopt(&mut disk, draft).unwrap();
    for mut older in [old, Flaky::new(1)] {
        assert_eq!(
            follow(&mut journal, &mut older),
            Err(Damage::RolledBack.into())
        );
    }
}

#[test]
fn a_run_takes_its_own_later_states_and_no_other_runs() {
    let (mut journal, mut disk) = filled();
    let before = disk.clone();
    journal.append(&mut disk, &[5]).unwrap();
    let followers = [
        journal.clone(),
        Journal::new(&KEY, b"name", journal.position()),
    ];
    let shorten = |journal: &mut Journal, disk: &mut Flaky| {
        let mut draft = journal.draft(disk, 4096).unwrap();
        draft.append(disk, &[9]).unwrap();
        journal.adopt(disk, draft).unwrap();
    };
    shorten(&mut journal, &mut disk);
    for mut follower in followers.clone() {
        assert_eq!(follow(&mut follower, &mut disk), Ok(vec![9]));
    }

    for length in [1, 1000] {
        let (mut other, mut branch) = (fresh(), before.clone());
        follow(&mut other, &mut branch).unwrap();
        (0..2).for_each(|_| other.append(&mut branch, &vec![6; length]).unwrap());
        assert!(follow(&mut followers[1].clone(), &mut branch).is_err());
        shorten(&mut other, &mut branch);
        for mut follower in followers.clone() {
            assert_eq!(
                follow(&mut follower, &mut branch),
                Err(Damage::RolledBack.into())
            );
        }
    }
}

#[test]
fn changes_keep_their_format() {
    let changes = [
        Change::Name {
            folder: 1,
            name: b"a",
            node: None,
        },
        Change::Drop { node: 0x0302 },
    ];
    let mut payload = Vec::new();
    changes
        .iter()
        .for_each(|change| change.encode(&mut payload));
    assert_eq!(
        hex::encode(&payload),
        "0201000000000000000000000000000000010000000000000061050203000000000000"
    );
    let mut rest = &payload[..];
    for change in changes.map(Some).into_iter().chain([None]) {
        assert_eq!(Change::decode(&mut rest), Ok(change));
    }
    assert_eq!(Change::decode(&mut &payload[..25]), Err(Damage::Content));
}

/// The records that a new run finds, and its journal.
fn open(mark: Position, disk: &mut Flaky) -> Result<(Vec<u8>, Journal), Failure> {
    let mut journal = Journal::from_mark(&KEY, b"name", mark);
    let found = follow(&mut journal, disk)?;
    journal.begin(mark::run_after(mark.run));
    journal.sync(disk).map(|()| (found, journal))
}

#[test]
fn no_power_failure_leaves_a_journal_behind_its_mark() {
    for seed in 0..300 {
        let (mut disk, mut mark) = (Flaky::new(seed), Position::default());
        let (mut synced, mut last) = (0, 0);
        for _ in 0..6 {
            disk.operations_left = disk.below(30) as u32;
            let mut run = || -> Result<(), Failure> {
                let (found, mut journal) = open(mark, &mut disk)?;
                last = found.last().copied().unwrap_or(0);
                assert!(last >= synced, "seed {seed}");
                mark = journal.position();
                loop {
                    let (described, mut reader) = (journal.records().end, journal.rewound()?);
                    last += 1;
                    journal.append(&mut disk, &[last; 700])?;
                    match disk.below(4) {
                        0 => {
                            journal.sync(&mut disk)?;
                            (mark, synced) = (journal.position(), last);
                        }
                        1 => {
                            let mut draft = journal.draft(&mut disk, 4096)?;
                            draft.append(&mut disk, &[last])?;
                            journal.adopt(&mut disk, draft)?;
                        }
                        2 if reader.records().end < described => {
                            reader.next(&mut disk, &mut Window::default())?;
                            journal.advance(&mut disk, &reader, described)?;
                        }
                        _ => {}
                    }
                }
            };
            assert_eq!(run(), Err(Failure::Power), "seed {seed}");
            // After a mere kill, the next run sees what is not durable yet.
            if disk.below(2) == 0 {
                disk.restart();
            }
        }
    }
}

#[test]
fn a_mark_rules_out_older_states_abandoned_branches_and_other_stores() {
    let shorten = |journal: &mut Journal, disk: &mut Flaky| {
        let draft = journal.draft(disk, 0).unwrap();
        journal.adopt(disk, draft).unwrap();
    };
    let mut disk = Flaky::new(0);
    let (_, mut first) = open(Position::default(), &mut disk).unwrap();
    let (first_mark, older, mut branch) = (first.position(), disk.clone(), disk.clone());
    shorten(&mut first, &mut branch);
    assert!(open(first_mark, &mut branch.clone()).is_ok());

    let (_, mut second) = open(first_mark, &mut disk).unwrap();
    second.append(&mut disk, &[1]).unwrap();
    let (mark, mut other) = (second.position(), Flaky::new(1));
    let (_, mut stranger) = open(Position::default(), &mut other).unwrap();
    stranger.begin([0xff; 16]);
    shorten(&mut stranger, &mut other);
    for mut state in [older, branch, other, Flaky::new(2)] {
        let refused = open(mark, &mut state).err();
        assert_eq!(refused, Some(Damage::BeforeMark.into()));
    }

    // A later run has left no mark here.
    let (_, mut third) = open(mark, &mut disk).unwrap();
    shorten(&mut third, &mut disk);
    assert!(open(mark, &mut disk).is_ok());
}
