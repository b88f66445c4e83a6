//! Our kernel as an SEV-SNP guest, under the simulator's honest and hostile hosts.

use std::{
    fs::{self, File},
    io::Write,
    os::unix::process::ExitStatusExt,
    sync::atomic::Ordering::SeqCst,
    thread::{available_parallelism, sleep},
    time::Duration,
};

use igvm::{IgvmFile, measurement::generate_snp_measurement};
use pageblind::tenant::{self, Address, Attested, Policy};

use crate::support::{Ended, Folder, Launch, PAGEBLIND, Running, data, monitor, platform, vm};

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

const RESTRICTED: &str = "--restricted-injection";
const SECURE_TSC: &str = "--secure-tsc";

/// It has the program `hosted`.
fn folder() -> Folder {
    platform::use_simulator();
    let folder = Folder::new();
    folder.compile(
        "hosted.c",
        &["-static", "-nostdlib", "-fno-stack-protector"],
    );
    folder
}

fn scene(folder: &Folder, host: &str, options: &[&str], name: &str) -> Ended {
    let options = [&["--simulated-host", host, "--defence=none"], options].concat();
    folder.shielded(&options, &["./hosted", name]).end()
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
        ("alias-page", "whose frame belongs at another address"),
        ("hide-leaf", "the CPUID page lacks a leaf"),
        ("move-c-bit", "triple fault"),
        ("false-reply", "answered it wrongly"),
        ("keep-save-area", "a save area that was given up"),
        ("inject-vc", "a #VC does not fit its instruction"),
        ("inject-call", "cannot be genuine"),
        ("inject-unused", "cannot be genuine"),
        ("inject-short-frame", "cannot be genuine"),
        ("inject-masked", "cannot be genuine"),
        ("inject-hv-twice", "cannot be genuine"),
    ] {
        let ended = under(host, &["--defence", "none"], &SUM);
        ended.assert_refused(125, cause);
        assert_eq!(ended.text(), "", "{host}");
    }
}

