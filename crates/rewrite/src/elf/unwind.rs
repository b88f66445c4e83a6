//! The functions and exception handlers that unwind tables name.

use alloc::vec::Vec;

use gimli::{
    BaseAddresses, CieOrFde, DwEhPe, EhFrame, EhFrameHdr, EndianSlice, LittleEndian, Pointer,
    Reader, UnwindSection,
};
use object::read::elf::{ProgramHeader, SectionHeader};
use object::{LittleEndian as LE, elf};

use super::Module;

pub fn starts(module: &Module, found: &mut Vec<u64>) {
    let Some((address, bytes)) = frames(module) else {
        return;
    };
    let bases = BaseAddresses::default().set_eh_frame(address);
    let mut frames = EhFrame::new(bytes, LittleEndian);
    frames.set_address_size(8);
    // Functions could all share one huge handler table, so the total read is bounded.
    let mut budget = module.file.len();
    let mut entries = frames.entries(&bases);
    while let Ok(Some(entry)) = entries.next() {
        let CieOrFde::Fde(partial) = entry else {
            continue;
        };
        let Ok(function) = partial.parse(EhFrame::cie_from_offset) else {
            continue;
        };
        // A signal frame's entry starts one byte before its code.
        let start = function.initial_address();
        found.push(start.wrapping_add(function.is_signal_trampoline().into()));
        if let Some(Pointer::Direct(table)) = function.lsda() {
            handlers(module.bytes_from(table), start, &mut budget, found);
        }
    }
}

fn frames<'a>(module: &Module<'a>) -> Option<(u64, &'a [u8])> {
    if let Some((_, section)) = module.sections.section_by_name(LE, b".eh_frame") {
        return Some((section.sh_addr(LE), section.data(LE, module.file).ok()?));
    }
    let segment = module.segments_of(elf::PT_GNU_EH_FRAME).next()?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(segment.p_vaddr(LE));
    let header = EhFrameHdr::new(segment.data(LE, module.file).ok()?, LittleEndian);
    let address = header.parse(&bases, 8).ok()?.eh_frame_ptr().direct().ok()?;
    Some((address, module.bytes_from(address)))
}

/// Reads the call sites of a language-specific data area, in the forms GCC and LLVM write.
fn handlers(area: &[u8], function: u64, budget: &mut usize, found: &mut Vec<u64>) -> Option<()> {
    let mut area = EndianSlice::new(area, LittleEndian);
    if DwEhPe(area.read_u8().ok()?) != gimli::DW_EH_PE_omit {
        return None;
    }
    if DwEhPe(area.read_u8().ok()?) != gimli::DW_EH_PE_omit {
        area.read_uleb128().ok()?;
    }
    let encoding = DwEhPe(area.read_u8().ok()?);
    let len = area.read_uleb128().ok()? as usize;
    let mut sites = area.split(len).ok()?;
    *budget = budget.checked_sub(len)?;
    while !sites.is_empty() {
        let mut field = || match encoding {
            gimli::DW_EH_PE_uleb128 => sites.read_uleb128().ok(),
            gimli::DW_EH_PE_udata4 | gimli::DW_EH_PE_sdata4 => sites.read_u32().ok().map(u64::from),
            _ => None,
        };
        let (_start, _len, handler) = (field()?, field()?, field()?);
        let _action = sites.read_uleb128().ok()?;
        if handler != 0 {
            found.push(function.wrapping_add(handler));
        }
    }
    Some(())
}
