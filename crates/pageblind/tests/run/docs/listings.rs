//! The blocks that hold no commands.

use std::{fs, io, process::Output};

use abi::manifest::Log;
use attest::manifest::{self, plan};

use super::{checkout, commands::assert_options_parse, pages, read};
use crate::support::{Folder, Launch, PAGEBLIND, page};

type Check = fn(&str);

/// By page and language.
const CHECKS: &[(&str, &str, Check)] = &[
    ("docs/auditing.md", "yaml", workflow_passes_until_a_leak),
    ("docs/deploying.md", "dockerfile", options_parse),
    ("docs/deploying.md", "ini", systemd_accepts),
    ("docs/hardening.md", "toml", is_a_plan),
    ("docs/log.md", "json", is_json_lines),
    ("docs/log.md", "toml", is_the_default_log),
    ("docs/running.md", "rust", compiles_as_rust),
    ("docs/serving.md", "c", compiles_as_c),
];

#[test]
fn each_passes_its_check() {
    for page in pages() {
        let text = read(&page);
        for block in page::blocks(&text) {
            if block.steps().is_none() {
                let language = block.language;
                let found = CHECKS
                    .iter()
                    .find(|own| (own.0, own.1) == (&page, language));
                let (.., check) = found.unwrap_or_else(|| panic!("{page}: no check of {language}"));
                check(&block.lines.join("\n"));
            }
        }
    }
}

fn workflow_passes_until_a_leak(workflow: &str) {
    let mut commands = (workflow.lines()).filter_map(|line| line.trim().strip_prefix("- run: "));
    let audit = commands.find(|own| own.starts_with("pageblind audit"));
    let build = |name| format!("gcc -O2 -g examples/square-and-multiply/{name}.c -o sign");
    let folder = checkout();
    folder.follow(&[
        (build("constant_time"), vec![]),
        (audit.unwrap().into(), vec!["..."]),
        (build("leaky"), vec![]),
        (audit.unwrap().into(), vec!["...", "LEAK..."]),
    ]);
    let findings = fs::read_to_string(folder.path("audit.sarif")).unwrap();
    assert!(findings.contains("leaky.c"));
}

/// A build would need a container engine, and the network.
fn options_parse(dockerfile: &str) {
    let plain = dockerfile.replace(['[', ']', '"', ','], "");
    assert_options_parse(
        plain
            .lines()
            .filter_map(|line| Some(line.split_once(' ')?.1)),
    );
}

fn systemd_accepts(unit: &str) {
    let folder = Folder::new();
    folder.write(
        "redis.service",
        unit.replace("/usr/bin/pageblind", PAGEBLIND),
    );
    let mut verify = folder.native(&["systemd-analyze", "verify", "./redis.service"]);
    let ended = verify.end();
    ended.success();
    assert!(!ended.stderr.contains("redis.service"), "{}", ended.stderr);
    let (_, start) = unit.split_once("ExecStart=/usr/bin/").unwrap();
    let command = start.split("\nDynamicUser").next().unwrap();
    assert_options_parse([&*command.replace('$', "")].into_iter());
}

fn is_a_plan(text: &str) {
    assert_eq!(plan::parse(text.as_bytes()).unwrap().sites().count(), 1);
}

fn is_json_lines(text: &str) {
    for line in text.lines() {
        serde_json::from_str::<serde_json::Value>(line).expect(line);
    }
}

fn is_the_default_log(table: &str) {
    let text = format!(
        "version = 1\nprogram = '/a'\nfiles.'/a' = '{:064}'\n{table}",
        0
    );
    assert_eq!(
        manifest::parse(text.as_bytes()).unwrap().log,
        Log::default()
    );
}

fn compiles_as_rust(line: &str) {
    #[rustfmt::skip]
    fn _compiled() -> io::Result<Output> {
        let output = pageblind::Run::new("sha256sum").arg("secret.bin").command()?.output()?;
        Ok(output)
    }
    assert!(include_str!("listings.rs").contains(line));
}

fn compiles_as_c(text: &str) {
    let folder = Folder::new();
    folder.write("listing.c", format!("#include <stddef.h>\n{text}"));
    folder.native(&["gcc", "-c", "listing.c"]).end().success();
}
