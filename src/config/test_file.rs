//! Reads the files of `roundsman test`: `[[tests]]`, each with its `[[tests.steps]]`.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    str::FromStr,
    sync::Arc,
};

use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value as Json;

use super::{de, files::FileReader, links::no_such_sink, loaded::Config, node::Node, problem::Problems};
use crate::{
    expr::Value,
    model::{
        Event, JobId, JobKind, Level, Time, Verdict,
        setting::{ValidationErrors, text_setting},
        text::suggest,
    },
    sources::{GivenAnswer, given_rows},
    time::{Span, TimeReader},
};

pub struct Test {
    pub name: String,
    pub file: PathBuf,
    pub steps: Vec<Step>,
}

/// A step whose job and times have been worked out.
pub struct Step {
    pub line: usize,
    pub at: Time,
    /// The full name of the job or task that the step is about.
    pub job: Arc<str>,
    pub logs: Vec<(String, Time)>,
    pub alerts: Option<Vec<ExpectedAlert>>,
    pub keys: StepKeys,
}

#[derive(Deserialize)]
struct FileKeys {
    #[allow(dead_code, reason = "each test is read from its own table; this declares the key")]
    tests: Vec<IgnoredAny>,
}

#[derive(Deserialize)]
struct TestKeys {
    name: String,
    job: String,
    #[allow(dead_code, reason = "each step is read from its own table; this declares the key")]
    steps: Vec<IgnoredAny>,
}

#[derive(Deserialize)]
pub struct StepKeys {
    at: Option<String>,
    /// In place of `at`: how long after the step before.
    after: Option<Span>,
    /// In place of the test's job, such as the one that it depends on.
    job: Option<String>,

    pub items: Option<Items>,
    /// Why the source cannot be read, from now until a step gives `items`.
    pub source_error: Option<String>,
    #[serde(default)]
    pub results: BTreeMap<String, GivenAnswer>,
    /// When each log last changed, by its path.
    #[serde(default)]
    logs: BTreeMap<String, String>,

    pub report: Option<ReportKind>,
    pub instance: Option<String>,
    /// The title of something that the reported run produced.
    pub output: Option<String>,

    /// Holds the job's alerts for this long.
    pub silence: Option<Span>,
    #[serde(default)]
    pub ack: bool,

    #[serde(default)]
    pub findings: BTreeMap<String, ExpectedFinding>,
    alerts: Option<Vec<ExpectedAlert>>,
}

/// The rows of a source.
#[derive(Deserialize)]
#[serde(try_from = "Json")]
pub struct Items(pub Vec<Value>);

impl TryFrom<Json> for Items {
    type Error = String;

