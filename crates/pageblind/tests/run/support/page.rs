//! Following a page of the manual.

use std::{iter, path::Path};

use super::{Folder, Launch, PAGEBLIND, data};

/// A command, and the lines that it must print. In those, `...` stands for anything.
pub type Step<'a> = (String, Vec<&'a str>);

/// A fenced block, or an indented one, which counts as `sh`.
pub struct Block<'a> {
    pub language: &'a str,
    pub lines: Vec<&'a str>,
}

pub fn blocks(page: &str) -> Vec<Block<'_>> {
    const INDENT: &str = "    ";
    let (mut blocks, mut rest, mut last) = (Vec::new(), page.lines().peekable(), "");
    while let Some(line) = rest.next() {
        if let Some(language) = line.trim_start().strip_prefix("```") {
            let lines = rest.by_ref().take_while(|line| line.trim() != "```");
            let lines = lines.collect();
            blocks.push(Block { language, lines });
        } else if line.starts_with(INDENT) && last.is_empty() {
            let more = iter::from_fn(|| rest.next_if(|line| line.starts_with(INDENT)));
            let lines = iter::once(line).chain(more).map(str::trim_start).collect();
            let language = "sh";
            blocks.push(Block { language, lines });
        }
        last = line;
    }
    blocks
}

/// Those of all of a page's blocks.
pub fn steps(page: &str) -> Vec<Step<'_>> {
    blocks(page)
        .iter()
        .flat_map(Block::steps)
        .flatten()
        .collect()
}

impl<'a> Block<'a> {
    /// `None` unless it holds commands. Those in `sh` may print anything, and an audit there leaks.
    pub fn steps(&self) -> Option<Vec<Step<'a>>> {
        let shows_output = match self.language {
            "console" => true,
            "sh" => false,
            _ => return None,
        };
        let mut steps: Vec<Step> = Vec::new();
        for &line in &self.lines {
            match (line.strip_prefix("$ "), steps.last_mut()) {
                (_, Some((command, _))) if command.ends_with('\\') => {
                    *command += &format!("\n{line}")
                }
                (Some(command), _) => steps.push((command.into(), Vec::new())),
                (None, step) if shows_output => step.unwrap().1.push(line),
                _ if line.is_empty() || line.starts_with('#') => {}
                _ if line.starts_with("pageblind audit") => {
                    steps.push((line.into(), vec!["...", "LEAK..."]))
                }
                _ => steps.push((line.into(), vec!["..."])),
            }
        }
        Some(steps)
    }
}

impl Folder {
    /// Runs the steps in one shell. Just those fail that show an error of pageblind's, or a leak.
    pub fn follow(&self, steps: &[Step]) {
        let mut script = String::from("exec 2>&1; trap 'kill $(jobs -p) 2>&-; wait' EXIT\n");
        for (command, _) in steps {
            script += &format!("{command}\nprintf '\\0%s\\0' $?\n");
        }
        let programs = Path::new(PAGEBLIND).parent().unwrap().display();
        let mut shell = self.native(&["bash", "-c", &script]);
        let output = shell
            .env("PATH", format!("{programs}:{}", data::PATH))
            .end()
            .text();
        let results = Vec::from_iter(output.split('\0'));
        assert_eq!(results.len(), 2 * steps.len() + 1, "{output}");
        for ((command, lines), [text, status]) in steps.iter().zip(results.as_chunks().0) {
            let is_steady = |line: &&str| !line.contains("alarm:") && !line.contains("outgrown");
            let text = Vec::from_iter(text.lines().filter(is_steady)).join("\n");
            let is_failure =
                |line: &&str| line.starts_with("pageblind: ") || line.starts_with("LEAK");
            assert!(
                matches(&lines.join("\n"), &text)
                    && lines.iter().any(is_failure) == (*status != "0"),
                "after `{}`, `{command}` gave {status} and:\n{text}",
                steps[0].0
            );
        }
    }
}

fn matches(pattern: &str, text: &str) -> bool {
    match pattern.split_once("...") {
        None => pattern == text,
        Some((start, rest)) => (text.strip_prefix(start)).is_some_and(|text| {
            (0..=text.len())
                .any(|skipped| text.get(skipped..).is_some_and(|text| matches(rest, text)))
        }),
    }
}
