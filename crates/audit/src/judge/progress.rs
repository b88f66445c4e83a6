//! Tells the user what an audit is doing, and how long it may take.

use std::time::{Duration, Instant};

/// An audit that is younger gives no estimate.
const SHORT: Duration = Duration::from_secs(3);

pub struct Progress<'a> {
    show: &'a mut dyn FnMut(&str),
    start: Instant,
    /// For each process.
    planned: usize,
    processes: usize,
    done: usize,
}

impl<'a> Progress<'a> {
    pub fn new(show: &'a mut dyn FnMut(&str), planned: usize) -> Self {
        Self {
            show,
            start: Instant::now(),
            planned,
            processes: 1,
            done: 0,
        }
    }

    pub fn expect(&mut self, processes: usize) {
        self.processes = processes;
    }

    pub fn say(&mut self, line: &str) {
        (self.show)(line);
    }

    pub fn start_run(&mut self, line: &str) {
        // The first run also rewrites the code and reads the prologue, so it sets no pace.
        if self.done == 1 {
            self.start = Instant::now();
        }
        let [done, planned] =
            [self.done, self.planned * self.processes].map(|runs| runs.saturating_sub(1));
        let left = time_left(self.start.elapsed(), done, planned);
        self.say(&format!("{line}{left}"));
        self.done += 1;
    }
}

/// What is found adds runs, so one more is always to come.
fn time_left(elapsed: Duration, done: usize, planned: usize) -> String {
    if elapsed < SHORT || done == 0 {
        return String::new();
    }
    let left = planned.saturating_sub(done).max(1);
    match (elapsed.as_secs_f64() * left as f64 / done as f64).ceil() as u64 {
        seconds @ ..120 => format!(", about {seconds} s left"),
        seconds => format!(", about {} min left", seconds / 60),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_runs_so_far_give_the_pace() {
        let left = |seconds, done| time_left(Duration::from_secs(seconds), done, 10);
        assert_eq!([left(1, 5), left(9, 0)], ["", ""]);
        assert_eq!(left(20, 2), ", about 80 s left");
        assert_eq!(left(200, 2), ", about 13 min left");
        assert_eq!(left(24, 12), ", about 2 s left");
    }
}
