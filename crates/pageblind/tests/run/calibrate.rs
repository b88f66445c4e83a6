//! `pageblind calibrate`.

use std::process::Command;

use serde_json::Value;

use crate::support::{Folder, Launch, PAGEBLIND};

fn calibrate(folder: &Folder, words: &[&str]) -> Command {
    folder.native(&[&[PAGEBLIND, "calibrate", "--rounds=1"], words].concat())
}

fn report(words: &[&str]) -> Value {
    let json = calibrate(&Folder::new(), &["--json"])
        .args(words)
        .end()
        .success();
    serde_json::from_str(&json).unwrap()
}

#[test]
fn a_large_program_has_more_memory_and_less_of_it_hot() {
    let copy = |size| report(&["dd", "if=/dev/zero", "of=/dev/null", "count=1", size]);
    let (small, large) = (copy("bs=1K"), copy("bs=64M"));
    let figure = |report: &Value, name| report[name].as_f64().unwrap();
    for memory in ["native_bytes", "defended_bytes"] {
        assert!(
            figure(&large, memory) - figure(&small, memory) > 56e6,
            "{small} {large}"
        );
    }
    assert!(
        figure(&small, "used_coverage") > 0.7 && figure(&large, "used_coverage") < 0.3,
        "{small} {large}"
    );
    // Its stack and most of its C library have never been touched, and a first touch would show.
    assert!(figure(&small, "hot_coverage") < 0.5, "{small}");
    let median = |name: &str| figure(&large[name], "median");
    let ratio = median("defended_seconds") / median("native_seconds");
    assert!((median("slowdown") / ratio - 1.0).abs() < 1e-6);
}

#[test]
fn each_run_gets_the_input_and_run_takes_the_budget() {
    let folder = Folder::new();
    folder.write("input", "line\n");
    let said = calibrate(&folder, &["--stdin=input", "tee", "-a", "seen"])
        .end()
        .success();
    assert_eq!(
        std::fs::read_to_string(folder.path("seen")).unwrap(),
        "line\n".repeat(5)
    );
    let budget = said.lines().find_map(|line| line.strip_prefix("budget"));
    folder.compare(
        &Vec::from_iter(budget.unwrap().split_whitespace()),
        &["true"],
    );
}

#[test]
fn another_defence_has_no_hot_tier_or_budget() {
    let report = report(&["--defence=none", "true"]);
    assert!(report["hot_coverage"].is_null() && report["exit_budget"].is_null());
    assert_eq!(report["defence"], "none");
}

#[test]
fn what_cannot_be_measured_is_named() {
    let cases: [(&[&str], &str); 5] = [
        (&["false"], "failed natively"),
        (&["absent"], "cannot run \"absent\""),
        (&["--stdin=/dev/zero", "true"], "regular file"),
        (&["--exit-budget=1k,1", "true"], "itself"),
        (&["--hot=99999", "true"], "hot must be"),
    ];
    for (words, cause) in cases {
        calibrate(&Folder::new(), words)
            .end()
            .assert_refused(125, cause);
    }
}
