//! Fills in what a part could not know: where it lies, and where the labels do.

use abi::access_map::{self, EXTENT};

use super::{Assembler, Destination, Field, UNBOUND};
use crate::image::{Part, change_word};
use crate::{Error, x86};

impl Assembler {
    /// Enters its labels among those of the image, in which it starts at `start`.
    pub fn publish_labels(&self, start: u32, labels: &mut [u32]) {
        for (label, own) in labels[self.first_label as usize..]
            .iter_mut()
            .zip(&self.labels)
        {
            *label = own.saturating_add(start);
        }
        for &(label, offset) in &self.labels_apart {
            labels[label as usize] = start + offset;
        }
    }

    /// Makes it the part from `start` on of an image with these `labels`.
    pub fn finish(mut self, start: u32, labels: &[u32]) -> Result<Part, Error> {
        if self.has_overrun {
            return Err(Error::Overrun);
        }
        self.part.move_to(start);
        for &(at, field, to) in &self.fixups {
            let label = |label: u32| Some(labels[label as usize]).filter(|&to| to != UNBOUND);
            let to = match to {
                Destination::Label(own) => label(own),
                Destination::Prologue(own) => label(own).map(|to| to - x86::DROP_WORD.len() as u32),
                Destination::Offset(offset) => Some(start + offset),
                Destination::Absolute(_) => None,
            };
            let to = to.ok_or(Error::Overrun)?;
            let (distance, code) = (
                to.wrapping_sub(start + at),
                &mut self.part.code[at as usize..],
            );
            match field {
                Field::Short => {
                    let distance = i8::try_from(distance.wrapping_sub(1) as i32);
                    code[0] = distance.map_err(|_| Error::Overrun)? as u8;
                }
                Field::Near => change_word(code, |_| distance.wrapping_sub(4)),
                Field::Address => change_word(code, |_| to),
                Field::MapEntry => change_word(code, |from| map_entry(from.wrapping_add(to))),
            }
        }
        Ok(self.part)
    }
}

/// The slot of the access map for an address.
pub fn map_entry(address: u32) -> u32 {
    EXTENT.start + 8 * access_map::index(address.into()) as u32
}
