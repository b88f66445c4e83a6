//! `pageblind verify` and `pageblind attest`.

// The library's own tests use the rest of these.
#[allow(dead_code)]
#[path = "../../../attest/tests/evidence/authority.rs"]
mod authority;
#[allow(dead_code)]
#[path = "../../../attest/tests/evidence/intel.rs"]
mod intel;
#[path = "../../../attest/tests/evidence/samples.rs"]
mod samples;

use std::fs;

use authority::{Chip, REPORT_DATA, mock_tsm};
use intel::{INTEL, mock_tdx};
use pageblind::tenant::{self, Attested, Client, Tenant};
use serde_json::Value;

use crate::support::{Ended, Folder, Launch, PAGEBLIND};

fn pageblind(folder: &Folder, line: &str) -> Ended {
    let mut command = folder.native(&[PAGEBLIND]);
    command.args(line.split_whitespace()).end()
}

#[track_caller]
fn assert_verdict(ended: &Ended, status: i32, summary: &str) {
    let text = ended.text();
    let outcome = (ended.status.code(), text.lines().next());
    assert_eq!(
        outcome,
        (Some(status), Some(summary)),
        "{text}{}",
        ended.stderr
    );
}

/// With a sample's `report`, `leaf` and `chain`.
fn folder_of(sample: &samples::Sample) -> Folder {
    let folder = Folder::new();
    let [report, chain] = ["report.bin", "chain.pem"].map(|name| sample.folder.join(name));
    for (name, path) in [
        ("report", report),
        ("leaf", sample.leaf()),
        ("chain", chain),
    ] {
        folder.write(name, fs::read(path).unwrap());
    }
    folder
}

#[test]
#[cfg_attr(not(real_reports), ignore = "needs real reports in PAGEBLIND_SNP_DATA")]
fn real_reports_verify() {
    for sample in samples::all() {
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let (folder, expected) = (folder_of(&sample), &sample.expected);
        let line = format!(
            "verify --report report --cert leaf --chain chain --at {} --measurement {} \
             --report-data {} --min-tcb snp={}",
            text(&expected["leaf"]["not_after"]),
            text(&expected["measurement"]),
            text(&expected["report_data"]),
            expected["reported_tcb"]["snp"],
        );
        let plain = pageblind(&folder, &line);
        assert!(plain.status.code() == Some(1) && plain.text().contains("Failed: firmware"));
        let line = format!(
            "{line} --max-vmpl 1 --insecure-allow-old-firmware --insecure-allow-memory-aliases \
             --product {} --host-data {}",
            text(&expected["product"]),
            text(&expected["host_data"]),
        );
        for shown in [
            "VMPL",
            "SMT",
            "ciphertext hiding",
            "page swapping",
            "Not checked",
        ] {
            assert!(plain.text().contains(shown), "{shown}");
        }
        let json = pageblind(&folder, &format!("{line} --insecure-allow-debug --json")).success();
        let json: Value = serde_json::from_str(&json).unwrap();
        assert_eq!(json["verdict"], "verified");
        assert_eq!(json["report"]["chip_id"], expected["chip_id"]);
    }
}

#[test]
#[cfg_attr(not(real_reports), ignore = "needs real reports in PAGEBLIND_SNP_DATA")]
fn a_strangers_report_is_authentic_and_no_more() {
    for sample in samples::all() {
        let folder = folder_of(&sample);
        let at = sample.expected["leaf"]["not_after"].as_str().unwrap();
        let line = format!("verify --report report --cert leaf --chain chain --at {at}");
        let plain = pageblind(&folder, &line);
        assert_eq!(plain.status.code(), Some(1));
        assert!(
            plain
                .text()
                .starts_with("rejected: measurement, report_data")
        );
        let authentic = pageblind(&folder, &format!("{line} --authentic-only")).success();
        assert!(authentic.starts_with("verified, but only as signed by a real chip"));
    }
}

#[test]
#[cfg_attr(not(real_reports), ignore = "needs real reports in PAGEBLIND_SNP_DATA")]
fn each_option_reaches_its_check() {
    let sample = samples::named("milan-v3-vlek");
    let folder = folder_of(&sample);
    folder.write("crl", Chip::milan().root.revoke(&[]));
    let line = format!(
        "verify --report report --cert chain --chain leaf --at 2026-01-01 --crl crl --measurement {} \
         --report-data 01 --min-tcb milan:microcode=218 --require-no-smt --product genoa,turin \
         --host-data {} --id-key {key} --author-key {key}",
        "00".repeat(48),
        "11".repeat(32),
        key = "22".repeat(48),
    );
    let summary = "rejected: validity, crl, measurement, report_data, host_data, id_key, \
                   author_key, vmpl, allowed_product, firmware, min_tcb, smt";
    assert_verdict(&pageblind(&folder, &line), 1, summary);
}

