//! The program's original instructions, which a recording gives only by address.

use std::{cell::OnceCell, fs, ops::Range, path::PathBuf, rc::Rc};

use iced_x86::{Decoder, DecoderOptions, Instruction};
use object::{Object, ObjectSegment, ReadCache};
use rangemap::RangeMap;

pub const LONGEST_INSTRUCTION: u64 = 15;

struct Piece {
    range: Range<u64>,
    bytes: OnceCell<Vec<u8>>,
    /// With the bias. It is read once some of its code runs.
    file: Option<(PathBuf, u64)>,
}

#[derive(Clone)]
struct Shared(Rc<Piece>);

impl PartialEq for Shared {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }
}

#[derive(Default)]
pub struct Text(RangeMap<u64, Shared>);

impl Text {
    pub fn add_module(&mut self, path: PathBuf, bias: u64, range: Range<u64>) {
        self.add(Piece {
            range,
            bytes: OnceCell::new(),
            file: Some((path, bias)),
        });
    }

    pub fn add_bytes(&mut self, address: u64, bytes: Vec<u8>) {
        self.add(Piece {
            range: address..address + bytes.len() as u64,
            bytes: bytes.into(),
            file: None,
        });
    }

    /// `None` unless an instruction of this `length` is there.
    pub fn decode(&self, address: u64, length: u8) -> Option<Instruction> {
        let byte = |at: u64| {
            let piece = &self.0.get(&at)?.0;
            let bytes = piece.bytes.get_or_init(|| piece.read().unwrap_or_default());
            bytes.get((at - piece.range.start) as usize).copied()
        };
        let bytes = (address..address + u64::from(length)).map(byte);
        let bytes = bytes.collect::<Option<Vec<u8>>>()?;
        let instruction = Decoder::with_ip(64, &bytes, address, DecoderOptions::NONE).decode();
        (instruction.len() == bytes.len() && !instruction.is_invalid()).then_some(instruction)
    }

    fn add(&mut self, piece: Piece) {
        if !piece.range.is_empty() {
            self.0.insert(piece.range.clone(), Shared(piece.into()));
        }
    }
}

impl Piece {
    fn read(&self) -> Option<Vec<u8>> {
        let (path, bias) = self.file.as_ref().filter(|file| file.0.is_file())?;
        let cache = ReadCache::new(fs::File::open(path).ok()?);
        let file = object::File::parse(&cache).ok()?;
        let (start, size) = (
            self.range.start.wrapping_sub(*bias),
            self.range.end - self.range.start,
        );
        let mut found = file
            .segments()
            .filter_map(|own| own.data_range(start, size).ok()?);
        found.next().map(Vec::from)
    }
}
