//! The `systemd` source, with a script in place of `systemctl`.

use std::process::Command;

use chrono::{DateTime, NaiveDateTime, TimeDelta, Utc};
use fastrand::Rng;

use crate::{
    schedules::CLOCK_CHANGES,
    support::{site::Ran, *},
};

const SYSTEMD_TIME: &str = "%a %Y-%m-%d %H:%M:%S UTC";
const TIMERS_JOB: &str = "[jobs.timers]\nkind = 'staleness'\nsource = { kind = 'systemd', units = ['*'] }\n";

fn site_in(host_zone: &str, keys: &str) -> Site {
    let site = Site::new(&format!("timezone = 'UTC'\n{TIMERS_JOB}{keys}"));
    site.script("bin/systemctl", "case \"$*\" in *.timer) cat timers;; *) cat units;; esac");
    let path = format!("{}:/usr/bin:/bin", site.path("bin").display());
    site.with_env("PATH", path).with_env("TZ", host_zone)
}

/// Describes a timer. The first value of a property counts, so `properties` replace the defaults.
fn timer(name: &str, properties: &str) -> String {
    format!(
        "Id={name}.timer\n{properties}\nLoadState=loaded\nActiveState=active\nUnit={name}.service\n\
         ActiveEnterTimestamp=Fri 2027-01-01 00:00:00 UTC\n\n"
    )
}

fn on_calendar(calendar: &str) -> String {
    format!("TimersCalendar={{ OnCalendar={calendar} ; next_elapse=(null) }}")
}

fn unit(id: &str, properties: &str) -> String {
    format!("Id={id}\n{properties}\nLoadState=loaded\nActiveState=inactive\nResult=success\n\n")
}

#[test]
fn a_slot_that_the_clocks_skip_is_not_expected() {
    let site = site_in("Europe/Berlin", "");
    site.write("timers", timer("a", &on_calendar("*-*-* 02:30:00")));
    site.write("units", unit("a.service", "ExecMainExitTimestamp=Sat 2027-03-27 01:31:00 UTC"));
    assert_eq!(site.reasons(&["--at", "2027-03-28 23:00"]), ["a.timer on_time"]);
    assert_eq!(site.reasons(&["--at", "2027-03-29 13:00"]), ["a.timer stale"]);
}

#[test]
fn a_failed_timer_fails_and_a_stopped_one_is_left_out() {
    let site = site_in("UTC", "");
    let daily = on_calendar("*-*-* 00:00:00");
    let failed = timer("failed", &format!("ActiveState=failed\nResult=resources\n{daily}"));
    site.write("timers", failed + &timer("stopped", &format!("ActiveState=inactive\n{daily}")));
    site.write("units", unit("failed.service", "ExecMainExitTimestamp=Tue 2027-01-05 00:00:10 UTC"));

    let findings = site.findings(&["--at", "2027-01-05 08:00"]);
    assert_eq!(lines(&findings, &["subject", "verdict"]), ["failed.timer fail"]);
    assert!(findings[0]["summary"].as_str().unwrap().contains("the timer failed: resources"));
}

#[test]
fn the_trigger_counts_where_there_is_nothing_to_run() {
    let triggered = format!("LastTriggerUSec=Tue 2027-01-05 00:00:00 UTC\n{}", on_calendar("*-*-* 00:00:00"));
    let tested = "ConditionTimestamp=Tue 2027-01-05 00:00:00 UTC";
    let cases = [
        ("a.target", String::new()),
        ("b.service", format!("ConditionResult=no\n{tested}")),
        ("c.service", "Result=exec-condition".to_owned()),
        ("d.service", "ConditionResult=no\nConditionTimestamp=".to_owned()),
        ("e.service", format!("ActiveState=failed\nResult=exit-code\nConditionResult=yes\n{tested}")),
        ("f.target", "LoadState=not-found".to_owned()),
    ];
    let site = site_in("UTC", "");
    site.write("timers", cases.each_ref().map(|(id, _)| timer(&id[..1], &format!("Unit={id}\n{triggered}"))).concat());
    site.write("units", cases.map(|(id, properties)| unit(id, &properties)).concat());

    let reasons = |at| lines(&site.findings(&["--at", at]), &["subject", "reason"]);
    let never_ran = ["d.timer never_ran", "e.timer never_ran", "f.timer never_ran"];
    let on_time = ["a.timer on_time", "b.timer on_time", "c.timer on_time"];
    assert_eq!(sorted(reasons("2027-01-05 08:00")), [on_time, never_ran].concat());
    let stale = ["a.timer stale", "b.timer stale", "c.timer stale"];
    assert_eq!(sorted(reasons("2027-01-07 08:00")), [stale, never_ran].concat());
}

