//! A task's own reports, judged by the rules of `staleness`, `stuck` and `purpose`.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Context,
    purpose::Purpose,
    staleness::Staleness,
    stuck::{Stuck, Trail},
};
use crate::{
    model::{
        Details, Finding, Language, Time, Verdict, say,
        setting::{Both, ValidationErrors},
    },
    sources::log::last_lines,
    time::{Span, show_span},
};

const OUTPUTS_KEPT: usize = 2000;
const TIME_TO_STOP: TimeDelta = TimeDelta::seconds(30);
/// How soon an ack is noticed, where it uncovers a slot that has already been missed.
const LOOK_FOR_ACK: TimeDelta = TimeDelta::minutes(1);
/// The reasons that a run's own end gives. The others come from the passing of time.
const RUN_FAILURES: [&str; 8] = [
    "run_failed",
    "too_quick",
    "precheck",
    "no_evidence",
    "unverified",
    "outcome_unknown",
    "retryable",
    "attempts_exhausted",
];

pub fn is_run_failure(reason: &str) -> bool {
    RUN_FAILURES.contains(&reason)
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(from = "Both<Both<Staleness, Stuck>, Both<Purpose, Quickness>>")]
pub struct TaskRules {
    staleness: Staleness,
    pub stuck: Stuck,
    purpose: Purpose,
    pub min_runtime: Option<Span>,
}

#[derive(Deserialize, JsonSchema)]
struct Quickness {
    /// A success quicker than this is `too_quick`.
    min_runtime: Option<Span>,
}

impl From<Both<Both<Staleness, Stuck>, Both<Purpose, Quickness>>> for TaskRules {
    fn from(Both { first, second }: Both<Both<Staleness, Stuck>, Both<Purpose, Quickness>>) -> Self {
        TaskRules {
            staleness: first.first,
            stuck: first.second,
            purpose: second.first,
            min_runtime: second.second.min_runtime,
        }
    }
}

/// What is known of a run in progress.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Activity {
    pub started_at: Time,
    trail: Trail,
    pub note: Option<String>,
    /// The last lines of its output.
    pub tail: Vec<String>,
    /// Its doer stops it at `max_runtime`, and reports that.
    #[serde(default)]
    pub stops_itself: bool,
    /// What the `after` checks that read nothing of `run` saw before the work.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub baseline: Observations,
}

/// What a check saw, in a form that can be compared with what it sees later. Stored, so variants are only added.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Observation {
    NoAnswer,
    DidNotHold,
    /// With digests of the probe's whole answer, and of the values that the condition read.
    Held {
        answer: String,
        values: String,
        /// If the probe saw a file.
        size: Option<u64>,
    },
}

/// By each check's place and name.
pub type Observations = BTreeMap<String, Observation>;

/// What a run says about itself on the way.
#[derive(Debug, Clone, Default)]
pub struct ProgressReport {
    pub progress: Option<f64>,
    /// The progress was a bare number between 0 and 1.
    pub may_be_fraction: bool,
    pub note: Option<String>,
    pub text: Option<String>,
}

impl Activity {
    pub fn starting(now: Time) -> Activity {
        Activity {
            started_at: now,
            trail: Trail::starting(now),
            note: None,
            tail: Vec::new(),
            stops_itself: false,
            baseline: Observations::new(),
        }
    }

    pub fn restart(&mut self, now: Time) {
        *self = Activity { stops_itself: self.stops_itself, ..Activity::starting(now) };
    }

    pub fn take(&mut self, sign: &ProgressReport, now: Time) {
        self.trail.beat(sign.progress, now);
        if sign.progress.is_some() {
            self.trail.may_be_fraction = sign.may_be_fraction;
        }
        self.note = sign.note.clone().or(self.note.take());
        if let Some(text) = &sign.text {
            self.tail = last_lines(text);
        }
    }

