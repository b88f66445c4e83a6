//! What a second core brings, natively and shielded.
//!
//! `cargo bench --bench cores [-- --rounds N] [NAME...] [-- OPTION...]`, with options for
//! `pageblind run`.

mod common;

use std::{
    env,
    io::{Read, Write},
    net::TcpStream,
    process::Command,
    thread,
    time::Instant,
};

use common::{
    Arguments, cost, heading, ratios,
    support::{
        Folder, Launch, data,
        servers::{Kind, Site, stop},
    },
};

/// Java would choose another collector for one CPU.
const WORK: [(&str, &str); 5] = [
    ("compute", "./cores compute 500000000"),
    ("xz", "xz -T2 --block-size=1MiB -c text"),
    ("go", "./tally"),
    ("java", "java -XX:+UseParallelGC Tally"),
    ("memcached", ""),
];
/// Each request asks for so many keys, so that the client needs little of the cores.
const KEYS: usize = 500;
const REQUESTS: usize = 6000;

fn main() {
    let mut words = env::args().skip(1).filter(|word| word != "--bench");
    let own = words.by_ref().take_while(|word| word != "--");
    let arguments = Arguments::parse(own, 3, &WORK.map(|work| work.0));
    let options = Vec::from_iter(words);
    let site = Site::new(Kind::Memcached);
    let folder = &site.folder;
    let columns = [
        "Work",
        "Native speed-up",
        "Speed-up",
        "Two cores over native",
    ];
    heading(
        &format!("Median (least to most) of {} rounds", arguments.rounds),
        &columns,
    );
    for (name, line) in arguments.choose(&WORK, |work| work.0) {
        prepare(folder, name);
        let server = site.command().replace("-t 4", "-t 2");
        let words = Vec::from_iter(if line.is_empty() { &server } else { line }.split(' '));
        let time = |command| match name {
            "memcached" => serve(&site, command),
            _ => cost(command).seconds,
        };
        let native = |cpus| time(folder.native(&[&["taskset", "-c", cpus], &words[..]].concat()));
        let shielded = |cores| {
            let options = options.iter().map(String::as_str);
            let options = Vec::from_iter(["-q", "--cores", cores].into_iter().chain(options));
            time(folder.shielded(&options, &words))
        };
        // It fills the cache.
        shielded("2");
        let round = |_| [native("0"), native("0,1"), shielded("1"), shielded("2")];
        let rounds = Vec::from_iter((0..arguments.rounds).map(round));
        let cells =
            [(0, 1), (2, 3), (3, 1)].map(|(a, b)| ratios(rounds.iter().map(|own| own[a] / own[b])));
        println!("| {name} | {} |", cells.join(" | "));
    }
}

fn prepare(folder: &Folder, name: &str) {
    let build = |file, source, command: &str| {
        folder.write(file, source);
        let mut command = folder.native(&Vec::from_iter(command.split(' ')));
        command.arg(file).env("CGO_ENABLED", "0").end().success();
    };
    match name {
        "compute" => _ = folder.compile("cores.c", &["-pthread"]),
        "xz" => _ = folder.write("text", data::text(8 << 20)),
        "go" => build("tally.go", include_str!("tally.go"), "go build"),
        "java" => build("Tally.java", include_str!("Tally.java"), "javac"),
        _ => {}
    }
}

/// The seconds that four clients take, which run on any core.
fn serve(site: &Site, mut command: Command) -> f64 {
    let mut server = command.start();
    server.wait_until("listener", |_| TcpStream::connect(site.address()).is_ok());
    let started = Instant::now();
    thread::scope(|scope| {
        for client in 0..4 {
            let server = TcpStream::connect(site.address()).unwrap();
            scope.spawn(move || recall(server, client));
        }
    });
    let seconds = started.elapsed().as_secs_f64();
    stop(server).success();
    seconds
}

fn recall(mut server: TcpStream, client: usize) {
    let keys = Vec::from_iter((0..KEYS).map(|key| format!("{client}-{key}")));
    let each = |line: fn(&String) -> String| String::from_iter(keys.iter().map(line));
    let stores = each(|key| format!("set {key} 0 0 5 noreply\r\nvalue\r\n"));
    let wanted = each(|key| format!("VALUE {key} 0 5\r\nvalue\r\n")) + "END\r\n";
    let (request, mut answer) = (format!("get {}\r\n", keys.join(" ")), vec![0; wanted.len()]);
    server.write_all(stores.as_bytes()).unwrap();
    for _ in 0..REQUESTS / 4 {
        server.write_all(request.as_bytes()).unwrap();
        server.read_exact(&mut answer).unwrap();
        assert!(answer == wanted.as_bytes());
    }
}
