//! On `kernel`: an enclave that attacks, and a host that does.

use std::{os::unix::fs::FileExt, sync::atomic::Ordering::SeqCst};

use abi::vm::{
    orders::{Answer, Result},
    region::{self, Channel, Header},
};

use crate::support::{
    Folder, Launch, Running, platform,
    vm::{self, Vm},
};

const MARKER: &[u8] = b"MOYTWORDSOFWISDO";
const DEFENCES: [&str; 2] = ["--defence=none", "--defence=full"];

fn folder() -> Folder {
    platform::use_kernel();
    let folder = Folder::new();
    folder.compile("enclave.c", &["-static"]);
    folder
}

#[track_caller]
fn assert_shows(scene: &str, wanted: &str) {
    let folder = folder();
    for defence in DEFENCES {
        let shown = folder.shielded(&[defence], &["./enclave", scene]).end();
        assert_eq!(shown.success(), wanted, "{defence}");
    }
}

#[test]
fn the_kernel_is_out_of_reach() {
    let each_place = "read: SEGV\nwrite: SEGV\ncall: SEGV\nsend: EFAULT\n";
    assert_shows(
        "reach_the_kernel",
        &(each_place.repeat(4) + &"write: SEGV\n".repeat(2)),
    );
}

#[test]
fn another_enclave_is_out_of_reach() {
    assert_shows(
        "reach_another",
        "is_marked(own, size): 0\nits page: SEGV\n\
         pread(open(path, O_RDONLY), seen, 16, (long)later) > 0: 0\n\
         is_marked(its_frames, 2 * size): 0\n",
    );
}

#[test]
fn privileged_instructions_fault() {
    let names = "hlt cli cr3 wrmsr out lidt sidt wbinvd timer leave".split(' ');
    let faults: String = names.map(|name| format!("{name}: SEGV\n")).collect();
    assert_shows("use_privilege", &faults);
}

#[test]
fn code_that_escapes_its_ticks_is_preempted_and_has_no_calls() {
    assert_shows(
        "escape_the_ticks",
        "waitpid(child, 0, WNOHANG): 0\nstatus_of(child): 9\nWEXITSTATUS(status_of(child)): 125\n",
    );
}

#[test]
fn an_enclave_that_fills_memory_ends_and_its_parent_goes_on() {
    let words = ["./enclave", "fill_memory"];
    let ended = folder().shielded(&["--memory", "128M"], &words).end();
    assert_eq!(ended.success(), "WEXITSTATUS(status_of(child)): 125\n");
    assert!(ended.stderr.contains("out of memory; raise --memory"));
}

#[test]
fn a_fork_that_finds_no_memory_keeps_none() {
    let options = ["--defence=none", "--memory=128M"];
    let ended = folder()
        .shielded(&options, &["./enclave", "fork_too_much"])
        .end();
    let statuses = Vec::from_iter(
        ended
            .success()
            .lines()
            .map(|line| line.split(' ').nth(1).unwrap().to_owned()),
    );
    assert_eq!(statuses, ["125", "0"]);
}

#[test]
fn vfork_nests_only_as_deep_as_the_stack_allows() {
    assert_shows("nest_vfork", "nest(0): 3\n");
}

#[test]
fn shared_zeros_stay_inside() {
    let (running, vm) = vm::start(&folder(), "", &[], &["./enclave", "share_zeros"]);
    assert_eq!(running.stdout(), b"is_marked(shared, 16): 1\n");
    assert!(!vm.shows(MARKER));
}

#[test]
fn a_segment_stays_inside_and_one_from_outside_is_refused() {
    let folder = folder();
    let (running, vm) = vm::start(&folder, "", &[], &["./enclave", "share_a_segment"]);
    let id = String::from_utf8(running.stdout()).unwrap();
    // SAFETY: the segment is the program's, and has a page. It goes when this process ends.
    let on_linux = unsafe {
        let id = id.trim().parse().expect(&id);
        let page = libc::shmat(id, std::ptr::null(), libc::SHM_RDONLY);
        assert_eq!(libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut()), 0);
        *page.cast::<[u8; 4096]>()
    };
    assert!(on_linux == [0; 4096] && !vm.shows(MARKER));

    let mut other = folder.shielded(&[], &["./enclave", "attach_a_given_segment"]);
    let ended = other.env("SEGMENT", id).end();
    ended.assert_refused(0, "made outside");
    assert!(ended.text().ends_with("EACCES\n"));
}