    /// Its finding by the rules of `stuck`, and when that may next change by itself.
    pub fn judge(&self, subject: &str, stuck: &Stuck, context: &Context) -> (Finding, Option<Time>) {
        let judge =
            |context: &Context| stuck.judge_reported(subject, &self.trail, self.note.as_deref(), &self.tail, context);
        // Its end is about to be reported, and one timeout must not be two alerts.
        match stuck.max_runtime().filter(|_| self.stops_itself).map(|longest| self.started_at + longest) {
            Some(limit) if (limit..=limit + TIME_TO_STOP).contains(&context.now) => {
                (judge(&Context { now: limit, ..context.clone() }).0, Some(limit + TIME_TO_STOP))
            }
            _ => judge(context),
        }
    }
}

/// A run's bad end.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RunFailure {
    pub reason: String,
    pub summary: String,
    pub details: Details,
    /// The run that a person may decide on.
    pub run: Option<String>,
}

impl RunFailure {
    pub fn failed(subject: &str, exit_code: Option<i32>, said: &[String], language: Language) -> RunFailure {
        let status = exit_code
            .filter(|&code| code != 0)
            .map(|code| say!(language, " with exit status {code}", "，退出码 {code}"))
            .unwrap_or_default();
        let last = said.last().map(|last| format!("{}{last}", language.pick(": ", "："))).unwrap_or_default();
        let summary = say!(language, "{subject} failed{status}{last}", "{subject} 运行失败{status}{last}");
        RunFailure {
            reason: "run_failed".into(),
            summary,
            details: Details::new().with("exit_code", exit_code).with("output", said),
            run: None,
        }
    }

    pub fn too_quick(subject: &str, took: TimeDelta, least: Span, language: Language) -> RunFailure {
        let details = Details::new().with("runtime_ms", took.num_milliseconds());
        let (took, least) = (show_span(took, language), show_span(least.0, language));
        let summary = say!(
            language,
            "{subject} reported success after only {took} (expected at least {least})",
            "{subject} 仅运行 {took}就报告成功（应至少 {least}）"
        );
        RunFailure { reason: "too_quick".into(), summary, details, run: None }
    }

    /// Whether it is more than a failure that the next success makes good.
    pub fn needs_person(&self) -> bool {
        !matches!(&*self.reason, "run_failed" | "too_quick" | "retryable")
    }

    pub fn finding(&self, subject: &str) -> Finding {
        Finding { reason: self.reason.clone().into(), ..Finding::new(subject, Verdict::Fail, "", self.summary.clone()) }
            .with_details(self.details.clone())
    }
}

/// What is remembered of one instance of a task. Stored, so fields are only added.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct InstanceState {
    pub first_seen: Time,
    pub last_success: Option<Time>,
    /// The latest start, with the id that it gave.
    pub running: Option<(Option<String>, Activity)>,
    /// The last bad end since a success, and how many there have been.
    pub mishap: Option<(RunFailure, u32)>,
    /// One of its keys has failed since its last success.
    #[serde(default)]
    pub key_has_failed: bool,
    /// When a run last failed, with a key or without, unless one has succeeded since.
    #[serde(default)]
    pub failed_at: Option<Time>,
    /// The task lists no `instances`, and this subject is audited because it has reported.
    #[serde(default)]
    pub is_unlisted_reporter: bool,
    outputs: Vec<Time>,
    /// Set while a deadline that passed with the daemon down is unanswered: when its grace ends.
    grace_until: Option<Time>,
}

/// What the rules make of a pulse.
pub struct Reading {
    pub finding: Finding,
    pub deadline: Option<Time>,
    /// When the finding may next change with no report.
    pub look_again: Option<Time>,
}

/// What else bears on a reading.
#[derive(Default)]
pub struct Circumstances<'a> {
    /// The reason of the subject's open incident.
    pub open_reason: Option<&'a str>,
    pub fail_runs: u32,
    /// The incident of one of the task's keys is open.
    pub has_failed_key: bool,
    /// On-call has acknowledged every such incident.
    pub keys_are_quieted: bool,
    /// On-call has acknowledged or dismissed the subject's own trouble.
    pub is_quieted: bool,
    /// The daemon has just started, with this `startup_grace`.
    pub startup_grace: Option<Span>,
}

