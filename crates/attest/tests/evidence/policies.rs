//! Whether a genuine report is the one that the verifier wants.

use pageblind_attest::snp::{MinTcb, Policy, Product, Tcb};
use serde_json::json;

use crate::{authority::*, support::*};

#[test]
fn every_failed_check_is_named_with_both_values() {
    let chip = Chip::milan();
    let report = chip.report(&[
        (POLICY, &[0, 0, 0x0b]),
        (PLATFORM_INFO, &[ALIAS_CHECK | 1]),
        (VMPL, &[2]),
    ]);
    let policy = Policy {
        measurements: vec![[1; 48], [2; 48]],
        report_data: Some([3; 64]),
        min_tcb: "snp=32".parse().unwrap(),
        max_vmpl: Some(1),
        require_no_smt: true,
        ..trusting(&chip)
    };
    let failures: Vec<_> = verify(&report, &policy)
        .failures()
        .map(ToString::to_string)
        .collect();
    let [one, two, actual] = ["01", "02", "ab"].map(|byte| byte.repeat(48));
    let expected = [
        &format!("measurement: expected {one} or {two}, found {actual}"),
        &format!(
            "report_data: expected {}, found {}",
            "03".repeat(64),
            "00".repeat(64)
        ),
        "vmpl: expected at most 1, found 2",
        "debug: expected a guest that forbids debugging, found debugging allowed \
         (--insecure-allow-debug accepts it)",
        "min_tcb: expected at least snp=32, found bootloader=4,tee=1,snp=31,microcode=222 (reported)",
        "smt: expected SMT disabled, found SMT enabled",
    ];
    assert_eq!(failures, expected);
}

#[test]
fn the_first_line_claims_no_more_than_was_shown() {
    let chip = Chip::milan();
    let fresh = (REPORT_DATA, &[7; 64][..]);
    let (report, mut policy) = (chip.report(&[fresh]), trusting(&chip));
    policy.report_data = Some([7; 64]);
    let verdict = verify(&report, &policy);
    let unverified = "verified, but the guest and pageblind are not verified";
    assert_eq!(verdict.summary(), unverified);
    assert!(admits(&verdict, "revocation") && admits(&verdict, "microcode"));

    policy.measurement_covers_guest = true;
    assert_eq!(verify(&report, &policy).summary(), "verified");

    policy.insecure_allow_debug = true;
    let debug = verify(&chip.report(&[fresh, (POLICY, &[0, 0, 0x0a])]), &policy);
    assert!(
        debug
            .summary()
            .starts_with("verified, but the host can read")
    );

    policy.report_data = Some([0; 64]);
    let stale = verify(&chip.report(&[]), &policy).summary();
    assert!(stale.ends_with("does not show that the report is new"));
}

/// Has the chip's certificates, and expects nothing.
fn bare(chip: &Chip) -> Policy {
    Policy {
        measurements: Vec::new(),
        report_data: None,
        ..trusting(chip)
    }
}

#[test]
fn a_strangers_old_report_is_rejected_for_what_is_missing() {
    let chip = Chip::milan();
    let verdict = verify(&chip.report(&[]), &bare(&chip));
    assert_eq!(names(&verdict), ["measurement", "report_data"]);
    let text = verdict.to_string();
    assert!(text.contains("(--measurement)") && text.contains("(--report-data)"));
}

#[test]
fn each_weakness_is_rejected_until_it_is_accepted_by_name() {
    type Accept = fn(&mut Policy);
    let chip = Chip::milan();
    let cases: [(_, (_, &[u8]), Accept); 5] = [
        ("vmpl", (VMPL, &[1]), |p| p.max_vmpl = Some(1)),
        ("debug", (POLICY, &[0, 0, 0x0a]), |p| {
            p.insecure_allow_debug = true
        }),
        ("migration_agent", (POLICY, &[0, 0, 0x06]), |p| {
            p.insecure_allow_migration_agent = true
        }),
        ("firmware", (LAUNCH_TCB + 6, &[30]), |p| {
            p.insecure_allow_old_firmware = true
        }),
        ("alias_check", (PLATFORM_INFO, &[0]), |p| {
            p.insecure_allow_memory_aliases = true
        }),
    ];
    for (check, edit, _) in cases {
        let report = chip.report(&[edit]);
        for (accepted, _, accept) in cases {
            let mut policy = trusting(&chip);
            accept(&mut policy);
            let expected = Vec::from_iter((accepted != check).then_some(check));
            assert_eq!(failures(&report, &policy), expected, "{accepted}");
        }
    }
}

