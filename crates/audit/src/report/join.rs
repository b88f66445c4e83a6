//! One report from those on two processes.

use std::{cmp::Reverse, collections::HashMap};

use super::{Cause, Cell, Finding, Report, Taint, Verdict};

impl Report {
    pub(crate) fn join(mut self, other: Self) -> Self {
        self.processes += other.processes;
        self.addresses.join(other.addresses);
        self.length.join(other.length);
        self.calls.join(other.calls);
        for end in 0..2 {
            self.instructions[end] += other.instructions[end];
            self.call_counts[end] += other.call_counts[end];
        }
        self.first_differing_call = self.first_differing_call.or(other.first_differing_call);
        for defence in other.defences {
            match self
                .defences
                .iter_mut()
                .find(|own| own.name == defence.name)
            {
                Some(own) => {
                    (own.observers.iter_mut().zip(defence.observers)).for_each(|(a, b)| a.join(b))
                }
                None => self.defences.push(defence),
            }
        }
        for (name, differs) in other.finer {
            *self.finer.entry(name).or_default() |= differs;
        }
        if let Some((own, other)) = self.taint.as_mut().zip(other.taint) {
            own.join(other);
        }
        self.open_sites.extend(other.open_sites);
        self.doubt = self.doubt.or(other.doubt);
        for note in other.notes {
            if !self.notes.contains(&note) {
                self.notes.push(note);
            }
        }
        self.join_findings(other.findings);
        self
    }

    /// A finding at another line counts on from those of its function that are there.
    fn join_findings(&mut self, mut others: Vec<Finding>) {
        let mut named: HashMap<String, Vec<usize>> = HashMap::new();
        let parts = |finding: &Finding| {
            let (name, count) = finding.fingerprint.rsplit_once(':').unwrap_or_default();
            (name.to_string(), count.parse::<u32>().ok())
        };
        for (index, finding) in self.findings.iter().enumerate() {
            named.entry(parts(finding).0).or_default().push(index);
        }
        others.sort_by_cached_key(parts);
        for mut other in others {
            let name = parts(&other).0;
            let peers = named.entry(name.clone()).or_default();
            // In the C runtime, the calling line makes the finding.
            let is_runtime = name.ends_with(":runtime");
            let place = |own: &Finding| {
                own.caller
                    .clone()
                    .filter(|_| is_runtime)
                    .unwrap_or(own.place.clone())
            };
            let is_same =
                |&&index: &&usize| place(&self.findings[index]).is_same_line(&place(&other));
            if let Some(&index) = peers.iter().find(is_same) {
                let own = &mut self.findings[index];
                own.lookups += other.lookups;
                (own.times, own.secrets) =
                    (own.times + other.times, own.secrets.max(other.secrets));
            } else {
                peers.push(self.findings.len());
                other.fingerprint = format!("{name}:{}", peers.len());
                self.findings.push(other);
            }
        }
        self.findings
            .sort_by_key(|finding| Reverse(finding.weight()));
    }
}

impl Taint {
    fn join(&mut self, other: Self) {
        let is_found = |cause: &Cause| self.causes.contains(cause) || other.causes.contains(cause);
        self.causes = Cause::ALL.into_iter().filter(is_found).collect();
        self.instructions += other.instructions;
        for (mnemonic, count) in other.unknown {
            *self.unknown.entry(mnemonic).or_default() += count;
        }
    }
}

impl Cell {
    fn join(&mut self, other: Self) {
        if other.leaks() && !self.leaks() {
            self.plots = other.plots;
        }
        self.pages.join(other.pages);
        self.with_clock.join(other.with_clock);
        self.stopped |= other.stopped;
        self.alarmed |= other.alarmed;
    }
}

impl Verdict {
    fn join(&mut self, other: Self) {
        // "None found" is weaker than "no difference".
        let weight = |own: &Self| (own.leaks, own.bits, own.p.map(|p| -p));
        if weight(&other) > weight(self) {
            *self = other;
        }
    }
}
