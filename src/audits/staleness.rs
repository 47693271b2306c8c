use std::collections::HashMap;

use chrono::TimeDelta;
use chrono_tz::Tz;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Context, Memory, Outcome, Past,
    file_series::FileSeries,
    folders::{Naming, last_files},
    item::{Item, bad_item, note_zone},
    listing::{Group, group},
};
use crate::{
    expr::value::{as_flag, as_span, as_time, flag_word},
    formats::Rows,
    model::{Details, Finding, Time, Verdict, say, setting::ValidationErrors},
    time::{Cron, ReadTime, Schedule, Span, Zone, show_time},
};

pub const FIELDS: &[&str] = &[
    "id",
    "last_success",
    "interval",
    "cron",
    "timezone",
    "created_at",
    "enabled",
    "delay",
    "due_at",
    "auto_disabled",
];

/// For a task that runs once, and so has no interval to take a share of.
const ONCE_GRACE: TimeDelta = TimeDelta::hours(1);
const DEFAULT_FACTOR: f64 = 1.5;
/// A success this long before a slot counts for it: clocks and schedulers run a little early.
const EARLY: TimeDelta = TimeDelta::minutes(2);

#[derive(Clone, Deserialize, JsonSchema)]
pub struct Staleness {
    /// How often a task should succeed, for items that do not say.
    interval: Option<Span>,
    /// When a task should run, for items that do not say.
    cron: Option<Cron>,
    /// A task is stale after this many intervals. Default: 1.5.
    factor: Option<f64>,
    /// A fixed allowance in place of `factor`.
    grace: Option<Span>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct History {
    first_seen: Time,
    last_success: Option<Time>,
    /// For a task that runs once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) due_at: Option<Time>,
    /// For a `files` source.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) files: Option<Box<FileSeries>>,
}

enum Rhythm {
    Once(Time),
    Every(TimeDelta),
    Cron(Cron, Tz),
}

#[derive(Default)]
struct Task {
    last_success: Option<ReadTime>,
    created_at: Option<Time>,
    is_disabled: bool,
    /// Why its scheduler has switched it off by itself.
    auto_disabled: Option<String>,
    rhythm: Option<Rhythm>,
    /// How late the scheduler may start it on purpose.
    delay: TimeDelta,
    last_result: Option<String>,
}

/// Thousands of tasks share a few cron lines.
type Crons = HashMap<String, Result<Cron, String>>;

impl Staleness {
    pub(super) fn check(&self, conflicts: &mut ValidationErrors) {
        conflicts.add_if(self.interval.is_some() && self.cron.is_some(), "cron", "give `interval` or `cron`, not both");
        conflicts.add_if(self.interval.is_some_and(Span::is_zero), "interval", "`interval` must be above zero");
        let sane = |factor: f64| (1.0..=100.0).contains(&factor);
        conflicts.add_if(!self.factor.is_none_or(sane), "factor", "`factor` must be between 1 and 100; 1.5 means 150%");
    }

