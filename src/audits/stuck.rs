//! The `stuck` audit: is running work getting anywhere?
//!
//! Four rules are tried in order, and the first that applies fails the work: `overrun`, `slow`, `stalled` and
//! `silent`. Work to which none applies is `moving`.

mod trail;
mod work;

use std::path::Path;

use chrono::TimeDelta;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use strum::IntoStaticStr;

pub use self::trail::Trail;
use self::work::Work;
use super::{
    Context, Memory, Outcome, Past,
    grouping::group,
    item::{Item, bad_item, with_assumed_zone},
};
use crate::{
    formats::Rows,
    model::{
        Details, Finding, Time, UpgradeStep, Verdict, say,
        setting::{ConfigPath, ValidationErrors},
        stamp,
    },
    sources::log::Logs,
    time::Limit,
};

pub const FIELDS: &[&str] = &["id", "started_at", "progress", "heartbeat_at", "log", "note", "owner"];

/// Work is `slow` if it has not reached `min_progress` in this time. The limit is generous, because it applies to
/// work of which nothing else is known.
const DEFAULT_SLOW_AFTER: TimeDelta = TimeDelta::hours(2);
/// The percentage from which long work is no longer `slow`: at half way, it has less ahead of it than behind it.
const DEFAULT_MIN_PROGRESS: f64 = 50.0;
/// Work is `stalled` if its progress has not changed in this time. Progress often moves in steps, so a shorter
/// pause proves little.
const DEFAULT_STALL_AFTER: TimeDelta = TimeDelta::minutes(30);
/// A stall must also last this many heartbeats, because work that reports rarely has had few chances to show progress.
const DEFAULT_STALL_BEATS: u32 = 3;
/// Work is `silent` if its log has not changed in this time. Work without a log has no default limit, because
/// nothing says how often its heartbeats should come.
const DEFAULT_SILENT_AFTER_WITH_LOG: TimeDelta = TimeDelta::minutes(15);

#[derive(Clone, Deserialize, JsonSchema)]
pub struct Stuck {
    /// `overrun` after this long. No default.
    max_runtime: Option<Limit>,
    /// `slow` after this long with progress below `min_progress`. Default: "2h".
    slow_after: Option<Limit>,
    /// In percent. Default: 50.
    min_progress: Option<f64>,
    /// `stalled` when progress has not changed for this long. Default: "30m".
    stall_after: Option<Limit>,
    /// And, where heartbeats are given, for this many of them, unless they have stopped too. Default: 3.
    stall_beats: Option<u32>,
    /// `silent` after this long without a sign of life. Default: "15m" with a log, else never.
    silent_after: Option<Limit>,
    /// Where relative `log` paths start. Lines are quoted only from logs inside it.
    log_dir: Option<ConfigPath>,
}

/// The rule that a piece of work has broken.
#[derive(Clone, Copy, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
enum Reason {
    Overrun,
    Slow,
    Stalled,
    Silent,
}

struct Failure {
    reason: Reason,
    summary: String,
}

impl Stuck {
    pub(super) fn check(&self, errors: &mut ValidationErrors) {
        let is_percentage = self.min_progress.is_none_or(|progress| (0.0..=100.0).contains(&progress));
        errors.add_if(!is_percentage, "min_progress", "`min_progress` is a percentage, from 0 to 100");
    }

    pub(super) fn log_dir(&self) -> Option<&Path> {
        self.log_dir.as_ref().map(|dir| dir.0.as_path())
    }

    pub fn max_runtime(&self) -> Option<TimeDelta> {
        limit_or(self.max_runtime, None)
    }

    fn slow_after(&self) -> Option<TimeDelta> {
        limit_or(self.slow_after, Some(DEFAULT_SLOW_AFTER))
    }

    fn stall_after(&self) -> Option<TimeDelta> {
        limit_or(self.stall_after, Some(DEFAULT_STALL_AFTER))
    }

    fn silent_after(&self, work: &Work) -> Option<TimeDelta> {
        let default = work.log.is_some().then_some(DEFAULT_SILENT_AFTER_WITH_LOG);
        limit_or(self.silent_after, default)
    }