impl InstanceState {
    pub fn new(now: Time) -> InstanceState {
        InstanceState {
            first_seen: now,
            last_success: None,
            running: None,
            mishap: None,
            key_has_failed: false,
            failed_at: None,
            is_unlisted_reporter: false,
            outputs: Vec::new(),
            grace_until: None,
        }
    }

    /// Ends the run in progress, unless the two name different runs. Returns what was known of it.
    pub fn end_run(&mut self, id: Option<&str>) -> Option<Activity> {
        let is_it = |(running, _): &mut (Option<String>, Activity)| {
            id.is_none() || running.is_none() || running.as_deref() == id
        };
        self.running.take_if(is_it).map(|(_, activity)| activity)
    }

    pub fn succeed(&mut self, now: Time) {
        self.last_success = Some(now);
        self.mishap = None;
        self.key_has_failed = false;
        self.failed_at = None;
        self.grace_until = None;
    }

    pub fn fail(&mut self, mishap: RunFailure) {
        self.mishap = Some((mishap, self.mishap.as_ref().map_or(0, |(_, count)| *count) + 1));
    }

    pub fn produce(&mut self, count: usize, rules: &TaskRules, now: Time) {
        // Only as many as it takes to pass are kept.
        let needed = rules.purpose.asks_for().unwrap_or(1).min(OUTPUTS_KEPT);
        self.outputs.extend(std::iter::repeat_n(now, count.min(needed)));
        self.outputs.drain(..self.outputs.len().saturating_sub(needed));
    }
}

impl TaskRules {
    pub fn check(&self, conflicts: &mut ValidationErrors) {
        self.staleness.check(conflicts);
        self.stuck.check(conflicts);
        self.purpose.check(conflicts);
        self.purpose.check_for_task(OUTPUTS_KEPT, conflicts);
        conflicts.add_if(
            self.stuck.log_dir().is_some(),
            "log_dir",
            "a task has no log; its output comes with its reports",
        );
        let crossed = self.min_runtime.zip(self.stuck.max_runtime()).is_some_and(|(least, most)| least.0 >= most);
        conflicts.add_if(crossed, "min_runtime", "`min_runtime` must be below `max_runtime`");
    }

    pub fn schedule(&self) -> Option<crate::time::Schedule> {
        self.staleness.schedule()
    }

    /// For a task whose last run failed: whether it has since missed a slot altogether, and by when it must run.
    fn judge_since_failure(
        &self,
        subject: &str,
        instance_state: &mut InstanceState,
        context: &Context,
    ) -> Option<(Finding, Option<Time>)> {
        if instance_state.mishap.is_none() && !instance_state.key_has_failed {
            return None;
        }
        let failed_at = *instance_state.failed_at.get_or_insert(context.now);
        let (finding, deadline) =
            self.staleness.judge_reported(subject, instance_state.first_seen, Some(failed_at), context)?;
        let when = context.show_time(failed_at);
        let due = context.show_time(deadline?);
        let summary = say!(
            context.language,
            "{subject} has not run since it failed at {when} (expected by {due})",
            "{subject} 自 {when} 失败后再未运行（应在 {due} 之前运行）"
        );
        let details = Details::new()
            .with_time("last_success", instance_state.last_success)
            .with_time("last_failure", failed_at)
            .with_time("deadline", deadline);
        Some((Finding { summary, details, ..finding }, deadline))
    }

