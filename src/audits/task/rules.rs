//! Judges an instance of a task by the rules of `staleness`, `stuck` and `purpose`.

use chrono::TimeDelta;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    deadlines::last_success_finding, failure::is_run_failure, instance::InstanceState, stuck_run::TimedFinding,
};
use crate::{
    audits::{Context, purpose::Purpose, staleness::Staleness, stuck::Stuck},
    model::{
        Finding, Time, Verdict, say,
        setting::{Both, ValidationErrors},
    },
    time::{Schedule, Span},
};

const MAX_OUTPUTS_KEPT: usize = 2000;
/// How soon an ack is noticed, where it uncovers a slot that has already been missed.
const ACK_POLL_INTERVAL: TimeDelta = TimeDelta::minutes(1);

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(from = "Both<Both<Staleness, Stuck>, Both<Purpose, Quickness>>")]
pub struct TaskRules {
    pub(super) staleness: Staleness,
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

/// What the rules make of an instance.
pub struct Judgement {
    pub finding: Finding,
    /// When the next success is due.
    pub deadline: Option<Time>,
    /// When the finding may next change without a report.
    pub recheck_at: Option<Time>,
}

/// What bears on a judgement besides the instance's own state.
#[derive(Default)]
pub struct Circumstances<'a> {
    /// The reason of the subject's open incident.
    pub open_reason: Option<&'a str>,
    /// How many runs must fail in a row before the instance fails.
    pub fail_runs: u32,
    /// Whether one of the task's keys has an open incident.
    pub has_failed_key: bool,
    /// Whether on-call has acknowledged the incident of every failed key.
    pub keys_are_quieted: bool,
    /// Whether on-call has acknowledged or dismissed the subject's own incident.
    pub is_acked_or_dismissed: bool,
    /// When on-call did so, if the incident is about a failed run.
    pub failure_quieted_at: Option<Time>,
    /// Whether the subject's incident, open or dismissed, is about a stuck run.
    pub is_told_of_stuck_run: bool,
    /// The configured `startup_grace`, if the daemon has just started or taken over the task.
    pub startup_grace: Option<Span>,
    /// When the store was last restored from a backup. Reports from before then may be missing.
    pub restored_at: Option<Time>,
}

impl TaskRules {
    pub fn check(&self, errors: &mut ValidationErrors) {
        self.staleness.check(errors);
        self.stuck.check(errors);
        self.purpose.check(errors);
        self.purpose.check_for_task(MAX_OUTPUTS_KEPT, errors);

        let has_log_dir = self.stuck.log_dir().is_some();
        errors.add_if(has_log_dir, "log_dir", "a task has no log; its output comes with its reports");

        let runtime_limits = self.min_runtime.zip(self.stuck.max_runtime());
        let limits_cross = runtime_limits.is_some_and(|(min, max)| min.0 >= max);
        errors.add_if(limits_cross, "min_runtime", "`min_runtime` must be below `max_runtime`");
    }

    pub fn schedule(&self) -> Option<Schedule> {
        self.staleness.schedule()
    }

    /// Returns how many outputs an instance must remember: only as many as it takes to pass.
    pub fn outputs_to_keep(&self) -> usize {
        self.purpose.required_outputs().unwrap_or(1).min(MAX_OUTPUTS_KEPT)
    }

    pub fn is_too_quick(&self, runtime: TimeDelta) -> bool {
        self.min_runtime.is_some_and(|min_runtime| runtime < min_runtime.0)
    }