#[test]
fn authentic_only_asks_for_a_real_chip_and_for_what_is_given() {
    type Demand = fn(&mut Policy);
    let chip = Chip::milan();
    let report = chip.report(&[
        (VMPL, &[2]),
        (POLICY, &[0, 0, 0x0e]),
        (PLATFORM_INFO, &[1]),
        (LAUNCH_TCB + 6, &[8]),
    ]);
    let policy = Policy {
        authentic_only: true,
        ..bare(&chip)
    };
    let summary = verify(&report, &policy).summary();
    assert!(summary.starts_with("verified, but only as signed by a real chip"));
    assert_eq!(failures(&flipped(&report, 8 * 4), &policy), ["signature"]);
    let demands: [(_, Demand); 10] = [
        ("measurement", |p| p.measurements = vec![[1; 48]]),
        ("report_data", |p| p.report_data = Some([1; 64])),
        ("host_data", |p| p.host_data = Some([1; 32])),
        ("id_key", |p| p.id_keys = vec![[1; 48]]),
        ("author_key", |p| p.author_keys = vec![[1; 48]]),
        ("vmpl", |p| p.max_vmpl = Some(1)),
        ("allowed_product", |p| p.products = vec![Product::Genoa]),
        ("min_tcb", |p| p.min_tcb = "snp=9".parse().unwrap()),
        ("alias_check", |p| p.require_alias_check = true),
        ("smt", |p| p.require_no_smt = true),
    ];
    for (check, demand) in demands {
        let mut policy = policy.clone();
        demand(&mut policy);
        assert_eq!(failures(&report, &policy), [check]);
    }
}

#[test]
fn what_the_host_gave_at_launch_is_compared() {
    let chip = Chip::milan();
    let policy = Policy {
        products: vec![Product::Turin, Product::Milan],
        host_data: Some([1; 32]),
        id_keys: vec![[9; 48], [2; 48]],
        author_keys: vec![[3; 48]],
        ..trusting(&chip)
    };
    let given: [(_, &[u8]); 3] = [
        (HOST_DATA, &[1; 32]),
        (ID_KEY, &[2; 48]),
        (AUTHOR_KEY, &[3; 48]),
    ];
    assert_eq!(failures(&chip.report(&given), &policy), VERIFIED);
    let absent = failures(&chip.report(&[]), &policy);
    assert_eq!(absent, ["host_data", "id_key", "author_key"]);
    let unasked = verify(&chip.report(&given), &trusting(&chip));
    assert!(admits(&unasked, "--host-data") && admits(&unasked, "--id-key"));
}

#[test]
fn the_floor_is_the_manuals_for_each_processor() {
    let page = include_str!("../../../../docs/attestation.md");
    let rows = page.lines().filter(|row| row.contains("| `0x1"));
    let rows = Vec::from_iter(rows.map(|row| Vec::from_iter(row.split('|').map(str::trim))));
    assert_eq!(rows.len(), 7);
    for row in rows {
        let chip = Chip::new(row[1], &[1; 64][..if row[1] == "Turin" { 8 } else { 64 }]);
        let hex = |text: &str| u8::from_str_radix(&text[2..], 16).unwrap();
        let cpuid = Vec::from_iter(row[3].trim_matches('`').split(' ').map(hex));
        let [snp, microcode]: [u8; 2] = [4, 5].map(|column| row[column].parse().unwrap());
        let at = |snp, microcode| {
            let place = LAUNCH_TCB + if row[1] == "Turin" { 3 } else { 6 };
            let edits = [
                (CPUID, &cpuid[..]),
                (place, &[snp]),
                (LAUNCH_TCB + 7, &[microcode]),
            ];
            failures(&chip.report(&edits), &trusting(&chip))
        };
        assert_eq!(at(snp, microcode), VERIFIED, "{row:?}");
        assert_eq!(at(snp - 1, microcode), ["firmware"], "{row:?}");
        assert_eq!(at(snp, microcode - 1), ["firmware"], "{row:?}");
    }
    let chip = Chip::milan();
    for unknown in [(CPUID + 2, &[9][..]), (0, &[2])] {
        assert_eq!(
            failures(&chip.report(&[unknown]), &trusting(&chip)),
            ["firmware"]
        );
    }
}

