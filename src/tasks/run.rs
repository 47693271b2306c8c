//! A run, which is one attempt at a key. It is stored as JSON, so fields and variants are only ever added.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use strum::IntoStaticStr;

use super::proof::Proof;
use crate::{
    audits::{Activity, Observations},
    config::EvidenceKind,
    model::{Details, RunReason, SealedJson, Time, Verdict},
    store::RunIndex,
    time::Span,
};

pub type Params = Map<String, Value>;

/// The state of a run, as clients see it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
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
        self.into()
    }
}

/// The state that the store indexes a run by. It also tells apart the runs for which the daemon has checks to make.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum RunPhase {
    /// The `before` checks are running.
    Checking,
    /// The run has completed, and its `after` checks are still being repeated.
    Watched,
    In(State),
}

impl RunPhase {
    fn as_str(self) -> &'static str {
        match self {
            RunPhase::Checking => "checking",
            RunPhase::Watched => "watched",
            RunPhase::In(state) => state.as_str(),
        }
    }
}

/// How the worker's part of a run ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WorkerOutcome {
    Done,
    Failed,
    TooQuick,
    TimedOut,
    /// The run's lease ran out.
    Lost,
    /// The worker's command could not be started.
    NotStarted,
}

/// When in a run's life a check is made.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    Before,
    After,
    Watch,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CheckResult {
    pub name: String,
    pub stage: Stage,
    pub verdict: Verdict,
    /// What was seen, in words.
    pub summary: String,
    pub details: Details,
    /// What the check shows about the run. Only an `after` check that passed has this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proof: Option<Proof>,
}

/// The record of one named step of the work, as the worker gave it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    pub step: String,
    pub kind: EvidenceKind,
    pub ok: bool,
    pub text: Option<String>,
    pub file: Option<StoredFile>,
    pub command: Option<RanCommand>,
    /// Whether `command` is the one that the contract fixed for this step.
    #[serde(default)]
    pub fixed: bool,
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
    /// The instance of the task that began the run.
    pub instance: String,
    pub key: String,
    /// Whether the client chose the key. Otherwise the key is the id of the key's first run.
    pub keyed: bool,
    /// Whether the run has neither a contract nor a key, so that the worker's word is all there is.
    pub plain: bool,
    /// The run's number among all the runs of its key.
    pub seq: i64,
    /// The run's number when earlier runs that got no go-ahead are not counted.
    pub attempt: u32,
    pub state: State,
    pub reason: Option<RunReason>,
    pub summary: Option<String>,
    /// Whether the `before` checks are running.
    pub checking: bool,
    /// Whether the worker was told to go ahead, which uses up an attempt.
    pub went_ahead: bool,
    /// The `Idempotency-Key` of the request that began the run.
    pub request_key: Option<String>,
    /// Whether the worker has promised to report before it starts the work, and has not yet done so.
    #[serde(default)]
    pub unconfirmed: bool,
    /// How many repeats of that request were given the go-ahead too, less the answers that were never sent.
    #[serde(default)]
    pub repeated_go_aheads: u32,
    /// The params as given at `begin`.
    pub begun_with: Params,
    /// The params given at `begin`, and those added at `finish`.
    pub params: Params,
    /// What the worker said at `finish` that it had done.
    pub claim: Value,
    /// The three fields above with references to their secrets, if they hold any. They themselves are then masked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sealed: Option<SealedJson>,
    pub lease_ms: i64,
    pub activity: Activity,
    pub changed_at: Time,
    pub ended_at: Option<Time>,
    #[serde(rename = "doer")]
    pub worker_outcome: Option<WorkerOutcome>,
    pub exit_code: Option<i32>,
    /// Whether the worker wrote params or a claim that could not be handed in.
    #[serde(default)]
    pub result_lost: bool,
    pub outputs: Vec<String>,
    pub checks: Vec<CheckResult>,
    /// What the `after` checks saw. It is the baseline for a later run that reports its end but not its start.
    #[serde(default)]
    pub observed: Observations,
    pub evidence: Vec<Evidence>,
    pub verified: bool,
    /// Whether `exec` should try again by itself.
    pub retry: bool,
    /// What a stuck run looked like when it was requeued.
    pub snapshot: Option<Details>,
    /// The note of the person who decided.
    pub decision: Option<String>,
    /// That person's name, if they gave one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub decided_by: Option<String>,
    pub watch: Option<Watch>,
    #[serde(default, skip_serializing_if = "CallState::is_empty")]
    pub call: CallState,
}

