//! Limits on file sizes and locked memory, which Linux applies to pageblind's own too.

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
    under("-f 1").assert_refused(125, "pageblind's runtime");
    under("-f 4000").assert_refused(125, "without userfaultfd");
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
