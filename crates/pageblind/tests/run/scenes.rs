//! Signals, threads and processes, each scene against its native run.

use std::{
    fs::{self, Permissions},
    os::unix::{
        fs::PermissionsExt,
        process::{CommandExt, ExitStatusExt},
    },
    process::Command,
};

use crate::support::{
    Folder, Launch, PAGEBLIND, Running, fixture_path, forbid, group, guest, is_thorough, platform,
};

const NOBODY: u32 = 65534;
/// Linux counts a proxy's CPU time and locked memory, not its enclave's. QEMU lets any base be written.
/// There are no PID namespaces, Linux does not see shared futexes, and a proxy cannot wait in `clone`.
const NOT_ON_KERNEL: &[&str] = &[
    "a_base_must_be_an_address",
    "a_parent_waits_for_a_child_with_its_own_memory",
    "a_child_is_the_first_of_its_namespace",
    "a_process_waits_for_two_shared_futexes",
    "timers_interrupt_pure_loops",
    "memory_is_locked_or_the_call_fails",
];

/// Plays every scene of a fixture, alone and with a bystanding thread.
fn play(fixture: &str, options: &[&str], prepare: impl Fn(&mut Command) -> &mut Command) {
    let folder = Folder::new();
    folder.compile(&format!("{fixture}.c"), &["-lm"]);
    // Another user may not be able to reach the build folder.
    fs::set_permissions(folder.path(""), Permissions::from_mode(0o777)).unwrap();
    folder.native(&["cp", PAGEBLIND, "."]).end().success();
    let program = format!("./{fixture}");
    let scenes = folder.native(&[&program]).end().success();
    assert!(scenes.lines().count() > 5);
    let is_played = |scene: &&str| !platform::is_kernel() || !NOT_ON_KERNEL.contains(scene);
    let ways = 1 + usize::from(is_thorough() || !platform::is_kernel());
    for scene in scenes.lines().filter(is_played) {
        for &words in &[&[&program, scene][..], &[&program, scene, "bystander"]][..ways] {
            println!("{words:?}");
            // QEMU gets far transfers wrong, so a guest compares with this machine's CPU.
            let native = if fixture == "instructions" && guest::is_inside() {
                let script = format!("{} > native", words.join(" "));
                folder.build("native", &["sh", "-c", &script]);
                folder.native(&["cat", "native"]).end()
            } else {
                prepare(&mut folder.native(words)).end()
            };
            assert_ne!(native.success(), "", "{words:?}");
            let shielded = [
                &["./pageblind", "run", platform::option()],
                platform::accelerator(),
                options,
                &["--"],
                words,
            ]
            .concat();
            prepare(&mut folder.native(&shielded))
                .end()
                .assert_like(&native, &format!("{options:?} {words:?}"));
        }
    }
}

pub fn signals_are_exact() {
    play("signals", &[], |command| command);
}

pub fn threads_are_exact() {
    play("threads", &[], |command| command);
}

pub fn processes_are_exact() {
    play("processes", &[], |command| command);
}

pub fn replies_are_exact() {
    play("replies", &[], |command| command);
}

pub fn futexes_are_exact() {
    play("futexes", &[], |command| command);
}

pub fn transfers_are_exact() {
    play("transfers", &[], |command| command);
}

pub fn bad_arguments_get_linuxs_errors() {
    let source = fs::read_to_string(fixture_path("arguments.c")).unwrap();
    for (call, _) in shield::SERVED {
        let tries = [format!("TRY({call},"), format!("begin(\"{call}\")")];
        assert!(tries.iter().any(|text| source.contains(text)), "{call}");
    }
    // It forks for each call, which is cheapest so. No error depends on the defence but memory's.
    play("arguments", &["--defence", "none"], |command| command);
    if !platform::is_kernel() {
        let folder = Folder::new();
        (folder.compile("arguments.c", &[])).compare(&[], &["./arguments", "mappings"]);
    }
}

pub fn regions_are_exact() {
    play("regions", &[], |command| command);
}

pub fn sandboxes_are_exact() {
    play("sandboxes", &[], |command| command);
}

