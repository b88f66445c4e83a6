//! What the verifier holds and demands for TDX alone.

use std::collections::BTreeMap;

use dcap_qvl::QuoteCollateralV3;

use crate::input::{Content, Unusable, unusable};

#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub collateral: Option<Collateral>,
    /// The registers that the guest's boot extends.
    pub rtmrs: BTreeMap<u8, [u8; 48]>,
    /// What the host must have given at launch.
    pub config_id: Option<[u8; 48]>,
    /// A root in DER to trust in Intel's place, for tests. The command line cannot ask for this.
    pub insecure_test_root: Option<Vec<u8>>,
}

impl Policy {
    /// An option that is set, and that only a TDX quote can meet.
    pub(crate) fn own_demand(&self) -> Option<&'static str> {
        let rtmr = (!self.rtmrs.is_empty()).then_some("--rtmr");
        rtmr.or(self.config_id.map(|_| "--config-id"))
    }
}

/// What Intel says of one kind of machine for 30 days. None of it is trusted for being here.
#[derive(Clone, Debug)]
pub struct Collateral(pub(super) Box<QuoteCollateralV3>);

impl Collateral {
    pub fn parse(bytes: &[u8]) -> Result<Self, Unusable> {
        let json = Content::of(bytes)?.json();
        let json = json.ok_or_else(|| unusable!("not JSON, so not collateral"))?;
        (serde_json::from_str(&json).map(Self))
            .map_err(|error| unusable!("not collateral: {error}"))
    }
}
