//! The rules. Each is pure: (items, what was seen, memory, now) -> (findings, memory).

mod block_pages;
mod content;
mod emptiness;
mod expect;
mod file_series;
mod folders;
mod item;
mod listing;
mod preset;
mod probing;
mod promises;
mod purpose;
mod staleness;
mod stuck;
mod task;

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use chrono_tz::Tz;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use emptiness::WhenEmpty;
pub use expect::{Assessment, assess};
pub use listing::Listing;
pub use preset::{Preset, PresetKeys, UrlPreset};
pub use probing::{Probing, Target};
pub use promises::{FollowUp, Promise, Promises};
pub use task::{
    Activity, Circumstances, InstanceState, Observation, Observations, ProgressReport, RunFailure, TaskRules,
    is_run_failure,
};

use crate::{
    expr::Scope,
    formats::Rows,
    model::{Details, Finding, Language, Level, Secrets, Tally, Time, setting::ValidationErrors},
    sources::{ProbeResult, ReadContext, log::LogFiles},
    time::{Calendar, Schedule, Span, TimeReader},
    transport::reach::PrivateHosts,
};

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(tag = "kind")]
pub enum Audit {
    /// Is what was published still there?
    Content(Box<content::Content>),
    /// Did each scheduled task succeed on time?
    Staleness(staleness::Staleness),
    /// Is running work getting anywhere?
    Stuck(stuck::Stuck),
    /// Has each agent produced anything?
    Purpose(purpose::Purpose),
    /// Is this true?
    Expect(Box<expect::Expect>),
    /// Did an agent follow up what it said it would do?
    Promises(Promises),
}

/// What is the same for every job of a kind.
pub struct Kind {
    pub name: &'static str,
    pub level: Level,
    pub schedule: Schedule,
    when_empty: WhenEmpty,
    pub fields: &'static [&'static str],
}

