//! Reports and certificates as people save them.

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use pageblind_attest::{
    input::{self, MAX_SIZE},
    snp::{Certificate, Crl, Policy, Report},
};
use ring::digest::{SHA256, SHA512, digest};

use crate::{authority::*, support::*};

fn folded(text: &str, separator: &str, width: usize) -> String {
    let lines = text
        .as_bytes()
        .chunks(width)
        .map(|line| str::from_utf8(line).unwrap());
    lines.collect::<Vec<_>>().join(separator)
}

#[test]
fn a_report_is_the_same_in_every_encoding() {
    let report = Chip::milan().report(&[]);
    let (hex, base64) = (hex::encode(&report), STANDARD.encode(&report));
    let spellings: [Vec<u8>; 10] = [
        [&[0, 0, 0, 0, 0xa0, 4][..], &[0; 26], &report, &[0; 2784]].concat(),
        [&report[..], &[0; 2912]].concat(),
        format!("{hex}\n").into(),
        format!("\u{feff}0x{}\r\n", hex.to_uppercase()).into(),
        folded(&hex, "\n", 60).into(),
        folded(&hex, ":", 2).into(),
        folded(&base64, "\r\n", 76).into(),
        URL_SAFE_NO_PAD.encode(&report).into(),
        utf16(&base64),
        base64.into(),
    ];
    for spelling in spellings {
        assert_eq!(Report::parse(&spelling).unwrap().as_bytes(), report);
    }
}

#[test]
fn certificates_verify_in_every_encoding_and_order() {
    let chip = Chip::milan();
    let (report, mut policy) = (chip.report(&[]), trusting(&chip));
    let holders = [&chip.leaf, &chip.intermediate, &chip.root];
    let ders = holders.map(Holder::der);
    for order in [
        [0, 1, 2],
        [0, 2, 1],
        [1, 0, 2],
        [1, 2, 0],
        [2, 0, 1],
        [2, 1, 0],
    ] {
        let pems = order.map(|index| str::from_utf8(&holders[index].pem).unwrap());
        let (pem, der) = (pems.concat(), order.map(|index| &ders[index][..]).concat());
        let azure = serde_json::json!({ "vcekCert": pems[0], "tcbm": "00", "certificateChain": pems[1..].concat() });
        let spellings: [Vec<u8>; 12] = [
            STANDARD.encode(azure.to_string()).into(),
            azure
                .to_string()
                .replace('+', "\\u002B")
                .replace('/', "\\/")
                .replace("\\n", "\\r\\n")
                .into(),
            pems.map(|pem| format!("\u{feff}subject=CN\r\n{}", pem.replace('\n', "\r\n")))
                .concat()
                .into(),
            pems.map(str::trim).concat().into(),
            pem.replace('\n', " \n\n    ").into(),
            pem.replace('\n', "\r").into(),
            serde_json::json!({ "vcekCert": pem }).to_string().into(),
            utf16(&pem),
            STANDARD.encode(&der).into(),
            chip.table(),
            pem.into(),
            der,
        ];
        for (index, spelling) in spellings.iter().enumerate() {
            policy.certificates = Certificate::parse_all(spelling).unwrap();
            assert_eq!(policy.certificates.len(), 3, "spelling {index}");
            assert_eq!(failures(&report, &policy), VERIFIED, "spelling {index}");
        }
    }
}

#[test]
fn a_report_may_bring_its_certificates() {
    let chip = Chip::milan();
    let with = |table: &[u8]| [&chip.report(&[]), table, &[0; 99]].concat();
    let mut policy = trusting(&chip);
    assert_eq!(
        failures(&with(&Chip::new("Genoa", &[1; 64]).table()), &policy),
        VERIFIED
    );
    policy.certificates.clear();
    assert_eq!(failures(&with(&chip.table()), &policy), VERIFIED);
    policy.roots = Default::default();
    assert_eq!(
        failures(&with(&chip.table()), &policy),
        ["root", "intermediate"]
    );
}

