//! Compares two runs in lockstep, and brings them together again after each branch that parts them.

use abi::layout::PAGE_SIZE;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    gaps::Gaps,
    merge::{Path, merge_point},
    program::Context,
    site::{Site, Sites},
    step::{Source, Step},
};
use crate::{Granularity, Result, digest::Digest, report::Cause};

/// Steps of each run that may be held while looking for the place where they meet.
const LOOK_AHEAD: usize = 1 << 18;
/// How often that place is sought anew for one branch, when runs fail to meet there.
const SEARCHES: u8 = 4;
/// How often the ways of one branch are searched for strays, and for how many steps.
const GLANCES: u8 = 16;
const GLANCE: usize = 256;

#[derive(Default)]
pub struct Diff {
    pub sites: Sites,
    /// Instructions in scope before any two runs first differed in a branch or a page.
    pub agreed: Option<u64>,
    /// If asked for: the accesses on one way of a branch that lie far from all on the other. That is
    /// all that shows of a pointer on whose alignment a function branches.
    pub strays: Option<Sites>,
    merges: FxHashMap<u64, Merge>,
    glances: FxHashMap<(u64, Context), u8>,
}

#[derive(Clone, Copy, Default)]
struct Merge {
    at: Option<u64>,
    trusted: bool,
    searches: u8,
}

impl Diff {
    /// Compares the run of secret number `secret` with a reference, within its `gaps`. They shrink
    /// to what this reference did not match either.
    pub fn compare(
        &mut self,
        reference: &mut dyn Source,
        (secret, other): (usize, &mut dyn Source),
        gaps: &mut Gaps,
        granularity: Granularity,
    ) -> Result<()> {
        let open = std::mem::replace(gaps, gaps.emptied());
        let mut runs = [Cursor::new(reference), Cursor::new(other)];
        let mut last = [Step::default(); 2];
        while let (Some(a), Some(b)) = (runs[0].peek(0)?, runs[1].peek(0)?) {
            if a.address != b.address || a.pages != b.pages {
                // From the instruction before, since a thread may end here while others go on.
                let agreed = runs[1].clock(0).min(runs[1].clock(1) + 1);
                self.agreed = Some(agreed.min(self.agreed.unwrap_or(u64::MAX)));
            }
            if a.address != b.address {
                let start = runs[1].position();
                self.note_strays(secret, &mut runs, last[1])?;
                let differ = self.realign(&mut runs, last, granularity.bits())?;
                if differ && open.hold(start.saturating_sub(1)) {
                    // At the start of a stretch of the scope there is no branch to blame.
                    let blamed = if last[1].address == 0 { b } else { last[1] };
                    self.note((secret, &runs[1]), blamed, Cause::Code, &[]);
                }
                let way = [last[1].address, b.address];
                gaps.keep(&open, start..runs[1].position(), way);
                continue;
            }
            if a.data != b.data && open.hold(runs[1].position()) {
                let touched = [b.touched, a.touched];
                let known = if a.touched == b.touched { 0 } else { 2 };
                self.note((secret, &runs[1]), b, Cause::Data, &touched[..known]);
            }
            last = [a, b];
            runs.iter_mut().for_each(Cursor::advance);
        }
        if let Some(next) = runs[1].peek(0)? {
            let start = runs[1].position();
            runs[1].skip(&mut Digest::default(), 0, |_| true)?;
            let way = [last[1].address, next.address];
            gaps.keep(&open, start..runs[1].position(), way);
        }
        Ok(())
    }

    /// `touched` are the addresses that differ, of which the first is from the current step of `run`.
    fn note(&mut self, (secret, run): (usize, &Cursor), step: Step, cause: Cause, touched: &[u64]) {
        let site = Site {
            address: step.address,
            cause,
            context: step.context,
        };
        let region = |address| run.source.region(run.position(), address);
        self.sites.note(site, secret, touched, region);
        if let [own, other] = *touched
            && run.source.is_unwritten(own)
        {
            self.sites
                .note_lookup(site, secret, own.wrapping_sub(other));
        }
    }

    fn note_strays(&mut self, secret: usize, runs: &mut [Cursor; 2], branch: Step) -> Result<()> {
        let Some(strays) = &mut self.strays else {
            return Ok(());
        };
        let glances = self
            .glances
            .entry((branch.address, branch.context))
            .or_default();
        if *glances == GLANCES {
            return Ok(());
        }
        *glances += 1;
        let [other, own] = [runs[0].glance(branch.depth)?, runs[1].glance(branch.depth)?];
        let pages = FxHashSet::from_iter(other.iter().map(|step| step.touched / PAGE_SIZE));
        let is_near =
            |page: u64| (page.saturating_sub(1)..=page + 1).any(|own| pages.contains(&own));
        for step in own.iter().filter(|step| !is_near(step.touched / PAGE_SIZE)) {
            let site = Site {
                address: step.address,
                cause: Cause::Data,
                context: step.context,
            };
            let region = |address| runs[1].source.region(runs[1].position(), address);
            strays.note(site, secret, &[step.touched], region);
        }
        Ok(())
    }

