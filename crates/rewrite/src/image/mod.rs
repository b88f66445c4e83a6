//! Rewritten code with all that is needed to place it and to map it back.

mod format;
pub mod places;

use alloc::{vec, vec::Vec};
use core::ops::Range;

use abi::context::slot;
use abi::layout::{NEAR, PAGE_SIZE};
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable};

pub use format::{Chained, Draft, Entry, FORMAT_VERSION, Part, Relocation, change_word};
use format::{Header, MAGIC, addends};
use places::Places;
pub use places::{Place, State};

use crate::script::Script;
use crate::x86::{self, RAX};
use crate::{Error, NEAR_LIMIT};

/// A place at which rewritten code can go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entrance {
    pub at: u32,
    /// What [`slot::LENT`] is there.
    pub lent: bool,
}

/// How to get the state before an original instruction from the state at a rewritten one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    /// The original instruction, unbiased.
    pub address: u64,
    /// Registers (`rax` is 0, `r15` is 15) and the `%gs` slots that hold their values.
    pub restore: Vec<(u8, u32)>,
    /// What to add to `rsp`.
    pub rsp_adjust: i64,
    /// Whether the `%fs` and `%gs` bases must trade places.
    pub swaps_bases: bool,
}

/// How to take one pad of a fragment out of use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Retired {
    pub original: u64,
    /// The pad's absolute address.
    pub pad: u32,
    /// The absolute address of the next pad in the chain, or zero.
    pub next: u32,
    /// Written at `pad`, this forwards every lookup to `next`, or else to the miss exit.
    pub patch: Vec<u8>,
}

/// A view of a serialized image, at any alignment.
#[derive(Clone, Copy)]
pub struct Image<'a> {
    header: &'a Header,
    code: &'a [u8],
    relocations: [&'a [U32]; 4],
    entries: &'a [Entry],
    chained: &'a [Chained],
    places: Places<'a>,
    script: &'a [u8],
}

fn take<'a, T: FromBytes + Immutable>(rest: &mut &'a [u8], count: U32) -> Result<&'a [T], Error> {
    let split = <[T]>::ref_from_prefix_with_elems(rest, count.get() as usize);
    let (table, after) = split.map_err(|_| Error::BadImage)?;
    *rest = after;
    Ok(table)
}