    pub(super) fn judge(&self, mut rows: Rows, past: &dyn Past, context: &Context) -> Outcome {
        let naming = Naming::of(&rows, past);
        let folders = std::mem::take(&mut rows.folders);
        let (mut groups, mut outcome) = group(rows, context, |item| naming.subject_of(item));
        let listed_count = groups.len();
        if !folders.is_empty() {
            let listed =
                groups.iter().map(|group| &group.subject).chain(&outcome.excluded).map(String::as_str).collect();
            let last_files = last_files(&folders, past, &listed);
            groups.extend(naming.emptied_groups(last_files, context));
            outcome.renamed = naming.shortened;
        }
        outcome.announces_departures = !context.listing.source.as_ref().is_some_and(|source| source.is_inline());
        let mut crons = Crons::new();
        for (place, group) in groups.into_iter().enumerate() {
            let mut history = match past.memory(&group.subject) {
                Memory::Staleness(history) => history.clone(),
                _ => History { first_seen: context.now, last_success: None, due_at: None, files: None },
            };
            history.files =
                FileSeries::of(group.rows.iter().flatten(), history.files.as_deref(), context).map(Box::new);
            let (newest, problem) = self.newest(&group, history.files.as_deref(), &mut crons);
            let subject = group.subject;
            if let Some(Task { auto_disabled: Some(why), last_result, .. }) = &newest {
                let summary = say!(
                    context.language,
                    "{subject} was switched off by its scheduler ({why}), and no longer runs",
                    "{subject} 已被调度器自动停用（{why}），不会再运行"
                );
                let details = Details::new()
                    .with("auto_disabled", why)
                    .with_time("last_success", history.last_success)
                    .with_some("last_result", last_result.as_ref());
                outcome.add(
                    Finding::new(&subject, Verdict::Fail, "auto_disabled", summary).with_details(details),
                    Some(Memory::Staleness(history)),
                );
                continue;
            }
            if newest.as_ref().is_some_and(|task| task.is_disabled) {
                outcome.excluded.insert(subject);
                continue;
            }
            let judged = newest.map(|task| {
                history.last_success = task.last_success.map(|read| read.time).or(history.last_success);
                history.due_at = if let Some(Rhythm::Once(due)) = task.rhythm { Some(due) } else { None };
                self.judge_task(&subject, &task, &history, context).map(|(finding, _)| finding)
            });
            let finding = match (judged, problem) {
                // A good row can prove a success. It cannot prove that the bad one was none.
                (Some(Ok(finding)), problem) if problem.is_none() || finding.reason == "on_time" => finding,
                (Some(Err(cause)), _) | (_, Some(cause)) => bad_item(&subject, &cause, context),
                (_, None) => continue,
            };
            let finding = match &history.files {
                Some(files) => files.explain(finding, place >= listed_count, context),
                None => finding,
            };
            outcome.add(finding, Some(Memory::Staleness(history)));
        }
        outcome
    }

    /// The row with the newest success, and what is wrong with the first bad one.
    fn newest(
        &self,
        group: &Group<'_>,
        files: Option<&FileSeries>,
        crons: &mut Crons,
    ) -> (Option<Task>, Option<String>) {
        let (mut newest, mut problem) = (None::<Task>, None);
        let success = |task: &Task| task.last_success.map(|read| read.time);
        for row in &group.rows {
            match row.as_ref().map_err(String::clone).and_then(|item| self.read(item, files, crons)) {
                Ok(task) if newest.as_ref().is_none_or(|newest| success(&task) >= success(newest)) => {
                    newest = Some(task)
                }
                Ok(_) => {}
                Err(cause) => problem = problem.or(Some(cause)),
            }
        }
        (newest, problem)
    }

    fn read(&self, item: &Item<'_>, files: Option<&FileSeries>, crons: &mut Crons) -> Result<Task, String> {
        let mut task = Task { last_result: item.remark("last_result"), ..Task::default() };
        if item.read("enabled", as_flag)? == Some(false) {
            let is_set = |why: &String| flag_word(why) != Some(false);
            return Ok(Task { is_disabled: true, auto_disabled: item.remark("auto_disabled").filter(is_set), ..task });
        }
        let success = item.name_among("last_success", "modified");
        if item.tabular && !item.has(success) {
            return Err(item.lacks(success));
        }
        let is_too_small = item.is_undersized() || files.is_some_and(|files| files.dwarfs(&item.row, item.context));
        task.last_success = item.time(success)?.filter(|_| !is_too_small);
        // A file too small to count still shows since when good ones have been missing.
        task.created_at = item.time(item.name_among("created_at", "modified"))?.map(|read| read.time);
        task.delay = item.read("delay", as_span)?.map_or(TimeDelta::zero(), |delay| delay.0);
        let in_zone = |cron: Cron| {
            let zone =
                item.text("timezone")?.map(|name| name.parse::<Zone>().map_err(|wrong| format!("`timezone`: {wrong}")));
            Ok::<_, String>(Rhythm::Cron(cron, zone.transpose()?.map_or(item.context.zone, |zone| zone.0)))
        };
        if let Some(due) = item.read("due_at", |value| as_time(value, &item.context.times))?.flatten() {
            return Ok(Task { rhythm: Some(Rhythm::Once(due.time)), ..task });
        }
        task.rhythm = match item.text("cron")? {
            Some(text) => {
                let cron = crons.entry(text).or_insert_with_key(|text| Cron::from_data(text));
                Some(in_zone(cron.clone().map_err(|wrong| format!("`cron`: {wrong}"))?)?)
            }
            None => match item.read("interval", as_span)?.or(self.interval) {
                Some(interval) if interval.is_zero() => return Err("`interval` is zero".into()),
                Some(interval) => Some(Rhythm::Every(interval.0)),
                None => self.cron.clone().map(in_zone).transpose()?,
            },
        };
        Ok(task)
    }

