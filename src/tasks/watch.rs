//! A contract's `watch`: the `after` checks of a completed run are repeated for a while, in case the work is undone.

use chrono::TimeDelta;

use super::{
    run::{CheckResult, Run, Stage, Watch},
    task_transaction::TaskTransaction,
    wording,
};
use crate::{
    model::{Event, Finding, Time, Verdict, say},
    time::Span,
};

const WATCH_INTERVAL: TimeDelta = TimeDelta::hours(1);
/// If the last round of a watch could not be made, one more follows after this long.
const EXTRA_ROUND_AFTER: TimeDelta = TimeDelta::minutes(5);

impl Watch {
    pub(super) fn starting(now: Time, length: Span) -> Watch {
        let until = now + length.0;
        Watch { next: until.min(now + WATCH_INTERVAL), until, unsure: false }
    }

    /// Returns the watch as it stands after a round of checks with this verdict, or `None` if it is over.
    fn after_round(self, verdict: Verdict, now: Time) -> Option<Watch> {
        let unsure = verdict == Verdict::Unknown;
        let next = if now < self.until {
            self.until.min(now + WATCH_INTERVAL)
        } else if unsure && !self.unsure {
            now + EXTRA_ROUND_AFTER
        } else {
            return None;
        };
        Some(Watch { next, until: self.until, unsure })
    }
}

impl TaskTransaction<'_> {
    /// Records a round of checks. The key stays completed whatever they saw: the work was done, and must not be done
    /// again.
    pub fn record_watch(&mut self, run: &mut Run, results: Vec<CheckResult>) {
        let Some(watch) = run.watch else { return };
        let worst = wording::worst_check(&results).cloned();
        let verdict = worst.as_ref().map_or(Verdict::Pass, |check| check.verdict);

        run.checks.retain(|check| check.stage != Stage::Watch);
        run.checks.extend(results);
        run.watch = watch.after_round(verdict, self.now());

        self.report_round(run, worst.as_ref(), watch);
        self.save_run(run);
        self.timers.set_for_run(&run.id, run.next_watch());
    }

    /// Opens or resolves the key's incident. `previous` is the watch as it stood before this round.
    fn report_round(&mut self, run: &Run, worst: Option<&CheckResult>, previous: Watch) {
        let language = self.context.language;
        let subject = self.key_subject(run);
        let name = wording::name(run, language);
        let finding = |verdict, reason, summary| {
            Finding::new(&subject, verdict, reason, summary).with_details(wording::details(run))
        };

        let Some(CheckResult { verdict, name: check, summary: seen, .. }) = worst else {
            let summary = say!(language, "{name} passes its checks again", "{name} 已重新通过检查");
            self.close_subject(&subject, Event::Resolved, finding(Verdict::Pass, "completed", summary));
            return;
        };

        if *verdict == Verdict::Fail {
            let summary = say!(
                language,
                "{name} was completed, but the check \"{check}\" no longer holds: {seen}",
                "{name} 曾通过核实，但检查“{check}”现已不成立：{seen}"
            );
            self.observe(finding(Verdict::Fail, "unverified", summary));
        } else if previous.unsure && self.job.job_state().open_reason(&subject).is_none() {
            // It takes two rounds in a row, because one that cannot be made is nothing to wake anyone for.
            let summary = say!(
                language,
                "{name} was completed, but the check \"{check}\" can no longer be made: {seen}",
                "{name} 曾通过核实，但检查“{check}”现已无法进行：{seen}"
            );
            self.observe(finding(Verdict::Fail, "outcome_unknown", summary));
        }
    }
}
