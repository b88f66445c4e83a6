//! Checks that Intel vouches for a quote, and that the quote meets a policy.

use dcap_qvl::{PckCertFlag, QuoteClaims, QuotePolicy, TcbStatus, verify::QuoteVerifier};

use super::{Policy, Quote, describe::describe};
use crate::{
    input::{Unusable, unusable},
    snp::{self, guest},
    verdict::Verdict,
};

/// `common` holds what is asked of any hardware. What it asks of SEV-SNP alone, no quote meets.
pub fn verify(quote: &Quote, own: &Policy, common: &snp::Policy) -> Result<Verdict, Unusable> {
    let mut verdict = Verdict::default();
    let vouched = judge_endorsement(quote, own, common, &mut verdict)?;
    if common.authentic_only {
        verdict.qualify("only as signed by a real chip");
    }
    if let Some(option) = common.own_demand() {
        let expected = format_args!("an SEV-SNP report, for {option}");
        verdict.check("evidence", false, expected, "a TDX quote");
    }
    guest::judge_measurement(quote.measurement(), common, &mut verdict);
    guest::judge_report_data(quote.report_data(), &quote.azure, common, &mut verdict);
    judge_boot(quote, own, &mut verdict);
    guest::judge_exposure(
        quote.allows_debugging(),
        quote.allows_agent(),
        common,
        &mut verdict,
    );
    if let Some(claims) = &vouched {
        judge_machine(claims, common, &mut verdict);
    }
    describe(quote, vouched.as_ref(), &mut verdict);
    Ok(verdict)
}

/// What Intel says of the machine, if it vouches for the quote.
fn judge_endorsement(
    quote: &Quote,
    own: &Policy,
    common: &snp::Policy,
    verdict: &mut Verdict,
) -> Result<Option<QuoteClaims>, Unusable> {
    let collateral = own.collateral.as_ref().ok_or_else(|| {
        let machine = quote.fmspc().map(|fmspc| format!(" for FMSPC {fmspc}"));
        let machine = machine.unwrap_or_default();
        unusable!("a TDX quote needs Intel's collateral{machine} (--collateral)")
    })?;
    let verifier =
        (own.insecure_test_root.clone()).map_or_else(QuoteVerifier::new_prod, QuoteVerifier::new);
    // Those two have checks of their own.
    let verifier = verifier.allow_debug(true).allow_service_td(true);
    let time = common.time();
    let seconds = time.timestamp().max(0) as u64;
    let vouched = verifier.verify_with_policy(
        quote.as_bytes(),
        &*collateral.0,
        seconds,
        &QuotePolicy::claims_only(seconds),
    );
    let expected = format!(
        "one that Intel's pinned root vouches for, by collateral that is valid at {}",
        snp::rfc3339(time)
    );
    let fault = vouched.as_ref().err().map(|error| format!("{error:#}"));
    verdict.require("quote", expected, fault);
    Ok(vouched.ok())
}

fn judge_boot(quote: &Quote, policy: &Policy, verdict: &mut Verdict) {
    if !policy.rtmrs.is_empty() {
        let rtmrs = quote.rtmrs();
        verdict.registers("rtmr", &policy.rtmrs, |index| {
            rtmrs.get(usize::from(index)).copied()
        });
    } else if quote.azure.claims.is_none() {
        verdict.skip("the registers that cover the guest's boot (--rtmr)");
    }
    let actual = &quote.fields.mr_config_id;
    match policy.config_id {
        Some(expected) => verdict.one_of("config_id", &[expected], actual),
        None if *actual == [0; 48] => {}
        None => verdict.skip("the configuration that the guest was launched with (--config-id)"),
    }
}

fn judge_machine(claims: &QuoteClaims, policy: &snp::Policy, verdict: &mut Verdict) {
    let tcb = &claims.tcb;
    let fault = (tcb.status != TcbStatus::UpToDate).then(|| {
        let words = [&[tcb.status.to_string()][..], &tcb.advisory_ids].concat();
        words.join(", ")
    });
    match fault {
        Some(fault) if !policy.has_floor() => {
            verdict.qualify("its firmware may have known flaws");
            verdict.skip(format_args!(
                "the machine's level, which Intel calls {fault}"
            ));
        }
        fault => {
            let advise = |fault| format!("{fault}; --insecure-allow-old-firmware accepts it");
            verdict.require(
                "firmware",
                "a level that Intel calls UpToDate",
                fault.map(advise),
            );
            verdict.skip(format_args!(
                "flaws found after Intel's evaluation {}, from which the collateral is",
                tcb.eval_data_number
            ));
        }
    }
    if policy.require_no_smt {
        let fault = match claims.platform.pck.smt_enabled {
            PckCertFlag::False => None,
            PckCertFlag::True => Some("SMT enabled".into()),
            PckCertFlag::Undefined => Some("a certificate that does not say".into()),
        };
        verdict.require("smt", "SMT disabled", fault);
    }
}
