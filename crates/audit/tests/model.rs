//! The model machine and its observers, on made-up runs.

use std::collections::HashSet;

use abi::{
    layout::CODE,
    settings::{OnAlarm, Preset, Settings},
};
use pageblind_audit::{
    model::{Config, Observer, Replay, SYSTEM_FRAME, Seen, Sensor, Sight, Summary},
    record::{Access, Event, Flow, Forwarded, Rare},
    trace::{Format, Measure, Writer},
};

const DATA: u64 = 0x2_0000_0000;

fn fetch(page: u64) -> Event {
    Event::Instruction {
        address: 0x40_0000 + (page << 12),
        length: 4,
        rewritten: (CODE.start + (page << 12)) as u32,
        flow: Flow::Next,
    }
}

fn read(page: u64) -> Event {
    Event::Access {
        address: DATA + (page << 12),
        size: 8,
        write: false,
    }
}

/// Turns of ten instructions and a tick, over three pages of code and five of data.
fn program(turns: u64) -> Vec<Event> {
    let turn = |turn: u64| {
        let body = (0..10).map(move |_| fetch(turn % 3));
        body.chain([read(turn % 5), Event::Tick { instructions: 10 }])
    };
    (0..turns).flat_map(turn).collect()
}

fn rare(rare: Rare) -> Event {
    Event::Rare(rare.into())
}

fn map(pages: u64, access: Access) -> Event {
    rare(Rare::Map {
        range: DATA..DATA + (pages << 12),
        access,
        shared: false,
        file: false,
    })
}

/// With its memory. `full` maps no code that was never written.
fn installed(turns: u64) -> Vec<Event> {
    let code = rare(Rare::Install(CODE.start..CODE.start + (3 << 12)));
    [vec![code, map(5, Access::WRITE)], program(turns)].concat()
}

fn defended(preset: Preset, observer: Observer, sensor: Sensor) -> Config {
    let mut settings = Settings::default();
    settings.preset = preset;
    Config {
        sensor,
        ..Config::new(Some(settings), observer)
    }
}

fn replay(config: &Config, events: &[Event]) -> (Vec<Seen>, Summary) {
    let (mut replay, mut all) = (Replay::new(config), Vec::new());
    replay.feed(events, |seen| all.extend(seen)).unwrap();
    (all, replay.summary())
}

/// What a native run shows of `events` once their first touches are over.
fn second_time(observer: Observer, events: &[Event]) -> Vec<Seen> {
    let (mut replay, mut all) = (Replay::new(&Config::new(None, observer)), Vec::new());
    replay.watch(false);
    replay
        .feed(events, |_| panic!("seen while paused"))
        .unwrap();
    // A forwarded call empties the TLB.
    let forwarded = Some(Forwarded {
        args: [0; 6],
        reply: 0,
    });
    let call = Event::Rare(
        Rare::SystemCall {
            number: 0,
            forwarded,
        }
        .into(),
    );
    replay
        .feed(&[call], |_| panic!("seen while paused"))
        .unwrap();
    replay.watch(true);
    replay.feed(events, |seen| all.extend(seen)).unwrap();
    all
}

fn count(seen: &[Seen], kind: Sight) -> usize {
    seen.iter().filter(|seen| seen.kind == kind).count()
}

#[test]
fn each_observer_sees_as_much_as_it_should() {
    let sees = |observer| {
        let seen = second_time(observer, &program(300));
        (count(&seen, Sight::Execute), count(&seen, Sight::Read))
    };
    assert_eq!(sees(Observer::SingleStep), (3000, 300));
    assert_eq!(sees(Observer::PageFault), (300, 300));
    assert_eq!(sees(Observer::AccessedBits), (3, 5));
    assert_eq!(sees(Observer::Interrupt), (3 * 7, 5 * 7));
    assert_eq!(sees(Observer::Sibling).1, 300);
}

#[test]
fn low_exit_faults_on_its_own_frames_only() {
    let (profile, _) = replay(&Config::new(None, Observer::PageFault), &program(30));
    let code = profile
        .iter()
        .rev()
        .filter(|seen| seen.kind == Sight::Execute);
    let mut config = Config::new(None, Observer::LowExit);
    config.watched = code.take(2).map(|seen| seen.frame).collect();
    let (seen, summary) = replay(&config, &program(300));
    assert!(seen.iter().all(|seen| config.watched.contains(&seen.frame)));
    assert!((200..210).contains(&summary.exits), "{}", summary.exits);
}

#[test]
fn an_instruction_that_needs_many_pages_shows_them_all_and_ends() {
    let gather: Vec<_> = [fetch(0)].into_iter().chain((0..32).map(read)).collect();
    let seen = second_time(Observer::PageFault, &gather);
    assert_eq!(
        seen.iter()
            .map(|seen| seen.frame)
            .collect::<HashSet<_>>()
            .len(),
        33
    );
    let config = defended(Preset::Shuffle, Observer::PageFault, Sensor::Exact);
    let gather = [vec![map(32, Access::WRITE)], gather].concat();
    assert_eq!(replay(&config, &gather).1.stats.unwrap().page_ins, 33);
}

