//! Instructions whose accesses depend on more than their addresses.

use std::sync::{
    LazyLock,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use abi::layout::PAGE_SIZE;
use rewrite::script::Step;

use super::{Event, Sieve};

/// The legacy area and the header of an `xsave` image.
const STATE_BASE: u32 = 576;
/// AVX and the three of AVX-512.
const COMPONENTS: [u32; 4] = [2, 5, 6, 7];
/// More than a string can move before a fault.
const LONGEST_STRING: u64 = 1 << 40;

#[derive(Default)]
pub struct Endings {
    /// The events of the last element of a `rep` string, and how many elements are to come.
    element: Vec<Event>,
    left: u64,
    stride: i64,
    saved_compact: bool,
}

impl Endings {
    /// Corrects the last instruction of `events`. `trap` has `rsi` and `rdi` if it faulted.
    pub fn apply(
        &mut self,
        step: Step,
        words: &[AtomicU64],
        trap: Option<[u64; 2]>,
        events: &mut Vec<Event>,
    ) {
        let word = |index: u8| words[usize::from(index)].load(Relaxed);
        let is_access = |event: &&Event| matches!(event, Event::Access { .. });
        let first = events.len() - events.iter().rev().take_while(is_access).count();
        match step {
            Step::Repeat {
                word: after,
                by_rdi,
            } => {
                let Some(&Event::Access { address, size, .. }) = events.get(first) else {
                    return;
                };
                let end =
                    trap.map_or_else(|| word(after), |registers| registers[usize::from(by_rdi)]);
                let distance = end.wrapping_sub(address) as i64;
                let done = if distance.unsigned_abs() < LONGEST_STRING {
                    distance.unsigned_abs() / u64::from(size.max(1))
                } else {
                    0
                };
                let Some(left) = (done + u64::from(trap.is_some())).checked_sub(1) else {
                    return events.truncate(first);
                };
                self.element = events[first.saturating_sub(1)..].to_vec();
                (self.left, self.stride) = (left, distance.signum() * i64::from(size));
            }
            Step::Mask { word: mask, stride } => {
                let (mask, stride) = (word(mask), u32::from(stride));
                let mut bits =
                    (1..).map(|lane| mask.wrapping_shr((lane * stride).wrapping_sub(1)) & 1 == 0);
                events
                    .extract_if(first.., |_| bits.next() == Some(true))
                    .for_each(drop);
            }
            Step::State {
                word: wanted,
                compact,
            } => {
                self.saved_compact = compact.unwrap_or(self.saved_compact);
                for event in &mut events[first..] {
                    if let Event::Access { size, .. } = event {
                        *size = state_size(word(wanted), self.saved_compact);
                    }
                }
            }
            _ => {}
        }
    }

    /// Adds what is left of a `rep` string until there are `limit` events. With a sieve, that is
    /// the last element and those that come to a new page.
    #[inline]
    pub fn repeat(&mut self, events: &mut Vec<Event>, limit: usize, mut sieve: Option<&mut Sieve>) {
        while self.left > 0 && events.len() < limit {
            let mut elements = 1;
            if let Some(sieve) = sieve
                .as_mut()
                .filter(|sieve| !self.element.iter().any(|own| sieve.wants(own)))
            {
                let dropped = self.elements_on_these_pages().min(self.left - 1);
                sieve.dropped += dropped;
                elements += dropped;
            }
            self.left -= elements;
            for event in &mut self.element {
                if let Event::Access { address, .. } = event {
                    *address = address.wrapping_add_signed(self.stride * elements as i64);
                }
            }
            events.extend_from_slice(&self.element);
        }
    }

    /// How many of those to come stay on the pages that the last one has reached.
    fn elements_on_these_pages(&self) -> u64 {
        let size = self.stride.unsigned_abs();
        let room = self.element.iter().filter_map(|event| match *event {
            Event::Access { address, .. } if self.stride < 0 => Some(address % PAGE_SIZE),
            Event::Access { address, .. } => {
                Some(address.wrapping_add(size).wrapping_neg() % PAGE_SIZE)
            }
            _ => None,
        });
        room.min()
            .and_then(|bytes| bytes.checked_div(size))
            .unwrap_or(0)
    }
}

/// From the start of an `xsave` image to the end of the last component that is asked for.
fn state_size(wanted: u64, compact: bool) -> u32 {
    static PLACES: LazyLock<[(u32, u32); 4]> =
        LazyLock::new(|| COMPONENTS.map(launcher::state_component));
    let chosen = COMPONENTS
        .iter()
        .zip(*PLACES)
        .filter(|(bit, _)| wanted >> **bit & 1 != 0);
    chosen.fold(STATE_BASE, |end, (_, (offset, size))| {
        if compact {
            end + size
        } else {
            end.max(offset + size)
        }
    })
}
