//! The `purpose` kind: has each owner, such as an agent, produced enough output lately?

use std::collections::HashSet;

use schemars::JsonSchema;
use serde::Deserialize;
use unicode_normalization::UnicodeNormalization;

use super::{
    Context, Memory, Outcome, Past,
    grouping::{Group, group},
    item::{Item, bad_item, with_assumed_zone},
    memory::Owner,
};
use crate::{
    expr::value::{as_flag, as_number},
    formats::Rows,
    model::{
        Details, Finding, Time, Verdict, say,
        setting::{List, ValidationErrors},
    },
    time::{Hours, Lookback, ReadTime, Span, Window},
};

pub const FIELDS: &[&str] = &["owner", "at", "done", "count", "title", "error"];

const DEFAULT_WARMUP: Span = Span::hours(2);
/// How many of an owner's pending items a finding names.
const MAX_PENDING_TITLES: usize = 5;

#[derive(Clone, Deserialize, JsonSchema)]
pub struct Purpose {
    /// How far back output counts. Default: "today" with `active`, else "24h".
    window: Option<Lookback>,
    /// Default: 1.
    min_outputs: Option<u64>,
    /// The working hours. Default: always.
    #[serde(default)]
    active: List<Window>,
    /// For "today": how much of the day's active time passes before output is due. Default: "2h".
    warmup: Option<Span>,
    /// The owners. Default: all that the source has ever shown.
    subjects: Option<List<String>>,
}

/// Returns an owner's name in Unicode's composed form. macOS writes `é` as two characters, and other systems as one.
fn composed(name: &str) -> String {
    name.nfc().collect()
}

/// The time over which output is counted.
#[derive(Clone, Copy)]
struct Period {
    since: Time,
    /// Whether output is expected by now. It is not outside the working hours, or during the warm-up.
    is_due: bool,
}

/// What one owner's rows add up to.
#[derive(Default)]
struct Output {
    /// The outputs within the period.
    count: f64,
    /// The items that are not done yet.
    pending: usize,
    pending_titles: Vec<String>,
    /// The latest output, whether or not it is within the period.
    last: Option<ReadTime>,
    /// The latest item that produced nothing and says why.
    last_error: Option<(Time, String)>,
    /// Why the count may be too low: the first row that could not be read.
    problem: Option<String>,
}

impl Output {
    fn of_rows(rows: Vec<Result<Item<'_>, String>>, since: Time) -> Output {
        let mut output = Output::default();
        for row in rows {
            let added = match row {
                Ok(item) => output.add(&item, since),
                Err(cause) => Err(cause),
            };
            if let Err(cause) = added {
                output.problem.get_or_insert(cause);
            }
        }
        output
    }

    fn add(&mut self, item: &Item<'_>, since: Time) -> Result<(), String> {
        let Some(finished) = finished_at(item)? else {
            self.add_pending(item);
            return Ok(());
        };

        let count = match item.read("count", as_number)? {
            Some(count) => count,
            None if item.is_undersized() => 0.0,
            None => 1.0,
        };
        if count > 0.0 {
            if finished.time >= since {
                self.count += count;
            }
            if self.last.is_none_or(|last| last.time <= finished.time) {
                self.last = Some(finished);
            }
        } else if self.last_error.as_ref().is_none_or(|(at, _)| *at <= finished.time)
            && let Some(error) = item.remark("error").filter(|error| !error.is_empty())
        {
            self.last_error = Some((finished.time, error));
        }
        Ok(())
    }

    /// Returns the latest error, unless there has been output since.
    fn outstanding_error(&self, owner: Owner) -> Option<&str> {
        let (at, error) = self.last_error.as_ref()?;
        (Some(*at) > owner.last_output).then_some(error)
    }

    fn add_pending(&mut self, item: &Item<'_>) {
        self.pending += 1;
        if self.pending <= MAX_PENDING_TITLES
            && let Some(title) = item.remark("title")
        {
            self.pending_titles.push(title);
        }
    }

