//! What the rules remember from run to run.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{InstanceState, Promise, content, promises, purpose, staleness, stream::StreamPosition, stuck};
use crate::model::{Finding, Time};

/// What a rule keeps about a subject from run to run. It is stored, so variants and fields are only ever added.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Memory {
    #[default]
    Nothing,
    Content(content::KeptItem),
    Staleness(staleness::History),
    Stuck(Box<stuck::Trail>),
    Purpose(purpose::Owner),
    Task(Box<InstanceState>),
    Promise(Box<Promise>),
    /// How far the job as a whole has read its transcripts.
    Reading(Arc<StreamPosition>),
    /// The time since which the job's source has listed nothing.
    EmptySince(Time),
}

impl Memory {
    /// Returns whether this memory is newer than the finding: a promise was marked as done after a run judged it.
    pub fn outdates(&self, finding: &Finding) -> bool {
        let is_followed_up = matches!(self, Memory::Promise(promise) if promise.followed_up.is_some());
        is_followed_up && finding.reason != promises::FOLLOWED_UP
    }

    /// Returns whether the subject was meant to leave the source: it runs only once, and its time has come.
    pub fn leaves_when_done(&self, now: Time) -> bool {
        matches!(self, Memory::Staleness(history) if history.due_at.is_some_and(|due| due <= now))
    }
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
