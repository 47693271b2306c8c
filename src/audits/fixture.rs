//! Runs a rule over a timeline, carrying its memory from run to run.

use std::{collections::HashMap, path::Path, sync::Arc};

use super::{Audit, Context, Listing, Memory, Outcome, Past};
use crate::{
    expr::Scope,
    formats::Rows,
    model::{Language, Zone, setting::Both},
    testing::{at, settings, value},
    time::TimeReader,
};

/// A job's rule, with the memory that its runs so far have left.
pub struct Fixture {
    pub audit: Audit,
    listing: Arc<Listing>,
    memories: HashMap<String, Memory>,
    pub dismissed: Vec<String>,
}

impl Fixture {
    /// Reads a job from its TOML.
    pub fn new(job: &str) -> Fixture {
        let Both { first: audit, second: listing } = settings::<Both<Audit, Listing>>(job);
        Fixture { audit, listing: listing.into(), memories: HashMap::new(), dismissed: Vec::new() }
    }

    pub fn context(&self, now: &str) -> Context {
        let times = TimeReader::in_zone(Zone::UTC);
        Context {
            job: "job".into(),
            now: at(now),
            zone: Zone::UTC,
            language: Language::En,
            calendar: Arc::default(),
            listing: self.listing.clone(),
            scope: Scope::new(at(now), times.clone()),
            times,
            redactor: Arc::default(),
            dir: Path::new("/").into(),
            probe_dir: Path::new("/").into(),
            private_paths: Arc::default(),
            private_hosts: Arc::default(),
        }
    }

    /// Judges a JSON list of items at the time `now`.
    pub fn run(&mut self, now: &str, items: &str) -> Outcome {
        self.run_with(now, items, |fixture, rows, context| fixture.audit.judge(Some(rows), fixture, context))
    }

    /// Does the same as `run`, with `judge` in place of the job's rule.
    pub fn run_with(&mut self, now: &str, items: &str, judge: impl Fn(&Fixture, Rows, &Context) -> Outcome) -> Outcome {
        let rows = Rows { items: value(items).try_iter().unwrap().collect(), ..Rows::default() };
        let outcome = judge(self, rows, &self.context(now));
        self.remember(&outcome);
        outcome
    }

    /// Keeps the memories of the outcome's subjects, and forgets every other subject.
    fn remember(&mut self, outcome: &Outcome) {
        let judged = outcome.judged.iter().map(|judged| (judged.finding.subject.as_ref().unwrap(), &judged.memory));
        let targets = outcome.targets.iter().map(|target| (&target.subject, &target.memory));

        let mut memories = HashMap::new();
        for (subject, new_memory) in judged.chain(targets) {
            let memory = new_memory.as_ref().unwrap_or_else(|| self.memory(subject));
            memories.insert(subject.clone(), memory.clone());
        }
        self.memories = memories;
    }

    /// Runs the rule, and returns each finding as `subject reason`.
    pub fn reasons(&mut self, now: &str, items: &str) -> Vec<String> {
        reasons(&self.run(now, items))
    }
}

/// Returns each finding as `subject reason`, with `-` for the job as a whole.
pub fn reasons(outcome: &Outcome) -> Vec<String> {
    outcome
        .findings()
        .map(|finding| format!("{} {}", finding.subject.as_deref().unwrap_or("-"), finding.reason))
        .collect()
}

impl Past for Fixture {
    fn memory(&self, subject: &str) -> &Memory {
        self.memories.get(subject).unwrap_or(&Memory::Nothing)
    }

    fn subjects(&self) -> Box<dyn Iterator<Item = (&str, &Memory)> + '_> {
        Box::new(self.memories.iter().map(|(subject, memory)| (subject.as_str(), memory)))
    }

    fn is_dismissed(&self, subject: &str) -> bool {
        self.dismissed.iter().any(|dismissed| dismissed == subject)
    }
}