    fn try_from(rows: Json) -> Result<Self, String> {
        given_rows(&rows).map(Items)
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ReportKind {
    Start,
    Ok,
    Fail,
}

/// What a step expects to be the latest finding about a subject.
#[derive(Clone, PartialEq)]
pub enum ExpectedFinding {
    /// The subject is not audited.
    Absent,
    Found {
        verdict: Verdict,
        reason: Option<String>,
    },
}

text_setting!(ExpectedFinding, "a verdict and perhaps a reason, such as \"fail stale\", or \"none\"");

impl FromStr for ExpectedFinding {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.to_lowercase().replace(',', " ");
        let mut words = text.split_whitespace();
        let (first, reason, more) = (words.next(), words.next(), words.next());
        let verdict = match (first, more) {
            (Some("none"), None) if reason.is_none() => return Ok(ExpectedFinding::Absent),
            (Some("pass"), None) => Verdict::Pass,
            (Some("fail"), None) => Verdict::Fail,
            (Some("unknown"), None) => Verdict::Unknown,
            _ => {
                return Err(
                    "write pass, fail or unknown, and perhaps a reason, as in \"fail stale\"; or \"none\"".into()
                );
            }
        };
        Ok(ExpectedFinding::Found { verdict, reason: reason.map(str::to_owned) })
    }
}

/// An alert that a step expects. A key that is left out is not compared.
#[derive(Clone, Deserialize)]
pub struct ExpectedAlert {
    pub sink: Option<String>,
    pub event: Option<Event>,
    pub job: Option<String>,
    pub subject: Option<String>,
    pub level: Option<Level>,
    pub reason: Option<String>,
    /// Words that the summary must contain.
    pub summary: Option<String>,
    /// The people and rotations that the alert notifies.
    pub notify: Option<Vec<String>>,
    at: Option<String>,
    /// The time that `at` names.
    #[serde(skip)]
    pub sent_at: Option<Time>,
    /// How many such alerts. Default: 1.
    pub times: Option<usize>,
}

/// Reads the tests in a file, and checks them against the configuration.
pub fn read_tests(path: &Path, config: &Config, problems: &mut Problems) -> Vec<Test> {
    let Some(root) = FileReader::default().read(path, problems).filter(|root| !root.has_failed()) else {
        return Vec::new();
    };
    let tables = root.get("tests").map_or(&[][..], Node::items);
    if tables.is_empty() {
        problems.add_for_file(path, "it holds no [[tests]]".into());
        return Vec::new();
    }

    de::read::<FileKeys>(&root, problems);
    let tests = tables.iter().filter_map(|table| read_test(table, config, problems)).collect();
    de::report_unknown_keys(&root, problems);
    tests
}

fn read_test(table: &Node, config: &Config, problems: &mut Problems) -> Option<Test> {
    let TestKeys { name, job, .. } = de::read(table, problems)?;
    let mut errors = ValidationErrors::default();
    let job = find_job(&job, config, &mut errors);
    table.report(errors, problems);
    let job = job?;

    let problems_before = problems.len();
    let mut steps: Vec<Step> = Vec::new();
    for table in table.get("steps")?.items() {
        let keys = de::read(table, problems)?;
        let mut errors = ValidationErrors::default();
        let step = StepReader { config, earlier: &steps, errors: &mut errors }.read(keys, &job, table.place.line());
        table.report(errors, problems);
        steps.push(step?);
    }

    let expects_something = steps.iter().any(|step| step.alerts.is_some() || !step.keys.findings.is_empty());
    if !expects_something && problems.len() == problems_before {
        problems.add(&table.place, "this test expects nothing; give a step `findings` or `alerts`");
    }
    Some(Test { name, file: table.place.file.path.clone(), steps })
}

/// Returns the full name of a job or task, if it is one that a test can run.
fn find_job(given: &str, config: &Config, errors: &mut ValidationErrors) -> Option<Arc<str>> {
    let name = config.job_name(given);
    let profile = config.audited().find(|profile| *profile.name == *name);
    let reads_transcripts = config.jobs.get(&*name).is_some_and(|job| job.audit.job_kind().reads_transcripts());

    let problem = match profile {
        None if config.disabled.contains_key(&*name) => format!("`{name}` is disabled, so it would raise no alert"),
        None => format!("no job `{name}`{}", suggest(&name, config.audited().map(|profile| &*profile.name))),
        Some(_) if reads_transcripts => {
            format!("`{name}` reads transcripts, which a test cannot give; try it with `check`")
        }
        Some(profile) => return Some(profile.name.clone()),
    };
    errors.add("job", problem);
    None
}

struct StepReader<'a> {
    config: &'a Config,
    earlier: &'a [Step],
    errors: &'a mut ValidationErrors,
}

