//! The `systemd` reader, which lists timers and how their services last ran, from `systemctl show`.

use std::collections::{HashMap, HashSet};

use chrono::NaiveDateTime;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    command,
    context::ReadContext,
    error::{CommandError, ReadError},
    limits::Limits,
};
use crate::{
    expr::{Record, Value},
    formats::Rows,
    model::{
        Time, Zone,
        setting::{List, ValidationErrors},
        stamp,
    },
    time::{Cron, Span},
    transport::{
        isolation::{Need, Permit},
        process::Program,
    },
};

/// systemd's month is 30.4375 days, and its year is 365.25.
const SECONDS_PER_MONTH: i64 = 2_629_800;
const SECONDS_PER_YEAR: i64 = 31_557_600;

const TIMER_PROPERTIES: &str = "Id,LoadState,ActiveState,ActiveEnterTimestamp,Unit,TimersCalendar,TimersMonotonic,\
                                LastTriggerUSec,NextElapseUSecRealtime,AccuracyUSec,RandomizedDelayUSec";
const SERVICE_PROPERTIES: &str =
    "Id,Names,LoadState,ActiveState,SubState,Result,ExecMainStartTimestamp,ExecMainExitTimestamp";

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

/// One unit's block in the output of `systemctl show`.
struct Unit<'a> {
    /// Each property's name and value. A name can occur more than once.
    properties: Vec<(&'a str, &'a str)>,
}

fn parse_units(output: &str) -> impl Iterator<Item = Unit<'_>> {
    output.split("\n\n").map(Unit::parse).filter(|unit| unit.get("Id").is_some())
}

impl<'a> Unit<'a> {
    fn parse(block: &'a str) -> Self {
        let mut properties: Vec<_> = block.lines().filter_map(|line| line.split_once('=')).collect();
        // These are systemd's ways of printing a property that is not set.
        properties.retain(|(_, value)| !matches!(*value, "" | "n/a" | "0"));
        Unit { properties }
    }

    fn get_all(&self, name: &str) -> impl Iterator<Item = &'a str> {
        self.properties.iter().filter(move |(key, _)| *key == name).map(|(_, value)| *value)
    }

    fn get(&self, name: &str) -> Option<&'a str> {
        self.get_all(name).next()
    }

    fn time(&self, name: &str) -> Option<Time> {
        let time = NaiveDateTime::parse_from_str(self.get(name)?, "%a %Y-%m-%d %H:%M:%S UTC").ok()?;
        Some(time.and_utc())
    }

    /// Returns the name and value of each trigger in lines such as `{ OnCalendar=*-*-* 02:30:00 ; next_elapse=… }`.
    fn triggers(&self, name: &str) -> impl Iterator<Item = (&'a str, &'a str)> {
        let triggers = self.get_all(name).flat_map(|line| line.split('{'));
        triggers.filter_map(|trigger| trigger.split(" ;").next()?.trim().split_once('='))
    }
}

/// Builds a row for each timer, from what `systemctl show` printed for the timers and for their services.
fn timer_rows(timers: &str, services: &str, host_zone: Zone) -> Rows {
    let services: Vec<Unit<'_>> = parse_units(services).collect();
    let mut services_by_name = HashMap::new();
    for service in &services {
        for name in service.get_all("Id").chain(service.get_all("Names")).flat_map(str::split_whitespace) {
            services_by_name.insert(name, service);
        }
    }

    let mut rows = Rows::default();
    let mut listed = HashSet::new();
    for timer in parse_units(timers) {
        let Some(id) = timer.get("Id") else { continue };
        // A timer is printed once for each name or glob that matches it.
        let is_new = listed.insert(id);
        if !is_new {
            continue;
        }

        // `systemctl show` also describes a unit that does not exist, and does not fail.
        let load_state = timer.get("LoadState").unwrap_or("not loaded");
        if !matches!(load_state, "loaded" | "masked") {
            rows.add_flaw(format!("the timer {id} is {load_state}"));
            continue;
        }

        let service = timer.get("Unit").and_then(|name| services_by_name.get(name));
        let last_run = service.map(|service| LastRun::of(service)).unwrap_or_default();
        rows.items.push(timer_row(&timer, &last_run, host_zone));
    }
    rows
}

/// A service's latest run. The default is a service that has never run.
#[derive(Default)]
struct LastRun<'a> {
    started_at: Option<Time>,
    is_running: bool,
    /// systemd's word for how the run ended, if it has ended.
    result: Option<&'a str>,
    succeeded_at: Option<Time>,
}

