//! The results of asynchronous transfers, and the threads that wait for them.

use alloc::collections::VecDeque;

use abi::calls::Errno;
use platform::Platform;

use super::{Scheduler, State, Wait};
use crate::error::{Result, recover};

/// Linux's `io_event`.
type Event = [u64; 4];

pub struct Context {
    pub capacity: usize,
    pub events: VecDeque<Event>,
}

/// An `io_getevents` that is under way.
#[derive(Clone, Copy)]
pub struct Reader {
    pub context: u64,
    pub to: u64,
    pub least: u32,
    pub most: u32,
    pub taken: u32,
}

impl<P: Platform> Scheduler<'_, P> {
    /// Gives the threads that wait on a context what it has, or tells them that it is gone.
    pub fn offer_events(&mut self, context: u64) -> Result<()> {
        for index in 0..self.threads.list.len() {
            let State::Waiting(Wait::Events(mut reader), deadline) = self.threads.list[index].state
            else {
                continue;
            };
            if reader.context != context {
                continue;
            }
            let (read, thread) = (
                recover(self.take_events(&mut reader))?,
                &mut self.threads.list[index],
            );
            match read {
                Err(errno) if reader.taken == 0 => thread.finish(Err(errno)),
                Ok(()) if reader.taken < reader.least => {
                    thread.state = State::Waiting(Wait::Events(reader), deadline);
                }
                _ => thread.finish(Ok(reader.taken.into())),
            }
        }
        Ok(())
    }

    fn take_events(&mut self, reader: &mut Reader) -> Result<()> {
        let context = self.threads.contexts.get_mut(&reader.context);
        let events = &mut context.ok_or(Errno::EINVAL)?.events;
        while reader.taken < reader.most
            && let Some(&event) = events.front()
        {
            let offset = u64::from(reader.taken) * size_of::<Event>() as u64;
            self.space.put(reader.to.saturating_add(offset), event)?;
            events.pop_front();
            reader.taken += 1;
        }
        Ok(())
    }
}
