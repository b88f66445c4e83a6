//! What gets into the log, and what happens when it is full.

use std::{fs, net::TcpListener, thread, time::Duration};

use abi::{calls::Sysno, manifest::WhenFull};
use pageblind::tenant::{self, Client, End};
use serde_json::{Value, json};

use super::{assert_fails, fixture, until, wait};
use crate::support::monitor::{Monitor, PLATFORMS, create, manifest, records, verified_log};

fn count(log: &[Value], call: &str) -> usize {
    log.iter().filter(|record| record["call"] == call).count()
}

/// How many of the fixture's writes have reached the host.
fn marks(monitor: &Monitor, name: &str) -> usize {
    fs::metadata(monitor.folder.path(name)).map_or(0, |file| file.len() as usize)
}

fn room(client: &mut Client, enclave: u64) -> u64 {
    let statuses = client.list().unwrap();
    statuses
        .iter()
        .find(|status| status.enclave == enclave)
        .unwrap()
        .log_room
}

#[test]
fn the_log_has_the_calls_of_the_rule_set_with_their_paths_and_addresses() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let script = format!(
        "exec 7<>/dev/tcp/127.0.0.1/{}; echo > $'a\\xff'; kill -0 $$; : < /etc/unlisted",
        address.port()
    );
    for platform in PLATFORMS {
        let monitor = Monitor::start(platform, &[]);
        let mut manifest = manifest(&monitor.folder, &[], &["bash", "-c", "echo > a"]);
        manifest.arguments[2].clone_from(&script);
        manifest.host.connect.insert(address.port());
        let mut client = monitor.client();
        for only_kill in [false, true] {
            if only_kill {
                manifest.log.calls = [Sysno::kill as u32].into();
            }
            let enclave = create(&mut client, &manifest);
            wait(&mut client, enclave);
            let log = verified_log(&mut client, enclave);
            let has = |name, value: Value| log.iter().any(|record| record[name] == value);
            assert_eq!(count(&log, "kill"), usize::from(only_kill));
            assert_eq!(log.len() == 3, only_kill);
            assert_eq!(has("address", json!(address.to_string())), !only_kill);
            assert_eq!(has("text", json!(["a\\xff"])), !only_kill);
            // Even what the manifest refuses.
            assert_eq!(has("text", json!(["/etc/unlisted"])), !only_kill);
        }
    }
}

#[test]
fn the_log_has_asynchronous_writes_and_what_a_filter_denies() {
    for platform in PLATFORMS {
        let monitor = Monitor::start(platform, &[]);
        monitor.folder.compile("confined.c", &["-ldl"]);
        let words = [
            "./confined",
            "write file",
            "write-later text",
            "filter",
            "read denied",
        ];
        let manifest = manifest(&monitor.folder, &[], &words);
        let mut client = monitor.client();
        let enclave = create(&mut client, &manifest);
        wait(&mut client, enclave);
        let log = verified_log(&mut client, enclave);
        assert_eq!([count(&log, "io_submit"), count(&log, "pwritev2")], [1, 1]);
        assert!(log.iter().any(|record| record["text"] == json!(["denied"])));
    }
}

#[test]
fn a_template_whose_log_fills_fails_and_does_not_wait() {
    for platform in PLATFORMS {
        let monitor = Monitor::start(platform, &[]);
        let mut manifest = fixture(&monitor.folder, &[]);
        // The loader looks for the C library in each of these.
        let folders = Vec::from_iter((0..100).map(|index| format!("/absent/{index}")));
        let search = ("LD_LIBRARY_PATH".into(), folders.join(":"));
        manifest.environment.extend([search]);
        (manifest.log.when_full, manifest.log.size) = (WhenFull::Block, 4 << 10);
        let mut provisions = pageblind::tenant::Provisions::new();
        let prepared = monitor
            .client()
            .provision(&manifest, provisions.prepare(true));
        super::assert_fails(prepared, "log is full");
    }
}

