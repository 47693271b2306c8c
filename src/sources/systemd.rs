//! The `systemd` reader, which lists timers and how their services last ran, from `systemctl show`.

mod rows;
mod unit;

use schemars::JsonSchema;
use serde::Deserialize;

use self::{
    rows::{SERVICE_PROPERTIES, TIMER_PROPERTIES, timer_rows},
    unit::parse_units,
};
use super::{
    command,
    context::ReadContext,
    error::{CommandError, ReadError},
    limits::Limits,
};
use crate::{
    formats::Rows,
    model::{
        Zone,
        setting::{List, ValidationErrors},
    },
    transport::{
        isolation::{Need, Permit},
        process::Program,
    },
};

#[derive(Clone, Deserialize, JsonSchema)]
pub struct SystemdReader {
    /// Timer names or globs; ".timer" may be left out.
    units: List<String>,
    /// Ask the user's manager, not the system's.
    #[serde(default)]
    user: bool,
}

impl SystemdReader {
    pub(super) fn check(&self, errors: &mut ValidationErrors) {
        errors.add_if(self.units.is_empty(), "units", "`units` is empty; name timers, or \"*\" for all");

        let names_a_service = self.units.iter().any(|unit| unit.ends_with(".service"));
        errors.add_if(names_a_service, "units", "name the timer, not its service");
    }

    /// All jobs that ask one manager share its turns.
    pub(super) fn need(&self, context: &ReadContext) -> Need {
        Program::new(vec!["systemctl".into(), self.manager().into()], &context.dir).need()
    }

    fn manager(&self) -> &'static str {
        if self.user { "--user" } else { "--system" }
    }

    pub(super) async fn list(&self, context: &ReadContext, permit: &Permit, limits: Limits) -> Result<Rows, ReadError> {
        let timer_names = self.units.iter().map(|unit| format!("{}.timer", unit.trim_end_matches(".timer"))).collect();
        let timers = self.show(TIMER_PROPERTIES, timer_names, context, permit, limits).await?;

        let service_names: Vec<String> =
            parse_units(&timers).filter_map(|timer| timer.get("Unit")).map(str::to_owned).collect();
        // Without any names, `systemctl show` would describe the manager itself.
        let services = if service_names.is_empty() {
            String::new()
        } else {
            self.show(SERVICE_PROPERTIES, service_names, context, permit, limits).await?
        };

        Ok(timer_rows(&timers, &services, Zone::of_host()))
    }

    /// Returns what `systemctl show` prints for these properties of these units.
    async fn show(
        &self,
        properties: &str,
        units: Vec<String>,
        context: &ReadContext,
        permit: &Permit,
        limits: Limits,
    ) -> Result<String, ReadError> {
        let options = ["systemctl", self.manager(), "show", "--all", "--no-pager", "--property", properties, "--"];
        let argv = options.map(String::from).into_iter().chain(units).collect();

        let mut program = Program::new(argv, &context.dir);
        // Some times ignore --timestamp, and are always printed in the local zone.
        program.env = vec![("TZ".into(), "UTC".into()), ("LC_ALL".into(), "C".into())];

        let output = command::run(program, permit, limits).await?.output;
        if output.exit_code != 0 {
            return Err(CommandError::SystemctlFailed { outcome: output.describe() }.into());
        }
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}
