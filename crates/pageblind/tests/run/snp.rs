//! Our kernel as an SEV-SNP guest, under the simulator's honest and hostile hosts.

use std::{fs, thread::available_parallelism};

use igvm::{IgvmFile, measurement::generate_snp_measurement};
use pageblind::tenant::{self, Address, Attested, Policy};

use crate::support::{Ended, Folder, Launch, PAGEBLIND, Running, monitor, platform};

/// It would say so if it got a signal. Its fork is sure to need a request to the host.
const SUM: [&str; 3] = [
    "dash",
    "-c",
    "trap 'echo signal' FPE SEGV; (:); n=0; while [ $n != 42 ]; do n=$((n + 1)); done; echo $n",
];

fn under(host: &str, options: &[&str], words: &[&str]) -> Ended {
    platform::use_simulator();
    let options = [&["--simulated-host", host], options].concat();
    Folder::new().shielded(&options, words).end()
}

#[test]
fn sqlite_answers_and_an_honest_host_is_not_stopped() {
    let ended = under(
        "honest",
        &["--quiet"],
        &["sqlite3", ":memory:", "select 6*7"],
    );
    assert_eq!(ended.success(), "42\n");
    assert!(
        ended.stderr.contains("protects nothing"),
        "{}",
        ended.stderr
    );
}

#[test]
fn a_host_that_takes_exits_is_sensed_and_stopped() {
    for host in ["interrupt", "page-fault"] {
        let ended = under(
            host,
            &["--cores", "1"],
            &["dash", "-c", "while :; do :; done"],
        );
        assert_eq!(ended.status.code(), Some(123), "{host}: {}", ended.stderr);
    }
}

#[test]
fn a_host_that_lies_stops_the_vm() {
    for (host, cause) in [
        ("take-page", "refuses a private access to the shared page"),
        ("swap-page", "the host has replaced a private page"),
        ("hide-leaf", "the CPUID page lacks a leaf"),
        ("move-c-bit", "triple fault"),
        ("false-reply", "answered it wrongly"),
        ("keep-save-area", "a save area that was given up"),
        ("inject-vc", "a #VC does not fit its instruction"),
        ("inject-call", "cannot be genuine"),
        ("inject-unused", "cannot be genuine"),
        ("inject-short-frame", "cannot be genuine"),
        ("inject-masked", "cannot be genuine"),
    ] {
        let ended = under(host, &["--defence", "none"], &SUM);
        ended.assert_refused(125, cause);
        assert_eq!(ended.text(), "", "{host}");
    }
}

#[test]
fn an_injected_fault_never_reaches_the_program() {
    for host in ["inject-fault", "inject-late", "inject-int80"] {
        assert_eq!(
            under(host, &["--defence", "none"], &SUM).success(),
            "42\n",
            "{host}"
        );
    }
}

fn image(folder: &Folder, cpus: usize) -> [u8; 48] {
    let mut image = folder.native(&[
        PAGEBLIND,
        "image",
        "-o",
        "image",
        "--cpus",
        &cpus.to_string(),
    ]);
    hex::FromHex::from_hex(image.end().success().trim()).unwrap()
}

#[test]
fn the_images_measurement_is_the_igvm_crates() {
    let folder = Folder::new();
    let [one, two, again] = [1, 2, 2].map(|cpus| {
        let (printed, bytes) = (
            image(&folder, cpus),
            fs::read(folder.path("image")).unwrap(),
        );
        let file = IgvmFile::new_from_binary(&bytes, None).unwrap();
        let measured = generate_snp_measurement(file.initializations(), file.directives(), 1);
        assert_eq!(printed, measured.unwrap());
        (printed, bytes)
    });
    assert!(one.0 != two.0 && two == again);
    let mut blocked = folder.native(&[PAGEBLIND, "image", "-o", "/dev/null/image"]);
    blocked.end().assert_refused(125, "/dev/null/image");
}

/// A monitor, and a policy that expects the launch that `image` describes.
fn serve(folder: &Folder, host: &str) -> (Running, Address, Policy) {
    let mut serve = folder.native(&[PAGEBLIND, "serve", "--insecure-dev-attestation"]);
    serve.args([
        "--platform=kernel",
        "--accel=simulated-snp",
        "--simulated-host",
        host,
    ]);
    let mut running = serve.env("XDG_RUNTIME_DIR", folder.path("")).start();
    running.wait_for_output("\n");
    let line = String::from_utf8(running.stdout()).unwrap();
    let mut policy = monitor::policy();
    let cpus = available_parallelism()
        .unwrap()
        .get()
        .min(launcher::simulation::MOST_CPUS);
    policy.snp.measurements = vec![image(folder, cpus)];
    (
        running,
        line.split(' ').nth(2).unwrap().parse().unwrap(),
        policy,
    )
}

#[test]
fn the_monitors_reports_have_the_images_measurement_and_prove_nothing() {
    let folder = Folder::new();
    let (_running, address, policy) = serve(&folder, "honest");
    let (_, verdict) = Attested::obtain(&address, &policy).unwrap();
    assert_eq!(verdict.details["evidence"], "simulator");

    let mut strict = tenant::policy();
    strict.snp.measurements = policy.snp.measurements.clone();
    let mut other = policy;
    other.snp.measurements = vec![[0; 48]];
    for (policy, cause) in [
        (strict, "rejected: evidence"),
        (other, "rejected: measurement"),
    ] {
        let error = Attested::obtain(&address, &policy).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_replayed_message_is_the_last_that_the_kernel_takes() {
    let folder = Folder::new();
    let (_running, address, policy) = serve(&folder, "replay-message");
    Attested::obtain(&address, &policy).unwrap();
    for _ in 0..2 {
        let error = Attested::obtain(&address, &policy).unwrap_err().to_string();
        assert!(error.contains("replayed a message"), "{error}");
    }
}

#[test]
fn what_the_simulator_cannot_do_is_named() {
    under("honest", &["--memory", "2GiB"], &["true"]).assert_refused(125, "at most 1792MiB");
    let mut plain = Folder::new().native(&[
        PAGEBLIND,
        "run",
        "--platform=kernel",
        "--simulated-host=honest",
        "true",
    ]);
    plain
        .current_dir("/")
        .end()
        .assert_refused(125, "needs --accel simulated-snp");
}
