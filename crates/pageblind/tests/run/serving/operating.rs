//! The monitor as its operator sees it.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
    os::unix::{fs::PermissionsExt, net::UnixStream, process::CommandExt},
    thread,
    time::Duration,
};

use pageblind::tenant::{self, Attested, Client, Provisions, Tenant};
use trust::protocol::HOST_OPENING;

use super::{assert_fails, fixture};
use crate::support::{
    Folder, Launch, PAGEBLIND, forbid, group,
    monitor::{Monitor, PLATFORMS, create, policy},
};

#[test]
fn nothing_is_insecure_or_open_to_strangers_unless_asked() {
    let folder = Folder::new();
    let serve = |options: &[&str]| folder.native(&[PAGEBLIND, "serve"]).args(options).end();
    serve(&["--tsm", "absent"]).assert_refused(125, "--insecure-dev-attestation");
    for accel in ["--accel=tcg", "--accel=simulated-snp"] {
        serve(&["--platform=kernel", accel]).assert_refused(125, "--insecure-dev-attestation");
    }
    // Real evidence needs no such option, so this gets as far as the search for QEMU.
    let mut real = folder.native(&[PAGEBLIND, "serve", "--platform=kernel", "--accel=snp"]);
    let ended = real
        .args(["--listen=real", "--state-dir=state"])
        .env("PATH", "none")
        .end();
    assert!(ended.stderr.contains("needs qemu-system"), "{ended:?}");
    serve(&["--insecure-dev-attestation", "--listen", "tcp:127.0.0.1:0"])
        .assert_refused(125, "--allow");
    folder.write("file", "kept");
    serve(&["--insecure-dev-attestation", "--listen", "file"])
        .assert_refused(125, "cannot listen on file");
    assert_eq!(fs::read(folder.path("file")).unwrap(), b"kept");

    let monitor = Monitor::start("process", &[]);
    let mode = fs::metadata(monitor.address.to_string())
        .unwrap()
        .permissions()
        .mode();
    assert_eq!(mode & 0o777, 0o600);
    assert_fails(
        Attested::obtain(&monitor.address, &tenant::policy()),
        "rejected: evidence",
    );
    for measurements in [vec![], vec![[0; 32]]] {
        let policy = tenant::Policy {
            measurements,
            ..policy()
        };
        assert_fails(
            Attested::obtain(&monitor.address, &policy),
            "rejected: pageblind_measurement",
        );
    }
    let policy = tenant::Policy {
        channel_key: Some([0; 32]),
        ..policy()
    };
    assert_fails(
        Attested::obtain(&monitor.address, &policy),
        "rejected: channel_key",
    );
}

#[test]
fn the_operator_limits_tenants_enclaves_and_logs() {
    let tenant = Tenant::generate().unwrap();
    let key = hex::encode(tenant.public_key());
    for platform in PLATFORMS {
        let limits = [
            "--listen",
            "tcp:127.0.0.1:0",
            "--allow",
            &key,
            "--max-enclaves",
            "2",
            "--max-log-size",
            "1M",
        ];
        let monitor = Monitor::start(platform, &limits);
        assert_eq!(
            Vec::from_iter(monitor.attested.tenants.iter().map(|key| key.0)),
            [tenant.public_key()]
        );
        // Idle strangers do not keep a tenant out. Each is answered once, so that it is known to be in.
        let address = monitor.address.to_string();
        let _idle = [(); 513].map(|()| {
            let mut socket = TcpStream::connect(&address["tcp:".len()..]).unwrap();
            socket
                .write_all(&[&[0, 25], HOST_OPENING, &[0; 8]].concat())
                .unwrap();
            socket.read_exact(&mut [0]).map(|()| socket).unwrap()
        });
        let stranger = Client::connect(
            &monitor.address,
            &Tenant::generate().unwrap(),
            &monitor.attested,
        );
        assert_fails(stranger.map(drop), "does not serve this tenant");

        let (mut client, mut manifest) =
            (monitor.client_of(&tenant), fixture(&monitor.folder, &[]));
        assert_fails(
            client.provision(&manifest, &Provisions::new()),
            "allows 4096 to 1048576",
        );
        manifest.log.size = 1 << 20;
        let mut contained = manifest.clone();
        contained.container = Some(Default::default());
        assert_fails(client.provision(&contained, &Provisions::new()), "image");
        let first = create(&mut client, &manifest);
        let second = client.fork(first).unwrap();
        client.destroy(second).unwrap();
        assert_fails(client.fork(first), "--max-enclaves");
        client.trim_log(second, u64::MAX).unwrap();
        client.fork(first).unwrap();
    }
}

