//! What outlasts a monitor.

use std::{fs, path::PathBuf, thread, time::Duration};

use pageblind::tenant::{self, Client, End, Error, Expected, Flaw};

use super::{assert_fails, fixture, follow, until, wait};
use crate::support::{
    Folder, Launch, fixture_path, is_thorough,
    monitor::{Monitor, PLATFORMS, create, manifest, records, verified_log},
};

#[test]
fn the_next_monitor_has_the_logs_and_the_unread_output() {
    let session = r#"
        $ init -- bash -c 'echo out; echo err >&2; sleep 0; true'; sed -i 's/sleep 0;/sleep $(< time);/' app.toml
        $ sed -i "s|^write = \[|&\"$PWD\",|" app.toml; serve; provision
        $ start() { echo $1 > time; n=$(pageblind enclave create app.toml); }
        $ slept() { until pageblind log fetch $n | grep -q '"sleep","1000"'; do sleep 0.02; done; }
        $ start 0; ended 1; pageblind log fetch 1 > 1.jsonl
        $ start 1000; slept; pageblind log fetch 2 --trim > 2.jsonl; stop TERM; serve; provision
        $ start 1000; slept; stop KILL; serve; pageblind enclave list
        ENCLAVE...
        1 ... ended with status 0
        2 ... was stopped with its monitor
        3 ... was cut off: its log and output stop before its end
        $ grep -rqE 'libc|sleep' .local || echo encrypted
        encrypted
        $ pageblind log verify 1.jsonl; pageblind log fetch 1 | pageblind log verify -
        verified: ... of enclave 1, up to its end
        verified: ... of enclave 1, up to its end
        $ pageblind enclave wait 1
        out
        err
        $ pageblind log fetch 2 --trim >> 2.jsonl; pageblind log verify 2.jsonl
        verified: ... records from record 0 of enclave 2, up to its end
        $ pageblind enclave wait 2
        out
        err
        pageblind: the enclave was stopped with its monitor
        $ pageblind enclave wait 3
        out
        err
        pageblind: the enclave was cut off: its log and output stop before its end
        $ pageblind log fetch 3 --trim > 3.jsonl; pageblind log verify 3.jsonl
        rejected as a whole log; --running accepts what there is
        pageblind: ... records are genuine, but its monitor was killed or could keep no more
        $ pageblind log verify --running 3.jsonl
        verified: ... records from record 0 of enclave 3, ...
        $ stop KILL; serve; pageblind enclave wait 1; pageblind log trim 1 --all; find .local -type f
    "#;
    for platform in PLATFORMS {
        follow(&Folder::new(), platform, session);
    }
}

/// What a tenant has had from an enclave by the time that its monitor is killed.
#[derive(Default)]
struct Taken {
    log: Vec<u8>,
    next: u64,
    output: Vec<u8>,
    /// The monitor has said that it has this many records.
    listed: u64,
}

impl Taken {
    fn take(&mut self, client: &mut Client, enclave: u64, step: u64) -> tenant::Result<()> {
        self.listed = client.list()?.last().unwrap().records.end;
        match step % 3 {
            0 => self.output.extend(client.watch(enclave)?.stdout),
            1 => {
                self.fetch(client, enclave)?;
                client.trim_log(enclave, self.next)?;
            }
            _ => thread::sleep(Duration::from_millis(1)),
        }
        Ok(())
    }

    fn fetch(&mut self, client: &mut Client, enclave: u64) -> tenant::Result<()> {
        let mut lines = Vec::new();
        self.next = client.fetch_log(enclave, Some(self.next), &mut lines)?.end;
        self.log.extend(lines);
        Ok(())
    }
}

#[test]
fn a_kill_at_200_random_points_loses_nothing_that_the_monitor_had_listed() {
    let on_kernel = if is_thorough() { 200 } else { 3 };
    for (platform, rounds) in PLATFORMS.into_iter().zip([200, on_kernel]) {
        let (mut monitor, mut chance) = (Monitor::start(platform, &[]), 1_u64);
        let manifest = fixture(&monitor.folder, &["chatter"]);
        for _ in 0..rounds {
            let (mut client, mut taken) = (monitor.client(), Taken::default());
            let (enclave, log_key) = (create(&mut client, &manifest), monitor.attested.log_key);
            chance = chance.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
            thread::scope(|scope| {
                scope.spawn(|| {
                    thread::sleep(Duration::from_micros((chance >> 33) % 30_000));
                    monitor.running.signal(libc::SIGKILL);
                });
                (chance >> 40..).find(|&step| taken.take(&mut client, enclave, step).is_err());
            });
            monitor = monitor.restart(libc::SIGKILL);

            let mut client = monitor.client();
            taken.fetch(&mut client, enclave).unwrap();
            let expected = Expected {
                running: true,
                ..client.expected_log(enclave)
            };
            let summary = tenant::verify_log_across(&taken.log[..], expected, &[log_key]).unwrap();
            assert!(summary.records.end >= taken.listed);

            // The kill may have come before the monitor heard that some output was read.
            let (_, rest, _) = wait(&mut client, enclave);
            let read = String::from_utf8(taken.output).unwrap();
            let number = |line: &str| line.parse::<usize>().unwrap();
            let start = rest.lines().next().map_or(read.len() / 8, number);
            let lines = Vec::from_iter(read.lines().take(start).chain(rest.lines()).map(number));
            assert!(lines.iter().copied().eq(0..lines.len()));
            let listed = &records(&taken.log)[..taken.listed as usize];
            let writes = listed.iter().filter(|record| record["call"] == "write");
            assert!(lines.len() + 1 >= writes.count());
            // It is forgotten already if all of its log was trimmed.
            _ = client.trim_log(enclave, u64::MAX);
        }
    }
}

