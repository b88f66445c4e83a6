//! A running program, and its events.

use std::io;

use super::{Ending, Error, Event, Subject};

pub struct Recording(std::convert::Infallible);

impl Recording {
    pub fn start(_: &Subject) -> Result<Self, Error> {
        Err(io::Error::other("recording is not built yet").into())
    }

    pub fn next_batch(&mut self, _: &mut Vec<Event>) -> Result<bool, Error> {
        match self.0 {}
    }

    pub fn pid(&self) -> u32 {
        match self.0 {}
    }

    pub fn finish(self) -> Result<Ending, Error> {
        match self.0 {}
    }
}
