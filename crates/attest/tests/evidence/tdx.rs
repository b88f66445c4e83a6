//! TDX quotes: from the test authority, and from a real machine.

use base64::{Engine, engine::general_purpose::STANDARD};
use pageblind_attest::{
    Report, Verdict,
    bundle::{Attester, Bundle, Claims, Policy},
    snp,
    tdx::{self, Collateral},
};
use serde_json::{Value, json};

use crate::{authority::Chip, intel::*, samples, support::*};

fn holding(collateral: &Value) -> Option<Collateral> {
    Some(Collateral::parse(collateral.to_string().as_bytes()).unwrap())
}

/// Expects the test authority's unedited quote.
fn expecting() -> Policy {
    Policy {
        snp: snp::Policy {
            measurements: vec![[0xab; 48]],
            report_data: Some([0; 64]),
            ..Default::default()
        },
        tdx: tdx::Policy {
            collateral: holding(&INTEL.collateral(5, 1)),
            insecure_test_root: Some(INTEL.root()),
            ..Default::default()
        },
        ..Default::default()
    }
}

fn judge(quote: &[u8], policy: &Policy) -> Verdict {
    Report::parse(quote)
        .unwrap()
        .verify(&policy.snp, &policy.tdx)
        .unwrap()
}

#[test]
fn both_versions_verify_under_their_root_alone() {
    for version in [4, 5] {
        let (quote, mut policy) = (INTEL.quote(version, &[]), expecting());
        let verdict = judge(&quote, &policy);
        assert_eq!(names(&verdict), VERIFIED, "{verdict}");
        assert!(
            verdict
                .summary()
                .contains("the guest and pageblind are not verified")
        );
        let json = json!(verdict);
        assert_eq!(json["evidence"], "tdx");
        assert_eq!(json["report"]["version"], version);
        assert_eq!(json["side_channels"]["smt_enabled"], true);
        policy.tdx.insecure_test_root = None;
        assert_eq!(names(&judge(&quote, &policy)), ["quote"]);
    }
}

#[test]
fn the_defaults_are_those_of_sev_snp() {
    let (quote, mut policy) = (INTEL.quote(4, &[]), expecting());
    policy.snp = Default::default();
    assert_eq!(
        names(&judge(&quote, &policy)),
        ["measurement", "report_data"]
    );
    policy.snp.authentic_only = true;
    assert_eq!(names(&judge(&quote, &policy)), VERIFIED);

    let attribute = |bit: u32| (SEPT_VE_DISABLE | 1 << bit).to_le_bytes();
    let strict = expecting();
    let mut lax = strict.clone();
    (
        lax.snp.insecure_allow_debug,
        lax.snp.insecure_allow_migration_agent,
    ) = (true, true);
    let cases: [(_, &[u8], &[_], &[_]); 8] = [
        (MRTD, &[1], &["measurement"], &["measurement"]),
        (DATA, &[1], &["report_data"], &["report_data"]),
        (ATTRIBUTES, &attribute(0), &["debug"], &[]),
        (ATTRIBUTES, &attribute(4), &["debug"], &[]),
        (ATTRIBUTES, &attribute(17), &["migration_agent"], &[]),
        (SERVICE_TD, &[1], &["migration_agent"], &[]),
        (
            ATTRIBUTES,
            &attribute(29),
            &["quote", "migration_agent"],
            &["quote"],
        ),
        (ATTRIBUTES, &[0; 8], &["quote"], &["quote"]),
    ];
    for (at, bytes, by_default, when_eased) in cases {
        let quote = INTEL.quote(5, &[(at, bytes)]);
        assert_eq!(names(&judge(&quote, &strict)), by_default, "{at} {bytes:?}");
        assert_eq!(names(&judge(&quote, &lax)), when_eased, "{at} {bytes:?}");
    }
}

