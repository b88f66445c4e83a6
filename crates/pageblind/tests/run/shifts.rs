//! Enclaves in a Linux below the monitor. Each test here runs itself, with others, in such a guest.

use std::{
    env, fs,
    thread::{available_parallelism, sleep},
    time::Duration,
};

use pageblind::tenant::End;

use crate::support::{
    DEFENCES, Folder, Launch, PAGEBLIND, Running, data, guest,
    monitor::{Monitor, create, manifest},
    page, platform,
};

/// The largest that the list runs or loads, as words of the shell.
const LARGE: &str = "bash busybox sqlite3 openssl perl python3 git gpg make as ld node luajit sbcl
    nginx lighttpd redis-server memcached mariadbd php-fpm8.2 sshd java /usr/lib/postgresql/15/bin/postgres
    $(gcc -print-prog-name=cc1) $(gcc -print-file-name=libasan.so) $(gcc -print-file-name=libtsan.so)
    /usr/lib/erlang/erts-*/bin/beam.smp /usr/lib/jvm/java-17-*/lib/server/libjvm.so
    /usr/lib/python3/dist-packages/numpy/{core/_multiarray_umath,linalg/,random/}*.so";

/// It would take the guest long to rewrite them.
fn prepare(programs: &str) {
    let script = format!("$0 prepare {}", programs.replace('\n', " "));
    (Folder::new()
        .native(&["bash", "-c", &script, PAGEBLIND])
        .end())
    .success();
}

fn run_exactly(tests: &[&str]) {
    assert_eq!(guest::run(2, &[&["--exact"], tests].concat()), tests.len());
}

#[test]
#[cfg_attr(not(linux_modules), ignore = "needs `scripts/build-modules`")]
fn several_run_at_once_and_each_has_the_exact_sensor() {
    if !guest::is_inside() {
        prepare("gzip dash echo");
        return run_exactly(&["shifts::several_run_at_once_and_each_has_the_exact_sensor"]);
    }
    platform::use_kernel();
    two_runs_of_a_pipeline_both_move_their_pages();
    two_serves_and_a_run_keep_apart();
    let folder = Folder::new();
    count(&folder, &[], "2000").end().success();
    assert!(folder.count("refills") > 0 && folder.count("alarms") == 0);
}

fn count(folder: &Folder, options: &[&str], limit: &str) -> Running {
    let options = [options, &["--cores=1", "--stats=stats"]].concat();
    let script = format!("echo; n=0; while [ $n != {limit} ]; do n=$((n + 1)); done");
    folder.shielded(&options, &["dash", "-c", &script]).start()
}

fn two_runs_of_a_pipeline_both_move_their_pages() {
    let (folder, text) = (Folder::new(), data::text(8_000));
    let run = "$0 run -q --platform kernel --rerandomize-every 100000 --stats";
    let script = format!("{run} first gzip | {run} second gzip -d");
    let mut pipeline = (folder.write("stdin", &text)).native(&["sh", "-c", &script, PAGEBLIND]);
    assert!(pipeline.end().success().as_bytes() == text);
    for stats in ["first", "second"] {
        fs::rename(folder.path(stats), folder.path("stats")).unwrap();
        assert!(folder.count("rerandomizations") > 1);
    }
}

fn two_serves_and_a_run_keep_apart() {
    let monitors = [(); 2].map(|()| Monitor::start("kernel", &[]));
    let folder = Folder::new();
    let greeter = manifest(&folder, &[], &["echo", "served"]);
    folder.compare(&["--defence=none"], &["echo", "run"]);
    for monitor in monitors {
        let (mut client, mut output) = (monitor.client(), Vec::new());
        assert_eq!(create(&mut client, &greeter), 1);
        let end = client.wait(1, &mut output, &mut Vec::new()).unwrap();
        assert_eq!((end, &output[..]), (End::Exit(0), &b"served\n"[..]));
    }
}

#[test]
#[ignore = "slow"]
fn defences_quotas_and_several_cpus_work() {
    if !guest::is_inside() {
        prepare("sha256sum dash grep nproc");
        prepare("--defence=blur sha256sum");
        return run_exactly(&[
            "shifts::defences_quotas_and_several_cpus_work",
            "serving::quotas::each_tenant_has_its_own_quotas_of_memory_and_processes",
            "list::on_kernel::cores::threads_get_as_many_cores_as_are_allowed",
        ]);
    }
    platform::use_kernel();
    let folder = Folder::new();
    folder.write("stdin", data::text(8_000));
    for defence in DEFENCES {
        folder.compare(&["--defence", defence], &["sha256sum"]);
    }
}

/// The host takes an exit for each NMI, and Linux sends one to each CPU for its backtrace.
#[test]
#[cfg_attr(not(linux_modules), ignore = "needs `scripts/build-modules`")]
fn the_sensor_sees_the_exits_that_linux_causes() {
    if !guest::is_inside() {
        prepare("dash");
        return run_exactly(&["shifts::the_sensor_sees_the_exits_that_linux_causes"]);
    }
    platform::use_kernel();
    let folder = Folder::new();
    let mut victim = count(&folder, &["--exit-budget=1000M,8"], "-1");
    victim.wait_for_output("\n");
    while !victim.has_ended() {
        let script = "echo l > /proc/sysrq-trigger";
        (folder
            .native(&["taskset", "-c", "1", "sh", "-c", script])
            .end())
        .success();
    }
    assert_eq!(victim.end().status.code(), Some(123));
    assert!(folder.count("exits") >= 8);
}

