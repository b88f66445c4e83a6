mod common;

use abi::settings::{Preset, Settings};
use common::*;
use pageblind_defence::*;

const TICK: u64 = 20;

/// Runs with an exact sensor and an exit every `gap` ticks. Returns the first event.
fn run_exact(defence: &mut Defence, exits: u64, gap: u64) -> Option<Event> {
    let mut mock = Mock::new();
    mock.reading = Reading::Exact { exited: true };
    (0..exits).find_map(|_| defence.tick(&mut mock, gap * TICK, gap).unwrap())
}

#[test]
fn a_quiet_host_gets_the_normal_rate() {
    let (mut defence, mut mock) = start(|_| {});
    while defence.stats().instructions < 20_000_000 {
        let instructions = u64::from(defence.interval());
        assert_eq!(
            defence.tick(&mut mock, instructions, instructions / TICK),
            Ok(None)
        );
    }
    let stats = defence.stats();
    assert_eq!(
        (stats.rerandomizations, stats.exits, stats.alarms),
        (10, 0, 0)
    );
    assert_eq!(defence.interval(), 500_000);
}

#[test]
fn the_alarm_starts_at_its_rate_and_stops_with_an_exact_sensor() {
    let (mut defence, _) = start(|_| {});
    assert_eq!(run_exact(&mut defence, 5_000, 20), None);
    assert_eq!(defence.stats().alarms, 0);
    assert_eq!(
        run_exact(&mut defence, 5_000, 10),
        Some(Event::Stop(Cause::Rate(0.005)))
    );
}

#[test]
fn an_alarm_rerandomizes_at_alpha_times_the_rate_squared() {
    for (alpha, expected) in [(1.0, 500), (0.25, 125), (0.0, 0)] {
        let (mut defence, _) = start(|s| (s.alpha, s.grace) = (alpha, 0));
        assert_eq!(run_exact(&mut defence, 10_000, 1), None);
        let stats = defence.stats();
        assert!(
            stats.rerandomizations.abs_diff(expected) <= expected / 20,
            "{stats:?}"
        );
        assert_eq!(stats.alarms, 1);
    }
}

#[test]
fn a_quiet_window_ends_the_alarm_and_renews_the_grace() {
    let (mut defence, _) = start(|_| {});
    for _ in 0..3 {
        assert_eq!(run_exact(&mut defence, 800, 1), None);
        assert_eq!(run_exact(&mut defence, 1, 1_000), None);
    }
    assert_eq!(defence.stats().alarms, 3);
}

#[test]
fn only_shuffle_moves_pages() {
    for (preset, hides, pins) in [
        (Preset::None, false, false),
        (Preset::Pin, false, true),
        (Preset::Shuffle, true, false),
    ] {
        let (mut defence, mut mock) = start(|s| s.preset = preset);
        defence.tick(&mut mock, 2_000_000, 1).unwrap();
        assert_eq!(
            (defence.hides_pages(), defence.pins_memory()),
            (hides, pins)
        );
        assert_eq!(defence.stats().rerandomizations, u64::from(hides));
    }
}

#[test]
fn bad_settings_are_named() {
    let refusal = |adjust: fn(&mut Settings)| {
        let mut settings = Settings::default();
        adjust(&mut settings);
        validate(&settings).unwrap_err().split(' ').next().unwrap()
    };
    assert_eq!(
        refusal(|s| s.rerandomize_every = Some(0)),
        "rerandomize-every"
    );
    assert_eq!(refusal(|s| s.resident = Some(4096)), "resident");
    assert_eq!(refusal(|s| s.window = 0), "window");
    assert_eq!(refusal(|s| s.window = u32::MAX), "window");
    assert_eq!(refusal(|s| s.alarm_rate = f64::NAN), "alarm-rate");
    assert_eq!(refusal(|s| s.alpha = -1.0), "alpha");
}
