//! The simulator's honest and hostile hosts, with Linux below the monitor and an enclave beside it.

use crate::support::{Ended, Folder, Launch, PAGEBLIND};

const LINUX: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../../target/kernels/6.12/vmlinuz"
);

fn simulate(folder: &Folder, options: &[&str], script: &str) -> Ended {
    let mut simulate = folder.native(&[PAGEBLIND, "simulate", "--kernel", LINUX]);
    simulate
        .args(options)
        .args(["--", "sh", "-c", script])
        .end()
}

/// The script has the function `enclave`, and the programs `hosted` and `enclave`.
fn under(host: &str, cpus: &str, script: &str) -> Ended {
    let folder = Folder::new();
    folder.compile(
        "hosted.c",
        &["-static", "-nostdlib", "-fno-stack-protector"],
    );
    folder.compile("enclave.c", &["-static"]);
    // Linux cannot write the cache, and would take long to rewrite.
    let prepare = [PAGEBLIND, "prepare", "dash", "./enclave"];
    folder.native(&prepare).end().success();
    let options = ["--monitor", "--cpus", cpus, "--simulated-host", host];
    let enclave = r#"enclave() { pageblind run --quiet --platform kernel "$@"; }"#;
    simulate(&folder, &options, &format!("{enclave}\n{script}"))
}

const KEEP_SECRET: &str = "enclave --defence none ./hosted secret";

/// Linux's timer fires several times meanwhile.
const COUNT: &str = "dash -c 'n=0; while [ $n != 2000 ]; do n=$((n + 1)); done; echo $n'";

#[track_caller]
fn assert_stopped(ended: &Ended, rule: &str) {
    let is_stopped = ended.status.code() == Some(125) && ended.text().is_empty();
    assert!(
        is_stopped && ended.stderr.contains(rule),
        "{rule}: {ended:?}"
    );
}

#[track_caller]
fn assert_stops(host: &str, rule: &str) {
    assert_stopped(&under(host, "1", KEEP_SECRET), rule);
}

/// The parent of the process that escapes makes calls, for which Linux needs the only CPU.
#[test]
#[cfg_attr(not(linux_modules), ignore = "needs `scripts/build-modules`")]
fn an_honest_host_raises_no_alarm_and_no_enclave_keeps_the_cpu() {
    let script = format!("enclave {COUNT} && enclave --defence none ./enclave escape_the_ticks");
    assert_eq!(
        under("honest", "1", &script).success(),
        "2000\nwaitpid(child, 0, WNOHANG): 0\nstatus_of(child): 9\nWEXITSTATUS(status_of(child)): 125\n"
    );
}

#[test]
#[cfg_attr(not(linux_modules), ignore = "needs `scripts/build-modules`")]
fn a_host_that_runs_the_wrong_level_has_no_call_lost_or_served_twice() {
    let script = "enclave --defence none dash -c 'for n; do echo $n; done' - $(seq 200)";
    let numbers = String::from_iter((1..=200).map(|number| format!("{number}\n")));
    assert_eq!(under("wrong-level", "2", script).success(), numbers);
}

#[test]
#[cfg_attr(not(linux_modules), ignore = "needs `scripts/build-modules`")]
fn linux_cannot_be_run_in_the_middle_of_its_call() {
    assert_stops("swap-save-area", "the save area lacks EFER.SVME");
}

#[test]
#[ignore = "slow"]
fn linuxs_interrupts_never_reach_an_enclave() {
    let script = format!("enclave --defence none {COUNT}");
    assert_eq!(
        under("misroute-interrupts", "1", &script).success(),
        "2000\n"
    );
}

#[test]
#[ignore = "slow"]
fn a_host_that_takes_an_enclaves_registers_or_pages_stops_the_vm() {
    assert_stops("edit-save-area", "is not marked as one in the RMP");
    assert_stops("take-page", "refuses a private access to the shared page");
    assert_stops("swap-page", "the host has replaced a private page");
    assert_stops("alias-page", "whose frame belongs at another address");
}

#[test]
#[ignore = "slow"]
fn a_host_neither_reads_nor_writes_an_enclaves_memory() {
    for host in ["read-memory", "write-memory"] {
        assert_eq!(under(host, "1", KEEP_SECRET).success(), "kept\n", "{host}");
    }
}

#[test]
#[ignore = "slow"]
fn a_host_that_takes_exits_has_the_enclave_stopped_and_linux_goes_on() {
    for host in ["interrupt", "page-fault"] {
        let ended = under(host, "1", "enclave dash -c 'while :; do :; done'; echo $?");
        assert_eq!(ended.success(), "123\n", "{host}");
    }
}

/// `sev_es_ap_hlt_loop` takes the CPU's GHCB, and AP creation starts the CPU anew instead of ending
/// that loop. The next time it takes the spare one.
#[test]
#[ignore = "slow"]
fn linux_panics_when_a_cpu_comes_back_a_second_time_with_no_monitor_too() {
    let script = "for state in 0 1 0 1; do echo $state > /sys/devices/system/cpu/cpu1/online; done";
    assert_stopped(
        &simulate(&Folder::new(), &[], script),
        "Backup GHCB are already in use",
    );
}
