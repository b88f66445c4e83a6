//! What each block of a traced image stands for.
//!
//! Traced code writes only a block's address and the words that vary. The block's steps turn
//! those into all that the production image would have done. Steps are stored as LEB128 numbers.

use alloc::vec::Vec;

use gimli::{EndianSlice, LittleEndian, leb128};
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::Error;

const MAGIC: [u8; 4] = *b"PBSC";
const VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// `source` counts from the script's first original byte, `rewritten` from the production code's.
    Instruction {
        source: u32,
        length: u8,
        rewritten: u32,
        flow: Flow,
    },
    Tick(u32),
    Touch(Role, Operand),
    /// Ends a block. The last instruction repeats its accesses, each time one element on, until
    /// the first has reached this word. After a trap that is in `rdi`, or else `rsi`.
    Repeat {
        word: u8,
        by_rdi: bool,
    },
    /// Ends a block. The last instruction made only the accesses that have their bit in this
    /// word: the last of each `stride` bits.
    Mask {
        word: u8,
        stride: u8,
    },
    /// Ends a block. The last instruction moved the `xsave` components in this word. One that
    /// restores does not know their form.
    State {
        word: u8,
        compact: Option<bool>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    Branch,
    Call,
    Return,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The program's own, with the size.
    Read(u32),
    Write(u32),
    /// Code that stands for no instruction runs here.
    Fetch,
    /// A stack word that only rewritten code writes.
    Spill,
    /// The lookup table is read for this address.
    Lookup,
    /// The access map gets this address.
    Note,
    /// The access map gets the lookup table's entry for this address.
    NoteLookup,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    /// One of the block's words, and what to add.
    Word(u8, i64),
    /// Without the bias.
    Original(u64),
    /// An offset in the production code.
    Rewritten(u32),
    /// The production code of the instruction whose traced code is at this address.
    Entered(u32),
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Header {
    magic: [u8; 4],
    version: U32,
    source_start: zerocopy::little_endian::U64,
    production_len: U32,
    blocks: U32,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Row {
    code: U32,
    first_byte: U32,
    words: u8,
}

/// Numbers are stored as their difference from these, which start anew in each block.
#[derive(Clone, Copy, Default)]
struct Last {
    code: u32,
    source: u32,
    rewritten: u32,
}

#[derive(Default)]
pub(crate) struct Writer {
    rows: Vec<Row>,
    bytes: Vec<u8>,
    last: Last,
}

#[derive(Clone, Copy)]
pub(crate) struct Bookmark {
    rows: usize,
    bytes: usize,
    last: Last,
}

impl Writer {
    pub fn bookmark(&self) -> Bookmark {
        Bookmark {
            rows: self.rows.len(),
            bytes: self.bytes.len(),
            last: self.last,
        }
    }

    pub fn go_back(&mut self, to: Bookmark) {
        self.rows.truncate(to.rows);
        self.bytes.truncate(to.bytes);
        self.last = to.last;
    }

    pub fn open(&mut self, code: u32) {
        let first_byte = (self.bytes.len() as u32).into();
        self.rows.push(Row {
            code: code.into(),
            first_byte,
            words: 0,
        });
        self.last = Last {
            code,
            ..Last::default()
        };
    }

    pub fn close(&mut self, words: u8) {
        self.rows
            .last_mut()
            .into_iter()
            .for_each(|row| row.words = words);
    }

    /// Adds a step that has happened once traced code has passed offset `code`.
    pub fn push(&mut self, code: u32, step: Step) {
        let since =
            |last: &mut u32, now: u32| u64::from(now.wrapping_sub(core::mem::replace(last, now)));
        let distance = since(&mut self.last.code, code);
        self.put(&[distance]);
        match step {
            Step::Instruction {
                source,
                length,
                rewritten,
                flow,
            } => {
                let source = since(&mut self.last.source, source);
                let rewritten = since(&mut self.last.rewritten, rewritten);
                self.put(&[
                    64 | (flow as u64) << 4 | u64::from(length),
                    source,
                    rewritten,
                ]);
            }
            Step::Tick(charge) => self.put(&[0, charge.into()]),
            Step::Repeat { word, by_rdi } => self.put(&[1, word.into(), by_rdi.into()]),
            Step::Mask { word, stride } => self.put(&[2, word.into(), stride.into()]),
            Step::State { word, compact } => {
                self.put(&[3, word.into(), compact.map_or(2, u64::from)])
            }
            Step::Touch(role, operand) => {
                match role {
                    Role::Read(size) => self.put(&[4, size.into()]),
                    Role::Write(size) => self.put(&[5, size.into()]),
                    Role::Fetch => self.put(&[6]),
                    Role::Spill => self.put(&[7]),
                    Role::Lookup => self.put(&[8]),
                    Role::Note => self.put(&[9]),
                    Role::NoteLookup => self.put(&[10]),
                }
                match operand {
                    Operand::Original(address) => self.put(&[0, address]),
                    Operand::Rewritten(offset) => self.put(&[1, offset.into()]),
                    Operand::Entered(address) => self.put(&[2, address.into()]),
                    Operand::Word(word, plus) => {
                        self.put(&[3 + u64::from(word), (plus << 1 ^ plus >> 63) as u64])
                    }
                }
            }
        }
    }

    fn put(&mut self, numbers: &[u64]) {
        for &number in numbers {
            self.bytes
                .extend(leb128::write::Leb128::unsigned(number).bytes());
        }
    }
}

/// Each part comes with the offset at which its code starts.
pub(crate) fn serialize(
    parts: impl Iterator<Item = (Writer, u32)>,
    source_start: u64,
    production_len: u32,
) -> Vec<u8> {
    let (mut rows, mut steps, mut length) = (Vec::new(), Vec::new(), 0);
    for (part, start) in parts {
        rows.extend(part.rows.iter().map(|row| Row {
            code: row.code + start,
            first_byte: row.first_byte + length,
            words: row.words,
        }));
        length += part.bytes.len() as u32;
        steps.push(part.bytes);
    }
    let header = Header {
        magic: MAGIC,
        version: VERSION.into(),
        source_start: source_start.into(),
        production_len: production_len.into(),
        blocks: (rows.len() as u32).into(),
    };
    let steps = steps.iter().map(Vec::as_slice);
    Vec::from_iter(
        [header.as_bytes(), rows.as_bytes()]
            .into_iter()
            .chain(steps),
    )
    .concat()
}

/// A view of a serialized script.
#[derive(Clone, Copy)]
pub struct Script<'a> {
    header: &'a Header,
    rows: &'a [Row],
    bytes: &'a [u8],
}

/// Offsets are in the traced code.
pub struct Block {
    pub start: u32,
    /// How many words follow its head in the trace.
    pub words: u8,
    /// Each has happened once the code has passed its offset.
    pub steps: Vec<(u32, Step)>,
}

impl<'a> Script<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        let (header, rest) = Header::ref_from_prefix(bytes).map_err(|_| Error::BadImage)?;
        if header.magic != MAGIC || header.version != VERSION {
            return Err(Error::BadImage);
        }
        let split = <[Row]>::ref_from_prefix_with_elems(rest, header.blocks.get() as usize);
        let (rows, bytes) = split.map_err(|_| Error::BadImage)?;
        Ok(Self {
            header,
            rows,
            bytes,
        })
    }

    /// The first original address, without the bias.
    pub fn source_start(&self) -> u64 {
        self.header.source_start.get()
    }

    pub fn production_len(&self) -> u32 {
        self.header.production_len.get()
    }

    /// How many blocks start before this offset.
    pub fn blocks_before(&self, code: u32) -> usize {
        self.rows.partition_point(|row| row.code.get() < code)
    }

    /// `None` past the last, or if it is damaged.
    pub fn block(&self, index: usize) -> Option<Block> {
        let row = self.rows.get(index)?;
        let next = self.rows.get(index + 1);
        let end = next.map_or(self.bytes.len(), |next| next.first_byte.get() as usize);
        let bytes = self.bytes.get(row.first_byte.get() as usize..end)?;
        let mut input = EndianSlice::new(bytes, LittleEndian);
        let mut last = Last {
            code: row.code.get(),
            ..Last::default()
        };
        let mut steps = Vec::new();
        while !input.is_empty() {
            let mut number = || leb128::read::unsigned(&mut input).ok();
            last.code = last.code.wrapping_add(number()? as u32);
            steps.push((last.code, read_step(&mut number, &mut last)?));
        }
        Some(Block {
            start: row.code.get(),
            words: row.words,
            steps,
        })
    }
}

