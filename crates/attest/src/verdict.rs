//! What was checked, what came of it, and what was not checked.

use std::{
    collections::BTreeMap,
    fmt::{self, Display},
};

use serde::{Serialize, Serializer, ser::SerializeMap};
use serde_json::{Map, Value};

/// The version of a verdict's JSON.
pub const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Check {
    pub name: &'static str,
    pub passed: bool,
    pub expected: String,
    pub actual: String,
}

impl Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (expected, actual) = (printable(&self.expected), printable(&self.actual));
        write!(f, "{}: expected {expected}, found {actual}", self.name)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Verdict {
    pub checks: Vec<Check>,
    /// What the evidence does not show, even if every check passed.
    pub not_checked: Vec<String>,
    /// What the evidence says, for programs. It is true only if [`Self::verified`].
    pub details: Map<String, Value>,
    /// The same, in short, for people.
    facts: Vec<(&'static str, String)>,
    /// What a reader of the first line alone must still be told.
    caveats: Vec<&'static str>,
}

impl Verdict {
    pub fn verified(&self) -> bool {
        !self.checks.is_empty() && self.failures().next().is_none()
    }

    pub fn failures(&self) -> impl Iterator<Item = &Check> {
        self.checks.iter().filter(|check| !check.passed)
    }

    /// The outcome in one line.
    pub fn summary(&self) -> String {
        let failures: Vec<_> = self.failures().map(|check| check.name).collect();
        match self.caveats.as_slice() {
            _ if !self.verified() => format!("rejected: {}", failures.join(", ")),
            [] => "verified".into(),
            caveats => format!("verified, but {}", caveats.join(", and ")),
        }
    }

    pub(crate) fn check(
        &mut self,
        name: &'static str,
        passed: bool,
        expected: impl Display,
        actual: impl Display,
    ) {
        self.checks.push(Check {
            name,
            passed,
            expected: expected.to_string(),
            actual: actual.to_string(),
        });
    }

    pub(crate) fn equal<T: PartialEq + Display>(
        &mut self,
        name: &'static str,
        expected: T,
        actual: T,
    ) {
        self.check(name, expected == actual, expected, actual);
    }

    pub(crate) fn one_of<T: AsRef<[u8]> + PartialEq>(
        &mut self,
        name: &'static str,
        allowed: &[T],
        actual: &T,
    ) {
        let expected: Vec<_> = allowed.iter().map(hex::encode).collect();
        let passed = allowed.contains(actual);
        self.check(name, passed, expected.join(" or "), hex::encode(actual));
    }

    /// One check of numbered registers, which names those that differ.
    pub(crate) fn registers<'a, const N: usize>(
        &mut self,
        name: &'static str,
        expected: &BTreeMap<u8, [u8; N]>,
        actual: impl Fn(u8) -> Option<&'a [u8; N]>,
    ) {
        let differs = |index: &u8| actual(*index) != expected.get(index);
        let passed = !expected.keys().any(differs);
        let spell = |value_of: &dyn Fn(u8) -> Option<String>| {
            let shown = expected.keys().filter(|index| passed || differs(index));
            let each =
                shown.map(|&index| format!("{index}={}", value_of(index).unwrap_or("none".into())));
            Vec::from_iter(each).join(" ")
        };
        let found = spell(&|index| actual(index).map(hex::encode));
        self.check(
            name,
            passed,
            spell(&|index| expected.get(&index).map(hex::encode)),
            found,
        );
    }

    /// Passes unless there is a `fault`, which says what was found instead.
    pub(crate) fn require(
        &mut self,
        name: &'static str,
        expected: impl Display,
        fault: Option<String>,
    ) {
        match fault {
            Some(actual) => self.check(name, false, expected, actual),
            None => self.check(name, true, &expected, &expected),
        }
    }

    /// The policy does not say what to expect. That fails the check, unless it is `excused`.
    pub(crate) fn lacks(&mut self, name: &'static str, what: &str, excused: bool) {
        match excused {
            true => self.skip(what),
            false => {
                let actual = format!("none was given for {what}");
                self.check(name, false, "a value to compare with", actual);
            }
        }
    }

    pub(crate) fn skip(&mut self, what: impl Display) {
        self.not_checked.push(what.to_string());
    }

    pub(crate) fn qualify(&mut self, caveat: &'static str) {
        self.caveats.push(caveat);
    }

    pub(crate) fn fact(&mut self, name: &'static str, value: impl Display) {
        self.facts.push((name, value.to_string()));
    }

    pub(crate) fn debugging(&mut self, is_allowed: bool) {
        let state = match is_allowed {
            true => "allowed: the host can read the guest's memory",
            false => "forbidden",
        };
        self.fact("debugging", state);
    }

    pub(crate) fn smt(&mut self, is_enabled: Option<bool>) {
        let state = match is_enabled {
            Some(true) => "enabled: the host can watch from a sibling hyperthread",
            Some(false) => "disabled",
            None => "unknown",
        };
        self.fact("SMT", state);
    }
}

impl Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "{}", self.summary())?;
        for check in self.failures() {
            writeln!(f, "\nFailed: {}", check.name)?;
            writeln!(f, "  expected  {}", printable(&check.expected))?;
            writeln!(f, "  actual    {}", printable(&check.actual))?;
        }
        writeln!(f, "\nThe evidence says:")?;
        for (name, value) in &self.facts {
            writeln!(f, "  {name:<22}{}", printable(value))?;
        }
        let passed = self.checks.iter().filter(|check| check.passed);
        let passed: Vec<_> = passed.map(|check| check.name).collect();
        if !passed.is_empty() {
            writeln!(f, "\nPassed: {}", passed.join(", "))?;
        }
        writeln!(f, "\nNot checked:")?;
        (self.not_checked.iter()).try_for_each(|what| writeln!(f, "  - {what}"))
    }
}

impl Serialize for Verdict {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let verdict = if self.verified() {
            "verified"
        } else {
            "rejected"
        };
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("version", &VERSION)?;
        map.serialize_entry("verdict", verdict)?;
        map.serialize_entry("summary", &self.summary())?;
        map.serialize_entry("checks", &self.checks)?;
        map.serialize_entry("not_checked", &self.not_checked)?;
        for (name, detail) in &self.details {
            map.serialize_entry(name, detail)?;
        }
        map.end()
    }
}

/// Names come from the evidence, and must not be able to redraw the terminal.
fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}