    fn details(&self, owner: Owner) -> Details {
        // A whole number is shown as 3, and not as 3.0.
        let outputs =
            if self.count.fract() == 0.0 { serde_json::Value::from(self.count as i64) } else { self.count.into() };
        let titles = (!self.pending_titles.is_empty()).then_some(&self.pending_titles);
        let details = Details::new()
            .with("outputs", outputs)
            .with("pending", self.pending)
            .with_time("last_output", owner.last_output)
            .with_some("pending_titles", titles)
            .with_some("last_error", self.outstanding_error(owner));
        with_assumed_zone(details, self.last)
    }
}

/// Returns when an item's work was finished, or `None` if it is still pending.
fn finished_at(item: &Item<'_>) -> Result<Option<ReadTime>, String> {
    let time_field = item.field_name("at", "modified");
    // Outside a table, a plan may have only an owner or a title.
    let describes_work =
        item.has(time_field) || item.has("done") || (!item.tabular && (item.has("owner") || item.has("title")));
    if !describes_work {
        return Err(item.lacks(time_field));
    }

    match item.read("done", as_flag)? {
        // A plan's `at` may be when it is due, so it is not read.
        Some(false) => Ok(None),
        Some(true) => {
            let finished = item.time(time_field)?.ok_or("an item is done, but has no `at` to say when")?;
            Ok(Some(finished))
        }
        None => Ok(item.time(time_field)?),
    }
}

impl Purpose {
    pub(super) fn check(&self, errors: &mut ValidationErrors) {
        errors.add_if(self.min_outputs == Some(0), "min_outputs", "`min_outputs` must be at least 1");

        let window_is_zero = matches!(self.window, Some(Lookback::Last(span)) if span.is_zero());
        errors.add_if(window_is_zero, "window", "`window` must be above zero");

        if let Some(subjects) = &self.subjects {
            let lacks_names = subjects.is_empty() || subjects.iter().any(|name| name.trim().is_empty());
            errors.add_if(lacks_names, "subjects", "`subjects` needs names; leave it out to audit every owner");
        }
    }

    pub(super) fn judge(&self, rows: Rows, past: &dyn Past, context: &Context) -> Outcome {
        // An item without an owner belongs to the job itself. If `subjects` leaves the job out, it would be dropped
        // unseen, so the missing field is an error.
        let job_is_audited =
            self.subjects.as_ref().is_none_or(|subjects| subjects.iter().any(|subject| **subject == *context.job));
        let owner_of = |item: &Item<'_>| match item.text("owner")? {
            Some(owner) => Ok(item.as_subject(composed(&owner))),
            None if job_is_audited || item.has("owner") => Ok(item.as_subject(context.job.to_string())),
            None => Err(item.lacks("owner")),
        };
        let (mut groups, mut outcome) = group(rows, context, owner_of);

        if let Some(subjects) = &self.subjects {
            let listed: HashSet<String> = subjects.iter().map(|subject| composed(subject)).collect();
            groups.retain(|group| listed.contains(&group.subject));
        }
        self.add_idle_owners(&mut groups, &outcome.excluded, past);

        // Until the source shows an owner, the job's name stands in for one. It is not remembered as an owner.
        let has_no_owner = groups.is_empty();
        if has_no_owner {
            groups.push(Group { subject: context.job.to_string(), rows: Vec::new() });
        }