fn read_step(number: &mut impl FnMut() -> Option<u64>, last: &mut Last) -> Option<Step> {
    let role = match number()? {
        code @ 64..128 => {
            last.source = last.source.wrapping_add(number()? as u32);
            last.rewritten = last.rewritten.wrapping_add(number()? as u32);
            return Some(Step::Instruction {
                source: last.source,
                length: code as u8 & 15,
                rewritten: last.rewritten,
                flow: [Flow::Next, Flow::Branch, Flow::Call, Flow::Return][code as usize >> 4 & 3],
            });
        }
        0 => return Some(Step::Tick(number()? as u32)),
        code @ 1..=3 => {
            let (word, more) = (number()? as u8, number()? as u8);
            return Some(match code {
                1 => Step::Repeat {
                    word,
                    by_rdi: more != 0,
                },
                2 => Step::Mask { word, stride: more },
                _ => Step::State {
                    word,
                    compact: (more < 2).then_some(more != 0),
                },
            });
        }
        4 => Role::Read(number()? as u32),
        5 => Role::Write(number()? as u32),
        6 => Role::Fetch,
        7 => Role::Spill,
        8 => Role::Lookup,
        9 => Role::Note,
        10 => Role::NoteLookup,
        _ => return None,
    };
    let operand = match (number()?, number()?) {
        (0, address) => Operand::Original(address),
        (1, offset) => Operand::Rewritten(offset as u32),
        (2, address) => Operand::Entered(address as u32),
        (word, plus) => Operand::Word((word - 3) as u8, (plus >> 1) as i64 ^ -(plus as i64 & 1)),
    };
    Some(Step::Touch(role, operand))
}
