//! Creating, entering, forking and destroying.

use std::{collections::BTreeSet, fs, thread};

use pageblind::{
    Preset,
    tenant::{Client, End, Highway, Provisions, Tenant},
};

use super::{assert_fails, fixture, wait};
use crate::support::{
    Launch, forbid,
    monitor::{Monitor, PLATFORMS, create, manifest, verified_log},
    skip,
};

#[track_caller]
fn enter(client: &mut Client, enclave: u64, name: &str, input: &str) -> String {
    String::from_utf8(client.enter(enclave, name, input.as_bytes(), 100).unwrap()).unwrap()
}

#[test]
fn entry_points_take_and_give_a_buffer_by_either_way() {
    for platform in PLATFORMS {
        let (monitor, tenant) = (Monitor::start(platform, &[]), Tenant::generate().unwrap());
        let (mut client, manifest) = (monitor.client_of(&tenant), fixture(&monitor.folder, &[]));
        let enclave = create(&mut client, &manifest);
        let large = Vec::from_iter((0..1 << 20).map(|index| (index % 251) as u8));
        let check = |enter: &mut dyn FnMut(&str, &[u8], usize) -> _| {
            let result: pageblind::tenant::Result<Vec<u8>> = enter("greet", b"world", 64);
            assert_eq!(result.unwrap(), b"hello, world");
            assert!(enter("reverse", &large, 0).unwrap().iter().rev().eq(&large));
            assert_eq!(enter("reverse", b"", 0).unwrap(), b"");
            assert_fails(enter("fail", b"", 0), "returned -7");
            assert_fails(enter("overrun", b"", 8), "more than its buffer's");
            assert_fails(
                enter("absent", b"", 0),
                "no loaded file exports a function absent",
            );
            assert_fails(enter("main", b"", 0), "lists no such entry point");
            assert_fails(enter("greet", b"", (1 << 20) + 1), "at most 1 MiB");
        };
        check(&mut |name, input, capacity| client.enter(enclave, name, input, capacity));
        let mut highway = Highway::open(&mut client, enclave).unwrap();
        assert_eq!(highway.is_direct(), platform == "process");
        check(&mut |name, input, capacity| highway.enter(name, input, capacity));
        if highway.is_direct() {
            assert_fails(
                Highway::open(&mut monitor.client_of(&tenant), enclave).map(drop),
                "another connection",
            );
        }

        // Calls from several clients, by both ways, are made one at a time.
        let mut counts = thread::scope(|scope| {
            let others = [(); 2].map(|()| {
                let mut client = monitor.client_of(&tenant);
                scope.spawn(move || {
                    [(); 20].map(|()| client.enter(enclave, "count", b"", 9).unwrap())
                })
            });
            let own = [(); 20].map(|()| highway.enter("count", b"", 9).unwrap());
            let [one, two] = others.map(|other| other.join().unwrap());
            [own, one, two].concat()
        });
        counts.sort();
        counts.dedup();
        assert_eq!(counts.len(), 60);

        assert_fails(highway.enter("crash", b"", 0), "ended by signal 6");
        assert_fails(client.enter(enclave, "count", b"", 9), "ended by signal 6");
        let log = verified_log(&mut client, enclave);
        assert_eq!(
            log.iter()
                .filter(|record| record["call"] == "enter")
                .count(),
            2 * 5 + 60 + 1
        );
    }
}

#[test]
fn a_fork_starts_as_a_copy_and_then_shares_nothing() {
    for platform in PLATFORMS {
        let monitor = Monitor::start(platform, &[]);
        let (mut client, mut manifest) = (monitor.client(), fixture(&monitor.folder, &[]));
        for (preset, prepare) in [(Preset::None, true), (Preset::Full, false)] {
            manifest.settings.preset = preset;
            let program = client.provision(
                &manifest,
                Provisions::new()
                    .secret("/run/secrets/key", "one")
                    .prepare(prepare),
            );
            let program = program.unwrap();
            let parent = client.create(program).unwrap();
            assert_eq!(enter(&mut client, parent, "count", ""), "1");
            assert_eq!(enter(&mut client, parent, "swap_secret", "two"), "one");
            let child = client.fork(parent).unwrap();
            assert_eq!(enter(&mut client, parent, "swap_secret", "old"), "two");
            assert_eq!(enter(&mut client, child, "swap_secret", "new"), "two");
            assert_eq!(enter(&mut client, parent, "swap_secret", ""), "old");
            assert_eq!(
                [parent, child, child].map(|enclave| enter(&mut client, enclave, "count", "")),
                ["2", "2", "3"]
            );

            client.destroy(parent).unwrap();
            let (grandchild, sibling) =
                (client.fork(child).unwrap(), client.create(program).unwrap());
            assert_eq!(enter(&mut client, grandchild, "count", ""), "4");
            assert_eq!(enter(&mut client, sibling, "swap_secret", ""), "one");
            assert_fails(client.enter(child, "crash", b"", 0), "ended by signal 6");
            let log = verified_log(&mut client, child);
            assert_eq!(
                (&log[0]["parent"], &log[1]["text"][0]),
                (&parent.into(), &"swap_secret".into())
            );
            // Prepared or not, a log tells how the program was loaded.
            let log = verified_log(&mut client, parent);
            assert!(log.iter().any(|record| {
                record["text"][0]
                    .as_str()
                    .is_some_and(|path| path.ends_with("libc.so.6"))
            }));
            assert_eq!(log.last().unwrap()["by"], "owner");

            client.withdraw(program).unwrap();
            assert_fails(client.create(program), "has not provisioned");
            assert_eq!(enter(&mut client, sibling, "count", ""), "1");
        }
    }
}