    /// One finding for all the rules: a failed run first, then stuck, stale and unproductive.
    pub fn read(
        &self,
        subject: &str,
        instance_state: &mut InstanceState,
        incident_context: &Circumstances<'_>,
        context: &Context,
    ) -> Reading {
        let (now, language) = (context.now, context.language);
        let stuck = instance_state.running.as_ref().map(|(_, activity)| activity.judge(subject, &self.stuck, context));
        let mut stale =
            self.staleness.judge_reported(subject, instance_state.first_seen, instance_state.last_success, context);
        let deadline = stale.as_ref().and_then(|(_, deadline)| *deadline);
        let idle = self.purpose.judge_reported(subject, &instance_state.outputs, instance_state.first_seen, context);
        let since_failure = self.judge_since_failure(subject, instance_state, context);
        let is_failure = |finding: &&Finding| finding.verdict == Verdict::Fail;
        let missed_slot = since_failure.as_ref().map(|(finding, _)| finding).filter(is_failure).cloned();
        let hanging = stuck.as_ref().map(|(finding, _)| finding).filter(is_failure).cloned();
        // The failed key already says that this instance is not succeeding.
        let explained = stale.take_if(|(finding, _)| {
            finding.verdict == Verdict::Fail
                && instance_state.key_has_failed
                && incident_context.has_failed_key
                && !(incident_context.keys_are_quieted && missed_slot.is_some())
                && incident_context.open_reason != Some(&finding.reason)
        });
        let explained = explained.map(|(finding, _)| Finding {
            verdict: Verdict::Pass,
            reason: Finding::NOT_DUE.into(),
            ..finding
        });
        let mut look_again = [&stuck, &stale, &idle, &since_failure]
            .into_iter()
            .flatten()
            .filter_map(|(_, time)| *time)
            .filter(|&time| time >= now)
            .min();
        // A failed run's reminders speak for what goes wrong after it. Once they are quieted, that is news.
        let later_trouble = hanging.or(missed_slot).filter(|_| instance_state.failed_at.is_some());
        let tells_later_trouble =
            incident_context.is_quieted || incident_context.open_reason.is_some_and(|reason| !is_run_failure(reason));
        if later_trouble.is_some() {
            look_again = look_again.into_iter().chain([now + LOOK_FOR_ACK]).min();
        }
        let owes_output = matches!(incident_context.open_reason, Some("zero_output" | "low_output"))
            && idle.as_ref().is_some_and(|(finding, _)| finding.reason == Finding::NOT_DUE);
        let mut findings: Vec<Finding> =
            [stuck, stale, idle].into_iter().flatten().map(|(finding, _)| finding).collect();

        let waiting = || {
            Finding::new(
                subject,
                Verdict::Pass,
                Finding::NOT_DUE,
                say!(language, "{subject} has not reported a success yet", "{subject} 尚未报告过成功"),
            )
        };
        let finding =
            match (&instance_state.mishap, findings.iter().position(|finding| finding.verdict == Verdict::Fail)) {
                (Some((mishap, count)), _) if *count >= incident_context.fail_runs => {
                    later_trouble.filter(|_| tells_later_trouble).unwrap_or_else(|| mishap.finding(subject))
                }
                (_, Some(place)) => {
                    let mut late = findings.swap_remove(place);
                    if let Some(grace) =
                        incident_context.startup_grace.filter(|_| incident_context.open_reason.is_none())
                    {
                        instance_state.grace_until.get_or_insert(now + grace.0);
                    }
                    if let Some(until) = instance_state.grace_until {
                        late.summary += language.pick(
                            "; roundsman was down when this came due, so reports could not be received",
                            "；到期时 roundsman 未在运行，因此无法接收报告",
                        );
                        if now < until {
                            (late.verdict, late.reason, look_again) =
                                (Verdict::Pass, Finding::NOT_DUE.into(), Some(until));
                        }
                    }
                    late
                }
                // Below the threshold, but no recovery either.
                (Some((mishap, _)), None) => {
                    Finding { verdict: Verdict::Pass, reason: Finding::NOT_DUE.into(), ..mishap.finding(subject) }
                }
                (None, None) => {
                    instance_state.grace_until = None;
                    let succeeded = explained.or_else(|| {
                        let time = instance_state.last_success?;
                        let when = context.show_time(time);
                        Some(
                            Finding::new(
                                subject,
                                Verdict::Pass,
                                "on_time",
                                say!(language, "{subject} last succeeded at {when}", "{subject} 最近一次成功于 {when}"),
                            )
                            .with_details(Details::new().with_time("last_success", time)),
                        )
                    });
                    match findings.iter().position(|finding| finding.reason != Finding::NOT_DUE) {
                        _ if owes_output => findings.pop().unwrap_or_else(waiting),
                        Some(place) => findings.swap_remove(place),
                        None => succeeded.or_else(|| findings.into_iter().next()).unwrap_or_else(waiting),
                    }
                }
            };
        Reading { finding, deadline, look_again }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        audits::fixture::Fixture,
        testing::{at, settings},
    };

