//! Whether the guest is the one that the verifier expects, and keeps the host out. TDX shares some of it.

use super::{
    Policy, Report,
    report::{guest, is_zero},
};
use crate::{azure::Paravisor, verdict::Verdict};

pub fn judge(report: &Report, policy: &Policy, verdict: &mut Verdict) {
    judge_measurement(report.measurement(), policy, verdict);
    judge_report_data(report.report_data(), &report.azure, policy, verdict);
    judge_launch(report, policy, verdict);
    judge_vmpl(report, policy, verdict);
    let [debug, agent] =
        [guest::DEBUG_ALLOWED, guest::MIGRATION_AGENT_ALLOWED].map(|bit| report.guest(bit));
    judge_exposure(debug, agent, policy, verdict);
}

pub fn judge_measurement(actual: &[u8; 48], policy: &Policy, verdict: &mut Verdict) {
    match policy.measurements.as_slice() {
        [] => verdict.lacks(
            "measurement",
            "the launch measurement, so this may be anyone's guest (--measurement)",
            policy.authentic_only,
        ),
        allowed => verdict.one_of("measurement", allowed, actual),
    }
    if policy.measurements.is_empty() || !policy.measurement_covers_guest {
        verdict.qualify("the guest and pageblind are not verified");
        verdict.skip(
            "the guest's kernel and pageblind: a cloud's launch measurement often covers \
             firmware alone (--measurement-covers-guest, if yours and the registers cover them)",
        );
    }
}

pub fn judge_report_data(
    actual: &[u8; 64],
    azure: &Paravisor,
    policy: &Policy,
    verdict: &mut Verdict,
) {
    azure.judge(actual, &policy.tpm, policy.authentic_only, verdict);
    let Some(expected) = policy.report_data else {
        // Azure makes the report at boot, and only the TPM answers a nonce.
        let what = "the report data, so this may be an old report (--report-data)";
        return verdict.lacks(
            "report_data",
            what,
            policy.authentic_only || azure.quote.is_some(),
        );
    };
    if is_zero(&expected) {
        verdict.qualify("report data of zeros does not show that the report is new");
    }
    // On Azure the guest's own bytes are in the claims, which the report data binds.
    let actual = azure
        .user_data()
        .filter(|_| expected != *actual)
        .unwrap_or(*actual);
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
    if vmpl != 0 {
        verdict
            .qualify("from below VMPL0, so it cannot vouch for the kernel platform or a monitor");
    }
}

/// The guest's own policy can open its memory to the host.
pub fn judge_exposure(debug: bool, agent: bool, policy: &Policy, verdict: &mut Verdict) {
    if debug && (policy.insecure_allow_debug || policy.authentic_only) {
        verdict.qualify("the host can read and change this debug guest's memory");
        verdict.skip("that the guest keeps any secret: it allows debugging");
    } else {
        let fault = debug.then(|| "debugging allowed (--insecure-allow-debug accepts it)".into());
        verdict.require("debug", "a guest that forbids debugging", fault);
    }

    if agent && (policy.insecure_allow_migration_agent || policy.authentic_only) {
        verdict.qualify("a migration agent can export this guest's memory");
        verdict.skip("the migration agent that this guest allows");
    } else {
        let fault = "one allowed (--insecure-allow-migration-agent accepts it)";
        let expected = "a guest that forbids a migration agent";
        verdict.require("migration_agent", expected, agent.then(|| fault.into()));
    }
}
