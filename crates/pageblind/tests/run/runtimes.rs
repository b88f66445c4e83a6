//! Shells, tools and language runtimes that use processes, threads and signals.

use std::path::Path;

use crate::support::{Folder, Launch, PAGEBLIND, data, fixture_path, platform};

/// Runs a script natively and shielded, each in a folder of its own.
#[track_caller]
fn compare(prepare: impl Fn(&Folder) -> &Folder, script: &str) -> String {
    let words = ["bash", "-ec", script];
    let native = prepare(&Folder::new()).native(&words).end();
    let folder = Folder::new();
    let shielded = prepare(&folder).shielded(&[], &words).end();
    shielded.assert_like(&native, script);
    native.success()
}

pub fn bash_runs_pipelines_subshells_and_traps() {
    let script = r#"seq 2000 | grep 7 | (read first; echo "$first"; tail -n 1)
        x=1; (x=2; exit 3) || echo "$? $x $(echo "$(echo nested)")"
        cat <(echo substituted) - <<< here
        yes | head -n 1; echo "${PIPESTATUS[@]}"
        trap 'echo trapped' USR1; kill -USR1 $$
        (exit 9) & wait $! || echo $?"#;
    assert_eq!(
        compare(|folder| folder, script),
        "7\n1997\n3 1 nested\nsubstituted\nhere\ny\n141 0\ntrapped\n9\n"
    );
}

pub fn make_drives_gcc() {
    let shown = compare(
        |folder| {
            folder
                .write("Makefile", "CFLAGS = -O1\nmain: main.o part.o\n")
                .write("main.c", "int part(int); int main() { return part(6); }")
                .write("part.c", "int part(int n) { return n * 7; }")
        },
        "make -s -j2; ./main || echo $?; sha256sum main",
    );
    assert!(shown.starts_with("42\n"));
}

pub fn gpg_signs_and_verifies() {
    let script = "trap 'gpgconf --kill gpg-agent' EXIT; mkdir -m 700 .gnupg
        gpg() { command gpg -q --batch --no-secmem-warning --disable-dirmngr \"$@\"; }
        gpg --passphrase '' --quick-generate-key test ed25519
        gpg --detach-sign letter
        verify() { gpg --status-fd 1 --verify letter.sig letter 2> /dev/null | grep -Eo '(GOOD|BAD)SIG'; }
        verify; echo more >> letter; verify";
    assert_eq!(
        compare(|folder| folder.write("letter", "Dear all"), script),
        "GOODSIG\nBADSIG\n"
    );
}

pub fn git_commits_packs_and_clones() {
    let script = "export GIT_{AUTHOR,COMMITTER}_{NAME=test,EMAIL=test@localhost,DATE='@1 +0000'}
        git init -q -b main one; cd one; split -n 20 ../text; git add .; git commit -qm first
        sed -i s/ee/E/ xa[a-e]; git commit -qam second; git -c pack.threads=4 repack -qad
        git clone -q --no-local . ../two; cd ../two; git fsck; git log --format='%H %s' --shortstat";
    let shown = compare(|folder| folder.write("text", data::text(200_000)), script);
    assert!(shown.contains("5 files changed") && shown.contains("20 files changed"));
}

pub fn sort_uses_threads() {
    // It starts a thread for each 128K lines.
    let script = "seq 300000 | rev > lines; sort --parallel=4 -S 64M lines | sha256sum";
    assert_eq!(compare(|folder| folder, script).len(), 68);
}

pub fn two_sqlite_writers_share_a_log() {
    let script = r#"sqlite3 db 'PRAGMA journal_mode = WAL; CREATE TABLE t(writer, n, filler)'
        write() { for n in {1..300}; do echo "INSERT INTO t VALUES($1, $n, randomblob(999));"; done |
                  sqlite3 -bail -cmd '.timeout 600000' -cmd 'PRAGMA synchronous = OFF' db; }
        write 1 & write 2; wait $!
        sqlite3 db 'PRAGMA integrity_check; SELECT writer, sum(n) FROM t GROUP BY 1'"#;
    assert_eq!(
        compare(|folder| folder, script),
        "wal\nok\n1|45150\n2|45150\n"
    );
}

pub fn python_runs_numpy_in_threads_and_starts_programs() {
    let script = "import concurrent.futures as futures, numpy, subprocess
def work(seed):
    matrix = numpy.random.default_rng(seed).random((60, 60))
    error = abs(matrix @ numpy.linalg.inv(matrix) - numpy.eye(60)).max()
    return error < 1e-9, subprocess.check_output(['echo', str(matrix.sum())], text=True)
print(list(futures.ThreadPoolExecutor(4).map(work, range(6))))";
    let shown = Folder::new().compare(&[], &["python3", "-c", script]);
    assert_eq!(shown.success().matches("True").count(), 6);
}

pub fn a_static_go_server_collects_garbage_and_recovers() {
    let folder = Folder::new();
    let source = fixture_path("server.go");
    let words = ["env", "CGO_ENABLED=0", "go", "build", "-o", "server"];
    folder.build(
        "server",
        &[&words[..], &[source.to_str().unwrap()]].concat(),
    );
    assert_eq!(
        folder.compare(&[], &["./server"]).success(),
        "1000 answers, 100 recovered, sum 499500, collected true, preempted true\n"
    );
}

pub fn node_compiles_a_hot_loop() {
    let script = "function step(x, i) { return (x * 31 + i) % 1000003 }
        let x = 1; for (let i = 0; i < 3e7; i++) x = step(x, i)
        setTimeout(() => console.log(x, step('2', 0.5), /a+b/.test('caab')), 1)";
    let folder = Folder::new();
    let shown = folder.compare(&["--stats", "stats"], &["node", "-e", script]);
    assert!(shown.success().ends_with(" 62.5 true\n"));
    assert!(folder.count("translated_on_demand") > 0);
}

pub fn luajit_patches_its_traces() {
    let folder = Folder::new();
    folder.write("traces.lua", include_str!("../../benches/traces.lua"));
    let shown = folder.compare(&[], &["luajit", "traces.lua"]);
    assert!(shown.success().ends_with("\ttrue\t0\n"));
}

/// Its static space has a fixed address, `0x50000000`.
pub fn sbcl_gets_its_addresses_and_compiles() {
    let words = ["sbcl", "--noinform", "--non-interactive", "--eval"];
    let work = "(progn (defun total (n) (loop for i to n sum i)) (gc) (princ (total 100000)))";
    let shown = Folder::new().compare(&[], &[&words[..], &[work]].concat());
    assert_eq!(shown.success(), "5000050000");
}

pub fn erlang_compiles_through_a_second_view() {
    let script = r#"io:format("~p ~p~n", [erlang:system_info(emu_flavor), lists:sum(lists:seq(1, 100000))]), halt()."#;
    let shown = Folder::new().compare(&[], &["erl", "+S1", "-noshell", "-eval", script]);
    assert_eq!(shown.success(), "jit 5000050000\n");
}

pub fn a_quick_part_of_cpythons_suite_passes() {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../scripts/cpython_suite.py");
    let words = [
        script.to_str().unwrap(),
        "--pageblind",
        PAGEBLIND,
        platform::option(),
    ];
    let modules = &["fcntl", "mmap", "posix"][..if platform::is_kernel() { 1 } else { 3 }];
    let report = Folder::new()
        .native(&words)
        .args(platform::accelerator())
        .args(modules)
        .end()
        .success();
    // A case that fails has a line of its own.
    assert_eq!(report.lines().count(), modules.len() + 1, "{report}");
}