#[test]
fn an_access_across_two_pages_shows_both() {
    let across = Event::Access {
        address: DATA + 4095,
        size: 2,
        write: true,
    };
    let seen = second_time(
        Observer::AccessedBits,
        &[fetch(0), across, read(0), read(1)],
    );
    assert_eq!(
        (count(&seen, Sight::Write), count(&seen, Sight::Read)),
        (2, 0)
    );
}

#[test]
fn a_ninth_page_in_a_set_evicts_the_least_recent() {
    let misses = |pages: u64| {
        let turn = (0..pages).flat_map(|way| [fetch(1), read(128 * way)]);
        let events: Vec<_> = turn.cycle().take(20 * pages as usize).collect();
        count(&second_time(Observer::AccessedBits, &events), Sight::Read)
    };
    assert_eq!((misses(8), misses(9)), (8, 90));
}

#[test]
fn exits_drive_the_real_policy() {
    let events = installed(20_000);
    let run = |observer, sensor| replay(&defended(Preset::Shuffle, observer, sensor), &events).1;
    let stopped = run(Observer::SingleStep, Sensor::Exact).stopped_at;
    assert!(
        stopped.is_some_and(|at| (10_000..11_000).contains(&at)),
        "{stopped:?}"
    );
    let noisy = run(Observer::SingleStep, Sensor::Timestamp);
    assert!(noisy.alarmed && noisy.stopped_at.is_none());
    assert!(noisy.stats.unwrap().rerandomizations > 100);
    for observer in [
        Observer::Interrupt,
        Observer::AccessedBits,
        Observer::Sibling,
    ] {
        for sensor in Sensor::ALL {
            let summary = run(observer, sensor);
            assert!(
                !summary.alarmed && summary.stopped_at.is_none(),
                "{observer:?}"
            );
            assert!(
                summary.stats.unwrap().rerandomizations <= 2,
                "{observer:?} {sensor:?}"
            );
        }
    }
}

#[test]
fn full_stops_each_host_that_ignores_its_budget_and_no_other() {
    let events = installed(100_000);
    let run = |observer, period| {
        let full = defended(Preset::Full, observer, Sensor::Timestamp);
        replay(&Config { period, ..full }, &events).1
    };
    for observer in Observer::OF_THE_SENSOR {
        let heedless = run(observer, Some(500));
        assert!(heedless.stopped_at.is_some(), "{observer:?}");
    }
    for observer in [Observer::QuickFlush, Observer::Selective] {
        let patient = run(observer, Some(150_000));
        let exits = patient.stats.unwrap().exits;
        assert!(
            patient.stopped_at.is_none() && (6..=8).contains(&exits),
            "{observer:?} {exits}"
        );
    }
}

#[test]
fn an_honest_timer_is_sensed_and_stops_nothing() {
    let config = Config {
        slowdown: 100,
        ..defended(Preset::Full, Observer::AccessedBits, Sensor::Timestamp)
    };
    let (_, summary) = replay(&config, &installed(100_000));
    assert_eq!((summary.exits, summary.stopped_at), (0, None));
    assert_eq!(summary.stats.unwrap().flushes, 6);
}

#[test]
fn frames_follow_the_seed_and_the_pagers_own_work_is_seen() {
    let mut config = defended(Preset::Shuffle, Observer::PageFault, Sensor::Exact);
    config.defence.as_mut().unwrap().on_alarm = Some(OnAlarm::Report);
    let events = installed(500);
    let (seen, summary) = replay(&config, &events);
    assert_eq!(seen, replay(&config, &events).0);
    assert!(seen.iter().any(|seen| seen.frame == SYSTEM_FRAME));
    let writes = count(&seen, Sight::Write) as u64;
    assert!(writes > 500 + summary.stats.unwrap().pages_permuted);
    config.seed += 1;
    assert_ne!(seen, replay(&config, &events).0);
}

#[test]
fn pinning_takes_first_touches_out_of_the_run() {
    let events = [map(5, Access::WRITE), fetch(0), fetch(0), read(3)];
    let writes = |preset| {
        let (seen, _) = replay(
            &defended(preset, Observer::AccessedBits, Sensor::Exact),
            &events,
        );
        let at = |clock| {
            seen.iter()
                .filter(move |s| s.kind == Sight::Write && s.clock == clock)
        };
        (at(0).count(), at(2).count())
    };
    assert_eq!(
        (writes(Preset::Pin), writes(Preset::None)),
        ((5, 0), (0, 1))
    );
}

