//! What a plan has closed, by the audit of the program that runs with it.

use std::fmt;

use abi::plan::{Cure, Function, Object, Pointer};

use super::Draft;
use crate::report::{Report, amount, printable};

/// Further ones are only counted.
const LISTED: usize = 10;

pub struct Outcome<'a> {
    pub draft: &'a Draft,
    pub before: &'a Report,
    pub after: &'a Report,
}

impl Outcome<'_> {
    /// Only the comparison of the hardened runs can clear a site.
    fn verdict(&self, site: usize) -> &'static str {
        match self.after.open_sites.contains(&site) {
            true => "STILL DIFFERS",
            false if self.after.doubt.is_some() => "not known",
            false => "no difference at this site",
        }
    }

    fn write_sites(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let all = self.draft.plan.sites().zip(&self.draft.sites).enumerate();
        let (pages, mut detours): (Vec<_>, Vec<_>) =
            all.partition(|(_, ((_, site), _))| site.cure == Cure::OnePage);
        detours.sort_by_key(|(number, _)| !self.after.open_sites.contains(number));
        for (number, ((_, site), planned)) in detours.iter().take(LISTED) {
            let outside = match planned.outside {
                0 => String::new(),
                count => format!(", {count} of them outside"),
            };
            let (cure, verdict) = (printable(&cure(&site.cure)), self.verdict(*number));
            writeln!(f, "  {}", printable(&planned.place.to_string()))?;
            writeln!(f, "    {cure}: {}x{outside}; {verdict}", planned.runs)?;
        }
        if let Some(rest @ [_, ..]) = detours.get(LISTED..) {
            let open = rest
                .iter()
                .filter(|own| self.after.open_sites.contains(&own.0));
            writeln!(
                f,
                "  and {} more, of which {} still differ",
                rest.len(),
                open.count()
            )?;
        }
        if !pages.is_empty() {
            let count = pages.len();
            writeln!(
                f,
                "  functions that start a page, and whose branches stay: {count}"
            )?;
        }
        Ok(())
    }
}

impl fmt::Display for Outcome<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Draft {
            sites, left, limit, ..
        } = self.draft;
        if sites.is_empty() {
            writeln!(f, "The plan has no site.")?;
        } else {
            writeln!(f, "The plan:")?;
            self.write_sites(f)?;
        }
        if !left.is_empty() {
            writeln!(f, "Left out, since --max-cost is {limit} instructions:")?;
            for own in left.iter().take(LISTED / 2) {
                let place = printable(&own.place.to_string());
                writeln!(f, "  {place}: about {}", own.cost)?;
            }
            if left.len() > LISTED / 2 {
                writeln!(f, "  and {} more", left.len() - LISTED / 2)?;
            }
        }
        let [before, after] = [self.before, self.after].map(|own| own.instructions[1]);
        if self.after.doubt.is_none() {
            let ratio = after as f64 / before.max(1) as f64;
            writeln!(
                f,
                "Cost: {after} instructions in place of {before}, or {ratio:.2}x."
            )?;
        }
        let [before, after] = [self.before, self.after].map(|own| own.findings.len());
        write!(
            f,
            "Findings: {before} without the plan, and {after} with it."
        )?;
        let lookups = |own: &Report| own.findings.iter().filter(|own| own.lookups > 0).count();
        match [self.before, self.after].map(lookups) {
            [0, 0] => writeln!(f, "\n")?,
            [before, after] => writeln!(f, " Lookups among them: {before} and {after}.\n")?,
        }
        self.after.fmt(f)
    }
}

fn cure(cure: &Cure) -> String {
    let objects = Vec::from_iter(cure.objects().map(object)).join(" or ");
    match cure {
        Cure::Sweep { .. } => format!("sweeps {objects}"),
        Cure::Call {
            function, pointer, ..
        } => match (function, pointer) {
            (Function::Compare, _) => format!("compares by a sweep of {objects}"),
            (_, Pointer::First) => format!("copies by a sweep to {objects}"),
            (_, Pointer::Second) => format!("copies by a sweep from {objects}"),
        },
        Cure::Oram { .. } => format!("reads {objects} through the ORAM"),
        Cure::BothWays { .. } => "runs both ways".into(),
        Cure::OnePage => "starts a page".into(),
    }
}

fn object(object: &Object) -> String {
    match object {
        Object::Data { module, size, .. } => format!("{} of {module}", amount(*size)),
        Object::File(name) => format!("the file {name}"),
        Object::Mapping(size) => format!("a mapping of {}", amount(*size)),
        Object::Heap => "the heap".into(),
    }
}