#[test]
fn no_call_is_made_that_the_log_does_not_have() {
    for platform in PLATFORMS {
        let monitor = Monitor::start(platform, &[]);
        let mut client = monitor.client();
        let mut manifest = fixture(&monitor.folder, &["mark", "destroyed", "1000000000"]);
        manifest.log.when_full = WhenFull::Block;
        manifest.log.size = 1 << 20;
        let enclave = create(&mut client, &manifest);
        until(|| marks(&monitor, "destroyed") > 0);
        client.destroy(enclave).unwrap();
        let logged = count(&verified_log(&mut client, enclave), "write");
        assert!((0..=1).contains(&(logged as i64 - marks(&monitor, "destroyed") as i64)));

        manifest.log.size = 8 << 10;
        manifest.log.when_full = WhenFull::Stop;
        manifest.arguments[2] = "stopped".into();
        let enclave = create(&mut client, &manifest);
        assert_eq!(wait(&mut client, enclave).0, End::FullLog);
        let log = verified_log(&mut client, enclave);
        assert_eq!(
            (count(&log, "write"), &log.last().unwrap()["by"]),
            (marks(&monitor, "stopped"), &json!("full-log"))
        );
        assert!(marks(&monitor, "stopped") > 100);

        manifest.log.when_full = WhenFull::Block;
        manifest
            .arguments
            .splice(2.., ["blocked".into(), "1000".into()]);
        let (enclave, mut lines) = (create(&mut client, &manifest), Vec::new());
        until(|| room(&mut client, enclave) < 47);
        thread::sleep(Duration::from_millis(50));
        client.fetch_log(enclave, None, &mut lines).unwrap();
        until(|| marks(&monitor, "blocked") == count(&records(&lines), "write"));
        assert!(marks(&monitor, "blocked") < 1000);
        lines.clear();
        // Trimming to its end makes the monitor forget it.
        while let Ok(fetched) = client.fetch_log(enclave, None, &mut lines) {
            client.trim_log(enclave, fetched.end).unwrap();
            thread::sleep(Duration::from_millis(2));
        }
        tenant::verify_log(&lines[..], client.expected_log(enclave)).unwrap();
        assert_eq!(
            (count(&records(&lines), "write"), marks(&monitor, "blocked")),
            (1000, 1000)
        );
    }
}

#[test]
fn a_process_that_is_killed_while_it_logs_holds_up_no_other() {
    let monitor = Monitor::start("process", &[]);
    let (mut client, mut manifest) = (monitor.client(), fixture(&monitor.folder, &["cull"]));
    manifest.log.size = 1 << 30;
    let enclave = create(&mut client, &manifest);
    assert_eq!(wait(&mut client, enclave).0, End::Exit(0));
}

#[test]
fn the_host_appends_as_itself_and_only_while_the_enclave_runs() {
    for platform in PLATFORMS {
        let monitor = Monitor::start(platform, &[]);
        let mut client = monitor.client();
        let enclave = create(&mut client, &fixture(&monitor.folder, &[]));
        let append = |enclave, text: &[u8]| tenant::append_as_host(&monitor.address, enclave, text);
        append(enclave, b"disk\nreplaced").unwrap();
        assert_fails(append(enclave, &[0; 4097]), "at most 4096 bytes");
        assert_fails(append(enclave + 1, b""), "no such enclave");
        client.destroy(enclave).unwrap();
        assert_fails(append(enclave, b"late"), "no such enclave");
        let log = verified_log(&mut client, enclave);
        let own = Vec::from_iter(log.iter().filter(|record| record["source"] == "host"));
        assert!(matches!(own[..], [record] if record["text"] == "disk\nreplaced"));
    }
}

#[test]
fn a_path_that_another_process_could_change_is_marked() {
    let monitor = Monitor::start("process", &[]);
    let mut client = monitor.client();
    let enclave = create(&mut client, &fixture(&monitor.folder, &["share"]));
    wait(&mut client, enclave);
    let log = verified_log(&mut client, enclave);
    let unlinks = log.iter().filter(|record| record["call"] == "unlink");
    let mut marks = Vec::from_iter(
        unlinks.map(|record| format!("{} {}", record["text"][0], record["incomplete"])),
    );
    marks.sort();
    assert_eq!(marks, [r#""own" null"#, r#""shared" true"#]);
}

#[test]
fn an_enclave_is_forgotten_once_its_log_is_trimmed_and_its_output_read() {
    let monitor = Monitor::start("process", &[]);
    let mut client = monitor.client();
    let enclave = create(
        &mut client,
        &manifest(&monitor.folder, &[], &["echo", "kept"]),
    );
    until(|| client.list().unwrap()[0].end.is_some());
    let fetched = client.fetch_log(enclave, None, &mut Vec::new()).unwrap();
    client.trim_log(enclave, fetched.end).unwrap();
    assert_eq!(wait(&mut client, enclave).1, "kept\n");
    assert_eq!(client.list().unwrap(), []);
}

#[test]
fn a_call_that_does_the_job_of_a_logged_one_is_logged() {
    for platform in PLATFORMS {
        let monitor = Monitor::start(platform, &[]);
        let mut client = monitor.client();
        let enclave = create(&mut client, &fixture(&monitor.folder, &["kin"]));
        wait(&mut client, enclave);
        let log = verified_log(&mut client, enclave);
        let kin = "pwrite64 pwritev pwritev2 preadv preadv2 copy_file_range fallocate renameat \
                   renameat2 linkat symlinkat fchmodat rmdir openat2 close_range sendmmsg recvmmsg \
                   mremap clone3 execveat";
        for call in kin.split(' ') {
            assert_eq!(count(&log, call), 1, "{call}");
        }
        // Only the one that copies a descriptor.
        assert_eq!(count(&log, "fcntl"), 1);
        let renamed = log.iter().find(|record| record["call"] == "renameat2");
        assert_eq!(renamed.unwrap()["text"], json!(["old", "new"]));
    }
}
