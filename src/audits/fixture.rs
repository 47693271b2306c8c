//! Runs a rule over a timeline, carrying its memory from run to run.

use std::{collections::HashMap, path::Path, sync::Arc};

use super::{Audit, Context, Listing, Memory, Outcome, Past};
use crate::{
    expr::Scope,
    formats::Rows,
    model::{Language, setting::Both},
    testing::{at, settings, value},
    time::TimeReader,
};

pub struct Fixture {
    pub audit: Audit,
    listing: Arc<Listing>,
    memories: HashMap<String, Memory>,
    pub dismissed: Vec<String>,
}

impl Fixture {
    pub fn new(job: &str) -> Fixture {
        let Both { first: audit, second: listing } = settings::<Both<Audit, Listing>>(job);
        Fixture { audit, listing: listing.into(), memories: HashMap::new(), dismissed: Vec::new() }
    }

    pub fn context(&self, now: &str) -> Context {
        let times = TimeReader::in_zone(chrono_tz::UTC);
        Context {
            job: "job".into(),
            now: at(now),
            zone: chrono_tz::UTC,
            language: Language::En,
            calendar: Arc::default(),
            listing: self.listing.clone(),
            scope: Scope::new(at(now), times.clone()),
            times,
            secrets: Arc::default(),
            dir: Path::new("/").into(),
            probe_dir: Path::new("/").into(),
            private: Arc::default(),
            private_hosts: Arc::default(),
        }
    }

    pub fn run(&mut self, now: &str, items: &str) -> Outcome {
        self.run_with(now, items, |fixture, rows, context| fixture.audit.judge(Some(rows), fixture, context))
    }

    pub fn run_with(&mut self, now: &str, items: &str, judge: impl Fn(&Fixture, Rows, &Context) -> Outcome) -> Outcome {
        let rows = Rows { items: value(items).try_iter().unwrap().collect(), ..Rows::default() };
        let outcome = judge(self, rows, &self.context(now));
        let judged =
            outcome.judged.iter().map(|judged| (judged.finding.subject.clone().unwrap(), judged.memory.clone()));
        let all = judged.chain(outcome.targets.iter().map(|target| (target.subject.clone(), target.memory.clone())));
        self.memories = all
            .map(|(subject, memory)| (subject.clone(), memory.unwrap_or_else(|| self.memory(&subject).clone())))
            .collect();
        outcome
    }

    /// Each finding as `subject reason`.
    pub fn reasons(&mut self, now: &str, items: &str) -> Vec<String> {
        reasons(&self.run(now, items))
    }
}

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