impl StepReader<'_> {
    fn read(mut self, mut keys: StepKeys, job_of_test: &Arc<str>, line: usize) -> Option<Step> {
        let job = match &keys.job {
            Some(given) => find_job(given, self.config, self.errors)?,
            None => job_of_test.clone(),
        };
        let times = TimeReader::in_zone(self.config.profile(&job)?.zone);
        let at = self.time_of_step(&keys, &times)?;
        self.check_inputs(&keys, &job);

        let mut logs = Vec::new();
        for (path, text) in &keys.logs {
            logs.extend(self.read_time("logs", text, &times).map(|time| (path.clone(), time)));
        }
        let mut alerts = keys.alerts.take();
        for alert in alerts.iter_mut().flatten() {
            self.complete_alert(alert, &times);
        }
        Some(Step { line, at, job, logs, alerts, keys })
    }

    fn read_time(&mut self, key: &str, text: &str, times: &TimeReader) -> Option<Time> {
        let time = times.read_text(text).ok().flatten().map(|read| read.time);
        let problem = format!("`{text}` is not a time; write it like \"2027-01-05 08:00\"");
        self.errors.add_if(time.is_none(), key, &problem);
        time
    }

    fn time_of_step(&mut self, keys: &StepKeys, times: &TimeReader) -> Option<Time> {
        let previous = self.earlier.last().map(|step| step.at);
        let problem = match (&keys.at, keys.after, previous) {
            (Some(_), Some(_), _) => "give `at` or `after`, not both",
            (Some(text), None, _) => {
                let at = self.read_time("at", text, times)?;
                if previous <= Some(at) {
                    return Some(at);
                }
                "`at` is earlier than the step before"
            }
            (None, Some(span), Some(previous)) => return Some(previous + span.0),
            (None, _, None) => "the first step needs `at`",
            (None, None, Some(_)) => "a step needs `at` or `after`",
        };
        self.errors.add("at", problem);
        None
    }

    /// Reports the inputs that the step's job has no use for, and those that it cannot do without.
    fn check_inputs(&mut self, keys: &StepKeys, name: &Arc<str>) {
        let for_jobs = [
            ("items", keys.items.is_some()),
            ("source_error", keys.source_error.is_some()),
            ("results", !keys.results.is_empty()),
            ("logs", !keys.logs.is_empty()),
        ];
        let errors = &mut *self.errors;
        errors.add_if(keys.instance.is_some() && keys.report.is_none(), "instance", "`instance` needs a `report`");
        errors.add_if(keys.output.is_some() && keys.report.is_none(), "output", "`output` needs a `report`");

        let Some(job) = self.config.jobs.get(name) else {
            for (key, is_given) in for_jobs {
                errors.add_if(is_given, key, &format!("`{key}` is for a job; a task takes `report`"));
            }
            let has_contract = self.config.has_contract(JobId::parse(name).name());
            let problem = format!("`{name}` has a contract, whose checks a test cannot make");
            return errors.add_if(has_contract && keys.report.is_some(), "report", &problem);
        };

        errors.add_if(keys.report.is_some(), "report", "`report` is for a task; a job takes `items` or `results`");
        let reads_logs = job.audit.job_kind() == JobKind::Stuck;
        errors.add_if(!keys.logs.is_empty() && !reads_logs, "logs", "`logs` is for a stuck job");
        let probes = matches!(job.audit.job_kind(), JobKind::Content | JobKind::Expect);
        errors.add_if(!keys.results.is_empty() && !probes, "results", "`results` is for a job that has a probe");
        let gives_source = keys.items.is_some() || keys.source_error.is_some();
        let is_first = self.earlier.iter().all(|step| step.job != *name);
        let problem = match &job.listing.source {
            _ if keys.items.is_some() && keys.source_error.is_some() => "give `items` or `source_error`, not both",
            None if gives_source => "this job has no source; give its probe's answer in `results`",
            Some(source) if is_first && !gives_source && !source.is_inline() => "a job's first step needs its `items`",
            _ => return,
        };
        errors.add("items", problem);
    }

    fn complete_alert(&mut self, alert: &mut ExpectedAlert, times: &TimeReader) {
        if let Some(sink) = alert.sink.as_ref().filter(|sink| !self.config.sinks.contains_key(*sink)) {
            let declared: Vec<String> = self.config.sinks.keys().cloned().collect();
            self.errors.add("alerts", no_such_sink(sink, &declared));
        }
        self.errors.add_if(alert.times == Some(0), "alerts", "`times` must be at least 1; leave out what is not sent");
        alert.job = alert.job.as_ref().map(|job| self.config.job_name(job));
        alert.sent_at = alert.at.as_ref().and_then(|text| self.read_time("alerts", text, times));
    }
}
