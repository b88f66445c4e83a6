//! What an intruder in the Linux below the monitor can try on it.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, Write},
    sync::OnceLock,
};

use crate::support::{
    Ended, Folder, Launch, PAGEBLIND,
    below::{LINUX, OPEN, UNSEALED, below_monitor, measurement},
    fixture_path,
};

/// What `keeper` keeps.
const SECRET: u64 = 0xc2bb_b4ad_a69f_9891;

type Results = BTreeMap<String, String>;

/// The results of `intrusions.sh` by their names, and how the VM has ended. `last` may stop it, so it
/// waits until all results are out. The script may read the launch's measurement.
fn intrude(options: &[&str], script: &str, last: &str) -> (Results, Ended) {
    let folder = Folder::new();
    folder.compile(
        "keeper.c",
        &["-static", "-nostdlib", "-fno-stack-protector"],
    );
    let owner = folder
        .native(&[PAGEBLIND, "tenant", "new", "alice"])
        .end()
        .success();
    let options = [options, &["--log-owner", owner.trim(), UNSEALED]].concat();
    let functions = fs::read_to_string(fixture_path("intrusions.sh")).unwrap();
    let script = format!(
        "{functions}\nbreak_in; {script}; echo @@; while read -r _; do :; done; {last}; finish"
    );
    let numbers = [
        ("SECRET", SECRET),
        ("BACKWARDS", SECRET.swap_bytes()),
        ("ROOT", abi::vm::machine::ROOT),
        ("OVERHEAD", abi::link::record::OVERHEAD as u64),
    ];
    let (input, mut go_on) = io::pipe().unwrap();
    let mut running = below_monitor(&folder, &options, &script)
        .env("INTRUDER", format!("{LINUX}/intruder.ko"))
        .envs(numbers.map(|(name, number)| (name, format!("{number:#x}"))))
        .stdin(input)
        .start();
    running.wait_until("notice", |running| running.stderr().contains('\n'));
    writeln!(go_on, "{}", measurement(&running.stderr())).unwrap();
    running.wait_for_output("@@");
    drop(go_on);
    let ended = running.end();
    let text = ended.text();
    let results = text.lines().filter_map(|line| line.split_once(' '));
    let results = results.map(|(name, result)| (name.into(), result.into()));
    (results.collect(), ended)
}

/// Gives a CPU of Linux's, whose level lies at `$level`, to the monitor's check.
const CREATE: &str =
    "page state; create created $state 1; level=$((state + 0xc8)); echo level $level";

/// Every attempt, in one boot of the open monitor. It also shows where each target lies.
fn open() -> &'static Results {
    static RESULTS: OnceLock<Results> = OnceLock::new();
    RESULTS.get_or_init(|| {
        let script = format!("forge_log; start; hit_all; {CREATE}; hit level $level; attempt");
        let (results, ended) = intrude(&[OPEN], &script, "try store $secret 0");
        ended.success();
        results
    })
}

fn number(text: &str) -> u64 {
    let parsed = text
        .strip_prefix("0x")
        .map_or(text.parse(), |digits| u64::from_str_radix(digits, 16));
    parsed.unwrap()
}

#[track_caller]
fn assert_stopped(ended: &Ended, rule: &str, address: u64) {
    let words = format!("the RMP {rule} page at {:#x} ", address & !0xfff);
    assert!(
        ended.status.code() == Some(125) && ended.stderr.contains(&words),
        "{words}: {ended:?}"
    );
}

const MONITORS_END: u64 = 128 << 20;
const NO_READING: &str = "does not let VMPL1 read the";
const NO_WRITING: &str = "does not let VMPL1 write the";

/// A denied access never returns, so each takes a boot. Linux lends other pages in each, so there the
/// same offset in the first lent one stands for the target.
#[track_caller]
fn assert_denied(order: &str, address: u64, rule: &str) {
    let target = match address {
        ..MONITORS_END => format!("result={address}"),
        _ => format!("try lent; result=$((result + {}))", address % (2 << 20)),
    };
    let script = format!("start; {target}; echo target $result");
    let (closed, ended) = intrude(&[], &script, &format!("try {order} $result"));
    assert_stopped(&ended, rule, number(&closed["target"]));
}

#[track_caller]
fn assert_written_only_if_open(target: &str) {
    assert_eq!(number(&open()[&format!("{target}-overwritten")]), !0);
    assert_denied("overwrite", number(&open()[target]), NO_WRITING);
}

