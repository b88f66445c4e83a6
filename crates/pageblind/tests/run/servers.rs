//! Debian's servers under load.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use crate::support::{
    Running, data, group, is_thorough, platform,
    servers::{Kind, PAGE_BYTES, Site, stop},
};

/// Plays a scenario natively and shielded. It must see the same both times.
fn compare(kind: Kind, scenario: impl Fn(&Site, &mut Running) -> String) -> String {
    let [native, shielded] = [None, Some(&[][..])].map(|options| {
        let site = Site::new(kind);
        let mut server = site.start(options);
        let seen = scenario(&site, &mut server);
        let ended = stop(server);
        let ours = |line: &&str| line.starts_with("pageblind:");
        let ours = Vec::from_iter(ended.steady_stderr().into_iter().filter(ours));
        assert_eq!(ours, [""; 0]);
        (seen, ended.status)
    });
    assert_eq!(shielded, native);
    shielded.0
}

/// Emulation takes some milliseconds for each.
fn requests(count: usize) -> usize {
    match platform::is_kernel() && !is_thorough() {
        true => count / 5,
        false => count,
    }
}

fn reload(site: &Site, server: &mut Running, greeting: &str) {
    let master = server.id();
    let before = group::members(master);
    site.configure_nginx("worker_processes 2;", greeting);
    server.signal(libc::SIGHUP);
    server.wait_until("new workers", |_| {
        let now = group::members(master);
        now.len() == 3 && now.iter().filter(|pid| before.contains(pid)).eq([&master])
    });
}

fn save_in_background(site: &Site, server: &mut Running) {
    assert_eq!(site.redis("bgsave"), "Background saving started");
    site.load(requests(3000), true);
    server.wait_until("saved file", |_| {
        site.redis("info").contains("rdb_bgsave_in_progress:0")
    });
    assert!(site.redis("info").contains("rdb_last_bgsave_status:ok"));
    assert!(site.client("redis-check-rdb dump.rdb").contains("looks OK"));
}

pub fn nginx_serves_https_and_reloads() {
    let seen = compare(Kind::Nginx, |site, server| {
        server.wait_until("workers", |server| group::members(server.id()).len() == 3);
        site.load(requests(100), false);
        let first = site.fetch("greeting");
        reload(site, server, "second");
        site.load(requests(1000), true);
        first + &site.fetch("greeting") + &site.fetch("page")
    });
    assert_eq!(
        seen.as_bytes(),
        [b"firstsecond", &data::text(PAGE_BYTES)[..]].concat()
    );
}

pub fn lighttpd_serves_files() {
    let seen = compare(Kind::Lighttpd, |site, server| {
        site.load(1000, false);
        site.load(1000, true);
        let page = site.fetch("page");
        // Its status is 1 if it is stopped before it has seen a connection end.
        let sockets = format!("ss -Htnp src {}", site.address());
        server.wait_until("closing", |_| !site.client(&sockets).contains("users:"));
        page
    });
    assert_eq!(seen.as_bytes(), data::text(PAGE_BYTES));
}

pub fn redis_saves_under_load() {
    let seen = compare(Kind::Redis, |site, server| {
        site.redis("-r 1000 incr visits");
        site.load(requests(6000), true);
        save_in_background(site, server);
        site.redis("get visits")
    });
    assert_eq!(seen, "1000");
}

pub fn memcached_serves_from_four_threads() {
    compare(Kind::Memcached, |site, _| {
        site.load(16_000, true);
        String::new()
    });
}

pub fn an_idle_server_uses_no_cpu() {
    let site = Site::new(Kind::Nginx);
    let mut server = site.start(Some(&[]));
    site.load(8, false);
    let mut threaded = crate::scenes::sleeping_threads();
    for running in [&mut server, &mut threaded] {
        running.wait_until("rest", |running| {
            let before = group::cpu_nanoseconds(running.id());
            sleep(Duration::from_millis(500));
            before > 0 && group::cpu_nanoseconds(running.id()) == before
        });
    }
}

/// Five minutes of load, with `between` after each round. Memory is flat if the last minute
/// stays within a tenth of the second.
fn endure(kind: Kind, requests: usize, between: impl Fn(&Site, &mut Running)) {
    let site = Site::new(kind);
    let mut server = site.start(Some(&[]));
    let (started, mut peaks, mut rounds) = (Instant::now(), [[0; 5]; 2], 0);
    while let minute @ 0..5 = started.elapsed().as_secs() as usize / 60 {
        site.load(requests / 10, false);
        site.load(requests, true);
        for (peaks, now) in peaks.iter_mut().zip(group::memory(server.id())) {
            peaks[minute] = now.max(peaks[minute]);
        }
        between(&site, &mut server);
        rounds += 1;
    }
    let served = rounds * (requests + requests / 10);
    let [resident, peaks] = peaks;
    println!("{kind:?}: {served} requests; KiB by minute: {resident:?}, with all frames {peaks:?}");
    stop(server).success();
    assert!(peaks[4] > 0 && peaks[4] <= peaks[1] + peaks[1] / 10);
}

#[test]
#[ignore = "takes five minutes"]
fn endures_nginx_with_reloads() {
    let rounds = std::cell::Cell::new(0);
    endure(Kind::Nginx, 4000, |site, server| {
        // Seldom, so that a worker lives long enough to show a leak.
        if rounds.replace(rounds.get() + 1) < 3 {
            reload(site, server, "again");
        }
    });
}

#[test]
#[ignore = "takes five minutes"]
fn endures_redis_with_saves() {
    endure(Kind::Redis, 30_000, save_in_background);
}

#[test]
#[ignore = "takes five minutes"]
fn endures_memcached() {
    endure(Kind::Memcached, 32_000, |_, _| {});
}

#[test]
#[ignore = "takes five minutes"]
fn endures_lighttpd() {
    endure(Kind::Lighttpd, 10_000, |_, _| {});
}