#[test]
fn a_fork_draws_other_random_numbers() {
    for platform in PLATFORMS {
        let monitor = Monitor::start(platform, &[]);
        let (folder, mut client) = (&monitor.folder, monitor.client());
        folder.compile("served.c", &["-rdynamic"]);
        let mut drawing = manifest(folder, &["--entry", "draw"], &["./served", "draw"]);
        drawing.arguments.pop();
        let parent = create(&mut client, &drawing);
        client.enter(parent, "draw", b"", 32).unwrap();
        let enclaves = [
            parent,
            client.fork(parent).unwrap(),
            client.fork(parent).unwrap(),
        ];
        let drawn = enclaves.map(|enclave| client.enter(enclave, "draw", b"", 32).unwrap());
        let generators = ["pthread_atfork", "MADV_WIPEONFORK", "OpenSSL", "arc4random"];
        for (index, generator) in generators.iter().enumerate() {
            let numbers = BTreeSet::from_iter(drawn.iter().map(|all| &all[8 * index..][..8]));
            assert_eq!(numbers.len(), 3, "{generator}");
        }

        folder.compile("seeded.c", &["-shared", "-fPIC"]);
        let preload = format!("LD_PRELOAD={}", folder.path("seeded").display());
        let seeded = manifest(folder, &["--env", &preload], &["true"]);
        let program = client.provision(&seeded, Provisions::new().prepare(true));
        let [one, other] = [program.unwrap(); 2].map(|program| {
            let enclave = client.create(program).unwrap();
            wait(&mut client, enclave)
        });
        assert_ne!(one.1, other.1, "seeded by a constructor");
        assert_ne!(one.2, other.2, "AT_RANDOM");
    }
}

#[test]
fn signals_and_other_threads_go_on_while_an_enclave_waits_for_orders() {
    for platform in PLATFORMS {
        let monitor = Monitor::start(platform, &[]);
        let (mut client, mut manifest) = (monitor.client(), fixture(&monitor.folder, &[]));
        let alone = create(&mut client, &manifest);
        manifest.arguments.push("threads".into());
        let threaded = create(&mut client, &manifest);
        for enclave in [alone, threaded] {
            let rung = (0..1000).any(|_| {
                thread::sleep(std::time::Duration::from_millis(5));
                enter(&mut client, enclave, "ring", "") != "0"
            });
            assert!(rung);
        }
        assert_fails(client.fork(threaded), "more than one thread");
        assert_eq!(enter(&mut client, threaded, "greet", "all"), "hello, all");
        assert_eq!(client.list().unwrap().len(), 2);
    }
}

#[test]
fn output_reaches_the_owner_through_redirections_and_child_processes() {
    let script = "echo one; echo two >&2; echo three > file; exec 5>&1 >/dev/null; echo lost; \
                  cat file >&5; seq 400000 >&5; seq 3 | cat 1>&5; exit 3";
    for platform in PLATFORMS {
        let monitor = Monitor::start(platform, &[]);
        let mut manifest = manifest(
            &monitor.folder,
            &[],
            &["bash", "-c", script.trim_end_matches("exit 3")],
        );
        manifest.arguments[2] = script.into();
        let native = monitor.folder.native(&["bash", "-c", script]).end();
        let mut client = monitor.client();
        let enclave = create(&mut client, &manifest);
        let (end, stdout, stderr) = wait(&mut client, enclave);
        assert_eq!((end, stderr), (End::Exit(3), native.stderr.clone()));
        assert!(stdout == native.text());
        assert!(!monitor.running.stderr().contains("two"));
        let log = verified_log(&mut client, enclave);
        let executed = log.iter().filter(|record| record["call"] == "execve");
        let mut words =
            Vec::from_iter(executed.map(|record| record["text"][2].as_str().unwrap_or("")));
        words.sort();
        assert_eq!(words, ["", "3", "400000", "file"]);
    }
}

