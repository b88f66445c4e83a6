//! Audits by following the secret's bytes, so that one secret is enough.

use super::Judge;
use crate::{
    Result,
    report::{Cause, Taint},
    sites::Sites,
    taint::{Evidence, Follower, Public},
};

impl Judge<'_> {
    pub(super) fn follow_taint(&mut self, public: &[Public]) -> Result<()> {
        let (mut evidence, mut counts) = (Evidence::default(), Vec::new());
        self.report.taint = Some(Taint::default());
        for secret in 0..self.secrets.len() {
            let outcome = self.follow(secret, public, &mut evidence);
            self.blame(secret, outcome)?;
            counts.push(evidence.instructions);
            evidence
                .doubt
                .into_iter()
                .for_each(|reason| self.doubt(reason));
            if evidence.received == 0 {
                let name = &self.secrets[secret].name;
                self.doubt(format!("the program read nothing of {name}"));
            }
        }
        for (_, unused) in (0..)
            .zip(public)
            .filter(|(index, _)| !evidence.declared.contains(index))
        {
            self.note(format!(
                "--public {unused} had no effect: no such code met the secret."
            ));
        }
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

    fn follow(&mut self, secret: usize, public: &[Public], evidence: &mut Evidence) -> Result<()> {
        let target = self.prepare("following", secret, 0)?.with_details();
        let sources = (secret, self.stage.sources()?);
        let mut follower = Follower::new(&mut self.program, public, sources, evidence);
        let (mut run, mut events) = (target.start()?, Vec::new());
        while run.next_batch(&mut events)? {
            follower.feed(&events);
        }
        follower.finish();
        run.finish().map(drop)
    }
}