    fn time(clock: &str) -> Time {
        at(&format!("2027-01-05 {clock}"))
    }

    fn read(
        rules: &str,
        instance_state: &mut InstanceState,
        now: &str,
        incident_context: &Circumstances<'_>,
    ) -> Reading {
        settings::<TaskRules>(rules).read(
            "t",
            instance_state,
            incident_context,
            &Fixture::new("kind = 'stuck'").context(&format!("2027-01-05 {now}")),
        )
    }

    fn reason(rules: &str, instance_state: &mut InstanceState, now: &str) -> String {
        read(rules, instance_state, now, &Circumstances::default()).finding.reason.into()
    }

    #[test]
    fn it_knows_when_to_look_again() {
        let (rules, mut instance_state) = ("interval = '1h'\nmax_runtime = '10m'", InstanceState::new(time("07:00")));
        instance_state.succeed(time("08:00"));
        assert_eq!(
            read(rules, &mut instance_state, "08:01", &Circumstances::default()).look_again,
            Some(time("09:30"))
        );
        instance_state.running = Some((None, Activity::starting(time("09:00"))));
        assert_eq!(
            read(rules, &mut instance_state, "09:00", &Circumstances::default()).look_again,
            Some(time("09:10"))
        );
        assert_eq!(reason(rules, &mut instance_state, "09:10:01"), "overrun");
        instance_state.running = Some((None, Activity::starting(time("09:29"))));
        assert_eq!(reason(rules, &mut instance_state, "09:31"), "stale");
    }

    #[test]
    fn a_failed_run_is_not_reported_again_as_stale_unless_it_is_below_the_threshold() {
        let mut instance_state = InstanceState::new(time("07:00"));
        instance_state.fail(RunFailure::failed("t", Some(1), &[], Language::En));
        assert_eq!(reason("interval = '1h'", &mut instance_state, "23:00"), "run_failed");
        let tolerant = Circumstances { fail_runs: 2, ..Circumstances::default() };
        let reasons =
            ["07:10", "23:00"].map(|now| read("interval = '1h'", &mut instance_state, now, &tolerant).finding.reason);
        assert_eq!(reasons, ["not_due", "never_ran"]);
    }

    #[test]
    fn a_deadline_that_passed_while_we_were_down_gets_one_grace() {
        let (mut instance_state, starting) = (
            InstanceState::new(time("01:00")),
            Circumstances { startup_grace: Some(Span::minutes(2)), ..Circumstances::default() },
        );
        let first = read("interval = '1h'", &mut instance_state, "08:00", &starting);
        assert_eq!((&*first.finding.reason, first.look_again), ("not_due", Some(time("08:02"))));
        let after_another_restart = read("interval = '1h'", &mut instance_state, "08:02", &starting).finding;
        assert!(
            after_another_restart.reason == "never_ran"
                && after_another_restart.summary.ends_with("reports could not be received")
        );
    }

    #[test]
    fn only_output_ends_an_incident_for_having_none() {
        let (rules, mut instance_state) =
            ("min_outputs = 1\nactive = ['09:00-18:00']\ninterval = '24h'", InstanceState::new(time("00:00")));
        instance_state.succeed(time("10:00"));
        assert_eq!(reason(rules, &mut instance_state, "11:00"), "zero_output");
        let open = Circumstances { open_reason: Some("zero_output"), ..Circumstances::default() };
        assert_eq!(read(rules, &mut instance_state, "19:00", &open).finding.reason, "not_due");
        instance_state.produce(1, &settings(rules), time("19:30"));
        assert_eq!(read(rules, &mut instance_state, "19:30", &open).finding.reason, "on_time");
        // A task that was only just set up has had no chance yet.
        assert_eq!(reason("min_outputs = 1", &mut InstanceState::new(time("00:00")), "23:00"), "not_due");
    }
}
