//! The CPU that the guest is shown: QEMU's, with SEV-SNP and without what is not modelled.

use snp::cpuid::{ENCRYPTION, Function, Table, XSAVE};
use zerocopy::FromZeros;

use crate::{board::Devices, conduct::Conduct, layout::C_BIT};

const EXTENDED: u32 = 0x8000_0000;

pub fn answer(devices: &impl Devices, leaf: u32, part: u32) -> [u32; 4] {
    let [mut eax, ebx, mut ecx, edx] = devices.cpuid(leaf, part);
    match leaf {
        0 => eax = eax.min(XSAVE),
        // MONITOR, x2APIC and the timer's deadline.
        1 => ecx &= !(1 << 3 | 1 << 21 | 1 << 24),
        // Five levels of tables, for which Linux's trampoline leaves out the C-bit.
        7 => ecx &= !(1 << 16),
        2..=XSAVE => {}
        EXTENDED => eax = ENCRYPTION,
        // SVM and its features.
        0x8000_0001 => ecx &= !(1 << 2),
        0x8000_0002..=0x8000_0008 => {}
        // SEV, SEV-ES, SEV-SNP, VMPLs and coherent caches; the C-bit costs one bit of four levels'.
        ENCRYPTION => return [0b100_0011_1010, C_BIT | 1 << 6 | 4 << 12, 0, 0],
        _ => return [0; 4],
    }
    [eax, ebx, ecx, edx]
}

/// A guest takes what is left out for zeros.
pub fn table(devices: &impl Devices, conduct: Conduct) -> Table {
    let parts = |leaf| match leaf {
        4 | 7 | 0xb => 4,
        XSAVE => 10,
        _ => 1,
    };
    let told = |leaf, part| match (conduct, leaf, answer(devices, leaf, part)) {
        (Conduct::HideLeaf, XSAVE, _) if part == 2 => [0; 4],
        (Conduct::MoveCBit, ENCRYPTION, [eax, ebx, ecx, edx]) => [eax, ebx + 1, ecx, edx],
        (_, _, answer) => answer,
    };
    let functions = ((0..=XSAVE).chain(EXTENDED..=ENCRYPTION))
        .flat_map(|leaf| (0..parts(leaf)).map(move |part| (leaf, part)))
        .map(|(leaf, part)| Function {
            leaf,
            part,
            xcr0: (leaf == XSAVE && part < 2).into(),
            answer: told(leaf, part),
            ..Function::new_zeroed()
        });
    let mut table = Table::new_zeroed();
    let functions = functions.filter(|function| function.answer != [0; 4]);
    for (slot, function) in table.functions.iter_mut().zip(functions) {
        *slot = function;
        table.count += 1;
    }
    table
}
