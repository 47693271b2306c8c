//! The table that a cron line becomes.

use chrono::TimeDelta;
use serde::Serialize;

use super::wrapping::Skip;
use crate::{
    model::{Time, Zone},
    time::{Cron, Span},
};

const GRACE: TimeDelta = TimeDelta::hours(1);
/// How many slots are looked at to find a schedule's gaps.
const SAMPLED_SLOTS: usize = 50;

#[derive(Debug, Serialize)]
pub struct Task {
    pub name: String,
    /// `None` for `@reboot`.
    pub cron: Option<String>,
    pub timezone: Option<String>,
    pub grace: Option<String>,
    /// Of the Healthchecks check that the line pings.
    pub uuid: Option<String>,
    #[serde(skip)]
    pub skip: Option<Skip>,
}

impl Task {
    /// Returns the lines of the task's table, with comments on what the user should check.
    pub fn to_toml(&self) -> Vec<String> {
        let quotes = if self.name.is_ascii() { "" } else { "\"" };
        let mut lines = vec![format!("[tasks.{quotes}{}{quotes}]", self.name)];
        let keys = [
            ("cron", &self.cron, ""),
            ("timezone", &self.timezone, " # From CRON_TZ. Delete this if your cron ignores that, as Debian's does."),
            ("grace", &self.grace, " # It is stale this long after a slot with no success. Allow for its longest run."),
            ("uuid", &self.uuid, " # From the line's ping, which `exec` makes unnecessary."),
        ];
        for (key, value, comment) in keys {
            if let Some(value) = value {
                lines.push(format!("{key} = \"{value}\"{comment}"));
            }
        }
        match self.skip {
            Some(Skip::Succeeds) => {
                lines.push("# When the line's guard skips the work, that counts as a success.".into())
            }
            Some(Skip::IsSilent) => lines.push("# While its lock is held, the line reports nothing.".into()),
            None => {}
        }
        lines
    }
}

/// Returns a `grace` where the default, half the gap between slots, would alert too late or too early.
pub fn grace(cron: &Cron, sleep: Option<Span>, skip: Option<Skip>, now: Time) -> Option<Span> {
    let slots = std::iter::successors(cron.next_after(now, Zone::UTC), |&slot| cron.next_after(slot, Zone::UTC));
    let slots: Vec<Time> = slots.take(SAMPLED_SLOTS).collect();
    let gaps = || slots.windows(2).map(|pair| pair[1] - pair[0]);
    let sleep = sleep.map_or(TimeDelta::zero(), |sleep| sleep.0);

    let is_late = gaps().max()? / 2 > GRACE;
    // A line with a lock is expected to run past its next slots.
    let is_early = skip == Some(Skip::IsSilent);
    if is_late || is_early {
        return Some(Span(GRACE + sleep));
    }
    let default = gaps().min()? / 2;
    (!sleep.is_zero()).then_some(Span(default + sleep))
}
