//! Timers and their services, from `systemctl show`.

use std::collections::HashMap;

use chrono::NaiveDateTime;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Limits, ReadContext};
use crate::{
    expr::{Record, Value},
    formats::Rows,
    model::{
        Time,
        setting::{List, ValidationErrors},
        stamp,
    },
    time::{Cron, Span, Zone},
    transport::process::Program,
};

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

struct Unit<'a>(Vec<(&'a str, &'a str)>);

impl SystemdReader {
    pub(super) fn check(&self, conflicts: &mut ValidationErrors) {
        conflicts.add_if(self.units.is_empty(), "units", "`units` is empty; name timers, or \"*\" for all");
        conflicts.add_if(
            self.units.iter().any(|unit| unit.ends_with(".service")),
            "units",
            "name the timer, not its service",
        );
    }

    async fn show(
        &self,
        properties: &str,
        units: Vec<String>,
        setting: &ReadContext,
        limits: Limits,
    ) -> Result<String, String> {
        let manager = if self.user { "--user" } else { "--system" };
        let options = ["systemctl", manager, "show", "--all", "--no-pager", "--property", properties, "--"];
        let mut program = Program::new(options.map(String::from).into_iter().chain(units).collect(), &setting.dir);
        // Some times ignore --timestamp, and are always printed in the local zone.
        program.env = vec![("TZ".into(), "UTC".into()), ("LC_ALL".into(), "C".into())];
        match program.run(None, Some(limits.max_size)).await? {
            output if output.exit_code == 0 => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
            output => Err(format!("systemctl failed with {}", output.describe())),
        }
    }

    pub(super) async fn list(&self, setting: &ReadContext, limits: Limits) -> Result<Rows, String> {
        let names = self.units.iter().map(|unit| format!("{}.timer", unit.trim_end_matches(".timer")));
        let timers = self.show(TIMER_PROPERTIES, names.collect(), setting, limits).await?;
        let targets: Vec<String> = units(&timers).filter_map(|timer| timer.get("Unit").map(str::to_owned)).collect();
        let services = if targets.is_empty() {
            String::new()
        } else {
            self.show(SERVICE_PROPERTIES, targets, setting, limits).await?
        };
        Ok(rows(&timers, &services, Zone::of_host()))
    }
}

fn units(shown: &str) -> impl Iterator<Item = Unit<'_>> {
    let blocks = shown.split("\n\n").map(|block| Unit(block.lines().filter_map(|line| line.split_once('=')).collect()));
    blocks.filter(|unit| unit.get("Id").is_some())
}

impl<'a> Unit<'a> {
    fn all(&self, name: &str) -> impl Iterator<Item = &'a str> {
        self.0
            .iter()
            .filter(move |(key, value)| *key == name && !matches!(*value, "" | "n/a" | "0"))
            .map(|(_, value)| *value)
    }

    fn get(&self, name: &str) -> Option<&'a str> {
        self.all(name).next()
    }

    fn time(&self, name: &str) -> Option<Time> {
        NaiveDateTime::parse_from_str(self.get(name)?, "%a %Y-%m-%d %H:%M:%S UTC").ok().map(|time| time.and_utc())
    }

    /// The settings in lines such as `{ OnCalendar=*-*-* 02:30:00 ; next_elapse=… }`.
    fn triggers(&self, name: &str) -> impl Iterator<Item = (&'a str, &'a str)> {
        let each = self.all(name).flat_map(|line| line.split('{'));
        each.filter_map(|trigger| trigger.split(" ;").next()?.trim().split_once('='))
    }
}

fn rows(timers: &str, services: &str, host: Zone) -> Rows {
    let services: Vec<Unit<'_>> = units(services).collect();
    let by_name: HashMap<&str, &Unit<'_>> = services
        .iter()
        .flat_map(|unit| {
            unit.all("Id").chain(unit.all("Names")).flat_map(str::split_whitespace).map(move |name| (name, unit))
        })
        .collect();
    let (mut rows, mut listed) = (Rows::default(), Vec::new());
    for timer in units(timers) {
        let id = timer.get("Id").unwrap_or_default();
        // `show` is content to describe a unit that does not exist.
        match timer.get("LoadState") {
            _ if listed.contains(&id) => {}
            Some("loaded" | "masked") => {
                rows.items.push(row(&timer, timer.get("Unit").and_then(|name| by_name.get(name).copied()), host))
            }
            state => rows.add_flaw(format!("the timer {id} is {}", state.unwrap_or("not loaded"))),
        }
        listed.push(id);
    }
    rows
}

