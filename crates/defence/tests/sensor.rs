//! What the defence makes of the time stamp and the canary.

mod common;

use std::sync::atomic::AtomicU64;

use abi::settings::{ExitBudget, OnAlarm, Preset, Settings};
use common::Mock;
use pageblind_defence::{
    sensor::{GAP_CYCLES, Gap, LONG_GAP_CYCLES, Timing, is_lost},
    *,
};

const BURST: usize = ExitBudget::DEFAULT.burst as usize;
const STOP: Option<Event> = Some(Event::Stop(Cause::Budget));
const QUICK_EXIT: Timing = ending(Some(Gap::Unexplained(2_300)), false);
const LONG_EXIT: Timing = ending(Some(Gap::Unexplained(7_000)), true);
/// Its host spares the canary.
const SELECTIVE_EXIT: Timing = ending(LONG_EXIT.gap, false);
const HIDDEN_FLUSH: Timing = ending(None, true);
const QUIET: Timing = ending(None, false);

const fn ending(gap: Option<Gap>, lost: bool) -> Timing {
    Timing {
        spans: 2,
        cycles: 0,
        calls: 0,
        passed: 0,
        gap,
        lost,
    }
}

struct Run(Defence, Mock);

impl Run {
    /// Past its start, with warm caches.
    fn new(adjust: impl FnOnce(&mut Settings)) -> Self {
        let (defence, mock) = common::start(|settings| {
            settings.preset = Preset::Full;
            adjust(settings);
        });
        let mut run = Self(defence, mock);
        (0..100).for_each(|_| assert_eq!(run.span(100_000, 25_000, QUIET), None));
        run
    }

    fn span(&mut self, instructions: u64, cycles: u64, end: Timing) -> Option<Event> {
        self.1.reading = Reading::Timed(Timing { cycles, ..end });
        self.0.tick(&mut self.1, instructions, 1).unwrap()
    }

    /// How many such spans it takes to an event, of up to 10,000.
    fn endures(&mut self, instructions: u64, cycles: u64, end: Timing) -> Option<usize> {
        (0..10_000).position(|_| self.span(instructions, cycles, end).is_some())
    }

    fn refills(&mut self) -> bool {
        let before = self.0.stats().refills;
        self.1.reading = Reading::Timed(QUIET);
        assert_eq!(self.0.resume(&mut self.1, Whereabouts::default()), None);
        self.0.stats().refills > before
    }

    fn outgrow(&mut self) {
        for page in (1 << 30..(1 << 30) + 1000).cycle().take(4000) {
            _ = (self.0).page_in(&mut self.1, page, Region::Data, page..page + 1);
        }
    }
}

#[test]
fn every_kind_of_exit_gets_a_refill_and_spends_the_budget() {
    for exit in [ending(QUICK_EXIT.gap, true), LONG_EXIT, HIDDEN_FLUSH] {
        let mut run = Run::new(|_| ());
        assert!(run.refills() && !run.refills());
        assert_eq!(run.span(10, 2, exit), None);
        assert!(run.refills());
        assert_eq!(run.endures(10, 2, exit), Some(BURST - 1));
        assert_eq!(run.span(10, 2, exit), STOP);
    }
}

#[test]
fn a_storm_is_sat_out_for_a_while_and_earns_nothing() {
    let exits_until_calm = |milliseconds| {
        let mut run = Run::new(|_| ());
        run.1.storm = milliseconds;
        let mut exits = 0;
        while run.1.storm > 0 {
            if run.span(10, 2, LONG_EXIT) == STOP {
                return Err(exits);
            }
            assert!(run.refills());
            exits += 1;
        }
        assert_eq!(run.endures(10, 2, LONG_EXIT), Some(BURST - exits));
        Ok(exits)
    };
    assert_eq!(exits_until_calm(9_000), Ok(BURST / 4 + 1));
    assert_eq!(exits_until_calm(11_000), Err(BURST));
}

#[test]
fn a_call_excuses_a_few_stalls_that_refills_cause_and_an_exit_none() {
    let at_once = |calls, instructions, exit| {
        let mut run = Run::new(|_| ());
        run.span(0, 0, Timing { calls, ..QUIET });
        run.span(instructions, 0, QUIET);
        run.endures(10, 2, Timing { spans: 1, ..exit })
    };
    assert_eq!(at_once(0, 0, QUICK_EXIT), Some(BURST));
    assert_eq!(at_once(1, 0, QUICK_EXIT), Some(BURST + 8));
    assert_eq!(at_once(100, 0, QUICK_EXIT), Some(BURST + 8));
    assert_eq!(at_once(1, 10_000, QUICK_EXIT), Some(BURST));
    assert_eq!(at_once(1, 0, LONG_EXIT), Some(BURST));
}

