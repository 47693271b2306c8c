//! One attempt at a key. It is stored as JSON, so fields and variants are only ever added.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::proof::Proof;
use crate::{
    audits::{Activity, Observations},
    config::EvidenceKind,
    model::{Details, Time, Verdict},
    store::RunIndex,
    time::Span,
};

pub type Params = Map<String, Value>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Pending,
    Executing,
    Verifying,
    Completed,
    Failed,
    NeedsHuman,
}

impl State {
    pub const NAMES: [&str; 6] = ["pending", "executing", "verifying", "completed", "failed", "needs_human"];

    pub fn as_str(self) -> &'static str {
        State::NAMES[self as usize]
    }
}

/// How the doer's part ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WorkerOutcome {
    Done,
    Failed,
    TooQuick,
    TimedOut,
    /// Its lease ran out.
    Lost,
    /// Its command could not be started.
    NotStarted,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    Before,
    After,
    Watch,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Checked {
    pub name: String,
    pub stage: Stage,
    pub verdict: Verdict,
    /// What was seen, in words.
    pub summary: String,
    pub details: Details,
    /// For an `after` check that passed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proof: Option<Proof>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    pub step: String,
    pub kind: EvidenceKind,
    pub ok: bool,
    pub text: Option<String>,
    pub file: Option<StoredFile>,
    pub command: Option<RanCommand>,
    /// How often the step failed in the records that this one replaced.
    #[serde(default)]
    pub earlier_failures: u32,
    #[serde(serialize_with = "crate::model::serialize_stamp")]
    pub at: Time,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StoredFile {
    pub name: String,
    pub size: usize,
    pub sha256: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RanCommand {
    #[serde(default)]
    pub argv: Vec<String>,
    pub exit_code: i32,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub id: String,
    pub task: String,
    /// The instance that began it.
    pub instance: String,
    pub key: String,
    /// The client chose the key; otherwise it is the id of the key's first run.
    pub keyed: bool,
    /// It has neither a contract nor a key, so its doer's word is all there is.
    pub plain: bool,
    /// Counts the key's rows, and `attempt` only those that got the go-ahead.
    pub seq: i64,
    pub attempt: u32,
    pub state: State,
    pub reason: Option<String>,
    pub summary: Option<String>,
    /// Its `before` checks are running.
    pub checking: bool,
    pub went_ahead: bool,
    pub request_key: Option<String>,
    /// As given at `begin`, and with those added at `finish`.
    pub begun_with: Params,
    pub params: Params,
    pub claim: Value,
    pub lease_ms: i64,
    pub activity: Activity,
    pub changed_at: Time,
    pub ended_at: Option<Time>,
    pub doer: Option<WorkerOutcome>,
    pub exit_code: Option<i32>,
    pub outputs: Vec<String>,
    pub checks: Vec<Checked>,
    /// What its `after` checks saw. It is the baseline of a next run that ends without having said that it began.
    #[serde(default)]
    pub observed: Observations,
    pub evidence: Vec<Evidence>,
    pub verified: bool,
    /// `exec` should try again by itself.
    pub retry: bool,
    /// What a stuck run looked like when it was requeued.
    pub snapshot: Option<Details>,
    /// The note of the person who decided.
    pub decision: Option<String>,
    pub watch: Option<Watch>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Watch {
    pub next: Time,
    pub until: Time,
    /// The last look was `unknown`.
    pub unsure: bool,
}

impl Run {
    pub fn new(task: &str, instance: &str, key: Option<String>, now: Time) -> Run {
        // The time first, so that ids sort as they were made.
        let id = format!("r_{:011x}{}", now.timestamp_millis(), &uuid::Uuid::new_v4().simple().to_string()[20..]);
        Run {
            task: task.to_owned(),
            instance: instance.to_owned(),
            keyed: key.is_some(),
            key: key.unwrap_or_else(|| id.clone()),
            id,
            plain: false,
            seq: 1,
            attempt: 1,
            state: State::Pending,
            reason: None,
            summary: None,
            checking: true,
            went_ahead: false,
            request_key: None,
            begun_with: Params::new(),
            params: Params::new(),
            claim: Value::Null,
            lease_ms: 0,
            activity: Activity::starting(now),
            changed_at: now,
            ended_at: None,
            doer: None,
            exit_code: None,
            outputs: Vec::new(),
            checks: Vec::new(),
            observed: Observations::new(),
            evidence: Vec::new(),
            verified: false,
            retry: false,
            snapshot: None,
            decision: None,
            watch: None,
        }
    }

    pub fn is_live(&self) -> bool {
        self.checking || matches!(self.state, State::Executing | State::Verifying)
    }

    pub fn has_reason(&self, reason: &str) -> bool {
        self.reason.as_deref() == Some(reason)
    }

    /// How many attempts its key has used up.
    pub fn attempts_used(&self) -> u32 {
        self.attempt - u32::from(!self.went_ahead)
    }

    pub fn index(&self, keep_keys: Span) -> RunIndex<'_> {
        let state = if self.checking {
            "checking"
        } else if self.watch.is_some() {
            "watched"
        } else {
            self.state.as_str()
        };
        // A key that is forgotten can run again, so one that awaits anything never is.
        let keep_until = match self.state {
            State::Completed | State::Failed if self.keyed && (self.attempts_used() > 0 || self.decision.is_some()) => {
                Some(self.changed_at + keep_keys.0)
            }
            State::Completed | State::Failed => Some(self.changed_at),
            _ => None,
        };
        let (id, task, key, request_key) = (&self.id, &self.task, &self.key, self.request_key.as_deref());
        RunIndex {
            id,
            task,
            key,
            seq: self.seq,
            state,
            request_key,
            changed_at: self.changed_at,
            keep_until: keep_until.filter(|_| self.watch.is_none()),
        }
    }
}
