//! The report as SARIF 2.1.0, for code scanning.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::{Cause, Conclusion, Finding, Place, Report};

const SCHEMA: &str =
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'.')
    .remove(b'-')
    .remove(b'_');
const RULES: [(&str, &str); 5] = [
    (
        "secret-dependent-code",
        "Which code runs next depends on the secret",
    ),
    (
        "secret-dependent-data",
        "Which data is touched depends on the secret",
    ),
    ("distinguishable", "The host can tell the secrets apart"),
    (
        "secret-dependent-time",
        "How long an instruction takes depends on the secret",
    ),
    (
        "secret-dependent-call",
        "A system call depends on the secret",
    ),
];

impl Report {
    pub fn to_sarif(&self) -> String {
        let rules = RULES.map(|(id, text)| json!({"id": id, "shortDescription": {"text": text}}));
        let mut results: Vec<_> = self
            .findings
            .iter()
            .map(|f| self.finding_result(f))
            .collect();
        // A leak with no site, such as a system call's length, must not vanish.
        if self.findings.iter().all(|finding| finding.known) {
            let program = self.setup.command.first().map_or("", String::as_str);
            let location = json!({"physicalLocation": {"artifactLocation": {"uri": uri(program)}}});
            results.extend(self.channels().iter().map(|(fingerprint, what)| {
                self.result(2, format!("by {what}"), fingerprint, location.clone())
            }));
        }
        let notices = self.remarks().into_iter().chain([self.summary()]);
        let notices: Vec<_> = notices
            .map(|text| json!({"message": message(&text)}))
            .collect();
        super::pretty(&json!({
            "$schema": SCHEMA,
            "version": "2.1.0",
            "runs": [{
                "tool": {"driver": {
                    "name": "pageblind",
                    "version": env!("CARGO_PKG_VERSION"),
                    "rules": rules,
                }},
                "invocations": [{
                    "executionSuccessful": self.conclusion() != Conclusion::Inconclusive,
                    "toolExecutionNotifications": notices,
                }],
                "results": results,
            }],
        }))
    }

    fn finding_result(&self, finding: &Finding) -> Value {
        let mut text = format!("at {}", finding.place);
        let caller = finding.own_callers.first().or(finding.caller.as_ref());
        if let Some(caller) = caller {
            text += &format!(", called from {caller}");
        }
        if let Some(object) = &finding.object {
            text += &format!(", in {object}");
        }
        // That is the line which the user can change.
        let shown = caller.filter(|caller| caller.line.is_some());
        let rule = match finding.cause {
            Cause::Code => 0,
            Cause::Data => 1,
            Cause::Time => 3,
            Cause::Call => 4,
        };
        let shown = location(shown.unwrap_or(&finding.place));
        let mut result = self.result(rule, text, &finding.fingerprint, shown);
        let frame =
            |place: &Place| json!({"location": location(place), "module": place.module_name()});
        let frames = Vec::from_iter(finding.stack.iter().map(|own| frame(&own.place)));
        result["stacks"] = json!([{"frames": frames}]);
        result
    }

    fn result(&self, rule: usize, detail: String, fingerprint: &str, location: Value) -> Value {
        let (id, text) = RULES[rule];
        let known = self.is_known(fingerprint);
        let fails = !known && self.conclusion() == Conclusion::Leak;
        let mut result = json!({
            "ruleId": id,
            "ruleIndex": rule,
            "level": if fails { "error" } else { "note" },
            "message": message(&format!("{text} {detail}.")),
            "locations": [location],
            "partialFingerprints": {"pageblind/v1": fingerprint},
        });
        if self.baseline.is_some() {
            result["baselineState"] = if known { "unchanged" } else { "new" }.into();
        }
        result
    }
}

/// SARIF gives brackets and braces a meaning, which a name must not have.
fn message(text: &str) -> Value {
    let escape = |c: char| match c {
        '\\' | '[' | ']' => format!("\\{c}"),
        '{' | '}' => format!("{c}{c}"),
        _ => c.to_string(),
    };
    json!({"text": text.chars().map(escape).collect::<String>()})
}

fn location(place: &Place) -> Value {
    let physical = match place.source().zip(place.line) {
        Some((file, line)) => {
            json!({"artifactLocation": {"uri": uri(file)}, "region": {"startLine": line}})
        }
        None => json!({
            "artifactLocation": {"uri": uri(&place.module)},
            "address": {"absoluteAddress": place.address},
        }),
    };
    let mut location = json!({"physicalLocation": physical});
    if let Some(symbol) = &place.symbol {
        location["logicalLocations"] = json!([{"fullyQualifiedName": symbol, "kind": "function"}]);
    }
    location
}

fn uri(path: &str) -> String {
    let scheme = if path.starts_with('/') { "file://" } else { "" };
    format!("{scheme}{}", utf8_percent_encode(path, ESCAPED))
}