impl<'a> LastRun<'a> {
    fn of(service: &Unit<'a>) -> Self {
        let exited_at = service.time("ExecMainExitTimestamp");
        let is_running = matches!(service.get("ActiveState"), Some("activating" | "deactivating"))
            || service.get("SubState") == Some("running");

        // `Result` is `success` also before the first run, and during a run.
        let result = match service.get("Result") {
            _ if is_running => None,
            Some("success") if exited_at.is_none() => None,
            result => result,
        };
        let succeeded_at = if result == Some("success") { exited_at } else { None };

        LastRun { started_at: service.time("ExecMainStartTimestamp"), is_running, result, succeeded_at }
    }
}

fn timer_row(timer: &Unit<'_>, last_run: &LastRun<'_>, host_zone: Zone) -> Value {
    let time_field = |time: Option<Time>| Value::from(time.map(stamp));

    let calendar = timer_calendar(timer);
    let zone = calendar.as_ref().and_then(|calendar| calendar.zone).unwrap_or(host_zone);
    let cron = calendar.map(|calendar| calendar.cron);
    let interval = if cron.is_some() { None } else { interval_seconds(timer) };

    // A timer that fires only at boot has no due time to miss.
    let repeats = cron.is_some() || interval.is_some();
    let is_enabled = repeats && timer.get("ActiveState") == Some("active");

    let seconds_in = |property| timer.get(property).and_then(parse_seconds).unwrap_or(0);
    let delay = seconds_in("AccuracyUSec") + seconds_in("RandomizedDelayUSec");

    Record::of([
        ("id", timer.get("Id").into()),
        ("service", timer.get("Unit").into()),
        ("enabled", is_enabled.into()),
        ("last_success", time_field(last_run.succeeded_at)),
        ("last_result", last_run.result.into()),
        ("running", last_run.is_running.into()),
        ("started_at", time_field(last_run.started_at)),
        ("created_at", time_field(timer.time("ActiveEnterTimestamp"))),
        ("last_trigger", time_field(timer.time("LastTriggerUSec"))),
        ("next_elapse", time_field(timer.time("NextElapseUSecRealtime"))),
        ("cron", cron.into()),
        ("timezone", zone.name().into()),
        ("interval", interval.into()),
        ("delay", delay.into()),
    ])
}

/// Returns a timer's shortest repeating interval, or else the gap between its last and its next start.
fn interval_seconds(timer: &Unit<'_>) -> Option<i64> {
    let repeating = timer.triggers("TimersMonotonic").filter(|(name, _)| name.starts_with("OnUnit"));
    if let Some(shortest) = repeating.filter_map(|(_, span)| parse_seconds(span)).min() {
        return Some(shortest);
    }

    let gap = timer.time("NextElapseUSecRealtime")? - timer.time("LastTriggerUSec")?;
    Some(gap.num_seconds()).filter(|seconds| *seconds > 0)
}

/// Parses a span as systemd prints it, such as `1h 30min` or `1month 2w`.
fn parse_seconds(span: &str) -> Option<i64> {
    let mut total: i64 = 0;
    for part in span.split_whitespace() {
        let seconds = if let Some(months) = part.strip_suffix("month") {
            months.parse::<i64>().ok()?.checked_mul(SECONDS_PER_MONTH)?
        } else if let Some(years) = part.strip_suffix('y') {
            years.parse::<i64>().ok()?.checked_mul(SECONDS_PER_YEAR)?
        } else if part.ends_with("us") {
            0
        } else {
            part.parse::<Span>().ok()?.0.num_seconds()
        };
        total = total.checked_add(seconds)?;
    }
    Some(total)
}

/// A systemd calendar, translated to cron.
#[derive(Debug, PartialEq)]
struct Calendar {
    cron: String,
    zone: Option<Zone>,
}

/// Joins a timer's calendars into one. Returns `None` if it has none, if cron cannot express one of them, or if
/// they are in different zones.
fn timer_calendar(timer: &Unit<'_>) -> Option<Calendar> {
    let mut calendars = timer.triggers("TimersCalendar").map(|(_, calendar)| calendar);
    let mut joined = calendar_as_cron(calendars.next()?)?;
    for calendar in calendars {
        let calendar = calendar_as_cron(calendar)?;
        if calendar.zone != joined.zone {
            return None;
        }
        joined.cron = format!("{} | {}", joined.cron, calendar.cron);
    }
    Some(joined)
}

