//! The time-stamp sensor and the hot tier, on this CPU.

use std::{
    fs,
    thread::sleep,
    time::{Duration, Instant},
};

use crate::support::{Folder, Launch, keep_to_one_cpu, skip};

#[test]
#[cfg_attr(not(in_vm), ignore = "only a VM's `cpuid` is an exit")]
fn real_exits_are_sensed_in_quick_code_and_in_slow() {
    let folder = Folder::new();
    folder.compile("honest.c", &[]);
    for (exits, mebibytes) in [(20_000, "0"), (3_000, "32")] {
        let words = ["./honest", "exits", &exits.to_string(), mebibytes];
        folder.compare(&["--stats", "stats"], &words);
        let sensed = folder.count("own_gaps");
        assert!(
            sensed >= exits - exits / 1000 && folder.count("refills") >= exits - exits / 1000,
            "{}",
            folder.stats()
        );
    }
}

/// Each has more gaps than the budget could pay for.
#[test]
fn a_programs_own_gaps_do_not_stop_it() {
    let folder = Folder::new();
    folder.compile("honest.c", &[]);
    for scene in ["strings 40000 1", "faults 20000 0", "signals 1000 0"] {
        let words = Vec::from_iter(["./honest"].into_iter().chain(scene.split(' ')));
        folder.compare(&["--stats", "stats"], &words);
        assert!(folder.count("own_gaps") > 100, "{scene}");
    }
}

#[test]
fn waiting_for_memory_does_not_stop_a_program() {
    let folder = Folder::new();
    folder.compile("honest.c", &[]);
    for mebibytes in ["2", "128"] {
        folder.compare(&[], &["./honest", "work", "2000000", mebibytes]);
    }
}

/// A neighbour on the same CPU wakes as often as Linux lets it.
#[test]
fn a_storm_of_interrupts_is_sat_out() {
    let folder = Folder::new();
    folder.compile("honest.c", &[]);
    keep_to_one_cpu();
    let words = ["./honest", "work", "20000000", "1"];
    let running = folder.shielded(&[], &words).start();
    // SAFETY: it shortens only this thread's sleeps.
    unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, 1) };
    let started = Instant::now();
    while started.elapsed() < Duration::from_secs(2) {
        sleep(Duration::from_micros(30));
    }
    (running.end()).assert_like(&folder.native(&words).end(), "after a storm");
}

/// Honest exits spend a budget that is never earned back, though no process has enough alone.
#[test]
fn no_new_process_or_program_brings_a_new_burst() {
    let work = "i=0; while [ $i -lt 2000 ]; do i=$((i + 1)); done";
    let repeat = |child: &str| format!("for n in $(seq 5000); do {child} || exit; done");
    for script in [
        repeat(&format!("({work})")),
        repeat(&format!("sh -c '{work}'")),
        format!("{work}; [ $1 = 5000 ] || exec sh script $(($1 + 1))"),
    ] {
        let folder = Folder::new();
        folder.write("script", &script);
        let options = ["-q", "--exit-budget", "1000G,300"];
        let ended = folder.shielded(&options, &["sh", "script", "0"]).end();
        assert_eq!(ended.status.code(), Some(123), "{script}");
        assert!(ended.stderr.contains("--exit-budget"), "{}", ended.stderr);
    }
}

#[test]
fn a_machine_whose_tlb_cannot_be_timed_is_refused_unless_allowed() {
    let folder = Folder::new();
    // No flush follows. The canary may look lost after the call all the same.
    for _ in 0..20 {
        let mut blind = folder.shielded(&["--defence", "blur"], &["true"]);
        let ended = skip(&mut blind, libc::SYS_mprotect, 0).end();
        ended.assert_refused(125, "--insecure-no-sensor");
    }

    folder.compile("honest.c", &[]);
    let options = ["--insecure-no-sensor", "--stats", "stats"];
    folder.compare(&options, &["./honest", "exits", "1000"]);
    assert_eq!(folder.count("gaps"), 0);
}

#[test]
fn a_table_that_is_larger_than_the_tier_gets_no_all_clear() {
    let folder = Folder::new();
    folder.compile("rows.c", &[]);
    let words = ["./rows", "7", "20000"];
    let ended = folder.shielded(&["--stats", "stats"], &words).end();
    assert_eq!(ended.success(), "20000\n7\n");
    assert_eq!(ended.stderr.matches("outgrown the hot tier").count(), 1);
    let stats = folder.stats();
    for share in ["hot_coverage", "used_coverage"] {
        assert!(stats[share].as_f64().unwrap() < 0.4, "{stats}");
    }
}

#[test]
#[cfg_attr(not(may_advise), ignore = "needs root and Linux 6.8")]
fn hidden_pages_are_not_gathered_into_huge_ones() {
    const HUGE: u64 = 2 << 20;
    const MADV_COLLAPSE: i32 = 25;
    let folder = Folder::new();
    folder.compile("honest.c", &[]);
    let mut running = (folder.shielded(&[], &["./honest", "work", "-1", "4"])).start();
    let id = running.id();
    // Where the area starts that the program has filled.
    let table = || {
        let areas = fs::read_to_string(format!("/proc/{id}/smaps")).unwrap();
        let (before, _) = areas.split_once("Rss:                4096 kB")?;
        let (start, _) = before.lines().rev().find_map(|line| line.split_once('-'))?;
        let start = u64::from_str_radix(start, 16).ok();
        start.filter(|&start| start < abi::layout::PROGRAM.end)
    };
    let mut start = None;
    running.wait_until("table", |_| {
        start = table();
        start.is_some()
    });
    let range = libc::iovec {
        iov_base: start.unwrap().next_multiple_of(HUGE) as *mut _,
        iov_len: HUGE as usize,
    };
    // SAFETY: the process is this test's own, and the advice changes no byte.
    let collapsed = unsafe {
        let child = libc::syscall(libc::SYS_pidfd_open, id, 0);
        libc::syscall(
            libc::SYS_process_madvise,
            child,
            &range,
            1,
            MADV_COLLAPSE,
            0,
        )
    };
    let error = std::io::Error::last_os_error().raw_os_error();
    assert_eq!((collapsed, error), (-1, Some(libc::EINVAL)));
}