    /// Gives one finding for all the rules. A failed run comes first, then stuck, stale and unproductive.
    pub fn judge(
        &self,
        subject: &str,
        state: &mut InstanceState,
        circumstances: &Circumstances<'_>,
        context: &Context,
    ) -> Judgement {
        let now = context.now;
        let restored_at = circumstances.restored_at.unwrap_or(Time::MIN_UTC);
        // The end of a run that began before the restore may be among the reports that are missing.
        state.forget_runs(|run| run.activity.started_at < restored_at);
        if circumstances.is_told_of_stuck_run {
            state.give_up_on_dead_runs(circumstances.is_acked_or_dismissed, &self.stuck, context);
        }

        let open_runs = state.judge_open_runs(subject, &self.stuck, context);
        let is_overtaken = open_runs.as_ref().is_some_and(|open_runs| open_runs.is_overtaken);
        let mut stuck = open_runs.map(|open_runs| open_runs.timed);
        let mut staleness = self.judge_last_success(subject, state, context);
        let excused = failure_in(staleness.as_ref())
            .filter(|stale| circumstances.open_reason != Some(&stale.reason))
            .and_then(|_| self.excuse_by_restore(subject, state, circumstances, context));
        let is_excused = excused.is_some();
        staleness = excused.or(staleness);
        let output = self.judge_output(subject, state, restored_at, context);
        let mut since_failure = self.judge_since_failure(subject, state, restored_at, context);
        // An ack also covers the slots that had been missed by then. Otherwise it would be undone at once.
        if let Some(quieted_at) = circumstances.failure_quieted_at
            && since_failure.as_ref().and_then(|missed| missed.changes_at).is_some_and(|deadline| deadline < quieted_at)
        {
            since_failure = self.judge_since_failure(subject, state, quieted_at, context);
        }

        let deadline = staleness.as_ref().and_then(|staleness| staleness.changes_at);
        let missed_slot = failure_in(since_failure.as_ref());

        // The incident of a failed key already says that the instance is not succeeding.
        let key_explains_staleness = state.key_has_failed
            && circumstances.has_failed_key
            && !(circumstances.keys_are_quieted && missed_slot.is_some());
        let explained_staleness = staleness.take_if(|stale| {
            stale.is_failure() && key_explains_staleness && circumstances.open_reason != Some(&stale.finding.reason)
        });

        let mut recheck_at = next_change([&stuck, &staleness, &output, &since_failure], now);

        // What goes wrong after a failed run is reported once that run's incident is acknowledged.
        let later_trouble = failure_in(stuck.as_ref()).or(missed_slot).filter(|_| state.failed_at.is_some());
        if later_trouble.is_some() {
            let ack_poll = now + ACK_POLL_INTERVAL;
            recheck_at = Some(recheck_at.map_or(ack_poll, |time| time.min(ack_poll)));
        }

        // Only output ends an incident for too little output. The end of working hours does not.
        let owes_output = matches!(circumstances.open_reason, Some("zero_output" | "low_output"))
            && output.as_ref().is_some_and(|output| output.finding.reason == Finding::NOT_DUE);

        // A run that later runs have overtaken must not hide that those have stopped too.
        if is_overtaken && failure_in(staleness.as_ref()).is_some() {
            stuck = None;
        }

        let mut findings: Vec<Finding> =
            [stuck, staleness, output].into_iter().flatten().map(|timed| timed.finding).collect();
        let first_failure = findings.iter().position(|finding| finding.verdict == Verdict::Fail);

        let finding = match (&state.failures, first_failure) {
            (Some(streak), _) if streak.count >= circumstances.fail_runs => match later_trouble {
                Some(trouble) if reports_later_trouble(circumstances) => trouble,
                _ => streak.latest.finding(subject),
            },
            (_, Some(index)) => {
                let mut late = findings.swap_remove(index);
                if let Some(grace_ends) = apply_startup_grace(&mut late, state, circumstances, context) {
                    recheck_at = Some(grace_ends);
                }
                late
            }
            // The failures are below the threshold, but the instance has not recovered either.
            (Some(streak), None) => as_not_due(streak.latest.finding(subject)),
            (None, None) => {
                state.grace_until = None;
                let success = match explained_staleness {
                    Some(stale) => Some(as_not_due(stale.finding)),
                    None if is_excused => None,
                    None => state.last_success.map(|time| last_success_finding(subject, time, context)),
                };
                // The finding about output is the last in the list.
                let chosen = if owes_output { findings.pop() } else { most_informative(findings, success) };
                chosen.unwrap_or_else(|| no_success_yet_finding(subject, context))
            }
        };
        Judgement { finding, deadline, recheck_at }
    }

    fn judge_output(
        &self,
        subject: &str,
        state: &InstanceState,
        restored_at: Time,
        context: &Context,
    ) -> Option<TimedFinding> {
        let known_since = state.first_seen.max(restored_at);
        self.purpose.judge_reported(subject, &state.outputs, known_since, context).map(TimedFinding::from)
    }
}

