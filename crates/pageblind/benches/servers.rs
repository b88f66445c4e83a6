//! Times servers under load, natively and shielded, in interleaved rounds.
//!
//! `cargo bench --bench servers [-- OPTION...]`, with options for `pageblind run`.

#[expect(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../tests/run/support/mod.rs"]
mod support;

use std::{env, time::Instant};

use support::{
    group,
    servers::{Kind, Site, stop},
};

const ROUNDS: usize = 5;
/// Each with its requests a round, and whether connections are kept.
const LOADS: [(&str, Kind, usize, bool); 5] = [
    ("nginx, HTTPS, kept connections", Kind::Nginx, 10_000, true),
    ("nginx, HTTPS, a handshake each", Kind::Nginx, 400, false),
    ("redis", Kind::Redis, 60_000, true),
    ("memcached", Kind::Memcached, 40_000, true),
    ("lighttpd", Kind::Lighttpd, 20_000, true),
];

fn main() {
    let options = Vec::from_iter(env::args().skip(1).filter(|option| option != "--bench"));
    let options = Vec::from_iter(options.iter().map(String::as_str));
    println!("Over native: median (least to most) of {ROUNDS} rounds\n");
    println!("| Server | Native requests a second | Wall time | Server's CPU time |");
    println!("|---|---|---|---|");
    for (name, kind, requests, keep_alive) in LOADS {
        let servers = [None, Some(&options[..])].map(|options| {
            let site = Site::new(kind);
            let server = site.start(options);
            site.load(requests / 2, keep_alive);
            (site, server)
        });
        let rounds = [(); ROUNDS].map(|()| {
            servers.each_ref().map(|(site, server)| {
                let (started, before) = (Instant::now(), group::cpu_nanoseconds(server.id()));
                site.load(requests, keep_alive);
                let wall = started.elapsed().as_secs_f64();
                [wall, (group::cpu_nanoseconds(server.id()) - before) as f64]
            })
        });
        let sorted = |mut figures: [f64; ROUNDS]| {
            figures.sort_by(f64::total_cmp);
            figures
        };
        let rate = sorted(rounds.map(|[native, _]| requests as f64 / native[0]))[ROUNDS / 2];
        let [wall, cpu] = [0, 1].map(|kind| {
            let ratios = sorted(rounds.map(|[native, shielded]| shielded[kind] / native[kind]));
            let [least, .., most] = ratios;
            format!("{:.2}x ({least:.2} to {most:.2})", ratios[ROUNDS / 2])
        });
        println!("| {name} | {rate:.0} | {wall} | {cpu} |");
        for (_site, server) in servers {
            stop(server).success();
        }
    }
}
