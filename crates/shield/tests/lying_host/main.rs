//! Every entry of the call table, against a host that lies: directly, and over the Highway.

mod case;
mod mock;
mod served;

use abi::{
    calls::{self, Arg, Blocks, Content, Reply, Sysno},
    status::MALFORMED_REPLY,
};
use case::{Answer, CONTROL_SIZE, Case, N, NEW_FD, Played, SECRET};
use mock::DATA;
use platform::Exit;
use zerocopy::IntoBytes;

fn cases() -> impl Iterator<Item = Case> {
    let waiting = calls::all().filter(|call| call.blocks != Blocks::Never);
    let direct = calls::all().map(|call| Case::new(call, false));
    direct.chain(waiting.map(|call| Case::new(call, true)))
}

/// The cases with such an argument, and its index.
fn cases_with(wanted: impl Fn(Arg) -> bool) -> Vec<(Case, usize)> {
    let found = Vec::from_iter(cases().filter_map(|case| case.has(&wanted).map(|at| (case, at))));
    assert!(!found.is_empty());
    found
}

/// The program must be stopped before it sees the last of `times` answers.
#[track_caller]
fn assert_stops(case: &Case, times: usize, lie: impl Fn(&mut Answer) + 'static) {
    let Played { exit, seen, .. } = case.play(times, lie);
    let named = seen
        .stderr
        .contains(&format!("answered {} with", case.call.number));
    assert_eq!(
        (exit, seen.results.len(), named),
        (Exit::Status(MALFORMED_REPLY), times - 1, true),
        "{:?}: {}",
        case.name(),
        seen.stderr
    );
}

#[track_caller]
fn assert_only_outputs_changed(case: &Case, data: &[u8]) {
    let is_output = |at| case.outputs.iter().any(|output| output.contains(&at));
    let stray = (0..data.len()).find(|&at| data[at] != case.data[at] && !is_output(at));
    assert_eq!(stray, None, "{:?}", case.name());
}

#[test]
fn an_honest_answer_passes_and_the_host_sees_no_more_than_it_needs() {
    for case in cases() {
        let name = format!("{:?}", case.name());
        let played = case.play(1, move |answer| {
            let is_private = |word: &u64| DATA.contains(word) || word.as_bytes() == [SECRET; 8];
            let words = answer
                .data
                .as_chunks()
                .0
                .iter()
                .map(|&word| u64::from_le_bytes(word));
            assert!(
                !words.chain(answer.args).any(|word| is_private(&word)),
                "{name}"
            );
            assert!(!answer.data.contains(&SECRET), "{name}");
        });
        let Played { exit, data, seen } = played;
        let passed = exit == Exit::Status(0) && seen.results[0] >= 0;
        assert!(
            passed,
            "{:?}: {:?} {}",
            case.name(),
            seen.results,
            seen.stderr
        );
        assert_eq!(
            seen.submitted,
            usize::from(case.threaded),
            "{:?}",
            case.name()
        );
        assert_only_outputs_changed(&case, &data);
    }
}

#[test]
fn a_reply_out_of_range_stops_the_program() {
    for case in cases() {
        let beyond = case
            .limit()
            .map(|limit| [limit + 1, i64::MAX, i64::MIN, -4096]);
        let replies = beyond.into_iter().flatten().chain([-512, -532, -4095]);
        // A process group's id comes as a negative number.
        let is_group =
            |&reply: &i64| case.call.reply == Reply::Signed && (-4096..0).contains(&reply);
        for reply in replies.filter(|reply| !is_group(reply)) {
            assert_stops(&case, 1, move |answer| answer.reply = reply);
        }
    }
}

#[test]
fn an_error_changes_no_memory() {
    for case in cases() {
        let played = case.play(1, |answer| {
            answer.data.fill(0xff);
            answer.reply = -5;
        });
        assert_eq!(played.seen.results, [-5], "{:?}", case.name());
        assert!(played.data == case.data, "{:?}", case.name());
    }
}

/// The host changes all that was checked on the way out: lengths, counts and inner pointers.
#[test]
fn a_changed_request_reaches_nothing_but_the_outputs() {
    for case in cases() {
        for word in [0, 1, 200, DATA.start, u64::MAX] {
            let played = case.play(1, move |answer| {
                let bytes = word.to_le_bytes().into_iter().cycle();
                answer
                    .data
                    .iter_mut()
                    .zip(bytes)
                    .for_each(|(to, byte)| *to = byte);
            });
            assert!(matches!(played.exit, Exit::Status(0 | MALFORMED_REPLY)));
            assert_only_outputs_changed(&case, &played.data);
        }
    }
}

