//! What the rules remember from run to run.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::{
    InstanceState, Promise,
    claims::{FlaggedTurn, Thread},
    file_series::FileSeries,
    promises::FOLLOWED_UP,
    stuck::Trail,
};
use crate::{
    agents::transcripts::Cursors,
    model::{Finding, SealedJson, Time},
};

/// What a rule keeps about a subject from run to run. It is stored, so variants and fields are only ever added.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Memory {
    #[default]
    Nothing,
    Content(KeptItem),
    Staleness(History),
    Stuck(Box<Trail>),
    Purpose(Owner),
    Task(Box<InstanceState>),
    Promise(Box<Promise>),
    /// How far the job as a whole has read its transcripts.
    Reading(Arc<StreamPosition>),
    /// The time since which the job's source has listed nothing.
    EmptySince(Time),
    /// The subjects that the source of a `staleness` job lists as disabled.
    Disabled(BTreeSet<String>),
    /// A turn in which a `claims` job found a false claim, or that it could not check.
    Turn(Box<FlaggedTurn>),
    /// The last sign of life of a scheduler that was found to have stopped, if it ever gave one.
    StoppedAfter(Option<Time>),
}

impl Memory {
    /// Returns whether this memory is newer than the finding: a promise was marked as done after a run judged it.
    pub fn outdates(&self, finding: &Finding) -> bool {
        let is_followed_up = matches!(self, Memory::Promise(promise) if promise.followed_up.is_some());
        is_followed_up && finding.reason != FOLLOWED_UP
    }

    pub(super) fn kept_item(&self) -> Option<&KeptItem> {
        match self {
            Memory::Content(kept) => Some(kept),
            Memory::Staleness(history) => history.kept.as_deref(),
            _ => None,
        }
    }

    /// Returns whether the subject was meant to leave the source: it runs only once, and its time has come.
    pub fn leaves_when_done(&self, now: Time) -> bool {
        matches!(self, Memory::Staleness(history) if history.due_at.is_some_and(|due| due <= now))
    }
}

/// A stored copy of an item, with which it can be audited after it leaves the source.
///
/// The copy is needed because a platform's own list omits exactly the posts that it deleted.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct KeptItem {
    /// The item's row.
    pub(super) item: SealedJson,
    /// When the item was first missing from a complete read of the source.
    pub(super) left_at: Option<Time>,
}

/// What is remembered about a subject of a `staleness` job from run to run. It is stored, so fields are only added.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct History {
    pub(super) first_seen: Time,
    /// The last success that the source showed, which the source itself may since have forgotten.
    pub(super) last_success: Option<Time>,
    /// When the task is due, if it runs only once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) due_at: Option<Time>,
    /// When the task was first seen enabled after it had been disabled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) enabled_at: Option<Time>,
    /// The subject's files, if the source is `files`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) files: Option<Box<FileSeries>>,
    /// The subject's row, if the job has `keep`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) kept: Option<Box<KeptItem>>,
    /// Set once the task has been overdue because its scheduler had stopped, until it next succeeds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) outage: Option<Outage>,
}

/// How far a scheduler has recovered from an outage that kept a task from running.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Outage {
    Lasting,
    EndedAt(Time),
}

/// What is remembered about an owner in a `purpose` job.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    pub(super) last_output: Option<Time>,
}

/// How far a job has read. It is the memory of the job as a whole, so it is committed with the run's findings.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct StreamPosition {
    /// Nothing that was said before this time is recorded.
    pub horizon: Time,
    /// When the job first ran.
    pub began: Time,
    pub cursors: Cursors,
    /// For a `claims` job: what each conversation has achieved up to the cursors.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub threads: BTreeMap<String, Thread>,
}

/// What earlier runs of the job left behind.
pub trait Past {
    fn memory(&self, subject: &str) -> &Memory;
    fn subjects(&self) -> Box<dyn Iterator<Item = (&str, &Memory)> + '_>;
    fn is_dismissed(&self, subject: &str) -> bool;

    /// Returns what is remembered about the job as a whole, which is kept under the empty subject.
    fn job_memory(&self) -> &Memory {
        self.memory("")
    }
}
