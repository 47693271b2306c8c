//! What one run of a rule has found.

use std::collections::{HashMap, HashSet};

use super::{Memory, Target};
use crate::model::{Finding, Tally};

/// The finding about one subject, and what to remember about that subject.
#[derive(Debug)]
pub struct Judged {
    pub finding: Finding,
    /// The new memory. `None` keeps the old one.
    pub memory: Option<Memory>,
}

/// The result of one run of a job.
#[derive(Default)]
pub struct Outcome {
    pub judged: Vec<Judged>,
    /// The subjects that are still to be probed.
    pub targets: Vec<Target>,
    /// An `unknown` finding about the job as a whole.
    pub trouble: Option<Finding>,
    /// The source was read to its end and every row has an id, so a subject that is not here has left the source.
    pub is_complete: bool,
    /// The rows came from outside, where they may have been half written. So one read does not prove that any is gone.
    pub may_be_cut_short: bool,
    /// How many rows were read, for a kind whose verdict on a subject depends on all of that subject's rows.
    pub combined_rows: Option<usize>,
    /// Subjects that the source still lists, but that are disabled, too old, or outside `where`.
    pub excluded: HashSet<String>,
    /// Those of the excluded subjects that were switched off on purpose, which is no news.
    pub paused: HashSet<String>,
    /// Subjects that were a folder's bare name, and whose files are now audited under the folder's path.
    pub renamed: HashSet<String>,
    /// Subjects that have not left the source, though this run says nothing about them.
    pub unjudged: HashSet<String>,
    /// Verdicts that stand without a finding: those that a retry does not judge again, and agents' turns that held up.
    pub carried_over: Tally,
    /// A subject that leaves the source raises an alert, even if it has no open incident.
    pub announces_departures: bool,
    /// The new memory of the job as a whole. `None` keeps the old one.
    pub memory: Option<Memory>,
    /// Findings that announce a subject that this run is the first to see, such as a new promise, by subject.
    pub announcements: HashMap<String, Finding>,
}

impl Outcome {
    /// Makes the outcome of a run that could not judge any subject.
    pub fn blind(trouble: Finding) -> Outcome {
        Outcome { trouble: Some(trouble), ..Outcome::default() }
    }

    /// Returns the finding about the job as a whole, if there is one, and then those about its subjects.
    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.trouble.iter().chain(self.judged.iter().map(|judged| &judged.finding))
    }

    pub fn tally(&self) -> Tally {
        let mut tally: Tally = self.findings().map(|finding| finding.verdict).collect();
        tally.add(self.carried_over);
        tally
    }

    pub(super) fn add(&mut self, finding: Finding, memory: Option<Memory>) {
        self.judged.push(Judged { finding, memory });
    }
}
