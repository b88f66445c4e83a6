//! What the kernel hides: pages, page tables, and sets of the cache.

use std::collections::{HashMap, HashSet};

use abi::settings::{Preset, Rerandomize};
use audit::{
    model::{Config, Observer, Seen, Sight},
    trace,
};

use super::{config, is_read, play, rounds, secrets, stage, target, watch, witness};
use crate::support::{Folder, repository};

const REGIONS: std::ops::Range<u64> = 0x2000_0000..0x2100_0000;

fn share_right(guesses: &[u8], secrets: &[u8]) -> f64 {
    assert_eq!(guesses.len(), secrets.len());
    let right = guesses.iter().zip(secrets).filter(|(a, b)| a == b);
    right.count() as f64 / secrets.len() as f64
}

/// The frames of code between the last read and the next call, as each is entered. They are
/// numbered in the order of their first use.
fn code_frames(seen: &[Seen]) -> Vec<usize> {
    let after = &seen[seen.iter().rposition(is_read).unwrap() + 1..];
    let own = after
        .iter()
        .take_while(|seen| (seen.kind, seen.frame) != (Sight::Call, 1));
    let fetches =
        own.filter(|seen| seen.kind == Sight::Execute && seen.frame != audit::model::SYSTEM_FRAME);
    let mut numbers = HashMap::new();
    let mut frames: Vec<usize> = fetches
        .map(|seen| {
            let fresh = numbers.len();
            *numbers.entry(seen.frame).or_insert(fresh)
        })
        .collect();
    frames.dedup();
    frames
}

#[test]
fn the_model_and_the_witness_see_the_same_code_frames_under_none() {
    let folder = Folder::new();
    let source = repository("examples/square-and-multiply/leaky.c");
    // The loader binds lazily by other code on QEMU's CPU than on this one.
    folder.compile(&source, "leaky", &["-Wl,-z,now"]);
    let mut traces = Vec::new();
    for exponent in secrets(64, u8::MAX).chunks(32) {
        let target = target(&folder, "leaky", exponent);
        let on_model = Config {
            vm: None,
            ..config(Preset::None, Observer::PageFault)
        };
        let mut modelled = Vec::new();
        trace::observe(&target, &on_model, |seen| {
            modelled.extend(seen);
            Ok(())
        })
        .unwrap();
        let (witnessed, testimony) = watch(&target, &witness(Preset::None, Observer::PageFault));
        let frames = code_frames(&witnessed);
        println!(
            "{} changes of code frame; {:?}",
            frames.len(),
            testimony.totals
        );
        assert_eq!(frames, code_frames(&modelled));
        traces.push(frames);
    }
    assert!(traces[0] != traces[1] && traces[0].len() > 512);
}

#[test]
fn a_refill_hides_every_page_from_hosts_that_cannot_evict() {
    let folder = stage();
    for observer in [
        Observer::PageFault,
        Observer::LowExit,
        Observer::AccessedBits,
    ] {
        let [none, full] = [Preset::None, Preset::Full].map(|preset| {
            let (seen, testimony) = play(&folder, &witness(preset, observer), b'w', &[4; 3]);
            // Faults in the kernel must not bring it back at every tick.
            let stats = testimony.stats.unwrap();
            assert!(stats.refills < stats.ticks / 20, "{stats:?}");
            let mut outside_refills = 0;
            let mut sights = rounds(&seen).concat().into_iter();
            while let Some(seen) = sights.next() {
                match seen.kind {
                    Sight::Refill => sights.by_ref().take(seen.frame as usize).for_each(drop),
                    kind => outside_refills += usize::from(kind.is_access()),
                }
            }
            outside_refills
        });
        println!(
            "{}: {none} accesses under none, {full} under full",
            observer.name()
        );
        assert!(none > 8 && full == 0);
    }
}

/// The host guesses the region that the same page table served last.
#[test]
fn under_shuffle_page_tables_no_longer_tell_regions_apart() {
    let (folder, known) = (stage(), 8);
    let secrets = [Vec::from_iter(0..known as u8), secrets(32, 8)].concat();
    let [none, shuffle] = [Preset::None, Preset::Shuffle].map(|preset| {
        let mut witness = witness(preset, Observer::Sibling);
        witness.tells_truth = true;
        witness.settings.rerandomize_every = Some(15_000);
        let (seen, testimony) = play(&folder, &witness, b'v', &secrets);
        let visits = testimony
            .truth
            .iter()
            .filter(|truth| REGIONS.contains(&truth.address));
        let tables = visits.map(|visit| {
            let is_visit = |seen: &Seen| (seen.clock, seen.kind) == (visit.clock, Sight::Read);
            let table = seen[seen.iter().rposition(is_visit).unwrap() - 1];
            assert_eq!(table.kind, Sight::Table);
            table.frame
        });
        let mut served = HashMap::new();
        let guess = |(table, &region)| served.insert(table, region).unwrap_or(0);
        let guesses: Vec<u8> = tables.zip(&secrets).map(guess).collect();
        share_right(&guesses[known..], &secrets[known..])
    });
    println!("regions told by their page table: {none:.3} under none, {shuffle:.3} under shuffle");
    // Chance is 0.125, and gets beyond this less than once in 100,000 runs.
    assert!(none == 1.0 && shuffle < 0.45);
}

/// Which frame came after which.
type Steps = HashSet<[u64; 2]>;