#[test]
fn a_descriptor_is_never_given_twice() {
    for case in cases().filter(|case| case.call.reply == Reply::NewFd) {
        assert_stops(&case, 2, |_| {});
        assert_stops(&case, 1, |answer| answer.reply = 1);
    }
    for case in cases().filter(|case| matches!(case.call.reply, Reply::SameFd(_))) {
        assert_stops(&case, 1, |answer| answer.reply = 1);
    }
    for (case, at) in cases_with(|arg| arg == Arg::FdPair) {
        assert_stops(&case, 2, |_| {});
        for pair in [[NEW_FD; 2], [NEW_FD, u32::MAX]] {
            assert_stops(&case, 1, move |answer| answer.put(at, 0, pair.as_bytes()));
        }
    }
}

#[test]
fn control_messages_must_be_whole_and_bring_new_descriptors() {
    const RIGHTS: u64 = 1 << 32 | 1;
    let twice = u64::from(NEW_FD) << 32 | u64::from(NEW_FD);
    for (case, at) in cases_with(|arg| arg == Arg::ReceiveMessage) {
        let lies = [
            (24, 24),
            (24, 25),
            (24, 0),
            (24, u64::MAX),
            (CONTROL_SIZE + 1, 20),
        ];
        for (total, length) in lies {
            assert_stops(&case, 1, move |answer| {
                answer.put(at, 40, total.as_bytes());
                answer.put_at(answer.word(at, 32), [length, RIGHTS, twice].as_bytes());
            });
        }
        assert_stops(&case, 1, move |answer| {
            answer.put(at, 8, 129_u32.as_bytes())
        });
    }
}

#[test]
fn impossible_contents_stop_the_program() {
    for (case, at) in cases_with(|arg| arg == Arg::Time) {
        assert_stops(&case, 1, move |answer| {
            answer.put(at, 8, 1_000_000_000_u64.as_bytes())
        });
    }
    let counts = [
        (Arg::Interfaces, 0),
        (Arg::NewHandle, 0),
        (Arg::Extents, 20),
        (Arg::ReceiveQueued, 0),
    ];
    for (kind, skip) in counts {
        // More than there is room for, or another type.
        for (case, at) in cases_with(|arg| arg == kind) {
            assert_stops(&case, 1, move |answer| {
                answer.put(at, skip, (N as u32 + 1).as_bytes())
            });
        }
    }
    for (case, at) in cases_with(|arg| arg == Arg::Size) {
        assert_stops(&case, 1, move |answer| {
            answer.put(at, 0, 129_u32.as_bytes())
        });
    }
    for (case, at) in cases_with(|arg| matches!(arg, Arg::Filled(_, Content::Terminated))) {
        assert_stops(&case, 1, move |answer| answer.put(at, 0, b"endless!"));
    }
    for (case, at) in cases_with(|arg| matches!(arg, Arg::Filled(_, Content::Events))) {
        assert_stops(&case, 1, move |answer| {
            answer.put(at, 4, DATA.start.as_bytes())
        });
    }
    for (mut case, at) in cases_with(|arg| matches!(arg, Arg::Filled(_, Content::Entries(_)))) {
        case.args[at + 1] = 3 * N;
        // Too short to go on from, too long for the reply, and with no end to its name.
        for (length, letter) in [(0_u16, 0), (32, 0), (24, b'x')] {
            assert_stops(&case, 1, move |answer| {
                answer.put(at, 0, &[letter; 24]);
                answer.put(at, 16, length.as_bytes());
                answer.reply = 24;
            });
        }
    }
}

#[test]
fn the_host_cannot_report_what_was_not_asked() {
    for (case, at) in cases_with(|arg| matches!(arg, Arg::FdSet | Arg::Polls(_))) {
        let played = case.play(1, |answer| answer.data.fill(0xff));
        let shown = &played.data[mock::offset(case.args[at])..][..8];
        // `POLLIN` was asked. `POLLERR`, `POLLHUP` and `POLLNVAL` need no asking.
        let wanted = match case.call.number {
            Sysno::poll | Sysno::ppoll => [case::FD as u8, 0, 0, 0, 1, 0, 0x39, 0],
            _ => [0x55, 0, 0, 0, 0, 0, 0, 0],
        };
        assert_eq!(shown, wanted, "{:?}", case.name());
    }
}

/// A failed `dup2` that came this way would pass none of the checks of a reply.
#[test]
fn only_a_call_that_can_wait_fails_by_a_signal() {
    let interrupted = -i64::from(calls::Errno::EINTR.into_raw());
    for (call, rax) in [
        (Sysno::dup2, Sysno::dup2 as i64),
        (Sysno::read, interrupted),
    ] {
        let (.., seen) = mock::play(mock::Script {
            call,
            asked: call,
            args: [5, 1, 0, 0, 0, 0],
            times: 1,
            threaded: false,
            interrupted: true,
            data: vec![0; (DATA.end - DATA.start) as usize],
            host: Box::new(|_, _| unreachable!()),
            seen: mock::Seen::default(),
        });
        assert_eq!(seen.results, [rax], "{call}");
    }
}
