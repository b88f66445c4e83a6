//! Calls that the shield serves by asking Linux something else.

use abi::{calls::Sysno, status::MALFORMED_REPLY};
use platform::Exit;
use zerocopy::IntoBytes;

use crate::{
    case::{FD, N, SECRET},
    mock::{DATA, OWN_FD, SHARED, Script, Seen, offset, play},
};

const LIST: u64 = DATA.start + 8;
const BUFFER: u64 = DATA.start + 0x1000;
const ENOMEM: i64 = 12;

/// `words` lie at [`LIST`]. Gives what the program got and the bytes from [`BUFFER`] on, unless it
/// was stopped for the host's lie.
fn serve(
    [call, asked]: [Sysno; 2],
    args: &[u64],
    words: &[u64],
    host: impl FnMut([u64; 6], &mut [u8]) -> i64 + 'static,
) -> Option<(i64, Vec<u8>)> {
    let mut data = vec![SECRET; (DATA.end - DATA.start) as usize];
    data[..offset(BUFFER)].fill(0);
    data[offset(LIST)..][..size_of_val(words)].copy_from_slice(words.as_bytes());
    let (exit, data, seen) = play(Script {
        call,
        asked,
        args: std::array::from_fn(|index| args.get(index).copied().unwrap_or(0)),
        times: 1,
        threaded: false,
        interrupted: false,
        data,
        host: Box::new(host),
        seen: Seen::default(),
    });
    if exit == Exit::Status(MALFORMED_REPLY) {
        let is_named = seen.stderr.contains(&format!("answered {asked} with"));
        assert!(is_named && seen.results.is_empty(), "{}", seen.stderr);
        return None;
    }
    Some((seen.results[0], data[offset(BUFFER)..].into()))
}

#[test]
fn a_transfer_reaches_no_further_than_its_buffer() {
    let block = [LIST + 8, 0, 0, FD << 32, BUFFER, N, 0, 0, 0];
    let transfers = [
        (Sysno::io_submit, [0, 1, LIST], &block[..], 1),
        (Sysno::vmsplice, [FD, LIST, 1], &[BUFFER, N], N as i64),
    ];
    for (call, args, words, result) in transfers {
        let read = |count: u64| {
            serve([call, Sysno::preadv2], &args, words, move |_, data| {
                assert!(!data.contains(&SECRET));
                data.fill(0xff);
                count as i64
            })
        };
        let (given, memory) = read(N).unwrap();
        let (buffer, rest) = memory.split_at(N as usize);
        assert_eq!((given, buffer), (result, &[0xff; N as usize][..]), "{call}");
        assert!(rest.iter().all(|&byte| byte == SECRET), "{call}");
        assert_eq!([read(N + 1), read(1 << 40)], [None, None], "{call}");
    }
}

#[test]
fn a_segment_of_any_size_replaces_nothing() {
    let attach = |address: u64, size: u64| {
        let status = move |args: [u64; 6], data: &mut [u8]| {
            data[(args[2] - SHARED) as usize + 48..][..8].copy_from_slice(size.as_bytes());
            0
        };
        let served = serve([Sysno::shmat, Sysno::shmctl], &[1, address, 0], &[], status);
        served.map(|(result, _)| result)
    };
    let below = DATA.start - 0x1000;
    assert_eq!(attach(below, 0x1000), Some(below as i64));
    assert_eq!(attach(below, 0x1001), Some(-22));
    assert_eq!(attach(0, u64::MAX), Some(-ENOMEM));
    assert_eq!(attach(0, 0), None);
}

#[test]
fn a_barrier_has_no_value() {
    let reply = |reply| serve([Sysno::membarrier; 2], &[1], &[], move |_, _| reply);
    assert!(reply(0).is_some() && reply(1).is_none());
}

#[test]
fn a_sockets_filter_crosses_alone() {
    const SO_ATTACH_FILTER: u64 = 26;
    let attach = |count: u64, size: u64, shown: usize, reply: i64| {
        let args = [FD, 1, SO_ATTACH_FILTER, LIST, size];
        serve(
            [Sysno::setsockopt; 2],
            &args,
            &[count, BUFFER],
            move |_, data| {
                assert_eq!(data.iter().filter(|&&byte| byte == SECRET).count(), shown);
                reply
            },
        )
    };
    assert!(attach(2, 16, 16, 0).is_some() && attach(2, 16, 16, 1).is_none());
    // Linux would read nothing of these.
    assert!(attach(2, 4, 0, -22).is_some() && attach(4097, 16, 0, -22).is_some());
}

#[test]
fn a_host_that_lists_only_our_descriptor_exhausts_no_stack() {
    let mut entry = [0; 24];
    entry[16] = 24;
    entry[19..23].copy_from_slice(OWN_FD.to_string().as_bytes());
    let mut left = 100_000;
    let list = move |_, data: &mut [u8]| {
        data[..24].copy_from_slice(&entry);
        left -= 1;
        if left > 0 { 24 } else { 0 }
    };
    let listed = serve([Sysno::getdents64; 2], &[FD, BUFFER, 24], &[], list);
    assert_eq!(listed.unwrap().0, 0);
}
