//! How much slower than its native run a program is recorded, decoding into events included.
//!
//!     cargo run --release -p pageblind-audit --example recording -- [--blur] PROGRAM ARGS...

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

    let (mut best_native, mut best_recorded) = (f64::MAX, f64::MAX);
    for _ in 0..ROUNDS {
        let start = Instant::now();
        Command::new(program)
            .args(rest)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .status()?;
        let native = start.elapsed().as_secs_f64();
        let start = Instant::now();
        record(&subject, |batch| _ = black_box(batch))?;
        let recorded = start.elapsed().as_secs_f64();
        println!(
            "native {native:.3} s, recorded {recorded:.3} s: {:.1}x",
            recorded / native
        );
        (best_native, best_recorded) = (best_native.min(native), best_recorded.min(recorded));
    }
    println!("best against best: {:.1}x", best_recorded / best_native);
    Ok(())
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
