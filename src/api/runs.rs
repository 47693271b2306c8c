//! The requests that begin a run, report on it, and end it.
//!
//! Several routes take many optional fields, of which each command sends its own few. So most types here are one
//! command's request, which the server reads into the fuller type of `tasks`.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::tasks;

/// The request of `POST runs`.
#[derive(Serialize)]
pub struct BeginRequest<'a> {
    pub task: &'a str,
    pub key: Option<&'a str>,
    pub params: Map<String, Value>,
    pub instance: Option<&'a str>,
    pub host: String,
    /// A lease shorter than the task's own, for a client that renews it.
    pub lease: Option<&'a str>,
}

/// What `report --run` sends to `POST runs/ID/report`.
#[derive(Serialize)]
pub struct ProgressRequest<'a> {
    pub progress: Option<&'a str>,
    pub note: Option<&'a str>,
    /// The title of something that the run has produced.
    pub output: Option<&'a str>,
}

/// What `exec` sends to `POST runs/ID/report`. Without text, it only renews the lease.
#[derive(Serialize)]
pub struct Heartbeat {
    /// The end of what the command has printed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
}

/// The request of `POST runs/ID/evidence`.
#[derive(Serialize)]
pub struct EvidenceRequest {
    pub step: String,
    pub ok: bool,
    pub text: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<EvidenceFile>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<EvidenceCommand>,
}

/// The request of `POST runs/ID/command`, which a worker sends before it runs a step's command.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StepCommandRequest {
    pub step: String,
    /// The command that the worker means to run, if it has one in mind.
    pub argv: Option<Vec<String>>,
}

/// The response to a `StepCommandRequest`.
#[derive(Serialize, Deserialize)]
pub struct StepCommand {
    /// The command that the contract fixes. Without one, the worker chooses.
    pub argv: Option<Vec<String>>,
}

/// A file to store as evidence.
#[derive(Serialize)]
pub struct EvidenceFile {
    pub name: String,
    pub base64: String,
}

/// A command that was run as evidence.
#[derive(Serialize)]
pub struct EvidenceCommand {
    pub argv: Vec<String>,
    pub exit_code: i32,
}

/// What `finish` sends to `POST runs/ID/finish`.
#[derive(Serialize)]
pub struct FinishRequest {
    pub params: Map<String, Value>,
    pub claim: Option<Value>,
    pub ok: bool,
}

/// What `report --run` with `--ok` or `--fail` sends to `POST runs/ID/finish`.
#[derive(Serialize)]
pub struct ManualFinish<'a> {
    pub ok: bool,
    pub note: Option<&'a str>,
}

/// What `exec` sends to `POST runs/ID/finish`.
#[derive(Serialize)]
pub struct CommandFinish<'a> {
    #[serde(flatten)]
    pub ending: &'a CommandEnding,
    #[serde(flatten)]
    pub result: CommandResult,
}

/// How a command ended, as `exec` saw it.
#[derive(Serialize)]
pub struct CommandEnding {
    pub exit_code: i32,
    pub timed_out: bool,
    pub runtime_ms: u64,
    /// The end of what the command printed.
    pub text: String,
    /// This is sent only if the command could not be started.
    #[serde(skip_serializing_if = "is_true")]
    pub started: bool,
}

fn is_true(flag: &bool) -> bool {
    *flag
}

/// What a command hands in through `$ROUNDSMAN_RESULT`.
#[derive(Serialize)]
#[serde(untagged)]
pub enum CommandResult {
    /// Its `params` and its `claim`, as it wrote them.
    Written(Map<String, Value>),
    /// What it wrote cannot be used, so the run fails with this note.
    Unusable { ok: bool, result_lost: bool, note: String },
}

/// The request of `POST tasks/NAME/report`: a report on a task that names no run.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PlainReport {
    pub instance: Option<String>,
    pub host: Option<String>,
    /// Without this and `exit_code`, the report ends nothing.
    pub ok: Option<bool>,
    pub exit_code: Option<i32>,
    pub runtime_ms: Option<tasks::Runtime>,
    pub progress: Option<Value>,
    pub note: Option<String>,
    pub output: Option<String>,
    pub text: Option<String>,
}

/// The fields of a `PlainReport` that `report` sends.
#[derive(Serialize)]
pub struct ManualReport<'a> {
    #[serde(flatten)]
    pub progress: ProgressRequest<'a>,
    pub ok: Option<bool>,
    pub instance: Option<&'a str>,
    pub host: String,
}

/// The fields of a `PlainReport` that `exec` sends for a command that it ran without a go-ahead.
#[derive(Serialize)]
pub struct ExitReport<'a> {
    pub instance: Option<&'a str>,
    pub host: String,
    pub exit_code: i32,
    pub runtime_ms: u64,
    pub text: String,
}

/// The response to a `PlainReport` that ended no run. One that did gets the run's receipt.
#[derive(Serialize)]
pub struct Recorded {
    pub recorded: bool,
}

/// The request of `POST runs/ID/decide`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Decide {
    pub decision: Decision,
    pub note: String,
    pub by: Option<String>,
}

/// How a person settles a run.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    Complete,
    Retry,
    Abandon,
}

impl From<Decision> for tasks::Decision {
    fn from(decision: Decision) -> tasks::Decision {
        match decision {
            Decision::Complete => tasks::Decision::Complete,
            Decision::Retry => tasks::Decision::Retry,
            Decision::Abandon => tasks::Decision::Abandon,
        }
    }
}