        let period = self.period(context);
        for Group { subject, rows } in groups {
            let mut output = Output::of_rows(rows, period.since);
            // A row whose owner could not be read may be this owner's output.
            if let Some(trouble) = &outcome.trouble {
                output.problem.get_or_insert_with(|| trouble.summary.clone());
            }

            let remembered = if let Memory::Purpose(owner) = past.memory(&subject) { owner.last_output } else { None };
            let owner = Owner { last_output: output.last.map(|last| last.time).or(remembered) };
            let finding = self.judge_owner(&subject, &output, owner, period, context);
            let memory = if has_no_owner { Memory::Nothing } else { Memory::Purpose(owner) };
            outcome.add(finding, Some(memory));
        }
        outcome
    }

    /// Adds an empty group for each expected owner that has no rows, or none that `where` lets through.
    fn add_idle_owners(&self, groups: &mut Vec<Group<'_>>, filtered_out: &HashSet<String>, past: &dyn Past) {
        let mut owners: Vec<String> = match &self.subjects {
            Some(subjects) => subjects.iter().map(|subject| composed(subject)).collect(),
            None => remembered_owners(past, filtered_out).into_iter().map(composed).collect(),
        };
        let with_rows: HashSet<&str> = groups.iter().map(|group| group.subject.as_str()).collect();
        owners.retain(|owner| !with_rows.contains(owner.as_str()));
        owners.sort_unstable();
        owners.dedup();

        for owner in owners {
            groups.push(Group { subject: owner, rows: Vec::new() });
        }
    }

    /// Returns how many outputs a task must report, or `None` if it need not report any.
    pub(super) fn required_outputs(&self) -> Option<usize> {
        self.min_outputs.map(|min_outputs| min_outputs as usize)
    }

    /// Checks the settings as those of a task, for which at most `max_outputs` outputs are remembered.
    pub(super) fn check_for_task(&self, max_outputs: usize, errors: &mut ValidationErrors) {
        errors.add_if(self.subjects.is_some(), "subjects", "a task's subjects are its `instances`");

        let asks_too_much = self.required_outputs().is_some_and(|min_outputs| min_outputs > max_outputs);
        errors.add_if(asks_too_much, "min_outputs", &format!("a task can be asked for at most {max_outputs} outputs"));

        if self.min_outputs.is_none() {
            let output_keys = [
                ("window", self.window.is_some()),
                ("active", !self.active.is_empty()),
                ("warmup", self.warmup.is_some()),
            ];
            for (key, is_set) in output_keys {
                errors.add_if(is_set, key, &format!("`{key}` is about output, so it needs `min_outputs`"));
            }
        }
    }

    /// Judges a task by the times of the outputs that it has reported, the oldest first.
    ///
    /// Returns the finding and when to judge again, or `None` if the task need not report any output.
    pub(super) fn judge_reported(
        &self,
        subject: &str,
        outputs: &[Time],
        first_seen: Time,
        context: &Context,
    ) -> Option<(Finding, Option<Time>)> {
        self.min_outputs?;
        let now = context.now;

        // Nothing could be reported before the task was set up, so it first gets its full time.
        let (grace, oldest_expires_at) = match self.lookback() {
            Lookback::Last(span) => (span, outputs.first().map(|&oldest| oldest + span.0)),
            Lookback::Today => (self.warmup(), None),
        };
        let grace_ends_at = first_seen + grace.0;
        let mut period = self.period(context);
        period.is_due &= now > grace_ends_at;

        let count = outputs.iter().filter(|&&time| time >= period.since).count();
        let output = Output { count: count as f64, ..Output::default() };
        let owner = Owner { last_output: outputs.last().copied() };
        let finding = self.judge_owner(subject, &output, owner, period, context);

        let candidates = [oldest_expires_at, Some(grace_ends_at), Some(now + Span::minutes(1).0)];
        let judge_again_at = candidates.into_iter().flatten().filter(|&time| time >= now).min();
        Some((finding, judge_again_at))
    }

    fn warmup(&self) -> Span {
        self.warmup.unwrap_or(DEFAULT_WARMUP)
    }

    fn lookback(&self) -> Lookback {
        match self.window {
            Some(window) => window,
            None if self.active.is_empty() => Lookback::Last(Span::hours(24)),
            None => Lookback::Today,
        }
    }

    fn period(&self, context: &Context) -> Period {
        let now = context.now;
        let hours = Hours { windows: &self.active, zone: context.zone, calendar: &context.calendar };
        let is_at_work = self.active.is_empty() || hours.contains(now);

        match self.lookback() {
            Lookback::Last(span) => Period { since: now - span.0, is_due: is_at_work },
            Lookback::Today => {
                let since = hours.start_of_day(now);
                let worked = if self.active.is_empty() { now - since } else { hours.time_between(since, now) };
                Period { since, is_due: is_at_work && worked >= self.warmup().0 }
            }
        }
    }

    fn judge_owner(&self, subject: &str, output: &Output, owner: Owner, period: Period, context: &Context) -> Finding {
        let language = context.language;
        let count = output.count;
        let min_outputs = self.min_outputs.unwrap_or(1);

        let finding = if count >= min_outputs as f64 {
            let window = self.describe_window(context);
            let summary =
                say!(language, "{subject} has produced {count} {window}", "{subject} {window}已产出 {count} 项");
            Finding::new(subject, Verdict::Pass, "productive", summary)
        } else if let Some(cause) = &output.problem {
            return bad_item(subject, cause, context);
        } else if period.is_due {
            self.shortfall(subject, output, owner, min_outputs, context)
        } else {
            let summary = say!(language, "{subject} owes no output at this hour", "{subject} 当前时段无需产出");
            Finding::new(subject, Verdict::Pass, Finding::NOT_DUE, summary)
        };
        finding.with_details(output.details(owner))
    }

    /// Returns the finding about an owner that has produced less than is due.
    fn shortfall(&self, subject: &str, output: &Output, owner: Owner, min_outputs: u64, context: &Context) -> Finding {
        let language = context.language;
        let count = output.count;
        let window = self.describe_window(context);
        let last = match owner.last_output.map(|time| context.show_time(time)) {
            Some(time) => say!(language, "last output {time}", "上次产出于 {time}"),
            None => say!(language, "no output ever seen", "从未见过产出"),
        };
        let pending = match output.pending {
            0 => String::new(),
            plans => say!(language, "; {plans} pending", "；另有 {plans} 项待办"),
        };
        let cause = match output.outstanding_error(owner) {
            Some(error) => say!(language, "; last error: {error}", "；最近一次错误：{error}"),
            None => String::new(),
        };

        if count == 0.0 {
            let summary = say!(
                language,
                "{subject} has produced nothing {window} (expected at least {min_outputs}; {last}{pending}){cause}",
                "{subject} {window}没有任何产出（应至少 {min_outputs} 项；{last}{pending}）{cause}"
            );
            Finding::new(subject, Verdict::Fail, "zero_output", summary)
        } else {
            let summary = say!(
                language,
                "{subject} has produced only {count} {window} (expected at least {min_outputs}; {last}{pending}){cause}",
                "{subject} {window}仅产出 {count} 项（应至少 {min_outputs} 项；{last}{pending}）{cause}"
            );
            Finding::new(subject, Verdict::Fail, "low_output", summary)
        }
    }

    fn describe_window(&self, context: &Context) -> String {
        match self.lookback() {
            Lookback::Today => context.language.pick("today", "今天").to_owned(),
            Lookback::Last(span) => {
                let span = context.show_span(span.0);
                say!(context.language, "in the last {span}", "最近 {span}内")
            }
        }
    }
}

