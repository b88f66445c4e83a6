//! One run as an observer sees it.

mod measure;
mod writer;

use std::io;

pub use measure::Measure;
pub use writer::{Format, Writer};

use crate::{
    Result, Target,
    model::{Config, Replay, Seen, Summary},
};

/// Records `target` and replays it. Ends early if the defence stops the program.
pub fn observe(
    target: &Target,
    config: &Config,
    mut sink: impl FnMut(&[Seen]) -> io::Result<()>,
) -> Result<Summary> {
    let target = target.for_replay(config);
    let mut run = target.start()?;
    let mut replay = Replay::new(config);
    let mut events = Vec::new();
    let mut outcome = Ok(());
    while run.next_batch(&mut events)? {
        replay.feed(&events, |seen| {
            if outcome.is_ok() {
                outcome = sink(seen);
            }
        })?;
        if outcome.is_err() || replay.is_stopped() {
            outcome?;
            return Ok(replay.summary());
        }
    }
    run.finish()?;
    Ok(replay.summary())
}
