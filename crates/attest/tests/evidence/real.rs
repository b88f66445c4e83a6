//! Reports from real chips, under AMD's pinned roots.

use std::fs;

use pageblind_attest::{
    input,
    snp::{Certificate, Policy, Product, Roots, Time},
};
use serde_json::{Value, json};

use crate::{
    authority::SIGNATURE,
    samples::{self, Sample},
    support::*,
};

fn report(sample: &Sample) -> Vec<u8> {
    fs::read(sample.folder.join("report.bin")).unwrap()
}

fn policy(leaf: &Sample, chain: &Sample) -> Policy {
    let files = [leaf.leaf(), chain.folder.join("chain.pem")];
    Policy {
        certificates: files
            .map(|file| input::load(&file, Certificate::parse_all).unwrap())
            .concat(),
        at: Time::from_timestamp(leaf.expected["valid_at_unix"].as_i64().unwrap(), 0),
        authentic_only: true,
        ..Default::default()
    }
}

#[test]
fn the_built_in_roots_are_amds() {
    let fingerprints = [Product::Milan, Product::Genoa, Product::Turin]
        .map(|product| hex::encode(Roots::default().root(product).fingerprint()));
    let published = [
        "69d063b45344d26a2e94e1f4210de49ef555308287d4c174445c95639a540bcd",
        "4c6598d19c18719c5dfd4a7d335f674e5bfe1d8f800cea2cf270c10d103db2f1",
        "1f084161a44bb6d93778a904877d4819cafa5d05ef4193b2ded9dd9c73dd3f6a",
    ];
    assert_eq!(fingerprints, published);
}

#[test]
#[cfg_attr(not(real_reports), ignore = "needs real reports in PAGEBLIND_SNP_DATA")]
fn each_verifies_and_gives_its_fields() {
    let provenance = [
        "valid_at_unix",
        "chain_order",
        "report_sha256",
        "checked",
        "source",
        "chain_source",
    ];
    for sample in samples::all() {
        let verdict = verify(&report(&sample), &policy(&sample, &sample));
        assert_eq!(names(&verdict), VERIFIED, "{}", sample.name);
        let json = json!(verdict);
        let mut leaf = json["leaf"].clone();
        let leaf_fields = leaf.as_object_mut().unwrap();
        let product_name = leaf_fields.remove("product_name").unwrap();
        leaf["serial"] = u64::from_str_radix(leaf["serial"].as_str().unwrap(), 16)
            .unwrap()
            .into();
        leaf["file"] = sample.expected["leaf"]["file"].clone();
        for (key, expected) in sample.expected.as_object().unwrap() {
            let actual: &Value = match key.as_str() {
                key if provenance.contains(&key) => continue,
                "leaf" => &leaf,
                "leaf_product_name" => &product_name,
                "ark_sha256" => &json[key],
                _ => json["report"].get(key).expect(key),
            };
            assert_eq!(actual, expected, "{key} of {}", sample.name);
        }
    }
}

#[test]
#[cfg_attr(not(real_reports), ignore = "needs real reports in PAGEBLIND_SNP_DATA")]
fn no_key_needs_its_chain() {
    for sample in samples::all() {
        let mut policy = policy(&sample, &sample);
        policy.certificates.truncate(1);
        assert_eq!(
            failures(&report(&sample), &policy),
            VERIFIED,
            "{}",
            sample.name
        );
    }
}

fn assert_flips_rejected(sample: &Sample, bits: impl Iterator<Item = usize>) {
    let (report, policy) = (report(sample), policy(sample, sample));
    for bit in bits {
        let failures = failures(&flipped(&report, bit), &policy);
        assert!(
            failures.contains(&"signature"),
            "bit {bit} of {}",
            sample.name
        );
    }
}