pub fn plain_regions_are_exact() {
    play("regions", &["--defence", "none"], |command| command);
}

#[test]
fn a_signal_does_not_wait_for_the_faults_of_one_long_instruction() {
    let folder = Folder::new();
    folder.compile("filling.c", &[]);
    assert_eq!(folder.compare(&[], &["./filling"]).success(), "1\n");
}

pub fn rare_instructions_are_exact() {
    play("instructions", &[], |command| command);
    if !platform::is_kernel() {
        play("instructions", &["--defence", "blur"], |command| command);
    }
}

pub fn an_unsupported_instruction_is_named_with_its_place() {
    let folder = Folder::new();
    folder.compile("instructions.c", &[]);
    for name in ["int 0x80", "a load of %gs", "a far transfer to 32-bit code"] {
        let mut command = folder.shielded(&["-q"], &["./instructions"]);
        let ended = command.env("UNSUPPORTED", name).end();
        let [line] = &ended.steady_stderr()[..] else {
            panic!("{ended:?}");
        };
        assert_eq!(ended.status.code(), Some(125));
        assert!(
            line.contains(name)
                && line.contains(", at offset 0x")
                && line.contains("/instructions;"),
            "{line}"
        );
    }
}

pub fn mappings_follow_their_files() {
    play("changes", &[], |command| command);
}

pub fn plain_mappings_follow_their_files() {
    play("changes", &["--defence", "none"], |command| command);
}

pub fn mappings_run_out_with_an_error() {
    let folder = Folder::new();
    let words = ["env", "EXHAUST=", "./replies"];
    let native = folder.compile("replies.c", &[]).compare(&[], &words);
    assert_eq!(native.success(), "ENOMEM");
}

pub fn all_is_exact_with_the_shield_alone() {
    for fixture in ["signals", "threads", "processes", "replies"] {
        play(fixture, &["--defence", "none"], |command| command);
    }
}

pub fn processes_need_no_userfaultfd() {
    play("processes", &[], |command| {
        forbid(command, libc::SYS_userfaultfd)
    });
}

pub fn processes_need_no_root() {
    play("processes", &["--cache-dir", "cache"], |command| {
        command.uid(NOBODY).gid(NOBODY)
    });
}

/// A program whose threads wait on the Highway, on a futex and for a signal.
pub fn sleeping_threads() -> Running {
    let script = "import os, signal, threading
for _ in range(3): threading.Thread(target=os.read, args=(os.pipe()[0], 1)).start()
threading.Thread(target=threading.Event().wait).start()
signal.signal(signal.SIGINT, signal.SIG_DFL)
print('asleep', flush=True)
signal.pause()";
    let folder = Folder::new();
    let mut running = folder.shielded(&[], &["python3", "-Ic", script]).start();
    running.wait_for_output("asleep");
    running
}

pub fn signals_for_pageblind_end_the_program_and_leave_nothing() {
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGKILL] {
        let running = sleeping_threads();
        let id = running.id();
        assert_eq!(group::members(id), [id]);
        running.signal(signal);
        assert_eq!(running.end().status.signal(), Some(signal));
        assert_eq!(group::members(id), [0; 0]);
    }
}

pub fn children_stay_defended() {
    let script = "cat /proc/$$/maps; echo ----; (cat /proc/$BASHPID/maps; :); echo ----
                  sh -c 'cat /proc/$$/maps; :'";
    let folder = Folder::new();
    let maps = forbid(
        &mut folder.shielded(&[], &["bash", "-c", script]),
        libc::SYS_userfaultfd,
    )
    .end()
    .success();
    // Each has frames in a file of its own, and none of its original code is executable.
    let files = maps.split("----").map(|maps| {
        let runs_original = |line: &str| line.contains("r-xp") && line.contains("/usr/");
        assert!(!maps.lines().any(runs_original), "{maps}");
        let frames = maps.lines().find(|line| line.contains("pageblind-frames"));
        frames.unwrap().split_whitespace().nth(4).unwrap()
    });
    assert_eq!(std::collections::BTreeSet::from_iter(files).len(), 3);
}
