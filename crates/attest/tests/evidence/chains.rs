//! Whether a report comes from a chip that the root vouches for.

use pageblind_attest::snp::{self, Certificate, Crl, Policy, Report};

use crate::{authority::*, support::*};

/// Leaves the firmware's floor out of it.
fn authentic(chip: &Chip) -> Policy {
    Policy {
        authentic_only: true,
        ..trusting(chip)
    }
}

#[test]
fn versions_2_to_5_verify_on_every_generation() {
    for (product, id) in [
        ("Milan", &[7; 64][..]),
        ("Genoa", &[7; 64]),
        ("Turin", &[7; 8]),
    ] {
        let chip = Chip::new(product, id);
        for version in 0..=6 {
            let verdict = verify(&chip.report(&[(0, &[version])]), &authentic(&chip));
            let expected: &[_] = if (2..=5).contains(&version) {
                &[]
            } else {
                &["version"]
            };
            assert_eq!(names(&verdict), expected, "{product}, version {version}");
            assert_eq!(verdict.details["report"]["product"], product);
            assert_eq!(verdict.details["report"]["reported_tcb"]["snp"], 31);
        }
    }
}

#[test]
fn chip_ids_that_look_like_der_verify() {
    for start in [[0x02, 0x01], [0x02, 0x3e], [0x04, 0x3e], [0x04, 0x40]] {
        let chip = Chip::new("Milan", &[&start[..], &[9; 62]].concat());
        assert_eq!(failures(&chip.report(&[]), &trusting(&chip)), VERIFIED);
    }
    let turin = Chip::new("Turin", &[0x04, 0x06, 1, 2, 3, 4, 5, 6]);
    assert_eq!(failures(&turin.report(&[]), &trusting(&turin)), VERIFIED);
    let wrapped = Chip::endorsed(
        "Milan",
        &[9; 64],
        &format!("4=DER:0440{}", "09".repeat(64)),
        "SEV-Milan",
    );
    assert_eq!(
        failures(&wrapped.report(&[]), &trusting(&wrapped)),
        VERIFIED
    );
}

#[test]
fn a_flipped_bit_in_any_byte_is_rejected() {
    let chip = Chip::milan();
    let (report, policy) = (chip.report(&[]), trusting(&chip));
    for byte in 0..report.len() {
        let failures = failures(&flipped(&report, 8 * byte + byte % 7), &policy);
        assert!(failures.contains(&"signature"), "byte {byte}");
    }
}

#[test]
fn a_flipped_bit_in_a_certificate_never_verifies() {
    let chip = Chip::milan();
    let (report, der) = (Report::parse(&chip.report(&[])).unwrap(), chip.leaf.der());
    let mut policy = trusting(&chip);
    for byte in 0..der.len() {
        if let Ok(mut leaf) = Certificate::parse_all(&flipped(&der, 8 * byte + byte % 7)) {
            policy.certificates[0] = leaf.remove(0);
            assert!(
                !snp::verify(&report, &policy).is_ok_and(|verdict| verdict.verified()),
                "byte {byte}"
            );
        }
    }
}

#[test]
fn a_report_must_agree_with_its_certificate() {
    let chip = Chip::milan();
    let policy = authentic(&chip);
    let cases: [(_, &[u8], _); 5] = [
        (CHIP_ID + 63, &[0], "chip_id"),
        (REPORTED_TCB + 6, &[25], "tcb"),
        (CPUID, &[0x19, 0x11], "product"),
        (CPUID, &[0x1a, 0x50], "product"),
        (0x48, &[1 << 2], "signing_key"),
    ];
    for (offset, bytes, check) in cases {
        assert_eq!(failures(&chip.report(&[(offset, bytes)]), &policy), [check]);
    }
    let masked = verify(&chip.report(&[(CHIP_ID, &[0; 64])]), &policy);
    assert!(masked.verified() && admits(&masked, "masked"));
}

#[test]
fn another_chips_certificate_is_rejected_unless_the_right_one_is_there_too() {
    let (chip, other) = (Chip::milan(), Chip::new("Milan", &[1; 64]));
    let mut policy = trusting(&other);
    assert_eq!(
        failures(&chip.report(&[]), &policy),
        ["signature", "chip_id"]
    );
    policy.certificates.extend(certificates(&[&chip.leaf]));
    assert_eq!(failures(&chip.report(&[]), &policy), VERIFIED);
}

#[test]
fn a_supplied_chain_is_never_its_own_root() {
    let chip = Chip::milan();
    let cases: [(&[_], &[_]); 3] = [
        (
            &[&chip.leaf, &chip.intermediate, &chip.root],
            &["root", "intermediate"],
        ),
        (&[&chip.leaf, &chip.intermediate], &["intermediate"]),
        (&[&chip.leaf], &["certificate"]),
    ];
    for (supplied, expected) in cases {
        let policy = Policy {
            certificates: certificates(supplied),
            authentic_only: true,
            ..Default::default()
        };
        assert_eq!(failures(&chip.report(&[]), &policy), expected);
    }
}

