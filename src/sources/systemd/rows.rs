//! Builds a row for each timer, from what systemd says about the timer and about the unit that it starts.

use std::collections::{HashMap, HashSet};

use super::unit::{Unit, parse_seconds, parse_units};
use crate::{
    expr::{Record, Value},
    formats::Rows,
    model::{Time, Zone, stamp},
};

pub(super) const TIMER_PROPERTIES: &str = "Id,LoadState,ActiveState,Result,ActiveEnterTimestamp,Unit,TimersCalendar,\
    TimersMonotonic,LastTriggerUSec,NextElapseUSecRealtime,AccuracyUSec,RandomizedDelayUSec";
pub(super) const SERVICE_PROPERTIES: &str = "Id,Names,LoadState,ActiveState,SubState,Result,InactiveExitTimestamp,\
    ExecMainStartTimestamp,ExecMainExitTimestamp,ConditionResult,ConditionTimestamp";

/// Builds a row for each timer, from what `systemctl show` printed for the timers and for their services.
pub(super) fn timer_rows(timers: &str, services: &str, host_zone: Zone) -> Rows {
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
        let last_run = service.map(|service| LastRun::of(service, &timer)).unwrap_or_default();
        rows.items.push(timer_row(&timer, &last_run, host_zone));
    }
    rows
}

/// The latest run of the unit that a timer starts. The default is a unit that has never run.
#[derive(Default)]
struct LastRun<'a> {
    started_at: Option<Time>,
    is_running: bool,
    /// The start of a run that has not ended, which can be before its main process started.
    running_since: Option<Time>,
    /// systemd's word for how the run ended, if it has ended.
    result: Option<&'a str>,
    succeeded_at: Option<Time>,
}

impl<'a> LastRun<'a> {
    fn of(unit: &Unit<'a>, timer: &Unit<'_>) -> Self {
        let started_at = unit.time("ExecMainStartTimestamp");
        let is_running = matches!(unit.get("ActiveState"), Some("activating" | "deactivating"))
            || unit.get("SubState") == Some("running");
        if is_running {
            let running_since = unit.time("InactiveExitTimestamp").or(started_at);
            return LastRun { started_at, is_running, running_since, ..LastRun::default() };
        }

        if has_nothing_to_run(unit) {
            let succeeded_at = timer.time("LastTriggerUSec");
            return LastRun { started_at, succeeded_at, ..LastRun::default() };
        }

        // `Result` is `success` also before the first run.
        let exited_at = unit.time("ExecMainExitTimestamp");
        let result = unit.get("Result").filter(|result| *result != "success" || exited_at.is_some());
        let succeeded_at = if result == Some("success") { exited_at } else { None };
        LastRun { started_at, result, succeeded_at, ..LastRun::default() }
    }
}

/// Tells whether the timer's trigger was all that had to happen: the unit has no process, as with a target, or its own
/// condition said that there was nothing to do.
fn has_nothing_to_run(unit: &Unit<'_>) -> bool {
    let is_broken =
        unit.get("ActiveState") == Some("failed") || unit.get("LoadState").is_some_and(|state| state != "loaded");
    let is_service = unit.get("Id").is_some_and(|id| id.ends_with(".service"));
    // `ConditionResult` is `no` also before the conditions are first tested.
    let was_skipped = (unit.get("ConditionResult") == Some("no") && unit.get("ConditionTimestamp").is_some())
        || unit.get("Result") == Some("exec-condition");
    !is_broken && (was_skipped || !is_service)
}

fn timer_row(timer: &Unit<'_>, last_run: &LastRun<'_>, host_zone: Zone) -> Value {
    let time_field = |time: Option<Time>| Value::from(time.map(stamp));

    let calendars: Vec<&str> = timer.triggers("TimersCalendar").map(|(_, calendar)| calendar).collect();
    let cron = (!calendars.is_empty()).then(|| calendars.join(" | "));
    let interval = if cron.is_some() { None } else { interval_seconds(timer) };
    let counts_from_end =
        interval.is_some() && timer.triggers("TimersMonotonic").any(|(name, _)| name.starts_with("OnUnitInactive"));

    // A timer that fires only at boot has no due time to miss.
    let repeats = cron.is_some() || interval.is_some();
    let is_enabled = repeats && timer.get("ActiveState") == Some("active");
    let has_failed = timer.get("ActiveState") == Some("failed");
    let failure = has_failed.then(|| format!("the timer failed: {}", timer.get("Result").unwrap_or("no cause given")));

    let seconds_in = |property| timer.get(property).and_then(parse_seconds).unwrap_or(0);
    let delay = seconds_in("AccuracyUSec") + seconds_in("RandomizedDelayUSec");

    Record::of([
        ("id", timer.get("Id").into()),
        ("service", timer.get("Unit").into()),
        ("enabled", is_enabled.into()),
        ("auto_disabled", failure.into()),
        ("last_success", time_field(last_run.succeeded_at)),
        ("last_result", last_run.result.into()),
        ("running", last_run.is_running.into()),
        ("running_since", time_field(last_run.running_since)),
        ("started_at", time_field(last_run.started_at)),
        ("created_at", time_field(timer.time("ActiveEnterTimestamp"))),
        ("last_trigger", time_field(timer.time("LastTriggerUSec"))),
        ("next_elapse", time_field(timer.time("NextElapseUSecRealtime"))),
        ("cron", cron.into()),
        ("cron_dialect", "systemd".into()),
        ("timezone", host_zone.name().into()),
        ("interval", interval.into()),
        ("counts_from_end", counts_from_end.into()),
        ("delay", delay.into()),
    ])
}

/// Returns a timer's shortest repeating interval.
fn interval_seconds(timer: &Unit<'_>) -> Option<i64> {
    let repeating = timer.triggers("TimersMonotonic").filter(|(name, _)| name.starts_with("OnUnit"));
    repeating.filter_map(|(_, span)| parse_seconds(span)).min()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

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