/// Translates a calendar in systemd's normal form, `[Mon..Fri] *-*-* 02:30:00 [zone]`, to six cron fields.
fn calendar_as_cron(calendar: &str) -> Option<Calendar> {
    let mut words = calendar.split_whitespace().peekable();
    let weekdays = match words.next_if(|word| word.starts_with(char::is_alphabetic)) {
        // A leading + makes the weekday and the day of the month both count, as they do for systemd.
        Some(days) => format!("+{}", days.replace("..Sun", "..7")),
        None => "*".to_owned(),
    };
    // The last day of the month is `~01` in systemd, and `L` in cron.
    let date = words.next()?.replace("~01", "-L");
    let time = words.next()?;
    let zone = match words.next() {
        Some(name) => Some(name.parse().ok()?),
        None => None,
    };

    let ["*", month, day] = date.split('-').collect::<Vec<_>>()[..] else { return None };
    let [hour, minute, second] = time.split(':').collect::<Vec<_>>()[..] else { return None };
    let cron = format!("{second} {minute} {hour} {day} {month} {weekdays}").replace("..", "-");

    let is_valid = Cron::from_data(&cron).is_ok();
    is_valid.then_some(Calendar { cron, zone })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{at, check};

    fn next(calendar: &str, after: &str) -> Option<Time> {
        Cron::from_data(&calendar_as_cron(calendar)?.cron).unwrap().next_after(at(after), Zone::UTC)
    }

    #[test]
    fn calendars_keep_their_meaning_as_cron() {
        for (calendar, expected) in [
            ("*-*-* 02:30:00", "2027-01-06 02:30"),
            ("*-*-* 06,18:00:00", "2027-01-05 18:00"),
            ("*-*-* *:00/15:00", "2027-01-05 08:15"),
            ("Mon *-*-* 00:00:00", "2027-01-11 00:00"),
            ("Fri..Sun *-*-* 07..09:00:00", "2027-01-08 07:00"),
            ("Mon *-*-01..07 03:00:00", "2027-02-01 03:00"),
            ("*-01,04,07,10-01 00:00:00", "2027-04-01 00:00"),
            ("*-*~01 23:00:00", "2027-01-31 23:00"),
        ] {
            assert_eq!(next(calendar, "2027-01-05 08:00"), Some(at(expected)), "{calendar}");
        }
        assert_eq!(calendar_as_cron("2030-01-01 00:00:00"), None);
    }

    #[test]
    fn any_daily_time_survives() {
        check((0..24u32, 0..60u32, 1..60u32), |(hour, minute, second)| {
            let time = format!("{hour:02}:{minute:02}:{second:02}");
            assert_eq!(next(&format!("*-*-* {time} UTC"), "2027-01-05 00:00"), Some(at(&format!("2027-01-05 {time}"))));
        });
        check("[-*0-9:.,/~ MonL]{0,24}", |text| {
            assert!(calendar_as_cron(&text).is_none_or(|calendar| calendar.cron.split(' ').count() == 6));
        });
    }

    #[test]
    fn success_needs_a_finished_run() {
        let timer = "Id=a.timer\nLoadState=loaded\nActiveState=active\nUnit=a.service\nAccuracyUSec=1min\n\
                     TimersMonotonic={ OnUnitActiveUSec=1h 30min ; next_elapse=0 }\nTimersMonotonic={ OnBootUSec=5min ; next_elapse=0 }\n";
        let exit = "ExecMainExitTimestamp=Tue 2027-01-05 08:00:00 UTC";
        for (service, last_success) in [
            (format!("ActiveState=inactive\nResult=success\n{exit}"), json!("2027-01-05T08:00:00Z")),
            ("ActiveState=inactive\nResult=success\nExecMainExitTimestamp=".into(), json!(null)),
            (format!("ActiveState=activating\nResult=success\n{exit}"), json!(null)),
            (format!("ActiveState=failed\nResult=exit-code\n{exit}"), json!(null)),
        ] {
            let rows = timer_rows(timer, &format!("Id=a.service\n{service}\n"), Zone::UTC);
            let row = serde_json::to_value(&rows.items[0]).unwrap();
            assert_eq!(
                (&row["last_success"], &row["interval"], &row["delay"]),
                (&last_success, &json!(5400), &json!(60))
            );
        }
        assert_eq!(
            timer_rows("Id=b.timer\nLoadState=not-found\n", "", Zone::UTC).flaws,
            ["the timer b.timer is not-found"]
        );
    }
}
