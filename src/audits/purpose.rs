use std::collections::HashSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Context, Memory, Outcome, Past,
    item::{Item, bad_item, note_zone},
    listing::{Group, group},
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

pub const FIELDS: &[&str] = &["owner", "at", "done", "count", "title"];

const DEFAULT_WARMUP: Span = Span::hours(2);
const PENDING_TITLES: usize = 5;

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

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    last_output: Option<Time>,
}

/// What one owner's rows add up to.
#[derive(Default)]
struct Output {
    count: f64,
    pending: usize,
    pending_titles: Vec<String>,
    last: Option<ReadTime>,
    problem: Option<String>,
}

impl Output {
    fn add(&mut self, item: &Item<'_>, since: Time) -> Result<(), String> {
        let at = item.name_among("at", "modified");
        let says_something =
            item.has(at) || item.has("done") || (!item.tabular && (item.has("owner") || item.has("title")));
        if !says_something {
            return Err(item.lacks(at));
        }
        // A plan's `at` may be when it is due, so it is read only for work that is done.
        let finished = match item.read("done", as_flag)? {
            Some(false) => None,
            Some(true) => Some(item.time(at)?.ok_or("an item is done, but has no `at` to say when")?),
            None => item.time(at)?,
        };
        let Some(finished) = finished else {
            self.pending += 1;
            self.pending_titles.extend(item.remark("title").filter(|_| self.pending <= PENDING_TITLES));
            return Ok(());
        };
        let count = item.read("count", as_number)?.unwrap_or(if item.is_undersized() { 0.0 } else { 1.0 });
        if count > 0.0 {
            self.count += if finished.time >= since { count } else { 0.0 };
            self.last = self.last.filter(|last| last.time > finished.time).or(Some(finished));
        }
        Ok(())
    }
}

impl Purpose {
    pub(super) fn check(&self, conflicts: &mut ValidationErrors) {
        conflicts.add_if(self.min_outputs == Some(0), "min_outputs", "`min_outputs` must be at least 1");
        let empty = matches!(self.window, Some(Lookback::Last(span)) if span.is_zero());
        conflicts.add_if(empty, "window", "`window` must be above zero");
        let blank =
            self.subjects.as_ref().is_some_and(|all| all.is_empty() || all.iter().any(|name| name.trim().is_empty()));
        conflicts.add_if(blank, "subjects", "`subjects` needs names; leave it out to audit every owner");
    }

