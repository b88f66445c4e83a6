//! What an ELF file says about its code.
//!
//! Only the program headers must be sound. All else is a hint, and ignored where it is damaged.

mod unwind;

use alloc::{vec, vec::Vec};
use core::ops::Range;

use abi::layout::page_floor;
use object::read::elf::{
    Dyn, FileHeader, ProgramHeader, RelrIterator, SectionHeader, SectionTable, Sym,
};
use object::{LittleEndian as LE, Pod, elf};

use crate::decode::Text;
use crate::{Error, MAX_SEGMENT_SIZE, NEAR_LIMIT};

type Header = elf::FileHeader64<LE>;
type Segment = elf::ProgramHeader64<LE>;

const MAX_PROGRAM_HEADERS: usize = 256;

/// Addresses that may be code, in no order.
#[derive(Default)]
pub struct Hints {
    /// Surely the start of an instruction.
    pub starts: Vec<u64>,
    /// The starts that other modules can name.
    pub exported: Vec<u64>,
    /// What relocated words point at.
    pub pointers: Vec<u64>,
}

pub struct Module<'a> {
    file: &'a [u8],
    header: &'a Header,
    segments: &'a [Segment],
    sections: SectionTable<'a, Header>,
}

impl<'a> Module<'a> {
    pub fn parse(file: &'a [u8]) -> Result<Self, Error> {
        let header = Header::parse(file).map_err(|_| Error::BadElf("no 64-bit ELF header"))?;
        if !header.is_little_endian() || header.e_machine(LE) != elf::EM_X86_64 {
            return Err(Error::BadElf("not for x86-64"));
        }
        let segments = header.program_headers(LE, file);
        let segments = segments.map_err(|_| Error::BadElf("unreadable program headers"))?;
        if segments.len() > MAX_PROGRAM_HEADERS {
            return Err(Error::BadElf("more than 256 program headers"));
        }
        let sections = header.sections(LE, file).unwrap_or_default();
        Ok(Self {
            file,
            header,
            segments,
            sections,
        })
    }