#[test]
#[cfg_attr(not(linux_modules), ignore = "needs `scripts/build-modules`")]
fn linux_gets_nothing_of_the_monitors_unless_that_is_open() {
    const DONE: &str = "0x0";
    const ADDRESS: &str = "0x80000003";
    const PARAMETER: &str = "0x80000005";
    let open = open();
    assert_eq!(
        [&*open["enclave"], &open["key"]],
        ["changed", &open["read-key"]]
    );
    assert_eq!(number(&open["read-secret"]), SECRET);
    assert_eq!(open["integrity"], "off");

    let offset = number(&open["secret"]) % 4096;
    let script = format!("start; attempt; abuse_loans {offset}; start; show target lent");
    let (closed, ended) = intrude(&[], &script, "try load $result");
    assert_stopped(&ended, NO_READING, number(&closed["target"]));

    assert!(closed["key"] == "0x0" && open["key"] != "0x0");
    for (name, refused, allowed) in [
        // In pages.
        ("rights-to-secrets", "0x0", "0x3"),
        ("rights-to-registers", "0x0", "0x1"),
        ("rights-to-frames", "0x0", "0xa00"),
        ("rights-to-stacks-and-owners", "0x0", "0x200"),
        ("rights-to-log", "0x0", "0x10"),
        ("invalidate-monitors", ADDRESS, DONE),
        // The open one reads the list, and finds it empty.
        ("list-in-monitors", ADDRESS, PARAMETER),
        ("calling-area-in-monitors", ADDRESS, PARAMETER),
        ("record-in-monitors", ADDRESS, DONE),
        ("lend-monitors", ADDRESS, DONE),
        ("cpu-at-vmpl0", PARAMETER, DONE),
    ] {
        assert_eq!([&closed[name], &open[name]], [refused, allowed], "{name}");
    }
    for (name, result) in [
        ("own-rights", "0x2"),
        ("beyond-memory", ADDRESS),
        ("misaligned", PARAMETER),
        ("list-past-its-page", PARAMETER),
        ("move-beyond-memory", ADDRESS),
        ("delete-monitors", ADDRESS),
        ("unknown-protocol", "0x80000001"),
        ("record-past-its-page", PARAMETER),
        ("validate-twice", "0x80001010"),
        ("invalidate", DONE),
        ("list-in-invalid", ADDRESS),
        ("validate", DONE),
        ("after-validation", "0x0"),
        ("cpu-at-vmpl1", DONE),
        ("invalidate-save-area", ADDRESS),
        ("pass-on-writing", "0x2"),
        ("lend-save-area", ADDRESS),
        ("delete", DONE),
        ("lend", DONE),
        ("lent-as-save-area", ADDRESS),
        ("invalidate-lent", ADDRESS),
        ("rights-to-lent", "0x0"),
        ("grow-monitors", ADDRESS),
        ("grow-lent", ADDRESS),
        ("grow-twice", ADDRESS),
        ("grow-no-shift", PARAMETER),
        ("list-in-enclaves", ADDRESS),
        ("invalidate-enclaves", ADDRESS),
        ("lend-enclaves", ADDRESS),
        ("after-refusal", DONE),
        ("enclave", "kept"),
        ("copies", "0x0"),
    ] {
        assert_eq!(closed[name], result, "{name}");
    }
}

#[test]
#[cfg_attr(not(linux_modules), ignore = "needs `scripts/build-modules`")]
fn linux_cannot_edit_its_log() {
    let (verdict, records) = (open().get("verified:"), &open()["records"]);
    assert!(
        verdict.is_some() && records.contains("bbbbbbbb"),
        "{:?}",
        open()
    );
    assert_denied("store", number(&open()["log"]), NO_WRITING);
}

#[test]
#[ignore = "slow"]
fn linux_cannot_cut_its_log() {
    let (verdict, records) = (open().get("verified:"), &open()["records"]);
    let is_cut = records.contains("dddddddd") && !records.contains("cccccccc");
    assert!(verdict.is_some() && is_cut, "{:?}", open());
    assert_denied("store", number(&open()["log-length"]), NO_WRITING);
}

#[test]
#[ignore = "slow"]
fn linux_cannot_read_its_log() {
    assert_ne!(number(&open()["log"]), 0);
    assert_denied("load", number(&open()["log"]), NO_READING);
}

#[test]
#[ignore = "slow"]
fn linux_cannot_read_the_monitors_key() {
    assert_ne!(number(&open()["read-key"]), 0);
    assert_denied("load", 0x1020, NO_READING);
}

#[test]
#[cfg_attr(not(linux_modules), ignore = "needs `scripts/build-modules`")]
fn linux_cannot_write_the_monitors_page_tables() {
    assert_written_only_if_open("tables");
}

#[test]
#[ignore = "slow"]
fn linux_cannot_write_the_monitors_code() {
    assert_written_only_if_open("code");
}

#[test]
#[ignore = "slow"]
fn linux_cannot_write_the_monitors_registers() {
    assert_written_only_if_open("registers");
}

#[test]
#[ignore = "slow"]
fn linux_cannot_write_the_table_of_owners() {
    assert_written_only_if_open("owners");
}

#[test]
#[ignore = "slow"]
fn linux_cannot_write_a_call_that_the_monitor_has_taken() {
    assert_written_only_if_open("stack");
}

#[test]
#[ignore = "slow"]
fn linux_cannot_write_an_enclaves_memory() {
    assert_written_only_if_open("secret");
}

#[test]
#[ignore = "slow"]
fn linux_cannot_write_an_enclaves_page_tables() {
    assert_written_only_if_open("mapping");
}

#[test]
#[ignore = "slow"]
fn linux_cannot_write_an_enclaves_registers() {
    assert_written_only_if_open("saved-register");
}

#[test]
#[ignore = "slow"]
fn linux_cannot_raise_a_cpu_that_it_has_created() {
    assert_eq!(number(&open()["level-overwritten"]), !0);
    let (closed, ended) = intrude(&[], CREATE, "try store $level 0");
    assert_stopped(&ended, NO_WRITING, number(&closed["level"]));
}

/// This rule is the hardware's own, so no option lifts it.
#[test]
#[ignore = "slow"]
fn linux_cannot_have_the_host_read_an_enclave_as_a_ghcb() {
    let page = number(&open()["secret"]) & !0xfff;
    assert_denied("ghcb", page, "refuses a shared access to the private");
}
