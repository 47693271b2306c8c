use std::path::Path;

use chrono::TimeDelta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    Context, Memory, Outcome, Past,
    item::{Item, bad_item, note_zone},
    listing::group,
};
use crate::{
    expr::value::{as_progress, may_be_fraction},
    formats::Rows,
    model::{
        Details, Finding, Time, UpgradeStep, Verdict, say,
        setting::{ConfigPath, ValidationErrors},
        stamp,
    },
    sources::log::Logs,
    time::{Limit, ReadTime},
};

pub const FIELDS: &[&str] = &["id", "started_at", "progress", "heartbeat_at", "log", "note", "owner"];

const PROGRESS_KEPT: usize = 20;
const SLOW_MINUTES: i64 = 120;
const STALL_MINUTES: i64 = 30;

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

/// How one piece of work has moved since it was first seen.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Trail {
    first_seen: Time,
    started_at: Option<Time>,
    /// Each new value, with when it was first seen.
    progress: Vec<(Time, f64)>,
    heartbeat_at: Option<Time>,
    /// Heartbeats since progress last changed.
    idle_beats: u32,
    /// For a run that reports in: its last progress could be a fraction.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) may_be_fraction: bool,
}

struct Work {
    started_at: Option<ReadTime>,
    progress: Option<f64>,
    /// If `progress` could also be a fraction: what the user can write to settle that.
    fraction_advice: Option<String>,
    heartbeat_at: Option<Time>,
    log: Option<String>,
    note: Option<String>,
    owner: Option<String>,
}

/// The output that came with a run's reports, in place of a log.
struct Reported<'a>(&'a [String]);

impl Logs for Reported<'_> {
    fn last_change(&self, _: &str) -> Result<Option<Time>, String> {
        Ok(None)
    }

    fn tail(&self, _: Option<&str>) -> Result<Vec<String>, String> {
        Ok(self.0.to_vec())
    }
}

/// The `fields` lines that would say whether an item's progress is a fraction, if that is in doubt.
fn fraction_advice(item: &Item<'_>) -> Option<String> {
    let expression = match item.context.listing.fields.get("progress") {
        None => "item.progress".to_owned(),
        Some(field) if field.to_string().contains(' ') => format!("({field})"),
        Some(field) => field.to_string(),
    };
    // An expression that scales by 100 has made a percentage already.
    let is_in_doubt =
        !expression.contains("100") && item.read("progress", |value| Ok(may_be_fraction(value))) == Ok(Some(true));
    is_in_doubt.then(|| {
        say!(
            item.context.language,
            "write fields.progress = \"{expression} * 100\" for a fraction, or \"{expression} ~ '%'\" for a percentage",
            "若是比例，请写 fields.progress = \"{expression} * 100\"；若是百分数，请写 \"{expression} ~ '%'\""
        )
    })
}

impl Work {
    fn read(item: &Item<'_>) -> Result<Work, String> {
        Ok(Work {
            started_at: item.time("started_at")?,
            progress: item.read("progress", as_progress)?,
            fraction_advice: fraction_advice(item),
            heartbeat_at: item.time("heartbeat_at")?.map(|read| read.time),
            log: item.text("log")?,
            note: item.remark("note"),
            owner: item.remark("owner"),
        })
    }
}

impl Trail {
    fn after(memory: &Memory, work: &Work, now: Time) -> Trail {
        let started_at = work.started_at.map(|read| read.time);
        let mut trail = match memory {
            Memory::Stuck(trail) if started_at.is_none() || trail.started_at == started_at => Trail::clone(trail),
            _ => Trail { started_at, heartbeat_at: None, ..Trail::starting(now) },
        };
        trail.take(work.heartbeat_at, work.progress, now);
        trail
    }

