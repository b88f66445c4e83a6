//! Bundles, from a mock of configfs-tsm and from a development key.

use std::fs;

use pageblind_attest::{
    bundle::{Attester, Bundle, Claims, Evidence, Policy},
    snp,
};

use crate::{authority::*, support::*};

fn claims() -> Claims {
    Claims {
        nonce: vec![1; 16],
        measurement: [2; 32],
        channel_key: Some([3; 32]),
    }
}

fn expecting(snp: snp::Policy) -> Policy {
    Policy {
        snp: snp::Policy {
            report_data: None,
            ..snp
        },
        measurements: vec![[2; 32]],
        nonce: Some(vec![1; 16]),
        channel_key: Some([3; 32]),
        ..Default::default()
    }
}

fn bundle(attester: &Attester) -> Bundle {
    let bundle = Bundle {
        evidence: attester.evidence(&claims()).unwrap(),
        claims: claims(),
    };
    Bundle::parse(bundle.to_json().as_bytes()).unwrap()
}

fn failed(bundle: &Bundle, policy: &Policy) -> Vec<&'static str> {
    names(&bundle.verify(policy).unwrap())
}

/// Other claims fail `binding` if the bundle states them, and their own check if the verifier
/// expects them.
fn assert_claims_are_bound(bundle: &Bundle, policy: &Policy, binding: &str) {
    let others = [
        (
            "nonce",
            Claims {
                nonce: vec![9; 16],
                ..claims()
            },
        ),
        (
            "pageblind_measurement",
            Claims {
                measurement: [9; 32],
                ..claims()
            },
        ),
        (
            "channel_key",
            Claims {
                channel_key: Some([9; 32]),
                ..claims()
            },
        ),
    ];
    for (check, claims) in others {
        let policy = Policy {
            nonce: Some(claims.nonce.clone()),
            measurements: vec![claims.measurement],
            channel_key: claims.channel_key,
            ..policy.clone()
        };
        assert_eq!(failed(bundle, &policy), [check]);
        assert_eq!(
            failed(
                &Bundle {
                    claims,
                    ..bundle.clone()
                },
                &policy
            ),
            [binding]
        );
    }
}

#[test]
fn hardware_evidence_binds_the_claims_and_brings_its_certificates() {
    let (chip, entry) = (Chip::milan(), tempfile::tempdir().unwrap());
    let policy = expecting(snp::Policy {
        certificates: Vec::new(),
        ..trusting(&chip)
    });
    let mock = mock_tsm(entry.path(), &chip.table(), move |data| {
        chip.report(&[(REPORT_DATA, data)])
    });
    let bundle = bundle(&Attester::hardware_at(entry.path()).unwrap());
    mock.join().unwrap();
    assert_eq!(fs::read(entry.path().join("privlevel")).unwrap(), b"2\n");

    let verdict = bundle.verify(&policy).unwrap();
    assert_eq!(
        verdict.summary(),
        "verified, but the guest and pageblind are not verified"
    );
    assert_claims_are_bound(&bundle, &policy, "report_data");
    assert_eq!(
        failed(&bundle, &expecting(Default::default())),
        ["root", "intermediate", "measurement"]
    );
    let mut strangers = Policy {
        snp: policy.snp.clone(),
        ..Default::default()
    };
    strangers.snp.measurements.clear();
    let missing = ["measurement", "nonce", "pageblind_measurement"];
    assert_eq!(failed(&bundle, &strangers), missing);
    strangers.snp.authentic_only = true;
    assert_eq!(failed(&bundle, &strangers), VERIFIED);
}

#[test]
fn the_verifiers_certificates_replace_the_hosts() {
    let chip = Chip::milan();
    let stale = Chip::new("Genoa", &[1; 64]).table();
    let with = |certificates: &[u8]| Bundle {
        claims: claims(),
        evidence: Evidence::Snp {
            report: chip.report(&[(REPORT_DATA, &claims().report_data())]),
            certificates: certificates.into(),
        },
    };
    for table in [&stale[..], b"junk", b""] {
        assert_eq!(failed(&with(table), &expecting(trusting(&chip))), VERIFIED);
    }
    let advice = |table| {
        with(table)
            .verify(&Policy::default())
            .unwrap_err()
            .to_string()
    };
    assert!(advice(b"junk").contains("give the VCEK or VLEK with --cert"));
    assert!(advice(&[0; 4096]).contains("https://kdsintf.amd.com/vcek/v1/Milan/5a5a"));
}

