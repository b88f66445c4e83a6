//! Threads on several cores, and what each has of its own.

use crate::support::{Folder, Launch, group, guest, platform, vm};

fn stage() -> Folder {
    let folder = Folder::new();
    folder.compile("cores.c", &["-pthread"]);
    folder
}

fn races(options: &[&str]) {
    let folder = stage();
    for scene in [
        if platform::is_kernel() {
            "count 40"
        } else {
            "count 300"
        },
        "pass_a_token 200",
        "fault 20",
        "fork_and_signal 4",
        "write_code 30",
        "spin 100",
        "change_user 6",
    ] {
        let words = Vec::from_iter(["./cores"].into_iter().chain(scene.split(' ')));
        folder.compare(options, &words);
    }
}

pub fn no_write_or_wake_up_is_lost_while_pages_move() {
    for defence in ["full", "shuffle"] {
        races(&["--defence", defence, "--rerandomize-every", "100000"]);
    }
}

pub fn nor_under_the_other_defences() {
    for defence in ["none", "blur", "full"] {
        races(&["--defence", defence]);
    }
}

pub fn a_thread_has_its_own_settings_name_and_clock() {
    stage().compare(&[], &["./cores", "be_oneself"]);
}

pub fn a_thread_that_spins_gives_way() {
    let folder = stage();
    let options = ["--cores", "1", "--stats", "stats"];
    let ended = folder.shielded(&options, &["./cores", "spin", "500"]).end();
    assert!(ended.success().ends_with("4000\n"));
    // A whole turn has 200,000 instructions.
    assert!(
        folder.count("instructions") < 4000 * 10_000,
        "{}",
        folder.stats()
    );
}

pub fn so_does_one_that_naps() {
    let folder = Folder::new();
    folder.compile("threads.c", &["-lm"]);
    for scene in [
        "a_sleep_that_is_over_at_once_gives_way",
        "a_waiter_gets_a_lock_that_is_taken_again_at_once",
    ] {
        folder.compare(&["--cores", "1"], &["./threads", scene]);
    }
}

pub fn threads_get_as_many_cores_as_are_allowed() {
    let folder = stage();
    let busy_threads = |options: &[&str]| {
        let script = "echo; exec ./cores compute 99999999999";
        let words = ["sh", "-c", script];
        let (mut running, vm) = match platform::is_kernel() {
            true => {
                let (running, vm) = vm::start(&folder, "", options, &words);
                (running, Some(vm))
            }
            false => (folder.shielded(options, &words).start(), None),
        };
        // An idle lender would sleep. The guest's clock also counts the time that this machine steals.
        if let Some(vm) = vm.as_ref().filter(|_| guest::is_inside()) {
            let (mut lenders, members) = (guest::lenders(), group::members(vm.relay));
            lenders.retain(|id| members.contains(id));
            let time = |id: &i32| std::fs::read_to_string(format!("/proc/{id}/schedstat")).unwrap();
            let time = |id: &i32| time(id).split(' ').next().unwrap().parse::<u64>().unwrap();
            let ends = Vec::from_iter(lenders.iter().map(|id| (id, time(id) + 1_000_000_000)));
            running.wait_until("work on each", |_| {
                ends.iter().all(|(id, end)| time(id) > *end)
            });
            return lenders.len();
        }
        let tasks = format!("/proc/{}/task", vm.map_or(running.id(), |vm| vm.qemu));
        let mut ticks = Vec::new();
        running.wait_until("four seconds of work", |_| {
            let stats = std::fs::read_dir(&tasks).unwrap().flatten();
            let stats = stats.flat_map(|task| std::fs::read_to_string(task.path().join("stat")));
            let user_time = |stat: &str| stat.rsplit_once(')')?.1.split(' ').nth(12)?.parse().ok();
            ticks = stats.map(|stat| user_time(&stat).unwrap()).collect();
            ticks.iter().sum::<u32>() >= 400
        });
        ticks.iter().filter(|&&ticks| ticks >= 30).count()
    };
    assert_eq!(
        [&["--cores", "1"][..], &["--cores", "2"]].map(busy_threads),
        [1, 2]
    );
    assert!(busy_threads(&[]) >= 2);

    let script = "nproc; grep -c ^processor /proc/cpuinfo; ./cores compute";
    let ended = folder
        .shielded(&["--cores", "1"], &["sh", "-c", script])
        .end();
    assert!(ended.success().starts_with("1\n1\nfirst: 1 CPUs"));
}