    /// Judges each piece of work that the source lists.
    pub(super) fn judge(&self, rows: Rows, logs: &dyn Logs, past: &dyn Past, context: &Context) -> Outcome {
        let (groups, mut outcome) = group(rows, context, Item::subject);
        for group in groups {
            let subject = &group.subject;
            let work = match Work::of_group(&group) {
                Ok(work) => work,
                Err(cause) => {
                    outcome.add(bad_item(subject, &cause, context), None);
                    continue;
                }
            };

            let trail = updated_trail(past.memory(subject), &work, context.now);
            let finding = Case { settings: self, subject, work: &work, trail: &trail, logs, context }.judge();
            outcome.add(finding, Some(Memory::Stuck(trail.into())));
        }
        outcome
    }

    /// Judges a run that reports its own progress. Returns its finding, and the next time at which a limit passes.
    pub(super) fn judge_reported(
        &self,
        subject: &str,
        trail: &Trail,
        note: Option<&str>,
        tail: &[String],
        context: &Context,
    ) -> (Finding, Option<Time>) {
        let work = Work::reported(trail, note, context.language);
        let logs = ReportedOutput(tail);
        let case = Case { settings: self, subject, work: &work, trail, logs: &logs, context };
        (case.judge(), case.next_deadline())
    }
}

/// One piece of work, with everything that the rules look at.
struct Case<'a> {
    settings: &'a Stuck,
    subject: &'a str,
    work: &'a Work,
    trail: &'a Trail,
    logs: &'a dyn Logs,
    context: &'a Context,
}