/// Returns the owners that earlier runs have seen. A dismissed owner is left out once the source no longer lists it.
fn remembered_owners<'a>(past: &'a dyn Past, filtered_out: &HashSet<String>) -> Vec<&'a str> {
    let mut owners = Vec::new();
    for (subject, memory) in past.subjects() {
        if matches!(memory, Memory::Purpose(_)) && (!past.is_dismissed(subject) || filtered_out.contains(subject)) {
            owners.push(subject);
        }
    }
    owners
}

#[cfg(test)]
mod tests {
    use crate::audits::fixture::Fixture;

    const YESTERDAYS: &str = r#"[{"owner": "writer", "at": "2027-01-04 17:00"}, {"owner": "writer", "title": "plan"}]"#;

    #[test]
    fn plans_are_not_output() {
        let mut fixture = Fixture::new("kind = 'purpose'");
        assert_eq!(fixture.reasons("2027-01-05 16:59", YESTERDAYS), ["writer productive"]);
        let finding = fixture.run("2027-01-05 17:01", YESTERDAYS).judged.remove(0).finding;
        assert_eq!(finding.reason, "zero_output");
        let details = finding.details.to_map();
        assert_eq!(details["outputs"], 0);
        assert_eq!(details["pending"], 1);
        assert_eq!(details["last_output"], "2027-01-04T17:00:00Z");
    }

