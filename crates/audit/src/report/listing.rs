//! The findings on a terminal, each under the line of the user's that leads to it.

use std::fmt;

use super::{Finding, Place, Report, printable};

/// What fits a screen beside the rest.
const MOST_LINES: usize = 28;
const MOST_IN_A_GROUP: usize = 3;
const LONGEST_CHAIN: usize = 100;

impl Report {
    /// In the order of each group's first finding.
    fn groups(&self) -> Vec<Vec<&Finding>> {
        let mut groups: Vec<Vec<&Finding>> = Vec::new();
        for finding in self.findings.iter().filter(|found| !found.known) {
            let own = finding.own_callers.first();
            let is_home = |group: &&mut Vec<&Finding>| {
                let both = own.zip(group[0].own_callers.first());
                both.is_some_and(|(own, other)| own.is_same_line(other))
            };
            match groups.iter_mut().take(MOST_LINES).find(is_home) {
                Some(group) => group.push(finding),
                None => groups.push(vec![finding]),
            }
        }
        groups
    }

    pub(super) fn write_findings(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let groups = self.groups();
        if !groups.is_empty() {
            writeln!(f, "\n{}:", self.findings_title())?;
        }
        let (mut left, mut lines) = (groups.iter().map(Vec::len).sum::<usize>(), Vec::new());
        for (rank, group) in (1..).zip(&groups) {
            if lines.len() >= MOST_LINES {
                break;
            }
            let mut lead = format!("{rank:3}. ");
            if let Some(own) = group[0].own_callers.first() {
                lines.push(format!("{lead}called from {own}"));
                lead = " ".repeat(7);
            }
            for finding in group.iter().take(MOST_IN_A_GROUP) {
                let (cause, place) = (finding.cause.name(), &finding.place);
                lines.push(format!("{lead}{cause}  {place}{}", finding.extent(self)));
                let indent = " ".repeat(lead.len() + 6);
                lines.extend(finding.particulars().map(|line| format!("{indent}{line}")));
                left -= 1;
            }
        }
        for line in lines {
            writeln!(f, "{}", printable(&line))?;
        }
        match left {
            0 => Ok(()),
            _ => writeln!(f, "     and {left} more, which --json and --html list"),
        }
    }
}

impl Finding {
    fn particulars(&self) -> impl Iterator<Item = String> {
        let object = self.object.as_ref().map(|object| format!("in {object}"));
        let other = self
            .own_callers
            .get(1)
            .map(|own| format!("also called from {own}"));
        [object, self.chain(), other].into_iter().flatten()
    }

    /// The functions between the place and the user's own line, or all those around the place.
    fn chain(&self) -> Option<String> {
        let is_own = |place: &Place| {
            self.own_callers
                .first()
                .is_some_and(|own| own.is_same_line(place))
        };
        let first = self
            .stack
            .iter()
            .position(|frame| frame.place.is_same_line(&self.place));
        let frames = self
            .stack
            .iter()
            .skip(first.unwrap_or(0) + 1)
            .map(|frame| &frame.place);
        let name = |place: &Place| {
            place
                .short_symbol()
                .unwrap_or_else(|| place.module_name().into())
        };
        let mut names = Vec::from_iter(
            frames
                .take_while(|place| !is_own(place) && !place.is_start())
                .map(name),
        );
        names.dedup();
        let mut chain = format!("under {}", names.first()?);
        for name in &names[1..] {
            if chain.len() + name.len() > LONGEST_CHAIN {
                return Some(chain + " < ...");
            }
            chain += &format!(" < {name}");
        }
        Some(chain)
    }
}
