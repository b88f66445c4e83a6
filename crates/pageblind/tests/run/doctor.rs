//! `pageblind doctor`, on mocks of what Linux shows of other machines.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    os::unix::fs::FileExt,
    process::Command,
};

use serde_json::Value;

use crate::support::{Folder, Launch, PAGEBLIND, forbid};

const MOCK: &str = "
    mount --bind sys /sys; mount --bind cpuinfo /proc/cpuinfo
    touch dev/null; mount --bind /dev/null dev/null; mount --rbind dev /dev
    PATH=/nowhere";
const SNP: (&str, &str) = ("sys/devices/platform/sev-guest/uevent", "");
const SMT: &str = "sys/devices/system/cpu/smt/active";
const SEV_STATUS: u64 = 0xc001_0131;

/// The status, and each row's answer and detail by its id.
fn ask(command: &mut Command) -> (i32, BTreeMap<String, [String; 2]>) {
    let ended = command.end();
    let report: Value = serde_json::from_slice(&ended.stdout).expect(&ended.stderr);
    assert_eq!(report["version"], 1);
    let rows = ["machine", "protection"].map(|part| report[part].as_array().unwrap());
    let row = |row: &Value| {
        let text = |key| row[key].as_str().unwrap().to_owned();
        (text("id"), ["answer", "detail"].map(text))
    };
    (
        ended.status.code().unwrap(),
        rows.into_iter().flatten().map(row).collect(),
    )
}

/// The answers that depend on the machine. All others must be "no".
fn on_mock(flags: &str, files: &[(&str, &str)], sev_status: Option<u64>) -> String {
    let folder = Folder::new();
    folder.write("cpuinfo", flags);
    for name in ["sys", "dev/cpu/0"] {
        fs::create_dir_all(folder.path(name)).unwrap();
    }
    for (name, contents) in files {
        fs::create_dir_all(folder.path(name).parent().unwrap()).unwrap();
        folder.write(name, contents);
    }
    if let Some(status) = sev_status {
        let registers = File::create(folder.path("dev/cpu/0/msr")).unwrap();
        registers
            .write_all_at(&status.to_le_bytes(), SEV_STATUS)
            .unwrap();
    }
    let (status, rows) = ask(&mut folder.in_namespace(MOCK, &[PAGEBLIND, "doctor", "--json"]));
    assert_eq!(status, 0);
    assert!(rows["kernel"][1].contains("apt-get install"));
    for id in ["kernel", "sibling", "calls", "caches", "kernel_platform"] {
        assert_eq!(rows[id][0], "no", "{id}");
    }
    assert_eq!(rows["interrupts"], rows["page_faults"]);
    // A namespace's root may not flush another process's TLB.
    assert_eq!(rows["flushes"][0], "unknown");
    assert!(rows["flushes"][1].contains("root"));
    let ids = [
        "confidential_vm",
        "trusted_time",
        "smt_off",
        "attestation",
        "memory",
        "page_faults",
    ];
    ids.map(|id| &*rows[id][0]).join(" ")
}

#[test]
fn an_ordinary_machine_is_promised_nothing() {
    let (off, on) = ((SMT, "0\n"), (SMT, "1\n"));
    assert_eq!(
        on_mock("flags : hypervisor\n", &[off], None),
        "no no unknown no no no"
    );
    assert_eq!(
        on_mock("flags : hypervisor\n", &[on], None),
        "no no no no no no"
    );
    assert_eq!(on_mock("", &[], None), "unknown no unknown no no no");
}

#[test]
fn a_cpu_that_could_host_such_vms_is_none() {
    let files = [(SMT, "0\n"), ("sys/kernel/config/tsm/report/entry", "")];
    let host = "flags : sev sev_es sev_snp tdx_host_platform\n";
    assert_eq!(on_mock(host, &files, Some(!0)), "no no yes no no no");
    let nested = "flags : hypervisor sev_snp\n";
    assert_eq!(on_mock(nested, &files, Some(!0)), "no no unknown no no no");
}

#[test]
fn page_faults_are_hidden_only_with_time_stamps_known_to_be_trusted() {
    let guest = "flags : hypervisor\n";
    assert_eq!(
        on_mock(guest, &[SNP], None),
        "yes unknown unknown no yes no"
    );
    assert_eq!(
        on_mock(guest, &[SNP], Some(0x7)),
        "yes no unknown no yes no"
    );
    let newer = [
        ("sys/devices/system/cpu/sev/vmpl", "0\n"),
        ("sys/kernel/config/tsm/report/entry", ""),
    ];
    assert_eq!(
        on_mock(guest, &newer, Some(0x807)),
        "yes yes unknown yes yes partly"
    );
    let tdx = "flags : hypervisor tdx_guest\n";
    assert_eq!(
        on_mock(tdx, &newer[1..], None),
        "yes yes unknown yes yes partly"
    );
}

#[test]
#[cfg_attr(not(may_advise), ignore = "needs root and Linux 6.8")]
fn flushes_on_this_cpu_expose_only_the_undefended_child() {
    let folder = Folder::new();
    let mut doctor = folder.native(&[PAGEBLIND, "doctor", "--json"]);
    let report = doctor.env("PATH", "/nowhere").end().success();
    let trial = &serde_json::from_str::<Value>(&report).unwrap()["trial"];
    let share =
        |name: &str| trial[name].as_f64().expect(&report) / trial["flushes"].as_f64().unwrap();
    assert!(
        share("exposed_under_none") >= 0.9 && share("exposed_under_full") <= 0.1,
        "{trial}"
    );
}

#[test]
fn a_run_in_a_confidential_vm_warns_of_siblings_once() {
    let warnings = |flags: &str, option: &str| {
        let folder = Folder::new();
        folder.write("cpuinfo", format!("flags : hypervisor {flags}\n"));
        let words = [PAGEBLIND, "run", option, "sh", "-c", "env true; env true"];
        let mut run = folder.in_namespace("mount --bind cpuinfo /proc/cpuinfo", &words);
        let ended = run.end();
        ended.success();
        ended.stderr.matches("sibling hyperthread").count()
    };
    assert_eq!(warnings("tdx_guest", "--defence=full"), 1);
    assert_eq!(warnings("tdx_guest", "--defence=none"), 0);
    assert_eq!(warnings("", "--defence=full"), 0);
}

#[test]
fn features_are_tried_and_not_guessed() {
    let folder = Folder::new();
    let without = |call| {
        let mut doctor = folder.native(&[PAGEBLIND, "doctor", "--json"]);
        ask(forbid(doctor.env("PATH", "/nowhere"), call))
    };
    let (status, rows) = without(libc::SYS_userfaultfd);
    assert_eq!(
        (status, &*rows["page_moves"][0], &*rows["process"][0]),
        (0, "no", "yes")
    );
    let (status, rows) = without(libc::SYS_memfd_create);
    assert_eq!((status, &*rows["process"][0]), (1, "no"));
    assert!(rows["process"][1].contains("memfd"));
}
