//! The shield's part in the exit budget: sharing it, and saying what the defence found.

use alloc::{format, string::String};

use platform::{Platform};
use abi::{settings::ExitBudget, status};
use defence::{Cause, Event};

use crate::{error::{Error, Result}, state::Shield};

const OUTGROWN: &str = "the program has outgrown the hot tier, so the host can see some of its \
    pages; `pageblind audit --defence full` tells what leaks";
const THRASHING: &str = "the program is thrashing; a larger --resident would speed it up";

impl<P: Platform> Shield<P> {
    /// Makes sure that a new process brings the host no new exits.
    pub fn share_budget(&mut self) {
        if self.space.defence.has_budget()
            && let Some((account, name)) = self.space.platform.account(self.launch.account)
        {
            self.space.defence.join_account(account);
            self.launch.account = Some(name);
        }
    }

    #[cold]
    pub fn act_on(&mut self, event: Event) -> Result<()> {
        let note = match event {
            Event::Stop(cause) => {
                let advice = match cause {
                    Cause::Rate(_) => "raise --alarm-rate",
                    Cause::Budget => "`pageblind calibrate` finds a budget that fits",
                };
                let seen = self.seen(cause);
                let line = format!(
                    "stopped: {seen}; the host may be watching, so do not restart blindly; \
                     if it is only busy, {advice}"
                );
                return Err(Error::stop(status::ALARM, line));
            }
            Event::Alarm(cause) => format!(
                "alarm: {}; the host may be watching, and carrying on is insecure",
                self.seen(cause)
            ),
            Event::Outgrown => OUTGROWN.into(),
            Event::Thrashing => THRASHING.into(),
        };
        self.console.note(&mut self.space.platform, note);
        Ok(())
    }

    fn seen(&self, cause: Cause) -> String {
        let settings = &self.launch.settings;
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
}
