//! Finding an exported function in the program's own memory, which the host cannot have changed.

use alloc::{vec, vec::Vec};

use abi::calls::Errno;
use linux_raw_sys::auxvec::{AT_PHDR, AT_PHNUM};
use object::{
    LittleEndian as LE, elf, pod,
    read::elf::{GnuHashTable, HashTable},
};
use platform::{Access, Platform};

use super::Agent;
use crate::error::Result;

type Header = elf::FileHeader64<LE>;

const MOST_MODULES: usize = 4096;
const MOST_DYNAMIC_BYTES: u64 = 16 << 10;
const MOST_HASH_BYTES: u64 = 1 << 20;
const MOST_TABLE_BYTES: u64 = 64 << 20;
/// In a symbol's version: only old programs bind to it.
const HIDDEN: u16 = 0x8000;

impl<P: Platform> Agent<'_, P> {
    /// Searches the program and then its libraries, in the dynamic loader's order.
    pub(super) fn find_function(&mut self, name: &str) -> Result<Option<u64>> {
        let (at, size) = (
            self.layout.auxiliary(AT_PHDR),
            size_of::<elf::ProgramHeader64<LE>>() as u64,
        );
        let bytes = self.table(at, self.layout.auxiliary(AT_PHNUM) * size)?;
        let address_of = |kind| {
            let mut headers = items::<elf::ProgramHeader64<LE>>(&bytes).iter();
            headers
                .find(|header| header.p_type.get(LE) == kind)
                .map(|header| header.p_vaddr.get(LE))
        };
        let (Some(own), Some(dynamic)) = (address_of(elf::PT_PHDR), address_of(elf::PT_DYNAMIC))
        else {
            return Ok(None);
        };
        let bytes = self.table(
            at.wrapping_sub(own).wrapping_add(dynamic),
            MOST_DYNAMIC_BYTES,
        )?;
        // The loader's `r_debug` leads to its list of `link_map`s.
        let [_, mut module] = self
            .spawner
            .space
            .get::<[u64; 2]>(tagged(&bytes, elf::DT_DEBUG).unwrap_or(0))?;
        for _ in 0..MOST_MODULES {
            let Some([bias, _, dynamic, next]) =
                self.spawner.space.get_unless_null::<[u64; 4]>(module)?
            else {
                break;
            };
            if let Some(value) = self.find_in_module(name, bias, dynamic)? {
                return Ok(Some(value.wrapping_add(bias)));
            }
            module = next;
        }
        Ok(None)
    }

    fn find_in_module(&mut self, name: &str, bias: u64, dynamic: u64) -> Result<Option<u64>> {
        let dynamic = self.table(dynamic, MOST_DYNAMIC_BYTES)?;
        // glibc has added the bias to these, and musl has not.
        let address = |tag| {
            tagged(&dynamic, tag).map(|at| if at < bias { at.wrapping_add(bias) } else { at })
        };
        let count = if let Some(at) = address(elf::DT_GNU_HASH) {
            let bytes = self.table(at, MOST_HASH_BYTES)?;
            (GnuHashTable::<Header>::parse(LE, &bytes).ok())
                .and_then(|table| table.symbol_table_length(LE))
        } else if let Some(at) = address(elf::DT_HASH) {
            let bytes = self.table(at, MOST_HASH_BYTES)?;
            (HashTable::<Header>::parse(LE, &bytes).ok()).map(|table| table.symbol_table_length())
        } else {
            None
        };
        let (Some(count), Some(symbols), Some(names)) =
            (count, address(elf::DT_SYMTAB), address(elf::DT_STRTAB))
        else {
            return Ok(None);
        };
        let symbols = self.table(
            symbols,
            u64::from(count) * size_of::<elf::Sym64<LE>>() as u64,
        )?;
        let names = self.table(
            names,
            tagged(&dynamic, elf::DT_STRSZ).ok_or(Errno::ENOEXEC)?,
        )?;
        for (index, symbol) in (0..).zip(items::<elf::Sym64<LE>>(&symbols)) {
            let own = names
                .get(symbol.st_name.get(LE) as usize..)
                .unwrap_or_default();
            if own
                .strip_prefix(name.as_bytes())
                .is_some_and(|rest| rest.starts_with(b"\0"))
                && symbol.st_type() == elf::STT_FUNC
                && symbol.st_shndx.get(LE) != elf::SHN_UNDEF
            {
                let version = address(elf::DT_VERSYM).map_or(0, |at| at.wrapping_add(2 * index));
                if self
                    .spawner
                    .space
                    .get_unless_null::<u16>(version)?
                    .unwrap_or(0)
                    & HIDDEN
                    == 0
                {
                    return Ok(Some(symbol.st_value.get(LE)));
                }
            }
        }
        Ok(None)
    }

    /// Up to `length` bytes, as far as they can be read.
    fn table(&mut self, address: u64, length: u64) -> Result<Vec<u8>> {
        let length = self
            .spawner
            .space
            .extent(address, length.min(MOST_TABLE_BYTES), Access::READ);
        let mut bytes = vec![0; length as usize];
        self.spawner.space.read(address, &mut bytes)?;
        Ok(bytes)
    }
}

fn items<T: pod::Pod>(bytes: &[u8]) -> &[T] {
    pod::slice_from_bytes(bytes, bytes.len() / size_of::<T>()).map_or(&[], |(items, _)| items)
}

fn tagged(dynamic: &[u8], wanted: elf::DynamicTag) -> Option<u64> {
    let entries = items::<elf::Dyn64<LE>>(dynamic).iter();
    let mut entries = entries.take_while(|entry| entry.d_tag.get(LE) != elf::DT_NULL);
    entries
        .find(|entry| entry.d_tag.get(LE) == wanted)
        .map(|entry| entry.d_val.get(LE))
}
