//! Keeps `docs/system-calls.md` in step with the tables.

use std::{collections::BTreeMap, env, fmt::Write, fs};

use abi::calls::{self, Sysno};
use pageblind_shield::{DECLINED_QUIETLY, SERVED};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/system-calls.md");

fn list<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut names = Vec::from_iter(names.into_iter().map(|name| format!("`{name}`")));
    names.sort();
    names.join(", ")
}

fn page() -> String {
    let served = BTreeMap::from_iter(SERVED.iter().map(|&(call, note)| (call.name(), note)));
    let (forwarded, missing): (Vec<_>, Vec<_>) = Sysno::iter()
        .filter(|call| !served.contains_key(call.name()))
        .partition(|&call| !calls::entries(call).is_empty());
    let total = served.len() + forwarded.len();
    assert!(total >= 250, "only {total} calls");

    let mut rows = String::new();
    for (name, note) in &served {
        writeln!(rows, "| `{name}` | {note} |").unwrap();
    }
    let mut commands = String::new();
    for call in Sysno::iter() {
        let own = calls::entries(call)
            .iter()
            .filter_map(|entry| entry.command);
        let names = list(own.map(|command| command.name));
        if !names.is_empty() {
            writeln!(commands, "| `{call}` | {names} |").unwrap();
        }
    }
    let names = |calls: &[Sysno]| list(calls.iter().map(Sysno::name));
    format!(
        "# System calls

pageblind supports {total} system calls: it serves {} itself, wholly or in part, and forwards {}.
This page is made from the dispatch tables by
`UPDATE=1 cargo test --release -p pageblind-shield --test compatibility`.

## Served inside

| Call | How it differs from Linux's |
|---|---|
{rows}
## Forwarded

Arguments are copied to Linux, and the reply is checked against the request. Linux knows a
process's threads as one, so credentials, priority, affinity and CPU clocks are the whole process's.
It gets the parts of an `iovec` joined, which shows where Linux takes each part alone, as an `eventfd` does.
Where a buffer runs out of the program's memory, the copy ends in pages that fault, so the error
is Linux's own. `getsockopt` refuses the few options whose values hold pointers.

{}

## Commands

Only these commands are forwarded. Another `ioctl` fails with `ENOTTY` and is named once on stderr.
Any other unknown command fails with `EINVAL`.

| Call | Commands |
|---|---|
{commands}
## Compared with Linux

A test makes each forwarded call and command natively and shielded, on the same seeded arguments, good
and bad. It compares the results and the 8 KiB around each buffer. Of times, ids and the like it compares
only which words were written, and it ignores what a call leaves in a buffer at which it faults.
It needs user namespaces. This runs it for an hour, under each defence and on both platforms:

    TABLE_SECONDS=3600 scripts/test --test run -- --ignored --nocapture agrees_with_linux_for_long

## Not supported

These fail with `ENOSYS`. Each is named once on stderr, but for those that programs routinely probe
for: {}.

{}
",
        served.len(),
        forwarded.len(),
        names(&forwarded),
        names(DECLINED_QUIETLY),
        names(&missing),
    )
}

#[test]
fn the_page_is_current() {
    if env::var_os("UPDATE").is_some() {
        fs::write(PAGE, page()).unwrap();
    }
    let current = fs::read_to_string(PAGE).unwrap() == page();
    assert!(current, "run this test with UPDATE=1");
}