#[test]
fn enclaves_end_with_their_monitor() {
    for signal in [libc::SIGTERM, libc::SIGKILL] {
        let monitor = Monitor::start("process", &[]);
        let mut client = monitor.client();
        let parent = create(&mut client, &fixture(&monitor.folder, &[]));
        let groups = [parent, client.fork(parent).unwrap()].map(|enclave| {
            let mut lines = Vec::new();
            client.enter(enclave, "count", b"", 9).unwrap();
            client.fetch_log(enclave, None, &mut lines).unwrap();
            crate::support::monitor::records(&lines).last().unwrap()["pid"]
                .as_i64()
                .unwrap() as i32
        });
        assert_eq!(groups.map(|pid| group::members(pid).len()), [1, 1]);
        monitor.running.signal(signal);
        assert_eq!(
            monitor.running.end().status.success(),
            signal == libc::SIGTERM
        );
        assert!((0..10_000).any(|_| {
            thread::sleep(Duration::from_millis(2));
            groups.iter().all(|&pid| group::members(pid).is_empty())
        }));
        assert_fails(client.list(), "connection to the monitor is lost");

        // A socket is left only by a monitor that was killed, and the next one replaces it.
        let socket = monitor.address.to_string();
        assert_eq!(fs::exists(&socket).unwrap(), signal == libc::SIGKILL);
        let _next = Monitor::start("process", &["--listen", &socket]);
        let again = Client::connect(
            &monitor.address,
            &Tenant::generate().unwrap(),
            &monitor.attested,
        );
        assert_fails(again.map(drop), "it has restarted");
    }
}

#[test]
fn a_second_tenant_is_refused_unless_the_operator_asks_for_that() {
    let [one, other] = [(); 2].map(|()| Tenant::generate().unwrap());
    let folder = Folder::new();
    let mut serve = folder.native(&[PAGEBLIND, "serve", "--insecure-dev-attestation"]);
    for tenant in [&one, &other] {
        serve.args(["--allow", &hex::encode(tenant.public_key())]);
    }
    serve.end().assert_refused(125, "--insecure-shared-tenants");
    for platform in PLATFORMS {
        let monitor = Monitor::start(platform, &[]);
        drop(monitor.client_of(&one));
        let refused = Client::connect(&monitor.address, &other, &monitor.attested);
        assert_fails(refused.map(drop), "--insecure-shared-tenants");
        monitor.client_of(&one).list().unwrap();
    }
    let monitor = Monitor::start_with("kernel", |serve| {
        forbid(serve, libc::SYS_landlock_create_ruleset)
    });
    assert!(monitor.running.stderr().contains("without Landlock"));
}

#[test]
fn dead_connections_lock_nobody_out_and_cost_no_other_tenant_its_own() {
    for platform in PLATFORMS {
        // That leaves room for 64 connections.
        let limit = libc::rlimit {
            rlim_cur: 96,
            rlim_max: 96,
        };
        let monitor = Monitor::start_with(platform, |serve| {
            // SAFETY: the child makes one system call, which reads only the limit.
            unsafe {
                serve.arg("--insecure-shared-tenants").pre_exec(move || {
                    libc::setrlimit(libc::RLIMIT_NOFILE, &limit);
                    Ok(())
                })
            }
        });
        let mut other = monitor.client_of(&Tenant::generate().unwrap());
        let mut dead = Vec::from_iter((0..100).map(|_| monitor.client()));
        // Newcomers do not push one another out.
        let address = monitor.address.to_string();
        let mut slow = UnixStream::connect(&address).unwrap();
        monitor.client().list().unwrap();
        (slow.write_all(&[&[0, 25], HOST_OPENING, &[0; 8]].concat())).unwrap();
        slow.read_exact(&mut [0]).unwrap();
        other.list().unwrap();
        assert_fails(dead[0].list(), "connection to the monitor is lost");
        dead[99].list().unwrap();
    }
}