/// What a run remembers of its MCP tool's call. It is empty for other runs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CallState {
    /// How often the call has been continued with the agent's answers.
    pub round: u32,
    /// The `Idempotency-Key` of the request that began this round, unless it is the first.
    pub round_begun_by: Option<String>,
    pub awaits_input: bool,
    /// The tool's last `input_required` result, for an agent that has missed it.
    pub question_json: Option<String>,
    /// The SHA-256 of the `requestState` that the answers must come with.
    pub request_state_digest: Option<String>,
    /// The tool's successful result, for replays. Its secrets are masked.
    pub result_json: Option<String>,
}

impl CallState {
    fn is_empty(&self) -> bool {
        *self == CallState::default()
    }
}

/// The schedule on which a completed run's `after` checks are repeated.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Watch {
    pub next: Time,
    pub until: Time,
    /// Whether the last round of checks ended `unknown`.
    pub unsure: bool,
}

/// Makes an id that starts with the time, so that ids sort in the order in which they were made.
fn new_run_id(now: Time) -> String {
    let random = uuid::Uuid::new_v4().simple().to_string();
    format!("r_{:011x}{}", now.timestamp_millis(), &random[20..])
}

impl Run {
    pub fn new(task: &str, instance: &str, key: Option<String>, now: Time) -> Run {
        let id = new_run_id(now);
        Run {
            task: task.to_owned(),
            instance: instance.to_owned(),
            keyed: key.is_some(),
            key: key.unwrap_or_else(|| id.clone()),
            id,
            plain: false,
            result_lost: false,
            seq: 1,
            attempt: 1,
            state: State::Pending,
            reason: None,
            summary: None,
            checking: true,
            went_ahead: false,
            request_key: None,
            unconfirmed: false,
            repeated_go_aheads: 0,
            begun_with: Params::new(),
            params: Params::new(),
            claim: Value::Null,
            sealed: None,
            lease_ms: 0,
            activity: Activity::starting(now),
            changed_at: now,
            ended_at: None,
            worker_outcome: None,
            exit_code: None,
            outputs: Vec::new(),
            checks: Vec::new(),
            observed: Observations::new(),
            evidence: Vec::new(),
            verified: false,
            retry: false,
            snapshot: None,
            decision: None,
            decided_by: None,
            watch: None,
            call: CallState::default(),
        }
    }

    /// Whether the run is in progress, and so holds its key.
    pub fn is_live(&self) -> bool {
        self.checking || matches!(self.state, State::Executing | State::Verifying)
    }

    /// Returns how many attempts the run's key has used up.
    pub fn attempts_used(&self) -> u32 {
        if self.went_ahead { self.attempt } else { self.attempt - 1 }
    }

    /// Returns when the run's checks are next repeated, if it is being watched.
    pub fn next_watch(&self) -> Option<Time> {
        self.watch.map(|watch| watch.next)
    }

    /// Returns the columns by which the store finds and expires the run.
    pub fn index(&self, keep_keys: Span) -> RunIndex<'_> {
        RunIndex {
            id: &self.id,
            task: &self.task,
            key: &self.key,
            seq: self.seq,
            state: self.phase().as_str(),
            request_key: self.request_key.as_deref(),
            changed_at: self.changed_at,
            keep_until: self.keep_until(keep_keys),
        }
    }

    fn phase(&self) -> RunPhase {
        if self.checking {
            RunPhase::Checking
        } else if self.watch.is_some() {
            RunPhase::Watched
        } else {
            RunPhase::In(self.state)
        }
    }

    /// Returns when the store may forget the run. A forgotten key can run again, so a run that still awaits
    /// anything is kept for ever.
    fn keep_until(&self, keep_keys: Span) -> Option<Time> {
        let is_final = matches!(self.state, State::Completed | State::Failed) && self.watch.is_none();
        if !is_final {
            return None;
        }
        let key_was_used = self.keyed && (self.attempts_used() > 0 || self.decision.is_some());
        Some(if key_was_used { self.changed_at + keep_keys.0 } else { self.changed_at })
    }
}
