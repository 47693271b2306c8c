//! A week of one job through its rule, its incidents, the holds and the routing.
//!
//! The time is a variable, and the source is a list in memory. After the configuration is loaded, no file, socket,
//! store or clock is used.

use std::sync::Arc;

use chrono::TimeDelta;

use super::{alerting::Alerting, audit, holds::Holds};
use crate::{
    config::{Config, Job, tests::load_text},
    formats::Rows,
    incidents::{Change, IncidentContext, JobState, Note, ProvisionalIds},
    model::{Alert, Time},
    testing::{at, value},
};

const CONFIG: &str = r#"
timezone = "UTC"

[sinks.chat]
kind   = "log"
levels = ["P2", "P3"]

[sinks.pager]
kind   = "log"
levels = ["P1"]

[jobs.backups]
kind     = "staleness"
source   = { kind = "inline", items = [] }
interval = "24h"
grace    = "90m"
level    = "P2"
remind   = "12h"
escalate = { after = "6h", to = "P1" }
mute     = ["Sat 00:00-09:00"]
"#;

struct Simulation {
    config: Config,
    job: Arc<Job>,
    job_state: JobState,
    holds: Holds,
    next_incident_id: i64,
    now: Time,
    /// Each alert, as `time #incident subject event level -> sinks`.
    alerts: Vec<String>,
}

impl Simulation {
    fn starting_at(now: Time) -> Simulation {
        let config = load_text(CONFIG).unwrap_or_else(|problems| panic!("{problems}"));
        let job = config.jobs["backups"].clone();
        let holds = Holds::new(Vec::new());
        Simulation { config, job, job_state: JobState::default(), holds, next_incident_id: 1, now, alerts: Vec::new() }
    }

    /// Runs the job on a source that lists each backup with its last success.
    fn run(&mut self, backups: &[(&str, Time)]) {
        let row = |(name, time): &(&str, Time)| {
            value(&serde_json::json!({ "id": name, "last_success": time.to_rfc3339() }).to_string())
        };
        let rows = Rows::of(backups.iter().map(row).collect());
        let context = audit::context(&self.job, &self.config, self.now);
        let outcome = self.job.audit.judge(Some(rows), &self.job_state, &context);
        self.apply(|job_state, context| job_state.settle(outcome, context));
    }

    /// Does what the scheduler does between runs.
    fn send_what_is_due(&mut self) {
        if !self.holds.take_due(&self.config, self.now, |_| false).send_due.is_empty() {
            self.apply(|job_state, context| job_state.send_due(context));
        }
    }

    fn apply(&mut self, change: impl FnOnce(&mut JobState, &IncidentContext<'_>) -> Vec<Change>) {
        let profile = &self.job.profile;
        let alerting = Alerting { profile, config: &self.config, now: self.now };
        let hold = self.holds.on(profile, &self.config, self.now);
        let ids = ProvisionalIds::default();
        let mut changes =
            alerting.with_context(|subject| hold.covers(subject), &ids, |context| change(&mut self.job_state, context));

        let first_id = self.next_incident_id;
        self.next_incident_id += ids.count() as i64;
        ids.replace(first_id, &mut self.job_state, &mut changes);
        self.holds.note_state(profile, &self.job_state, &self.config, self.now);

        for mut change in changes {
            let Some(mut notice) = change.notice.take() else { continue };
            let alert = alerting.make_alert(&mut notice, change.subject());
            let sinks: Vec<_> = notice.sinks.iter().map(|(sink, _)| sink.as_str()).collect();
            let time = alert.at.format("%a %H:%M");
            let Alert { incident, event, level, .. } = alert;
            self.alerts.push(format!("{time} #{incident} {} {event} {level} -> {}", change.key, sinks.join("+")));
        }
    }
}

#[test]
fn a_week_of_nightly_backups() {
    let monday = at("2027-01-04 00:00");
    let two_at_night = |day: i64| monday + TimeDelta::days(day) + TimeDelta::hours(2);
    // The database's backup is missed on Tuesday. That of the files is missed on Saturday, during the mute.
    let successes = [("db", [-1, 0, 2, 3, 4, 5, 6]), ("files", [-1, 0, 1, 2, 3, 4, 6])];
    let ack_at = at("2027-01-09 10:15");

    let mut week = Simulation::starting_at(monday);
    for quarter_hour in 0..7 * 24 * 4 {
        let now = monday + TimeDelta::minutes(15 * quarter_hour);
        week.now = now;
        if quarter_hour % 4 == 0 {
            let last_success = |days: [i64; 7]| days.map(two_at_night).into_iter().rfind(|time| *time <= now).unwrap();
            week.run(&successes.map(|(name, days)| (name, last_success(days))));
        }
        if now == ack_at {
            week.apply(|job_state, context| job_state.ack(|id| id == 2, &Note::default(), context).changes);
        }
        week.send_what_is_due();
    }

    assert_eq!(
        week.alerts,
        [
            "Tue 04:00 #1 db opened P2 -> chat",
            "Tue 10:00 #1 db escalated P1 -> pager",
            "Tue 22:00 #1 db reminder P1 -> pager",
            "Wed 02:00 #1 db resolved P1 -> chat+pager",
            "Sat 09:00 #2 files opened P2 -> chat",
            "Sat 10:15 #2 files acked P2 -> chat",
            "Sun 02:00 #2 files resolved P2 -> chat",
        ]
    );
}