impl Case<'_> {
    fn judge(&self) -> Finding {
        match self.first_failure() {
            Ok(None) => self.moving_finding(),
            Ok(Some(failure)) => self.failed_finding(failure),
            Err(cause) => bad_item(self.subject, &cause, self.context),
        }
    }

    /// Tries the rules in order. The error says why the work cannot be judged.
    fn first_failure(&self) -> Result<Option<Failure>, String> {
        if let Some(overrun) = self.overrun() {
            return Ok(Some(overrun));
        }

        let mut doubt = None;
        if let Some(slow) = self.slow(self.work.progress) {
            doubt = self.doubt_about_slowness();
            if doubt.is_none() {
                return Ok(Some(slow));
            }
        }

        if let Some(stalled) = self.stalled() {
            return Ok(Some(stalled));
        }
        if let Some(silent) = self.silent()? {
            return Ok(Some(silent));
        }

        // The last two rules hold however the progress is read, so the doubt matters only if neither applies.
        match doubt {
            Some(doubt) => Err(doubt),
            None => Ok(None),
        }
    }

    /// Fails work that has run for longer than `max_runtime`.
    fn overrun(&self) -> Option<Failure> {
        let max_runtime = self.settings.max_runtime()?;
        if self.runtime() <= max_runtime {
            return None;
        }

        let subject = self.subject;
        let runtime = self.context.show_span(self.runtime());
        let max_runtime = self.context.show_span(max_runtime);
        let summary = say!(
            self.context.language,
            "{subject} has been running for {runtime} (expected at most {max_runtime})",
            "{subject} 已运行 {runtime}（最长应为 {max_runtime}）"
        );
        Some(Failure { reason: Reason::Overrun, summary })
    }

    /// Fails work whose progress is still below `min_progress` after `slow_after`.
    fn slow(&self, reported_progress: Option<f64>) -> Option<Failure> {
        let progress = match reported_progress {
            Some(progress) => progress,
            // `max_runtime` says how long such work may take.
            None if self.settings.max_runtime().is_some() => return None,
            // Without it, this rule is what catches a "running" marker that was left behind.
            None => 0.0,
        };
        let min_progress = self.settings.min_progress.unwrap_or(DEFAULT_MIN_PROGRESS);
        let slow_after = self.settings.slow_after()?;
        let is_slow = progress < min_progress && self.runtime() > slow_after;
        if !is_slow {
            return None;
        }

        let subject = self.subject;
        let runtime = self.context.show_span(self.runtime());
        let slow_after = self.context.show_span(slow_after);
        let min_progress = show_percent(min_progress);
        let summary = match reported_progress.map(show_percent) {
            Some(progress) => say!(
                self.context.language,
                "{subject} is at only {progress} after {runtime} (expected {min_progress} within {slow_after})",
                "{subject} 已运行 {runtime}，进度仅 {progress}（应在 {slow_after}内达到 {min_progress}）"
            ),
            None => say!(
                self.context.language,
                "{subject} has been running for {runtime} and has not ended (expected within {slow_after})",
                "{subject} 已运行 {runtime}，仍未结束（应在 {slow_after}内结束）"
            ),
        };
        Some(Failure { reason: Reason::Slow, summary })
    }

    /// Explains why slow work may not be slow: a progress of 0.9 could mean 90% as well as 0.9%.
    ///
    /// Returns `None` if the progress has only one reading, or if the work is slow under both.
    fn doubt_about_slowness(&self) -> Option<String> {
        let progress = self.work.progress?;
        let advice = self.work.fraction_advice.as_ref()?;
        let if_fraction = progress * 100.0;
        if self.slow(Some(if_fraction)).is_some() {
            return None;
        }

        let if_fraction = show_percent(if_fraction);
        let step = UpgradeStep::FRACTIONS;
        Some(say!(
            self.context.language,
            "`progress` {progress} could be {progress}% or {if_fraction}; {advice} {step}",
            "`progress` 为 {progress}，可能是 {progress}% 也可能是 {if_fraction}；{advice} {step}"
        ))
    }

    /// Fails work whose progress has not changed for `stall_after`.
    fn stalled(&self) -> Option<Failure> {
        // The trail may remember a progress that the work no longer reports.
        let last_change = self.work.progress.and(self.trail.last_progress())?;
        let stall_after = self.settings.stall_after()?;
        let idle = self.time_since(last_change.at);
        if idle < stall_after {
            return None;
        }

        // A stall also takes `stall_beats` heartbeats, but those are waited for only while they still come.
        let stall_beats = self.settings.stall_beats.unwrap_or(DEFAULT_STALL_BEATS);
        let mut heartbeat_has_stopped = false;
        if let Some(heartbeat_at) = self.work.heartbeat_at
            && self.trail.idle_beats() < stall_beats
        {
            heartbeat_has_stopped = self.time_since(heartbeat_at) >= stall_after;
            if !heartbeat_has_stopped {
                return None;
            }
        }

        let language = self.context.language;
        let subject = self.subject;
        let progress = show_percent(last_change.percent);
        let idle = self.context.show_span(idle);
        let stall_after = self.context.show_span(stall_after);
        let mut summary = say!(
            language,
            "{subject} has been at {progress} for {idle} (expected progress every {stall_after})",
            "{subject} 的进度停在 {progress} 已有 {idle}（应每 {stall_after}有进展）"
        );
        if heartbeat_has_stopped {
            let step = UpgradeStep::STOPPED_HEARTBEATS;
            summary += &say!(language, ", and its heartbeat has stopped too {step}", "，心跳也已停止 {step}");
        }
        Some(Failure { reason: Reason::Stalled, summary })
    }

    /// Fails work that has neither written to its log nor sent a heartbeat for `silent_after`.
    fn silent(&self) -> Result<Option<Failure>, String> {
        let Some(silent_after) = self.settings.silent_after(self.work) else { return Ok(None) };
        let is_recent = |time: Time| self.time_since(time) <= silent_after;

        // A recent start counts as a sign of life, because the log may still be that of the previous run.
        if self.work.heartbeat_at.is_some_and(is_recent) || self.trail.started_at().is_some_and(is_recent) {
            return Ok(None);
        }

        let mut logged_at = None;
        if let Some(log) = &self.work.log {
            match self.logs.last_change(log)? {
                Some(changed_at) => logged_at = Some(changed_at),
                // New work may not have created its log yet.
                None if is_recent(self.trail.start()) => return Ok(None),
                None => return Err(format!("its log {log} does not exist")),
            }
        }

        let Some(last_sign_of_life) = logged_at.max(self.work.heartbeat_at) else { return Ok(None) };
        if is_recent(last_sign_of_life) {
            return Ok(None);
        }

        let subject = self.subject;
        let silence = self.context.show_span(self.time_since(last_sign_of_life));
        let silent_after = self.context.show_span(silent_after);
        let summary = say!(
            self.context.language,
            "{subject} has shown no sign of life for {silence} (expected one every {silent_after})",
            "{subject} 已有 {silence}没有日志或心跳（应每 {silent_after}至少一次）"
        );
        Ok(Some(Failure { reason: Reason::Silent, summary }))
    }

    /// Returns the next time at which one of the limits passes, if the work reports nothing more.
    fn next_deadline(&self) -> Option<Time> {
        let settings = self.settings;
        let start = Some(self.trail.start());
        let progressed_at = self.trail.last_progress().map(|change| change.at);
        let heartbeat_at = self.work.heartbeat_at;
        let deadline = |from: Option<Time>, limit: Option<TimeDelta>| Some(from? + limit?);

        let overrun = deadline(start, settings.max_runtime());
        let slow = deadline(start, settings.slow_after());
        let stalled = deadline(progressed_at, settings.stall_after());
        // Only work that reports progress can stall.
        let stalled_without_heartbeat = deadline(progressed_at.and(heartbeat_at), settings.stall_after());
        let silent = deadline(heartbeat_at, settings.silent_after(self.work));

        let deadlines = [overrun, slow, stalled, stalled_without_heartbeat, silent];
        deadlines.into_iter().flatten().filter(|&time| time >= self.context.now).min()
    }

    fn runtime(&self) -> TimeDelta {
        self.time_since(self.trail.start())
    }

    fn time_since(&self, time: Time) -> TimeDelta {
        self.context.now - time
    }

    fn moving_finding(&self) -> Finding {
        let subject = self.subject;
        let progress = match self.work.progress {
            Some(progress) => format!(" ({})", show_percent(progress)),
            None => String::new(),
        };
        let summary = say!(self.context.language, "{subject} is moving{progress}", "{subject} 正在推进{progress}");
        Finding::new(subject, Verdict::Pass, "moving", summary).with_details(self.details())
    }

    fn failed_finding(&self, failure: Failure) -> Finding {
        let details = self.details().with("snapshot", self.snapshot());
        Finding::new(self.subject, Verdict::Fail, failure.reason.into(), failure.summary).with_details(details)
    }

    fn details(&self) -> Details {
        let details = Details::new()
            .with_time("started_at", self.trail.start())
            .with("progress", self.work.progress)
            .with_some("heartbeat_at", self.work.heartbeat_at.map(stamp))
            .with_some("owner", self.work.owner.as_ref());
        with_assumed_zone(details, self.work.started_at)
    }

    /// Records where the work stood, for whoever takes it over.
    fn snapshot(&self) -> serde_json::Value {
        let changes = self.trail.progress_changes();
        let progress: Vec<_> =
            changes.map(|change| json!({ "at": stamp(change.at), "progress": change.percent })).collect();
        let log_tail = self.logs.tail(self.work.log.as_deref()).unwrap_or_else(|cause| vec![format!("({cause})")]);
        json!({ "progress": progress, "note": self.work.note, "log": self.work.log, "log_tail": log_tail })
    }
}

