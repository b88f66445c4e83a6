//! Memory calls, and the pager under them.

use std::{collections::BTreeSet, fs};

use crate::support::{Folder, Launch, forbid, platform};

fn folder() -> Folder {
    let folder = Folder::new();
    folder.compile("memory.c", &[]);
    folder
}

pub fn random_memory_calls_leave_the_same_bytes() {
    let calls = if platform::is_kernel() { "20" } else { "400" };
    let (folder, words) = (folder(), ["./memory", "churn", calls]);
    let native = folder.compare_under_each_defence(&words);
    native.success();
    let restless = [
        "--quiet",
        "--defence",
        "shuffle",
        "--resident",
        "1M",
        "--rerandomize-every",
        "20k",
    ];
    folder.compare(&restless, &words);
    folder.compare(
        &[
            "--quiet",
            "--resident",
            "1M",
            "--hot",
            "128",
            "--rerandomize-every",
            "20k",
        ],
        &words,
    );
    forbid(
        &mut folder.shielded(&restless, &words),
        libc::SYS_userfaultfd,
    )
    .end()
    .assert_like(&native, "without userfaultfd");
}

pub fn a_large_program_keeps_its_bytes() {
    let folder = Folder::new();
    let words = ["./large", if platform::is_kernel() { "30" } else { "200" }];
    let native = folder.compile("large.c", &[]).compare(&["-q"], &words);
    assert_eq!(native.success(), "whole\n");
    if platform::is_kernel() {
        return;
    }
    let restless = ["-q", "--rerandomize-every", "200k", "--stats", "stats"];
    folder.compare(&restless, &words);
    assert!(folder.count("rerandomizations") > 1);
    for options in [&restless[..1], &restless] {
        let mut command = folder.shielded(options, &words);
        let ended = forbid(&mut command, libc::SYS_userfaultfd).end();
        ended.assert_like(&native, "without userfaultfd");
    }
}

pub fn misuse_gets_the_same_errors() {
    assert!(
        folder()
            .compare_under_each_defence(&["./memory", "misuse"])
            .success()
            .contains("EFAULT")
    );
}

pub fn untouched_allocations_cost_nothing() {
    for defence in ["none", "blur", "shuffle", "full"] {
        let ended = folder()
            .shielded(
                &["--defence", defence],
                &["./memory", "allocate", "100", "400000000"],
            )
            .end();
        assert_eq!(ended.success(), "100 allocated, not backed\n");
    }
}

pub fn pin_backs_memory_at_once_or_refuses_it() {
    let folder = folder();
    let allocate = |size: &str| {
        folder
            .shielded(&["--defence", "pin"], &["./memory", "allocate", "1", size])
            .end()
            .success()
    };
    assert_eq!(allocate("100000000"), "1 allocated, backed\n");
    let meminfo = fs::read_to_string("/proc/meminfo").unwrap();
    let kibibytes: u64 = meminfo.split_whitespace().nth(1).unwrap().parse().unwrap();
    assert_eq!(
        allocate(&(kibibytes * 1000).to_string()),
        "0 allocated, not backed\n"
    );
}

pub fn outgrowing_the_hot_tier_is_said_once_and_counted() {
    let folder = folder();
    let chase = |pages| {
        let ended = folder
            .shielded(
                &["--hot", "896", "--stats", "stats"],
                &["./memory", "chase", pages, "100000"],
            )
            .end();
        (
            ended.stderr.matches("outgrown the hot tier").count(),
            folder.stats()["used_coverage"].as_f64().unwrap(),
        )
    };
    assert!(matches!(chase("50"), (0, 0.9..)));
    assert!(matches!(chase("4000"), (1, 0.1..0.25)));
    assert!(folder.count("hot_pages") <= 896 && folder.count("budget_headroom") <= 64);
}

pub fn thrashing_gets_one_hint() {
    let (folder, words) = (folder(), ["./memory", "chase", "1000", "60000"]);
    let ended = folder.shielded(&["--resident", "1MiB"], &words).end();
    assert_eq!(ended.success(), folder.native(&words).end().success());
    assert!(
        matches!(ended.steady_stderr()[..], [hint] if hint.contains("--resident")),
        "{}",
        ended.stderr
    );
    folder.compare(&[], &words);
}

/// Without userfaultfd, Linux itself shows which frame is behind each address.
pub fn pages_change_frames_and_keep_their_addresses() {
    let folder = Folder::new();
    let mut spinner = folder
        .compile("spin.c", &[])
        .shielded(&["--defence", "shuffle"], &["./spin"]);
    let mut running = forbid(&mut spinner, libc::SYS_userfaultfd).start();
    running.wait_for_output("\n");
    let counter = String::from_utf8(running.stdout()).unwrap();
    let mut frames = BTreeSet::new();
    running.wait_until("move", |running| {
        let maps = fs::read_to_string(format!("/proc/{}/maps", running.id())).unwrap();
        let line = maps
            .lines()
            .find(|line| line.starts_with(counter.trim()) && line.contains("pageblind-frames"));
        frames.extend(line.map(|line| line.split_whitespace().nth(2).unwrap().to_owned()));
        frames.len() >= 10
    });
}

pub fn a_seed_fixes_randomness_and_nothing_else_does() {
    let folder = Folder::new();
    let words = [
        "python3",
        "-c",
        "import os; print(os.urandom(8).hex(), id(object()))",
    ];
    let run = |options: &[&str]| folder.shielded(options, &words).end().success();
    assert_eq!(
        run(&["--insecure-seed", "7"]),
        run(&["--insecure-seed", "7"])
    );
    assert_ne!(
        run(&["--insecure-seed", "7"]),
        run(&["--insecure-seed", "8"])
    );
    assert_ne!(run(&[]), run(&[]));
}

#[test]
#[ignore = "takes minutes"]
fn endures_pointer_chasing_over_a_gibibyte() {
    folder()
        .compare(&[], &["./memory", "chase", "262144", "2000000"])
        .success();
}
