//! Lays a module's sections out as Linux does, and relocates them.

use alloc::{boxed::Box, vec::Vec};
use core::ffi::CStr;

use abi::layout::PAGE_SIZE;
use object::{
    LittleEndian as LE, SectionIndex, SymbolIndex,
    elf::{self, FileHeader64, SectionHeader64},
    read::elf::{FileHeader, Rela, SectionHeader, SectionTable, Sym, SymbolTable},
};

use super::Text;
use crate::{Description, Placement, Refusal, Result, Span, exports::Exports, memory::Table};

type Header = FileHeader64<LE>;

/// As in [`Placement::parts`].
#[derive(Clone, Copy)]
enum Part {
    Text,
    Data,
    Constants,
    LateConstants,
    InitText,
    InitData,
    InitConstants,
}

impl From<object::Error> for Refusal {
    fn from(_: object::Error) -> Self {
        Self::Form
    }
}

pub struct Module<'a> {
    file: &'a [u8],
    sections: SectionTable<'a, Header>,
    symbols: SymbolTable<'a, Header>,
    /// Of each section that is loaded.
    addresses: Vec<Option<u64>>,
    parts: [Span; 7],
}

impl<'a> Module<'a> {
    /// Linux chooses only the page at which each part starts.
    pub fn lay_out(file: &'a [u8], placement: &Placement, kernel: &Description) -> Result<Self> {
        let sections = Header::parse(file)?.sections(LE, file)?;
        let mut parts = placement.parts.map(|start| Span::new(start, 0));
        let mut addresses = Vec::with_capacity(sections.len());
        for section in sections.iter() {
            let (name, size) = (sections.section_name(LE, section)?, section.sh_size(LE));
            addresses.push(match name {
                _ if !section.sh_flags(LE).contains(elf::SHF_ALLOC) => None,
                b".modinfo" | b"__versions" => None,
                b".data..percpu" if size == 0 => Some(0),
                b".data..percpu" => {
                    let is_inside = (kernel.per_cpu_area).holds(Span::new(placement.per_cpu, size));
                    Some((is_inside.then_some(placement.per_cpu)).ok_or(Refusal::Address)?)
                }
                _ => {
                    let part = &mut parts[part_of(name, section) as usize];
                    let alignment = section.sh_addralign(LE).max(1);
                    let offset = part.length().checked_next_multiple_of(alignment);
                    let address = part.start.saturating_add(offset.ok_or(Refusal::Form)?);
                    part.end = address.saturating_add(size);
                    Some(address)
                }
            });
        }
        let is_fit = |part: &Span| {
            part.start.is_multiple_of(PAGE_SIZE) && kernel.module_area.holds(*part) || part.end == 0
        };
        (parts.iter().all(is_fit).then_some(())).ok_or(Refusal::Address)?;
        Ok(Self {
            file,
            symbols: sections.symbols(LE, file, elf::SHT_SYMTAB)?,
            sections,
            addresses,
            parts,
        })
    }

    pub fn text(&self, exports: &Exports) -> Result<Text> {
        let parts = [Part::Text, Part::InitText].map(|part| self.parts[part as usize]);
        if parts[0].length() + parts[1].length() > self.file.len() as u64 {
            return Err(Refusal::Form);
        }
        let mut text = Text::new(parts);
        for (index, section) in self.sections.enumerate() {
            if let Some(address) = self.addresses[index.0]
                && section.sh_flags(LE).contains(elf::SHF_EXECINSTR)
            {
                let bytes = section.data(LE, self.file)?;
                text.put(address, bytes)?;
                self.relocate(index, address, text.at(address, bytes.len())?, exports)?;
            }
        }
        Ok(text)
    }

    fn section(&self, name: &str) -> Option<(usize, u64, &'a [u8])> {
        let (index, section) = self.sections.section_by_name(LE, name.as_bytes())?;
        let bytes = section.data(LE, self.file).ok()?;
        Some((index.0, self.addresses[index.0]?, bytes))
    }