#[test]
fn a_revocation_list_may_be_der() {
    let chip = Chip::milan();
    let der = openssl(
        "crl -in pem -outform DER",
        &[("pem", &chip.root.revoke(&[0x42]))],
    );
    let policy = Policy {
        crls: Crl::parse_all(&der).unwrap(),
        ..trusting(&chip)
    };
    assert_eq!(failures(&chip.report(&[]), &policy), ["revocation"]);
}

#[test]
fn azures_wrapper_binds_the_guests_data() {
    let chip = Chip::milan();
    let claims = format!(r#"{{"user-data":"{}"}}"#, "C4".repeat(64));
    for (version, hash_type, hash) in [(1, 1, &SHA256), (2, 3, &SHA512)] {
        let report = chip.report(&[(REPORT_DATA, digest(hash, claims.as_bytes()).as_ref())]);
        let wrap = |claims: &str| {
            let words = [0, version, 2, hash_type, claims.len() as u32, 0].map(u32::to_le_bytes);
            let header = words[..4 + version as usize].as_flattened();
            [
                b"HCLA",
                &[0; 28][..],
                &report,
                header,
                claims.as_bytes(),
                &[0; 99],
            ]
            .concat()
        };
        let expecting = |byte| Policy {
            report_data: Some([byte; 64]),
            ..trusting(&chip)
        };
        assert_eq!(failures(&wrap(&claims), &expecting(0xc4)), VERIFIED);
        assert_eq!(
            failures(STANDARD.encode(wrap(&claims)).as_bytes(), &expecting(0xc4)),
            VERIFIED
        );
        assert_eq!(failures(&wrap(&claims), &expecting(0xc5)), ["report_data"]);
        assert_eq!(
            failures(&wrap(&claims.replace("C4", "C5")), &expecting(0xc5)),
            ["azure_claims"]
        );
        assert!(
            Report::parse(&wrap(&claims)[..1300])
                .unwrap_err()
                .to_string()
                .contains("cut short")
        );
    }
}

#[test]
fn unusable_input_names_its_cause() {
    let chip = Chip::milan();
    let (report, pem) = (chip.report(&[]), &chip.leaf.pem);
    let as_report = |bytes: &[u8]| Report::parse(bytes).unwrap_err().to_string();
    let as_certificate = |bytes: &[u8]| Certificate::parse_all(bytes).unwrap_err().to_string();
    let mut table = [chip.table()[..48].to_vec(), vec![0; 24], pem.repeat(17)].concat();
    let place = [72, 17 * pem.len() as u32].map(u32::to_le_bytes).concat();
    put(&mut table, &[(16, &place), (40, &place)]);
    let cases = [
        (as_certificate(&table), "more than 32 certificates"),
        (as_report(b" \n"), "empty"),
        (
            as_report(&[&[0x16][..], &[0; 3999]].concat()),
            "reply with status 0x16",
        ),
        (
            as_report(&report[..1183]),
            "1183 bytes, where an SEV-SNP report has 1184",
        ),
        (as_report(&[&report[..], &report].concat()), "2368 bytes"),
        (as_report(b"<html>429</html>"), "neither hex nor base64"),
        (as_report(pem), "a certificate and not a report"),
        (
            as_report(&[b'0'; MAX_SIZE + 1]),
            "larger than the limit of 256 KiB",
        ),
        (as_certificate(&report), "neither PEM nor DER"),
        (
            as_certificate(&[pem, &pem[..200]].concat()),
            "a PEM block has no end",
        ),
        (
            as_certificate(&chip.root.revoke(&[])),
            "PEM of \"X509 CRL\"",
        ),
        (as_certificate(&pem.repeat(33)), "33 of CERTIFICATE"),
        (
            Crl::parse_all(&chip.leaf.der()).unwrap_err().to_string(),
            "not a revocation list",
        ),
        (
            input::load("/dev/zero".as_ref(), Certificate::parse_all)
                .unwrap_err()
                .to_string(),
            "/dev/zero: larger",
        ),
    ];
    for (message, cause) in cases {
        assert!(message.contains(cause), "{message:?} lacks {cause:?}");
    }
}
