//! Programs far larger than the hot tier.

mod common;

use std::{collections::HashMap, ops::Range};

use abi::settings::{Preset, Settings};
use common::Mock;
use pageblind_defence::*;
use rand_chacha::ChaCha8Rng;
use rand_core::{Rng, SeedableRng};

const AREA: Range<u64> = 1 << 30..1 << 31;
const DATA: u64 = AREA.start + (1 << 20);

struct Run {
    defence: Defence,
    mock: Mock,
    faults: u64,
}

impl Run {
    /// With so many pages in use.
    fn new(pages: u64, adjust: impl FnOnce(&mut Settings)) -> Self {
        let (defence, mock) = common::start(|settings| {
            settings.preset = Preset::Full;
            adjust(settings);
        });
        let mut run = Self {
            defence,
            mock,
            faults: 0,
        };
        (AREA.start..AREA.start + pages).for_each(|page| *run.byte(page) = 1);
        run.faults = 0;
        run
    }

    fn large() -> Self {
        Self::new(7_000, |_| ())
    }

    fn byte(&mut self, page: u64) -> &mut u8 {
        if !self.mock.mapped.contains_key(&page) {
            self.faults += 1;
            let served = self
                .defence
                .page_in(&mut self.mock, page, Region::Data, AREA);
            assert!(served.unwrap());
        }
        &mut self.mock.access(&mut self.defence, page).0[9]
    }

    fn read(&mut self, page: u64) -> u8 {
        if !self.mock.mapped.contains_key(&page) && !self.mock.blank.contains(&page) {
            self.faults += u64::from(
                self.defence
                    .leave_blank(&mut self.mock, page, AREA)
                    .unwrap(),
            );
        }
        match self.mock.blank.contains(&page) {
            true => 0,
            false => *self.byte(page),
        }
    }
}

#[test]
fn memory_follows_what_is_touched() {
    let mut run = Run::large();
    let before = run.mock.backed();
    (0..1_000).for_each(|index| *run.byte(DATA + 64 * index) = 1);
    assert!(run.mock.backed() - before <= 4 * 1_000);

    let before = run.mock.backed();
    assert!((DATA + 100_000..DATA + 300_000).all(|page| run.read(page) == 0));
    assert!(run.mock.backed() - before < 200);

    run.defence.discard(&mut run.mock, AREA).unwrap();
    assert!(run.mock.blank.is_empty() && run.mock.backed() <= 8_192);
}

#[test]
fn sweeps_either_way_take_few_faults_and_few_mappings() {
    let mut run = Run::large();
    run.mock.limit = 16_000;
    for _ in 0..2 {
        (DATA..DATA + 20_000).for_each(|page| *run.byte(page) += 1);
        (DATA + 30_000..DATA + 50_000)
            .rev()
            .for_each(|page| *run.byte(page) += 1);
    }
    assert!(run.faults < 150, "{}", run.faults);
}

#[test]
fn a_batch_that_its_sweep_does_not_leave_is_unmapped() {
    let mut run = Run::large();
    (DATA..DATA + 3_000).for_each(|page| *run.byte(page) = 2);
    run.defence.tick(&mut run.mock, 1 << 30, 1).unwrap();
    let is_mapped = |page| run.mock.mapped.contains_key(&page);
    assert!(is_mapped(DATA + 2_000) && !is_mapped(DATA + 2_999));
    assert_eq!(run.read(DATA + 2_999), 2);
}

#[test]
fn small_and_strict_programs_keep_random_frames_and_get_no_batches() {
    for (pages, is_strict) in [(1_000, false), (6_500, true)] {
        let mut run = Run::new(pages, |settings| settings.strict = is_strict);
        assert!((DATA..DATA + 300).all(|page| run.read(page) == 0));
        let frame = |page| run.mock.mapped.get(&page).map(|frame| frame.0);
        let follows = |&page: &u64| frame(page).is_some_and(|own| frame(page + 1) == Some(own + 1));
        assert!((DATA..DATA + 300).filter(follows).count() < 5 && run.mock.blank.is_empty());
    }
}

#[test]
fn runs_move_as_far_as_there_are_mappings_for_them() {
    for (limit, stayed) in [(1 << 30, 0..100), (12_000, 4_000..10_000)] {
        let mut run = Run::new(7_000, |settings| settings.rerandomize_every = Some(1_000));
        run.mock.limit = limit;
        (DATA..DATA + 10_000).for_each(|page| *run.byte(page) = page as u8);
        let before = run.mock.mapped.clone();
        run.defence.tick(&mut run.mock, 1_000, 1).unwrap();
        let stays = |(page, frame): &(&u64, &Frame)| run.mock.mapped.get(page) == Some(frame);
        let count = before.iter().filter(stays).count();
        assert!(stayed.contains(&count), "{count}");
        assert!((DATA..DATA + 10_000).all(|page| run.read(page) == page as u8));
    }
}

#[test]
fn behaves_as_a_map() {
    for (seed, limit) in [(1, 1 << 30), (2, 9_000), (3, 2_000)] {
        let mut run = Run::new(7_000, |settings| settings.rerandomize_every = Some(1 << 31));
        run.defence.unmap_range(&mut run.mock, AREA).unwrap();
        run.mock.limit = limit;
        let (mut rng, mut plain) = (ChaCha8Rng::seed_from_u64(seed), HashMap::new());
        for step in 1..=250 {
            let start = DATA + rng.next_u64() % 20_000;
            let range = start..start + (1 << (rng.next_u32() % 11));
            let mut pages =
                Vec::from_iter(range.clone().step_by(1 << (rng.next_u32() % 8 / 5 * 3)));
            if rng.next_u32() % 3 == 0 {
                pages.reverse();
            }
            let Run { defence, mock, .. } = &mut run;
            match rng.next_u32() % 12 {
                0 => defence.unmap_range(mock, range).unwrap(),
                1 => _ = defence.tick(mock, 1 << 28, 1).unwrap(),
                2 => {
                    let to = DATA + 30_000 - (start - DATA) / 3;
                    defence.discard(mock, to..to + 1_024).unwrap();
                    defence.relocate(mock, range.clone(), to).unwrap();
                    for page in range {
                        assert_eq!(
                            run.read(page - start + to),
                            plain.remove(&page).unwrap_or(0)
                        );
                    }
                }
                3 => {
                    defence.discard(mock, range.clone()).unwrap();
                    plain.retain(|page, _| !range.contains(page));
                }
                4 => {
                    let frame = defence.open(mock, start, Region::Data).unwrap();
                    let old = std::mem::replace(&mut mock.page(frame).0[9], step);
                    assert_eq!(old, plain.insert(start, step).unwrap_or(0));
                }
                5..8 => pages.into_iter().for_each(|page| {
                    let old = std::mem::replace(run.byte(page), step);
                    assert_eq!(old, plain.insert(page, step).unwrap_or(0));
                }),
                _ => (pages.into_iter())
                    .for_each(|page| assert_eq!(run.read(page), *plain.get(&page).unwrap_or(&0))),
            }
        }
    }
}