fn failure_in(timed: Option<&TimedFinding>) -> Option<Finding> {
    timed.filter(|timed| timed.is_failure()).map(|timed| timed.finding.clone())
}

/// Returns the earliest time, from `now` on, at which one of the findings may change.
fn next_change(findings: [&Option<TimedFinding>; 4], now: Time) -> Option<Time> {
    let times = findings.into_iter().flatten().filter_map(|timed| timed.changes_at);
    times.filter(|&time| time >= now).min()
}

/// Whether trouble that follows a failed run is reported in its place. Until the failure is acknowledged, its
/// reminders speak for both.
fn reports_later_trouble(circumstances: &Circumstances<'_>) -> bool {
    circumstances.is_acked_or_dismissed || circumstances.open_reason.is_some_and(|reason| !is_run_failure(reason))
}

/// Softens the finding of a deadline that passed while the daemon was down. Returns when the grace ends, if it is
/// still running.
fn apply_startup_grace(
    late: &mut Finding,
    state: &mut InstanceState,
    circumstances: &Circumstances<'_>,
    context: &Context,
) -> Option<Time> {
    if let Some(grace) = circumstances.startup_grace
        && circumstances.open_reason.is_none()
    {
        // Another restart does not extend the grace.
        state.grace_until.get_or_insert(context.now + grace.0);
    }
    let grace_ends = state.grace_until?;

    late.summary += context.language.pick(
        "; roundsman was down when this came due, so reports could not be received",
        "；到期时 roundsman 未在运行，因此无法接收报告",
    );
    if context.now >= grace_ends {
        return None;
    }
    late.verdict = Verdict::Pass;
    late.reason = Finding::NOT_DUE.into();
    Some(grace_ends)
}

/// Chooses among findings that did not fail: the first of a rule that was due, else the last success, else any.
fn most_informative(mut findings: Vec<Finding>, success: Option<Finding>) -> Option<Finding> {
    match findings.iter().position(|finding| finding.reason != Finding::NOT_DUE) {
        Some(index) => Some(findings.swap_remove(index)),
        None => success.or_else(|| findings.into_iter().next()),
    }
}

/// Turns a finding into a `pass` that proves nothing, which neither opens an incident nor resolves one.
fn as_not_due(finding: Finding) -> Finding {
    Finding { verdict: Verdict::Pass, reason: Finding::NOT_DUE.into(), ..finding }
}