/// The output that came with a run's reports, which stands in for its log.
struct ReportedOutput<'a>(&'a [String]);

impl Logs for ReportedOutput<'_> {
    fn last_change(&self, _: &str) -> Result<Option<Time>, String> {
        Ok(None)
    }

    fn tail(&self, _: Option<&str>) -> Result<Vec<String>, String> {
        Ok(self.0.to_vec())
    }
}

/// Returns the remembered trail with the work's present state added. A new `started_at` begins a new trail.
fn updated_trail(memory: &Memory, work: &Work, now: Time) -> Trail {
    let started_at = work.started_at.map(|read| read.time);
    let mut trail = match memory {
        Memory::Stuck(trail) if started_at.is_none() || trail.started_at() == started_at => Trail::clone(trail),
        _ => Trail::new(started_at, now),
    };
    trail.record(work.heartbeat_at, work.progress, now);
    trail
}

/// Returns a setting's duration, or the default if the setting is left out. `None` stands for "never".
fn limit_or(setting: Option<Limit>, default: Option<TimeDelta>) -> Option<TimeDelta> {
    setting.map_or(default, |limit| limit.0)
}

/// Shows a percentage with at most one decimal.
fn show_percent(percent: f64) -> String {
    format!("{}%", (percent * 10.0).round() / 10.0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        audits::{Audit, fixture::Fixture},
        testing::at,
    };

    /// Stands in for log files. A log's path is the time of its last change.
    struct NamedByTime;

    impl Logs for NamedByTime {
        fn last_change(&self, path: &str) -> Result<Option<Time>, String> {
            Ok((path != "missing").then(|| at(&format!("2027-01-05 {path}"))))
        }

        fn tail(&self, _: Option<&str>) -> Result<Vec<String>, String> {
            Ok(vec!["waiting for a lock".into()])
        }
    }

    /// Runs the audit at each time on one item with the given fields, in which `@` stands for the date.
    fn timeline(keys: &str, steps: &[(&str, &str)]) -> Vec<Finding> {
        let mut fixture = Fixture::new(&format!("kind = 'stuck'\n{keys}"));
        let step = |(now, fields): &(&str, &str)| {
            let items = format!(r#"[{{"id": "w", {}}}]"#, fields.replace('@', "2027-01-05 "));
            let mut outcome = fixture.run_with(&format!("2027-01-05 {now}"), &items, |fixture, rows, context| {
                let Audit::Stuck(stuck) = &fixture.audit else { unreachable!() };
                stuck.judge(rows, &NamedByTime, fixture, context)
            });
            outcome.judged.remove(0).finding
        };
        steps.iter().map(step).collect()
    }

    fn reasons(keys: &str, steps: &[(&str, &str)]) -> Vec<String> {
        timeline(keys, steps).into_iter().map(|finding| finding.reason.into_owned()).collect()
    }

    #[test]
    fn a_running_marker_left_for_hours_is_slow_unless_a_runtime_is_set() {
        let marker = r#""started_at": "@05:00""#;
        assert_eq!(reasons("", &[("07:00", marker), ("08:00", marker)]), ["moving", "slow"]);
        assert_eq!(reasons("max_runtime = '4h'", &[("08:00", marker), ("09:01", marker)]), ["moving", "overrun"]);
        assert_eq!(reasons("slow_after = 'never'", &[("23:00", marker)]), ["moving"]);
        assert_eq!(reasons("", &[("08:00", r#""started_at": "@05:00", "progress": "10/20""#)]), ["moving"]);
    }

    #[test]
    fn stalling_is_counted_from_first_sight_and_a_restart_starts_afresh() {
        let first = r#""started_at": "@07:00", "progress": 60"#;
        let again = r#""started_at": "@08:31", "progress": 60"#;
        assert_eq!(
            reasons("", &[("08:00", first), ("08:29", first), ("08:30", first), ("08:32", again)]),
            ["moving", "moving", "stalled", "moving"]
        );
    }

    #[test]
    fn with_heartbeats_a_stall_also_takes_three_of_them() {
        let beat = |time: &str| format!(r#""progress": 60, "heartbeat_at": "@{time}""#);
        let beats = ["08:00", "08:20", "08:20", "08:50", "09:00"].map(beat);
        let steps: Vec<_> =
            ["08:00", "08:20", "08:40", "08:50", "09:00"].into_iter().zip(beats.iter().map(String::as_str)).collect();
        assert_eq!(reasons("", &steps), ["moving", "moving", "moving", "moving", "stalled"]);
    }

    #[test]
    fn silence_goes_by_the_newest_sign_of_life() {
        assert_eq!(
            reasons("", &[("08:15", r#""log": "08:00""#), ("08:16", r#""log": "08:00""#)]),
            ["moving", "silent"]
        );
        assert_eq!(reasons("", &[("08:16", r#""log": "08:00", "heartbeat_at": "@08:10""#)]), ["moving"]);
        assert_eq!(reasons("", &[("09:00", r#""heartbeat_at": "@08:00""#)]), ["moving"]);
        assert_eq!(reasons("silent_after = '10m'", &[("09:00", r#""heartbeat_at": "@08:00""#)]), ["silent"]);
        assert_eq!(
            reasons("", &[("08:00", r#""log": "missing""#), ("08:16", r#""log": "missing""#)]),
            ["moving", "bad_item"]
        );
    }

    #[test]
    fn the_snapshot_is_there_for_whoever_takes_over() {
        let steps = [("08:00", r#""progress": 10"#), ("08:30", r#""progress": 20, "log": "08:00", "note": "page 4""#)];
        let snapshot = &timeline("", &steps)[1].details.to_map()["snapshot"];
        assert_eq!(snapshot["note"], json!("page 4"));
        assert_eq!(snapshot["log_tail"], json!(["waiting for a lock"]));
        assert_eq!(snapshot["progress"][1], json!({"at": "2027-01-05T08:30:00Z", "progress": 20.0}));
    }
}
