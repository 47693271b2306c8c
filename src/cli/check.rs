//! `roundsman check`: runs audits now and prints their findings. It records and sends nothing.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use futures_util::future::try_join_all;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::Value;
use tokio::task::JoinHandle;

use super::{CliError, Common, Done, output, time_or_now};
use crate::{
    audits::{Outcome, WhenEmpty},
    config::{Config, Job, Needs},
    engine::audit::{self, Coverage, Observer},
    expr::value::sample,
    formats::Rows,
    incidents::JobState,
    model::{Details, Finding, Level, Secrets, Tally, Time, Verdict, text::one_line},
    store::Records,
};

const MAX_ITEMS_SHOWN: usize = 100;
/// The progress bar appears only after this long, so that a quick check does not flicker.
const PROGRESS_DELAY: Duration = Duration::from_millis(400);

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

impl Check {
    pub(super) async fn run(self, common: &Common) -> Done {
        let config = Arc::new(common.load(Needs::Jobs(&self.jobs))?);
        let now = time_or_now(self.at.as_deref(), &config)?;
        let checked = self.check_all(&config, now).await?;

        let mut tally = Tally::default();
        for job in &checked {
            tally.add(job.tally);
        }
        if common.json {
            self.print_json(&checked);
        } else {
            self.print_text(&checked, tally);
        }
        Ok(tally.worst().into())
    }

    /// Runs the chosen jobs side by side.
    async fn check_all(&self, config: &Arc<Config>, now: Time) -> Result<Vec<CheckedJob>, CliError> {
        let mut jobs: Vec<Arc<Job>> = config.jobs.values().cloned().collect();
        // A disabled job is checked only when it is asked for by name.
        if !self.jobs.is_empty() {
            jobs.extend(config.disabled.values().flatten().cloned());
        }
        let mut job_states = stored_job_states(config).await;
        let progress = hidden_progress_bar(jobs.len());
        let revealing = reveal_later(progress.clone());

        let mut runs = Vec::new();
        for job in jobs {
            // A job that has never run has an empty state.
            let job_state = job_states.remove(&*job.profile.name).unwrap_or_default();
            let observer = CheckObserver {
                trace: self.verbose.then(Mutex::default),
                secrets: config.secrets.clone(),
                progress: progress.clone(),
            };
            runs.push(tokio::spawn(check_job(job, config.clone(), now, job_state, Arc::new(observer))));
        }

        // Commands run in process groups of their own, which the terminal's Ctrl-C does not reach. They are killed
        // when we return and the runtime drops their tasks.
        let checked = tokio::select! {
            checked = try_join_all(runs) => checked.map_err(|error| CliError::Unreachable(error.to_string())),
            _ = tokio::signal::ctrl_c() => Err(CliError::Unreachable("interrupted".into())),
        };
        revealing.abort();
        progress.finish_and_clear();
        checked
    }

    fn print_json(&self, checked: &[CheckedJob]) {
        #[derive(Serialize)]
        struct Report<'a> {
            findings: Vec<ShownFinding<'a>>,
            #[serde(skip_serializing_if = "Option::is_none")]
            sources: Option<BTreeMap<&'a str, &'a Trace>>,
        }

        let findings = checked.iter().flat_map(CheckedJob::shown_findings).collect();
        let traces = checked.iter().map(|checked| (&*checked.job.profile.name, &checked.trace));
        let sources = self.verbose.then(|| traces.collect());
        output::json(&Report { findings, sources });
    }

    fn print_text(&self, checked: &[CheckedJob], tally: Tally) {
        if self.verbose {
            for job in checked {
                job.print_in_full();
            }
        } else if checked.iter().any(|job| !job.findings.is_empty()) {
            print_table(checked);
        }
        let jobs = output::count(checked.len(), "job");
        output::line(format_args!("{jobs}: {} fail, {} unknown, {} pass", tally.fail, tally.unknown, tally.pass));
    }
}

