//! The hot tier, the access map, refills and the exit budget.

mod common;

use std::collections::{BTreeSet, HashMap};

use abi::access_map::index;
use abi::layout::CODE;
use abi::settings::{ExitBudget, OnAlarm, Preset, Rerandomize, Settings};
use abi::tlb::TlbRoom;
use common::Mock;
use pageblind_defence::*;
use rand_chacha::ChaCha8Rng;
use rand_core::{Rng, SeedableRng};

const EXIT: Reading = Reading::Exact { exited: true };
/// Far from rewritten code and its table.
const DATA: u64 = 1 << 30;

fn start(preset: Preset, adjust: impl FnOnce(&mut Settings)) -> (Defence, Mock) {
    common::start(|settings| {
        settings.preset = preset;
        adjust(settings);
    })
}

fn access<'a>(mock: &'a mut Mock, defence: &mut Defence, page: u64) -> &'a mut Page {
    if !mock.mapped.contains_key(&page) {
        assert!(
            defence
                .page_in(mock, page, Region::Data, DATA..2 * DATA)
                .unwrap()
        );
    }
    mock.access(defence, page)
}

fn refilled(mock: &mut Mock, defence: &mut Defence) -> Vec<u64> {
    mock.disturbed = true;
    assert_eq!(defence.resume(mock, Whereabouts::default()), None);
    mock.touched.iter().map(|touch| touch.page).collect()
}

#[test]
fn every_mode_keeps_contents_and_refills_only_mapped_pages() {
    let modes: [fn(&mut Settings); 5] = [
        |_| (),
        |s| s.hot = 64,
        |s| s.resident = Some(256 << 10),
        |s| (s.strict, s.hot) = (true, 128),
        |s| (s.rerandomize, s.rerandomize_every) = (Rerandomize::Evict, Some(50_000_000)),
    ];
    for (seed, mode) in modes.into_iter().enumerate() {
        let (mut defence, mut mock) = start(Preset::Full, mode);
        let (mut rng, mut plain) = (ChaCha8Rng::seed_from_u64(seed as u64), HashMap::new());
        for step in 0..1500 {
            let page = DATA + rng.next_u64() % 1200;
            let byte = &mut access(&mut mock, &mut defence, page).0[9];
            assert_eq!(*byte, plain.insert(page, step as u8).unwrap_or(0));
            *byte = step as u8;
            if step % 97 == 0 {
                defence.discard(&mut mock, page..page + 6).unwrap();
                plain.retain(|own, _| !(page..page + 6).contains(own));
            }
            mock.reading = Reading::Exact {
                exited: step % 2 == 0,
            };
            defence.tick(&mut mock, 1_000_000, 10_000).unwrap();
            mock.reading = Reading::Exact { exited: false };
            let frames: Vec<_> = refilled(&mut mock, &mut defence)
                .iter()
                .map(|page| mock.mapped[page])
                .collect();
            assert!(frames.is_sorted(), "a refill goes in the order of frames");
        }
        assert!(defence.stats().rerandomizations > 0);
    }
}

#[test]
fn a_fault_shows_its_chunk_and_not_its_page() {
    let mapped_after = |page| {
        let (mut defence, mut mock) = start(Preset::Full, |_| ());
        access(&mut mock, &mut defence, DATA + page);
        (refilled(&mut mock, &mut defence), mock.mapped)
    };
    assert_eq!(mapped_after(4), mapped_after(7));
    assert_eq!(mapped_after(4).0.len(), 4);
}

#[test]
fn pages_in_use_replace_those_of_the_start_and_fit_the_tlb() {
    let (mut defence, mut mock) = start(Preset::Full, |_| ());
    let in_use = DATA..DATA + 300;
    for page in in_use
        .clone()
        .chain(DATA + 1000..DATA + 4000)
        .chain(in_use.clone())
    {
        access(&mut mock, &mut defence, page);
    }
    let hot = refilled(&mut mock, &mut defence);
    assert!(in_use.into_iter().all(|page| hot.contains(&page)));
    assert!((0..128).all(|set| hot.iter().filter(|&page| page % 128 == set).count() == 7));
}

#[test]
fn code_and_data_each_fill_a_tlb_of_their_own() {
    let room = TlbRoom {
        code: 6,
        data: 16,
        both: 22,
    };
    let mut defence = Defence::for_tlb(&Settings::default(), room, [0; 32]);
    let (mut mock, code) = (Mock::new(), CODE.start / 4096..CODE.start / 4096 + 1000);
    for page in code.clone() {
        let frame = defence.load(&mut mock, page, Region::Code).unwrap();
        pageblind_defence::PageOps::zero(&mut mock, frame);
        _ = defence.page_in(&mut mock, page, Region::Code, code.clone());
    }
    (DATA..DATA + 3000).for_each(|page| _ = access(&mut mock, &mut defence, page));
    let hot = refilled(&mut mock, &mut defence);
    let executed = hot.iter().filter(|page| code.contains(page)).count();
    assert_eq!((executed, hot.len() - executed), (6 * 128, 16 * 128));
}