fn row(timer: &Unit<'_>, service: Option<&Unit<'_>>, host: Zone) -> Value {
    let time = |time: Option<Time>| Value::from(time.map(stamp));
    let property = |name| service.and_then(|service| service.get(name));
    let (started, exited) = service.map_or((None, None), |service| {
        (service.time("ExecMainStartTimestamp"), service.time("ExecMainExitTimestamp"))
    });
    let running = matches!(property("ActiveState"), Some("activating" | "deactivating"))
        || property("SubState") == Some("running");
    // `success` is also the value before any run, and during one.
    let result = property("Result").filter(|result| !running && (exited.is_some() || *result != "success"));

    let calendars: Option<Vec<_>> =
        timer.triggers("TimersCalendar").map(|(_, calendar)| calendar_as_cron(calendar)).collect();
    let calendars = calendars.filter(|all| !all.is_empty() && all.iter().all(|(_, zone)| *zone == all[0].1));
    let cron = calendars.as_ref().map(|all| all.iter().map(|(cron, _)| cron.as_str()).collect::<Vec<_>>().join(" | "));
    let repeats = timer
        .triggers("TimersMonotonic")
        .filter(|(name, _)| name.starts_with("OnUnit"))
        .filter_map(|(_, span)| seconds(span));
    let (last_trigger, next_elapse) = (timer.time("LastTriggerUSec"), timer.time("NextElapseUSecRealtime"));
    let last_gap = next_elapse.zip(last_trigger).map(|(next, last)| (next - last).num_seconds()).filter(|gap| *gap > 0);
    let interval = repeats.min().or(last_gap).filter(|_| cron.is_none());
    let delay: i64 = ["AccuracyUSec", "RandomizedDelayUSec"].iter().filter_map(|name| seconds(timer.get(name)?)).sum();
    Record::of([
        ("id", timer.get("Id").into()),
        ("service", timer.get("Unit").into()),
        // A timer that fires only at boot has no due time to miss.
        ("enabled", (timer.get("ActiveState") == Some("active") && (cron.is_some() || interval.is_some())).into()),
        ("last_success", time(exited.filter(|_| result == Some("success")))),
        ("last_result", result.into()),
        ("running", running.into()),
        ("started_at", time(started)),
        ("created_at", time(timer.time("ActiveEnterTimestamp"))),
        ("last_trigger", time(last_trigger)),
        ("next_elapse", time(next_elapse)),
        ("cron", cron.into()),
        ("timezone", calendars.and_then(|all| all[0].1).unwrap_or(host).0.name().into()),
        ("interval", interval.into()),
        ("delay", delay.into()),
    ])
}

/// A span as systemd prints it: `1h 30min`, `1month 2w`.
fn seconds(span: &str) -> Option<i64> {
    let part = |part: &str| match (part.strip_suffix("month"), part.strip_suffix('y')) {
        (Some(months), _) => Some(months.parse::<i64>().ok()?.checked_mul(2_629_800)?),
        (_, Some(years)) => Some(years.parse::<i64>().ok()?.checked_mul(31_557_600)?),
        _ if part.ends_with("us") => Some(0),
        _ => Some(part.parse::<Span>().ok()?.0.num_seconds()),
    };
    span.split_whitespace().map(part).try_fold(0i64, |sum, part| sum.checked_add(part?))
}

/// A calendar in systemd's normal form, `[Mon..Fri] *-*-* 02:30:00 [zone]`, as six cron fields.
fn calendar_as_cron(calendar: &str) -> Option<(String, Option<Zone>)> {
    let mut words = calendar.split_whitespace().peekable();
    // A leading + makes the weekday and the day of the month both count, as they do for systemd.
    let weekdays = words
        .next_if(|word| word.starts_with(char::is_alphabetic))
        .map_or("*".into(), |days| format!("+{}", days.replace("..Sun", "..7")));
    let (date, time) = (words.next()?.replace("~01", "-L"), words.next()?);
    let zone = words.next().map(str::parse).transpose().ok()?;
    let ["*", month, day] = date.split('-').collect::<Vec<_>>()[..] else { return None };
    let [hour, minute, second] = time.split(':').collect::<Vec<_>>()[..] else { return None };
    let cron = format!("{second} {minute} {hour} {day} {month} {weekdays}").replace("..", "-");
    Cron::from_data(&cron).ok().map(|_| (cron, zone))
}

#[cfg(test)]
mod tests {
    use chrono_tz::UTC;
    use serde_json::json;

    use super::*;
    use crate::testing::{at, check};

    fn next(calendar: &str, after: &str) -> Option<Time> {
        Cron::from_data(&calendar_as_cron(calendar)?.0).unwrap().next_after(at(after), UTC)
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
            assert!(calendar_as_cron(&text).is_none_or(|(cron, _)| cron.split(' ').count() == 6));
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
            let rows = rows(timer, &format!("Id=a.service\n{service}\n"), Zone(UTC));
            let row = serde_json::to_value(&rows.items[0]).unwrap();
            assert_eq!(
                (&row["last_success"], &row["interval"], &row["delay"]),
                (&last_success, &json!(5400), &json!(60))
            );
        }
        assert_eq!(rows("Id=b.timer\nLoadState=not-found\n", "", Zone(UTC)).flaws, ["the timer b.timer is not-found"]);
    }
}
