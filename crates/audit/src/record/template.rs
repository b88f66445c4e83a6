//! A run of events that is copied as bytes. Cloning them one by one takes three times as long.

use std::ptr;

use super::Event;

/// Events are copied this many at a time, so that most blocks need no loop.
const GROUP: usize = 8;

#[derive(Default)]
pub struct Template {
    /// None is [`Event::Rare`]. Those past `len` only fill the last group.
    groups: Box<[[Event; GROUP]]>,
    len: usize,
}

impl Template {
    pub fn new(events: &[Event]) -> Self {
        assert!(!events.iter().any(|event| matches!(event, Event::Rare(_))));
        let group =
            |events: &[Event]| std::array::from_fn(|index| events[index % events.len()].clone());
        Self {
            groups: events.chunks(GROUP).map(group).collect(),
            len: events.len(),
        }
    }

    pub fn events(&self) -> impl Iterator<Item = &Event> {
        self.groups.as_flattened().iter().take(self.len)
    }

    /// Appends the events, and returns the copies.
    #[inline(always)]
    pub fn append_to<'a>(&self, events: &'a mut Vec<Event>) -> &'a mut [Event] {
        let first = events.len();
        events.reserve(self.groups.len() * GROUP);
        // SAFETY: there is room for every group, which covers `len`. Only `Rare` owns anything,
        // so a copy of an event's bytes is a clone.
        unsafe {
            let mut to = events.as_mut_ptr().add(first).cast::<[Event; GROUP]>();
            for group in &self.groups {
                to.write(ptr::read(group));
                // Keeps the loop from becoming a call of `memcpy`.
                to = std::hint::black_box(to.add(1));
            }
            events.set_len(first + self.len);
        }
        &mut events[first..]
    }
}
