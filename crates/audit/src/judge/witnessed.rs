//! What each observer can tell on the real kernel.

use rayon::prelude::*;

use super::{Judge, features::Features, lanes::Kept};
use crate::{
    Result, Target,
    digest::Digest,
    model::Config,
    report::Cell,
    witness::{Cue, Testimony, Witness},
};

impl Judge<'_> {
    /// No two runs of a VM are quite the same, so this is a statistical test under any defence.
    /// It takes every secret, even those that the model could not tell apart.
    pub(super) fn witness(
        &mut self,
        defence: &str,
        configs: &[Config],
        cells: &mut [Cell],
    ) -> Result<()> {
        let (runs, secrets) = (self.audit.runs, Vec::from_iter(0..self.secrets.len()));
        let schedule = self.schedule(&secrets);
        self.note_unused(defence, secrets.len());
        let cue = self.rehearse(&configs[0])?;
        let mut samples = vec![vec![Vec::new(); schedule.len()]; configs.len()];
        for (done, run) in self.alternating().enumerate() {
            let doing = format!(
                "witnessing {defence}, run {} of {}",
                done + 1,
                schedule.len()
            );
            let (secret, target) = (schedule[run], self.prepare(&doing, schedule[run], 0)?);
            let kept = |config| (config, self.kept(run % runs == 0, secret, true));
            let lanes: Vec<_> = configs.iter().map(kept).collect();
            let watch = |(config, kept)| watch(&target, config, &cue, run, kept);
            let outcomes: Result<Vec<_>> = lanes.into_par_iter().map(watch).collect();
            for (index, (kept, testimony)) in self.blame(secret, outcomes)?.into_iter().enumerate()
            {
                samples[index][run] = kept.features.iter().flat_map(Features::values).collect();
                cells[index].describe(&testimony.summary(), kept.plot);
            }
        }
        for (cell, runs) in cells.iter_mut().zip(samples) {
            self.test_features(cell, &runs);
        }
        Ok(())
    }

    /// One run that nobody watches fills the rewrite cache, and shows when to start watching.
    fn rehearse(&mut self, config: &Config) -> Result<Cue> {
        let target = self.prepare("booting", 0, 0)?;
        let mut witness = Witness::new(config, self.stage.cue())?;
        witness.phases.clear();
        let testimony = self.blame(0, witness.run(&target, |_| Ok(())))?;
        Ok(if testimony.saw_anything() {
            witness.cue
        } else {
            Cue::Start
        })
    }
}

fn watch(
    target: &Target,
    config: &Config,
    cue: &Cue,
    run: usize,
    mut kept: Kept,
) -> Result<(Kept, Testimony)> {
    let witness = Witness {
        seed: Digest::of([config.seed, run as u64]),
        ..Witness::new(config, cue.clone())?
    };
    let testimony = witness.run(target, |seen| {
        kept.add(seen);
        Ok(())
    })?;
    Ok((kept, testimony))
}
