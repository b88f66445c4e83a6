//! What reaches the trusted runtime: a program's file, its system calls, and the host's replies.

use std::sync::LazyLock;

use abi::{
    calls::{self, Arg, Sysno},
    launch::{Launch, Program},
    link::{Order, Secret, Welcome},
    manifest::Digest,
    settings::{Preset, Settings},
};
use shield::SERVED;
use trust::{measurement::of_runtime, protocol::encode};
use zerocopy::IntoBytes;

use super::{monitor::entry, settings::example};
use crate::{
    input::{Input, chunk, word},
    machine::{Cast, Host, play},
    programs::{self, DATA, ENTRY, PATHS_AT},
};

const KEY: [u8; 32] = [1; 32];
const BUFFER: u64 = DATA.start + 0x1000;

static TINY: LazyLock<Vec<u8>> = LazyLock::new(programs::tiny);

pub fn undefended() -> Launch {
    let mut settings = Settings::default();
    settings.preset = Preset::None;
    Launch::new(Program::Named(b"/program".into()), settings)
}

/// With a manifest that has private and sealed folders.
fn guarded() -> Launch {
    static LAUNCH: LazyLock<Launch> = LazyLock::new(|| {
        let mut manifest = example();
        manifest.settings = undefended().settings;
        manifest.files.get_mut("/program").unwrap().sha256 = Digest(of_runtime(&TINY));
        Launch::of_manifest(manifest)
    });
    LAUNCH.clone()
}

pub fn loader(input: &[u8]) -> bool {
    let cast = Cast {
        host: Host::new(input, &[]),
        turns: &[],
        welcome: None,
    };
    !play(undefended(), cast).is_empty()
}

pub fn executables() -> Vec<Vec<u8>> {
    vec![TINY.clone(), programs::LIBRARY.clone()]
}

/// A byte that is odd if the host lies from the start, a chunk of its lies, and the program's turns.
fn converse(launch: Launch, welcome: Option<Vec<u8>>, input: &[u8]) -> Vec<i64> {
    let mut input = Input(input);
    let (lies_at_once, mut host) = (input.byte() % 2 == 1, Host::new(&TINY, input.chunk()));
    if lies_at_once {
        host.start_lying();
    }
    play(
        launch,
        Cast {
            host,
            turns: input.0,
            welcome,
        },
    )
}

/// The host's one lie comes after `truths` answers.
fn conversation(truths: u8, turns: &[u8]) -> Vec<u8> {
    let lie = [&[truths, 0], &chunk(&[0; 16])[..]].concat();
    [&[0], &chunk(&lie)[..], turns].concat()
}

fn turn(call: Sysno, args: &[u64], data: &[u8]) -> Vec<u8> {
    let args = (0..6).flat_map(|index| word(args.get(index).copied().unwrap_or(0)));
    [
        vec![0],
        (call as u16).to_le_bytes().into(),
        args.collect(),
        chunk(data),
    ]
    .concat()
}

/// A plausible turn for each call that is forwarded or served, on this descriptor and path.
fn every_call(fd: u64, path: u64) -> Vec<Vec<u8>> {
    let vector = [BUFFER, 8];
    let forwarded = calls::all().map(|call| {
        let value = |(index, arg): (usize, &Arg)| match (arg, call.command) {
            (_, Some(command)) if command.index == index => command.value.into(),
            (Arg::Fd, _) => fd,
            (Arg::Int | Arg::Id | Arg::Clock, _) => 1,
            (Arg::Path | Arg::Text, _) => path,
            _ => DATA.start,
        };
        turn(
            call.number,
            &Vec::from_iter(call.args.iter().enumerate().map(value)),
            vector.as_bytes(),
        )
    });
    let served = SERVED
        .iter()
        .map(|&(call, _)| turn(call, &[BUFFER, 0x1000, 3, 0x11, fd], &[]));
    forwarded.chain(served).collect()
}

/// Served calls whose work begins only behind a structure.
fn deeper_calls() -> Vec<Vec<u8>> {
    const LOCK_PI: u64 = 6;
    // It loads the call's number, stores it, and allows the call.
    let filter = [3, DATA.start + 16, 0x20, 0x02, 0x7fff_0000 << 32 | 0x06];
    let futexes = [0, BUFFER, 2, 0, BUFFER + 4, 2];
    let with_filter = turn(Sysno::seccomp, &[1, 1, DATA.start], filter.as_bytes());
    let copy = [1234, DATA.start, 1, DATA.start, 1];
    vec![
        [with_filter, turn(Sysno::getpid, &[], &[])].concat(),
        turn(Sysno::futex, &[BUFFER, LOCK_PI], &[]),
        turn(
            Sysno::futex_requeue,
            &[DATA.start, 0, 1, 1],
            futexes.as_bytes(),
        ),
        turn(Sysno::vmsplice, &[1, DATA.start, 1], [BUFFER, 8].as_bytes()),
        turn(Sysno::process_vm_readv, &copy, [BUFFER, 8].as_bytes()),
        turn(Sysno::shmat, &[1], &[]),
        turn(Sysno::futex_waitv, &[DATA.start, 2], futexes.as_bytes()),
        turn(
            Sysno::clone3,
            &[DATA.start, 88],
            [0x1000, BUFFER].as_bytes(),
        ),
        [Sysno::mlock, Sysno::setuid, Sysno::munlock]
            .map(|call| turn(call, &[BUFFER, 8], &[]))
            .concat(),
        turn(
            Sysno::setsockopt,
            &[1, 1, 26, DATA.start, 16],
            [1, BUFFER].as_bytes(),
        ),
        transfer(),
    ]
}

