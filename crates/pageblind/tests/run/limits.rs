//! Limits on file sizes, which Linux applies to pageblind's memfds too.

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