const fn kind(name: &'static str, level: Level, every: Span, fields: &'static [&'static str]) -> Kind {
    Kind { name, level, schedule: Schedule::Every(every), when_empty: WhenEmpty::Fine, fields }
}

impl Audit {
    pub fn kind(&self) -> Kind {
        match self {
            Audit::Content(_) => {
                Kind { when_empty: WhenEmpty::Suspect, ..kind("content", Level::P2, Span::hours(1), content::FIELDS) }
            }
            Audit::Staleness(_) => Kind {
                when_empty: WhenEmpty::Blind,
                ..kind("staleness", Level::P3, Span::minutes(1), staleness::FIELDS)
            },
            Audit::Stuck(_) => kind("stuck", Level::P3, Span::minutes(5), stuck::FIELDS),
            Audit::Purpose(_) => kind("purpose", Level::P3, Span::hours(2), purpose::FIELDS),
            Audit::Expect(_) => {
                Kind { when_empty: WhenEmpty::Suspect, ..kind("expect", Level::P2, Span::minutes(5), expect::FIELDS) }
            }
            Audit::Promises(_) => kind("promises", Level::P3, Span::minutes(5), promises::FIELDS),
        }
    }

    pub fn check(&self, listing: &Listing, conflicts: &mut ValidationErrors) {
        listing.check(&self.kind(), matches!(self, Audit::Expect(_)), conflicts);
        match self {
            Audit::Content(audit) => audit.check(conflicts),
            Audit::Staleness(audit) => audit.check(conflicts),
            Audit::Stuck(audit) => audit.check(conflicts),
            Audit::Purpose(audit) => audit.check(conflicts),
            Audit::Promises(audit) => audit.check(conflicts),
            Audit::Expect(audit) => audit.check(listing.source.is_some(), conflicts),
        }
    }

    /// Judges what the rows alone settle, and lists what needs a probe.
    pub fn judge(&self, rows: Option<Rows>, past: &dyn Past, context: &Context) -> Outcome {
        let Some(rows) = rows else { return expect::without_source(context) };
        let is_empty = rows.items.is_empty()
            && rows.flaws.is_empty()
            && folders::last_files(&rows.folders, past, &HashSet::new()).is_empty();
        let when_empty = context.listing.when_empty(&self.kind());
        if is_empty && when_empty == WhenEmpty::Blind {
            return Outcome::blind(emptiness::empty_source(context));
        }
        let mut outcome = self.judge_rows(rows, past, context);
        if when_empty == WhenEmpty::Suspect {
            emptiness::watch(is_empty, &mut outcome, past, context);
        }
        outcome
    }

    fn judge_rows(&self, rows: Rows, past: &dyn Past, context: &Context) -> Outcome {
        match self {
            Audit::Content(audit) => audit.plan(rows, past, context),
            Audit::Staleness(audit) => audit.judge(rows, past, context),
            Audit::Stuck(audit) => {
                let logs = LogFiles { job_dir: &context.dir, log_dir: audit.log_dir(), private: &context.private };
                audit.judge(rows, &logs, past, context)
            }
            Audit::Purpose(audit) => audit.judge(rows, past, context),
            Audit::Expect(_) => expect::plan(rows, context),
            Audit::Promises(_) => Outcome::blind(emptiness::empty_source(context)),
        }
    }

    /// The one kind that is fed turns instead of rows.
    pub fn promises(&self) -> Option<&Promises> {
        if let Audit::Promises(audit) = self { Some(audit) } else { None }
    }

    /// Whether `judge` looks at files.
    pub fn reads_logs(&self) -> bool {
        matches!(self, Audit::Stuck(_))
    }

    /// How a target is probed. `None` for the kinds that have no targets.
    pub fn probing(&self, target: &Target) -> Option<Probing<'_>> {
        match self {
            Audit::Content(audit) => Some(audit.probing(target)),
            Audit::Expect(audit) => Some(audit.probing()),
            Audit::Staleness(_) | Audit::Stuck(_) | Audit::Purpose(_) | Audit::Promises(_) => None,
        }
    }

    /// Judges a target by its probe's answer, or by why there was none.
    pub fn judge_answer(
        &self,
        target: &Target,
        answer: &Result<ProbeResult, String>,
        asked: Details,
        context: &Context,
    ) -> Finding {
        match self {
            Audit::Expect(audit) => audit.judge(target, answer, asked, context),
            Audit::Content(audit) => audit.judge(target, answer, asked, context),
            _ => item::bad_item(&target.subject, "this kind of job has no probe", context),
        }
    }
}

/// One run of one job, as a rule sees it.
#[derive(Clone)]
pub struct Context {
    pub job: Arc<str>,
    pub now: Time,
    /// The job's zone.
    pub zone: Tz,
    pub language: Language,
    pub calendar: Arc<Calendar>,
    pub listing: Arc<Listing>,
    pub times: TimeReader,
    pub scope: Scope,
    pub secrets: Arc<Secrets>,
    /// The job file's folder.
    pub dir: Arc<Path>,
    /// The folder of the file that gave the probe.
    pub probe_dir: Arc<Path>,
    /// Files and folders that hold our own secrets.
    pub private: Arc<[PathBuf]>,
    pub private_hosts: Arc<PrivateHosts>,
}

impl Context {
    /// For a task, which has no source.
    pub fn of_task(
        job: &Arc<str>,
        now: Time,
        zone: Tz,
        language: Language,
        calendar: &Arc<Calendar>,
        dir: &Arc<Path>,
        secrets: &Arc<Secrets>,
    ) -> Context {
        let (times, job, calendar, secrets) =
            (TimeReader::in_zone(zone), job.clone(), calendar.clone(), secrets.clone());
        let (scope, listing, private) = (Scope::new(now, times.clone()), Arc::default(), Arc::default());
        Context {
            job,
            now,
            zone,
            language,
            calendar,
            listing,
            times,
            scope,
            secrets,
            dir: dir.clone(),
            probe_dir: dir.clone(),
            private,
            private_hosts: Arc::default(),
        }
    }

