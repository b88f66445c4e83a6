//! Attesting a monitor.

use abi::manifest::Digest;
use serde::{Deserialize, Serialize};
use trust::protocol::{Request, Response};

use super::{Address, Error, Result, session::Session};
use crate::{
    Unusable, Verdict,
    bundle::{Bundle, Claims, Evidence, Policy},
};

/// A monitor's keys, as evidence has vouched for them. They last as long as the monitor does, so a
/// tenant keeps this and need not attest again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attested {
    #[serde(with = "hex")]
    pub channel_key: [u8; 32],
    /// Signs the checkpoints of logs.
    #[serde(with = "hex")]
    pub log_key: [u8; 32],
    /// The hash of the image that runs its enclaves.
    #[serde(with = "hex")]
    pub runtime: [u8; 32],
    /// The keys of all whom it serves. If there are none, it serves anyone who can connect.
    pub tenants: Vec<Digest>,
}

impl Attested {
    /// Asks a monitor for evidence of this very handshake, and judges it. The verdict says what
    /// was not checked.
    ///
    /// `policy.measurements` are the runtimes to accept, and must not be empty. For evidence from
    /// hardware, nor must `policy.snp.measurements`: anyone can rent a confidential VM.
    ///
    /// Evidence counts only from VMPL0, so `policy.snp.max_vmpl` must allow no other. A Linux below
    /// pageblind's kernel has the same launch measurement, and could name any runtime as its own.
    pub fn obtain(address: &Address, policy: &Policy) -> Result<(Self, Verdict)> {
        if policy.snp.max_vmpl > Some(0) {
            let why = "a monitor's evidence counts only from VMPL0; leave --max-vmpl out";
            return Err(Unusable::new(why).into());
        }
        let (mut session, shown) = Session::open(address)?;
        let Response::Evidence(evidence) = session.ask(&Request::Attest)? else {
            return Err(Error::Unexpected);
        };
        let evidence = Evidence::from_bytes(&evidence).map_err(Unusable::new)?;
        let claims = Claims {
            nonce: session.binding().into(),
            measurement: shown.runtime,
            channel_key: Some(shown.channel_key),
        };
        let mut bound = Policy {
            nonce: Some(claims.nonce.clone()),
            channel_key: policy.channel_key.or(claims.channel_key),
            ..policy.clone()
        };
        // Secrets follow this verdict, so a real chip is never enough.
        bound.snp.authentic_only = false;
        let mut verdict = Bundle { claims, evidence }.verify(&bound)?;
        shown
            .tenants
            .iter()
            .for_each(|key| verdict.fact("serves tenant", key));
        if let Some(is_on) = session.has_code_integrity {
            verdict.fact("code integrity", if is_on { "on" } else { "off" });
        }
        if shown.tenants.is_empty() {
            verdict.qualify("it serves anyone who can connect");
        }
        verdict.skip(
            "that you can trust its other tenants, whose programs have its rights on the host",
        );
        match verdict.verified() {
            true => Ok((shown, verdict)),
            false => Err(Error::Rejected(verdict.into())),
        }
    }
}
