//! Quotes of Azure's virtual TPM: from the test authority, and from real machines.

use pageblind_attest::{Report, Unusable, Verdict, snp::Policy};
use serde_json::{Value, json};

use crate::{
    authority::{Chip, KEYS},
    paravisor::{NONCE, evidence},
    samples,
    support::*,
};

fn judge(evidence: &Value, policy: &Policy) -> Result<Verdict, Unusable> {
    Report::parse(evidence.to_string().as_bytes())?.verify(policy, &Default::default())
}

fn failed(evidence: &Value, policy: &Policy) -> Vec<&'static str> {
    names(&judge(evidence, policy).unwrap())
}

#[test]
fn the_tpm_must_answer_the_nonce_and_hold_the_registers() {
    let chip = Chip::milan();
    let (mut genuine, mut policy) = (evidence(&chip, &KEYS[0]), trusting(&chip));
    policy.certificates.remove(0);
    policy.report_data = None;
    assert_eq!(failed(&genuine, &policy), ["nonce"]);
    policy.tpm.nonce = Some(b"fres".into());
    assert_eq!(failed(&genuine, &policy), ["nonce"]);
    policy.tpm.nonce = Some(NONCE.into());
    assert!(admits(&judge(&genuine, &policy).unwrap(), "--pcr"));

    policy.tpm.pcrs = [(4, [4; 32]), (9, [9; 32])].into();
    assert_eq!(failed(&genuine, &policy), VERIFIED);
    assert_eq!(failed(&evidence(&chip, &KEYS[1]), &policy), ["tpm_quote"]);
    // The second value is not register 1's.
    for (index, value) in [(1, 4), (4, 5)] {
        let mut other = policy.clone();
        other.tpm.pcrs.insert(index, [value; 32]);
        assert_eq!(failed(&genuine, &other), ["pcr"]);
    }
    genuine["tpm_quote"]["pcrs"][1] = "05".repeat(32).into();
    policy.tpm.pcrs.insert(4, [5; 32]);
    assert_eq!(failed(&genuine, &policy), ["tpm_quote"]);

    // Leaving the quote out is no way around it.
    let without = Policy {
        tpm: policy.tpm,
        ..trusting(&chip)
    };
    assert_eq!(failures(&chip.report(&[]), &without), ["tpm_quote"]);
}

#[test]
fn damaged_evidence_names_its_fault() {
    let genuine = evidence(&Chip::milan(), &KEYS[0]);
    let cases = [
        (
            "/tpm_quote/pcrs",
            json!(["00"]),
            "quotes 3 registers, and 1 are given",
        ),
        ("/tpm_quote/pcrs/2", json!("00"), "PCR 9 has 1 bytes"),
        ("/tpm_quote/message", json!("ff54"), "not a quote"),
        (
            "/tpm_quote/signature",
            json!(null),
            "its signature is missing",
        ),
        ("/hcl_report", json!([72, 67]), "cut short"),
        ("/vcek", json!("AAAA"), "its vcek"),
        (
            "",
            json!({ "attestation_report": {} }),
            "the signed bytes are needed",
        ),
    ];
    for (place, value, cause) in cases {
        let mut damaged = genuine.clone();
        *damaged.pointer_mut(place).unwrap() = value;
        let message = judge(&damaged, &Policy::default()).unwrap_err().to_string();
        assert!(message.contains(cause), "{message:?} lacks {cause:?}");
    }
    let pasted = Report::parse(b"// saved\n{\"vcek\": \"-----BEGIN CERTIFICATE-----\"}");
    let message = pasted.unwrap_err().to_string();
    assert_eq!(message, "bad JSON: expected value at line 1 column 1");
}

#[test]
#[cfg_attr(not(real_reports), ignore = "needs real reports in PAGEBLIND_SNP_DATA")]
fn real_evidence_is_authentic_until_a_part_changes() {
    let policy = Policy {
        authentic_only: true,
        at: "2026-06-01T00:00:00Z".parse().ok(),
        ..Default::default()
    };
    let [older, newer] = ["genoa", "v1"].map(|name| {
        let saved =
            String::from_utf8(samples::beside(&format!("azure/snp-evidence-{name}.json"))).unwrap();
        let report = Report::parse(&utf16(&saved.replace('\n', "\r\n"))).unwrap();
        let verdict = report.verify(&policy, &Default::default()).unwrap();
        assert_eq!(names(&verdict), VERIFIED, "{name}");
        assert!(verdict.checks.iter().any(|check| check.name == "tpm_quote"));
        serde_json::from_str::<Value>(&saved).unwrap()
    });

    let mut exact = policy.clone();
    let seventh = hex::decode(newer["tpm_quote"]["pcrs"][7].as_str().unwrap()).unwrap();
    (exact.tpm.nonce, exact.tpm.pcrs) = (
        Some(b"challenge".into()),
        [(7, seventh.try_into().unwrap())].into(),
    );
    assert_eq!(failed(&newer, &exact), VERIFIED);
    (exact.tpm.nonce, exact.tpm.pcrs) = (Some(b"challengf".into()), [(7, [1; 32])].into());
    assert_eq!(failed(&newer, &exact), ["nonce", "pcr"]);

    let parts = [
        ("/quote/message", 0..161),
        ("/quote/signature", 0..8),
        ("/quote/pcrs/23", 0..8),
        ("/report", 200..208),
        ("/report", 1400..1408),
    ];
    for (part, bytes) in parts {
        for byte in bytes {
            let mut changed = older.clone();
            let number = &mut changed.pointer_mut(part).unwrap()[byte];
            *number = (number.as_u64().unwrap() ^ 1 << (byte % 8)).into();
            assert!(
                !judge(&changed, &policy).is_ok_and(|verdict| verdict.verified()),
                "{part} {byte}"
            );
        }
    }
}

#[test]
#[cfg_attr(not(real_reports), ignore = "needs real reports in PAGEBLIND_SNP_DATA")]
fn real_evidence_of_tdx_lacks_only_its_collateral() {
    let report = Report::parse(&samples::beside("azure/tdx-evidence-v1.json")).unwrap();
    let mut policy = Policy {
        authentic_only: true,
        ..Default::default()
    };
    policy.tpm.nonce = Some(b"challenge".into());
    let error = report.verify(&policy, &Default::default()).unwrap_err();
    assert!(
        error
            .to_string()
            .contains("needs Intel's collateral for FMSPC")
    );

    let others = samples::beside("tdx/tdx_quote_collateral.json");
    let tdx = pageblind_attest::tdx::Policy {
        collateral: pageblind_attest::tdx::Collateral::parse(&others).ok(),
        ..Default::default()
    };
    assert_eq!(names(&report.verify(&policy, &tdx).unwrap()), ["quote"]);
}