#[test]
fn an_interval_that_counts_from_the_end_waits_for_a_run_but_not_for_ever() {
    let site = site_in("UTC", "");
    site.write("timers", timer("a", "TimersMonotonic={ OnUnitInactiveUSec=10min ; next_elapse=0 }"));
    site.write(
        "units",
        unit("a.service", "ActiveState=activating\nExecMainStartTimestamp=Tue 2027-01-05 08:00:00 UTC"),
    );
    assert_eq!(site.reasons(&["--at", "2027-01-05 08:19"]), ["a.timer not_due"]);
    assert_eq!(site.reasons(&["--at", "2027-01-05 15:00"]), ["a.timer never_ran"]);

    site.write("units", unit("a.service", "ExecMainExitTimestamp=Tue 2027-01-05 08:20:00 UTC"));
    assert_eq!(site.reasons(&["--at", "2027-01-05 08:34"]), ["a.timer on_time"]);
    assert_eq!(site.reasons(&["--at", "2027-01-05 08:36"]), ["a.timer stale"]);
}

#[test]
fn a_long_run_raises_no_alert_and_a_run_after_a_failure_ends_none() {
    let hook = Hook::new();
    let site = site_in("UTC", &format!("schedule = '1s'\n{}", hook.sink("hook")));
    let ago = |minutes| (now() - TimeDelta::minutes(minutes)).format(SYSTEMD_TIME).to_string();
    let every = |interval| {
        let trigger = format!("TimersMonotonic={{ OnUnitInactiveUSec={interval} ; next_elapse=0 }}");
        timer("a", &format!("{trigger}\nActiveEnterTimestamp={}", ago(600)))
    };
    let running =
        |minutes| unit("a.service", &format!("ActiveState=activating\nInactiveExitTimestamp={}", ago(minutes)));

    // The long interval lets the job see a success of half an hour ago without an alert.
    site.write("timers", every("1h"));
    site.write("units", unit("a.service", &format!("ExecMainExitTimestamp={}", ago(30))));
    let daemon = site.start();
    daemon.runs("timers", 1);
    site.write("units", running(20));
    site.write("timers", every("10min"));
    daemon.settles("timers");
    assert!(hook.events().is_empty());

    site.write("units", unit("a.service", "ActiveState=failed\nResult=exit-code"));
    hook.wait_for(1);
    site.write("units", running(0));
    daemon.settles("timers");
    assert_eq!(hook.events(), ["a.timer opened"]);
}

#[test]
fn calendars_keep_their_meaning() {
    let cases = [
        ("*-*-* 06,18:00:00", "2027-01-01T06:00"),
        ("*-*-* *:00/15:00", "2027-01-01T00:15"),
        ("Sat..Sun *-*-* 07..09:00:00", "2027-01-02T07:00"),
        ("Mon *-*-08..14 03:00:00", "2027-01-11T03:00"),
        ("*-01,04,07,10-01 00:00:00", "2027-04-01T00:00"),
        ("*-*~01,15 00:00:00", "2027-01-17T00:00"),
        ("*-*~02 00:00:00", "2027-01-30T00:00"),
        ("*-02~01 23:00:00 Asia/Tokyo", "2027-02-28T14:00"),
        ("Fri *-*~07/1 00:00:00", "2027-01-29T00:00"),
        ("2030-01-01 00:00:00", "2030-01-01T00:00"),
    ];
    let site = site_in("UTC", "");
    site.write("units", "");
    for (calendar, expected) in cases {
        site.write("timers", timer("a", &on_calendar(calendar)));
        let finding = &site.findings(&["--at", "2027-01-01 00:01"])[0];
        assert_eq!(finding["details"]["expected_at"], format!("{expected}:00Z"), "{finding}");
    }

    site.write("timers", timer("a", &on_calendar("*-*-* *:*:00/2.500000")));
    assert_eq!(site.reasons(&["--at", "2027-01-01 00:01"]), ["a.timer bad_item"]);
}

#[test]
fn a_timer_for_one_date_is_due_once() {
    let site = site_in("UTC", "");
    let once = on_calendar("2027-01-05 08:00:00");
    site.write("timers", timer("done", &once) + &timer("missed", &once));
    site.write("units", unit("done.service", "ExecMainExitTimestamp=Tue 2027-01-05 08:00:10 UTC"));
    assert_eq!(sorted(site.reasons(&["--at", "2027-01-05 09:01"])), ["done.timer on_time", "missed.timer never_ran"]);
}