async fn check_job(
    job: Arc<Job>,
    config: Arc<Config>,
    now: Time,
    job_state: JobState,
    observer: Arc<CheckObserver>,
) -> CheckedJob {
    let job_state = tokio::sync::Mutex::new(job_state);
    let outcome = audit::run(&job, &config, now, &job_state, Coverage::All, Some(observer.clone())).await;
    observer.progress.inc(1);
    if let Some(note) = why_no_findings(&job, &outcome) {
        observer.progress.suspend(|| output::remark(note));
    }

    let tally = outcome.tally();
    let of_subjects = outcome.judged.into_iter().map(|judged| judged.finding);
    let findings = outcome.trouble.into_iter().chain(of_subjects).collect();
    CheckedJob { job, findings, tally, trace: observer.take_trace() }
}

/// Returns a note for a job that has no findings, where that may be a mistake.
fn why_no_findings(job: &Job, outcome: &Outcome) -> Option<String> {
    let name = &job.profile.name;
    if !outcome.judged.is_empty() || outcome.trouble.is_some() {
        None
    } else if !outcome.excluded.is_empty() {
        Some(format!("note: `{name}` leaves out every item that its source lists"))
    } else if job.listing.when_empty(&job.audit.kind()) == WhenEmpty::ReportIfLasting {
        Some(format!("note: `{name}` is auditing nothing: its source lists no items"))
    } else {
        None
    }
}

/// Returns what the daemon remembers of each job, if there is a store and we may read it.
async fn stored_job_states(config: &Config) -> HashMap<String, JobState> {
    let read = async {
        let Some(records) = Records::open_read_only(config).await? else { return Ok(HashMap::new()) };
        records.job_states(None).await
    };
    read.await.unwrap_or_else(|error| {
        output::remark(format_args!("note: judging without earlier runs, because the store cannot be read: {error}"));
        HashMap::new()
    })
}

/// Makes a bar with a step for each job. A run adds a step for each subject that it probes.
fn hidden_progress_bar(jobs: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {wide_bar} {pos}/{len} {elapsed}")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::with_draw_target(Some(jobs as u64), ProgressDrawTarget::hidden()).with_style(style)
}

/// Starts to draw the bar after a delay. It draws on standard error, and only if that is a terminal.
fn reveal_later(bar: ProgressBar) -> JoinHandle<()> {
    tokio::spawn(async move {
        tokio::time::sleep(PROGRESS_DELAY).await;
        bar.set_draw_target(ProgressDrawTarget::stderr());
        bar.enable_steady_tick(Duration::from_millis(100));
    })
}

/// What `--verbose` shows of one job.
#[derive(Default, Serialize)]
struct Trace {
    /// How many items the source lists, if it was read.
    listed: Option<usize>,
    /// The first items, each with the fields that the job reads from it.
    items: Vec<Details>,
    /// Each probe's answer, by subject.
    #[serde(skip)]
    answers: HashMap<String, Details>,
}

/// Follows one job's run, to move the progress bar and to keep a trace.
struct CheckObserver {
    /// `None` without `--verbose`.
    trace: Option<Mutex<Trace>>,
    secrets: Arc<Secrets>,
    progress: ProgressBar,
}

impl CheckObserver {
    fn take_trace(&self) -> Trace {
        match &self.trace {
            Some(trace) => std::mem::take(&mut *trace.lock()),
            None => Trace::default(),
        }
    }
}

impl Observer for CheckObserver {
    fn is_verbose(&self) -> bool {
        self.trace.is_some()
    }

    fn listed(&self, rows: &Rows, explain: &dyn Fn(&crate::expr::Value) -> Details) {
        let Some(trace) = &self.trace else { return };
        let mut trace = trace.lock();
        trace.listed = Some(rows.items.len());
        for row in rows.items.iter().take(MAX_ITEMS_SHOWN) {
            let mut item = explain(row).with("item", sample(row));
            item.sanitize(&self.secrets);
            trace.items.push(item);
        }
    }

    fn probing(&self, subjects: usize) {
        self.progress.inc_length(subjects as u64);
    }