/// A read by AIO, from its context to its event.
fn transfer() -> Vec<u8> {
    // A context's id is where a new page would go.
    let page = turn(Sysno::mmap, &[0, 0x1000, 3, 0x22], &[]);
    let id = converse(undefended(), None, &conversation(200, &page))[1] as u64;
    let list = [DATA.start + 8, 0, 0, 1 << 32, BUFFER, 8, 0, 0, 0];
    let turns = [
        turn(Sysno::io_setup, &[1, DATA.start], &[0; 8]),
        turn(Sysno::io_submit, &[id, 1, DATA.start], list.as_bytes()),
        turn(Sysno::io_getevents, &[id, 1, 1, BUFFER], &[]),
        turn(Sysno::io_destroy, &[id], &[]),
    ];
    let results = converse(undefended(), None, &conversation(200, &turns.concat()));
    assert_eq!(
        results[1..4],
        [0, 1, 1],
        "the seed no longer reaches an event"
    );
    turns.concat()
}

pub fn system_calls(input: &[u8]) -> bool {
    !converse(undefended(), None, input).is_empty()
}

/// With one thread, and with two.
pub fn conversations() -> Vec<Vec<u8>> {
    let thread = turn(Sysno::clone, &[0x1_0f00, DATA.end], &[]);
    let both = |call: &Vec<u8>| {
        [
            conversation(0, call),
            conversation(0, &[&thread[..], call].concat()),
        ]
    };
    let calls = [every_call(1, PATHS_AT), deeper_calls()].concat();
    calls.iter().flat_map(both).collect()
}

/// Accepted if the first call opens a file.
pub fn guarded_calls(input: &[u8]) -> bool {
    let launch = Launch {
        sealing_key: Some(KEY),
        ..guarded()
    };
    converse(launch, None, input).get(1) == Some(&3)
}

/// Opens a private, a sealed or a pinned file, perhaps forks, and makes each call on it.
pub fn file_work() -> Vec<Vec<u8>> {
    const CREATE: u64 = 0o102;
    let kinds = [
        (0, CREATE, Sysno::getpid),
        (16, CREATE, Sysno::fork),
        (32, 0, Sysno::getpid),
    ];
    let work = |(offset, flags, then): (u64, u64, Sysno)| {
        let path = PATHS_AT + offset;
        let start = [
            turn(Sysno::open, &[path, flags, 0o600], &[]),
            turn(Sysno::write, &[3, BUFFER, 0x1000], &[]),
            turn(then, &[], &[]),
            vec![9; usize::from(then == Sysno::fork)],
        ];
        let calls = every_call(3, path).into_iter();
        calls.map(move |call| conversation(200, &[start.concat(), call].concat()))
    };
    kinds.into_iter().flat_map(work).collect()
}

/// Accepted if the program runs again after its first call, as it does in an entry point.
pub fn enclave(input: &[u8]) -> bool {
    let secrets = vec![Secret {
        path: "/a/f".into(),
        contents: vec![2],
    }];
    let welcome = Welcome {
        secrets,
        sealing_key: Some(KEY),
        ..Welcome::default()
    };
    converse(guarded(), Some(encode(&welcome)), input).len() > 1
}

/// The program lays out a dynamic loader's tables and pauses, and its owner enters and forks it.
pub fn entries() -> Vec<Vec<u8>> {
    const RETURN_GATE: u64 = 0xe580;
    let at = |index: u64| DATA.start + 8 * index;
    let tables: [&[u64]; 6] = [
        &[21, at(12), 4, at(18), 6, at(20), 5, at(23), 10, 2, 0, 0], // dynamic
        &[1, at(14)],                                                // r_debug
        &[0, 0, at(0), 0],                                           // link_map
        &[1 << 32 | 1, 0],                                           // hash
        &[1 << 48 | 0x12 << 32, ENTRY, 0],                           // symbol
        &[b'f'.into()],
    ];
    let turns = [
        turn(Sysno::pause, &[], tables.concat().as_bytes()),
        chunk(&encode(&Order::Enter(entry()))),
        turn(Sysno::write, &[1, BUFFER, 8], &[]),
        turn(Sysno::open, &[PATHS_AT], &[]),
        [vec![0xff], word(RETURN_GATE)].concat(),
        chunk(&encode(&Order::Fork(2, Default::default()))),
        vec![0; 3],
    ];
    vec![conversation(200, &turns.concat())]
}