#[test]
fn pages_that_were_pushed_out_or_never_touched_are_not_covered() {
    let (mut defence, mut mock) = start(Preset::Full, |_| ());
    let mut touch = |defence: &mut Defence, pages: std::ops::Range<u64>| {
        for page in pages {
            _ = defence.page_in(&mut mock, page, Region::Data, page..page + 1);
        }
        defence.tick(&mut mock, 1, 1).unwrap()
    };
    let coverage = |defence: &Defence, pages| {
        let gauges = defence.gauges(pages).unwrap();
        (gauges.hot_coverage, gauges.used_coverage)
    };
    assert_eq!(touch(&mut defence, DATA..DATA + 448), None);
    assert_eq!(coverage(&defence, 448), (1.0, 1.0));
    assert_eq!(coverage(&defence, 896), (0.5, 1.0));
    // All that is mapped is hot, and half of the table is neither.
    assert_eq!(touch(&mut defence, DATA + 448..DATA + 1792), None);
    assert_eq!(coverage(&defence, 1792), (0.5, 0.5));
    assert_eq!(touch(&mut defence, DATA..DATA + 1), Some(Event::Outgrown));
}

#[test]
fn one_touch_of_a_table_that_no_tlb_holds_is_said() {
    for (pages, event) in [(2_048, None), (11_520, Some(Event::Outgrown))] {
        let (mut defence, mut mock) = start(Preset::Full, |_| ());
        _ = defence.page_in(&mut mock, DATA + 7, Region::Data, DATA..DATA + pages);
        assert_eq!(defence.tick(&mut mock, 1, 1), Ok(event));
    }
}

#[test]
fn hot_code_fits_three_ways_of_a_tlb_for_instructions() {
    let code = CODE.start / 4096..CODE.start / 4096 + 640;
    for strict in [false, true] {
        let (mut defence, mut mock) = start(Preset::Full, |s| s.strict = strict);
        for page in code.clone() {
            let frame = defence.load(&mut mock, page, Region::Code).unwrap();
            pageblind_defence::PageOps::zero(&mut mock, frame);
        }
        defence.settle(&mut mock).unwrap();
        for page in code.clone().step_by(4) {
            (defence.page_in(&mut mock, page, Region::Code, code.clone())).unwrap();
            defence.tick(&mut mock, 10, 1).unwrap();
        }
        let hot = refilled(&mut mock, &mut defence);
        assert!((0..128).all(|set| hot.iter().filter(|&page| page % 128 == set).count() == 3));
    }
}

#[test]
fn outgrowing_the_tier_is_said_once_and_then_costs_no_faults() {
    let (mut defence, mut mock) = start(Preset::Full, |_| ());
    let mut sweep = |defence: &mut Defence| {
        (DATA..DATA + 3000).for_each(|page| _ = access(&mut mock, defence, page));
        (
            defence.tick(&mut mock, 1, 1).unwrap(),
            defence.stats().page_ins,
        )
    };
    let sweeps = [(); 4].map(|()| sweep(&mut defence));
    assert_eq!(
        sweeps
            .iter()
            .filter(|(event, _)| *event == Some(Event::Outgrown))
            .count(),
        1
    );
    assert_eq!(sweeps[2].1, sweeps[3].1);
    assert!((0.29..0.31).contains(&defence.gauges(3000).unwrap().hot_coverage));
}

#[test]
fn a_later_phase_takes_over_a_full_tier() {
    let (mut defence, mut mock) = start(Preset::Full, |_| ());
    for (phase, instructions) in [
        (DATA..DATA + 3000, 1),
        (DATA + 5000..DATA + 5400, 1_000_000),
    ] {
        defence.tick(&mut mock, instructions, 1).unwrap();
        for _ in 0..4 {
            phase
                .clone()
                .for_each(|page| _ = access(&mut mock, &mut defence, page));
        }
    }
    let hot = refilled(&mut mock, &mut defence);
    assert!((DATA + 5000..DATA + 5400).all(|page| hot.contains(&page)));
}

