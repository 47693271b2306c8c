//! `oncall`: shows who is on duty in each rotation, and who is next.

use serde_json::json;

use super::{
    Common, Done, Exit,
    output::{self, or_dash},
    time_or_now,
};
use crate::config::Needs;

#[derive(clap::Args)]
pub struct OnCall {
    /// In the configuration's zone, unless it names one [default: now]
    #[arg(long, value_name = "TIME")]
    at: Option<String>,
}

impl OnCall {
    pub(super) fn run(self, common: &Common) -> Done {
        let config = common.load(Needs::Team)?;
        let entries = config.team.on_call(time_or_now(self.at.as_deref(), &config)?);

        if common.json {
            output::json(&json!({ "rotations": entries }));
        } else if entries.is_empty() {
            output::line("No rotations. Add a [rotations.NAME] table to the main file.");
        } else {
            let rows = entries.iter().map(|entry| {
                [
                    entry.rotation.to_owned(),
                    entry.name.to_owned(),
                    output::time(&entry.until, config.zone),
                    or_dash(entry.next_name),
                ]
            });
            output::table(["ROTATION", "ON DUTY", "UNTIL", "NEXT"], rows);
        }
        Ok(Exit::Success)
    }
}
