use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::future::try_join_all;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use parking_lot::{Mutex, MutexGuard};
use serde::Serialize;
use serde_json::Value;

use super::{CliError, Common, Done, output, time_or_now};
use crate::{
    audits::WhenEmpty,
    config::{Config, Job, Needs},
    engine::audit::{self, Observer},
    expr::value::sample,
    formats::Rows,
    incidents::JobState,
    model::{Details, Finding, Level, Secrets, Tally, Verdict, text::one_line},
    store::Records,
};

const ITEMS_SHOWN: usize = 100;
/// A quick check should not flicker.
const PROGRESS_AFTER: Duration = Duration::from_millis(400);

#[derive(clap::Args)]
pub struct Check {
    /// Default: every enabled job
    #[arg(value_name = "JOB")]
    jobs: Vec<String>,
    /// Judge as if it were this time
    #[arg(long, value_name = "TIME")]
    at: Option<String>,
    /// Show the items, the fields read from them, and what each probe saw
    #[arg(long, short)]
    verbose: bool,
}

/// What `--verbose` shows of one job.
#[derive(Default, Serialize)]
struct Trace {
    listed: Option<usize>,
    items: Vec<Details>,
    #[serde(skip)]
    answers: HashMap<String, Details>,
}

struct Watcher {
    trace: Option<Mutex<Trace>>,
    secrets: Arc<Secrets>,
    progress: ProgressBar,
}

impl Watcher {
    fn trace(&self) -> Option<MutexGuard<'_, Trace>> {
        self.trace.as_ref().map(|trace| trace.lock())
    }

    fn sanitize(&self, mut details: Details) -> Details {
        details.sanitize(&self.secrets);
        details
    }
}

impl Observer for Watcher {
    fn is_verbose(&self) -> bool {
        self.trace.is_some()
    }

    fn listed(&self, rows: &Rows, explain: &dyn Fn(&crate::expr::Value) -> Details) {
        if let Some(mut trace) = self.trace() {
            trace.listed = Some(rows.items.len());
            trace.items = rows
                .items
                .iter()
                .take(ITEMS_SHOWN)
                .map(|row| self.sanitize(explain(row).with("item", sample(row))))
                .collect();
        }
    }

    fn probing(&self, subjects: usize) {
        self.progress.inc_length(subjects as u64);
    }

    fn probed(&self, subject: &str, answer: Option<Details>) {
        self.progress.inc(1);
        if let (Some(mut trace), Some(answer)) = (self.trace(), answer) {
            trace.answers.insert(subject.to_owned(), self.sanitize(answer));
        }
    }
}

#[derive(Serialize)]
struct Shown<'a> {
    job: &'a str,
    subject: Option<&'a str>,
    verdict: Verdict,
    reason: &'a str,
    level: Level,
    summary: &'a str,
    details: &'a Details,
    #[serde(skip_serializing_if = "Option::is_none")]
    saw: Option<&'a Details>,
}

struct Checked {
    job: Arc<Job>,
    findings: Vec<Finding>,
    trace: Trace,
}

impl Checked {
    fn shown(&self) -> impl Iterator<Item = Shown<'_>> {
        let profile = &self.job.profile;
        let verified_some = self.findings.iter().any(|finding| finding.verdict != Verdict::Unknown);
        self.findings.iter().map(move |finding| Shown {
            job: &profile.name,
            subject: finding.subject.as_deref(),
            verdict: finding.verdict,
            reason: &finding.reason,
            level: if finding.verdict == Verdict::Unknown && verified_some {
                profile.policy.unknown_level
            } else {
                profile.level
            },
            summary: &finding.summary,
            details: &finding.details,
            saw: finding.subject.as_ref().and_then(|subject| self.trace.answers.get(subject)),
        })
    }

    fn print_in_full(&self) {
        let (profile, trace) = (&self.job.profile, &self.trace);
        let listed = trace.listed.map(|count| format!(": its source lists {}", output::count(count, "item")));
        output::line(format_args!("{} ({}){}", profile.name, profile.kind, listed.unwrap_or_default()));
        for (item, number) in trace.items.iter().map(Details::to_map).zip(1..) {
            output::line(one_line(&format!("  item {number}: {}", item.get("item").unwrap_or(&Value::Null))));
            item.iter().filter(|(key, _)| *key != "item").for_each(|(key, value)| print_fact(key, value));
        }
        if let Some(more) = trace.listed.map(|count| count - trace.items.len()).filter(|&more| more > 0) {
            output::line(format_args!("  … and {more} more"));
        }
        for Shown { verdict, reason, summary, details, saw, .. } in self.shown() {
            output::line(format_args!("  {verdict} ({reason}): {summary}"));
            let details = details.to_map();
            details.iter().for_each(|(key, value)| print_fact(key, value));
            let news =
                saw.map(Details::to_map).into_iter().flatten().filter(|(key, value)| details.get(key) != Some(value));
            news.for_each(|(key, value)| print_fact(&format!("result.{key}"), &value));
        }
        output::line("");
    }
}

fn print_fact(key: &str, value: &Value) {
    output::line(one_line(&format!("      {key}: {value}")));
}