    fn allowance(&self, gap: TimeDelta) -> TimeDelta {
        let share = self.factor.unwrap_or(DEFAULT_FACTOR) - 1.0;
        self.grace.map_or_else(
            || TimeDelta::milliseconds((gap.num_milliseconds() as f64 * share).round() as i64),
            |grace| grace.0,
        )
    }

    /// When the next success is expected, and by when it must have come.
    fn due(&self, rhythm: &Rhythm, since: Time, succeeded: bool) -> Option<(Time, Time)> {
        let (slot, gap) = match rhythm {
            Rhythm::Once(due) => return Some((*due, *due + self.grace.map_or(ONCE_GRACE, |grace| grace.0))),
            Rhythm::Every(interval) => (since + *interval, *interval),
            Rhythm::Cron(cron, zone) => {
                let with_gap = |slot: Time| {
                    Some((slot, (slot - cron.last_before(slot, *zone)?).min(cron.next_after(slot, *zone)? - slot)))
                };
                match with_gap(cron.next_after(since, *zone)?)? {
                    (slot, gap) if succeeded && slot - since <= EARLY.min(gap / 10) => {
                        with_gap(cron.next_after(slot, *zone)?)?
                    }
                    first => first,
                }
            }
        };
        Some((slot, slot + self.allowance(gap)))
    }

    pub(super) fn schedule(&self) -> Option<Schedule> {
        self.interval.map(Schedule::Every).or(self.cron.clone().map(Schedule::Cron))
    }

    /// For a task that reports in: its finding and deadline, if it has a rhythm.
    pub(super) fn judge_reported(
        &self,
        subject: &str,
        first_seen: Time,
        last_success: Option<Time>,
        context: &Context,
    ) -> Option<(Finding, Option<Time>)> {
        let rhythm = self
            .interval
            .map(|interval| Rhythm::Every(interval.0))
            .or(self.cron.clone().map(|cron| Rhythm::Cron(cron, context.zone)));
        let task = Task { rhythm, ..Task::default() };
        let (finding, deadline) = self
            .judge_task(subject, &task, &History { first_seen, last_success, due_at: None, files: None }, context)
            .ok()?;
        Some((finding, Some(deadline)))
    }

