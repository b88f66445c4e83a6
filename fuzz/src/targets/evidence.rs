//! Reports, certificates and bundles. Whatever parses is verified too, and no forgery may pass.

// The library's own tests use the rest of it.
#[allow(dead_code)]
#[path = "../../../crates/attest/tests/evidence/authority.rs"]
mod authority;
#[allow(dead_code)]
#[path = "../../../crates/attest/tests/evidence/intel.rs"]
mod intel;
#[path = "../../../crates/attest/tests/evidence/paravisor.rs"]
mod paravisor;

use std::sync::LazyLock;

use attest::{
    Unusable, Verdict,
    bundle::{self, Bundle, Claims, Evidence},
    snp::{self, Certificate, Crl, Policy, Report, Roots},
    tdx::{self, Collateral},
};
use authority::{Chip, KEYS, REPORT_DATA, SIGNATURE};
use intel::INTEL;
use trust::evidence::DevelopmentKey;

struct Genuine {
    chip: Chip,
    claims: Claims,
    report: Report,
    /// Trusts the chip's root, and has its leaf first.
    policy: Policy,
}

static GENUINE: LazyLock<Genuine> = LazyLock::new(|| {
    let chip = Chip::milan();
    let claims = Claims {
        nonce: vec![1; 8],
        measurement: [2; 32],
        channel_key: Some([3; 32]),
    };
    let certificates = Certificate::parse_all(&chip.table()).unwrap();
    Genuine {
        report: Report::parse(&chip.report(&[(REPORT_DATA, &claims.report_data())])).unwrap(),
        policy: Policy {
            roots: Roots::insecure_test_root(certificates[2].clone()),
            certificates,
            // No other check may hide a forgery that passes.
            authentic_only: true,
            min_tcb: "fmc=1,snp=1".parse().unwrap(),
            require_no_smt: true,
            ..Default::default()
        },
        chip,
        claims,
    }
});

/// Whether it is verified, once it has been printed both ways.
fn passes(verdict: Result<Verdict, Unusable>) -> bool {
    verdict.is_ok_and(|verdict| {
        serde_json::to_string(&verdict).unwrap();
        assert!(!verdict.to_string().contains('\x1b'));
        verdict.verified()
    })
}

pub fn snp_report(input: &[u8]) -> bool {
    let Ok(report) = Report::parse(input) else {
        return false;
    };
    let amds = Policy {
        authentic_only: true,
        ..Policy::default()
    };
    assert!(!passes(snp::verify(&report, &amds)));
    let policy = Policy {
        report_data: Some(GENUINE.claims.report_data()),
        ..GENUINE.policy.clone()
    };
    if passes(snp::verify(&report, &policy)) {
        assert_eq!(
            report.as_bytes()[..SIGNATURE],
            GENUINE.report.as_bytes()[..SIGNATURE]
        );
    }
    true
}

pub fn reports() -> Vec<Vec<u8>> {
    let report = GENUINE.report.as_bytes();
    let hex = hex::encode(report);
    let utf16 = format!("\u{feff}{hex}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    vec![
        report.into(),
        hex.into(),
        authority::openssl("base64 -in report", &[("report", report)]),
        utf16,
    ]
}

/// The input is what follows the report in the wrapper.
pub fn azure_wrapper(input: &[u8]) -> bool {
    snp_report(&[b"HCLA", &[0; 28][..], GENUINE.report.as_bytes(), input].concat())
}

pub fn wrapped_reports() -> Vec<Vec<u8>> {
    let claims = format!(
        r#"{{"keys":[{{"e":"AQAB"}}],"user-data":"{}"}}"#,
        "0A".repeat(64)
    );
    let header = [0, 1, 2, 1, claims.len() as u32].map(u32::to_le_bytes);
    vec![[header.as_flattened(), claims.as_bytes()].concat()]
}

pub fn certificates(input: &[u8]) -> bool {
    let Ok(mut certificates) = Certificate::parse_all(input) else {
        return false;
    };
    let Genuine { policy, report, .. } = &*GENUINE;
    certificates.push(policy.certificates[1].clone());
    let leaf = policy.certificates[0].fingerprint();
    let has_leaf = certificates.iter().any(|other| other.fingerprint() == leaf);
    assert!(
        !passes(snp::verify(
            report,
            &Policy {
                certificates,
                ..policy.clone()
            }
        )) || has_leaf
    );
    true
}

pub fn chains() -> Vec<Vec<u8>> {
    let chip = &GENUINE.chip;
    let pem = [&chip.root.pem[..], &chip.leaf.pem].concat();
    let vlek = Chip::endorsed("Turin", &[], "5=ASN1:IA5STRING:cloud", "SEV-VLEK-Turin");
    vec![
        chip.leaf.der(),
        chip.intermediate.der(),
        vlek.leaf.der(),
        chip.table(),
        pem,
    ]
}