/// What the daemon remembers, if there is a store and we may read it.
async fn remembered(config: &Config) -> HashMap<String, JobState> {
    let read = async {
        let Some(records) = Records::look(config).await? else { return Ok(HashMap::new()) };
        records.job_states(None).await
    };
    read.await.unwrap_or_else(|error| {
        output::remark(format_args!("note: judging without earlier runs, because the store cannot be read: {error}"));
        HashMap::new()
    })
}

/// Draws on standard error, and only if that is a terminal.
fn progress_bar(jobs: usize) -> (ProgressBar, tokio::task::JoinHandle<()>) {
    let style = ProgressStyle::with_template("{spinner} {wide_bar} {pos}/{len} {elapsed}")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::with_draw_target(Some(jobs as u64), ProgressDrawTarget::hidden()).with_style(style);
    let shown = bar.clone();
    let reveal = tokio::spawn(async move {
        tokio::time::sleep(PROGRESS_AFTER).await;
        shown.set_draw_target(ProgressDrawTarget::stderr());
        shown.enable_steady_tick(Duration::from_millis(100));
    });
    (bar, reveal)
}

impl Check {
    pub(super) async fn run(self, common: &Common) -> Done {
        let config = Arc::new(common.load(Needs::Jobs(&self.jobs))?);
        let now = time_or_now(self.at.as_deref(), &config)?;
        let jobs: Vec<_> = config
            .jobs
            .values()
            .chain(config.disabled.values().flatten().filter(|_| !self.jobs.is_empty()))
            .cloned()
            .collect();
        let (mut job_states, (progress, reveal)) = (remembered(&config).await, progress_bar(jobs.len()));
        let audits = jobs.into_iter().map(|job| {
            let (config, job_state) =
                (config.clone(), job_states.remove(&*job.profile.name).unwrap_or_default().into());
            let watcher = Arc::new(Watcher {
                trace: self.verbose.then(Mutex::default),
                secrets: job.secrets.clone(),
                progress: progress.clone(),
            });
            tokio::spawn(async move {
                let outcome =
                    audit::run(&job, &config, now, &job_state, audit::Coverage::All, Some(watcher.clone())).await;
                watcher.progress.inc(1);
                if outcome.judged.is_empty() && outcome.trouble.is_none() {
                    let name = &job.profile.name;
                    let note = |text: String| watcher.progress.suspend(|| output::remark(text));
                    if !outcome.excluded.is_empty() {
                        note(format!("note: `{name}` leaves out every item that its source lists"));
                    } else if job.listing.when_empty(&job.audit.kind()) == WhenEmpty::Suspect {
                        note(format!("note: `{name}` is auditing nothing: its source lists no items"));
                    }
                }
                let findings = outcome
                    .trouble
                    .into_iter()
                    .chain(outcome.judged.into_iter().map(|judged| judged.finding))
                    .collect();
                Checked {
                    job,
                    findings,
                    trace: watcher.trace().map(|mut trace| std::mem::take(&mut *trace)).unwrap_or_default(),
                }
            })
        });
        // Commands run in process groups of their own, which the terminal's Ctrl-C does not reach.
        let checked = tokio::select! {
            checked = try_join_all(audits) => checked.map_err(|error| error.to_string()),
            _ = tokio::signal::ctrl_c() => Err("interrupted".into()),
        };
        reveal.abort();
        progress.finish_and_clear();
        let checked = checked.map_err(CliError::Unreachable)?;
        let tally: Tally = checked.iter().flat_map(|job| &job.findings).map(|finding| finding.verdict).collect();
        if common.json {
            self.print_json(&checked)
        } else {
            self.print(&checked, tally)
        }
        Ok(tally.worst().into())
    }

    fn print_json(&self, checked: &[Checked]) {
        #[derive(Serialize)]
        struct Report<'a> {
            findings: Vec<Shown<'a>>,
            #[serde(skip_serializing_if = "Option::is_none")]
            sources: Option<std::collections::BTreeMap<&'a str, &'a Trace>>,
        }
        let sources = self.verbose.then(|| checked.iter().map(|job| (&*job.job.profile.name, &job.trace)).collect());
        output::json(&Report { findings: checked.iter().flat_map(Checked::shown).collect(), sources });
    }

    fn print(&self, checked: &[Checked], tally: Tally) {
        if self.verbose {
            checked.iter().for_each(Checked::print_in_full);
        } else if tally != Tally::default() {
            let mut findings: Vec<Shown<'_>> = checked.iter().flat_map(Checked::shown).collect();
            // What needs attention goes last, where it stays on the screen.
            findings.sort_by_key(|finding| std::cmp::Reverse(finding.verdict));
            let row = |finding: Shown<'_>| {
                [finding.verdict.as_str(), finding.job, finding.subject.unwrap_or("-"), finding.reason, finding.summary]
                    .map(str::to_owned)
            };
            output::table(["VERDICT", "JOB", "SUBJECT", "REASON", "SUMMARY"], findings.into_iter().map(row));
        }
        output::line(format_args!(
            "{}: {} fail, {} unknown, {} pass",
            output::count(checked.len(), "job"),
            tally.fail,
            tally.unknown,
            tally.pass
        ));
    }
}
