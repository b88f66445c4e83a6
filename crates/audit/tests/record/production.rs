//! Events against the production image that they claim to describe.

use std::{collections::VecDeque, fs};

use abi::{
    launch::{Launch, Program},
    layout::{BARE as BARE_SITE, CODE, PAGE_SIZE, TABLE, table_entry},
    settings::{Preset, Settings},
};
use pageblind_audit::record::{Event, Flow, Kind, Rare, Subject};
use rewrite::{Image, Options, rewrite_segment};

use crate::support::{BARE, build, rare, record, stream, subject};

#[test]
fn addresses_lookups_and_ticks_are_those_of_a_real_run() {
    let folder = tempfile::tempdir().unwrap();
    let program = build("accesses.S", BARE, folder.path());
    for blur in [false, true] {
        let events = record(&Subject {
            blur,
            ..subject([&program])
        });
        let bytes = rewrite_segment(
            &fs::read(&program).unwrap(),
            0x1000,
            Options {
                blur,
                ..Options::default()
            },
            &mut |_, _| (),
        )
        .unwrap();
        let image = Image::parse(&bytes).unwrap();
        let installed = events.iter().find_map(|event| match rare(event) {
            Some(Rare::Install(range)) => Some(range.clone()),
            _ => None,
        });
        let installed = installed.unwrap();
        assert_eq!(installed.end - installed.start, u64::from(image.code_len()));

        let (mut returned, mut entry, mut pad, mut returns) = (false, 0, 0, 0);
        for event in &events {
            match *event {
                Event::Overhead {
                    address,
                    kind: Kind::Read,
                } => entry = address,
                Event::Overhead {
                    address,
                    kind: Kind::Execute,
                } => pad = address,
                Event::Instruction {
                    address,
                    rewritten,
                    flow,
                    length,
                } => {
                    // A tick and probes may stand between the entry and the instruction.
                    let start = installed.start as u32 + image.translated(address).unwrap().at;
                    assert!((start..start + 2048).contains(&rewritten));
                    assert_eq!(start / 4096, rewritten / 4096);
                    // The fixture's one `nop` has no code.
                    if !blur && length != 4 {
                        let origin = image.origin(rewritten - installed.start as u32);
                        assert_eq!(origin.unwrap().address, address);
                    }
                    if std::mem::replace(&mut returned, flow == Flow::Return) {
                        assert_eq!(entry, table_entry(address));
                        let offset = (pad - installed.start) as u32;
                        assert!(
                            image
                                .entries()
                                .any(|found| found == (address, offset | BARE_SITE))
                        );
                        returns += 1;
                    }
                }
                _ => {}
            }
        }
        assert_eq!(returns, 160);

        let stats = folder.path().join("stats");
        let bytes = |path: &std::path::Path| path.as_os_str().as_encoded_bytes().to_vec();
        let mut settings = Settings::default();
        settings.preset = Preset::None;
        let launch = Launch {
            stats_file: Some(bytes(&stats)),
            access_map: blur,
            ..Launch::new(Program::Named(bytes(&program)), settings)
        };
        let launcher =
            launcher::Launcher::new(&launch, vec![program.clone().into()], vec![]).unwrap();
        assert!(launcher.into_command().status().unwrap().success());
        let stats: serde_json::Value = serde_json::from_slice(&fs::read(stats).unwrap()).unwrap();
        let charges = events.iter().filter_map(|event| match event {
            Event::Tick { instructions } => Some(u64::from(*instructions)),
            _ => None,
        });
        assert_eq!(stats["ticks"], charges.clone().count());
        assert_eq!(stats["instructions"], charges.sum::<u64>());
    }
}

#[test]
fn blur_notes_each_page_shortly_before_it_is_used() {
    /// Eight groups and a lookup.
    const RECENT: usize = 9;
    let command = [
        "sqlite3",
        ":memory:",
        "select printf('%f', 1.5), hex(zeroblob(20))",
    ];
    let (mut recent, mut code) = (VecDeque::new(), 0);
    let (mut stack, mut transfers, mut stack_notes) = (0_u64, false, 0);
    let (mut last, mut repeats, mut entered, mut checked) = (0, false, true, 0);
    stream(
        &Subject {
            blur: true,
            ..subject(command)
        },
        |event| match *event {
            Event::Note { page } if CODE.contains(&(page * PAGE_SIZE)) => code = page,
            Event::Note { page } => {
                recent.push_front(page);
                recent.truncate(RECENT);
            }
            Event::Instruction {
                address,
                rewritten,
                flow,
                ..
            } => {
                transfers = matches!(flow, Flow::Call | Flow::Return);
                repeats = std::mem::replace(&mut last, address) == address;
                // The runtime enters the first instruction itself.
                if std::mem::take(&mut entered) {
                    code = u64::from(rewritten) / PAGE_SIZE;
                }
                assert_eq!(u64::from(rewritten) / PAGE_SIZE, code, "{event:x?}");
            }
            Event::Access { address, .. } if transfers => stack = address,
            Event::Access {
                address,
                write,
                size,
            } if !repeats => {
                // The top of the stack is noted only as it grows. No frame here reaches 64 KiB.
                let on_stack = stack == 0 || address.abs_diff(stack) < 1 << 16;
                let is_noted = [address, address + u64::from(size) - 1].iter().all(|byte| {
                    (recent.iter()).any(|&page| (page..page + 2).contains(&(byte / PAGE_SIZE)))
                });
                if on_stack && write && is_noted {
                    stack_notes += 1;
                }
                assert!(is_noted || on_stack, "{event:x?} at {last:x}");
                checked += 1;
            }
            Event::Overhead { address, .. } if TABLE.contains(&address) => {
                assert_eq!(recent[0], address / PAGE_SIZE)
            }
            _ => {}
        },
    );
    assert!(checked > 100_000 && stack_notes > 10_000);
}
