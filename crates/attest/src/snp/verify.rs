//! Checks that AMD vouches for a report, and that the report meets a policy.

use super::{
    Certificate, Policy, Report, Tcb,
    certificate::Role,
    chain::Chain,
    describe::describe,
    endorsement::{Endorsement, Holder},
    guest, kds, machine,
    report::{VERSIONS, is_zero},
    simulator,
};
use crate::{
    input::{Unusable, unusable},
    verdict::Verdict,
};

/// Runs every check, whether or not an earlier one failed. Without a certificate for the report's
/// key there is no verdict, and the error says where to get one.
pub fn verify(report: &Report, policy: &Policy) -> Result<Verdict, Unusable> {
    let policy = &policy.completed_by(&report.certificates);
    let verdicts = policy
        .supplied(Role::Leaf)
        .map(|leaf| verify_with(leaf, report, policy));
    let best = verdicts.min_by_key(|verdict| match verdict {
        Ok(verdict) => verdict.failures().count(),
        Err(_) => usize::MAX,
    });
    best.unwrap_or_else(|| {
        Err(unusable!(
            "no VCEK or VLEK (--cert): {}",
            kds::directions(report)
        ))
    })
}

fn verify_with(leaf: &Certificate, report: &Report, policy: &Policy) -> Result<Verdict, Unusable> {
    let leaf = Endorsement::of(leaf)?;
    let chain = Chain::build(&leaf, policy);
    let product = report.product().unwrap_or(leaf.product);
    let mut verdict = Verdict::default();

    if chain.is_simulated {
        simulator::judge(policy, &mut verdict);
    }
    let version = report.fields.version.get();
    let versions = format!("{} to {}", VERSIONS.start(), VERSIONS.end());
    verdict.check("version", VERSIONS.contains(&version), versions, version);
    verdict.require(
        "signature",
        "an ECDSA P-384 signature by the certificate's key",
        report.signature_fault(leaf.certificate.key()),
    );
    match_endorsement(report, &leaf, &mut verdict);
    chain.judge(policy, &mut verdict);
    if policy.authentic_only {
        verdict.qualify("only as signed by a real chip");
    }
    guest::judge(report, policy, &mut verdict);
    machine::judge(report, product, policy, &mut verdict);
    describe(report, product, &leaf, &chain.root, &mut verdict);
    Ok(verdict)
}

/// The report must say of its chip what AMD says of the key. Expected values are AMD's.
fn match_endorsement(report: &Report, leaf: &Endorsement, verdict: &mut Verdict) {
    verdict.equal("signing_key", leaf.kind(), report.signing_key());
    match (report.product(), report.cpuid()) {
        (Some(product), _) => verdict.equal("product", leaf.product, product),
        (None, Some([family, model, _])) => {
            let actual = format!("family {family:#x}, model {model:#x}");
            verdict.check("product", false, leaf.product, actual);
        }
        (None, None) => {}
    }
    let reported = Tcb::decode(report.fields.reported_tcb, leaf.product);
    verdict.equal("tcb", &leaf.tcb, &reported);
    match (&leaf.holder, report.chip_id()) {
        (Holder::Chip(certified), Some(chip_id)) => {
            let passed = certified.len() >= leaf.product.chip_id_size()
                && chip_id.strip_prefix(*certified).is_some_and(is_zero);
            verdict.check(
                "chip_id",
                passed,
                hex::encode(certified),
                hex::encode(chip_id),
            );
        }
        (Holder::Chip(_), None) => verdict.skip("the chip's ID, which the host has masked"),
        (Holder::Provider(_), _) => {
            verdict.skip("which chip signed: a provider's chips share a VLEK")
        }
    }
}
