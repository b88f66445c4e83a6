//! The shield's part in the exit budget: sharing it, and saying what the defence found.

use alloc::{format, string::String};

use abi::{
    launch::Launch,
    settings::{ExitBudget, Settings},
    status,
};
use defence::{Cause, Event};
use platform::Platform;

use crate::{
    error::{Error, Result},
    memory::Space,
    own::Console,
};

const OUTGROWN: &str = "the program has outgrown the hot tier, so the host can see some of its \
    pages; `pageblind audit --defence full` tells what leaks";
const THRASHING: &str = "the program is thrashing; a larger --resident would speed it up";

/// Makes sure that a new process brings the host no new exits.
pub fn share_budget<P: Platform>(space: &mut Space<P>, launch: &mut Launch) {
    if space.defence.has_budget()
        && let Some((account, name)) = space.platform.account(launch.account)
    {
        space.defence.join_account(account);
        launch.account = Some(name);
    }
}

#[cold]
pub fn act_on(
    event: Event,
    settings: &Settings,
    console: &mut Console,
    platform: &mut impl Platform,
) -> Result<()> {
    let note = match event {
        Event::Stop(cause) => {
            let advice = match cause {
                Cause::Rate(_) => "raise --alarm-rate",
                Cause::Budget => "`pageblind calibrate` finds a budget that fits",
            };
            let seen = seen(cause, settings);
            let line = format!(
                "stopped: {seen}; the host may be watching, so do not restart blindly; \
                     if it is only busy, {advice}"
            );
            return Err(Error::stop(status::ALARM, line));
        }
        Event::Alarm(cause) => format!(
            "alarm: {}; the host may be watching, and carrying on is insecure",
            seen(cause, settings)
        ),
        Event::Outgrown => OUTGROWN.into(),
        Event::Thrashing => THRASHING.into(),
    };
    console.note(platform, note);
    Ok(())
}

fn seen(cause: Cause, settings: &Settings) -> String {
    match (cause, settings.budget().unwrap_or(ExitBudget::DEFAULT)) {
        (Cause::Rate(rate), _) => format!(
            "{rate:.4} exits an instruction (the alarm is at {})",
            settings.alarm_rate
        ),
        (Cause::Budget, ExitBudget { every, burst }) => {
            format!("more exits to the host than --exit-budget {every},{burst} allows")
        }
    }
}
