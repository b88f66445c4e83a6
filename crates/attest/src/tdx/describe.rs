//! What a quote and its collateral say, for programs and for people.

use dcap_qvl::{PckCertFlag, QuoteClaims};
use serde_json::json;

use super::Quote;
use crate::verdict::Verdict;

/// `vouched` is what Intel says of the machine.
pub fn describe(quote: &Quote, vouched: Option<&QuoteClaims>, verdict: &mut Verdict) {
    let (fields, version) = (&quote.fields, quote.parsed.header.version);
    let rtmrs = quote.rtmrs().map(hex::encode);
    let status = vouched.map(|claims| claims.tcb.status.to_string());
    let smt = vouched.map(|claims| claims.platform.pck.smt_enabled);
    let smt =
        smt.and_then(|flag| (flag != PckCertFlag::Undefined).then_some(flag == PckCertFlag::True));

    verdict.fact("report", format_args!("TDX quote of version {version}"));
    verdict.fact("TCB", status.as_deref().unwrap_or("unknown"));
    verdict.fact("launch measurement", hex::encode(fields.mr_td));
    for (name, rtmr) in ["RTMR 0", "RTMR 1", "RTMR 2", "RTMR 3"]
        .into_iter()
        .zip(&rtmrs)
    {
        verdict.fact(name, rtmr);
    }
    verdict.fact("report data", hex::encode(fields.report_data));
    quote.azure.describe(verdict);
    verdict.fact("configuration", hex::encode(fields.mr_config_id));
    verdict.debugging(quote.allows_debugging());
    verdict.smt(smt);

    let report = json!({
        "product": "TDX",
        "version": version,
        "attributes": format!("{:#x}", quote.attributes()),
        "debug_allowed": quote.allows_debugging(),
        "migration_agent_allowed": quote.allows_agent(),
        "measurement": hex::encode(fields.mr_td),
        "report_data": hex::encode(fields.report_data),
        "rtmrs": rtmrs,
        "config_id": hex::encode(fields.mr_config_id),
        "owner": hex::encode(fields.mr_owner),
        "owner_config": hex::encode(fields.mr_owner_config),
        "module_measurement": hex::encode(fields.mr_seam),
        "tee_tcb_svn": hex::encode(fields.tee_tcb_svn),
        "fmspc": quote.fmspc(),
        "tcb_status": status,
        "advisories": vouched.map(|claims| &claims.tcb.advisory_ids),
    });
    let details = [
        ("evidence", json!("tdx")),
        ("report", report),
        ("side_channels", json!({ "smt_enabled": smt })),
    ];
    (verdict.details).extend(details.map(|(name, value)| (name.into(), value)));
}