#[test]
fn an_old_or_revoked_machine_and_old_collateral_are_rejected() {
    let (quote, mut policy) = (INTEL.quote(4, &[]), expecting());
    policy.tdx.collateral = holding(&INTEL.collateral(6, 1));
    let verdict = judge(&quote, &policy);
    assert_eq!(names(&verdict), ["firmware"]);
    assert!(verdict.to_string().contains("OutOfDate, INTEL-SA-00001"));
    policy.snp.insecure_allow_old_firmware = true;
    let summary = judge(&quote, &policy).summary();
    assert!(summary.starts_with("verified") && summary.contains("may have known flaws"));

    policy.snp.at = in_days(31);
    assert_eq!(names(&judge(&quote, &policy)), ["quote"]);
    policy.snp.at = None;
    policy.tdx.collateral = holding(&INTEL.collateral(5, PCK_SERIAL));
    assert!(judge(&quote, &policy).to_string().contains("Revoked"));
    assert_eq!(names(&judge(&quote, &policy)), ["quote"]);
}

#[test]
fn what_is_asked_is_checked_and_never_passed_over() {
    let quote = INTEL.quote(4, &[(RTMR1, &[7; 48]), (CONFIG_ID, &[8; 48])]);
    let mut policy = expecting();
    (policy.tdx.rtmrs, policy.tdx.config_id) = ([(0, [0; 48]), (1, [7; 48])].into(), Some([8; 48]));
    assert_eq!(names(&judge(&quote, &policy)), VERIFIED);
    type Change = fn(&mut Policy);
    let cases: [(Change, _); 8] = [
        (|policy| _ = policy.tdx.rtmrs.insert(2, [7; 48]), "rtmr"),
        (|policy| _ = policy.tdx.rtmrs.insert(4, [0; 48]), "rtmr"),
        (|policy| policy.tdx.config_id = Some([0; 48]), "config_id"),
        (|policy| policy.snp.require_no_smt = true, "smt"),
        (|policy| policy.snp.host_data = Some([0; 32]), "evidence"),
        (
            |policy| policy.snp.products = vec![snp::Product::Turin],
            "evidence",
        ),
        (
            |policy| policy.snp.min_tcb = "snp=1".parse().unwrap(),
            "evidence",
        ),
        (|policy| policy.snp.tpm.nonce = Some(vec![1]), "tpm_quote"),
    ];
    for (change, check) in cases {
        let mut changed = policy.clone();
        change(&mut changed);
        assert_eq!(names(&judge(&quote, &changed)), [check]);
    }
    let chip = Chip::milan();
    policy.snp = trusting(&chip);
    assert_eq!(names(&judge(&chip.report(&[]), &policy)), ["evidence"]);
}

#[test]
fn a_bundle_from_configfs_binds_its_claims() {
    let entry = tempfile::tempdir().unwrap();
    mock_tdx(entry.path());
    let claims = Claims {
        nonce: vec![1; 16],
        measurement: [2; 32],
        channel_key: None,
    };
    let evidence = Attester::hardware_at(entry.path())
        .unwrap()
        .evidence(&claims)
        .unwrap();
    assert_eq!(
        trust::evidence::Evidence::from_bytes(&evidence.to_bytes()).as_ref(),
        Ok(&evidence)
    );
    let mut bundle = Bundle::parse(Bundle { claims, evidence }.to_json().as_bytes()).unwrap();
    let mut policy = Policy {
        nonce: Some(vec![1; 16]),
        measurements: vec![[2; 32], [3; 32]],
        ..expecting()
    };
    policy.snp.report_data = None;
    assert_eq!(names(&bundle.verify(&policy).unwrap()), VERIFIED);
    bundle.claims.measurement = [3; 32];
    assert_eq!(names(&bundle.verify(&policy).unwrap()), ["report_data"]);
}