    fn judge_task(
        &self,
        subject: &str,
        task: &Task,
        history: &History,
        context: &Context,
    ) -> Result<(Finding, Time), String> {
        let rhythm =
            task.rhythm.as_ref().ok_or("it has no `interval` or `cron`; give one in the item or on the job")?;
        // The earlier of the two: a creation time that keeps advancing must not put off the alert.
        let since = history
            .last_success
            .unwrap_or(task.created_at.map_or(history.first_seen, |created| created.min(history.first_seen)));
        let (slot, deadline) =
            self.due(rhythm, since, history.last_success.is_some()).ok_or("its `cron` never comes due again")?;
        let deadline = deadline + task.delay;

        let language = context.language;
        let details = Details::new().with_time("last_success", history.last_success).with_time("deadline", deadline);
        let (zone, expected, details) = match rhythm {
            Rhythm::Once(due) => {
                let due = context.show_time(*due);
                (
                    context.zone,
                    say!(language, "expected once, at {due}", "应于 {due} 运行一次"),
                    details.with_time("expected_at", slot),
                )
            }
            Rhythm::Every(interval) => {
                let every = context.show_span(*interval);
                (context.zone, say!(language, "expected every {every}", "应每 {every}成功一次"), details)
            }
            Rhythm::Cron(cron, zone) => {
                let slot_shown = slot.with_timezone(zone).format("%Y-%m-%d %H:%M");
                let expected = say!(
                    language,
                    "expected at {slot_shown} {zone} by cron {cron}",
                    "按 cron {cron} 应于 {slot_shown} {zone} 运行"
                );
                (*zone, expected, details.with_time("expected_at", slot).with("timezone", zone))
            }
        };
        let (elapsed, when) = (context.show_span(context.now - since), show_time(since, zone));
        let (verdict, reason, summary) = match (history.last_success, context.now > deadline, rhythm) {
            (Some(_), false, _) | (Some(_), _, Rhythm::Once(_)) => (
                Verdict::Pass,
                "on_time",
                say!(language, "{subject} last succeeded at {when}", "{subject} 最近一次成功于 {when}"),
            ),
            (Some(_), true, Rhythm::Every(_)) => (
                Verdict::Fail,
                "stale",
                say!(
                    language,
                    "{subject} has not succeeded for {elapsed} ({expected})",
                    "{subject} 已有 {elapsed}没有成功（{expected}）"
                ),
            ),
            (Some(_), true, Rhythm::Cron(..)) => (
                Verdict::Fail,
                "stale",
                say!(
                    language,
                    "{subject} has not succeeded since {when}, {elapsed} ago ({expected})",
                    "{subject} 自 {when} 起已有 {elapsed}没有成功（{expected}）"
                ),
            ),
            (None, true, _) => (
                Verdict::Fail,
                "never_ran",
                say!(
                    language,
                    "{subject} has had no success in the {elapsed} since {when} ({expected})",
                    "{subject} 自 {when} 起 {elapsed}内从未成功（{expected}）"
                ),
            ),
            (None, false, _) => (
                Verdict::Pass,
                Finding::NOT_DUE,
                say!(language, "{subject} is not due yet ({expected})", "{subject} 尚未到期（{expected}）"),
            ),
        };
        let details = note_zone(details, task.last_success).with_some("last_result", task.last_result.as_ref());
        Ok((Finding::new(subject, verdict, reason, summary).with_details(details), deadline))
    }
}

#[cfg(test)]
mod tests {
    use crate::{audits::fixture::Fixture, testing::check};