#[test]
fn a_hundred_run_at_once() {
    folder().compare(&[], &["./enclave", "a_hundred"]).success();
}

#[test]
fn enclaves_take_turns_without_a_timer() {
    let words = ["./enclave", "take_turns"];
    let (running, _) = vm::start(&folder(), "-machine pit=off", &[], &words);
    assert_eq!(running.end().success(), "started\n*turn: 20\n");
}

/// It returns while the program waits after its first round, with most of it in the host's hands.
fn keep(folder: &Folder, defence: &str) -> (Running, Vm) {
    let options = [defence, "--balloon", "16MiB"];
    let (running, vm) = vm::start(folder, "", &options, &["./enclave", "keep"]);
    assert!(vm.header().sealed.load(SeqCst) > 2000);
    (running, vm)
}

fn next_round(running: &mut Running) {
    running.signal(libc::SIGUSR1);
    running.wait_for_output("round 1");
}

/// The pages that the host holds, and their tags.
fn sealed(vm: &Vm) -> [(u64, Vec<u8>); 2] {
    let (starts, ends) = (
        region::sealed(0),
        region::sealed(2 * vm.header().sealed.load(SeqCst)),
    );
    [0, 1].map(|part| {
        (
            starts[part],
            vm.read(starts[part], ends[part] - starts[part]),
        )
    })
}

#[test]
fn sealed_pages_come_back_and_no_plaintext_is_shared() {
    let folder = folder();
    let cases = if crate::support::is_thorough() {
        DEFENCES.len()
    } else {
        1
    };
    for defence in DEFENCES.into_iter().rev().take(cases) {
        let (mut running, vm) = keep(&folder, defence);
        next_round(&mut running);
        assert!(vm.shows(b"1\n") && !vm.shows(MARKER));
        running.signal(libc::SIGUSR1);
        assert_eq!(running.end().success(), "round 0\nround 1\nround 2\n");
    }
}

#[test]
fn a_sealed_page_that_is_altered_swapped_or_replayed_stops_its_enclave() {
    let folder = folder();
    for (attack, defence) in ["alter", "swap", "replay"]
        .into_iter()
        .zip(DEFENCES.iter().cycle())
    {
        let (mut running, vm) = keep(&folder, defence);
        let mut parts = sealed(&vm);
        match attack {
            "alter" => parts[0].1.chunks_mut(4096).for_each(|page| page[77] ^= 1),
            "swap" => {
                parts[0].1.rotate_left(4096);
                parts[1].1.rotate_left(region::TAG_BYTES as usize);
            }
            _ => next_round(&mut running),
        }
        for (offset, bytes) in parts {
            vm.region.write_all_at(&bytes, offset).unwrap();
        }
        running.signal(libc::SIGUSR1);
        running.end().assert_refused(122, "a sealed page");
    }
}

/// Has the host meddle with the channel of a program that waits for a signal.
fn meddle(complaint: &str, meddle: impl FnOnce(&Vm, &Channel)) {
    let words = [
        "busybox",
        "sh",
        "-c",
        "trap : USR1; echo; while :; do read line <> pipe; done",
    ];
    let folder = Folder::new();
    folder.native(&["mkfifo", "pipe"]).end().success();
    let (mut running, vm) = vm::start(&folder, "", &[], &words);
    running.wait_until("sleep", |_| vm.header().asleep.load(SeqCst) != 0);
    meddle(&vm, &vm.header().channels[0]);
    running.signal(libc::SIGUSR1);
    let proxies = running.id();
    running.end().assert_refused(122, complaint);
    vm.assert_ends_with(proxies);
}

#[test]
fn a_corrupted_ring_stops_its_enclave() {
    let size = size_of::<abi::highway::Ring>();
    for ring in 0..2 {
        meddle("a corrupted ring", |vm, _| {
            let offset = std::mem::offset_of!(Header, channels) + ring * size;
            let noise = crate::support::data::text(size);
            vm.region.write_all_at(&noise, offset as u64).unwrap();
        });
    }
}

#[test]
fn a_forged_answer_stops_its_enclave() {
    let result = Result { cut: 0, reply: 0 };
    let fault = [libc::SIGSEGV as u64, 1, 0x1000, 0, 0, 0];
    for (answer, complaint) in [
        (Answer::Done { ticket: 7, result }, "an answer to nothing"),
        (Answer::Caught(fault), "an impossible signal"),
    ] {
        meddle(complaint, |_, channel| {
            assert!(channel.highway.answers.push(&answer.encode()));
        });
    }
}