#[test]
fn each_link_needs_the_right_key_and_the_right_name() {
    let chip = Chip::milan();
    let stranger = Holder::root("ARK-Milan", &KEYS[2]);
    let cases: [(_, &[_]); 3] = [
        (
            stranger.intermediate("SEV-Milan", &KEYS[1], 200),
            &["intermediate"],
        ),
        (
            chip.root.intermediate("SEV-Milan", &KEYS[2], 200),
            &["certificate"],
        ),
        (
            chip.root.intermediate("SEV-Genoa", &KEYS[1], 200),
            &["intermediate", "certificate"],
        ),
    ];
    for (intermediate, expected) in cases {
        let certificates = certificates(&[&intermediate, &chip.leaf]);
        let policy = Policy {
            certificates,
            ..trusting(&chip)
        };
        assert_eq!(failures(&chip.report(&[]), &policy), expected);
    }
}

#[test]
fn a_vlek_comes_only_from_the_intermediate_for_vleks() {
    let cases: [(_, &[_]); 2] = [("SEV-VLEK-Milan", &[]), ("SEV-Milan", &["intermediate"])];
    for (issuer, expected) in cases {
        let chip = Chip::endorsed("Milan", &[], "5=ASN1:IA5STRING:cloud", issuer);
        let verdict = verify(&chip.report(&[(0x48, &[1 << 2])]), &trusting(&chip));
        assert_eq!(names(&verdict), expected);
        assert_eq!(verdict.details["leaf"]["csp_id"], "cloud");
    }
}

#[test]
fn an_expired_certificate_is_rejected_and_named() {
    let chip = Chip::milan();
    let short_lived = chip.root.intermediate("SEV-Milan", &KEYS[1], 5);
    for (intermediate, days, expired) in [
        (&chip.intermediate, 101, "SEV-VCEK"),
        (&short_lived, 6, "SEV-Milan"),
    ] {
        let certificates = certificates(&[&chip.leaf, intermediate]);
        let policy = Policy {
            certificates,
            at: in_days(days),
            ..trusting(&chip)
        };
        let verdict = verify(&chip.report(&[]), &policy);
        assert_eq!(names(&verdict), ["validity"]);
        assert!(
            verdict
                .to_string()
                .contains(&format!("actual    {expired} expired at"))
        );
    }
}

#[test]
fn a_revoked_certificate_and_a_doubtful_list_are_rejected() {
    let chip = Chip::milan();
    let cases: [(_, _, &[_]); 7] = [
        (chip.root.revoke(&[]), 1, &[]),
        (chip.root.revoke(&[0x41, 0x43]), 1, &[]),
        (chip.root.revoke(&[0x41, 0x42]), 1, &["revocation"]),
        (chip.root.revoke(&[0]), 1, &["revocation"]),
        (chip.intermediate.revoke(&[0]), 1, &["revocation"]),
        (chip.root.revoke(&[]), 11, &["crl"]),
        (Holder::root("ARK-Milan", &KEYS[2]).revoke(&[]), 1, &["crl"]),
    ];
    for (index, (list, days, expected)) in cases.into_iter().enumerate() {
        let crls = Crl::parse_all(&list).unwrap();
        let verdict = verify(
            &chip.report(&[]),
            &Policy {
                crls,
                at: in_days(days),
                ..trusting(&chip)
            },
        );
        assert_eq!(names(&verdict), expected, "case {index}");
        assert!(!(verdict.verified() && admits(&verdict, "revocation")));
    }
    // An intermediate cannot vouch for itself.
    let crls = Crl::parse_all(&chip.intermediate.revoke(&[])).unwrap();
    assert!(admits(
        &verify(
            &chip.report(&[]),
            &Policy {
                crls,
                ..trusting(&chip)
            }
        ),
        "revocation"
    ));
}

#[test]
fn without_a_certificate_it_says_where_to_get_one() {
    let advice = |report: Vec<u8>| {
        let error = snp::verify(&Report::parse(&report).unwrap(), &Policy::default());
        error.unwrap_err().to_string()
    };
    let service = "https://kdsintf.amd.com/vcek/v1";
    let levels = "blSPL=4&teeSPL=1&snpSPL=31&ucodeSPL=222";
    let address = |product| format!("{service}/{product}/{}?{levels}", "5a".repeat(64));
    let (milan, turin) = (Chip::milan(), Chip::new("Turin", &[0x5a; 8]));
    assert!(advice(milan.report(&[])).ends_with(&format!("from {}", address("Milan"))));
    assert!(advice(milan.report(&[(0, &[2])])).ends_with(&format!(
        "{} or {}",
        address("Milan"),
        address("Genoa")
    )));
    assert!(advice(turin.report(&[])).ends_with(&format!(
        "{service}/Turin/5a5a5a5a5a5a5a5a?fmcSPL=2&{levels}"
    )));
    assert!(advice(milan.report(&[(CHIP_ID, &[0; 64])])).contains("masked"));
    assert!(advice(milan.report(&[(0x48, &[1 << 2])])).contains("cloud provider"));
}