    pub(super) fn judge(&self, rows: Rows, past: &dyn Past, context: &Context) -> Outcome {
        let is_wanted =
            self.subjects.as_ref().is_none_or(|subjects| subjects.iter().any(|subject| **subject == *context.job));
        let owner_of = |item: &Item<'_>| match item.text("owner")? {
            None if !is_wanted && !item.has("owner") => Err(item.lacks("owner")),
            owner => Ok(item.as_subject(owner.unwrap_or_else(|| context.job.to_string()))),
        };
        let (mut groups, mut outcome) = group(rows, context, owner_of);
        self.add_idle_owners(&mut groups, &outcome.excluded, past);
        // It stands in until the source shows an owner, and so is not remembered as one.
        let stand_in = groups.is_empty();
        if stand_in {
            groups.push(Group { subject: context.job.to_string(), rows: Vec::new() });
        }
        let (since, is_due) = self.period(context);
        for Group { subject, rows } in groups {
            let mut output = Output::default();
            for row in rows {
                let problem = row.and_then(|item| output.add(&item, since)).err();
                output.problem = output.problem.or(problem);
            }
            // A row that could not be read may be this owner's output.
            output.problem = output.problem.or_else(|| outcome.trouble.as_ref().map(|trouble| trouble.summary.clone()));
            let remembered = if let Memory::Purpose(owner) = past.memory(&subject) { owner.last_output } else { None };
            let owner = Owner { last_output: output.last.map(|last| last.time).or(remembered) };
            let finding = self.judge_owner(&subject, &output, owner, is_due, context);
            outcome.add(finding, Some(if stand_in { Memory::Nothing } else { Memory::Purpose(owner) }));
        }
        outcome
    }

    /// An idle owner has no rows, or none that `where` lets through.
    fn add_idle_owners(&self, groups: &mut Vec<Group<'_>>, filtered_out: &HashSet<String>, past: &dyn Past) {
        let mut owners: Vec<&str> = match &self.subjects {
            Some(subjects) => {
                groups.retain(|group| subjects.contains(&group.subject));
                subjects.iter().map(String::as_str).collect()
            }
            None => {
                let known = past.subjects().filter(|(owner, memory)| {
                    matches!(memory, Memory::Purpose(_)) && (!past.is_dismissed(owner) || filtered_out.contains(*owner))
                });
                known.map(|(owner, _)| owner).collect()
            }
        };
        let busy: HashSet<&str> = groups.iter().map(|group| group.subject.as_str()).collect();
        owners.retain(|owner| !busy.contains(owner));
        owners.sort_unstable();
        owners.dedup();
        groups.extend(owners.into_iter().map(|owner| Group { subject: owner.to_owned(), rows: Vec::new() }));
    }

    /// How many outputs a task must report, if it is to be asked for any.
    pub(super) fn asks_for(&self) -> Option<usize> {
        self.min_outputs.map(|least| least as usize)
    }

    pub(super) fn check_for_task(&self, most: usize, conflicts: &mut ValidationErrors) {
        conflicts.add_if(self.subjects.is_some(), "subjects", "a task's subjects are its `instances`");
        conflicts.add_if(
            self.asks_for().is_some_and(|least| least > most),
            "min_outputs",
            &format!("a task can be asked for at most {most} outputs"),
        );
        for (key, is_set) in
            [("window", self.window.is_some()), ("active", !self.active.is_empty()), ("warmup", self.warmup.is_some())]
        {
            conflicts.add_if(
                is_set && self.min_outputs.is_none(),
                key,
                &format!("`{key}` is about output, so it needs `min_outputs`"),
            );
        }
    }

    /// For a task that reports its output: its finding, and when to look again.
    pub(super) fn judge_reported(
        &self,
        subject: &str,
        outputs: &[Time],
        first_seen: Time,
        context: &Context,
    ) -> Option<(Finding, Option<Time>)> {
        self.min_outputs?;
        let ((since, is_due), now) = (self.period(context), context.now);
        // Nothing could be reported before the task was set up, so it first gets its full time.
        let (allowed, expires) = match self.lookback() {
            Lookback::Last(span) => (span, outputs.first().map(|&oldest| oldest + span.0)),
            Lookback::Today => (self.warmup.unwrap_or(DEFAULT_WARMUP), None),
        };
        let output =
            Output { count: outputs.iter().filter(|&&time| time >= since).count() as f64, ..Output::default() };
        let finding = self.judge_owner(
            subject,
            &output,
            Owner { last_output: outputs.last().copied() },
            is_due && now > first_seen + allowed.0,
            context,
        );
        let moments = expires.into_iter().chain([first_seen + allowed.0, now + Span::minutes(1).0]);
        Some((finding, moments.filter(|&time| time >= now).min()))
    }

    fn lookback(&self) -> Lookback {
        self.window.unwrap_or(if self.active.is_empty() { Lookback::Last(Span::hours(24)) } else { Lookback::Today })
    }

    /// Since when output counts, and whether any is due by now.
    fn period(&self, context: &Context) -> (Time, bool) {
        let (hours, now) =
            (Hours { windows: &self.active, zone: context.zone, calendar: &context.calendar }, context.now);
        let at_work = self.active.is_empty() || hours.contains(now);
        match self.lookback() {
            Lookback::Last(span) => (now - span.0, at_work),
            Lookback::Today => {
                let start = hours.start_of_day(now);
                let worked = if self.active.is_empty() { now - start } else { hours.time_between(start, now) };
                (start, at_work && worked >= self.warmup.unwrap_or(DEFAULT_WARMUP).0)
            }
        }
    }

    fn judge_owner(&self, subject: &str, output: &Output, owner: Owner, is_due: bool, context: &Context) -> Finding {
        let (language, count, least) = (context.language, output.count, self.min_outputs.unwrap_or(1));
        let period = match self.lookback() {
            Lookback::Today => language.pick("today", "今天").to_owned(),
            Lookback::Last(span) => {
                let span = context.show_span(span.0);
                say!(language, "in the last {span}", "最近 {span}内")
            }
        };
        let last = match owner.last_output.map(|time| context.show_time(time)) {
            Some(time) => say!(language, "last output {time}", "上次产出于 {time}"),
            None => say!(language, "no output ever seen", "从未见过产出"),
        };
        let pending = match output.pending {
            0 => String::new(),
            plans => say!(language, "; {plans} pending", "；另有 {plans} 项待办"),
        };
        let (verdict, reason, summary) = match &output.problem {
            _ if count >= least as f64 => (
                Verdict::Pass,
                "productive",
                say!(language, "{subject} has produced {count} {period}", "{subject} {period}已产出 {count} 项"),
            ),
            Some(cause) => return bad_item(subject, cause, context),
            None if !is_due => (
                Verdict::Pass,
                Finding::NOT_DUE,
                say!(language, "{subject} owes no output at this hour", "{subject} 当前时段无需产出"),
            ),
            None if count == 0.0 => (
                Verdict::Fail,
                "zero_output",
                say!(
                    language,
                    "{subject} has produced nothing {period} (expected at least {least}; {last}{pending})",
                    "{subject} {period}没有任何产出（应至少 {least} 项；{last}{pending}）"
                ),
            ),
            None => (
                Verdict::Fail,
                "low_output",
                say!(
                    language,
                    "{subject} has produced only {count} {period} (expected at least {least}; {last}{pending})",
                    "{subject} {period}仅产出 {count} 项（应至少 {least} 项；{last}{pending}）"
                ),
            ),
        };
        let outputs = if count.fract() == 0.0 { serde_json::Value::from(count as i64) } else { count.into() };
        let details = Details::new()
            .with("outputs", outputs)
            .with("pending", output.pending)
            .with_time("last_output", owner.last_output);
        let details =
            details.with_some("pending_titles", Some(&output.pending_titles).filter(|titles| !titles.is_empty()));
        Finding::new(subject, verdict, reason, summary).with_details(note_zone(details, output.last))
    }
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
        assert_eq!((&details["outputs"], &details["pending"]), (&0.into(), &1.into()));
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
