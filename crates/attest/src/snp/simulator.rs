//! The test authority, whose chip signs the simulator's reports. That chip's key is public.

use super::{Certificate, Policy};
use crate::verdict::Verdict;

pub const INTERMEDIATE: &str = "SEV-Simulator";

macro_rules! certificate {
    ($name:literal) => {{
        let der = include_bytes!(concat!("../../../simulator/authority/", $name, ".der"));
        (Certificate::parse_all(der).expect("the test authority's certificates parse")).remove(0)
    }};
}

/// The root and the intermediate over `leaf`, if it is for the simulator's key.
pub fn authority(leaf: &Certificate) -> Option<[Certificate; 2]> {
    (leaf.key() == certificate!("chip").key())
        .then(|| [certificate!("root"), certificate!("intermediate")])
}

pub fn judge(policy: &Policy, verdict: &mut Verdict) {
    let fault = match (policy.authentic_only, policy.insecure_allow_simulator) {
        (true, _) => Some("the simulator's"),
        (false, false) => Some("the simulator's (--insecure-dev-attestation accepts it)"),
        (false, true) => None,
    };
    if let Some(actual) = fault {
        verdict.check("evidence", false, "a real chip's report", actual);
    }
    verdict.qualify("only by the simulator's key, which proves nothing");
    verdict.skip("the hardware, the guest and pageblind: anyone can sign with the simulator's key");
    verdict.fact("signed by", "pageblind's simulator, and no real chip");
    verdict
        .details
        .insert("evidence".into(), "simulator".into());
}