#[test]
fn strict_maps_nothing_that_is_not_hot() {
    let (mut defence, mut mock) = start(Preset::Full, |s| (s.strict, s.hot) = (true, 128));
    for page in DATA..DATA + 600 {
        access(&mut mock, &mut defence, page);
        defence.tick(&mut mock, 10, 1).unwrap();
    }
    assert_eq!(
        (refilled(&mut mock, &mut defence).len(), mock.mapped.len()),
        (128, 128)
    );
    assert_eq!(defence.stats().oram_writes, 600 - 128);
}

#[test]
fn a_refill_repeats_until_a_pass_is_clean() {
    let (mut defence, mut mock) = start(Preset::Full, |_| ());
    mock.passes = [EXIT; 20].into();
    assert_eq!(defence.resume(&mut mock, Whereabouts::default()), None);
    assert_eq!(defence.resume(&mut mock, Whereabouts::default()), None);
    assert_eq!(
        (defence.stats().refills, defence.stats().refill_passes),
        (1, 21)
    );

    (mock.reading, mock.disturbed) = (EXIT, true);
    assert!(matches!(
        defence.resume(&mut mock, Whereabouts::default()),
        Some(Event::Stop(_))
    ));
}

#[test]
fn the_budget_allows_its_burst_and_its_rate() {
    let exits_allowed = |spacing| {
        let (mut defence, mut mock) = start(Preset::Full, |s| {
            s.exit_budget = Some(ExitBudget {
                every: 10_000,
                burst: 50,
            })
        });
        mock.reading = EXIT;
        let stop = (0..1000).position(|_| {
            defence.tick(&mut mock, spacing, 100) == Ok(Some(Event::Stop(Cause::Budget)))
        });
        (stop, defence.gauges(0).unwrap().budget_headroom)
    };
    assert_eq!(exits_allowed(10_000), (None, 49));
    assert_eq!(exits_allowed(5_000), (Some(99), 0));
}

#[test]
fn exits_drive_rerandomization_at_random_spacing() {
    let (mut defence, mut mock) = start(Preset::Full, |s| s.on_alarm = Some(OnAlarm::Report));
    access(&mut mock, &mut defence, DATA);
    (0..100).for_each(|_| _ = defence.tick(&mut mock, 10_000_000, 1000));
    assert_eq!(defence.stats().rerandomizations, 0);

    mock.reading = EXIT;
    let moves: Vec<usize> = (0..5000)
        .filter(|_| {
            let before = mock.mapped[&DATA];
            defence.tick(&mut mock, 1000, 10).unwrap();
            mock.mapped[&DATA] != before
        })
        .collect();
    let spacings: BTreeSet<usize> = moves.windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert!(
        (55..105).contains(&moves.len()) && spacings.len() > 30,
        "{moves:?}"
    );
}

#[test]
fn blur_picks_the_latest_pages_of_each_kind() {
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    for (count, notes) in [(3, 0), (3, 2), (3, 500), (64, 500), (1, 5000)] {
        let (mut defence, mut mock) = start(Preset::Blur, |s| s.recent = count);
        let mut history = Vec::new();
        for stamp in 1..=notes {
            let page = [CODE.start / 4096, DATA + 1024][stamp % 2] + rng.next_u64() % 700;
            mock.access_map[index(page * 4096)] = page * 4096 + 123;
            refilled(&mut mock, &mut defence);
            history.retain(|&own| own != page);
            history.push(page);
        }
        let latest = |is_code: bool| {
            history
                .iter()
                .rev()
                .filter(move |&&page| (page < DATA) == is_code)
                .take(count as usize)
        };
        let expected: BTreeSet<u64> = (latest(true).copied())
            .chain(latest(false).flat_map(|&page| [page, page + 1]))
            .collect();
        // Page zero stands for the pages of the instruction and stack pointers.
        let mut picked = refilled(&mut mock, &mut defence);
        picked.retain(|page| (1..2 * DATA).contains(page));
        assert_eq!(picked, Vec::from_iter(expected));
    }
}

#[test]
fn blur_picks_all_pages_of_the_same_age_and_those_in_use() {
    let (mut defence, mut mock) = start(Preset::Blur, |s| s.recent = 3);
    for pages in [DATA..DATA + 5, DATA + 10..DATA + 20, DATA + 30..DATA + 31] {
        pages.for_each(|page| mock.access_map[index(page * 4096)] = page * 4096);
        mock.disturbed = true;
        defence.resume(
            &mut mock,
            Whereabouts {
                code: CODE.start,
                stack: (DATA + 99) * 4096,
            },
        );
    }
    let expected = [CODE.start / 4096]
        .into_iter()
        .chain((10..21).chain([30, 31, 98, 99]).map(|page| DATA + page));
    assert!(mock.touched.iter().map(|touch| touch.page).eq(expected));
}
