//! What a report and its certificate say, for programs and for people.

use serde_json::{Value, json};

use super::{
    Certificate, Product, Report, Tcb,
    endorsement::{Endorsement, Holder},
    report::{guest, is_zero, platform},
    signed::rfc3339,
};
use crate::verdict::Verdict;

pub fn describe(
    report: &Report,
    product: Product,
    leaf: &Endorsement,
    root: &Certificate,
    verdict: &mut Verdict,
) {
    let details = [
        ("report", report_json(report, product)),
        ("side_channels", side_channels_json(report)),
        ("leaf", leaf_json(leaf)),
        ("ark_sha256", json!(hex::encode(root.fingerprint()))),
    ];
    verdict
        .details
        .extend(details.map(|(name, value)| (name.into(), value)));
    state_identity(report, product, leaf, verdict);
    state_side_channels(report, verdict);
}

fn state_identity(report: &Report, product: Product, leaf: &Endorsement, verdict: &mut Verdict) {
    let fields = &report.fields;
    let (version, firmware) = (fields.version, firmware(report));
    verdict.fact(
        "report",
        format_args!("SEV-SNP version {version}, {product}, firmware {firmware}"),
    );
    match leaf.holder {
        Holder::Chip(id) => verdict.fact("VCEK of chip", hex::encode(id)),
        Holder::Provider(name) => verdict.fact("VLEK of provider", name),
    }
    verdict.fact("TCB", Tcb::decode(fields.reported_tcb, product));
    verdict.fact("launch measurement", hex::encode(fields.measurement));
    verdict.fact("report data", hex::encode(fields.report_data));
    report.azure.describe(verdict);
    verdict.fact("host data", hex::encode(fields.host_data));
    if !is_zero(&fields.id_key_digest) {
        verdict.fact("ID key", hex::encode(fields.id_key_digest));
    }
    verdict.fact("VMPL", fields.vmpl);
}

fn state_side_channels(report: &Report, verdict: &mut Verdict) {
    verdict.debugging(report.guest(guest::DEBUG_ALLOWED));
    verdict.smt(Some(report.platform(platform::SMT_ENABLED)));
    let mut state = |name, set, yes, no| verdict.fact(name, if set { yes } else { no });
    state(
        "ciphertext hiding",
        report.platform(platform::CIPHERTEXT_HIDING),
        "enabled",
        "disabled: the host can see when memory changes, or repeats a value",
    );
    state(
        "page swapping",
        report.guest(guest::PAGE_SWAP_DISABLED),
        "disabled",
        "allowed: the host can have the firmware move the guest's pages",
    );
}

fn firmware(report: &Report) -> String {
    let [build, minor, major, _] = report.fields.firmware;
    format!("{major}.{minor}.{build}")
}

fn report_json(report: &Report, product: Product) -> Value {
    let fields = &report.fields;
    let tcb = |raw| {
        let mut levels = tcb_json(&Tcb::decode(raw, product));
        levels["raw"] = hex::encode(raw).into();
        levels
    };
    let cpuid = report.cpuid().map(|[family, model, stepping]| {
        json!({ "family": family, "model": model, "stepping": stepping })
    });
    let [launch_mitigations, current_mitigations] = (fields.mitigations)
        .map(|vector| (fields.version >= 5).then(|| format!("{:#x}", vector.get())));
    json!({
        "product": product.to_string(),
        "version": fields.version.get(),
        "vmpl": fields.vmpl.get(),
        "guest_svn": fields.guest_svn.get(),
        "policy": format!("{:#x}", fields.policy.get()),
        "debug_allowed": report.guest(guest::DEBUG_ALLOWED),
        "migration_agent_allowed": report.guest(guest::MIGRATION_AGENT_ALLOWED),
        "signing_key": report.signing_key().to_string(),
        "measurement": hex::encode(fields.measurement),
        "report_data": hex::encode(fields.report_data),
        "host_data": hex::encode(fields.host_data),
        "family_id": hex::encode(fields.family_id),
        "image_id": hex::encode(fields.image_id),
        "id_key_digest": hex::encode(fields.id_key_digest),
        "author_key_digest": hex::encode(fields.author_key_digest),
        "report_id": hex::encode(fields.report_id),
        "chip_id": hex::encode(fields.chip_id),
        "platform_info": format!("{:#x}", fields.platform_info.get()),
        "cpuid": cpuid,
        "firmware": firmware(report),
        "reported_tcb": tcb(fields.reported_tcb),
        "current_tcb": tcb(fields.current_tcb),
        "committed_tcb": tcb(fields.committed_tcb),
        "launch_tcb": tcb(fields.launch_tcb),
        "launch_mitigations": launch_mitigations,
        "current_mitigations": current_mitigations,
    })
}

fn side_channels_json(report: &Report) -> Value {
    json!({
        "smt_enabled": report.platform(platform::SMT_ENABLED),
        "smt_allowed": report.guest(guest::SMT_ALLOWED),
        "ciphertext_hiding_enabled": report.platform(platform::CIPHERTEXT_HIDING),
        "ciphertext_hiding_required": report.guest(guest::CIPHERTEXT_HIDING),
        "page_swap_disabled": report.guest(guest::PAGE_SWAP_DISABLED),
        "rapl_disabled": report.platform(platform::RAPL_DISABLED),
        "rapl_forbidden": report.guest(guest::RAPL_DISABLED),
        "alias_check_complete": report.platform(platform::ALIAS_CHECK_COMPLETE),
    })
}

fn leaf_json(leaf: &Endorsement) -> Value {
    let [not_before, not_after] = leaf.certificate.validity().map(rfc3339);
    let (hwid, csp_id) = match leaf.holder {
        Holder::Chip(id) => (Some(hex::encode(id)), None),
        Holder::Provider(name) => (None, Some(name)),
    };
    json!({
        "product_name": leaf.product_name,
        "not_before": not_before,
        "not_after": not_after,
        "serial": hex::encode(leaf.certificate.serial()),
        "tcb": tcb_json(&leaf.tcb),
        "hwid": hwid,
        "csp_id": csp_id,
    })
}

fn tcb_json(Tcb(levels): &Tcb) -> Value {
    levels
        .iter()
        .map(|(part, &level)| (part.name(), level))
        .collect()
}
