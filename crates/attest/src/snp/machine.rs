//! Whether the machine under the guest is one to trust.

use super::{
    Policy, Product, Report, Tcb, floor,
    report::{guest, platform},
    tcb::Part,
};
use crate::verdict::Verdict;

pub fn judge(report: &Report, product: Product, policy: &Policy, verdict: &mut Verdict) {
    if !policy.products.is_empty() {
        let names = Vec::from_iter(policy.products.iter().map(Product::to_string));
        let passed = policy.products.contains(&product);
        verdict.check("allowed_product", passed, names.join(" or "), product);
    }
    judge_floor(report, product, policy, verdict);
    judge_minimum(report, product, policy, verdict);
    judge_aliases(report, policy, verdict);
    if policy.require_no_smt {
        verdict.require("smt", "SMT disabled", smt_fault(report));
    }
}

fn judge_floor(report: &Report, product: Product, policy: &Policy, verdict: &mut Verdict) {
    let (levels, fault) = match report.cpuid().map(|cpuid| (cpuid, floor::of(cpuid))) {
        Some((_, Some(floor))) => (format!(", {floor}"), shortfall(report, product, &floor)),
        Some(([family, model, stepping], None)) => {
            let cpu = format!("family {family:#x}, model {model:#x}, stepping {stepping}");
            (String::new(), Some(format!("{cpu}, for which it has none")))
        }
        None => {
            let fault = "a report of version 2, which only older firmware makes";
            (String::new(), Some(fault.into()))
        }
    };
    let floor = format!("the built-in floor of {} for {product}", floor::DATE);
    if fault.is_some() && !policy.has_floor() {
        verdict.qualify("its firmware may have known flaws");
        return verdict.skip(format_args!("{floor}, which it does not reach"));
    }
    let fault = fault.map(|fault| format!("{fault}; --insecure-allow-old-firmware accepts it"));
    verdict.require("firmware", format_args!("{floor}{levels}"), fault);
    verdict.skip("flaws of firmware and microcode that the floor does not cover (--min-tcb)");
}

fn judge_minimum(report: &Report, product: Product, policy: &Policy, verdict: &mut Verdict) {
    let minimum = policy.min_tcb.of(product);
    if minimum.is_empty() {
        // Another product's levels say nothing of this one, and no floor stands in for them.
        if !policy.min_tcb.is_empty() && !policy.has_floor() {
            let expected = format!("a product that {} names", policy.min_tcb);
            verdict.check("min_tcb", false, expected, product);
        }
        return;
    }
    let fault = shortfall(report, product, &minimum);
    verdict.require("min_tcb", format_args!("at least {minimum}"), fault);
    if minimum.0.contains_key(&Part::Fmc) && product != Product::Turin {
        verdict.skip(format_args!(
            "the minimum for fmc, which {product} does not have"
        ));
    }
}

/// A guest that was launched on older firmware may have been broken into then.
fn shortfall(report: &Report, product: Product, minimum: &Tcb) -> Option<String> {
    let fields = &report.fields;
    let stages = [
        ("reported", fields.reported_tcb),
        ("at launch", fields.launch_tcb),
        ("committed", fields.committed_tcb),
        ("current", fields.current_tcb),
    ];
    stages.into_iter().find_map(|(stage, raw)| {
        let tcb = Tcb::decode(raw, product);
        (!tcb.reaches(minimum)).then(|| format!("{tcb} ({stage})"))
    })
}

fn judge_aliases(report: &Report, policy: &Policy, verdict: &mut Verdict) {
    let unchecked = !report.platform(platform::ALIAS_CHECK_COMPLETE);
    let waived = policy.insecure_allow_memory_aliases || policy.authentic_only;
    if unchecked && waived && !policy.require_alias_check {
        verdict.qualify("its memory may have aliases");
        return verdict.skip("that no memory has a second address, by which the host could write");
    }
    let fault = "no such check (--insecure-allow-memory-aliases accepts it)";
    let expected = "firmware that has checked the memory for aliases";
    verdict.require("alias_check", expected, unchecked.then(|| fault.into()));
}

fn smt_fault(report: &Report) -> Option<String> {
    // A guest that allows SMT could be moved to a machine where it is on.
    let may_move = report.guest(guest::SMT_ALLOWED) && report.guest(guest::MIGRATION_AGENT_ALLOWED);
    match report.platform(platform::SMT_ENABLED) {
        true => Some("SMT enabled".into()),
        false => {
            may_move.then(|| "SMT off here, but a guest that allows it and may migrate".into())
        }
    }
}
