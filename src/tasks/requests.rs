//! What a worker sends to begin a run, report on it and finish it.

use chrono::TimeDelta;
use serde::Deserialize;
use serde_json::Value;

use super::{run::Params, service::ActionResult};
use crate::{
    audits::ProgressReport,
    engine::ActionError,
    expr::value::{as_progress, may_be_fraction},
    model::text::is_unprintable,
    time::{Span, SpanError},
};

pub(super) const MAX_NAME_BYTES: usize = 200;

/// Who sent a report.
#[derive(Debug, Clone, Default)]
pub struct Sender {
    /// The instance that the client named on purpose.
    pub instance: Option<String>,
    /// The client's host name. It only chooses among listed instances, because a container has a new one at each run.
    pub host: Option<String>,
}

/// A request to begin a run.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Begin {
    pub task: String,
    pub(super) key: Option<String>,
    #[serde(default)]
    pub(super) params: Params,
    pub(super) instance: Option<String>,
    pub(super) host: Option<String>,
    /// A shorter lease, for a client that renews it and keeps to `timeout_ms`.
    pub(super) lease: Option<Span>,
}

/// What comes with a `Begin`, outside its body.
pub struct BeginOptions {
    /// The request's `Idempotency-Key`. A repeat with the same one gets the same answer.
    pub request_key: Option<String>,
    /// Whether the worker promises to start only after a report on the run has been accepted.
    pub will_confirm: bool,
}

/// How long some work ran, as `runtime_ms` gives it. It is short enough for any arithmetic with times.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "i64")]
pub struct Runtime(pub TimeDelta);

#[derive(Debug, thiserror::Error)]
#[error("`runtime_ms`: {0}")]
pub struct BadRuntime(SpanError);

impl TryFrom<i64> for Runtime {
    type Error = BadRuntime;

    fn try_from(millis: i64) -> Result<Runtime, BadRuntime> {
        let span = Span::from_seconds(millis as f64 / 1000.0).map_err(BadRuntime)?;
        Ok(Runtime(span.0))
    }
}

/// A report on a run in progress. An empty one only renews the lease.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Progress {
    pub progress: Option<Value>,
    pub note: Option<String>,
    /// The title of something that the run has produced.
    pub output: Option<String>,
    /// The end of what the command has printed.
    pub text: Option<String>,
}

impl Progress {
    /// Reads the progress as a percentage, and returns it with the note and the text.
    pub fn to_report(&self) -> ActionResult<ProgressReport> {
        let mut report =
            ProgressReport { note: self.note.clone(), text: self.text.clone(), ..ProgressReport::default() };
        if let Some(progress) = &self.progress {
            let value = minijinja::value::Serde(progress).into();
            let percent = as_progress(&value).map_err(|error| ActionError::Invalid(format!("`progress` {error}")))?;
            report.progress = Some(percent);
            report.may_be_fraction = may_be_fraction(&value);
        }
        Ok(report)
    }
}

/// A worker's report that its part of a run is over.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Finish {
    pub(super) params: Params,
    pub(super) claim: Value,
    /// Whether the work succeeded. It defaults to true, unless `exit_code` or `timed_out` says otherwise.
    pub(super) ok: Option<bool>,
    pub(super) exit_code: Option<i32>,
    pub(super) timed_out: bool,
    /// True if the worker wrote params or a claim that cannot be handed in.
    pub(super) result_lost: bool,
    /// False if the command could not be started.
    pub(super) started: Option<bool>,
    /// How long the work ran, for a report that comes late.
    pub(super) runtime_ms: Option<Runtime>,
    pub(super) note: Option<String>,
    pub(super) text: Option<String>,
}

/// Checks a name that a client chose. `what` says in the error what the name is for, as in "a key".
pub(super) fn check_name(what: &str, name: &str) -> ActionResult<()> {
    if name.trim().is_empty() || name.len() > MAX_NAME_BYTES || name.contains(is_unprintable) {
        return Err(ActionError::Invalid(format!("{what} must have 1 to {MAX_NAME_BYTES} bytes, on one line")));
    }
    Ok(())
}