    fn take(&mut self, heartbeat_at: Option<Time>, progress: Option<f64>, now: Time) {
        if heartbeat_at.is_some() && heartbeat_at != self.heartbeat_at {
            self.idle_beats += u32::from(self.heartbeat_at.is_some());
            self.heartbeat_at = heartbeat_at;
        }
        if let Some(progress) =
            progress.filter(|&progress| self.progress.last().is_none_or(|&(_, last)| last != progress))
        {
            self.progress.push((now, progress));
            self.progress.drain(..self.progress.len().saturating_sub(PROGRESS_KEPT));
            self.idle_beats = 0;
        }
    }

    pub(super) fn starting(now: Time) -> Trail {
        Trail {
            first_seen: now,
            started_at: Some(now),
            progress: Vec::new(),
            heartbeat_at: Some(now),
            idle_beats: 0,
            may_be_fraction: false,
        }
    }

    /// A report from the run itself.
    pub(super) fn beat(&mut self, progress: Option<f64>, now: Time) {
        self.take(Some(now), progress, now);
    }

    fn start(&self) -> Time {
        self.started_at.unwrap_or(self.first_seen)
    }
}

fn limit(set: Option<Limit>, default_minutes: Option<i64>) -> Option<TimeDelta> {
    set.map_or(default_minutes.map(TimeDelta::minutes), |limit| limit.0)
}

fn percent(progress: f64) -> String {
    format!("{}%", (progress * 10.0).round() / 10.0)
}

