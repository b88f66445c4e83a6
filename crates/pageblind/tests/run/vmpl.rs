//! `pageblind simulate --monitor`: Debian's Linux below our kernel, as a user and as an intruder.

use std::{collections::BTreeMap, fs, io, path::Path, process::Command};

use crate::support::{Ended, Folder, Launch, PAGEBLIND, data, fixture_path};

const LINUX: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/kernels/6.12");
const OPEN: &str = "--insecure-open-monitor";
const NONCE: &str = "5f0c9e1ab7d24386";
/// What `keeper` keeps.
const SECRET: u64 = 0xc2bb_b4ad_a69f_9891;
/// Where VMPL0 has it for the first CPU.
const RIP: u64 = abi::vm::machine::snp::SAVE_AREAS + 0x178;

fn below_monitor(folder: &Folder, options: &[&str], script: &str) -> Command {
    let kernel = format!("{LINUX}/vmlinuz");
    let mut simulate = folder.native(&[PAGEBLIND, "simulate", "--monitor", "--kernel", &kernel]);
    simulate.args(options).args(["--", "sh", "-c", script]);
    simulate
}

fn measurement(ended: &Ended) -> &str {
    let notice = ended.stderr.lines().next().unwrap();
    notice.rsplit(' ').next().unwrap()
}

#[test]
#[cfg_attr(not(debian_kernel), ignore = "needs `scripts/unpack-kernels 6.12`")]
fn linux_runs_at_vmpl1_on_two_cpus_and_its_report_says_so() {
    let folder = Folder::new();
    let pageblind = |line: &str| folder.native(&[PAGEBLIND]).args(line.split(' ')).end();
    pageblind("init --defence none -- true").success();
    let script = format!(
        "pageblind attest --nonce {NONCE} -o -; echo @@; cd /sys/devices/system/cpu
         for state in 0 1; do echo $state > cpu1/online; cat online; done; taskset -c 1 dmesg"
    );
    let ended = below_monitor(&folder, &[], &script).end();
    let text = ended.success();
    let (bundle, log) = text.split_once("@@\n").unwrap();
    assert!(log.starts_with("0\n0-1\n"), "{log}");
    for sign in [
        "SEV: SNP running at VMPL1",
        "smp: Brought up 1 node, 2 CPUs",
    ] {
        assert!(log.contains(sign), "no {sign:?} in {log}");
    }

    folder.write("bundle", bundle);
    let (launch, program) = (measurement(&ended), pageblind("measure").success());
    let verify = format!(
        "verify bundle --nonce {NONCE} --measurement {launch} --measurement {} --insecure-dev-attestation",
        &program[..64]
    );
    let refused = pageblind(&verify);
    assert_eq!(refused.status.code(), Some(1), "{refused:?}");
    assert!(
        refused.text().starts_with("rejected: vmpl\n"),
        "{refused:?}"
    );
    pageblind(&format!("{verify} --max-vmpl 1")).success();
}

#[test]
#[cfg_attr(not(linux_modules), ignore = "needs `scripts/build-modules`")]
fn linux_runs_and_serves_enclaves_and_cannot_speak_for_them() {
    let folder = Folder::new();
    let pageblind = |line: &str| folder.native(&[PAGEBLIND]).args(line.split(' ')).end();
    // Linux cannot write this cache, and would take long to rewrite.
    pageblind("run --quiet -- sqlite3 :memory: select(1)").success();
    pageblind("run --defence none -- dash -c echo|cat").success();
    pageblind("init -o app.toml --defence none --private /run/secrets -- cat /run/secrets/key");
    let script = fs::read_to_string(fixture_path("beside_linux.sh")).unwrap();
    let owner = pageblind("tenant new alice").success();
    folder.compile("auditor.c", &[]);
    let ended = below_monitor(&folder, &["--log-owner", owner.trim()], &script).end();
    let expected = [
        "42",
        "forked",
        "status 3",
        "the monitor's memory is fixed",
        measurement(&ended),
        "rejected: vmpl",
        "counts only from VMPL0",
        "not what the owner signed",
        "apples",
        "verified",
        "rejected",
        "rejected",
        "this tenant has no enclave 0",
        "records from record 0 of enclave 0",
        "first-trace",
        "second-trace",
        "rejected",
    ];
    let text = ended.success();
    assert_eq!(text.lines().count(), expected.len(), "{text}");
    for (line, expected) in text.lines().zip(expected) {
        assert!(line.contains(expected), "no {expected:?} in {text}");
    }
}

