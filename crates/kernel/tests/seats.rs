//! The choice of tasks for CPUs, in random schedules.

#[allow(dead_code, reason = "no CPU starts or halts here")]
#[path = "../src/task/seats.rs"]
mod seats;

use rand_chacha::ChaCha12Rng;
use rand_core::{Rng, SeedableRng};
use seats::{Candidate, Doing, Seats};

const STEPS: u64 = 4000;

/// Tasks that never sleep. Gives the most turns that one had to wait, and the most CPUs at work.
fn play(seed: u64, cpus: usize, owners: &[u64]) -> (u64, usize) {
    let (mut rng, mut seats, mut clock) = (ChaCha12Rng::seed_from_u64(seed), Seats::NEW, 0);
    seats.count = cpus;
    seats.all[..cpus]
        .iter_mut()
        .for_each(|seat| seat.doing = Doing::Spin);
    seats.all[0].doing = Doing::Wake;
    let new = |(number, &owner)| Candidate {
        number,
        owner,
        turn: 0,
        cpu: None,
    };
    let mut tasks = Vec::from_iter(owners.iter().enumerate().map(new));
    let (mut longest_wait, mut most_at_work) = (0, 0);
    for _ in 0..STEPS {
        // An idle CPU does nothing until it is poked.
        let awake = Vec::from_iter((0..cpus).filter(|&cpu| seats.all[cpu].doing != Doing::Spin));
        assert!(!awake.is_empty(), "all CPUs are idle");
        let cpu = awake[rng.next_u32() as usize % awake.len()];
        seats.all[cpu].doing = Doing::Spin;
        if let Some(number) = seats.choose(cpu, tasks.iter().copied(), clock + 1) {
            if let Some(before) = seats.all[cpu].task.replace(number) {
                tasks[before].cpu = None;
            }
            clock += 1;
            (tasks[number].cpu, tasks[number].turn) = (Some(cpu), clock);
            seats.all[cpu].doing = Doing::Work;
        }
        let wanted = seats.wanted(tasks.iter().copied());
        (0..cpus)
            .filter(|cpu| wanted >> cpu & 1 != 0)
            .for_each(|cpu| seats.all[cpu].doing = Doing::Wake);

        let at_work = seats.all.iter().filter(|seat| seat.doing == Doing::Work);
        let at_work = Vec::from_iter(at_work.map(|seat| &tasks[seat.task.unwrap()]));
        assert!(at_work.iter().all(|task| task.owner == seats.owner));
        most_at_work = most_at_work.max(at_work.len());
        let unseated = tasks.iter().filter(|task| task.cpu.is_none());
        longest_wait = unseated.fold(longest_wait, |longest, task| longest.max(clock - task.turn));
    }
    assert!(tasks.iter().all(|task| task.turn + 200 > clock) && clock > STEPS / 4);
    (longest_wait, most_at_work)
}

#[test]
fn two_owners_never_run_at_once_and_nobody_starves() {
    for seed in 0..20 {
        let (longest_wait, most_at_work) = play(seed, 4, &[1, 2, 1, 2, 0, 1, 3, 1, 2]);
        assert!(longest_wait < 100, "{longest_wait} turns with seed {seed}");
        assert_eq!(most_at_work, 4);
    }
}

#[test]
fn one_owner_gets_every_cpu() {
    for cpus in [1, 2, 16] {
        assert_eq!(play(0, cpus, &[1; 20]).1, cpus);
    }
}