fn no_success_yet_finding(subject: &str, context: &Context) -> Finding {
    let summary = say!(context.language, "{subject} has not reported a success yet", "{subject} 尚未报告过成功");
    Finding::new(subject, Verdict::Pass, Finding::NOT_DUE, summary)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        audits::{Activity, RunFailure, fixture::Fixture},
        model::Language,
        testing::{at, settings},
    };

    fn time(clock: &str) -> Time {
        at(&format!("2027-01-05 {clock}"))
    }

    fn judge(rules: &str, state: &mut InstanceState, now: &str, circumstances: &Circumstances<'_>) -> Judgement {
        let fixture = Fixture::new("kind = 'stuck'");
        let context = fixture.context(&format!("2027-01-05 {now}"));
        settings::<TaskRules>(rules).judge("t", state, circumstances, &context)
    }

    fn reason(rules: &str, state: &mut InstanceState, now: &str) -> String {
        judge(rules, state, now, &Circumstances::default()).finding.reason.into()
    }

    #[test]
    fn it_knows_when_to_recheck() {
        let rules = "interval = '1h'\nmax_runtime = '10m'";
        let mut state = InstanceState::new(time("07:00"));
        state.succeed(None, time("08:00"));
        assert_eq!(judge(rules, &mut state, "08:01", &Circumstances::default()).recheck_at, Some(time("09:30")));

        state.start_run(None, Activity::starting(time("09:00")));
        assert_eq!(judge(rules, &mut state, "09:00", &Circumstances::default()).recheck_at, Some(time("09:10")));
        assert_eq!(reason(rules, &mut state, "09:10:01"), "overrun");

        state.start_run(None, Activity::starting(time("09:29")));
        assert_eq!(reason(rules, &mut state, "09:29"), "overrun");

        state.end_run(None);
        assert_eq!(reason(rules, &mut state, "09:31"), "stale");
    }

    #[test]
    fn a_run_counts_for_the_cron_slot_at_its_start() {
        let after_run = |rules, started_at: Option<&str>| {
            let mut state = InstanceState::new(time("12:10"));
            state.succeed(started_at.map(time), time("13:02"));
            reason(rules, &mut state, "13:31")
        };
        let hourly = "cron = '0 * * * *'";
        assert_eq!(after_run(hourly, Some("12:40")), "stale");
        assert_eq!(after_run(hourly, Some("12:59:30")), "on_time");
        assert_eq!(after_run(hourly, None), "on_time");
        assert_eq!(after_run("interval = '30m'", Some("12:40")), "on_time");

        // A slow run that ends last does not take back the slot of a later one.
        let mut state = InstanceState::new(time("12:10"));
        state.succeed(Some(time("13:00")), time("13:01"));
        state.succeed(Some(time("12:40")), time("13:02"));
        assert_eq!(reason(hourly, &mut state, "13:31"), "on_time");
    }

    #[test]
    fn an_overtaken_run_hides_no_missed_slot_and_is_given_up_after_a_day() {
        let mut state = InstanceState::new(at("2027-01-04 07:00"));
        state.start_run(Some("killed".into()), Activity::starting(at("2027-01-04 08:00")));
        state.succeed(None, time("06:00"));
        assert_eq!(reason("max_runtime = '1h'\ninterval = '1h'", &mut state, "08:00"), "stale");

        let rules = "max_runtime = '1h'";
        let told = Circumstances { is_told_of_stuck_run: true, ..Circumstances::default() };
        assert_eq!(judge(rules, &mut state, "08:59", &told).finding.reason, "overrun");
        assert_eq!(reason(rules, &mut state, "09:01"), "overrun");
        assert_eq!(judge(rules, &mut state, "09:01", &told).finding.reason, "on_time");
    }

    #[test]
    fn a_failed_run_is_not_reported_again_as_stale_unless_it_is_below_the_threshold() {
        let rules = "interval = '1h'";
        let mut state = InstanceState::new(time("07:00"));
        state.fail(RunFailure::failed("t", Some(1), &[], Language::En));
        assert_eq!(reason(rules, &mut state, "23:00"), "run_failed");

        let tolerant = Circumstances { fail_runs: 2, ..Circumstances::default() };
        assert_eq!(judge(rules, &mut state, "07:10", &tolerant).finding.reason, "not_due");
        assert_eq!(judge(rules, &mut state, "23:00", &tolerant).finding.reason, "never_ran");
    }

    #[test]
    fn a_deadline_that_passed_while_we_were_down_gets_one_grace() {
        let rules = "interval = '1h'";
        let mut state = InstanceState::new(time("01:00"));
        let starting = Circumstances { startup_grace: Some(Span::minutes(2)), ..Circumstances::default() };

        let first = judge(rules, &mut state, "08:00", &starting);
        assert_eq!(first.finding.reason, "not_due");
        assert_eq!(first.recheck_at, Some(time("08:02")));

        let after_another_restart = judge(rules, &mut state, "08:02", &starting).finding;
        assert_eq!(after_another_restart.reason, "never_ran");
        assert!(after_another_restart.summary.ends_with("reports could not be received"));
    }

    #[test]
    fn only_output_ends_an_incident_for_having_none() {
        let rules = "min_outputs = 1\nactive = ['09:00-18:00']\ninterval = '24h'";
        let mut state = InstanceState::new(time("00:00"));
        state.succeed(None, time("10:00"));
        assert_eq!(reason(rules, &mut state, "11:00"), "zero_output");

        let open = Circumstances { open_reason: Some("zero_output"), ..Circumstances::default() };
        assert_eq!(judge(rules, &mut state, "19:00", &open).finding.reason, "not_due");

        state.record_outputs(1, settings::<TaskRules>(rules).outputs_to_keep(), time("19:30"));
        assert_eq!(judge(rules, &mut state, "19:30", &open).finding.reason, "on_time");

        // A task that was only just set up has had no chance yet.
        assert_eq!(reason("min_outputs = 1", &mut InstanceState::new(time("00:00")), "23:00"), "not_due");
    }
}