impl<'a> Image<'a> {
    /// Checks the version and the sizes, in constant time. The code itself is taken on trust.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        let (header, mut rest) = Header::ref_from_prefix(bytes).map_err(|_| Error::BadImage)?;
        if header.magic != MAGIC || header.version != FORMAT_VERSION {
            return Err(Error::BadImage);
        }
        let rest = &mut rest;
        let [original, rewritten, relative, slots] = header.relocations;
        let image = Self {
            header,
            code: take(rest, header.code)?,
            relocations: [
                take(rest, original)?,
                take(rest, rewritten)?,
                take(rest, relative)?,
                take(rest, slots)?,
            ],
            entries: take(rest, header.entries)?,
            chained: take(rest, header.chained)?,
            places: Places {
                checkpoints: take(rest, header.checkpoints)?,
                steps: take(rest, header.steps)?,
            },
            script: rest,
        };
        if !image.script.is_empty() {
            Script::parse(image.script)?;
        }
        Ok(image)
    }

    /// A serialized [`Script`] if the code is traced, or else nothing.
    pub fn script(&self) -> &'a [u8] {
        self.script
    }

    /// The length of the code, or for traced code that of the production code.
    pub fn production_len(&self) -> u32 {
        Script::parse(self.script).map_or(self.code_len(), |script| script.production_len())
    }

    /// The hull of the original bytes: ELF addresses for a segment, absolute for a fragment.
    pub fn source(&self) -> Range<u64> {
        self.original(0)..self.original(self.header.source_len.get())
    }

    pub fn code_len(&self) -> u32 {
        self.header.code.get()
    }

    /// Writes the code to the start of `out`, to run at `at` for a source moved up by `bias`.
    /// For a segment, both are page aligned, and the source lies in [`NEAR`].
    pub fn link(&self, bias: u64, at: u32, out: &mut [u8]) -> Result<(), Error> {
        let out = out.get_mut(..self.code.len()).ok_or(Error::BadPlacement)?;
        self.link_part(bias, at, 0, out)
    }

    /// The same for the code from offset `start` that fills `out`. Parts must meet at pages.
    pub fn link_part(&self, bias: u64, at: u32, start: u32, out: &mut [u8]) -> Result<(), Error> {
        let fits = match self.header.fixed_at.get() {
            0 => {
                (bias | u64::from(at)).is_multiple_of(PAGE_SIZE)
                    && bias.wrapping_add(self.source().start) < NEAR.end
                    && bias.wrapping_add(self.source().end) <= NEAR.end
            }
            fixed_at => bias == 0 && at == fixed_at,
        };
        if !fits || u64::from(at) + u64::from(self.code_len()) > NEAR_LIMIT {
            return Err(Error::BadPlacement);
        }
        let part = start as usize..start as usize + out.len();
        out.copy_from_slice(self.code.get(part.clone()).ok_or(Error::BadPlacement)?);
        for (offsets, addend) in self.relocations.into_iter().zip(addends(bias as u32, at)) {
            let later = &offsets[offsets.partition_point(|offset| offset.get() < start)..];
            let offsets = later.iter().map(|offset| offset.get() as usize);
            for offset in offsets.take_while(|offset| part.contains(offset)) {
                let field = out
                    .get_mut(offset - part.start..)
                    .and_then(<[u8]>::first_chunk_mut);
                let field = field.ok_or(Error::BadImage)?;
                *field = u32::from_le_bytes(*field)
                    .wrapping_add(addend)
                    .to_le_bytes();
            }
        }
        Ok(())
    }

    /// For each four-byte granule with pads, ascending: an unbiased original address in it, and
    /// the offset of the first pad of its chain, or of a [bare](abi::layout::BARE) return site.
    pub fn entries(&self) -> impl Iterator<Item = (u64, u32)> + use<'a> {
        self.entries_from(0)
    }

    /// The same from an unbiased original address on.
    pub fn entries_from(&self, start: u64) -> impl Iterator<Item = (u64, u32)> + use<'a> {
        let image = *self;
        let first =
            (self.entries).partition_point(|entry| self.original(entry.source.get()) < start);
        (self.entries[first..].iter())
            .map(move |entry| (image.original(entry.source.get()), entry.pad.get()))
    }

    /// Where, as an offset, an original instruction can be entered.
    pub fn translated(&self, original: u64) -> Option<Entrance> {
        let source = u32::try_from(original.checked_sub(self.source().start)?).ok()?;
        let place = self.places.entry(source)?;
        Some(Entrance {
            at: place.code,
            lent: place.state == State::Entry { lent: true },
        })
    }

    /// Maps back a place that can fault or trap, or at which an exit resumes.
    pub fn origin(&self, offset: u32) -> Option<Origin> {
        let place = self.places.at_code(offset)?;
        let mut origin = Origin {
            address: self.original(place.source),
            restore: vec![],
            rsp_adjust: 0,
            swaps_bases: place.is_swapped,
        };
        match place.state {
            State::Lookup | State::LookupPushed => origin.restore.push((RAX, slot::LOOKUP_SPILL)),
            State::Borrowed(register) => origin.restore.push((register, slot::SCRATCH[0])),
            State::After(len) => origin.address = origin.address.wrapping_add(len.into()),
            State::Entry { .. } | State::Same | State::Pushed => {}
        }
        if matches!(place.state, State::Pushed | State::LookupPushed) {
            origin.rsp_adjust = 8;
        }
        Some(origin)
    }

    /// How to kill each pad of a fragment that is linked at `at`. Empty for a segment.
    pub fn retire(&self, at: u32) -> Vec<Retired> {
        let retire = |chained: &Chained| {
            let (pad, next) = (at.wrapping_add(chained.pad.get()), chained.next.get());
            let mut patch = Vec::new();
            if next == 0 {
                x86::exit(&mut patch, slot::ON_MISS);
            } else {
                patch.extend(x86::JUMP);
                patch.extend(next.wrapping_sub(pad).wrapping_sub(5).to_le_bytes());
            }
            Retired {
                original: self.original(chained.source.get()),
                pad,
                next,
                patch,
            }
        };
        self.chained.iter().map(retire).collect()
    }

    fn original(&self, source: u32) -> u64 {
        self.header.source_start.get().wrapping_add(source.into())
    }
}