#[test]
#[cfg_attr(not(real_reports), ignore = "needs real reports in PAGEBLIND_SNP_DATA")]
fn each_option_for_tdx_and_azure_reaches_its_check() {
    let folder = Folder::new();
    folder.write("quote", samples::beside("tdx/tdx_quote"));
    folder.write(
        "collateral",
        samples::beside("tdx/tdx_quote_collateral.json"),
    );
    folder.write("azure", samples::beside("azure/snp-evidence-v1.json"));
    let (long, short) = ("22".repeat(48), "22".repeat(32));
    let tdx = "verify --report quote --collateral collateral --at 2025-07-01";
    let azure = "verify --report azure --at 2026-06-01 --authentic-only";
    let cases = [
        (
            format!("{tdx} --rtmr 1={long} --config-id {long}"),
            "measurement, report_data, rtmr, config_id",
        ),
        (
            format!("{tdx} --authentic-only --product milan --nonce 01"),
            "evidence, tpm_quote",
        ),
        (
            format!("{azure} --nonce 01 --pcr 7={short} --rtmr 0={long}"),
            "nonce, pcr, evidence",
        ),
    ];
    for (line, failures) in cases {
        assert_verdict(
            &pageblind(&folder, &line),
            1,
            &format!("rejected: {failures}"),
        );
    }
    pageblind(&folder, &format!("{tdx} --authentic-only")).success();
    pageblind(
        &folder,
        &format!("{azure} --nonce {}", hex::encode("challenge")),
    )
    .success();
    for (line, cause) in [
        (
            "verify --report quote".into(),
            "collateral for FMSPC b0c06f000000",
        ),
        (format!("{tdx} --rtmr 4={long}"), "N from 0 to 3"),
        (
            format!("{azure} --pcr 7={short} --pcr 7={}", "00".repeat(32)),
            "--pcr 7 has two values",
        ),
    ] {
        let ended = pageblind(&folder, &line);
        assert!(
            ended.status.code() == Some(2) && ended.stderr.contains(cause),
            "{}",
            ended.stderr
        );
    }
}

#[test]
fn a_self_made_root_is_rejected_wherever_it_is_put() {
    let (folder, chip) = (Folder::new(), Chip::milan());
    folder
        .write("report", chip.report(&[]))
        .write("leaf", &chip.leaf.pem);
    folder.write(
        "chain",
        [&chip.intermediate.pem[..], &chip.root.pem].concat(),
    );
    for options in [
        "--cert leaf --chain chain",
        "--cert chain --cert leaf",
        "--cert leaf --chain chain --insecure-dev-attestation --insecure-allow-debug",
    ] {
        let ended = pageblind(
            &folder,
            &format!("verify --report report --authentic-only {options}"),
        );
        assert_verdict(&ended, 1, "rejected: root, intermediate");
    }
}

#[test]
fn unusable_input_gives_status_2_and_its_cause() {
    let folder = Folder::new();
    folder.write("stdin", Chip::milan().report(&[]));
    let cases = [
        (
            "verify --report -",
            "https://kdsintf.amd.com/vcek/v1/Milan/5a5a",
        ),
        ("verify --report absent", "absent: No such file"),
        ("verify --report /dev/zero", "larger than the limit"),
        (
            "verify --report - --cert stdin",
            "stdin: neither PEM nor DER",
        ),
        (
            "verify --report - --at 2025-01-01T12:00:00",
            "a time with its zone",
        ),
        (
            "verify --report - --measurement abcd",
            "2 bytes, expected 48",
        ),
        (
            &format!("verify --report - --measurement {}", "00".repeat(32)),
            "only a bundle",
        ),
        (
            "verify --report - --channel-key 0000000000000000000000000000000000000000000000000000000000000000",
            "cannot be used with",
        ),
        ("verify stdin", "other tools' evidence needs --report"),
        ("verify --json", "required"),
        ("attest --nonce xy -o bundle --tsm absent", "not hex"),
        (
            "attest --nonce 00 -o bundle --tsm absent",
            "--insecure-dev-attestation",
        ),
        (
            "attest --nonce 00 -o bundle --insecure-dev-attestation",
            "pageblind.toml: No such file",
        ),
    ];
    for (line, cause) in cases {
        pageblind(&folder, line).assert_refused(2, cause);
    }
    assert!(!folder.path("bundle").exists());
    let json = pageblind(&folder, "verify --report absent --json").stdout;
    assert_eq!(
        serde_json::from_slice::<Value>(&json).unwrap()["verdict"],
        "unusable"
    );
}

