//! An audit's part in a plan: the sites that could be cured, and those that were not.

use std::collections::BTreeSet;

use super::Judge;
use crate::{
    Result,
    harden::{Survey, candidates},
    record::Event,
    sites::{Sites, Tracker},
};

/// No more secrets are run to find what a cure would cost.
const SURVEYED: usize = 8;

impl Judge<'_> {
    pub(super) fn find_cures(&mut self, found: [&Sites; 2], strays: &Sites) -> Result<()> {
        let candidates = candidates(&self.program, found, strays);
        let (mut usages, mut instructions) = (Survey::new(&candidates).usages, 0);
        for secret in (0..self.secrets.len().min(SURVEYED)).filter(|_| !candidates.is_empty()) {
            let mut survey = Survey::new(&candidates);
            let counted = self.survey(secret, &mut survey);
            instructions = self.blame(secret, counted)?.max(instructions);
            (usages.iter_mut().zip(&survey.usages)).for_each(|(most, own)| most.join(own));
        }
        if let Some(drafting) = &mut self.drafting {
            drafting
                .candidates
                .extend(candidates.into_iter().zip(usages));
            drafting.instructions += instructions;
            drafting.modules.extend(self.program.paths());
        }
        Ok(())
    }

    /// Gives the number of instructions. A site costs in the prologue too, so the first run has it.
    fn survey(&mut self, secret: usize, survey: &mut Survey) -> Result<u64> {
        let target = self.prepare("counting", secret, 0)?.with_details();
        let (mut run, mut events, mut count) = (target.start()?, Vec::new(), 0);
        if let Some(prologue) = self.prologue.as_ref().filter(|_| secret > 0) {
            prologue.skip(&mut run, &mut Tracker::new(&mut self.program))?;
        }
        let mut sieve = Some(survey.sieve());
        loop {
            // All that a candidate does must pass.
            let is_sifted = !survey.is_running();
            *run.recording().sieve() = sieve.take_if(|_| is_sifted);
            let has_more = run.next_batch(&mut events)?;
            sieve = sieve.or(run.recording().sieve().take());
            if !has_more {
                return run
                    .finish()
                    .map(|_| count + sieve.map_or(0, |own| own.dropped));
            }
            for event in &events {
                count += u64::from(matches!(event, Event::Instruction { .. }));
                survey.add(event);
            }
        }
    }

    /// The numbers of the planned sites in whose detours, or under which, runs have differed.
    pub(super) fn open_sites(&self, found: [&Sites; 2]) -> BTreeSet<usize> {
        let mut open = BTreeSet::new();
        let Some(plan) = &self.audit.target.subject.plan else {
            return open;
        };
        for (site, _) in found.into_iter().flat_map(Sites::iter) {
            let frames = [site.address]
                .into_iter()
                .chain(self.program.callers(site.context));
            match frames.filter_map(detour::site_at).next() {
                Some(number) => _ = open.insert(number),
                // Its callers are lost, so it may be any.
                None if detour::AREA.contains(&site.address)
                    || found.iter().any(|own| own.is_full()) =>
                {
                    return (0..plan.sites().count()).collect();
                }
                None => {}
            }
        }
        open
    }
}
