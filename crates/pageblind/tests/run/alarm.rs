//! The exit sensor and the rate policy, against real interruptions.

use std::{thread::sleep, time::Duration};

use abi::layout::CODE;

use crate::support::{Folder, Launch, Running, is_thorough, keep_to_one_cpu};

/// Single-steps a running child until it ends or `enough` holds for the step and where it is.
fn single_step(running: &Running, mut enough: impl FnMut(u64, u64) -> bool) {
    let pid = running.id();
    // SAFETY: the child is this test's own, and `waitpid` writes only `status`.
    unsafe {
        assert_eq!(
            libc::ptrace(libc::PTRACE_SEIZE, pid, 0, libc::PTRACE_O_TRACEEXIT),
            0
        );
        assert_eq!(libc::ptrace(libc::PTRACE_INTERRUPT, pid, 0, 0), 0);
        for steps in 1_u64.. {
            let mut status = 0;
            assert_eq!(libc::waitpid(pid, &mut status, 0), pid);
            let signal = Some(libc::WSTOPSIG(status))
                .filter(|&signal| signal != libc::SIGTRAP)
                .unwrap_or(0);
            let rip = libc::ptrace(libc::PTRACE_PEEKUSER, pid, 8 * libc::RIP, 0) as u64;
            if status >> 16 == libc::PTRACE_EVENT_EXIT || enough(steps, rip) {
                assert_eq!(libc::ptrace(libc::PTRACE_DETACH, pid, 0, signal), 0);
                return;
            }
            assert!(steps < 50_000_000, "no alarm: {}", running.stderr());
            assert_eq!(libc::ptrace(libc::PTRACE_SINGLESTEP, pid, 0, signal), 0);
        }
    }
}

/// On the tracer's CPU, where a step is quickest.
fn spinner(folder: &Folder, options: &[&str]) -> Running {
    keep_to_one_cpu();
    let mut running = folder
        .compile("spin.c", &["-static"])
        .shielded(&[options, &["--stats", "stats"]].concat(), &["./spin"])
        .start();
    running.wait_for_output("\n");
    running
}

#[test]
fn the_default_defence_stops_a_program_that_is_stepped() {
    let folder = Folder::new();
    let running = spinner(&folder, &["--exit-budget", "100k,16"]);
    let mut program_steps = 0;
    single_step(&running, |_, rip| {
        program_steps += u64::from(CODE.contains(&rip));
        false
    });
    running.end().assert_refused(123, "do not restart");
    // One span, and the `ret`s of the passes that it spoilt.
    assert!(program_steps < 50_000, "{program_steps}");
}

#[test]
fn single_stepping_stops_the_program() {
    let folder = Folder::new();
    let options = ["--defence", "none", "--on-alarm", "stop", "--grace", "100"];
    let running = spinner(&folder, &options);
    single_step(&running, |_, _| false);
    let ended = running.end();
    ended.assert_refused(123, "exits an instruction");
    let rate: f64 = ended
        .stderr
        .split_whitespace()
        .find_map(|word| word.parse().ok())
        .unwrap();
    assert!(
        rate > 0.003 && folder.count("alarms") > 0 && folder.count("exits") > 100,
        "{}",
        ended.stderr
    );
}

/// The tracer steps through each rerandomization too, so the grace is short.
#[test]
#[ignore = "takes up to a minute"]
fn an_alarm_rerandomizes_and_is_reported_once() {
    let folder = Folder::new();
    let options = [
        "--defence",
        "shuffle",
        "--rerandomize-every",
        "1000000G",
        "--window",
        "10",
        "--grace",
        "30",
    ];
    let running = spinner(&folder, &options);
    single_step(&running, |steps, _| {
        steps % 10_000 == 0 && running.stderr().ends_with('\n')
    });
    running.signal(libc::SIGTERM);
    let ended = running.end();
    assert!(
        ended.stderr.starts_with("pageblind: alarm: ") && ended.stderr.lines().count() == 1,
        "{}",
        ended.stderr
    );
    assert!(folder.count("rerandomizations") > 0);
}

/// The tracer sees the refill itself: a lone instruction of rewritten code, a `ret`, runs.
#[test]
fn an_interruption_is_followed_by_a_refill() {
    let cases = [("full", true), ("blur", true), ("none", false)];
    for (defence, refills) in cases.into_iter().filter(|case| case.1 || is_thorough()) {
        let folder = Folder::new();
        let running = spinner(&folder, &["--defence", defence]);
        let (mut program_steps, mut refilled) = (0, false);
        // A tracer that comes outside the program would never see a pass end.
        while program_steps < 3 {
            sleep(Duration::from_millis(10));
            let mut visit = 0;
            program_steps = 0;
            single_step(&running, |_, rip| {
                if CODE.contains(&rip) {
                    (visit, program_steps) = (visit + 1, program_steps + 1);
                    return program_steps > 200_000;
                }
                refilled = program_steps >= 3 && std::mem::take(&mut visit) == 1;
                refilled || program_steps < 3 || running.stderr().contains("alarm")
            });
        }
        assert_eq!(refilled, refills, "{defence}");
    }
}

#[test]
fn a_spent_budget_stops_the_program() {
    let folder = Folder::new();
    folder.compile("spin.c", &[]);
    let options = ["--exit-budget", "1000G,20", "--stats", "stats"];
    let mut running = folder.shielded(&options, &["./spin"]).start();
    while !running.has_ended() {
        running.signal(libc::SIGSTOP);
        sleep(Duration::from_millis(2));
        running.signal(libc::SIGCONT);
        sleep(Duration::from_millis(2));
    }
    running.end().assert_refused(123, "--exit-budget");
    assert_eq!(
        (folder.count("exits"), folder.count("budget_headroom")),
        (21, 0)
    );
}

#[test]
fn the_normal_rate_follows_the_instruction_count() {
    let folder = Folder::new();
    let options = ["--defence", "shuffle", "--alpha", "0", "--stats", "stats"];
    folder
        .compile("spin.c", &[])
        .compare(&options, &["./spin", "20"]);
    // The loop has about eight instructions, and one tick.
    assert!((20_000_000..21_000_000).contains(&folder.count("ticks")));
    assert!((120_000_000..200_000_000).contains(&folder.count("instructions")));
    assert!(
        (folder.count("instructions") / 2_000_000).abs_diff(folder.count("rerandomizations")) <= 2
    );
}

fn survives_a_stop(time: Duration) {
    let folder = Folder::new();
    folder.compile("spin.c", &[]);
    let words = ["sh", "-c", "echo started; exec ./spin 300"];
    let mut running = folder.shielded(&[], &words).start();
    running.wait_for_output("started");
    running.signal(libc::SIGSTOP);
    sleep(time);
    running.signal(libc::SIGCONT);
    running
        .end()
        .assert_like(&folder.native(&words).end(), "after SIGSTOP");
}

#[test]
fn a_short_stop_does_no_harm() {
    survives_a_stop(Duration::from_millis(300));
}

#[test]
#[ignore = "takes half a minute"]
fn endures_a_long_stop() {
    survives_a_stop(Duration::from_secs(30));
}
