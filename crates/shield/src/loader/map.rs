//! Mapping an ELF file's segments.

use alloc::{format, vec};

use abi::{
    calls::Errno,
    layout::{CODE, PAGE_SIZE, TABLE, is_programs, page_floor},
};
use platform::Platform;
use space::{NewMapping, Zone};

use super::{Failure, elf::Elf};
use crate::{code::Code, memory::Space, own::Console};

/// Gives what was added to the file's addresses.
pub fn map<P: Platform>(
    space: &mut Space<P>,
    code: &mut Code,
    console: &Console,
    elf: &Elf,
) -> Result<u64, Failure> {
    let wanted = elf.span();
    let length = wanted.end - wanted.start;
    let start = if elf.relocatable {
        let place = |zone: Zone| space.find(zone, length, elf.alignment);
        place(Zone::Near)
            .or_else(|| place(Zone::Far))
            .ok_or_else(|| Failure::new(Errno::ENOMEM, "it is too large".into()))?
    } else if is_programs(&wanted) && space.is_free(&wanted) {
        wanted.start
    } else {
        let why =
            format!("it must load at {wanted:#x?}, and pageblind keeps {CODE:#x?} and {TABLE:#x?}");
        return Err(Failure::new(Errno::ENOMEM, why));
    };
    let bias = start.wrapping_sub(wanted.start);

    for segment in &elf.segments {
        let address = segment.address.wrapping_add(bias);
        let file_end = address + segment.file_size;
        let end = (address + segment.memory_size).next_multiple_of(PAGE_SIZE);
        let mut zeros_start = page_floor(address);
        let new = NewMapping::zeros(segment.access);
        if segment.file_size > 0 {
            zeros_start = file_end.next_multiple_of(PAGE_SIZE);
            let range = page_floor(address)..zeros_start;
            let (file, pinned) = (
                (elf.source.fd, page_floor(segment.offset)),
                elf.source.pinned.as_ref(),
            );
            code.forget(space, &range)?;
            match pinned {
                Some(pinned) => space.map_copy(range.clone(), new.access, &pinned.copy, file.1)?,
                None => space.map(
                    range.clone(),
                    NewMapping {
                        file: Some(file),
                        ..new
                    },
                )?,
            }
            space.stop_following(range.start);
            if segment.access.execute && !segment.access.write {
                code.add_module(space, console, range, file, pinned)?;
            }
            if segment.access.write && segment.memory_size > segment.file_size {
                space.write(file_end, &vec![0; (zeros_start - file_end) as usize])?;
            }
        }
        if zeros_start < end {
            code.forget(space, &(zeros_start..end))?;
            space.map(zeros_start..end, new)?;
        }
    }
    Ok(bias)
}
