//! Small ELF files for tests.

use object::LittleEndian as LE;
use object::elf::{FileHeader64, PF_X, PT_LOAD};
use object::read::elf::{FileHeader, ProgramHeader};

pub const TEXT_OFFSET: u64 = 0x1000;

/// A position-independent file with one segment, whose address is its offset.
pub fn wrap(text: &[u8], entry: u64) -> Vec<u8> {
    let size = text.len() as u64;
    let mut file = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x03\0\x3e\0\x01\0\0\0".to_vec();
    file.extend([TEXT_OFFSET + entry, 64, 0].map(u64::to_le_bytes).concat());
    file.extend([0, 0, 64, 56, 1, 64, 0, 0].map(u16::to_le_bytes).concat());
    file.extend([1, 5].map(u32::to_le_bytes).concat());
    file.extend(
        [TEXT_OFFSET, TEXT_OFFSET, 0, size, size, 0x1000]
            .map(u64::to_le_bytes)
            .concat(),
    );
    file.resize(TEXT_OFFSET as usize, 0);
    file.extend(text);
    file
}

/// The page-floored file offset of the first executable segment.
pub fn text_offset(file: &[u8]) -> u64 {
    let segments = FileHeader64::<LE>::parse(file)
        .unwrap()
        .program_headers(LE, file)
        .unwrap();
    let text = segments
        .iter()
        .find(|s| s.p_type(LE) == PT_LOAD && s.p_flags(LE).0 & PF_X.0 != 0);
    abi::layout::page_floor(text.unwrap().p_offset(LE))
}
