//! Rewrites a whole executable segment.

use alloc::vec::Vec;

use crate::elf::Module;
use crate::emit::{self, Placement};
use crate::program::Program;
use crate::targets::{self, References};
use crate::team::{ALONE, Team};
use crate::ticks::Ticks;
use crate::{Error, Options, changes, discover, lending, liveness};

/// Rewrites the executable `PT_LOAD` segment of `elf` whose page-floored file offset is
/// `file_offset`, and returns a serialized [`Image`](crate::Image). The result depends on the
/// arguments alone. `progress` is told the work done and the total, in bytes of the segment.
pub fn rewrite_segment(
    elf: &[u8],
    file_offset: u64,
    options: Options,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<Vec<u8>, Error> {
    rewrite_in_team(ALONE, elf, file_offset, options, progress)
}

/// The same, and with the same result, on the cores of `team`.
pub fn rewrite_in_team(
    team: Team,
    elf: &[u8],
    file_offset: u64,
    options: Options,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<Vec<u8>, Error> {
    let module = Module::parse(elf)?;
    let text = module.executable_segment(file_offset)?;
    let total = text.bytes.len() as u64;
    let mut report = |percent: u64| progress(total * percent / 100, total);

    report(0);
    let hints = module.hints();
    let ranges = module.code_ranges(text);
    let starts = discover::in_segment(team, text, &hints.starts, &hints.pointers, &ranges);
    report(20);
    let (mut program, references) = Program::in_team(team, text, starts, References::note);
    let references = References::join(references);
    report(40);
    changes::apply(&mut program, options.changes);
    targets::choose(&mut program, &module, &hints, &references);
    lending::widen(team, &mut program);
    let live = liveness::live_flags(team, &program);
    report(50);
    let ticks = Ticks::new(&program, &live, None);
    report(65);
    let draft = emit::emit(team, &program, &live, &ticks, options, Placement::Segment)?;
    let image = draft.serialize(text.base, total as u32);
    report(100);
    Ok(image)
}
