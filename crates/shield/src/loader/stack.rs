//! The first stack: arguments, environment and auxiliary vector.

use alloc::vec::Vec;
use core::ops::Range;

use abi::{calls::Errno, layout::PAGE_SIZE};
use linux_raw_sys::{auxvec::*, general::RLIMIT_STACK};
use platform::{Access, Platform};
use space::{NewMapping, Zone};
use zerocopy::IntoBytes;

use super::{elf::HEADER_SIZE, find::Executable};
use crate::{error::Result, memory::Space, own};

/// The stack starts with the size of its limit, within these bounds.
const SIZES: Range<u64> = 256 << 10..1 << 30;

/// What Linux's auxiliary vector may pass on. The vDSO is not among it: it is not rewritten.
const INHERITED: [u32; 8] = [
    AT_UID,
    AT_EUID,
    AT_GID,
    AT_EGID,
    AT_HWCAP,
    AT_HWCAP2,
    AT_CLKTCK,
    AT_MINSIGSTKSZ,
];

pub struct Contents<'a> {
    pub executable: &'a Executable,
    pub path: &'a [u8],
    pub environment: &'a [Vec<u8>],
    pub linux_auxv: &'a [[u64; 2]],
    pub program_bias: u64,
    pub interpreter_bias: u64,
    pub random: [u8; 16],
}

pub struct Stack {
    pub range: Range<u64>,
    pub pointer: u64,
    pub auxv: Vec<[u64; 2]>,
}

pub fn build<P: Platform>(space: &mut Space<P>, contents: &Contents) -> Result<Stack> {
    let Executable {
        program, arguments, ..
    } = contents.executable;
    let size = own::limit(&mut space.platform, RLIMIT_STACK)?
        .clamp(SIZES.start, SIZES.end)
        .next_multiple_of(PAGE_SIZE);
    let bottom = space
        .find(Zone::Stack, size, PAGE_SIZE)
        .ok_or(Errno::ENOMEM)?;
    let range = bottom..bottom + size;
    let access = Access {
        execute: program.executable_stack,
        ..Access::WRITE
    };
    space.map(
        range.clone(),
        NewMapping {
            grows_down: true,
            ..NewMapping::zeros(access)
        },
    )?;

    let extras: [&[u8]; 3] = [contents.path, b"x86_64", &contents.random];
    let texts = || {
        arguments
            .iter()
            .chain(contents.environment)
            .map(Vec::as_slice)
            .chain(extras)
    };
    let strings_start = range.end - 8 - texts().map(|text| text.len() as u64 + 1).sum::<u64>();
    let mut strings = Vec::new();
    let mut addresses = Vec::new();
    for text in texts() {
        addresses.push(strings_start + strings.len() as u64);
        strings.extend(text.iter().chain(&[0]));
    }
    let (argv, rest) = addresses.split_at(arguments.len());
    let (envp, extras) = rest.split_at(contents.environment.len());

    let own = [
        (
            AT_PHDR,
            program.header_address().wrapping_add(contents.program_bias),
        ),
        (AT_PHENT, HEADER_SIZE as u64),
        (AT_PHNUM, program.header_count),
        (AT_PAGESZ, PAGE_SIZE),
        (AT_BASE, contents.interpreter_bias),
        (AT_FLAGS, 0),
        (AT_ENTRY, program.entry.wrapping_add(contents.program_bias)),
        (AT_SECURE, 0),
        (AT_EXECFN, extras[0]),
        (AT_PLATFORM, extras[1]),
        (AT_RANDOM, extras[2]),
        (AT_NULL, 0),
    ];
    let inherited = contents
        .linux_auxv
        .iter()
        .filter(|[key, _]| INHERITED.iter().any(|&kept| *key == u64::from(kept)));
    let auxv: Vec<[u64; 2]> = inherited
        .copied()
        .chain(own.map(|(key, value)| [key.into(), value]))
        .collect();

    let words = [
        &[argv.len() as u64],
        argv,
        &[0],
        envp,
        &[0],
        auxv.as_flattened(),
    ]
    .concat();
    let pointer = (strings_start - words.as_bytes().len() as u64) & !15;
    space.write(strings_start, &strings)?;
    space.write(pointer, words.as_bytes())?;
    Ok(Stack {
        range,
        pointer,
        auxv,
    })
}