/// A reason and its summary.
type Trouble = Option<(&'static str, String)>;

impl Stuck {
    pub(super) fn check(&self, conflicts: &mut ValidationErrors) {
        let is_percent = |least: f64| (0.0..=100.0).contains(&least);
        conflicts.add_if(
            !self.min_progress.is_none_or(is_percent),
            "min_progress",
            "`min_progress` is a percentage, from 0 to 100",
        );
    }

    pub(super) fn log_dir(&self) -> Option<&Path> {
        self.log_dir.as_ref().map(|dir| dir.0.as_path())
    }

    pub(super) fn judge(&self, rows: Rows, logs: &dyn Logs, past: &dyn Past, context: &Context) -> Outcome {
        let (groups, mut outcome) = group(rows, context, Item::subject);
        for group in groups {
            let subject = &group.subject;
            match group.only().and_then(Work::read) {
                Ok(work) => {
                    let trail = Trail::after(past.memory(subject), &work, context.now);
                    let finding = self
                        .judge_work(subject, &work, &trail, logs, context)
                        .unwrap_or_else(|cause| bad_item(subject, &cause, context));
                    outcome.add(finding, Some(Memory::Stuck(trail.into())));
                }
                Err(cause) => outcome.add(bad_item(subject, &cause, context), None),
            }
        }
        outcome
    }

    pub fn max_runtime(&self) -> Option<TimeDelta> {
        limit(self.max_runtime, None)
    }

    /// For a run that reports in: its finding, and when one of the limits next passes.
    pub(super) fn judge_reported(
        &self,
        subject: &str,
        trail: &Trail,
        note: Option<&str>,
        tail: &[String],
        context: &Context,
    ) -> (Finding, Option<Time>) {
        let (started_at, progress) =
            (Some(ReadTime { time: trail.start(), assumed: None }), trail.progress.last().copied());
        let (note, heartbeat_at) = (note.map(str::to_owned), trail.heartbeat_at);
        let work = Work {
            started_at,
            progress: progress.map(|(_, progress)| progress),
            fraction_advice: trail.may_be_fraction.then(|| {
                context.language.pick("report it with a % sign, or as 9/10", "请带上 % 或写成 9/10 的形式").to_owned()
            }),
            heartbeat_at,
            log: None,
            note,
            owner: None,
        };
        let finding = self
            .judge_work(subject, &work, trail, &Reported(tail), context)
            .unwrap_or_else(|cause| bad_item(subject, &cause, context));
        let limits = [
            (Some(trail.start()), self.max_runtime()),
            (Some(trail.start()), limit(self.slow_after, Some(SLOW_MINUTES))),
            (progress.map(|(since, _)| since), limit(self.stall_after, Some(STALL_MINUTES))),
            (heartbeat_at.filter(|_| progress.is_some()), limit(self.stall_after, Some(STALL_MINUTES))),
            (heartbeat_at, limit(self.silent_after, None)),
        ];
        (
            finding,
            limits
                .into_iter()
                .filter_map(|(from, limit)| Some(from? + limit?))
                .filter(|&time| time >= context.now)
                .min(),
        )
    }

    fn judge_work(
        &self,
        subject: &str,
        work: &Work,
        trail: &Trail,
        logs: &dyn Logs,
        context: &Context,
    ) -> Result<Finding, String> {
        let too_long = self.too_long(subject, work.progress, trail, context);
        let as_fraction = work.progress.filter(|_| work.fraction_advice.is_some()).map(|fraction| fraction * 100.0);
        let is_in_doubt = too_long.is_some()
            && as_fraction.is_some()
            && self.too_long(subject, as_fraction, trail, context).is_none();
        let trouble = match too_long.filter(|_| !is_in_doubt).or_else(|| self.stalled(subject, work, trail, context)) {
            None => self.silent(subject, work, trail, logs, context)?,
            trouble => trouble,
        };
        if let (None, true, Some(progress), Some(advice)) =
            (&trouble, is_in_doubt, work.progress, &work.fraction_advice)
        {
            let whole = percent(progress * 100.0);
            let step = UpgradeStep::FRACTIONS;
            return Err(say!(
                context.language,
                "`progress` {progress} could be {progress}% or {whole}; {advice} {step}",
                "`progress` 为 {progress}，可能是 {progress}% 也可能是 {whole}；{advice} {step}"
            ));
        }
        let details = Details::new().with_time("started_at", trail.start()).with("progress", work.progress);
        let details =
            details.with_some("heartbeat_at", work.heartbeat_at.map(stamp)).with_some("owner", work.owner.as_ref());
        let details = note_zone(details, work.started_at);
        let Some((reason, summary)) = trouble else {
            let at = work.progress.map(|progress| format!(" ({})", percent(progress))).unwrap_or_default();
            let summary = say!(context.language, "{subject} is moving{at}", "{subject} 正在推进{at}");
            return Ok(Finding::new(subject, Verdict::Pass, "moving", summary).with_details(details));
        };
        let history: Vec<_> =
            trail.progress.iter().map(|&(at, progress)| json!({ "at": stamp(at), "progress": progress })).collect();
        let tail = logs.tail(work.log.as_deref()).unwrap_or_else(|cause| vec![format!("({cause})")]);
        let snapshot = json!({ "progress": history, "note": work.note, "log": work.log, "log_tail": tail });
        Ok(Finding::new(subject, Verdict::Fail, reason, summary).with_details(details.with("snapshot", snapshot)))
    }

    fn too_long(&self, subject: &str, given_progress: Option<f64>, trail: &Trail, context: &Context) -> Trouble {
        let (running, max_runtime) = (context.now - trail.start(), limit(self.max_runtime, None));
        let shown = |limit| (context.show_span(running), context.show_span(limit));
        if let Some((running, most)) = max_runtime.filter(|&most| running > most).map(shown) {
            return Some((
                "overrun",
                say!(
                    context.language,
                    "{subject} has been running for {running} (expected at most {most})",
                    "{subject} 已运行 {running}（最长应为 {most}）"
                ),
            ));
        }
        let least = self.min_progress.unwrap_or(50.0);
        let progress = given_progress.or(max_runtime.is_none().then_some(0.0)).filter(|&progress| progress < least)?;
        let (running, after) =
            limit(self.slow_after, Some(SLOW_MINUTES)).filter(|&after| running > after).map(shown)?;
        let (progress, least) = (percent(progress), percent(least));
        let summary = match given_progress {
            Some(_) => say!(
                context.language,
                "{subject} is at only {progress} after {running} (expected {least} within {after})",
                "{subject} 已运行 {running}，进度仅 {progress}（应在 {after}内达到 {least}）"
            ),
            None => say!(
                context.language,
                "{subject} has reported no progress in {running} (expected {least} within {after})",
                "{subject} 已运行 {running}，未报告任何进度（应在 {after}内达到 {least}）"
            ),
        };
        Some(("slow", summary))
    }

    fn stalled(&self, subject: &str, work: &Work, trail: &Trail, context: &Context) -> Trouble {
        let &(since, progress) = trail.progress.last().filter(|_| work.progress.is_some())?;
        let after = limit(self.stall_after, Some(STALL_MINUTES)).filter(|&after| context.now - since >= after)?;
        // Heartbeats are waited for only while they still come.
        let awaited_beat = work.heartbeat_at.filter(|_| trail.idle_beats < self.stall_beats.unwrap_or(3));
        if awaited_beat.is_some_and(|beat| context.now - beat < after) {
            return None;
        }
        let progress = percent(progress);
        let idle = context.show_span(context.now - since);
        let after = context.show_span(after);
        let mut summary = say!(
            context.language,
            "{subject} has been at {progress} for {idle} (expected progress every {after})",
            "{subject} 的进度停在 {progress} 已有 {idle}（应每 {after}有进展）"
        );
        if awaited_beat.is_some() {
            let step = UpgradeStep::STOPPED_HEARTBEATS;
            summary += &say!(context.language, ", and its heartbeat has stopped too {step}", "，心跳也已停止 {step}");
        }
        Some(("stalled", summary))
    }

    fn silent(
        &self,
        subject: &str,
        work: &Work,
        trail: &Trail,
        logs: &dyn Logs,
        context: &Context,
    ) -> Result<Trouble, String> {
        let Some(after) = limit(self.silent_after, work.log.as_ref().map(|_| 15)) else { return Ok(None) };
        let is_recent = |time: Time| context.now - time <= after;
        // A run that has just begun is not to blame for the age of the last run's log.
        if work.heartbeat_at.max(trail.started_at).is_some_and(is_recent) {
            return Ok(None);
        }
        let logged = match &work.log {
            Some(log) => match logs.last_change(log)? {
                None if is_recent(trail.start()) => return Ok(None),
                None => return Err(format!("its log {log} does not exist")),
                changed => changed,
            },
            None => None,
        };
        let Some(last) = logged.max(work.heartbeat_at).filter(|&last| !is_recent(last)) else { return Ok(None) };
        let (quiet, after) = (context.show_span(context.now - last), context.show_span(after));
        Ok(Some((
            "silent",
            say!(
                context.language,
                "{subject} has shown no sign of life for {quiet} (expected one every {after})",
                "{subject} 已有 {quiet}没有日志或心跳（应每 {after}至少一次）"
            ),
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        audits::{Audit, fixture::Fixture},
        testing::at,
    };

    /// A log's path is the time of its last change.
    struct NamedByTime;

    impl Logs for NamedByTime {
        fn last_change(&self, path: &str) -> Result<Option<Time>, String> {
            Ok((path != "missing").then(|| at(&format!("2027-01-05 {path}"))))
        }

        fn tail(&self, _: Option<&str>) -> Result<Vec<String>, String> {
            Ok(vec!["waiting for a lock".into()])
        }
    }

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
        let (first, again) = (r#""started_at": "@07:00", "progress": 60"#, r#""started_at": "@08:31", "progress": 60"#);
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
        assert_eq!((&snapshot["note"], &snapshot["log_tail"]), (&json!("page 4"), &json!(["waiting for a lock"])));
        assert_eq!(snapshot["progress"][1], json!({"at": "2027-01-05T08:30:00Z", "progress": 20.0}));
    }
}