    /// Empty if there is no such section, as is a table.
    pub fn span(&self, name: &str) -> Span {
        let (_, address, bytes) = self.section(name).unwrap_or_default();
        Span::new(address, bytes.len() as u64)
    }

    pub fn table(&self, name: &str, exports: &Exports) -> Result<Table> {
        let Some((index, address, bytes)) = self.section(name) else {
            return Ok(Table::default());
        };
        let mut bytes = bytes.to_vec();
        self.relocate(SectionIndex(index), address, &mut bytes, exports)?;
        Ok(Table { address, bytes })
    }

    pub fn export(&self, exports: &mut Exports) -> Result<()> {
        let (_, start, names) = self.section("__ksymtab_strings").unwrap_or_default();
        let name_at = |address: u64| {
            let name =
                CStr::from_bytes_until_nul(names.get(address.wrapping_sub(start) as usize..)?);
            Some(Box::from(name.ok()?.to_bytes()))
        };
        ["__ksymtab", "__ksymtab_gpl"].iter().try_for_each(|name| {
            let table = self.table(name, exports)?;
            exports.add(&table, |address| name_at(address).ok_or(Refusal::Form))
        })
    }

    fn relocate(
        &self,
        index: SectionIndex,
        address: u64,
        bytes: &mut [u8],
        exports: &Exports,
    ) -> Result<()> {
        let lists = (self.sections.iter()).filter(|list| list.info_link(LE) == index);
        for list in lists {
            for entry in list.rela(LE, self.file)?.map_or(&[][..], |found| found.0) {
                let offset = entry.r_offset(LE);
                let symbol = self.value(SymbolIndex(entry.r_sym(LE, false) as usize), exports)?;
                let absolute = symbol.wrapping_add_signed(entry.r_addend(LE));
                let relative = absolute.wrapping_sub(address.wrapping_add(offset));
                let (value, size) = match entry.r_type(LE, false) {
                    elf::R_X86_64_NONE => continue,
                    elf::R_X86_64_64 => (absolute, 8),
                    elf::R_X86_64_32 | elf::R_X86_64_32S => (absolute, 4),
                    elf::R_X86_64_PC64 => (relative, 8),
                    elf::R_X86_64_PC32 | elf::R_X86_64_PLT32 => (relative, 4),
                    _ => return Err(Refusal::Form),
                };
                let place =
                    (bytes.get_mut(offset as usize..)).and_then(|rest| rest.get_mut(..size));
                (place.ok_or(Refusal::Form)?).copy_from_slice(&value.to_le_bytes()[..size]);
            }
        }
        Ok(())
    }

    fn value(&self, index: SymbolIndex, exports: &Exports) -> Result<u64> {
        let symbol = (self.symbols.symbols().get(index.0)).ok_or(Refusal::Form)?;
        let base = match self.symbols.symbol_section(LE, symbol, index)? {
            Some(section) => self.addresses.get(section.0).copied().flatten(),
            None if index.0 == 0 || symbol.is_absolute(LE) => Some(0),
            None if symbol.is_undefined(LE) => {
                let found = exports.find(self.symbols.symbol_name(LE, symbol)?);
                found.ok().or(symbol.is_weak().then_some(0))
            }
            None => None,
        };
        Ok(base.ok_or(Refusal::Form)?.wrapping_add(symbol.st_value(LE)))
    }
}

fn part_of(name: &[u8], section: &SectionHeader64<LE>) -> Part {
    let has = |flag| section.sh_flags(LE).contains(flag);
    let [lasting, init] = match name {
        _ if has(elf::SHF_EXECINSTR) => [Part::Text, Part::InitText],
        _ if !has(elf::SHF_WRITE) => [Part::Constants, Part::InitConstants],
        b".data..ro_after_init" | b"__jump_table" => [Part::LateConstants; 2],
        _ => [Part::Data, Part::InitData],
    };
    if name.starts_with(b".init") {
        init
    } else {
        lasting
    }
}
