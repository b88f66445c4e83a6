//! The launch of our own kernel. It is the same for the simulator and for hardware.

use std::ops::Range;

use abi::vm::machine::snp::{CPUID, FIRMWARE, SECRETS, SHARED};
use object::{
    LittleEndian,
    elf::{FileHeader64, PT_LOAD},
    read::elf::{FileHeader, ProgramHeader},
};
use simulator::{
    launch::Kind,
    layout::{LARGE_PAGE, PAGE},
};
use snp::{
    handover::{self, FIRST_STATE, Handover, LOW_MEMORY},
    save_area::{
        SaveArea,
        feature::{RESTRICTED_INJECTION, SECURE_TSC},
    },
};
use zerocopy::IntoBytes;

use super::launch::{Builder, Launch};
use crate::images::KERNEL;

/// Each needs a host that offers it, and changes the measurement.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Features {
    pub restricted_injection: bool,
    pub secure_tsc: bool,
}

pub fn launch(cpus: usize, features: Features) -> Launch {
    let mut launch = Builder::default();
    launch.add(Kind::Normal, &[0; SECRETS as usize]);
    finish(launch, cpus, features, FIRMWARE, &[])
}

/// Adds the kernel to a `launch` that has Linux.
pub(super) fn above_linux(launch: Builder, handover: Handover, first: SaveArea) -> Launch {
    let given = [
        (handover::ADDRESS, handover.as_bytes()),
        (FIRST_STATE, first.as_bytes()),
    ];
    let [_, low] = LOW_MEMORY;
    finish(
        launch,
        handover.cpus as usize,
        Features::default(),
        low,
        &given,
    )
}

/// It leaves out the first page, and `low`.
fn finish(
    mut launch: Builder,
    cpus: usize,
    features: Features,
    low: Range<u64>,
    given: &[(u64, &[u8])],
) -> Launch {
    let (mut memory, entry) = load(KERNEL).expect("the kernel is an ELF file");
    for &(address, bytes) in given {
        memory[address as usize..][..bytes.len()].copy_from_slice(bytes);
    }
    let part = |start: u64, end: u64| &memory[start as usize..end as usize];
    launch.skip_to(SECRETS);
    launch.fill(Kind::Secrets, CPUID);
    launch.fill(Kind::Cpuid, CPUID + PAGE);
    for gap in [low, SHARED] {
        launch.add(Kind::Normal, part(launch.end(), gap.start));
        launch.skip_to(gap.end);
    }
    launch.add(Kind::Normal, part(launch.end(), memory.len() as u64));
    launch.finish((0..cpus as u64).map(|number| {
        let mut cpu = SaveArea::unpaged(entry);
        cpu.rsi = number;
        cpu.features |= u64::from(features.restricted_injection) * RESTRICTED_INJECTION;
        cpu.features |= u64::from(features.secure_tsc) * SECURE_TSC;
        cpu
    }))
}

/// Gives memory from zero to the end of the image's last large page, and the entry.
fn load(image: &[u8]) -> Option<(Vec<u8>, u64)> {
    let header = FileHeader64::<LittleEndian>::parse(image).ok()?;
    let segments = header.program_headers(LittleEndian, image).ok()?;
    let mut memory = Vec::new();
    for segment in (segments.iter()).filter(|segment| segment.p_type(LittleEndian) == PT_LOAD) {
        let (start, bytes) = (
            segment.p_paddr(LittleEndian),
            segment.data(LittleEndian, image).ok()?,
        );
        let end = (start + segment.p_memsz(LittleEndian)).next_multiple_of(LARGE_PAGE);
        memory.resize(memory.len().max(end as usize), 0);
        memory[start as usize..][..bytes.len()].copy_from_slice(bytes);
    }
    Some((memory, header.e_entry(LittleEndian)))
}