    #[test]
    fn nothing_is_due_at_night_or_during_warmup() {
        let mut fixture = Fixture::new("kind = 'purpose'\nactive = ['Mon-Fri 09:00-10:00', 'Mon-Fri 13:00-18:00']");
        for (now, reason) in [
            ("02:00", "not_due"),
            ("11:30", "not_due"),
            ("13:59", "not_due"),
            ("14:00", "zero_output"),
            ("18:00", "not_due"),
        ] {
            assert_eq!(
                fixture.reasons(&format!("2027-01-05 {now}"), YESTERDAYS),
                [format!("writer {reason}")],
                "{now}"
            );
        }
    }

    #[test]
    fn counts_add_up_to_a_minimum() {
        let items = r#"[{"owner": "a", "at": "2027-01-05 07:00", "count": 2}, {"owner": "b", "at": "2027-01-05 07:00", "count": 3},
                        {"owner": "c", "at": "2027-01-05 07:00", "count": 0}, {"owner": "d", "done": true}]"#;
        let reasons = Fixture::new("kind = 'purpose'\nmin_outputs = 3").reasons("2027-01-05 08:00", items);
        assert_eq!(reasons, ["a low_output", "b productive", "c zero_output", "d bad_item"]);
    }

    #[test]
    fn an_owner_without_rows_is_still_an_owner_until_dismissed() {
        let mut fixture = Fixture::new("kind = 'purpose'");
        assert_eq!(fixture.reasons("2027-01-04 17:00", "[]"), ["job zero_output"]);
        assert_eq!(fixture.reasons("2027-01-04 18:00", YESTERDAYS), ["writer productive"]);
        assert_eq!(
            fixture.reasons("2027-01-06 18:00", r#"[{"owner": "coder", "at": "2027-01-06"}]"#),
            ["coder productive", "writer zero_output"]
        );
        fixture.dismissed.push("writer".into());
        assert_eq!(
            fixture.reasons("2027-01-06 19:00", r#"[{"owner": "coder", "at": "2027-01-06"}]"#),
            ["coder productive"]
        );
        assert_eq!(
            Fixture::new("kind = 'purpose'\nsubjects = ['coder']").reasons("2027-01-04 18:00", YESTERDAYS),
            ["coder zero_output"]
        );
    }

    #[test]
    fn a_row_that_may_be_anyones_accuses_nobody() {
        let mut fixture = Fixture::new("kind = 'purpose'\nsubjects = ['a', 'b']");
        let items = r#"[{"owner": "a", "at": "2027-01-05"}, {"agent": "b", "at": "2027-01-05"}]"#;
        assert_eq!(fixture.reasons("2027-01-05 08:00", items), ["- bad_item", "a productive", "b bad_item"]);
    }

    #[test]
    fn an_answer_that_is_no_list_of_work_accuses_nobody() {
        assert_eq!(
            Fixture::new("kind = 'purpose'").reasons("2027-01-05", r#"[{"error": "token expired"}]"#),
            ["job bad_item"]
        );
    }
}