/// Of each round, in ring 0 or outside it. Also gives the most accesses of one stay there.
fn steps(seen: &[Seen], of_kernel: bool) -> (Vec<Steps>, usize) {
    let (mut in_kernel, mut stay, mut longest) = (true, 0, 0);
    let mut count = |round: &[Seen]| {
        let (mut steps, mut last) = (Steps::new(), 0);
        for seen in round {
            if seen.kind == Sight::Kernel {
                (in_kernel, stay) = (seen.frame != 0, 0);
            } else if in_kernel == of_kernel && (seen.kind.is_access() || seen.kind == Sight::Table)
            {
                steps.insert([last, seen.frame]);
                (last, stay, longest) = (seen.frame, stay + 1, longest.max(stay + 1));
            }
        }
        steps
    };
    (rounds(seen).into_iter().map(&mut count).collect(), longest)
}

/// For each round, the secret with the most earlier steps that are in it and came with no other secret.
fn guess_by_steps(rounds: &[Steps], secrets: &[u8]) -> Vec<u8> {
    let mut met: HashMap<[u64; 2], Vec<u8>> = HashMap::new();
    let guess = |(round, &secret): (&Steps, &u8)| {
        let mut votes = [0; 8];
        for &step in round {
            let with = met.entry(step).or_default();
            if let Some(&first) = with
                .first()
                .filter(|first| with.iter().all(|each| each == *first))
            {
                votes[usize::from(first)] += with.len();
            }
            with.push(secret);
        }
        (0..8).max_by_key(|&each| votes[usize::from(each)]).unwrap()
    };
    rounds.iter().zip(secrets).map(guess).collect()
}

/// Ring 0 has no ticks, so a host may step through it. This one sees as much.
#[test]
#[ignore = "slow"]
fn a_host_that_follows_the_kernel_does_not_find_the_page_that_it_fetches() {
    let (folder, known) = (stage(), 16);
    let secrets = [Vec::from_iter((0..8).chain(0..8)), secrets(48, 8)].concat();
    let [control, kernel] =
        [(Preset::None, false), (Preset::Shuffle, true)].map(|(preset, of_kernel)| {
            let mut witness = witness(preset, Observer::Sibling);
            witness.settings.rerandomize_every = Some(15_000);
            witness.settings.rerandomize = Rerandomize::Evict;
            let (input, mut seen) = ([b"v", &secrets[..]].concat(), Vec::new());
            let keep = |more: &[Seen]| {
                seen.extend_from_slice(more);
                Ok(())
            };
            witness
                .run(&target(&folder, "witnessed", &input), keep)
                .unwrap();
            let (steps, longest) = steps(&seen, of_kernel);
            let guesses = guess_by_steps(&steps, &secrets);
            (share_right(&guesses[known..], &secrets[known..]), longest)
        });
    println!("regions right: {:.3} by the program under none", control.0);
    println!(
        "{:.3} by ring 0 under shuffle, in stays of up to {} accesses",
        kernel.0, kernel.1
    );
    // Chance gets beyond this less than once in 100,000 runs.
    assert!(control.0 > 0.9 && kernel.0 < 0.4 && kernel.1 > 1000);
}

/// The host guesses the line whose sets were used most beyond their usual count.
#[test]
fn colours_keep_an_enclaves_table_index_from_the_kernels_partition() {
    let (folder, secrets) = (stage(), secrets(64, 64));
    let counts = |insecure_no_colours| -> Vec<[i64; 64]> {
        let mut witness = witness(Preset::None, Observer::Cache);
        witness.vm.insecure_no_colours = insecure_no_colours;
        let (seen, _) = play(&folder, &witness, b'l', &secrets);
        let count = |round: &&[Seen]| {
            let sets: Vec<_> = round
                .iter()
                .filter(|seen| seen.kind == Sight::Set)
                .collect();
            // The first probe has the kernel's work for the call, so the host is not blind.
            let first = sets[0].clock;
            let mut lines = [0; 64];
            let later = sets.iter().filter(|seen| seen.clock > first);
            later.for_each(|seen| lines[seen.frame as usize % 64] += 1);
            lines
        };
        rounds(&seen).iter().map(count).collect()
    };
    let guess = |counts: &[[i64; 64]]| {
        let usual =
            |line: usize| counts.iter().map(|lines| lines[line]).sum::<i64>() / counts.len() as i64;
        let best = |lines: &[i64; 64]| (0..64).max_by_key(|&line| lines[line] - usual(line));
        let guesses: Vec<u8> = counts
            .iter()
            .flat_map(best)
            .map(|line| line as u8)
            .collect();
        share_right(&guesses, &secrets)
    };
    // The timer brings the kernel into rounds at random. What the enclave does is in every play.
    let plays = [(); 3].map(|()| counts(false));
    let quietest = |round: usize| {
        plays
            .iter()
            .map(|play| play[round])
            .min_by_key(|lines| lines.iter().sum::<i64>())
    };
    let (mixed, coloured) = (
        counts(true),
        Vec::from_iter((0..secrets.len()).flat_map(quietest)),
    );
    let used: i64 = coloured.as_flattened().iter().sum();
    let (mixed, coloured) = (guess(&mixed), guess(&coloured));
    println!(
        "indices right: {mixed:.3} without colours, {coloured:.3} with them, from {used} sets"
    );
    assert!(mixed > 0.95 && used == 0);
}