fn stats_under_shuffle(events: &[Event]) -> defence::Stats {
    let config = defended(Preset::Shuffle, Observer::AccessedBits, Sensor::Exact);
    let (_, summary) = replay(&config, events);
    assert_eq!(summary.refused, 0);
    summary.stats.unwrap()
}

#[test]
fn loaded_code_is_moved_and_patched_code_is_not_whatever_its_length() {
    for pages in [2, 5] {
        let code = CODE.start..CODE.start + (pages << 12);
        let moved = |change| stats_under_shuffle(&[rare(change), fetch(0)]).pages_permuted;
        assert!(moved(Rare::Install(code.clone())) >= pages);
        assert_eq!(moved(Rare::Patch(code)), 0);
    }
}

#[test]
fn the_first_write_to_a_watched_page_faults() {
    let write = Event::Access {
        address: DATA,
        size: 1,
        write: true,
    };
    let page_ins = |watches: bool, accesses: &[Event]| {
        let watch = watches.then(|| rare(Rare::Watch(DATA..DATA + 4096)));
        let start = [map(1, Access::WRITE)].into_iter().chain(watch);
        let events = start.chain([fetch(0), read(0)]).chain(accesses.to_vec());
        stats_under_shuffle(&Vec::from_iter(events)).page_ins
    };
    let writes = [write.clone(), write];
    assert_eq!(page_ins(false, &writes), 2);
    assert_eq!(page_ins(true, &[]), 2);
    assert_eq!(page_ins(true, &writes), 3);
}

#[test]
fn the_first_touch_of_a_file_shows_its_chunk_and_not_its_page() {
    let config = defended(Preset::Full, Observer::AccessedBits, Sensor::Exact);
    let seen = |page| {
        let file = rare(Rare::Map {
            range: DATA..DATA + (16 << 12),
            access: Access::READ,
            shared: false,
            file: true,
        });
        let code = rare(Rare::Install(CODE.start..CODE.start + 4096));
        let (seen, _) = replay(&config, &[code, file, fetch(0), read(page)]);
        Vec::from_iter(seen.iter().map(|seen| (seen.kind, seen.frame)))
    };
    assert_eq!(seen(4), seen(7));
    assert_ne!(seen(4), seen(8));
}

#[test]
fn a_refused_access_is_counted_and_still_seen() {
    let config = defended(Preset::Shuffle, Observer::PageFault, Sensor::Exact);
    let (seen, summary) = replay(&config, &[map(1, Access::NONE), fetch(0), read(0)]);
    assert_eq!((summary.refused, count(&seen, Sight::Read)), (1, 1));
}

#[test]
fn impossible_changes_to_memory_are_errors() {
    let (one, two) = (DATA..DATA + 4096, 2 * DATA..2 * DATA + 8192);
    for change in [
        Rare::Unmap(DATA..DATA),
        Rare::Unmap(DATA..DATA + 1),
        Rare::Watch(0..!4095),
        Rare::Patch(one.clone()),
        Rare::Move {
            from: one.clone(),
            to: two.clone(),
        },
        Rare::Move { from: two, to: one },
    ] {
        let config = defended(Preset::Full, Observer::PageFault, Sensor::Exact);
        let fed = Replay::new(&config).feed(&[rare(change.clone())], |_| {});
        assert!(fed.is_err(), "{change:x?}");
    }
}

fn reads(frames: &[u64]) -> Vec<Seen> {
    let seen = |(clock, &frame)| Seen {
        clock,
        kind: Sight::Read,
        frame,
    };
    (0..).zip(frames).map(seen).collect()
}

#[test]
fn a_trace_is_measured() {
    let mut measure = Measure::default();
    // The phrases are 1, 1 2, 1 1, 2, 3 and 3.
    measure.add(&reads(&[1, 1, 2, 1, 1, 2, 3, 3]));
    assert_eq!((measure.lempel_ziv(), measure.entropy()), (6, 1.5));
}

#[test]
fn both_formats_hold_each_event() {
    let write = |format| {
        let mut bytes = Vec::new();
        let mut writer = Writer::new(&mut bytes, format, &[("tlb", "1x1".into())]).unwrap();
        writer.write(&reads(&[0x2a, 5])).unwrap();
        writer.finish().unwrap();
        bytes
    };
    let text = "# pageblind trace 1\n# tlb: 1x1\n# clock kind frame\n0 r 2a\n1 r 5\n";
    assert_eq!(write(Format::Text), text.as_bytes());

    let dump = write(Format::Vcd);
    let mut parser = vcd::Parser::new(&dump[..]);
    let signal = parser
        .parse_header()
        .unwrap()
        .find_var(&["host", "read"])
        .unwrap()
        .code;
    let values = parser.filter_map(|command| match command.unwrap() {
        vcd::Command::ChangeVector(code, value) if code == signal => Some(value.to_string()),
        _ => None,
    });
    assert_eq!(values.collect::<Vec<_>>(), ["101010", "101"]);
}