#[test]
fn a_new_page_that_is_an_alias_stops_the_vm() {
    // Far more than the kernel has validated by then.
    let greedy = [
        "dd",
        "if=/dev/zero",
        "of=/dev/null",
        "bs=64M",
        "count=1",
        "conv=swab",
    ];
    under("alias-new-page", &["--defence", "none"], &greedy)
        .assert_refused(125, "the host has replaced a private page");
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

#[test]
fn only_the_program_itself_raises_sigtrap() {
    let folder = folder();
    for (host, name, vector) in [("inject-breakpoint", "b", 3), ("inject-debug", "d", 1)] {
        let ended = scene(&folder, host, &[], name);
        assert_eq!(ended.status.signal(), Some(libc::SIGILL), "{ended:?}");
        // So the host did get its cue.
        let refusal = format!("restricted injection refuses the vector {vector}");
        scene(&folder, host, &[RESTRICTED], name).assert_refused(125, &refusal);
    }
    for name in ["3", "int 3", "trap flag"] {
        let ended = scene(&folder, "honest", &[], name);
        assert_eq!(ended.status.signal(), Some(libc::SIGTRAP), "{ended:?}");
    }
}

#[test]
fn a_host_neither_reads_nor_writes_private_memory() {
    let folder = folder();
    for host in ["read-memory", "write-memory"] {
        assert_eq!(scene(&folder, host, &[], "secret").success(), "kept\n");
    }
}

#[test]
fn ring_3_finds_no_registers_in_the_sensors_page() {
    let ended = scene(&folder(), "honest", &[], "registers");
    assert_eq!(ended.success(), "none\n");
}

#[test]
fn frames_that_the_host_asks_for_change_state_and_come_back() {
    let folder = folder();
    folder.native(&["mkfifo", "stdin"]).end().success();
    let pipe = File::options()
        .read(true)
        .write(true)
        .open(folder.path("stdin"));
    let mut pipe = pipe.unwrap();
    let mut balloon = |host| {
        let options = ["--simulated-host", host, "--defence=none"];
        let (mut running, vm) = vm::start(&folder, "", &options, &["./hosted", "keep"]);
        vm.header().allowance.store(2 << 20, SeqCst);
        pipe.write_all(b"1").unwrap();
        // The kernel may want frames back at any time.
        while !running.has_ended() && !running.stdout().ends_with(b"full\n") {
            sleep(Duration::from_millis(5));
        }
        vm.header().allowance.store(0, SeqCst);
        pipe.write_all(b"2").unwrap();
        running.end()
    };
    for host in ["honest", "keep-frames"] {
        assert_eq!(balloon(host).success(), "half\nfull\nkept\n", "{host}");
    }
    balloon("withhold-frames").assert_refused(125, "a private access to the shared page");
}

#[test]
fn restricted_injection_leaves_the_host_only_its_inbox() {
    let options = ["--defence=none", "--on-alarm=report", RESTRICTED];
    for host in ["honest", "inject-hv-often"] {
        assert_eq!(under(host, &options, &SUM).success(), "42\n", "{host}");
    }
    for (host, cause) in [
        ("inject-fault", "restricted injection refuses the vector 0"),
        ("inject-vc", "restricted injection refuses the vector 29"),
        ("inject-hv-twice", "cannot be genuine"),
        ("inject-hv-int80", "cannot be genuine"),
    ] {
        under(host, &options, &SUM).assert_refused(125, cause);
    }
}

#[test]
fn only_without_secure_tsc_does_the_host_move_the_clock() {
    let folder = folder();
    let clock = |options| scene(&folder, "move-clock", options, "clock").success();
    assert_eq!(clock(&[]), "the machine's\nmoved\n");
    assert_eq!(clock(&[SECURE_TSC]), "the firmware's\nsteady\n");
}

/// No test has a real host. This one's QEMU emulates the same machine, and boots the kernel by PVH.
#[test]
fn a_real_host_is_given_the_image_and_a_machine_that_the_kernel_can_use() {
    platform::use_kernel();
    let folder = Folder::new();
    let script = r#"#!/bin/sh
        echo "$@" > line
        cp "$(sed -E 's/.*igvm-cfg,id=launch,file=([^ ]*).*/\1/' line)" given
        exec /usr/bin/${0##*/} -bios qboot.rom -kernel kernel $(sed -E 's/-accel kvm -cpu [^ ]*/-cpu max/
            s/-object (sev-snp-guest|igvm-cfg)[^ ]*//g; s/,(confidential-guest-support|igvm-cfg)=[a-z]*//g' line)"#;
    folder.write_executable("qemu-system-x86_64", script);
    folder.write("kernel", launcher::KERNEL);
    let options = ["--accel=snp", "--quiet", "--cores=1", SECURE_TSC];
    let mut run = folder.shielded(&options, &["busybox", "echo", "42"]);
    let ended = run.env("PATH", format!(".:{}", data::PATH)).end();
    assert_eq!(ended.success(), "42\n");
    assert!(ended.stderr.contains("--accel snp is untested"));

    image(&folder, 1, &[SECURE_TSC]);
    let [given, image, line] = ["given", "image", "line"].map(|name| fs::read(folder.path(name)));
    assert!(given.unwrap() == image.unwrap());
    let line = String::from_utf8(line.unwrap()).unwrap();
    assert!(line.contains("confidential-guest-support=snp,igvm-cfg=launch -accel kvm"));
    assert!(line.contains("-object sev-snp-guest,id=snp,cbitpos="));
    // QEMU refuses a firmware beside an IGVM file.
    assert!(!line.contains("-bios") && !line.contains("-kernel"));
}

fn image(folder: &Folder, cpus: usize, options: &[&str]) -> [u8; 48] {
    let mut image = folder.native(&[
        PAGEBLIND,
        "image",
        "-o",
        "image",
        "--cpus",
        &cpus.to_string(),
    ]);
    hex::FromHex::from_hex(image.args(options).end().success().trim()).unwrap()
}

#[test]
fn the_images_measurement_is_the_igvm_crates() {
    let folder = Folder::new();
    let launches: [(_, &[_]); _] = [
        (2, &[]),
        (2, &[]),
        (1, &[]),
        (2, &[RESTRICTED]),
        (2, &[SECURE_TSC]),
    ];
    let [first, again, others @ ..] = launches.map(|(cpus, options)| {
        let (printed, bytes) = (
            image(&folder, cpus, options),
            fs::read(folder.path("image")).unwrap(),
        );
        let file = IgvmFile::new_from_binary(&bytes, None).unwrap();
        let measured = generate_snp_measurement(file.initializations(), file.directives(), 1);
        assert_eq!(printed, measured.unwrap());
        (printed, bytes)
    });
    assert!(first == again && others.iter().all(|other| other.0 != first.0));
    let mut blocked = folder.native(&[PAGEBLIND, "image", "-o", "/dev/null/image"]);
    blocked.end().assert_refused(125, "/dev/null/image");
}

/// A monitor, and a policy that expects the launch that `image` describes.
fn serve(folder: &Folder, host: &str, options: &[&str]) -> (Running, Address, Policy) {
    let mut serve = folder.native(&[PAGEBLIND, "serve", "--insecure-dev-attestation"]);
    serve.args([
        "--platform=kernel",
        "--accel=simulated-snp",
        "--simulated-host",
        host,
    ]);
    let mut running = serve
        .args(options)
        .env("XDG_RUNTIME_DIR", folder.path(""))
        .start();
    running.wait_for_output("\n");
    let line = String::from_utf8(running.stdout()).unwrap();
    let mut policy = monitor::policy();
    let cpus = available_parallelism()
        .unwrap()
        .get()
        .min(launcher::simulation::MOST_CPUS);
    policy.snp.measurements = vec![image(folder, cpus, options)];
    (
        running,
        line.split(' ').nth(2).unwrap().parse().unwrap(),
        policy,
    )
}

#[test]
fn the_monitors_reports_have_the_images_measurement_and_prove_nothing() {
    let folder = Folder::new();
    let (_running, address, policy) = serve(&folder, "honest", &[RESTRICTED, SECURE_TSC]);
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
    let (_running, address, policy) = serve(&folder, "replay-message", &[]);
    Attested::obtain(&address, &policy).unwrap();
    for _ in 0..2 {
        let error = Attested::obtain(&address, &policy).unwrap_err().to_string();
        assert!(error.contains("replayed a message"), "{error}");
    }
}

#[test]
fn what_the_simulator_cannot_do_is_named() {
    under("honest", &["--memory", "2GiB"], &["true"]).assert_refused(125, "at most 1792MiB");
    let folder = Folder::new();
    for (option, cause) in [
        ("--simulated-host=honest", "needs --accel simulated-snp"),
        (RESTRICTED, "need --accel snp or simulated-snp"),
        (SECURE_TSC, "need --accel snp or simulated-snp"),
    ] {
        let mut plain = folder.native(&[PAGEBLIND, "run", "--platform=kernel", option, "true"]);
        plain.end().assert_refused(125, cause);
    }
}