#[test]
fn the_cold_caches_after_each_call_do_not_stop_a_server() {
    let mut run = Run::new(|_| ());
    run.outgrow();
    run.span(1, 0, QUIET);
    for _ in 0..1_000 {
        assert_eq!(run.span(4_000, 0, Timing { calls: 1, ..QUIET }), None);
        (0..6).for_each(|_| assert_eq!(run.span(10, 2, SELECTIVE_EXIT), None));
    }
}

#[test]
fn a_host_that_spares_the_canary_pays_for_each_exit() {
    for (exit, waiting, is_large) in [
        (QUICK_EXIT, 2, false),
        (SELECTIVE_EXIT, 2, false),
        (SELECTIVE_EXIT, 1_000, false),
        (SELECTIVE_EXIT, 2, true),
    ] {
        let (mut run, mut exits) = (Run::new(|_| ()), 0);
        if is_large {
            run.outgrow();
        }
        run.span(1, 0, QUIET);
        run.refills();
        while run.span(10, waiting, exit) != STOP {
            assert!(run.refills());
            exits += 1;
        }
        assert_eq!(exits, BURST);
    }
    assert_eq!(
        Run::new(|s| s.strict = true).endures(10, 2, SELECTIVE_EXIT),
        Some(BURST)
    );
}

#[test]
fn carrying_on_is_a_choice_and_is_said_once() {
    let mut run = Run::new(|s| s.on_alarm = Some(OnAlarm::Report));
    let events = Vec::from_iter((0..5_000).filter_map(|_| run.span(10, 2, LONG_EXIT)));
    assert_eq!(events, [Event::Alarm(Cause::Budget)]);
}

#[test]
fn the_programs_own_gaps_get_a_refill_and_cost_nothing() {
    let (mut run, own) = (Run::new(|_| ()), ending(Some(Gap::Own), true));
    run.refills();
    assert_eq!(run.endures(10, 2, own), None);
    assert!(run.refills() && run.0.stats().exits == 0);
}

#[test]
fn waiting_for_memory_explains_short_gaps_alone() {
    assert_eq!(Run::new(|_| ()).endures(100, 1_000, QUICK_EXIT), None);
    for exit in [LONG_EXIT, ending(QUICK_EXIT.gap, true)] {
        assert_eq!(Run::new(|_| ()).endures(100, 1_000, exit), Some(BURST));
    }
    // A wait that is long past explains nothing.
    let mut run = Run::new(|_| ());
    run.span(100, 10_000_000, QUIET);
    run.span(1_000_000, 250_000, QUIET);
    assert_eq!(run.endures(10, 2, QUICK_EXIT), Some(BURST));
}

#[test]
fn a_program_that_overflows_the_tlb_stalls_freely_but_pays_for_exits() {
    for (exit, endured) in [
        (QUICK_EXIT, None),
        (LONG_EXIT, Some(BURST)),
        (ending(QUICK_EXIT.gap, true), Some(BURST)),
    ] {
        let mut run = Run::new(|_| ());
        run.outgrow();
        run.span(1, 0, QUIET);
        assert_eq!(run.endures(10, 2, exit), endured);
    }
}

#[test]
fn only_its_stalls_pass_without_a_stop() {
    let mut run = Run::new(|_| ());
    assert_eq!(run.1.pace.passing, GAP_CYCLES);
    run.outgrow();
    run.span(1, 0, QUIET);
    assert!((GAP_CYCLES + 1..LONG_GAP_CYCLES).contains(&run.1.pace.passing));
}

#[test]
fn the_longest_of_its_stalls_do_not_stop_it_either() {
    let mut run = Run::new(|_| ());
    run.outgrow();
    run.span(1, 0, QUIET);
    for gap in [
        QUICK_EXIT,
        QUICK_EXIT,
        QUICK_EXIT,
        QUICK_EXIT,
        SELECTIVE_EXIT,
    ]
    .repeat(500)
    {
        assert_eq!(run.span(1_000, 250, gap), None);
    }
}

#[test]
fn a_timer_does_not_stop_a_program_that_waits_for_memory() {
    // A pointer chase, with 1,000 interrupts a second.
    assert_eq!(Run::new(|_| ()).endures(8_000, 2_600_000, LONG_EXIT), None);
    let strict = Run::new(|s| s.strict = true).endures(8_000, 2_600_000, LONG_EXIT);
    assert!(strict.is_some());
    // No slowness earns without bound.
    let crawl = Run::new(|_| ()).endures(10, 2_600_000, LONG_EXIT);
    assert_eq!(crawl, Some(BURST));
}

#[test]
fn the_interrupts_that_come_with_input_do_not_stop_a_server() {
    let after = |calls| Timing { calls, ..LONG_EXIT };
    assert_eq!(Run::new(|_| ()).endures(5_000, 2_000, after(2)), None);
    assert!(Run::new(|_| ()).endures(5_000, 2_000, after(1)).is_some());
    let mut strict = Run::new(|s| s.strict = true);
    assert!(strict.endures(5_000, 2_000, after(2)).is_some());
}

