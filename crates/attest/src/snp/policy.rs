//! What the verifier holds and demands.

use std::time::SystemTime;

use super::{Certificate, Crl, MinTcb, Product, Roots, Time, certificate::Role};
use crate::azure;

/// The default accepts nothing: it takes a measurement and report data to say which report is meant.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub roots: Roots,
    /// The VCEK or VLEK and its chain, in any order. None is trusted for being here.
    pub certificates: Vec<Certificate>,
    pub crls: Vec<Crl>,
    /// When the certificates must be valid, if not now.
    pub at: Option<Time>,
    /// Asks only whether a real chip signed the report, and for whatever else is set here.
    pub authentic_only: bool,
    /// The launch measurements to accept.
    pub measurements: Vec<[u8; 48]>,
    /// The owner knows that those cover the guest's kernel and pageblind, not firmware alone.
    pub measurement_covers_guest: bool,
    pub report_data: Option<[u8; 64]>,
    pub tpm: azure::Policy,
    /// The generations to accept. With none, any passes.
    pub products: Vec<Product>,
    /// What the host must have given at launch.
    pub host_data: Option<[u8; 32]>,
    /// The digests of the keys that may have signed the guest's ID block. With none, any passes.
    pub id_keys: Vec<[u8; 48]>,
    /// The same for the key that signed that key.
    pub author_keys: Vec<[u8; 48]>,
    /// Adds to the built-in floor.
    pub min_tcb: MinTcb,
    /// The least privileged level that may have asked for the report, if not 0.
    pub max_vmpl: Option<u32>,
    pub require_no_smt: bool,
    /// Even with `authentic_only`.
    pub require_alias_check: bool,
    /// Accepts a guest whose memory the host may read.
    pub insecure_allow_debug: bool,
    /// Accepts a guest whose memory an agent of the host's choice may export.
    pub insecure_allow_migration_agent: bool,
    /// Drops the built-in floor, and so accepts firmware with known flaws.
    pub insecure_allow_old_firmware: bool,
    /// Accepts a machine whose memory may have two addresses, one of them unprotected.
    pub insecure_allow_memory_aliases: bool,
    /// Accepts the simulator's reports, which anyone can forge.
    pub insecure_allow_simulator: bool,
}

impl Policy {
    pub(crate) fn supplied(&self, role: Role) -> impl Iterator<Item = &Certificate> {
        (self.certificates.iter()).filter(move |certificate| certificate.role() == role)
    }

    /// With the certificates that were `sent` where it has none, so that stale ones can be replaced.
    pub(super) fn completed_by(&self, sent: &[Certificate]) -> Self {
        let lacks = |role| self.supplied(role).next().is_none();
        let fills_gap = |sent: &&Certificate| match sent.role() {
            Role::Leaf => lacks(Role::Leaf),
            Role::Intermediate | Role::Root => lacks(Role::Intermediate) && lacks(Role::Root),
        };
        let mut completed = self.clone();
        completed
            .certificates
            .extend(sent.iter().filter(fills_gap).cloned());
        completed
    }

    pub(crate) fn time(&self) -> Time {
        self.at.unwrap_or_else(|| SystemTime::now().into())
    }

    /// Whether firmware with known flaws is rejected.
    pub(crate) fn has_floor(&self) -> bool {
        !self.authentic_only && !self.insecure_allow_old_firmware
    }

    /// An option that is set, and that only an SEV-SNP report can meet.
    pub(crate) fn own_demand(&self) -> Option<&'static str> {
        let demands = [
            ("--product", !self.products.is_empty()),
            ("--host-data", self.host_data.is_some()),
            ("--id-key", !self.id_keys.is_empty()),
            ("--author-key", !self.author_keys.is_empty()),
            ("--min-tcb", !self.min_tcb.is_empty()),
            ("--max-vmpl", self.max_vmpl.is_some()),
            ("--require-alias-check", self.require_alias_check),
        ];
        demands
            .into_iter()
            .find_map(|(option, is_set)| is_set.then_some(option))
    }

    /// Whether it asks for something that only hardware can show.
    pub(crate) fn needs_hardware(&self) -> bool {
        self.authentic_only
            || !self.measurements.is_empty()
            || self.report_data.is_some()
            || !self.tpm.is_empty()
            || self.require_no_smt
            || self.own_demand().is_some()
    }
}
