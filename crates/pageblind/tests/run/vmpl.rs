//! `pageblind simulate --monitor`: Debian's Linux below our kernel, as a user and as an intruder.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    io::{self, Write},
    path::Path,
    process::Command,
    sync::OnceLock,
};

use attest::bundle::{Bundle, Claims, Evidence};
use igvm::{IgvmDirectiveHeader, IgvmFile, measurement::generate_snp_measurement};
use pageblind::tenant::Attested;

use crate::support::{
    Ended, Folder, Launch, PAGEBLIND, data, fixture_path,
    monitor::{self, Monitor},
};

pub const LINUX: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/kernels/6.12");
const OPEN: &str = "--insecure-open-monitor";
pub const UNSEALED: &str = "--insecure-no-code-integrity";
const NONCE: &str = "5f0c9e1ab7d24386";
/// What `keeper` keeps.
const SECRET: u64 = 0xc2bb_b4ad_a69f_9891;

pub fn below_monitor(folder: &Folder, options: &[&str], script: &str) -> Command {
    let kernel = format!("{LINUX}/vmlinuz");
    let mut simulate = folder.native(&[PAGEBLIND, "simulate", "--monitor", "--kernel", &kernel]);
    simulate.args(options).args(["--", "sh", "-c", script]);
    simulate
}

fn measurement(stderr: &str) -> &str {
    let notice = stderr.lines().next().unwrap();
    notice.rsplit(' ').next().unwrap()
}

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
