//! Azure's evidence. The hardware vouches for a paravisor, that for the key of its virtual TPM, and
//! the TPM for the guest.

pub(crate) mod hcl;
mod tpm;

use std::collections::BTreeMap;

use serde_json::json;
pub(crate) use tpm::Quote;

use crate::verdict::Verdict;

/// What the TPM's quote must say. If anything is set, evidence without such a quote is rejected.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub nonce: Option<Vec<u8>>,
    /// Of the SHA-256 bank.
    pub pcrs: BTreeMap<u8, [u8; 32]>,
}

impl Policy {
    pub(crate) fn is_empty(&self) -> bool {
        self.nonce.is_none() && self.pcrs.is_empty()
    }
}

/// What comes with the hardware's report.
#[derive(Clone, Debug, Default)]
pub(crate) struct Paravisor {
    pub claims: Option<hcl::Claims>,
    pub quote: Option<Quote>,
}

impl Paravisor {
    /// What the guest asked the paravisor to vouch for.
    pub fn user_data(&self) -> Option<[u8; 64]> {
        self.claims.as_ref()?.user_data()
    }

    /// A missing nonce may be `excused`.
    pub fn judge(
        &self,
        report_data: &[u8; 64],
        policy: &Policy,
        excused: bool,
        verdict: &mut Verdict,
    ) {
        if let Some(claims) = &self.claims {
            verdict.one_of("azure_claims", &[claims.report_data], report_data);
        }
        match &self.quote {
            Some(quote) => {
                let key = self.claims.as_ref().and_then(hcl::Claims::tpm_key);
                quote.judge(key.as_ref(), verdict);
                judge_nonce(quote, policy, excused, verdict);
                judge_pcrs(quote, policy, verdict);
            }
            None if !policy.is_empty() => {
                let expected = "a quote of Azure's virtual TPM, for --nonce or --pcr";
                verdict.check("tpm_quote", false, expected, "evidence without one");
            }
            None if self.claims.is_some() => {
                verdict.skip("Azure's virtual TPM, whose quote would cover the guest's boot");
            }
            None => {}
        }
    }

    pub fn describe(&self, verdict: &mut Verdict) {
        if let Some(user_data) = self.user_data() {
            verdict.fact("Azure user data", hex::encode(user_data));
        }
        let claims = self.claims.as_ref().map(|claims| &claims.json);
        verdict.details.insert("azure_claims".into(), json!(claims));
        if let Some(quote) = &self.quote {
            let nonce = hex::encode(&quote.nonce);
            verdict.fact("TPM's nonce", &nonce);
            let pcrs = quote
                .pcrs
                .iter()
                .map(|(index, pcr)| (index.to_string(), hex::encode(pcr).into()));
            let tpm = json!({ "nonce": nonce, "pcrs": serde_json::Map::from_iter(pcrs) });
            verdict.details.insert("tpm".into(), tpm);
        }
    }
}

fn judge_nonce(quote: &Quote, policy: &Policy, excused: bool, verdict: &mut Verdict) {
    match &policy.nonce {
        Some(nonce) => verdict.one_of("nonce", std::slice::from_ref(nonce), &quote.nonce),
        None => {
            let what = "the TPM's nonce, so this may be an old quote (--nonce)";
            verdict.lacks("nonce", what, excused);
        }
    }
}

fn judge_pcrs(quote: &Quote, policy: &Policy, verdict: &mut Verdict) {
    if policy.pcrs.is_empty() {
        return verdict.skip("the TPM's registers, which alone cover the guest's boot (--pcr)");
    }
    verdict.registers("pcr", &policy.pcrs, |index| quote.pcrs.get(&index));
}