/// With a manifest, and its measurement.
fn measured_folder() -> (Folder, String) {
    let folder = Folder::new();
    pageblind(&folder, "init -o pageblind.toml -- true").success();
    let measurement = pageblind(&folder, "measure pageblind.toml").success();
    (folder, measurement)
}

#[test]
fn a_development_bundle_binds_the_manifest_and_passes_only_when_asked() {
    let (folder, measurement) = measured_folder();
    let claims = format!("--nonce c0ffee --channel-key {}", "11".repeat(32));
    pageblind(
        &folder,
        &format!("attest {claims} -o bundle --insecure-dev-attestation"),
    )
    .success();
    assert_verdict(
        &pageblind(&folder, "verify bundle"),
        1,
        "rejected: evidence, nonce, pageblind_measurement",
    );

    let verify = |options: &str| {
        pageblind(
            &folder,
            &format!("verify bundle --insecure-dev-attestation {options}"),
        )
    };
    let summary = "verified, but only by a development key, which proves nothing";
    assert_verdict(
        &verify(&format!("{claims} --measurement {measurement}")),
        0,
        summary,
    );
    assert_verdict(&verify(""), 1, "rejected: nonce, pageblind_measurement");
    let other = "22".repeat(32);
    let others = format!("--nonce 00 --measurement {other} --channel-key {other}");
    assert_verdict(
        &verify(&others),
        1,
        "rejected: nonce, pageblind_measurement, channel_key",
    );
}

#[test]
fn a_mock_of_the_hardware_passes_every_check_but_amds() {
    let ((folder, measurement), chip) = (measured_folder(), Chip::milan());
    mock_tsm(&folder.path("tsm"), &chip.table(), move |data| {
        chip.report(&[(REPORT_DATA, data)])
    });
    pageblind(&folder, "attest --nonce c0ffee -o bundle --tsm tsm").success();
    let launch = "ab".repeat(48);
    let line =
        format!("verify bundle --nonce c0ffee --measurement {measurement} --measurement {launch}");
    assert_verdict(
        &pageblind(&folder, &line),
        1,
        "rejected: root, intermediate",
    );
}

#[test]
fn a_monitor_in_a_mock_of_tdx_is_attested_by_its_quote() {
    let (folder, collateral) = (Folder::new(), INTEL.collateral(5, 1).to_string());
    let ask_again = || {
        _ = fs::remove_dir_all(folder.path("tsm"));
        mock_tdx(&folder.path("tsm"));
    };
    ask_again();
    let serve = [PAGEBLIND, "serve", "--tsm=tsm", "--listen=socket"];
    let mut monitor = folder.native(&serve).start();
    monitor.wait_for_output("\n");
    let address = tenant::Address::Unix(folder.path("socket"));

    let mut policy = tenant::policy();
    policy.snp.measurements = vec![[0xab; 48]];
    policy.tdx.collateral = attest::tdx::Collateral::parse(collateral.as_bytes()).ok();
    policy.tdx.insecure_test_root = Some(INTEL.root());
    let (attested, verdict) = Attested::obtain(&address, &policy).unwrap();
    assert_eq!(serde_json::json!(verdict)["evidence"], "tdx", "{verdict}");
    Client::connect(&address, &Tenant::generate().unwrap(), &attested).unwrap();

    let rejection = |policy: &tenant::Policy| match Attested::obtain(&address, policy) {
        Err(tenant::Error::Rejected(verdict)) => verdict.summary(),
        other => panic!("{other:?}"),
    };
    // Another guest, and then one that is not named at all.
    for guests in [vec![[0xac; 48]], Vec::new()] {
        ask_again();
        (policy.snp.authentic_only, policy.snp.measurements) = (guests.is_empty(), guests);
        assert_eq!(rejection(&policy), "rejected: measurement");
    }

    // The command line knows only Intel's root.
    ask_again();
    folder.write("collateral", collateral);
    pageblind(&folder, "tenant new alice").success();
    let attest = "tenant attest -t alice --monitor socket --collateral collateral --measurement";
    let ended = pageblind(&folder, &format!("{attest} {}", "ab".repeat(48)));
    assert!(
        ended.status.code() == Some(1) && ended.text().starts_with("rejected"),
        "{ended:?}"
    );
}