    pub fn setting(&self, dir: &Arc<Path>) -> ReadContext {
        ReadContext {
            scope: self.scope.clone(),
            dir: dir.clone(),
            zone: self.times.zone,
            private_hosts: self.private_hosts.clone(),
        }
    }

    fn show_time(&self, time: Time) -> String {
        crate::time::show_time(time, self.zone)
    }

    fn show_span(&self, span: chrono::TimeDelta) -> String {
        crate::time::show_span(span, self.language)
    }
}

/// What a rule keeps about a subject from run to run. Stored, so variants and fields are only added.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Memory {
    #[default]
    Nothing,
    Content(content::Kept),
    Staleness(staleness::History),
    Stuck(Box<stuck::Trail>),
    Purpose(purpose::Owner),
    Task(Box<InstanceState>),
    Promise(Box<Promise>),
    Reading(Arc<promises::Reading>),
    /// Of the job as a whole: its source has listed nothing since then.
    EmptySince(Time),
}

impl Memory {
    /// Whether the finding was made before something that has been remembered since.
    pub fn outdates(&self, finding: &Finding) -> bool {
        matches!(self, Memory::Promise(promise) if promise.followed_up.is_some())
            && finding.reason != promises::FOLLOWED_UP
    }

    /// Whether its subject was meant to leave the source: it runs only once, and its time has come.
    pub fn leaves_when_done(&self, now: Time) -> bool {
        matches!(self, Memory::Staleness(history) if history.due_at.is_some_and(|due| due <= now))
    }
}

/// What earlier runs of the job left behind.
pub trait Past {
    fn memory(&self, subject: &str) -> &Memory;
    fn subjects(&self) -> Box<dyn Iterator<Item = (&str, &Memory)> + '_>;
    fn is_dismissed(&self, subject: &str) -> bool;

    /// What is remembered about the job as a whole, which is kept under the empty subject.
    fn job_memory(&self) -> &Memory {
        self.memory("")
    }
}

#[derive(Debug)]
pub struct Judged {
    pub finding: Finding,
    /// `None` keeps what is remembered.
    pub memory: Option<Memory>,
}

#[derive(Default)]
pub struct Outcome {
    pub judged: Vec<Judged>,
    /// The subjects still to be probed.
    pub targets: Vec<Target>,
    /// An `unknown` about the job as a whole.
    pub trouble: Option<Finding>,
    /// The source was read whole and every row identified, so a subject that is not here has left.
    pub whole: bool,
    /// Subjects that the source still lists, but that are disabled, too old, or outside `where`.
    pub excluded: HashSet<String>,
    /// Subjects that were a folder's bare name, and whose files are now audited under the folder's path.
    pub renamed: HashSet<String>,
    /// Subjects that have not left, though this run says nothing about them.
    pub unjudged: HashSet<String>,
    /// In a retry: the standing verdicts of the subjects that it leaves alone.
    pub carried_over: Tally,
    /// A subject's leaving is news even with no incident open.
    pub announces_departures: bool,
    /// What to remember about the job as a whole; `None` keeps what is.
    pub memory: Option<Memory>,
    /// By subject: the promises that are new.
    pub promised: HashMap<String, Finding>,
}

impl Outcome {
    pub fn blind(trouble: Finding) -> Outcome {
        Outcome { trouble: Some(trouble), ..Outcome::default() }
    }

    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.trouble.iter().chain(self.judged.iter().map(|judged| &judged.finding))
    }

    pub fn tally(&self) -> Tally {
        let mut tally: Tally = self.findings().map(|finding| finding.verdict).collect();
        tally.add(self.carried_over);
        tally
    }

    fn add(&mut self, finding: Finding, memory: Option<Memory>) {
        self.judged.push(Judged { finding, memory });
    }
}

#[cfg(test)]
pub mod fixture;