/// Returns a part of a calendar whose values are between `first` and `last`.
fn random_part(rng: &mut Rng, first: u32, last: u32) -> String {
    let entry = |rng: &mut Rng| {
        let start = rng.u32(first..last);
        let end = rng.u32(start + 1..=last);
        match rng.u8(..6) {
            0 => format!("{start}/{}", rng.u32(1..=last - start)),
            1 => format!("{start}..{end}"),
            2 => format!("{start}..{end}/{}", rng.u32(1..=end - start)),
            _ => start.to_string(),
        }
    };
    match rng.u8(..5) {
        0 => "*".to_owned(),
        1 => format!("{},{}", entry(rng), entry(rng)),
        _ => entry(rng),
    }
}

/// Half of the calendars are due daily and in the small hours, so that they meet the clock change.
fn random_calendar(rng: &mut Rng) -> String {
    let minute = random_part(rng, 0, 59);
    if rng.bool() {
        let hour = if rng.u8(..4) == 0 { "23".to_owned() } else { random_part(rng, 0, 3) };
        return format!("*-*-* {hour}:{minute}:00");
    }

    let weekday = rng.choice(["", "", "", "Mon..Fri ", "Fri..Sun ", "Sun ", "Tue,Sat "]).unwrap();
    let year = rng.choice(["*", "*", "*", "2026", "2025..2027", "2025/2"]).unwrap();
    let month = if rng.bool() { "*".to_owned() } else { random_part(rng, 1, 12) };
    let day = match rng.u8(..6) {
        0 => format!("~{}/{}", rng.u32(7..=25), rng.u32(1..=6)),
        1 => format!("~{},{}", rng.u32(1..=25), rng.u32(1..=25)),
        2 => format!("~{}..{}/{}", rng.u32(1..=10), rng.u32(15..=25), rng.u32(1..=4)),
        _ => format!("-{}", random_part(rng, 1, 31)),
    };
    format!("{weekday}{year}-{month}{day} {}:{minute}:{}", random_part(rng, 0, 23), rng.u32(..60))
}

/// Returns the normal form of a calendar, and its next slots, as systemd gives them.
fn ask_systemd(calendar: &str, start: DateTime<Utc>) -> (String, Vec<DateTime<Utc>>) {
    let mut command = Command::new("systemd-analyze");
    command.args(["calendar", "--iterations=8", &format!("--base-time=@{}", start.timestamp()), calendar]);
    let output = Ran::of(command.env("TZ", "UTC").env("LC_ALL", "C")).exits(0).stdout;

    let normal_form = output.lines().find_map(|line| line.trim().strip_prefix("Normalized form: ")).unwrap();
    let values = output.lines().filter_map(|line| Some(line.split_once(": ")?.1));
    let slots = values.filter_map(|value| NaiveDateTime::parse_from_str(value, SYSTEMD_TIME).ok());
    (normal_form.to_owned(), slots.map(|slot| slot.and_utc()).collect())
}

#[test]
#[ignore = "needs systemd-analyze"]
fn timers_have_the_slots_that_systemd_gives() {
    let mut rng = Rng::with_seed(14);
    let mut differences = Vec::new();

    for (zone, change) in CLOCK_CHANGES {
        // Each slot becomes a timer that was started at the slot before it.
        let mut cases = Vec::new();
        for _ in 0..40 {
            let minutes_before = rng.choice([1500, 130, 5]).unwrap();
            let mut started_at = change.parse::<DateTime<Utc>>().unwrap() - TimeDelta::minutes(minutes_before);
            let (mut calendar, slots) = ask_systemd(&format!("{} {zone}", random_calendar(&mut rng)), started_at);
            // A calendar that names no zone is in the host's.
            if rng.bool() {
                calendar = calendar.trim_end_matches(zone).trim_end().to_owned();
            }
            for slot in slots {
                cases.push((calendar.clone(), started_at, slot));
                started_at = slot;
            }
        }
        assert!(cases.len() > 200);

        let site = site_in(zone, "");
        let timers = cases.iter().enumerate().map(|(index, (calendar, started_at, _))| {
            let started = format!("ActiveEnterTimestamp={}", started_at.format(SYSTEMD_TIME));
            timer(&format!("{index:04}"), &format!("{started}\n{}", on_calendar(calendar)))
        });
        site.write("timers", timers.collect::<String>());
        site.write("units", "");

        let mut findings = site.findings(&["--at", "2199-12-31 00:00"]);
        findings.sort_by_key(|finding| finding["subject"].to_string());
        assert_eq!(findings.len(), cases.len());
        for ((calendar, started_at, slot), finding) in cases.into_iter().zip(findings) {
            let found = &finding["details"]["expected_at"];
            if *found != slot.format("%Y-%m-%dT%H:%M:%SZ").to_string() {
                differences.push(format!("`{calendar}` in {zone} after {started_at}: {found}, not {slot}"));
            }
        }
    }
    assert!(differences.is_empty(), "{} differences from systemd:\n{}", differences.len(), differences.join("\n"));
}
