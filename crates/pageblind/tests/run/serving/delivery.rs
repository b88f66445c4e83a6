//! Results whose reader cannot take them.

use super::{fixture, follow};
use crate::support::Folder;

#[test]
fn output_and_records_stay_until_their_reader_has_them() {
    let session = r#"
        $ set -o pipefail; init -- seq 1000; serve; provision; pageblind enclave create app.toml; ended 1
        1
        $ pageblind enclave wait 1 > /dev/full
        pageblind: cannot write the output, so the monitor keeps it: No space left...
        $ pageblind enclave wait 1 >&-
        pageblind: cannot write: Bad file descriptor...
        $ { until [ -e gone ]; do sleep 0.02; done; pageblind enclave wait 1; } | { exec <&-; touch gone; }
        pageblind: cannot write the output, so the monitor keeps it: ...
        $ (ulimit -f 1; pageblind enclave wait 1 2>&1 > first) | cat
        pageblind: cannot write the output, so the monitor keeps it: File too large...
        $ pageblind enclave wait 1 | cat first - | cmp - <(seq 1000)
        $ pageblind enclave wait 1
        $ pageblind log fetch 1 --trim | cat
        pageblind: --trim needs a file as the output...
        $ (ulimit -f 1; pageblind log fetch 1 --trim 2>&1 >> log) | cat
        pageblind: cannot write the log: File too large...
        $ pageblind log fetch 1 --trim >> log; pageblind log verify log
        verified: ... records from record 0 of enclave 1, up to its end
        $ pageblind enclave list | wc -l
        1
    "#;
    follow(&Folder::new(), "process", session);
}

#[test]
fn a_reader_may_wait_for_the_end_before_it_reads_or_leave_halfway() {
    let session = r#"
        $ init -- seq 1000; serve; provision; pageblind enclave create app.toml
        1
        $ { pageblind enclave wait 1; touch over; } | { until [ -e over ]; do sleep 0.02; done; wc -l; }
        1000
        $ pageblind enclave create app.toml; ended 2
        2
        $ pageblind enclave wait 2 2> /dev/null | dd bs=9 count=1 status=none > first
        $ pageblind enclave wait 2 | cat first - | tail -n 990 | cmp - <(seq 11 1000)
    "#;
    follow(&Folder::new(), "process", session);
}

#[test]
fn no_enclave_runs_and_no_answer_is_lost_that_nobody_has_heard_of() {
    let folder = Folder::new();
    let manifest = attest::manifest::to_toml(&fixture(&folder, &[]));
    let session = r#"
        $ serve; provision; pageblind enclave create app.toml > /dev/full
        pageblind: cannot write the number of enclave 1, so it was destroyed: No space left...
        $ pageblind enclave create app.toml; pageblind enclave fork 2 > /dev/full
        2
        pageblind: cannot write the number of enclave 3, so it was destroyed: No space left...
        $ pageblind enclave list | grep running
        2 ...running
        $ pageblind enclave enter 2 count > /dev/full
        pageblind: cannot write the output, so it is in ...alice/result-...
        $ cat alice/result-*
        1
    "#;
    follow(folder.write("app.toml", manifest), "process", session);
}
