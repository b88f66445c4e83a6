//! Short ways to ask for a verdict.

use std::time::{Duration, SystemTime};

use pageblind_attest::{
    Verdict,
    snp::{self, Certificate, Policy, Report, Roots, Time},
};

use crate::authority::{Chip, Holder};

pub const VERIFIED: [&str; 0] = [];

pub fn certificates(holders: &[&Holder]) -> Vec<Certificate> {
    let parse = |holder: &&Holder| Certificate::parse_all(&holder.pem).unwrap();
    holders.iter().flat_map(parse).collect()
}

/// Has the chip's certificates, trusts its root, and expects its unedited report.
pub fn trusting(chip: &Chip) -> Policy {
    Policy {
        roots: Roots::insecure_test_root(certificates(&[&chip.root]).remove(0)),
        certificates: certificates(&[&chip.leaf, &chip.intermediate, &chip.root]),
        measurements: vec![[0xab; 48]],
        report_data: Some([0; 64]),
        ..Default::default()
    }
}

pub fn verify(report: &[u8], policy: &Policy) -> Verdict {
    snp::verify(&Report::parse(report).unwrap(), policy).unwrap()
}

pub fn failures(report: &[u8], policy: &Policy) -> Vec<&'static str> {
    names(&verify(report, policy))
}

pub fn names(verdict: &Verdict) -> Vec<&'static str> {
    let names: Vec<_> = verdict.failures().map(|check| check.name).collect();
    assert_eq!(verdict.verified(), names.is_empty());
    names
}

pub fn admits(verdict: &Verdict, unchecked: &str) -> bool {
    verdict
        .not_checked
        .iter()
        .any(|what| what.contains(unchecked))
}

pub fn in_days(days: u64) -> Option<Time> {
    Some((SystemTime::now() + Duration::from_secs(days * 86_400)).into())
}

pub fn flipped(bytes: &[u8], bit: usize) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    bytes[bit / 8] ^= 1 << (bit % 8);
    bytes
}

pub fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect()
}