pub fn revocation_list(input: &[u8]) -> bool {
    let Ok(crls) = Crl::parse_all(input) else {
        return false;
    };
    // Every list that the root has signed revokes the intermediate.
    assert!(!passes(snp::verify(
        &GENUINE.report,
        &Policy {
            crls,
            ..GENUINE.policy.clone()
        }
    )));
    true
}

pub fn revocation_lists() -> Vec<Vec<u8>> {
    let pem = GENUINE.chip.root.revoke(&[1, 0x42]);
    vec![
        authority::openssl("crl -in pem -outform DER", &[("pem", &pem)]),
        pem,
    ]
}

fn assert_not_forged(bundle: &Bundle) {
    let snp = Policy {
        certificates: Vec::new(),
        ..GENUINE.policy.clone()
    };
    if passes(bundle.verify(&bundle::Policy {
        snp,
        ..Default::default()
    })) {
        assert_eq!(bundle.claims, GENUINE.claims);
        assert!(matches!(bundle.evidence, Evidence::Snp { .. }));
    }
}

fn genuine_evidence() -> [Evidence; 2] {
    let (report, certificates) = (GENUINE.report.as_bytes().into(), GENUINE.chip.table());
    [
        Evidence::Snp {
            report,
            certificates,
        },
        DevelopmentKey::from_seed(&[4; 32]).sign(&GENUINE.claims),
    ]
}

pub fn bundle(input: &[u8]) -> bool {
    let Ok(bundle) = Bundle::parse(input) else {
        return false;
    };
    assert_not_forged(&bundle);
    assert_eq!(Bundle::parse(bundle.to_json().as_bytes()), Ok(bundle));
    true
}

pub fn bundles() -> Vec<Vec<u8>> {
    let json = |evidence| {
        Bundle {
            claims: GENUINE.claims.clone(),
            evidence,
        }
        .to_json()
        .into()
    };
    genuine_evidence().map(json).into()
}

pub fn evidence(input: &[u8]) -> bool {
    let Ok(evidence) = Evidence::from_bytes(input) else {
        return false;
    };
    assert_eq!(evidence.to_bytes(), input);
    assert_not_forged(&Bundle {
        claims: GENUINE.claims.clone(),
        evidence,
    });
    true
}

pub fn wire_evidence() -> Vec<Vec<u8>> {
    genuine_evidence()
        .map(|evidence| evidence.to_bytes())
        .into()
}

/// A quote, and a policy whose collateral vouches for it.
static TDX: LazyLock<(Vec<u8>, tdx::Policy)> = LazyLock::new(|| {
    let policy = tdx::Policy {
        collateral: Collateral::parse(INTEL.collateral(5, 1).to_string().as_bytes()).ok(),
        insecure_test_root: Some(INTEL.root()),
        ..Default::default()
    };
    (INTEL.quote(5, &[]), policy)
});

fn authentic() -> Policy {
    Policy {
        authentic_only: true,
        ..Policy::default()
    }
}

pub fn tdx_quote(input: &[u8]) -> bool {
    let Ok(attest::Report::Tdx(quote)) = attest::Report::parse(input) else {
        return false;
    };
    if passes(tdx::verify(&quote, &TDX.1, &authentic())) {
        assert_eq!(
            (quote.measurement(), quote.report_data()),
            (&[0xab; 48], &[0; 64])
        );
    }
    true
}

pub fn quotes() -> Vec<Vec<u8>> {
    vec![TDX.0.clone(), INTEL.quote(4, &[])]
}

pub fn collateral(input: &[u8]) -> bool {
    let Ok(collateral) = Collateral::parse(input) else {
        return false;
    };
    // Every list that the seeds hold revokes the machine.
    let policy = tdx::Policy {
        collateral: Some(collateral),
        ..TDX.1.clone()
    };
    assert!(!passes(
        attest::Report::parse(&TDX.0)
            .unwrap()
            .verify(&authentic(), &policy)
    ));
    true
}

pub fn collaterals() -> Vec<Vec<u8>> {
    vec![INTEL.collateral(5, intel::PCK_SERIAL).to_string().into()]
}

pub fn trustee(input: &[u8]) -> bool {
    let Ok(report) = attest::Report::parse(input) else {
        return false;
    };
    // The TPM has never quoted this.
    let mut policy = GENUINE.policy.clone();
    policy.tpm.pcrs.insert(4, [9; 32]);
    assert!(!passes(report.verify(&policy, &TDX.1)));
    true
}

pub fn trustees() -> Vec<Vec<u8>> {
    vec![
        paravisor::evidence(&GENUINE.chip, &KEYS[0])
            .to_string()
            .into(),
    ]
}
