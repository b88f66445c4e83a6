//! How much slower than its native run a program is recorded, and recorded and decoded into events.
//!
//!     cargo run --release -p pageblind-audit --example recording -- [--blur] PROGRAM ARGS...

mod timing;

use std::{
    env,
    error::Error,
    hint::black_box,
    process::{Command, Stdio},
    time::Instant,
};

use pageblind_audit::record::{Event, Recording, Subject};

const ROUNDS: usize = 5;

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = env::args_os().skip(1).peekable();
    let blur = arguments.next_if(|first| first == "--blur").is_some();
    let subject = Subject {
        blur,
        ..Subject::new(arguments)
    };
    let (program, rest) = subject.command.split_first().ok_or("name a program")?;

    // This fills the cache too.
    let (mut instructions, mut events) = (0, 0);
    record(&subject, |batch| {
        instructions += batch
            .iter()
            .filter(|event| matches!(event, Event::Instruction { .. }))
            .count();
        events += batch.len();
    })?;
    println!("{instructions} instructions, {events} events");

    let mut native = Command::new(program);
    native.args(rest).stdin(Stdio::null()).stdout(Stdio::null());
    let mut ratios = [[0.0; ROUNDS]; 4];
    for round in 0..ROUNDS {
        let [wall, cpu] = time(|| Ok(native.status().map(drop)?))?;
        let recorded = time(|| Ok(Recording::start(&subject)?.finish().map(drop)?))?;
        let decoded = time(|| record(&subject, |batch| _ = black_box(batch)))?;
        let found = [
            recorded[0] / wall,
            recorded[1] / cpu,
            decoded[0] / wall,
            decoded[1] / cpu,
        ];
        ratios
            .iter_mut()
            .zip(found)
            .for_each(|(rounds, ratio)| rounds[round] = ratio);
    }
    let names = [
        "recorded, wall time",
        "recorded, processor time",
        "decoded too, wall time",
        "decoded too, processor time",
    ];
    for (name, mut rounds) in names.into_iter().zip(ratios) {
        rounds.sort_by(f64::total_cmp);
        println!(
            "{name}: {:.1}x ({:.1} to {:.1})",
            rounds[ROUNDS / 2],
            rounds[0],
            rounds[ROUNDS - 1]
        );
    }
    Ok(())
}

/// Wall time and processor time.
fn time(work: impl FnOnce() -> Result<(), Box<dyn Error>>) -> Result<[f64; 2], Box<dyn Error>> {
    let start = Instant::now();
    let (cpu, result) = timing::cpu_seconds(work);
    result.map(|()| [start.elapsed().as_secs_f64(), cpu])
}

fn record(subject: &Subject, mut read: impl FnMut(&[Event])) -> Result<(), Box<dyn Error>> {
    let (mut recording, mut batch) = (Recording::start(subject)?, Vec::new());
    while recording.next_batch(&mut batch)? {
        read(&batch);
    }
    let ending = recording.finish()?;
    if !ending.status.success() {
        let said = String::from_utf8_lossy(&ending.stderr_tail);
        return Err(format!("{}: {said}", ending.status).into());
    }
    Ok(())
}