    fn probed(&self, subject: &str, answer: Option<Details>) {
        self.progress.inc(1);
        if let Some(trace) = &self.trace
            && let Some(mut answer) = answer
        {
            answer.sanitize(&self.secrets);
            trace.lock().answers.insert(subject.to_owned(), answer);
        }
    }
}

/// A finding as it is printed.
#[derive(Serialize)]
struct ShownFinding<'a> {
    job: &'a str,
    subject: Option<&'a str>,
    verdict: Verdict,
    reason: &'a str,
    level: Level,
    summary: &'a str,
    details: &'a Details,
    /// The probe's answer, with `--verbose`.
    #[serde(skip_serializing_if = "Option::is_none")]
    saw: Option<&'a Details>,
}

impl ShownFinding<'_> {
    fn print_in_full(&self) {
        output::line(format_args!("  {} ({}): {}", self.verdict, self.reason, self.summary));
        let details = self.details.to_map();
        for (key, value) in &details {
            print_field(key, value);
        }

        let Some(answer) = self.saw else { return };
        for (key, value) in &answer.to_map() {
            let is_printed = details.get(key) == Some(value);
            if !is_printed {
                print_field(&format!("result.{key}"), value);
            }
        }
    }
}

/// The result of checking one job.
struct CheckedJob {
    job: Arc<Job>,
    findings: Vec<Finding>,
    /// It also counts the agents' turns that held up, which have no findings.
    tally: Tally,
    trace: Trace,
}

impl CheckedJob {
    fn shown_findings(&self) -> impl Iterator<Item = ShownFinding<'_>> {
        let profile = &self.job.profile;
        // In a run that verified nothing at all, an unknown has the job's own level.
        let verified_some = self.tally.pass + self.tally.fail > 0;
        let unknown_level = if verified_some { profile.policy.unknown_level } else { profile.level };

        self.findings.iter().map(move |finding| ShownFinding {
            job: &profile.name,
            subject: finding.subject.as_deref(),
            verdict: finding.verdict,
            reason: &finding.reason,
            level: if finding.verdict == Verdict::Unknown { unknown_level } else { profile.level_for(&finding.reason) },
            summary: &finding.summary,
            details: &finding.details,
            saw: finding.subject.as_ref().and_then(|subject| self.trace.answers.get(subject)),
        })
    }

    fn print_in_full(&self) {
        let profile = &self.job.profile;
        let heading = format!("{} ({})", profile.name, profile.kind);
        match self.trace.listed {
            Some(listed) => {
                output::line(format_args!("{heading}: its source lists {}", output::count(listed, "item")));
                print_items(&self.trace.items, listed);
            }
            None => output::line(heading),
        }

        for finding in self.shown_findings() {
            finding.print_in_full();
        }
        output::line("");
    }
}

/// Prints the first of the `listed` items of a source.
fn print_items(items: &[Details], listed: usize) {
    for (item, number) in items.iter().zip(1..) {
        let fields = item.to_map();
        let row = fields.get("item").unwrap_or(&Value::Null);
        output::line(one_line(&format!("  item {number}: {row}")));
        for (key, value) in &fields {
            if key != "item" {
                print_field(key, value);
            }
        }
    }

    let not_shown = listed - items.len();
    if not_shown > 0 {
        output::line(format_args!("  … and {not_shown} more"));
    }
}

fn print_field(key: &str, value: &Value) {
    output::line(one_line(&format!("      {key}: {value}")));
}

fn print_table(checked: &[CheckedJob]) {
    let mut findings: Vec<ShownFinding<'_>> = checked.iter().flat_map(CheckedJob::shown_findings).collect();
    // What needs attention goes last, where it stays on the screen.
    findings.sort_by_key(|finding| Reverse(finding.verdict));

    let rows = findings.into_iter().map(|finding| {
        let subject = finding.subject.unwrap_or("-");
        [finding.verdict.as_str(), finding.job, subject, finding.reason, finding.summary].map(str::to_owned)
    });
    output::table(["VERDICT", "JOB", "SUBJECT", "REASON", "SUMMARY"], rows);
}
