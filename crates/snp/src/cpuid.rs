//! The CPUID page, which the firmware has checked against the real CPU.

use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const XSAVE: u32 = 0xd;
/// Its EBX has the position of the C-bit.
pub const ENCRYPTION: u32 = 0x8000_001f;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Function {
    pub leaf: u32,
    pub part: u32,
    pub xcr0: u64,
    pub xss: u64,
    pub answer: [u32; 4],
    pub reserved: u64,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Table {
    pub count: u32,
    _reserved: [u32; 3],
    pub functions: [Function; 64],
}

impl Table {
    pub fn find(&self, leaf: u32, part: u32) -> Option<[u32; 4]> {
        let has_parts = matches!(
            leaf,
            4 | 7 | 0xb | XSAVE | 0xf | 0x10 | 0x8000_001d | 0x8000_0020 | 0x8000_0026
        );
        let mut listed = self.functions.iter().take(self.count as usize);
        let found = listed.find(|own| own.leaf == leaf && (own.part == part || !has_parts));
        found.map(|function| function.answer)
    }
}
