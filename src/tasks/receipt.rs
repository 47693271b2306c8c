//! A run as clients see it.

use serde_json::{Value, json};

use super::{
    run::{Run, State},
    service::{ActionResult, Tasks},
};
use crate::{model::stamp, store::RunQuery};

impl Run {
    /// Returns the run's receipt. `key_state` and `superseded_by` assume that it is the latest attempt of its key.
    pub fn receipt(&self) -> Value {
        json!({
            "run": self.id,
            "task": self.task,
            "key": self.key,
            "attempt": self.attempt,
            "state": self.state,
            "reason": self.reason,
            "ok": self.state == State::Completed,
            "verified": self.verified,
            "replayed": false,
            "summary": self.summary,
            "key_state": self.state,
            "superseded_by": null,
            "contract": !self.plain,
            "retry": self.retry,
            "instance": self.instance,
            "params": self.params,
            "claim": self.claim,
            "doer": self.worker_outcome,
            "exit_code": self.exit_code,
            "note": self.activity.note,
            "output": self.activity.tail,
            "outputs": self.outputs,
            "snapshot": self.snapshot,
            "decision": self.decision,
            "decided_by": self.decided_by,
            "started_at": stamp(self.activity.started_at),
            "ended_at": self.ended_at.map(stamp),
            "watched_until": self.watch.map(|watch| stamp(watch.until)),
            "checks": self.checks,
            "evidence": self.evidence,
        })
    }
}

impl Tasks {
    /// Returns any attempt's receipt, with how its key stands now and the key's other attempts.
    pub async fn show(&self, id: &str) -> ActionResult<Value> {
        let run = self.find(id).await?;
        let attempts: Vec<Run> = self.runs_of_key(&run.task, &run.key).await?;

        let mut receipt = run.receipt();
        if let Some(latest) = attempts.first().filter(|latest| latest.id != run.id) {
            receipt["key_state"] = json!(latest.state);
            receipt["superseded_by"] = json!(latest.id);
        }
        receipt["attempts"] = attempts
            .iter()
            .rev()
            .map(|run| json!({ "run": run.id, "attempt": run.attempt, "state": run.state, "reason": run.reason }))
            .collect();
        Ok(receipt)
    }

    /// Returns the receipt of each key's latest attempt.
    pub async fn list(&self, task: Option<&str>, state: Option<State>, limit: u32) -> ActionResult<Vec<Value>> {
        let query = RunQuery::Latest { task, state: state.map(State::as_str), limit };
        let runs: Vec<Run> = self.engine.store.task_runs(query).await?;
        // A misspelt task gets an error, and not an empty list.
        if runs.is_empty()
            && let Some(task) = task
        {
            self.task(task)?;
        }
        Ok(runs.iter().map(Run::receipt).collect())
    }
}