#[test]
fn one_products_minimum_does_not_pass_another() {
    let chip = Chip::milan();
    let old = chip.report(&[(LAUNCH_TCB + 6, &[24, 115])]);
    let judged = |minimums: &[&str], insecure_allow_old_firmware| {
        let minimums = minimums.iter().map(|text| text.parse::<MinTcb>().unwrap());
        let policy = Policy {
            min_tcb: minimums.collect(),
            insecure_allow_old_firmware,
            ..trusting(&chip)
        };
        failures(&old, &policy)
    };
    let genoa = "genoa:snp=23,microcode=84";
    assert_eq!(judged(&["snp=23,microcode=84"], false), ["firmware"]);
    assert_eq!(judged(&[genoa], false), ["firmware"]);
    assert_eq!(judged(&[genoa], true), ["min_tcb"]);
    assert_eq!(judged(&[genoa, "Milan:microcode=219"], true), ["min_tcb"]);
    assert_eq!(judged(&["turin:snp=99", "milan:snp=24"], true), VERIFIED);
    assert_eq!(judged(&["snp=25", "milan:snp=24"], true), ["min_tcb"]);
    let error = |text: &str| text.parse::<MinTcb>().unwrap_err().to_string();
    assert!(error("rome:snp=1").starts_with("`rome` is not one of milan"));
    assert!(error("milan:snp=1,genoa:snp=2").contains("apart"));
}

#[test]
fn a_report_that_the_host_asked_for_is_rejected() {
    let chip = Chip::milan();
    let policy = Policy {
        max_vmpl: Some(u32::MAX),
        ..trusting(&chip)
    };
    assert_eq!(failures(&chip.report(&[(VMPL, &[3])]), &policy), VERIFIED);
    assert_eq!(
        failures(&chip.report(&[(VMPL, &[0xff; 4])]), &policy),
        ["vmpl"]
    );
}

#[test]
fn each_level_must_reach_its_minimum_at_launch_too() {
    let (milan, turin) = (Chip::milan(), Chip::new("Turin", &[1; 8]));
    let passes = |chip: &Chip, edits: &[_], minimum: &str| {
        let policy = Policy {
            min_tcb: minimum.parse().unwrap(),
            insecure_allow_old_firmware: true,
            ..trusting(chip)
        };
        verify(&chip.report(edits), &policy).verified()
    };
    for chip in [&milan, &turin] {
        assert!(passes(
            chip,
            &[],
            "fmc=2,bootloader=4,tee=1,snp=31,microcode=222"
        ));
        assert!(!passes(chip, &[], "bootloader=5,microcode=1"));
        assert!(!passes(chip, &[], "bootloader=1,microcode=223"));
        assert!(!passes(
            chip,
            &[(LAUNCH_TCB + 7, &[221][..])],
            "microcode=222"
        ));
    }
    assert!(!passes(&turin, &[], "fmc=3"));
}

#[test]
fn levels_are_spelled_as_amd_and_people_spell_them() {
    let parse = |text: &str| match text.parse::<Tcb>() {
        Ok(tcb) => tcb.to_string(),
        Err(error) => error.to_string(),
    };
    assert_eq!(parse("ucodeSPL=0xDB, bl = 4"), "bootloader=4,microcode=219");
    assert_eq!(
        parse("snb=1"),
        "`snb` is not one of fmc, bootloader, tee, snp, microcode"
    );
    assert_eq!(parse("snp=256"), "`256` is not a level from 0 to 255");
    assert_eq!(parse("snp=9,snp=1"), "snp is given twice");
    assert_eq!(parse(""), "expected levels such as snp=24,microcode=219");
}

#[test]
fn each_side_channel_shows_its_own_bit() {
    let chip = Chip::milan();
    let policy = trusting(&chip);
    let bits = [
        (PLATFORM_INFO, 0, "smt_enabled"),
        (PLATFORM_INFO, 3, "rapl_disabled"),
        (PLATFORM_INFO, 4, "ciphertext_hiding_enabled"),
        (PLATFORM_INFO, 5, "alias_check_complete"),
        (POLICY, 16, "smt_allowed"),
        (POLICY, 23, "rapl_forbidden"),
        (POLICY, 24, "ciphertext_hiding_required"),
        (POLICY, 25, "page_swap_disabled"),
    ];
    for (offset, bit, set) in bits {
        let verdict = verify(
            &chip.report(&[
                (PLATFORM_INFO, &[0]),
                (offset, &(1u64 << bit).to_le_bytes()),
            ]),
            &policy,
        );
        for (_, _, name) in bits {
            assert_eq!(verdict.details["side_channels"][name], json!(name == set));
        }
    }
}