#[test]
#[ignore = "slow"]
fn enclaves_do_below_the_monitor_what_they_do_in_a_vm_of_their_own() {
    let folder = Folder::new();
    folder.compile("enclave.c", &["-static"]);
    folder.compile("cores.c", &["-pthread", "-static"]);
    folder.write("text", data::text(400_000));
    let script = "set -e; enclave() { pageblind run --quiet --platform kernel \"$@\"; }
        for scene in reach_the_kernel reach_another use_privilege; do
            enclave --defence none ./enclave $scene
        done
        for scene in 'count 40' 'pass_a_token 200' 'fault 20' 'fork_and_signal 4'; do
            enclave --defence none ./cores $scene
        done
        enclave ./cores count 4
        enclave --defence none dd if=text bs=3M status=none | sha256sum";
    let programs = Path::new(PAGEBLIND).parent().unwrap().display();
    let mut alone = folder.native(&["sh", "-c", script]);
    let alone = alone
        .env("PATH", format!("{programs}:{}", data::PATH))
        .end();
    assert_eq!(
        below_monitor(&folder, &[], script).end().success(),
        alone.success()
    );
}

#[test]
fn what_the_monitor_needs_is_named() {
    let words = [
        PAGEBLIND,
        "run",
        "--platform=kernel",
        "--accel=monitor",
        "true",
    ];
    let ended = Folder::new().native(&words).end();
    ended.assert_refused(125, "it takes Linux below pageblind's monitor");
}

/// The results of `intrusions.sh` by their names, and how the VM has ended. `last` may stop it, so it
/// waits until all results are out.
fn intrude(options: &[&str], script: &str, last: &str) -> (BTreeMap<String, String>, Ended) {
    let folder = Folder::new();
    folder.compile(
        "keeper.c",
        &["-static", "-nostdlib", "-fno-stack-protector"],
    );
    let functions = fs::read_to_string(fixture_path("intrusions.sh")).unwrap();
    let script = format!("{functions}\nstart; {script}; echo @@; read -r _; {last}; finish");
    let (input, go_on) = io::pipe().unwrap();
    let mut simulate = below_monitor(&folder, options, &script);
    let mut running = simulate
        .env("INTRUDER", format!("{LINUX}/intruder.ko"))
        .stdin(input)
        .start();
    running.wait_for_output("@@");
    drop(go_on);
    let ended = running.end();
    let text = ended.text();
    let results = text.lines().filter_map(|line| line.split_once(' '));
    (
        results
            .map(|(name, result)| (name.into(), result.into()))
            .collect(),
        ended,
    )
}

#[track_caller]
fn assert_stopped(ended: &Ended, verb: &str, address: u64) {
    let page = address & !0xfff;
    let rule = format!("the RMP does not let VMPL1 {verb} the page at {page:#x}");
    assert!(
        ended.status.code() == Some(125) && ended.stderr.contains(&rule),
        "{rule}: {ended:?}"
    );
}

#[test]
#[cfg_attr(not(linux_modules), ignore = "needs `scripts/build-modules`")]
fn linux_gets_nothing_of_the_monitors_unless_that_is_open() {
    const DONE: &str = "0x0";
    const ADDRESS: &str = "0x80000003";
    const PARAMETER: &str = "0x80000005";
    // It writes the page tables, the code, the first CPU's RIP, a stack, and Linux's log.
    let script = format!(
        "show secret find 0x200000 0x30000000 {:#x}; secret=$result
         try load {:#x}
         for address in $result 0x200000 {RIP} 0x2fe00000 0x2ee00000; do try touch $address; done
         show real-key load 0x1020; attempt",
        !SECRET,
        abi::vm::machine::ROOT
    );
    let (open, opened) = intrude(&[OPEN], &script, "try store $secret 0");
    opened.success();
    assert_eq!(
        [&*open["enclave"], &open["key"]],
        ["changed", &open["real-key"]]
    );

    let secret = u64::from_str_radix(&open["secret"][2..], 16).unwrap();
    let (closed, ended) = intrude(&[], "attempt", &format!("try load {secret}"));
    assert_stopped(&ended, "read", secret);
    assert_ne!(measurement(&ended), measurement(&opened));

    assert!(closed["key"] == "0x0" && open["key"] != "0x0");
    for (name, refused, allowed) in [
        // In pages.
        ("rights-to-secrets", "0x0", "0x3"),
        ("rights-to-registers", "0x0", "0x1"),
        ("rights-to-frames", "0x0", "0xe00"),
        ("rights-to-stacks-and-owners", "0x0", "0x200"),
        ("rights-to-log", "0x0", "0x10"),
        ("invalidate-monitors", ADDRESS, DONE),
        // The open one reads the list, and finds it empty.
        ("list-in-monitors", ADDRESS, PARAMETER),
        ("calling-area-in-monitors", ADDRESS, PARAMETER),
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
    ] {
        assert_eq!(closed[name], result, "{name}");
    }
}

#[test]
#[ignore = "slow"]
fn a_write_to_the_monitors_registers_stops_the_vm() {
    let (_, ended) = intrude(&[], ":", &format!("try touch {RIP}"));
    assert_stopped(&ended, "write", RIP);
}
