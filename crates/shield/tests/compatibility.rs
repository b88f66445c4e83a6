//! Keeps `docs/system-calls.md` in step with the tables.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    fmt::Write,
    fs,
};

use abi::calls::{self, Sysno};
use pageblind_shield::{DECLINED_QUIETLY, SERVED};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/system-calls.md");

/// Why each of the other calls is not supported.
#[rustfmt::skip]
const REASONS: &[(&str, &[Sysno])] = {
    use Sysno::*;
    &[
        ("Linux has dropped them, or never had them on x86-64", &[
            _sysctl, afs_syscall, create_module, epoll_ctl_old, epoll_wait_old, get_kernel_syms,
            get_thread_area, getpmsg, lookup_dcookie, nfsservctl, putpmsg, query_module, security,
            set_thread_area, tuxcall, uselib, vserver,
        ]),
        ("Obsolete: `mmap`, `statfs` and `/proc/filesystems` do their jobs", &[remap_file_pages, sysfs, ustat]),
        ("Only code that Linux itself supplies makes them", &[restart_syscall, uprobe, uretprobe]),
        ("They administer the machine, which needs no shield", &[
            acct, delete_module, finit_module, init_module, kexec_file_load, kexec_load, quotactl,
            quotactl_fd, reboot, swapoff, swapon, syslog, vhangup,
        ]),
        ("Linux would use the program's memory by itself, at any time", &[
            io_uring_enter, io_uring_register, io_uring_setup, rseq,
        ]),
        ("Linux would see the runtime and rewritten code, not the program", &[perf_event_open, ptrace]),
        ("They choose or protect the frame behind an address, which the pager keeps changing", &[
            get_mempolicy, mbind, memfd_secret, migrate_pages, move_pages, pkey_alloc, pkey_free,
            pkey_mprotect, process_madvise, set_mempolicy, set_mempolicy_home_node, userfaultfd,
        ]),
        ("They set up state of the CPU that the runtime does not keep for a thread", &[
            ioperm, iopl, map_shadow_stack, modify_ldt,
        ]),
        ("Linux keeps keyrings and labels for each of its threads, which are not the program's", &[
            add_key, keyctl, lsm_get_self_attr, lsm_set_self_attr, request_key,
        ]),
        ("The size of its buffers depends on objects in Linux, so no copy could be checked", &[bpf]),
        ("Not written yet", &[lsm_list_modules, process_mrelease]),
    ]
};

fn list<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut names = Vec::from_iter(names.into_iter().map(|name| format!("`{name}`")));
    names.sort();
    names.join(", ")
}

/// `Sysno::iter` leaves out the last.
fn all_calls() -> impl Iterator<Item = Sysno> {
    (0..=Sysno::last() as usize).filter_map(Sysno::new)
}

fn page() -> String {
    let served = BTreeMap::from_iter(SERVED.iter().map(|&(call, note)| (call.name(), note)));
    let (forwarded, missing): (Vec<_>, Vec<_>) = all_calls()
        .filter(|call| !served.contains_key(call.name()))
        .partition(|&call| !calls::entries(call).is_empty());
    let total = served.len() + forwarded.len();
    assert!(total >= 310, "only {total} calls");

    // Calls that differ in the same way share a row.
    let mut by_note: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for (&name, &note) in &served {
        let twin = note
            .strip_prefix("As `")
            .and_then(|rest| served.get(rest.strip_suffix("`.")?));
        by_note.entry(twin.unwrap_or(&note)).or_default().push(name);
    }
    let alike = list(by_note.remove("").unwrap());
    let rows = by_note
        .into_iter()
        .map(|(note, names)| format!("| {} | {note} |\n", list(names)));
    let rows = String::from_iter(BTreeSet::from_iter(rows));
    let mut commands = String::new();
    for call in all_calls() {
        let own = calls::entries(call)
            .iter()
            .filter_map(|entry| entry.command);
        let names = list(own.map(|command| command.name));
        if !names.is_empty() {
            writeln!(commands, "| `{call}` | {names} |").unwrap();
        }
    }
    let names = |calls: &[Sysno]| list(calls.iter().map(Sysno::name));
    let explained = Vec::from_iter(REASONS.iter().flat_map(|(_, calls)| calls.iter().copied()));
    assert_eq!(names(&explained), names(&missing), "each has one reason");
    let mut reasons = String::new();
    for (reason, calls) in REASONS {
        writeln!(reasons, "| {} | {reason} |", names(calls)).unwrap();
    }
    format!(
        "# System calls

pageblind supports {total} system calls: it serves {} itself, wholly or in part, and forwards {}.
This page is made from the dispatch tables by
`UPDATE=1 cargo test --release -p pageblind-shield --test compatibility`.

## Served inside

These work as in Linux: {alike}.

| Call | How it differs from Linux's |
|---|---|
{rows}
## Forwarded

Their arguments are copied to Linux, and [the reply is checked](compatibility.md#malformed-replies). Credentials
are the whole process's, and the parts of an `iovec` arrive joined. `getsockopt` refuses the few options whose
values hold pointers, and `SIOCETHTOOL` takes only queries.

{}

## Commands

Only these commands are forwarded. Another `ioctl` fails with `ENOTTY` and is named once on stderr.
Any other unknown command fails with `EINVAL`.

| Call | Commands |
|---|---|
{commands}
## A program that confines itself

pageblind runs `seccomp` filters itself, and they pass to threads, children and new programs.

- Linux knows of no filter, so `/proc/self/status` shows none and `SECCOMP_RET_LOG` logs nothing. On `process`, code
  that attacks pageblind in its own address space gets round a filter.
- `SECCOMP_RET_USER_NOTIF` and `SECCOMP_RET_TRACE` give `ENOSYS`.
- Filters do not see the calls that natively stay in the vDSO.

Linux enforces Landlock, namespaces and mounts, which bind pageblind too. Landlock's right to execute is checked only
on Linux 6.14 and later. A [manifest](manifest.md#confinement) and private folders refuse most of these.

## Not supported

These fail with `ENOSYS`. Each is named once on stderr, but for those that programs routinely probe
for: {}.

| Calls | Why |
|---|---|
{reasons}",
        served.len(),
        forwarded.len(),
        names(&forwarded),
        names(DECLINED_QUIETLY),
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
