//! Whether the guest is the one that the verifier expects, and keeps the host out.

use super::{
    Policy, Report,
    report::{guest, is_zero},
};
use crate::verdict::Verdict;

pub fn judge(report: &Report, policy: &Policy, verdict: &mut Verdict) {
    judge_measurement(report, policy, verdict);
    judge_report_data(report, policy, verdict);
    judge_launch(report, policy, verdict);
    judge_vmpl(report, policy, verdict);
    judge_exposure(report, policy, verdict);
}

fn judge_measurement(report: &Report, policy: &Policy, verdict: &mut Verdict) {
    match policy.measurements.as_slice() {
        [] => verdict.lacks(
            "measurement",
            "the launch measurement, so this may be anyone's guest (--measurement)",
            policy.authentic_only,
        ),
        allowed => verdict.one_of("measurement", allowed, report.measurement()),
    }
    if policy.measurements.is_empty() || !policy.measurement_covers_guest {
        verdict.qualify("the guest and pageblind are not verified");
        verdict.skip(
            "the guest's kernel and pageblind: a cloud's launch measurement often covers \
             firmware alone (--measurement-covers-guest, if yours covers them)",
        );
    }
}

fn judge_report_data(report: &Report, policy: &Policy, verdict: &mut Verdict) {
    let actual = report.report_data();
    if let Some(claims) = &report.azure {
        verdict.one_of("azure_claims", &[claims.report_data], actual);
        verdict.skip("Azure's virtual TPM, whose quote would cover the guest's boot");
    }
    let Some(expected) = policy.report_data else {
        let what = "the report data, so this may be an old report (--report-data)";
        return verdict.lacks("report_data", what, policy.authentic_only);
    };
    if is_zero(&expected) {
        verdict.qualify("report data of zeros does not show that the report is new");
    }
    // On Azure the guest's own bytes are in the claims, which the report data binds.
    let user_data = report.azure.as_ref().and_then(|claims| claims.user_data());
    let actual = user_data.filter(|_| expected != *actual).unwrap_or(*actual);
    verdict.one_of("report_data", &[expected], &actual);
}

/// What the host gave at launch, beside the guest's memory.
fn judge_launch(report: &Report, policy: &Policy, verdict: &mut Verdict) {
    let fields = &report.fields;
    match policy.host_data {
        Some(expected) => verdict.one_of("host_data", &[expected], &fields.host_data),
        None if is_zero(&fields.host_data) => {}
        None => verdict.skip("the host data that the guest was launched with (--host-data)"),
    }
    if !policy.id_keys.is_empty() {
        verdict.one_of("id_key", &policy.id_keys, &fields.id_key_digest);
    } else if policy.author_keys.is_empty() && !is_zero(&fields.id_key_digest) {
        verdict.skip("who signed the guest's ID block (--id-key)");
    }
    if !policy.author_keys.is_empty() {
        verdict.one_of("author_key", &policy.author_keys, &fields.author_key_digest);
    }
}

fn judge_vmpl(report: &Report, policy: &Policy, verdict: &mut Verdict) {
    if policy.authentic_only && policy.max_vmpl.is_none() {
        return verdict.skip("who asked for the report, which may be the host (--max-vmpl)");
    }
    // The host can ask for a report on a guest too, and its level is all ones.
    let (vmpl, most) = (
        report.fields.vmpl.get(),
        policy.max_vmpl.unwrap_or(0).min(3),
    );
    verdict.check("vmpl", vmpl <= most, format_args!("at most {most}"), vmpl);
}

/// The guest's own policy can open its memory to the host.
fn judge_exposure(report: &Report, policy: &Policy, verdict: &mut Verdict) {
    let debug = report.guest(guest::DEBUG_ALLOWED);
    if debug && (policy.insecure_allow_debug || policy.authentic_only) {
        verdict.qualify("the host can read and change this debug guest's memory");
        verdict.skip("that the guest keeps any secret: it allows debugging");
    } else {
        let fault = debug.then(|| "debugging allowed (--insecure-allow-debug accepts it)".into());
        verdict.require("debug", "a guest that forbids debugging", fault);
    }

    let agent = report.guest(guest::MIGRATION_AGENT_ALLOWED);
    if agent && (policy.insecure_allow_migration_agent || policy.authentic_only) {
        verdict.qualify("a migration agent can export this guest's memory");
        verdict.skip("the migration agent that this guest allows");
    } else {
        let fault = "one allowed (--insecure-allow-migration-agent accepts it)";
        let expected = "a guest that forbids a migration agent";
        verdict.require("migration_agent", expected, agent.then(|| fault.into()));
    }
}
