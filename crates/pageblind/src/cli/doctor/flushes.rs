//! The defence, tried on this very CPU.

use std::io;

use launcher::flush::{PAGES, Program, USED, Victim};
use pageblind::{Cache, Preset, Run, Settings};
use serde::Serialize;

use super::Answer::{self, No, Unknown, Yes};

const FLUSHES: u32 = 500;
/// In percent. The trial tells nothing unless it exposes the undefended child.
const LEAST_UNDEFENDED: u32 = 90;
const MOST_DEFENDED: u32 = 2;

#[derive(Clone, Copy, Serialize)]
pub struct Flushes {
    flushes: u32,
    exposed_under_none: u32,
    exposed_under_full: u32,
}

pub fn try_them() -> io::Result<Flushes> {
    let program = Program::new()?;
    let exposures = |preset| {
        let (mut run, mut settings) = (Run::new(program.path()), Settings::default());
        settings.preset = preset;
        run.settings(settings).cache(Cache::Off).quiet(true);
        Victim::start(&mut run.command()?)?.exposures(FLUSHES)
    };
    Ok(Flushes {
        flushes: FLUSHES,
        exposed_under_none: exposures(Preset::None)?,
        exposed_under_full: exposures(Preset::Full)?,
    })
}

pub fn judge(trial: &io::Result<Flushes>) -> (Answer, String) {
    let (none, full) = match trial {
        Ok(found) => (found.exposed_under_none, found.exposed_under_full),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            let why = "not tried: flushing a child's TLB needs root, or CAP_SYS_NICE";
            return (Unknown, why.into());
        }
        Err(error) => return (Unknown, format!("not tried: {error}")),
    };
    let answer = match (100 * none, 100 * full) {
        (none, _) if none < LEAST_UNDEFENDED * FLUSHES => Unknown,
        (_, full) if full <= MOST_DEFENDED * FLUSHES => Yes,
        _ => No,
    };
    let detail = format!(
        "{FLUSHES} flushes showed a child's {USED} of {PAGES} pages {full} times, {none} undefended"
    );
    (answer, detail)
}
