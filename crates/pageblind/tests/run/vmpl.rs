//! `pageblind simulate --monitor`: Debian's Linux below our kernel, as a user.

use std::{collections::BTreeSet, fs, path::Path};

use attest::bundle::{Bundle, Claims, Evidence};
use igvm::{IgvmDirectiveHeader, IgvmFile, measurement::generate_snp_measurement};
use pageblind::tenant::Attested;

use crate::support::{
    Folder, Launch, PAGEBLIND,
    below::{LINUX, OPEN, UNSEALED, below_monitor, measurement},
    data, fixture_path,
    monitor::{self, Monitor},
};

const NONCE: &str = "5f0c9e1ab7d24386";

/// Writes the file `image`, and gives its measurement.
fn image(folder: &Folder, kernel: &str, options: &[&str]) -> String {
    let words = [
        PAGEBLIND,
        "image",
        "--monitor",
        "-o",
        "image",
        "--kernel",
        kernel,
    ];
    let printed = folder.native(&words).args(options).end().success();
    printed.trim().into()
}

#[test]
#[cfg_attr(not(linux_modules), ignore = "needs `scripts/build-modules`")]
fn the_image_boots_linux_at_vmpl1_on_two_cpus_and_its_report_says_so() {
    let folder = Folder::new();
    let pageblind = |line: &str| folder.native(&[PAGEBLIND]).args(line.split(' ')).end();
    pageblind("init --defence none -- true").success();
    let launch = image(&folder, &format!("{LINUX}/vmlinuz"), &[]);
    // Linux also claims to be a monitor of the `kernel` platform.
    let claims = Claims {
        nonce: hex::decode(NONCE).unwrap(),
        measurement: trust::measurement::of_runtime(launcher::KERNEL),
        channel_key: Some([1; 32]),
    };
    folder.write("claims", claims.report_data());
    let script = format!(
        "pageblind attest --nonce {NONCE} -o -; echo @@
         own=/sys/kernel/config/tsm/report/own; mkdir $own; echo 1 > $own/privlevel; cat claims > $own/inblob
         for part in outblob auxblob; do od -An -v -tx1 $own/$part | tr -d ' \n'; echo @@; done
         cd /sys/devices/system/cpu
         for state in 0 1; do echo $state > cpu1/online; cat online; done; taskset -c 1 dmesg"
    );
    let words = [
        PAGEBLIND, "simulate", "--image", "image", "sh", "-c", &script,
    ];
    let ended = folder.native(&words).end();
    let text = ended.success();
    let [bundle, report, certificates, log] = Vec::from_iter(text.split("@@\n"))[..] else {
        panic!("{text}")
    };
    assert!(log.starts_with("0\n0-1\n"), "{log}");
    for sign in [
        "SEV: SNP running at VMPL1",
        "smp: Brought up 1 node, 2 CPUs",
        "PGBLND",
        "tsc: Detected",
    ] {
        assert!(log.contains(sign), "no {sign:?} in {log}");
    }
    assert_eq!(measurement(&ended.stderr), launch);

    let verify = |bundle: &str, measurement: &str, options: &str| {
        folder.write("bundle", bundle);
        let ended = pageblind(&format!(
            "verify bundle --nonce {NONCE} --measurement {launch} --measurement {measurement} --insecure-dev-attestation{options}"
        ));
        (
            ended.status.code().unwrap(),
            ended.text().lines().next().unwrap().to_owned(),
        )
    };
    let (program, refused) = (pageblind("measure").success(), (1, "rejected: vmpl".into()));
    assert_eq!(verify(bundle, &program[..64], ""), refused);
    let (status, summary) = verify(bundle, &program[..64], " --max-vmpl 1");
    assert!(
        status == 0 && summary.contains("from below VMPL0"),
        "{summary}"
    );

    let [report, certificates] = [report, certificates].map(|text| hex::decode(text).unwrap());
    let (runtime, evidence) = (
        hex::encode(claims.measurement),
        Evidence::Snp {
            report,
            certificates,
        },
    );
    let forged = Bundle { claims, evidence }.to_json();
    assert_eq!(verify(&forged, &runtime, " --max-vmpl 1"), refused);
}

#[test]
fn the_library_attests_no_monitor_below_vmpl0() {
    let monitor = Monitor::start("process", &[]);
    let mut policy = monitor::policy();
    policy.snp.max_vmpl = Some(1);
    let error = Attested::obtain(&monitor.address, &policy).unwrap_err();
    assert!(error.to_string().contains("only from VMPL0"), "{error}");
}

