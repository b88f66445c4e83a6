//! Reading and checking the headers of an executable.

use alloc::{format, vec::Vec};
use core::ops::Range;

use abi::{
    calls::Errno,
    layout::{PAGE_SIZE, PROGRAM, page_floor},
};
use object::{LittleEndian as LE, elf, pod};
use platform::{Access, Platform};

use super::{Failure, source::Source};

pub const HEADER_SIZE: usize = size_of::<elf::ProgramHeader64<LE>>();
/// Linux's own limit.
const LARGEST_HEADERS: usize = 65536;

pub struct Segment {
    pub address: u64,
    pub offset: u64,
    pub file_size: u64,
    pub memory_size: u64,
    pub access: Access,
}

pub struct Elf {
    pub source: Source,
    pub relocatable: bool,
    pub entry: u64,
    header_offset: u64,
    pub header_count: u64,
    /// Not empty, and each within the file and the address space.
    pub segments: Vec<Segment>,
    pub alignment: u64,
    pub interpreter: Option<Vec<u8>>,
    pub executable_stack: bool,
}

impl Elf {
    /// `start` is the first bytes of the file, which begin with the ELF magic.
    pub fn read(
        platform: &mut impl Platform,
        source: Source,
        start: &[u8],
    ) -> Result<Self, Failure> {
        let header = identify(start)?;
        let size = source.size(platform)?;
        let mut part = |offset: u64, length: u64| {
            let within = offset.checked_add(length).is_some_and(|end| end <= size);
            let bytes = if within {
                source.read(platform, offset, length)?
            } else {
                Vec::new()
            };
            if bytes.len() as u64 == length {
                Ok(bytes)
            } else {
                Err(truncated())
            }
        };

        let count = usize::from(header.e_phnum.get(LE));
        if usize::from(header.e_phentsize.get(LE)) != HEADER_SIZE
            || count * HEADER_SIZE > LARGEST_HEADERS
        {
            return Err(damaged("its program headers have an impossible size"));
        }
        let headers = part(header.e_phoff.get(LE), (count * HEADER_SIZE) as u64)?;
        let headers: &[elf::ProgramHeader64<LE>] =
            pod::slice_from_all_bytes(&headers).map_err(|()| truncated())?;

        let mut program = Self {
            source: source.clone(),
            relocatable: header.e_type.get(LE) == elf::ET_DYN,
            entry: header.e_entry.get(LE),
            header_offset: header.e_phoff.get(LE),
            header_count: count as u64,
            segments: Vec::new(),
            alignment: PAGE_SIZE,
            interpreter: None,
            executable_stack: false,
        };
        for header in headers {
            let (offset, file_size) = (header.p_offset.get(LE), header.p_filesz.get(LE));
            match header.p_type.get(LE) {
                elf::PT_LOAD if header.p_memsz.get(LE) > 0 => {
                    program.segments.push(segment(header, size)?);
                    if header.p_align.get(LE).is_power_of_two() {
                        program.alignment = program.alignment.max(header.p_align.get(LE));
                    }
                }
                elf::PT_INTERP => {
                    let mut path = part(offset, file_size.min(PAGE_SIZE))?;
                    if path.pop() != Some(0) {
                        return Err(damaged("its interpreter's name has no end"));
                    }
                    program.interpreter = Some(path);
                }
                elf::PT_GNU_STACK => program.executable_stack = access(header).execute,
                _ => {}
            }
        }
        if program.segments.is_empty() {
            return Err(damaged("it has nothing to load"));
        }
        Ok(program)
    }

    /// The pages that its segments cover, before any relocation.
    pub fn span(&self) -> Range<u64> {
        let start = self
            .segments
            .iter()
            .map(|segment| segment.address)
            .min()
            .unwrap_or(0);
        let end = self
            .segments
            .iter()
            .map(|segment| segment.address + segment.memory_size)
            .max()
            .unwrap_or(0);
        page_floor(start)..end.next_multiple_of(PAGE_SIZE)
    }

    /// Where its program headers are in memory, before any relocation.
    pub fn header_address(&self) -> u64 {
        let within = |segment: &Segment| {
            let offset = self.header_offset.checked_sub(segment.offset)?;
            (offset < segment.file_size).then(|| segment.address + offset)
        };
        self.segments.iter().find_map(within).unwrap_or(0)
    }
}

fn identify(start: &[u8]) -> Result<&elf::FileHeader64<LE>, Failure> {
    let foreign = |what: &str| {
        Failure::new(
            Errno::ENOEXEC,
            format!("{what}; only x86-64 programs can run"),
        )
    };
    // The machine is at the same place in both classes.
    let (header, _) = pod::from_bytes::<elf::FileHeader32<LE>>(start).map_err(|()| truncated())?;
    if header.e_ident.data != elf::ELFDATA2LSB {
        return Err(foreign("it is a big-endian program"));
    }
    match header.e_machine.get(LE) {
        elf::EM_ARM | elf::EM_AARCH64 => return Err(foreign("it is an ARM program")),
        _ if header.e_ident.class != elf::ELFCLASS64 => {
            return Err(foreign("it is a 32-bit program"));
        }
        elf::EM_X86_64 => {}
        _ => return Err(foreign("it is for another kind of CPU")),
    }
    let (header, _) = pod::from_bytes::<elf::FileHeader64<LE>>(start).map_err(|()| truncated())?;
    match header.e_type.get(LE) {
        elf::ET_EXEC | elf::ET_DYN => Ok(header),
        _ => Err(Failure::new(
            Errno::ENOEXEC,
            "it is an ELF file, but not a program".into(),
        )),
    }
}

fn segment(header: &elf::ProgramHeader64<LE>, size: u64) -> Result<Segment, Failure> {
    let segment = Segment {
        address: header.p_vaddr.get(LE),
        offset: header.p_offset.get(LE),
        file_size: header.p_filesz.get(LE),
        memory_size: header.p_memsz.get(LE),
        access: access(header),
    };
    if segment.file_size > 0 && segment.offset.saturating_add(segment.file_size) > size {
        return Err(truncated());
    }
    let in_step =
        segment.file_size == 0 || segment.address % PAGE_SIZE == segment.offset % PAGE_SIZE;
    let fits = segment.address.saturating_add(segment.memory_size) <= PROGRAM.end;
    if !in_step || !fits || segment.file_size > segment.memory_size {
        return Err(damaged("a segment has an impossible size or address"));
    }
    Ok(segment)
}

fn access(header: &elf::ProgramHeader64<LE>) -> Access {
    let flags = header.p_flags.get(LE);
    let (write, execute) = (
        flags & elf::PF_W == elf::PF_W,
        flags & elf::PF_X == elf::PF_X,
    );
    Access {
        read: flags & elf::PF_R == elf::PF_R || write || execute,
        write,
        execute,
    }
}

fn truncated() -> Failure {
    Failure::new(Errno::ENOEXEC, "the ELF file is truncated".into())
}

fn damaged(why: &str) -> Failure {
    Failure::new(Errno::ENOEXEC, format!("the ELF file is damaged: {why}"))
}
