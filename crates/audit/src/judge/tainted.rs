//! Audits by following the secret's bytes, so that one secret is enough.

use std::collections::BTreeSet;

use super::{Judge, STILL_SLEPT};
use crate::{
    Result,
    report::{Cause, Taint},
    sites::Sites,
    taint::{Evidence, Follower, Public},
};

/// What has become of the secrets, in all processes so far.
#[derive(Default)]
pub struct Trail {
    /// By index: the secrets that were read, and the declarations that took effect.
    received: BTreeSet<usize>,
    declared: BTreeSet<usize>,
    /// Taint went to a file that another process could take for a clear one.
    has_sent: bool,
}

impl Judge<'_> {
    pub(super) fn follow_taint(&mut self, public: &[Public]) -> Result<()> {
        let (mut evidence, mut counts) = (Evidence::default(), Vec::new());
        self.report.taint = Some(Taint::default());
        for secret in 0..self.secrets.len() {
            let outcome = self.follow(secret, public, &mut evidence);
            self.blame(secret, outcome)?;
            counts.push(evidence.instructions);
            self.children = self.children.max(evidence.children);
            evidence
                .doubt
                .into_iter()
                .for_each(|reason| self.doubt(reason));
            self.trail
                .received
                .extend((evidence.received > 0).then_some(secret));
        }
        self.trail.declared.extend(&evidence.declared);
        self.name_sites(&evidence.sites, &Sites::default());

        let (report, has) = (&mut self.report, |cause| evidence.sites.has(cause));
        report.instructions =
            [counts.iter().min(), counts.iter().max()].map(|own| *own.unwrap_or(&0));
        report.addresses.leaks = has(Cause::Code) || has(Cause::Data);
        report.length.leaks = has(Cause::Code) || has(Cause::Time);
        report.calls.leaks = has(Cause::Call);
        let name = |(mnemonic, &count)| (format!("{mnemonic:?}").to_lowercase(), count);
        report.taint = Some(Taint {
            causes: Cause::ALL.into_iter().filter(|&cause| has(cause)).collect(),
            instructions: evidence.tainted,
            unknown: evidence.unknown.iter().map(name).collect(),
            public: public.iter().map(Public::to_string).collect(),
        });
        Ok(())
    }

    /// What only all of the `processes` together can tell.
    pub(super) fn conclude_taint(&mut self, public: &[Public], processes: usize) {
        if processes > 1 && self.trail.has_sent {
            self.doubt("the secret was written to a pipe or a file, and is not followed from there into another process");
        }
        let unread = (0..self.secrets.len()).find(|secret| !self.trail.received.contains(secret));
        if let Some(secret) = unread {
            self.doubt(format!(
                "the program read nothing of {}",
                self.secrets[secret].name
            ));
        }
        for (index, unused) in public.iter().enumerate() {
            if !self.trail.declared.contains(&index) {
                self.note(format!(
                    "--public {unused} had no effect: no such code met the secret."
                ));
            }
        }
    }

    fn follow(&mut self, secret: usize, public: &[Public], evidence: &mut Evidence) -> Result<()> {
        let target = self.prepare("following", secret, 0)?.with_details();
        let sources = self.stage.sources()?;
        let mut follower = Follower::new(
            &mut self.program,
            public,
            (secret, sources.clone()),
            evidence,
        );
        let (mut run, mut events) = (target.start()?, Vec::new());
        while run.next_batch(&mut events)? {
            follower.feed(&events);
        }
        follower.finish();
        let recording = run.recording();
        let is_known = |file| sources.contains(file) || recording.outputs().contains(file);
        self.trail.has_sent |= !evidence.carriers.iter().all(is_known);
        if recording.has_left_child() {
            self.doubt(STILL_SLEPT);
        }
        run.finish().map(drop)
    }
}