    fn reason(job: &str, item: &str, now: &str) -> String {
        Fixture::new(&format!("kind = 'staleness'\n{job}"))
            .reasons(now, &format!(r#"[{{"id": "t", {item}}}]"#))
            .join(",")
    }

    #[test]
    fn stale_only_past_150_percent() {
        let item = r#""last_success": "2027-01-05 08:00", "interval": "1h""#;
        assert_eq!(reason("", item, "2027-01-05 09:30:00"), "t on_time");
        assert_eq!(reason("", item, "2027-01-05 09:30:01"), "t stale");
        assert_eq!(reason("grace = '10m'", item, "2027-01-05 09:10:01"), "t stale");
        assert_eq!(reason("factor = 2", item, "2027-01-05 10:00"), "t on_time");
        let outcome =
            Fixture::new("kind = 'staleness'").run("2027-01-05 09:31", &format!(r#"[{{"name": "backup", {item}}}]"#));
        assert_eq!(outcome.judged[0].finding.summary, "backup has not succeeded for 1h 31m (expected every 1h)");
    }

    #[test]
    fn an_even_cron_agrees_with_its_interval() {
        check(0..200u32, |minutes| {
            let now = format!("2027-01-05 {:02}:{:02}", 8 + minutes / 60, minutes % 60);
            let item = r#""last_success": "2027-01-05 08:00""#;
            assert_eq!(reason("cron = '0 * * * *'", item, &now), reason("interval = '1h'", item, &now));
        });
    }

    #[test]
    fn a_weekday_task_is_quiet_at_the_weekend() {
        let item = r#""last_success": "2027-01-08 17:55:03", "cron": "*/5 9-17 * * 1-5""#;
        assert_eq!(reason("", item, "2027-01-09 12:00"), "t on_time");
        assert_eq!(reason("", item, "2027-01-11 09:02"), "t on_time");
        assert_eq!(reason("", item, "2027-01-11 09:03"), "t stale");
    }

    #[test]
    fn a_slightly_early_success_counts_for_its_slot() {
        assert_eq!(
            reason("cron = '0 * * * *'", r#""last_success": "2027-01-05 07:58:30""#, "2027-01-05 09:00"),
            "t on_time"
        );
        assert_eq!(
            reason("cron = '0 * * * *'", r#""last_success": "2027-01-05 07:57:30""#, "2027-01-05 09:00"),
            "t stale"
        );
        assert_eq!(
            reason("cron = '*/5 * * * *'", r#""last_success": "2027-01-05 07:59""#, "2027-01-05 08:03"),
            "t stale"
        );
    }

    #[test]
    fn a_task_in_the_wrong_zone_is_told_both_times() {
        let items = r#"[{"id": "t", "last_success": "2027-01-05T00:00:00Z", "cron": "0 8 * * *"}]"#;
        let summary = &Fixture::new("kind = 'staleness'").run("2027-01-05 21:00", items).judged[0].finding.summary;
        assert!(
            summary.contains("since 2027-01-05 00:00 UTC") && summary.contains("expected at 2027-01-05 08:00 UTC"),
            "{summary}"
        );
    }

    #[test]
    fn a_task_that_never_ran_is_counted_from_first_sight() {
        let mut fixture = Fixture::new("kind = 'staleness'\ninterval = '24h'");
        for (now, expected) in
            [("2027-01-05 00:00", "t not_due"), ("2027-01-06 12:00", "t not_due"), ("2027-01-06 12:01", "t never_ran")]
        {
            assert_eq!(fixture.reasons(now, &format!(r#"[{{"id": "t", "next_run": "{now}"}}]"#)), [expected]);
        }
    }

    #[test]
    fn a_success_that_the_source_forgets_is_remembered() {
        let mut fixture = Fixture::new("kind = 'staleness'\ninterval = '1h'");
        fixture.run("2027-01-05 08:10", r#"[{"id": "t", "last_success": "2027-01-05 08:00"}]"#);
        assert_eq!(fixture.reasons("2027-01-05 09:00", r#"[{"id": "t", "last_success": ""}]"#), ["t on_time"]);
        assert_eq!(fixture.reasons("2027-01-05 09:31", r#"[{"id": "t"}]"#), ["t stale"]);
    }

    #[test]
    fn rows_combine_and_bad_ones_stay_apart() {
        let items = r#"[{"id": "a", "last_success": "2027-01-05 07:50"}, {"id": "a", "last_success": "2027-01-01"},
                        {"id": "b", "last_success": "soon"}, {"id": "c", "last_success": "2027-01-05 16:00"},
                        {"id": "d", "enabled": "no"}, {"last_success": 0}]"#;
        let outcome = Fixture::new("kind = 'staleness'\ninterval = '1h'").run("2027-01-05 08:00", items);
        assert_eq!(crate::audits::fixture::reasons(&outcome), ["- bad_item", "a on_time", "b bad_item", "c bad_item"]);
        assert!(outcome.judged[1].finding.summary.contains("`last_success` 'soon'"));
        assert!(outcome.judged[2].finding.summary.contains("`timezone`"));
        assert!(outcome.excluded.contains("d") && !outcome.whole);
        assert_eq!(Fixture::new("kind = 'staleness'").reasons("2027-01-05", "[]"), ["- empty_source"]);
    }
}