#[test]
fn a_tenant_reaches_only_what_it_signed_and_what_it_owns() {
    for platform in PLATFORMS {
        let monitor = Monitor::start(platform, &["--insecure-shared-tenants"]);
        let mut owner = monitor.client();
        let mut other = monitor.client_of(&Tenant::generate().unwrap());
        let mut manifest = fixture(&monitor.folder, &[]);
        let program = owner
            .provision(&manifest, Provisions::new().prepare(true))
            .unwrap();
        let enclave = owner.create(program).unwrap();

        assert_fails(other.create(program), "has not provisioned");
        assert_fails(other.withdraw(program), "has not provisioned");
        assert_eq!(other.list().unwrap(), []);
        for number in [enclave, enclave - 1, enclave + 1] {
            let words = format!("this tenant has no enclave {number}");
            assert_fails(other.enter(number, "count", b"", 9), &words);
            assert_fails(Highway::open(&mut other, number).map(drop), &words);
            assert_fails(other.fork(number), &words);
            assert_fails(other.watch(number), &words);
            assert_fails(other.fetch_log(number, None, &mut Vec::new()), &words);
            assert_fails(other.trim_log(number, u64::MAX), &words);
            assert_fails(other.destroy(number), &words);
        }
        assert_eq!(enter(&mut owner, enclave, "count", ""), "1");

        assert_fails(
            owner.provision(&manifest, Provisions::new().secret("/tmp/key", "")),
            "private folders",
        );
        assert_fails(
            owner.provision(
                &manifest,
                Provisions::new().secret("/run/secrets/../key", ""),
            ),
            "private folders",
        );
        assert_fails(
            owner.provision(
                &manifest,
                Provisions::new().secret("/run/secrets/key", vec![0; 2 << 20]),
            ),
            "2 MiB",
        );
        manifest.arguments.push("more".into());
        assert_fails(
            owner.provision(&manifest, Provisions::new().measurement(program)),
            "not what the owner signed",
        );

        let path = monitor.folder.path("served");
        let changed = [fs::read(&path).unwrap(), vec![0]].concat();
        fs::remove_file(path).unwrap();
        monitor.folder.write_executable("served", changed);
        assert_fails(
            owner.provision(&manifest, Provisions::new().prepare(true)),
            "manifest",
        );
        assert_fails(
            owner.create(owner.measure(&manifest)),
            "has not provisioned",
        );
    }
}

#[test]
fn a_host_that_refuses_to_restore_an_output_gets_none_of_it() {
    let monitor = Monitor::start_with("process", |serve| forbid(serve, libc::SYS_dup3));
    let (mut client, mut manifest) = (monitor.client(), fixture(&monitor.folder, &["redirect"]));
    manifest.host.write.insert("/dev/null".into());
    let enclave = create(&mut client, &manifest);
    let (end, _, stderr) = wait(&mut client, enclave);
    assert_eq!(
        end,
        End::Exit(pageblind::status::MALFORMED_REPLY),
        "{stderr}"
    );
}

#[test]
fn a_host_cannot_give_an_outputs_number_to_another_file() {
    let monitor = Monitor::start_with("kernel", |serve| skip(serve, libc::SYS_dup3, 0));
    let mut client = monitor.client();
    let enclave = create(&mut client, &fixture(&monitor.folder, &["relaunch"]));
    let (end, _, stderr) = wait(&mut client, enclave);
    assert_eq!(end, End::Exit(pageblind::status::MALFORMED_REPLY));
    assert!(stderr.contains("open already"), "{stderr}");
}

#[test]
fn an_enclave_sets_no_limit_but_its_own() {
    for platform in PLATFORMS {
        let monitor = Monitor::start(platform, &[]);
        let mut client = monitor.client();
        let enclave = create(&mut client, &fixture(&monitor.folder, &["limit"]));
        assert_eq!(wait(&mut client, enclave).0, End::Exit(libc::EPERM as u8));
    }
}

#[test]
#[cfg_attr(not(landlock_scopes), ignore = "needs a Landlock that scopes signals")]
fn on_the_kernel_an_enclave_cannot_signal_the_monitors_proxy() {
    let monitor = Monitor::start("kernel", &[]);
    let mut client = monitor.client();
    let enclave = create(&mut client, &fixture(&monitor.folder, &["parent"]));
    assert_eq!(wait(&mut client, enclave).0, End::Exit(libc::EPERM as u8));
}