/// In MiB: Linux's pages that are neither free, nor in a list or cache that it could shrink or swap.
fn lent() -> i64 {
    let text = fs::read_to_string("/proc/zoneinfo").unwrap();
    let sum = |name: &str| -> i64 {
        let values = (text.lines()).filter_map(|line| line.trim().strip_prefix(name));
        values
            .filter_map(|value| value.trim().parse::<i64>().ok())
            .sum()
    };
    let lists = [
        "inactive_anon",
        "active_anon",
        "inactive_file",
        "active_file",
    ];
    let listed: i64 = lists
        .map(|list| sum(&format!("nr_zone_{list}")))
        .iter()
        .sum();
    (sum("managed") - sum("pages free") - sum("count:") - sum("nr_slab_reclaimable") - listed) >> 8
}

#[track_caller]
fn await_lent(is_right: impl Fn(i64) -> bool) {
    let mut looks = (0..6000).inspect(|_| sleep(Duration::from_millis(50)));
    assert!(looks.any(|_| is_right(lent())), "{} MiB", lent());
}

#[test]
#[cfg_attr(not(linux_modules), ignore = "needs `scripts/build-modules`")]
fn linux_lends_memory_and_gets_back_what_is_free_or_sealed() {
    if !guest::is_inside() {
        return run_exactly(&["shifts::linux_lends_memory_and_gets_back_what_is_free_or_sealed"]);
    }
    platform::use_kernel();
    let folder = Folder::new();
    folder.compile(
        "hoarder.c",
        &["-static", "-nostdlib", "-fno-stack-protector"],
    );
    let before = lent();
    let hoard = |options: &[&str], mebibytes: &str| {
        folder.write("stdin", mebibytes);
        let options = [&["--defence=none"], options].concat();
        let mut running = folder.shielded(&options, &["./hoarder"]).start();
        running.wait_for_output("holds");
        running
    };
    let mut running = hoard(&[], "96");
    assert!(lent() > before + 90, "{before} MiB, then {}", lent());
    running.signal(libc::SIGUSR1);
    running.wait_for_output("freed");
    await_lent(|now| now < before + 80);
    running.signal(libc::SIGKILL);
    await_lent(|now| now < before + 16);

    let mut running = hoard(&["--balloon=8MiB"], "40");
    await_lent(|now| now < before + 32);
    running.signal(libc::SIGUSR1);
    running.wait_for_output("freed");
}

#[test]
#[ignore = "slow"]
fn the_tests_of_hostile_enclaves_and_of_sealed_pages_pass() {
    // This Linux has no QEMU to take a timer from.
    let left_out = ["--skip=without_a_timer", "--skip=serving::"];
    assert!(guest::run(2, &[&["enclaves::"], &left_out[..]].concat()) > 10);
}

/// `BELOW_MONITOR` may hold other words to choose tests by.
#[test]
#[ignore = "slow"]
fn the_kernels_list_passes() {
    prepare(LARGE);
    // These five compare with Linux 6.15, and the guest's is 6.12.
    let list = "list::on_kernel:: --skip=futexes_are_exact --skip=bad_arguments_get \
                --skip=regions_are_exact --skip=sandboxes_are_exact";
    let words = env::var("BELOW_MONITOR").unwrap_or(list.into());
    let cpus = available_parallelism().unwrap().get().min(2);
    assert!(guest::run(cpus, &Vec::from_iter(words.split(' '))) > 0);
}

#[test]
#[ignore = "slow"]
fn the_walk_through_goes_as_the_page_says_and_linux_is_refused() {
    if !guest::is_inside() {
        prepare("sqlite3");
        return run_exactly(&[
            "shifts::the_walk_through_goes_as_the_page_says_and_linux_is_refused",
        ]);
    }
    let mut steps = page::steps(include_str!("../../../../docs/serving.md"));
    steps[0].0 = "PLATFORM=kernel".into();
    // The evidence is the simulated firmware's here, and it names the launch.
    let launch = format!("--measurement {}", hex::encode(guest::launch_measurement()));
    for (command, lines) in &mut steps {
        // The trial runs on `process`, whose sensor does not work in an emulator. Enclaves get the default.
        if command.starts_with("pageblind init") {
            *command = command.replace("pageblind init", "pageblind init --defence none");
            *command +=
                r#"; sed -i 's/^preset = .*/preset = "full"/' app.toml; grep preset app.toml"#;
            lines.push(r#"preset = "full""#);
        }
        if command.starts_with("pageblind tenant attest") {
            (*command, *lines) = (format!("{command} {launch}"), vec!["verified, ..."]);
        }
    }
    let of_linux = [
        (
            "pageblind serve --listen linux.sock > linux.out &".into(),
            vec![],
        ),
        (
            "until grep -qs listening linux.out || ! kill -0 $!; do sleep 0.1; done".into(),
            vec![],
        ),
        (
            format!(
                "pageblind tenant attest -t bob --monitor linux.sock --insecure-dev-attestation {launch}"
            ),
            vec!["rejected: vmpl", "...", "pageblind: ..."],
        ),
    ];
    steps.splice(steps.len() - 1..steps.len() - 1, of_linux);
    Folder::new().follow(&steps);
}