#[test]
fn the_misses_of_pages_that_were_just_mapped_do_not_stop_a_start() {
    let mut run = Run::new(|_| ());
    for page in (1 << 30..).step_by(4).take(200) {
        _ = (run.0).page_in(&mut run.1, page, Region::Data, page..page + 1);
        assert_eq!(run.span(10, 2, LONG_EXIT), None);
    }
}

#[test]
fn only_a_server_that_has_outgrown_the_tier_gets_a_narrow_one() {
    let room = abi::tlb::TlbRoom::shared(16);
    for (pages, calls, hot) in [(1_500, 100, 1_500), (5_000, 1, 1_792), (5_000, 100, 896)] {
        let mut run = Run(
            Defence::for_tlb(&Settings::default(), room, [0; 32]),
            Mock::new(),
        );
        for page in 1 << 30..(1 << 30) + pages {
            _ = (run.0).page_in(&mut run.1, page, Region::Data, 1 << 30..(1 << 30) + pages);
        }
        (0..500).for_each(|_| _ = run.span(100_000, 25_000, Timing { calls, ..QUIET }));
        assert_eq!(run.0.gauges(0).unwrap().hot_pages, hot);
    }
}

#[test]
fn spans_stay_well_below_a_gap_at_any_speed() {
    for cycles in [25_000, 100_000, 1_000_000, 10_000_000] {
        let mut run = Run::new(|_| ());
        (0..50).for_each(|_| _ = run.span(100_000, cycles, QUIET));
        let span = u64::from(run.1.pace.instructions) * cycles / 100_000;
        assert!((1_000..=1_200).contains(&span), "{cycles}: {span}");
    }
    let mut stopped_clock = Run::new(|_| ());
    (0..500).for_each(|_| _ = stopped_clock.span(100_000, 0, QUIET));
    assert_eq!(stopped_clock.1.pace.instructions, 8_192);
}

#[test]
fn a_host_sees_a_bounded_share_however_it_spaces_its_exits() {
    for spacing in [100, 10_000, 1_000_000] {
        for (exit, is_hidden) in [(LONG_EXIT, false), (HIDDEN_FLUSH, true)] {
            let mut run = Run::new(|s| s.on_alarm = Some(OnAlarm::Report));
            let window = |run: &Run| {
                let pace = run.1.pace;
                u64::from(pace.instructions * if is_hidden { pace.readings } else { 1 })
            };
            let (first, mut seen) = (window(&run), 0);
            for _ in 0..1_000 {
                seen += window(&run);
                run.span(spacing, spacing / 4, exit);
            }
            let bound = 2 * first + 1_000 * (2 + spacing / 256);
            assert!(seen <= bound, "{spacing} {is_hidden}: {seen} of {bound}");
        }
    }
}

#[test]
fn no_program_resumes_after_a_pass_that_was_not_clean() {
    for (spoilt, free) in [(LONG_EXIT, 32), (HIDDEN_FLUSH, 32), (QUICK_EXIT, 1_024)] {
        let resume = |passes: usize| {
            let Run(mut defence, mut mock) = Run::new(|_| ());
            mock.passes = vec![Reading::Timed(spoilt); passes].into();
            let event = defence.resume(&mut mock, Whereabouts::default());
            (event, defence.stats().refill_passes, defence.stats().exits)
        };
        assert_eq!(resume(free), (None, free as u64 + 1, 0));
        assert_eq!(resume(free + 22), (None, free as u64 + 23, 22));
        assert_eq!(resume(free + 1_000).0, STOP);
    }
}

#[test]
fn new_processes_bring_no_new_burst_and_earn_none_for_others() {
    static ACCOUNT: AtomicU64 = AtomicU64::new(0);
    let mut parent = Run::new(|_| ());
    let [mut child, mut sibling, mut executed] = [(); 3].map(|()| Run::new(|_| ()));
    (0..20).for_each(|_| _ = parent.span(0, 0, LONG_EXIT));
    executed.0.inherit_debt(parent.0.debt());
    assert_eq!(executed.endures(0, 0, LONG_EXIT), Some(BURST - 20));

    for run in [&mut parent, &mut child, &mut sibling] {
        run.0.join_account(&ACCOUNT);
    }
    assert_eq!(child.endures(0, 0, LONG_EXIT), Some(BURST - 20));
    assert_eq!(sibling.span(0, 0, LONG_EXIT), STOP);
    sibling.span(1_000_000_000, 0, QUIET);
    assert_eq!(parent.endures(0, 0, LONG_EXIT), Some(BURST - 20));
}

#[test]
fn a_probe_is_judged_alike_at_any_rate_of_the_time_stamp() {
    for scale in [1, 2, 4] {
        assert!(is_lost(988 / scale, 104 / scale) && !is_lost(208 / scale, 104 / scale));
    }
    assert!(is_lost(0, 0));
}
