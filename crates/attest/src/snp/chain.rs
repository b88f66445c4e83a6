//! The path from a report-signing key, through one intermediate, to a pinned root.

use super::{
    Certificate, Policy, Time, certificate::Role, endorsement::Endorsement, kds,
    report::SigningKey, roots, signed::rfc3339, simulator,
};
use crate::verdict::Verdict;

pub struct Chain<'a> {
    leaf: &'a Endorsement<'a>,
    intermediate: Certificate,
    /// Always the pinned one.
    pub root: Certificate,
    /// Its root is then the test authority's.
    pub is_simulated: bool,
}

impl<'a> Chain<'a> {
    /// The best path there is. If intermediates are supplied it takes one of them, right or wrong.
    pub fn build(leaf: &'a Endorsement, policy: &Policy) -> Self {
        if let Some([root, intermediate]) = simulator::authority(leaf.certificate) {
            return Self {
                leaf,
                intermediate,
                root,
                is_simulated: true,
            };
        }
        let root = policy.roots.root(leaf.product);
        let faults = |candidate: &&Certificate| {
            let links = [
                leaf.certificate.issue_fault(candidate),
                candidate.issue_fault(&root),
            ];
            links.map(|fault| fault.is_some())
        };
        let supplied = policy
            .supplied(Role::Intermediate)
            .min_by_key(faults)
            .cloned();
        Self {
            leaf,
            intermediate: supplied
                .unwrap_or_else(|| roots::intermediate(leaf.product, leaf.kind())),
            root,
            is_simulated: false,
        }
    }

    pub fn judge(&self, policy: &Policy, verdict: &mut Verdict) {
        let time = policy.time();
        self.judge_root(policy, verdict);
        self.judge_links(verdict);
        self.judge_validity(time, verdict);
        self.judge_revocation(policy, time, verdict);
    }

    /// A supplied root is never used, but one that differs shows that the chain is the wrong one.
    fn judge_root(&self, policy: &Policy, verdict: &mut Verdict) {
        let identify = |root: &Certificate| {
            format!(
                "{} with SHA-256 {}",
                root.name(),
                hex::encode(root.fingerprint())
            )
        };
        let supplied: Vec<_> = policy.supplied(Role::Root).map(identify).collect();
        if !supplied.is_empty() {
            let pinned = identify(&self.root);
            verdict.check(
                "root",
                supplied.contains(&pinned),
                pinned,
                supplied.join(" and "),
            );
        }
    }

    fn judge_links(&self, verdict: &mut Verdict) {
        let name = match self.leaf.kind() {
            _ if self.is_simulated => simulator::INTERMEDIATE.into(),
            SigningKey::Vlek => format!("SEV-VLEK-{}", self.leaf.product),
            _ => format!("SEV-{}", self.leaf.product),
        };
        let misnamed = || Some(self.intermediate.name()).filter(|actual| *actual != name);
        verdict.require(
            "intermediate",
            format_args!("{name}, signed by the pinned {}", self.root.name()),
            self.intermediate.issue_fault(&self.root).or_else(misnamed),
        );
        verdict.require(
            "certificate",
            format_args!("one signed by {}", self.intermediate.name()),
            self.leaf.certificate.issue_fault(&self.intermediate),
        );
    }

    fn judge_validity(&self, time: Time, verdict: &mut Verdict) {
        let certificates = [self.leaf.certificate, &self.intermediate, &self.root];
        let faults = certificates.into_iter().filter_map(|certificate| {
            let (name, [from, to]) = (certificate.name(), certificate.validity());
            match time {
                _ if time < from => Some(format!("{name} is not valid before {}", rfc3339(from))),
                _ if time > to => Some(format!("{name} expired at {}", rfc3339(to))),
                _ => None,
            }
        });
        let expected = format!("certificates valid at {}", rfc3339(time));
        verdict.require("validity", expected, joined(faults));
    }

    /// AMD's root lists intermediates. A leaf is refused if either issuer lists it.
    fn judge_revocation(&self, policy: &Policy, time: Time, verdict: &mut Verdict) {
        let (mut list_faults, mut revoked, mut root_has_spoken) = (Vec::new(), Vec::new(), false);
        for crl in &policy.crls {
            let covered: &[_] = if crl.is_from(&self.root) {
                root_has_spoken = true;
                &[&self.intermediate, self.leaf.certificate]
            } else if crl.is_from(&self.intermediate) {
                &[self.leaf.certificate]
            } else {
                list_faults.push(format!(
                    "a list in the name of {} that this chain did not sign",
                    crl.issuer()
                ));
                continue;
            };
            list_faults.extend(crl.fault(time));
            revoked.extend(covered.iter().filter_map(|certificate| {
                let when = rfc3339(crl.revocation(certificate)?);
                let serial = hex::encode(certificate.serial());
                Some(format!(
                    "{} (serial {serial}) was revoked at {when}",
                    certificate.name()
                ))
            }));
        }
        if !policy.crls.is_empty() {
            let expected = format!("a current list from {}", self.root.name());
            verdict.require("crl", expected, joined(list_faults));
        }
        if root_has_spoken || !revoked.is_empty() {
            verdict.require("revocation", "no revoked certificate", joined(revoked));
        }
        if !root_has_spoken && !self.is_simulated {
            let address = kds::address(self.leaf.kind(), self.leaf.product, "crl");
            verdict.skip(format_args!(
                "revocation by AMD's root (--crl, from {address})"
            ));
        }
    }
}

fn joined(faults: impl IntoIterator<Item = String>) -> Option<String> {
    faults
        .into_iter()
        .reduce(|all, next| format!("{all}; {next}"))
}