/// Together the reports have a bit flipped in every signed byte.
#[test]
#[cfg_attr(not(real_reports), ignore = "needs real reports in PAGEBLIND_SNP_DATA")]
fn a_flipped_bit_is_rejected() {
    let samples = samples::all();
    for (index, sample) in samples.iter().enumerate() {
        let bytes = (index..SIGNATURE).step_by(samples.len());
        assert_flips_rejected(sample, bytes.map(|byte| 8 * byte + byte % 7));
    }
}

#[test]
#[ignore = "takes minutes"]
fn every_flipped_bit_is_rejected() {
    for sample in samples::all() {
        assert_flips_rejected(&sample, 0..8 * SIGNATURE);
    }
}

#[test]
#[cfg_attr(not(real_reports), ignore = "needs real reports in PAGEBLIND_SNP_DATA")]
fn another_chips_certificate_and_another_generations_chain_are_rejected() {
    let samples = samples::all();
    for (sample, other) in samples
        .iter()
        .flat_map(|a| samples.iter().map(move |b| (a, b)))
    {
        let differ = |key| sample.expected[key] != other.expected[key];
        let pair = format!("{} with {}", sample.name, other.name);
        if differ("chip_id") {
            assert!(
                failures(&report(sample), &policy(other, other)).contains(&"signature"),
                "{pair}"
            );
        }
        let expected: &[_] = match (differ("product"), differ("signing_key")) {
            (true, _) => &["root", "intermediate", "certificate"],
            (false, true) => &["intermediate", "certificate"],
            (false, false) => &[],
        };
        let mut failures = failures(&report(sample), &policy(sample, other));
        // A later generation's chain may also not have been issued yet.
        failures.retain(|&name| name != "validity");
        assert_eq!(failures, expected, "{pair}");
    }
}

#[test]
#[cfg_attr(not(real_reports), ignore = "needs real reports in PAGEBLIND_SNP_DATA")]
fn a_certificate_is_good_to_the_second() {
    for sample in samples::all() {
        let mut policy = policy(&sample, &sample);
        for (bound, beyond) in [("not_before", -1), ("not_after", 1)] {
            let time: Time = sample.expected["leaf"][bound]
                .as_str()
                .unwrap()
                .parse()
                .unwrap();
            policy.at = Some(time);
            assert_eq!(failures(&report(&sample), &policy), VERIFIED);
            policy.at = Time::from_timestamp(time.timestamp() + beyond, 0);
            assert_eq!(failures(&report(&sample), &policy), ["validity"]);
        }
    }
}

#[test]
#[cfg_attr(not(real_reports), ignore = "needs real reports in PAGEBLIND_SNP_DATA")]
fn azures_wrapper_verifies_only_with_its_own_claims() {
    let sample = samples::named("milan-v2-azure-hcl");
    let wrapped = fs::read(sample.folder.join("hcl-report.bin")).unwrap();
    let policy = Policy {
        report_data: Some([0; 64]),
        ..policy(&sample, &sample)
    };
    let verdict = verify(&wrapped, &policy);
    assert_eq!(names(&verdict), VERIFIED);
    assert_eq!(
        verdict.details["report"]["measurement"],
        sample.expected["measurement"]
    );
    assert_eq!(
        verdict.details["azure_claims"]["vm-configuration"]["secure-boot"],
        true
    );
    assert_eq!(
        failures(&flipped(&wrapped, 8 * 1400), &policy),
        ["azure_claims"]
    );
}

#[test]
#[cfg_attr(not(real_reports), ignore = "needs real reports in PAGEBLIND_SNP_DATA")]
fn none_passes_the_defaults_as_a_strangers_old_report() {
    for sample in samples::all() {
        let policy = Policy {
            authentic_only: false,
            ..policy(&sample, &sample)
        };
        let failures = failures(&report(&sample), &policy);
        assert_eq!(failures[..2], ["measurement", "report_data"]);
        assert!(failures.contains(&"firmware"), "{}", sample.name);
        let is_version_2 = sample.expected["version"] == 2;
        assert_eq!(failures.contains(&"alias_check"), is_version_2);
    }
}