#[test]
fn a_development_key_is_refused_unless_asked_for() {
    let bundle = bundle(&Attester::development().unwrap());
    let mut policy = expecting(Default::default());
    assert_eq!(failed(&bundle, &policy), ["evidence"]);

    policy.insecure_dev_attestation = true;
    let summary = bundle.verify(&policy).unwrap().summary();
    assert_eq!(
        summary,
        "verified, but only by a development key, which proves nothing"
    );
    assert_claims_are_bound(&bundle, &policy, "signature");

    policy.snp.authentic_only = true;
    assert_eq!(failed(&bundle, &policy), ["evidence"]);
    policy.snp.authentic_only = false;
    policy.snp.measurements.push([0; 48]);
    assert_eq!(failed(&bundle, &policy), ["evidence"]);
}

#[test]
fn without_sev_snp_there_is_no_hardware_evidence() {
    let folder = tempfile::tempdir().unwrap();
    let cause = |path| Attester::hardware_at(path).err().unwrap().to_string();
    let absent = folder.path().join("absent");
    assert!(cause(&absent).contains("--insecure-dev-attestation"));
    assert!(cause(folder.path()).contains("/provider"));
    assert_eq!(
        fs::read_dir(&folder).unwrap().count(),
        0,
        "its entry is left behind"
    );

    fs::write(folder.path().join("inblob"), "").unwrap();
    fs::write(folder.path().join("provider"), "arm_cca_guest\n").unwrap();
    assert!(cause(folder.path()).contains("\"arm_cca_guest\", which is neither SEV-SNP nor TDX"));
}

#[test]
fn a_report_for_another_user_of_the_entry_is_not_passed_on() {
    let entry = tempfile::tempdir().unwrap();
    mock_tsm(entry.path(), b"", |_| Chip::milan().report(&[]));
    let error = Attester::hardware_at(entry.path())
        .unwrap()
        .evidence(&claims())
        .unwrap_err();
    assert!(
        error
            .to_string()
            .contains("another program is using this entry")
    );
}

#[test]
fn a_damaged_bundle_names_its_fault() {
    let bundle = bundle(&Attester::development().unwrap());
    let json = bundle.to_json();
    let windows = format!("\u{feff}{}", json.replace('\n', "\r\n"));
    assert_eq!(Bundle::parse(windows.as_bytes()), Ok(bundle));
    let cases = [
        (
            json.replace("\"version\": 1", "\"version\": 2"),
            "a bundle of version 2",
        ),
        (json.replace("nonce", "nonse"), "unknown field `nonse`"),
        (json.replace("\"0202", "\"02"), "length at line 4"),
        (json[..100].into(), "EOF"),
        ("0300".into(), "--report"),
    ];
    for (text, cause) in cases {
        let message = Bundle::parse(text.as_bytes()).unwrap_err().to_string();
        assert!(message.contains(cause), "{message:?} lacks {cause:?}");
    }
}

#[test]
fn a_bundle_of_the_first_release_verifies() {
    let stored = include_bytes!("../../../pageblind/tests/fixtures/released/snp-bundle.json");
    let bundle = Bundle::parse(stored).unwrap();
    let Evidence::Snp { certificates, .. } = &bundle.evidence else {
        panic!("{bundle:?}");
    };
    let root = snp::Certificate::parse_all(certificates).unwrap().remove(2);
    let policy = Policy {
        snp: snp::Policy {
            roots: snp::Roots::insecure_test_root(root),
            at: "2027-01-15T00:00:00Z".parse().ok(),
            measurements: vec![[0xab; 48]],
            // The floor will rise past it.
            insecure_allow_old_firmware: true,
            ..Default::default()
        },
        measurements: vec![bundle.claims.measurement],
        nonce: Some(vec![0xc0, 0xff, 0xee]),
        ..Default::default()
    };
    assert_eq!(failed(&bundle, &policy), VERIFIED);
}