/// The one of a monitor's files whose name ends so.
fn stored(folder: &Folder, ending: &str) -> PathBuf {
    let found = folder
        .native(&["find", ".local", "-name", &format!("*.{ending}")])
        .end();
    folder.path(found.success().trim())
}

#[test]
fn a_host_that_alters_what_is_stored_only_cuts_it_short() {
    let monitor = Monitor::start("process", &[]);
    let (mut client, manifest) = (
        monitor.client(),
        manifest(&monitor.folder, &[], &["echo", "out"]),
    );
    for _ in 1..=5 {
        create(&mut client, &manifest);
    }
    until(|| client.list().unwrap().iter().all(|own| own.end.is_some()));
    let monitor = monitor.restart_after(libc::SIGTERM, |folder| {
        let change = |ending, edit: fn(&mut Vec<u8>)| {
            let mut bytes = fs::read(stored(folder, ending)).unwrap();
            edit(&mut bytes);
            fs::write(stored(folder, ending), bytes).unwrap();
        };
        change("1.log.0", |bytes| *bytes.last_mut().unwrap() ^= 1);
        change("2", |bytes| bytes.truncate(30));
        fs::copy(stored(folder, "5.log.0"), stored(folder, "3.log.0")).unwrap();
        fs::remove_file(stored(folder, "4.out.0")).unwrap();
    });
    let mut client = monitor.client();
    let ends = Vec::from_iter(client.list().unwrap().iter().map(|own| own.end.unwrap()));
    assert_eq!(ends, [End::Cut, End::Cut, End::Cut, End::Cut, End::Exit(0)]);
    for enclave in 1..=3 {
        let mut lines = Vec::new();
        client.fetch_log(enclave, None, &mut lines).unwrap();
        let verified = tenant::verify_log(&lines[..], client.expected_log(enclave));
        assert!(matches!(verified, Err(Error::Log(Flaw::Cut { .. }))));
    }
    assert_eq!(
        verified_log(&mut client, 4).len(),
        verified_log(&mut client, 5).len()
    );
    assert_fails(client.enter(5, "count", b"", 0), "ended with status 0");
}

#[test]
fn enclaves_wait_while_the_disk_is_full_and_trimming_makes_room() {
    let script = r#"
        export PAGEBLIND_TENANT=alice PATH=$2:$PATH
        pageblind tenant new alice > /dev/null
        pageblind serve --platform $1 --insecure-dev-attestation --state-dir disk > out & monitor=$!
        until grep -qs listening out; do kill -0 $!; sleep 0.02; done
        pageblind tenant attest --insecure-dev-attestation > /dev/null
        pageblind tenant provision app.toml > /dev/null
        pageblind enclave create app.toml
        until df disk | grep -q 100%; do sleep 0.02; done
        sleep 0.2
        test $(wc -c < marks) -lt $3
        pageblind enclave create app.toml 2>&1 | grep -o 'cannot store another log'
        while pageblind log fetch 1 --trim >> log 2> /dev/null; do pageblind enclave list > /dev/null; done
        pageblind log verify log > /dev/null
        grep -c '"write"' log; wc -c < marks; find disk -type f
        kill $monitor; wait $monitor"#;
    // More calls than the disk and the way to the monitor hold.
    for (platform, calls) in PLATFORMS.into_iter().zip(["30000", "10000"]) {
        let folder = Folder::new();
        let manifest = fixture(&folder, &["mark", "marks", calls]);
        folder.write("app.toml", attest::manifest::to_toml(&manifest));
        let programs = crate::support::PAGEBLIND.trim_end_matches("pageblind");
        let setup = "mkdir disk; mount -t tmpfs -o size=256k none disk";
        let words = ["bash", "-ec", script, "bash", platform, programs, calls];
        let output = folder.in_namespace(setup, &words).end().success();
        assert_eq!(
            output,
            format!("1\ncannot store another log\n{calls}\n{calls}\n")
        );
    }
}

#[test]
fn a_tenants_folder_a_log_and_a_state_folder_of_version_1_still_serve() {
    let folder = Folder::new();
    let files = fixture_path("version-1/.");
    (folder.native(&["cp", "-r"]).arg(files).arg(".").end()).success();
    let session = r#"
        $ PAGEBLIND_TENANT=tenant; pageblind tenant key
        ddc9fab51523f01a7a2a51f8127e26f10cb017a2b338660e8cc9f8d1da26efbb
        $ pageblind log verify log.jsonl
        verified: ... records from record 0 of enclave 1, up to its end
        $ pageblind serve --listen next.sock --state-dir state --insecure-dev-attestation > out &
        $ until grep -qs listening out || ! kill -0 $!; do sleep 0.02; done
        $ pageblind tenant attest --monitor next.sock --insecure-dev-attestation > /dev/null
        $ mv marks.json tenant; pageblind enclave wait 1; pageblind log verify log.jsonl
        stored
        verified: ... records from record 0 of enclave 1, up to its end
        $ pageblind log fetch 1 | pageblind log verify -
        verified: ... records from record 0 of enclave 1, up to its end
        $ pageblind log verify --attestation tenant/monitor.json log.jsonl
        rejected
        pageblind: ... is not signed by an attested monitor
    "#;
    follow(&folder, "process", session);
}