    /// Skips to where the runs meet. False if the two ways look alike at this granularity.
    fn realign(&mut self, runs: &mut [Cursor; 2], branch: [Step; 2], bits: u32) -> Result<bool> {
        let merge = self.merges.entry(branch[0].address).or_default();
        if !merge.trusted && merge.searches < SEARCHES {
            let paths = [
                runs[0].path(branch[0].depth)?,
                runs[1].path(branch[1].depth)?,
            ];
            merge.at = merge_point(branch[0].address, paths);
            merge.searches += 1;
        }
        let mut skipped = [Digest::default(); 2];
        for side in 0..2 {
            // Depth zero, between stretches of the scope, is where all runs meet.
            let depth = branch[side].depth.max(1);
            let arrived = |step: &Step| step.depth == depth && Some(step.address) == merge.at;
            runs[side].skip(&mut skipped[side], bits, |step| {
                step.depth >= depth && !arrived(step)
            })?;
        }
        merge.trusted = merge.at.is_some();
        while let (Some(a), Some(b)) = (runs[0].peek(0)?, runs[1].peek(0)?)
            && a.address != b.address
        {
            merge.trusted = false;
            let depth = a.depth.max(b.depth);
            for side in 0..2 {
                runs[side].skip(&mut skipped[side], bits, |step| step.depth >= depth)?;
            }
        }
        Ok(skipped[0] != skipped[1])
    }
}

struct Cursor<'a> {
    source: &'a mut dyn Source,
    steps: Vec<Step>,
    next: usize,
    /// Steps that came before `steps`.
    dropped: u64,
    /// Instructions among all that came before `next`.
    instructions: u64,
}

impl<'a> Cursor<'a> {
    fn new(source: &'a mut dyn Source) -> Self {
        Self {
            source,
            steps: Vec::new(),
            next: 0,
            dropped: 0,
            instructions: 0,
        }
    }

    fn position(&self) -> u64 {
        self.dropped + self.next as u64
    }

    /// When the next instruction ran, or one so many `back` from it.
    fn clock(&self, back: u64) -> u64 {
        self.source.clock(self.instructions.saturating_sub(back))
    }

    #[inline(always)]
    fn advance(&mut self) {
        self.instructions += u64::from(self.steps[self.next].address != 0);
        self.next += 1;
    }

    #[inline(always)]
    fn peek(&mut self, ahead: usize) -> Result<Option<Step>> {
        if self.next + ahead >= self.steps.len() {
            self.refill(ahead)?;
        }
        Ok(self.steps.get(self.next + ahead).copied())
    }

    #[cold]
    fn refill(&mut self, ahead: usize) -> Result<()> {
        if self.next >= self.steps.len() / 2 {
            self.dropped += self.next as u64;
            self.steps.drain(..std::mem::take(&mut self.next));
        }
        while self.next + ahead >= self.steps.len() && self.source.read(&mut self.steps)? {}
        Ok(())
    }

    fn skip(&mut self, digest: &mut Digest, bits: u32, on: impl Fn(&Step) -> bool) -> Result<()> {
        while let Some(step) = self.peek(0)?.filter(&on) {
            digest.add(step.address >> bits);
            digest.add(step.data.into());
            self.advance();
        }
        Ok(())
    }

    /// The next steps at this depth that touch memory.
    fn glance(&mut self, depth: u32) -> Result<Vec<Step>> {
        let mut steps = Vec::new();
        for ahead in 0..GLANCE {
            match self.peek(ahead)? {
                Some(step) if step.depth == depth => {
                    steps.extend((step.touched != 0).then_some(step))
                }
                _ => break,
            }
        }
        Ok(steps)
    }

    fn path(&mut self, depth: u32) -> Result<Path> {
        let mut addresses = Vec::new();
        let mut returned = false;
        for ahead in 0..LOOK_AHEAD {
            match self.peek(ahead)? {
                Some(step) if step.depth > depth => {}
                Some(step) if step.depth == depth => addresses.push(step.address),
                _ => {
                    returned = true;
                    break;
                }
            }
        }
        Ok(Path {
            addresses,
            returned,
        })
    }
}