    pub fn executable_segment(&self, file_offset: u64) -> Result<Text<'a>, Error> {
        let segment = self
            .segments_of(elf::PT_LOAD)
            .filter(|segment| segment.p_flags(LE).0 & elf::PF_X.0 != 0)
            .find(|segment| page_floor(segment.p_offset(LE)) == file_offset)
            .ok_or(Error::NoSegment(file_offset))?;
        let bytes = segment.data(LE, self.file);
        let bytes = bytes.map_err(|_| Error::BadElf("the executable segment is truncated"))?;
        let (base, size) = (segment.p_vaddr(LE), bytes.len() as u64);
        if size > MAX_SEGMENT_SIZE || base > NEAR_LIMIT - size {
            return Err(Error::SegmentTooLarge);
        }
        Ok(Text { base, bytes })
    }

    /// Whether the file loads at fixed addresses, so that its pointers have no relocations.
    pub fn is_fixed(&self) -> bool {
        self.header.e_type(LE) == elf::ET_EXEC
    }

    /// The parts of `text` that hold code, ascending and disjoint.
    pub fn code_ranges(&self, text: Text) -> Vec<Range<usize>> {
        let mut ranges: Vec<_> = (self.sections.iter())
            .filter(|section| section.sh_flags(LE).0 & elf::SHF_EXECINSTR.0 != 0)
            .filter_map(|section| {
                let start = text.offset(section.sh_addr(LE))?;
                let end = start.saturating_add(section.sh_size(LE) as usize);
                Some(start..end.min(text.bytes.len()))
            })
            .collect();
        ranges.sort_unstable_by_key(|range| (range.start, range.end));
        ranges.dedup_by(|later, earlier| {
            let overlaps = later.start < earlier.end;
            if overlaps {
                earlier.end = earlier.end.max(later.end);
            }
            overlaps
        });
        if ranges.is_empty() {
            ranges.push(0..text.bytes.len());
        }
        ranges
    }

    /// The file's bytes from `address` to the end of their segment.
    pub fn bytes_from(&self, address: u64) -> &'a [u8] {
        let bytes = self.segments_of(elf::PT_LOAD).find_map(|segment| {
            let offset = address.checked_sub(segment.p_vaddr(LE))?;
            let rest = segment.data(LE, self.file).ok()?.get(offset as usize..)?;
            (!rest.is_empty()).then_some(rest)
        });
        bytes.unwrap_or_default()
    }

    /// Every aligned word that is loaded from the file.
    pub fn words(&self) -> impl Iterator<Item = u64> {
        let words = self.segments_of(elf::PT_LOAD).flat_map(|segment| {
            let bytes = segment.data(LE, self.file).unwrap_or_default();
            let skip = segment.p_vaddr(LE).wrapping_neg() % 8;
            bytes.get(skip as usize..).unwrap_or_default().as_chunks().0
        });
        words
            .take(self.file.len() / 4)
            .map(|word| u64::from_le_bytes(*word))
    }

    pub fn hints(&self) -> Hints {
        let mut exported = vec![self.header.e_entry(LE)];
        exported.extend(
            [elf::DT_INIT, elf::DT_FINI]
                .into_iter()
                .filter_map(|tag| self.dynamic(tag)),
        );
        exported.extend(self.functions(elf::SHT_DYNSYM));
        exported.retain(|&address| address != 0);
        let mut starts = exported.clone();
        starts.extend(self.functions(elf::SHT_SYMTAB));
        unwind::starts(self, &mut starts);
        Hints {
            starts,
            exported,
            pointers: self.relocated_pointers(),
        }
    }

    fn segments_of(&self, kind: elf::ProgramType) -> impl Iterator<Item = &'a Segment> + use<'a> {
        self.segments
            .iter()
            .filter(move |segment| segment.p_type(LE) == kind)
    }

    fn functions(&self, table: elf::SectionType) -> impl Iterator<Item = u64> {
        let symbols = self
            .sections
            .symbols(LE, self.file, table)
            .unwrap_or_default();
        (symbols.symbols().iter())
            .filter(|symbol| matches!(symbol.st_type(), elf::STT_FUNC | elf::STT_GNU_IFUNC))
            .map(|symbol| symbol.st_value(LE))
            .filter(|&address| address != 0)
    }

    fn dynamic(&self, tag: elf::DynamicTag) -> Option<u64> {
        let segment = self.segments_of(elf::PT_DYNAMIC).next()?;
        let entries = segment.dynamic(LE, self.file).ok()??;
        Some(
            entries
                .iter()
                .find(|entry| entry.d_tag(LE) == tag)?
                .d_val(LE),
        )
    }

    fn dynamic_table<T: Pod>(&self, address: elf::DynamicTag, size: elf::DynamicTag) -> &'a [T] {
        let table = self
            .dynamic(address)
            .zip(self.dynamic(size))
            .and_then(|(address, size)| {
                let count = size as usize / size_of::<T>();
                object::pod::slice_from_bytes(self.bytes_from(address), count).ok()
            });
        table.map_or(&[], |(entries, _)| entries)
    }

    fn relocated_pointers(&self) -> Vec<u64> {
        let word = |address| Some(u64::from_le_bytes(*self.bytes_from(address).first_chunk()?));
        let explicit = [
            (elf::DT_RELA, elf::DT_RELASZ),
            (elf::DT_JMPREL, elf::DT_PLTRELSZ),
        ]
        .into_iter()
        .flat_map(|(address, size)| self.dynamic_table::<elf::Rela64<LE>>(address, size))
        .filter_map(|relocation| match relocation.r_type(LE, false) {
            elf::R_X86_64_RELATIVE | elf::R_X86_64_IRELATIVE => {
                Some(relocation.r_addend.get(LE) as u64)
            }
            // Until it is bound, the slot points at its lazy stub.
            elf::R_X86_64_JUMP_SLOT => word(relocation.r_offset.get(LE)),
            _ => None,
        });
        let packed = self.dynamic_table(elf::DT_RELR, elf::DT_RELRSZ);
        let packed = RelrIterator::<Header>::new(LE, packed).take(self.file.len() / 8);
        explicit.chain(packed.filter_map(word)).collect()
    }
}
