//! Checks that the evidence binds the claims, and that the claims are the expected ones.

use serde_json::json;
use trust::evidence::{Claims, DevelopmentKey, Evidence};

use super::Bundle;
use crate::{
    input::{Unusable, unusable},
    report::Report,
    snp::{self, Certificate, Role},
    tdx,
    verdict::Verdict,
};

#[derive(Clone, Debug, Default)]
pub struct Policy {
    /// What is asked of any hardware, and of SEV-SNP's alone.
    pub snp: snp::Policy,
    pub tdx: tdx::Policy,
    /// pageblind's measurements to accept.
    pub measurements: Vec<[u8; 32]>,
    pub nonce: Option<Vec<u8>>,
    pub channel_key: Option<[u8; 32]>,
    /// Accepts a development key, or the simulator's, with which anyone can claim anything.
    pub insecure_dev_attestation: bool,
}

impl Bundle {
    pub fn verify(&self, policy: &Policy) -> Result<Verdict, Unusable> {
        let mut verdict = match &self.evidence {
            Evidence::Snp {
                report,
                certificates,
            } => {
                let report = with_certificates(report, certificates, &policy.snp)?;
                judge_hardware(&Report::Snp(report.into()), &self.claims, policy)?
            }
            Evidence::Tdx { quote } => {
                let quote = tdx::Quote::bare(quote)
                    .map_err(|error| unusable!("the bundle's quote: {error}"))?;
                judge_hardware(&Report::Tdx(quote.into()), &self.claims, policy)?
            }
            Evidence::Development {
                public_key,
                signature,
            } => judge_development(public_key, signature, &self.claims, policy),
        };
        judge_claims(&self.claims, policy, &mut verdict);
        describe(&self.claims, &mut verdict);
        Ok(verdict)
    }
}

fn with_certificates(
    report: &[u8],
    table: &[u8],
    policy: &snp::Policy,
) -> Result<snp::Report, Unusable> {
    let mut report =
        snp::Report::bare(report).map_err(|error| unusable!("the bundle's report: {error}"))?;
    match Certificate::parse_table(table) {
        Ok(sent) => report.certificates = sent,
        Err(error) if policy.supplied(Role::Leaf).next().is_none() => {
            return Err(unusable!(
                "the bundle's certificates: {error}; give the VCEK or VLEK with --cert"
            ));
        }
        Err(_) => {}
    }
    Ok(report)
}

fn judge_hardware(report: &Report, claims: &Claims, policy: &Policy) -> Result<Verdict, Unusable> {
    let mut bound = policy.snp.clone();
    bound.report_data = Some(claims.report_data());
    bound.insecure_allow_simulator |= policy.insecure_dev_attestation;
    let mut verdict = report.verify(&bound, &policy.tdx)?;
    if let Some(expected) = policy.snp.report_data {
        verdict.one_of("report_data", &[expected], report.report_data());
    }
    verdict
        .details
        .entry("evidence")
        .or_insert(json!("sev_snp"));
    Ok(verdict)
}

fn judge_development(
    public_key: &[u8; 32],
    signature: &[u8; 64],
    claims: &Claims,
    policy: &Policy,
) -> Verdict {
    let mut verdict = Verdict::default();
    let actual = "a development key";
    if policy.snp.needs_hardware() || policy.tdx.own_demand().is_some() {
        verdict.check(
            "evidence",
            false,
            "a real chip's report, to meet the policy",
            actual,
        );
    } else if !policy.insecure_dev_attestation {
        let actual = format!("{actual} (--insecure-dev-attestation accepts it)");
        verdict.check("evidence", false, "a real chip's report", actual);
    }
    let forged = !DevelopmentKey::signed(public_key, signature, claims);
    verdict.require(
        "signature",
        "the development key's signature of these claims",
        forged.then(|| "a signature by another key, or of other claims".into()),
    );
    verdict.qualify("only by a development key, which proves nothing");
    verdict.skip("the hardware, the guest and pageblind: anyone can make a development key");
    verdict.fact("development key", hex::encode(public_key));
    verdict
        .details
        .insert("evidence".into(), json!("development"));
    verdict
}

fn judge_claims(claims: &Claims, policy: &Policy, verdict: &mut Verdict) {
    let excused = policy.snp.authentic_only;
    match &policy.nonce {
        Some(nonce) => verdict.equal("nonce", hex::encode(nonce), hex::encode(&claims.nonce)),
        None => {
            let what = "the nonce, so this may be an old bundle (--nonce)";
            verdict.lacks("nonce", what, excused);
        }
    }
    match policy.measurements.as_slice() {
        [] => {
            let what = "pageblind's measurement, so any program may be running (--measurement)";
            verdict.lacks("pageblind_measurement", what, excused);
        }
        allowed => verdict.one_of("pageblind_measurement", allowed, &claims.measurement),
    }
    match (policy.channel_key, claims.channel_key) {
        (None, None) => {}
        (None, Some(_)) => verdict.skip("that the channel key is your peer's (--channel-key)"),
        (expected, actual) => verdict.equal("channel_key", spell(expected), spell(actual)),
    }
}

fn describe(claims: &Claims, verdict: &mut Verdict) {
    let (nonce, measurement) = (hex::encode(&claims.nonce), hex::encode(claims.measurement));
    verdict.fact("nonce", &nonce);
    verdict.fact("pageblind measurement", &measurement);
    verdict.fact("channel key", spell(claims.channel_key));
    let channel_key = claims.channel_key.map(hex::encode);
    let claims = json!({ "nonce": nonce, "measurement": measurement, "channel_key": channel_key });
    verdict.details.insert("claims".into(), claims);
}

fn spell(key: Option<[u8; 32]>) -> String {
    key.map_or_else(|| "none".into(), hex::encode)
}
