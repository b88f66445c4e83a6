//! `pageblind simulate`: Debian's own Linux is the judge of the simulator.

use serde_json::Value;

use crate::support::{Ended, Folder, Launch, PAGEBLIND, is_thorough};

const NONCE: &str = "5f0c9e1ab7d24386";

fn simulate(folder: &Folder, series: &str, script: &str) -> Ended {
    let kernel = format!(
        "{}/../../target/kernels/{series}/vmlinuz",
        env!("CARGO_MANIFEST_DIR")
    );
    let words = [
        PAGEBLIND, "simulate", "--kernel", &kernel, "--", "sh", "-c", script,
    ];
    folder.native(&words).end()
}

#[track_caller]
fn assert_believes(log: &str) {
    let is_active =
        |line: &str| line.contains("Memory Encryption Features active") && line.contains("SEV-SNP");
    assert!(log.lines().any(is_active), "{log}");
    for sign in [
        "SEV: Using SNP CPUID table",
        "SEV: SNP guest platform device initialized",
        "smp: Brought up 1 node, 2 CPUs",
    ] {
        assert!(log.contains(sign), "no {sign:?} in {log}");
    }
}

#[test]
#[cfg_attr(not(debian_kernel), ignore = "needs `scripts/unpack-kernels 6.12`")]
fn linux_6_12_believes_it_and_gets_a_report_that_proves_nothing() {
    let folder = Folder::new();
    folder.write("stdin", "from outside\n");
    let pageblind = |line: &str| folder.native(&[PAGEBLIND]).args(line.split(' ')).end();
    pageblind("init --defence none -- true").success();
    let doctor = if is_thorough() {
        "pageblind doctor --json"
    } else {
        ":"
    };
    let script = format!(
        "dmesg; echo @@; {doctor}; echo @@; pageblind attest --nonce {NONCE} -o -
         echo @@; cat; echo lost > new; exit 7"
    );
    let ended = simulate(&folder, "6.12", &script);
    assert_eq!(ended.status.code(), Some(7), "{}", ended.stderr);
    let text = ended.text();
    let [log, doctor, bundle, input] = Vec::from_iter(text.split("@@\n"))[..] else {
        panic!("{text}")
    };
    assert_believes(log);
    assert_eq!(input, "from outside\n");
    assert!(ended.stderr.contains("Read-only") && !folder.path("new").exists());

    if is_thorough() {
        let doctor: Value = serde_json::from_str(doctor).expect(&ended.stderr);
        let rows = doctor["machine"].as_array().unwrap();
        let row = rows
            .iter()
            .find(|row| row["id"] == "confidential_vm")
            .unwrap();
        assert_eq!([&row["answer"], &row["detail"]], ["yes", "AMD SEV-SNP"]);
    }

    let notice = ended.stderr.lines().next().unwrap();
    assert!(notice.contains("protects nothing"), "{notice}");
    let (launch, program) = (
        notice.rsplit(' ').next().unwrap(),
        pageblind("measure").success(),
    );
    folder.write("bundle", bundle);
    let verify = |launch: &str, more: &str| {
        let measurements = format!("--measurement {launch} --measurement {}", &program[..64]);
        let ended = pageblind(&format!(
            "verify bundle --nonce {NONCE} {measurements} --json{more}"
        ));
        let verdict: Value = serde_json::from_slice(&ended.stdout).expect(&ended.stderr);
        assert_eq!(verdict["evidence"], "simulator");
        (ended.status.code().unwrap(), ended.text())
    };
    let accepted = verify(launch, " --insecure-dev-attestation");
    assert!(
        accepted.0 == 0 && accepted.1.contains("proves nothing"),
        "{accepted:?}"
    );
    for insecure in ["", " --insecure-allow-debug --insecure-allow-old-firmware"] {
        let refused = verify(launch, insecure);
        assert!(
            refused.0 == 1 && refused.1.contains("a real chip's report"),
            "{refused:?}"
        );
    }
    assert_eq!(verify(&"00".repeat(48), " --insecure-dev-attestation").0, 1);
}

#[test]
#[ignore = "slow"]
fn linux_6_1_believes_it_and_takes_a_cpu_away_and_back() {
    let script = "cd /sys/devices/system/cpu; for state in 0 1; do echo $state > cpu1/online; cat online; done; dmesg";
    let text = simulate(&Folder::new(), "6.1", script).success();
    assert!(text.starts_with("0\n0-1\n"), "{text}");
    assert_believes(&text);
}

#[test]
fn a_file_that_is_no_kernel_is_named() {
    let folder = Folder::new();
    for (kernel, cause) in [
        ("/bin/true", "not a 64-bit Linux kernel"),
        ("missing", "No such file"),
    ] {
        let mut command = folder.native(&[PAGEBLIND, "simulate", "--kernel", kernel, "--", "true"]);
        command.end().assert_refused(125, cause);
    }
}