#[test]
fn unusable_input_names_its_cause() {
    let quote = INTEL.quote(4, &[]);
    let cause = |bytes: &[u8]| Report::parse(bytes).unwrap_err().to_string();
    let unarmed = Report::parse(&quote)
        .unwrap()
        .verify(&Default::default(), &Default::default());
    let cases = [
        (
            unarmed.unwrap_err().to_string(),
            "collateral for FMSPC 112233445566 (--collateral)",
        ),
        (cause(&quote[..900]), "cut short, at 900 bytes"),
        (
            cause(&[&quote[..4], &[0; 4], &quote[8..432], &quote[632..]].concat()),
            "SGX",
        ),
        (
            Collateral::parse(&quote).unwrap_err().to_string(),
            "not JSON",
        ),
        (
            Collateral::parse(b"{}").unwrap_err().to_string(),
            "missing field",
        ),
    ];
    for (message, cause) in cases {
        assert!(message.contains(cause), "{message:?} lacks {cause:?}");
    }
}

fn real() -> (Vec<u8>, Value, Policy) {
    let collateral =
        serde_json::from_slice(&samples::beside("tdx/tdx_quote_collateral.json")).unwrap();
    let mut policy = Policy::default();
    (policy.snp.authentic_only, policy.snp.at) = (true, "2025-07-01T00:00:00Z".parse().ok());
    policy.tdx.collateral = holding(&collateral);
    (samples::beside("tdx/tdx_quote"), collateral, policy)
}

#[test]
#[cfg_attr(not(real_reports), ignore = "needs real reports in PAGEBLIND_SNP_DATA")]
fn a_real_quote_verifies_however_it_is_saved() {
    let (quote, collateral, mut policy) = real();
    let windows = format!("{collateral:#}").replace('\n', "\r\n");
    policy.tdx.collateral = Some(Collateral::parse(&utf16(&windows)).unwrap());
    policy.snp.authentic_only = false;
    policy.snp.measurements = vec![quote[184..232].try_into().unwrap()];
    policy.snp.report_data = quote[568..632].try_into().ok();
    let base64 = STANDARD.encode(&quote);
    let trustee = json!({ "cc_eventlog": null, "quote": base64 }).to_string();
    for spelling in [
        hex::encode_upper(&quote).into(),
        utf16(&base64),
        trustee.into(),
        base64.into(),
        quote,
    ] {
        let verdict = judge(&spelling, &policy);
        assert_eq!(names(&verdict), VERIFIED);
        assert_eq!(verdict.details["report"]["tcb_status"], "UpToDate");
    }
}

#[test]
#[cfg_attr(not(real_reports), ignore = "needs real reports in PAGEBLIND_SNP_DATA")]
fn a_real_quote_fails_with_any_part_changed_or_expired() {
    let (quote, collateral, policy) = real();
    // Its header and body; its signature and key; the quoting enclave's report and signature; that
    // enclave's own data; and the machine's certificate.
    let parts = [8..632, 636..764, 770..1218, 1220..1252, 1400..1420];
    for byte in parts.into_iter().flatten() {
        let failures = names(&judge(&flipped(&quote, 8 * byte + byte % 8), &policy));
        assert!(failures.contains(&"quote"), "byte {byte}");
    }
    for part in [
        "root_ca_crl",
        "pck_crl",
        "tcb_info",
        "tcb_info_signature",
        "qe_identity",
        "qe_identity_signature",
    ] {
        let (mut changed, mut policy) = (collateral.clone(), policy.clone());
        let text = collateral[part].as_str().unwrap();
        let (first, second) = text.split_at(text.len() / 2);
        changed[part] = format!("{first}{}", second.replacen('0', "1", 1)).into();
        policy.tdx.collateral = holding(&changed);
        assert_eq!(names(&judge(&quote, &policy)), ["quote"], "{part}");
    }
    for time in ["2025-06-01T00:00:00Z", "2025-07-20T00:00:00Z"] {
        let mut policy = policy.clone();
        policy.snp.at = time.parse().ok();
        assert_eq!(names(&judge(&quote, &policy)), ["quote"], "{time}");
    }
}
