//! Limits on file sizes, address space and locked memory, which Linux applies to pageblind's own too.

use crate::support::{Ended, Folder, Launch, PAGEBLIND, forbid};

fn under(limit: &str) -> Ended {
    let script = format!("ulimit {limit}; exec $0 run -- bash -c '(ulimit -f); ulimit -f'");
    let folder = Folder::new();
    let mut shell = folder.native(&["bash", "-c", &script, PAGEBLIND]);
    forbid(&mut shell, libc::SYS_userfaultfd).end()
}

#[test]
fn a_soft_limit_is_the_programs_alone() {
    assert_eq!(under("-Sf 1").success(), "1\n1\n");
}

#[test]
fn a_hard_limit_that_is_too_low_is_named() {
    // A runtime that is in the cache needs no copy.
    under("-f 1; export XDG_CACHE_HOME=$PWD").assert_refused(125, "pageblind's runtime");
    under("-f 4000").assert_refused(125, "without userfaultfd");
}

fn within(kib: u32, defence: &str, program: &str) -> Ended {
    let script = format!("ulimit -v {kib}; exec $0 run --defence {defence} -- {program}");
    Folder::new()
        .native(&["bash", "-c", &script, PAGEBLIND])
        .end()
}

#[test]
fn a_small_program_needs_little_address_space() {
    for defence in ["none", "full"] {
        assert_eq!(within(200_000, defence, "perl -e 'print 7'").success(), "7");
    }
}

#[test]
fn a_refusal_of_address_space_names_the_limit_and_the_need() {
    let need = |ended: &Ended, limit: u32| {
        let (_, rest) = (ended.stderr)
            .split_once(&format!("(ulimit -v) is {limit} KiB, "))
            .expect(&ended.stderr);
        let need = rest.split(' ').find_map(|word| word.parse::<u32>().ok());
        assert!(need.unwrap() > limit);
    };
    let ended = within(80_000, "full", "true");
    assert!(!ended.status.success());
    need(&ended, 80_000);

    // Natively the first would fit, and the second would not.
    let map = |kib: u32| format!("perl -e 'print syscall(9, 0, {kib} << 10, 0, 34, -1, 0)'");
    let ended = within(500_000, "none", &map(475_000));
    assert_eq!(ended.success(), "-1");
    need(&ended, 500_000);
    let ended = within(500_000, "none", &map(500_000));
    assert_eq!((&*ended.success(), &*ended.stderr), ("-1", ""));
}

/// In a user namespace no privilege lifts the limit, and a made-up `/proc/meminfo` says what swap there is.
#[test]
fn a_few_pages_lock_within_the_limit_unless_there_is_swap() {
    let script = "import ctypes, mmap
memory = mmap.mmap(-1, 1 << 20, mmap.MAP_PRIVATE)
at, libc = ctypes.addressof(ctypes.c_char.from_buffer(memory)), ctypes.CDLL(None)
for call, first, pages in [(libc.mlock, 0, 9), (libc.mlock, 9, 9), (libc.munlock, 0, 4), (libc.mlock, 9, 9)]:
    print(call(ctypes.c_void_p(at + 4096 * first), 4096 * pages), end=' ')";
    let (folder, python) = (Folder::new(), ["python3", "-Ic", script]);
    let run = |swap: u32, runner: &[&str]| {
        let setup = format!(
            "ulimit -l 64; sed '/SwapTotal/s/[0-9]\\+/{swap}/' /proc/meminfo > meminfo
            mount --bind meminfo /proc/meminfo"
        );
        let words = [runner, &python].concat();
        folder.in_namespace(&setup, &words).end().success()
    };
    let shielded = [PAGEBLIND, "run", "--"];
    assert_eq!(run(0, &[]), "0 -1 0 0 ");
    assert_eq!(run(0, &shielded), "0 -1 0 0 ");
    assert_eq!(run(1024, &shielded), "-1 -1 0 -1 ");
}

/// Has `script` lock a shared and a private page where `/proc/meminfo` says what swap there is.
fn lock_with_swap(unshare: &[&str], swap: u32, script: &str) -> Ended {
    let script = format!(
        "import ctypes, mmap, os, re
maps = [mmap.mmap(-1, 4096, flags) for flags in (mmap.MAP_SHARED, mmap.MAP_PRIVATE)]
print([ctypes.CDLL(None).mlock((ctypes.c_char * 1).from_buffer(map), 1) for map in maps])
{script}
print(re.search(r'VmLck:\\s*(\\d+)', open('/proc/self/status').read())[1])"
    );
    let setup = format!(
        "ulimit -Sl 64; sed '/SwapTotal/s/[0-9]\\+/{swap}/' /proc/meminfo > meminfo
        mount --bind meminfo /proc/meminfo; exec $0 run -- python3 -uIc \"$1\""
    );
    let words = [unshare, &["sh", "-ec", &setup, PAGEBLIND, &script]].concat();
    Folder::new().native(&words).end()
}

#[test]
fn with_swap_a_shared_page_locks_and_a_hidden_one_says_why_not() {
    let ended = lock_with_swap(&["unshare", "-rm"], 1024, "");
    ended.assert_refused(0, "ulimit -l unlimited");
    assert_eq!(ended.text(), "[0, -1]\n4\n");
}

#[test]
#[cfg_attr(
    not(may_lock),
    ignore = "needs root, with the rights to lock and to mount"
)]
fn locks_that_outlive_their_privilege_hold_or_stop_the_program() {
    let script = "os.setuid(65534); bytearray(50 << 20)";
    let run = |swap| lock_with_swap(&["unshare", "-m"], swap, script);
    assert_eq!(run(0).success(), "[0, 0]\n8\n");
    run(1024).assert_refused(125, "ulimit -l unlimited");
}