#[test]
#[cfg_attr(not(debian_kernel), ignore = "needs `scripts/unpack-kernels 6.12`")]
fn the_measurement_covers_all_that_linux_starts_from() {
    let folder = Folder::new();
    let mut kernel = fs::read(format!("{LINUX}/vmlinuz")).unwrap();
    folder
        .write("kernel", &kernel)
        .write("files", "a")
        .write("other-files", "b");
    for (name, offset) in [("other-setup", 0x1000), ("other-code", 0x40_0000)] {
        kernel[offset] ^= 1;
        folder.write(name, &kernel);
        kernel[offset] ^= 1;
    }
    for (name, curve) in [("own", "P-384"), ("short", "P-256")] {
        let line = format!(
            "openssl req -x509 -nodes -subj /CN=own -out {name}.crt -newkey ec -pkeyopt ec_paramgen_curve:{curve}"
        );
        folder
            .native(&Vec::from_iter(line.split(' ')))
            .end()
            .success();
    }
    let owner = format!("--log-owner={}", "01".repeat(32));
    let launches = [
        ("other-setup", "files", "--cpus=2"),
        ("other-code", "files", "--cpus=2"),
        ("kernel", "other-files", "--cpus=2"),
        ("kernel", "files", "--command-line=quiet"),
        ("kernel", "files", "--command-line=quiet nokaslr"),
        ("kernel", "files", "--cpus=3"),
        ("kernel", "files", &owner),
        ("kernel", "files", OPEN),
        ("kernel", "files", UNSEALED),
        ("kernel", "files", "--module-key=own.crt"),
        ("kernel", "files", "--cpus=2"),
    ];
    let pack = |(kernel, files, option)| image(&folder, kernel, &["--initramfs", files, option]);
    let measurements = launches.map(pack);
    assert_eq!(BTreeSet::from_iter(&measurements).len(), launches.len());

    let bytes = fs::read(folder.path("image")).unwrap();
    let file = IgvmFile::new_from_binary(&bytes, None).unwrap();
    let measured = generate_snp_measurement(file.initializations(), file.directives(), 1);
    assert_eq!(
        hex::encode(measured.unwrap()),
        measurements[launches.len() - 1]
    );
    // Only the time stamp's rate is left to the host.
    let unmeasured = file.directives().iter().filter(
        |page| matches!(page, IgvmDirectiveHeader::PageData { flags, .. } if flags.unmeasured()),
    );
    assert_eq!(unmeasured.count(), 1);
    pack(launches[launches.len() - 1]);
    assert!(fs::read(folder.path("image")).unwrap() == bytes);

    let pageblind = |line: &str| folder.native(&[PAGEBLIND]).args(line.split(' ')).end();
    let long = format!("--command-line={}", "a".repeat(2048));
    pageblind(&format!(
        "image -o long --monitor --kernel kernel --initramfs files {long}"
    ))
    .assert_refused(125, "bytes that Linux takes");
    pageblind("image -o alone").success();
    folder.write("cut", &bytes[..bytes.len() / 2]);
    for file in ["alone", "cut", "kernel"] {
        pageblind(&format!("simulate --image {file} true")).assert_refused(125, "not a file of");
    }
    // None may be dropped in silence.
    for (line, cause) in [
        ("image -o unused --kernel kernel", "--monitor"),
        ("image -o unused --monitor --secure-tsc", "cannot be used"),
        (
            "simulate --image image --command-line quiet true",
            "cannot be used",
        ),
        ("simulate --image image --cpus 1 true", "cannot be used"),
        ("simulate --initramfs files true", "cannot be used"),
        ("simulate --monitor", "PROGRAM"),
        (
            "image -o unused --monitor --kernel kernel --module-key short.crt",
            "neither P-384 nor RSA",
        ),
        (
            "image -o unused --monitor --kernel kernel --module-key files",
            "files",
        ),
    ] {
        pageblind(line).assert_refused(125, cause);
    }
}

#[test]
#[ignore = "slow"]
fn linux_boots_an_initramfs_of_ones_own_and_powers_off() {
    let folder = Folder::new();
    let init = "#!/busybox sh\n/busybox echo greeting is $greeting; /busybox poweroff -f";
    folder.write_executable("init", init);
    let pack = "cp /bin/busybox . && ls busybox init | busybox cpio -o -H newc > files";
    folder.native(&["sh", "-c", pack]).end().success();
    let command_line = format!("{} greeting=hello", launcher::simulation::COMMAND_LINE);
    let (kernel, options) = (
        format!("{LINUX}/vmlinuz"),
        ["--initramfs=files", "--command-line", &command_line],
    );
    let mut simulate = folder.native(&[PAGEBLIND, "simulate", "--monitor", "--kernel", &kernel]);
    let ended = simulate.args(options).end();
    assert!(ended.success().contains("greeting is hello"), "{ended:?}");
    assert_eq!(
        measurement(&ended.stderr),
        image(&folder, &kernel, &options)
    );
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
    let options = ["--log-owner", owner.trim()];
    let ended = below_monitor(&folder, &options, &script).end();
    let launch = image(&folder, &format!("{LINUX}/vmlinuz"), &options);
    assert_eq!(measurement(&ended.stderr), launch);
    let expected = [
        "42",
        "forked",
        "status 3",
        &launch,
        "rejected: vmpl",
        "counts only from VMPL0",
        "code integrity on",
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
