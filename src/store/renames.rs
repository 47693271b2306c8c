//! Moves what the store has about a job or task from its former names to its present one.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    encoding::{from_json, to_json},
    error::Result,
    records::Records,
    write::{Bulk, Write, args},
};
use crate::{
    model::{JobId, Time},
    time,
};

static MOVE_TASK_RUN: Bulk = Bulk {
    key_columns: 1,
    before: "WITH moved (id, task, seq, body) AS (",
    after: ") UPDATE task_runs SET task = moved.task, seq = moved.seq, body = moved.body \
            FROM moved WHERE task_runs.id = moved.id",
};

/// The former names of one job or task, whose rows are to be given to its present name.
#[derive(Debug)]
pub struct Rename {
    pub from: Vec<String>,
    pub to: String,
    /// Whether a subject that has the job's own name stands for the job, and so is renamed with it.
    pub is_own_subject: bool,
}

#[derive(sqlx::FromRow)]
struct RunRow {
    id: String,
    task: String,
    run_key: String,
    seq: i64,
    state: String,
    body: String,
}

impl Records {
    /// Adds a rename to `write`, except for the jobs' records. The caller must hold the locks of all its names.
    ///
    /// Where both names have a subject, the present name keeps its own, and the other stays under the former name.
    pub async fn add_rename(&self, rename: &Rename, write: &mut Write) -> Result<()> {
        for from in &rename.from {
            write.move_job_rows(from, rename);
        }
        self.move_silences(rename, time::now(), write).await?;
        if JobId::parse(&rename.to).task().is_some() {
            self.move_task_runs(rename, write).await?;
        }
        Ok(())
    }

    async fn move_silences(&self, rename: &Rename, now: Time, write: &mut Write) -> Result<()> {
        for mut silence in self.silences(now).await? {
            let Some(from) = rename.from.iter().find(|from| silence.job.as_ref() == Some(from)) else { continue };
            if rename.is_own_subject && silence.subject.as_deref() == Some(bare(from)) {
                silence.subject = Some(bare(&rename.to).to_owned());
            }
            silence.job = Some(rename.to.clone());
            let sql = "UPDATE silences SET body = $2 WHERE CAST(id AS TEXT) = $1";
            write.statement(sql, args![silence.id.as_str(), to_json(&silence)]);
        }
        Ok(())
    }

    async fn move_task_runs(&self, rename: &Rename, write: &mut Write) -> Result<()> {
        // For each key, the attempts that each name has of it, the oldest first.
        let mut keys: BTreeMap<String, Vec<Vec<RunRow>>> = BTreeMap::new();
        for name in rename.from.iter().chain([&rename.to]) {
            let sql = "SELECT id, task, run_key, seq, state, body FROM task_runs WHERE task = $1 ORDER BY seq";
            let rows: Vec<RunRow> = sqlx::query_as(sql).bind(bare(name)).fetch_all(&self.pool).await?;
            for row in rows {
                let histories = keys.entry(row.run_key.clone()).or_default();
                match histories.last_mut() {
                    Some(history) if history[0].task == row.task => history.push(row),
                    _ => histories.push(vec![row]),
                }
            }
        }

        for mut histories in keys.into_values() {
            if histories.len() > 1 {
                join_histories(&mut histories);
            } else if histories[0][0].task == bare(&rename.to) {
                continue;
            }
            for row in histories.iter().flatten() {
                write.move_task_run(row, rename)?;
            }
        }
        Ok(())
    }
}

/// A job's name, or a task's without its prefix.
fn bare(job: &str) -> &str {
    JobId::parse(job).name()
}

/// Numbers the attempts that several names have of one key as one history. The highest number speaks for the key,
/// so the history that most strongly forbids another run goes last.
fn join_histories(histories: &mut [Vec<RunRow>]) {
    histories.sort_by_key(|history| match history.last().map(|latest| latest.state.as_str()) {
        Some("completed" | "watched") => 3,
        Some("needs_human") => 2,
        Some("checking" | "executing" | "verifying") => 1,
        _ => 0,
    });
    // The new numbers are above all the old ones, so that no two rows have the same one while they are being moved.
    let highest = histories.iter().flatten().map(|row| row.seq).max().unwrap_or(0);
    for (row, seq) in histories.iter_mut().flatten().zip(highest + 1..) {
        row.seq = seq;
    }
}

impl Write {
    fn move_task_run(&mut self, row: &RunRow, rename: &Rename) -> Result<()> {
        let task = bare(&rename.to);
        let mut body: Value = from_json(&row.body)?;
        if rename.is_own_subject && body["instance"] == row.task {
            body["instance"] = task.into();
        }
        body["task"] = task.into();
        body["seq"] = row.seq.into();
        self.row(&MOVE_TASK_RUN, args![row.id.as_str(), task, row.seq, to_json(&body)]);
        Ok(())
    }

    fn move_job_rows(&mut self, from: &str, rename: &Rename) {
        let to = rename.to.as_str();
        if rename.is_own_subject {
            for sql in [
                "UPDATE subjects SET subject = $3 WHERE job = $1 AND subject = $2 \
                 AND NOT EXISTS (SELECT 1 FROM subjects WHERE job = $1 AND subject = $3)",
                "UPDATE incidents SET subject = $3 WHERE job = $1 AND subject = $2",
            ] {
                self.statement(sql, args![from, bare(from), bare(to)]);
            }
        }
        for sql in [
            "UPDATE subjects SET job = $2 WHERE job = $1 \
             AND NOT EXISTS (SELECT 1 FROM subjects kept WHERE kept.job = $2 AND kept.subject = subjects.subject)",
            "UPDATE incidents SET job = $2 WHERE job = $1",
            "UPDATE alerts SET job = $2 WHERE job = $1",
            "UPDATE daily_totals SET job = $2 WHERE job = $1 AND day NOT IN (SELECT day FROM daily_totals WHERE job = $2)",
            "UPDATE runs SET job = $2 WHERE job = $1 AND slot NOT IN (SELECT slot FROM runs WHERE job = $2)",
            "UPDATE reports SET job = $2 WHERE job = $1 AND slot NOT IN (SELECT slot FROM reports WHERE job = $2)",
        ] {
            self.statement(sql, args![from, to]);
        }
        // These two tables are rings, in which the present name's entries are taken to be the newer.
        self.statement("DELETE FROM runs WHERE job = $1", args![from]);
        self.statement("DELETE FROM reports WHERE job = $1", args![from]);
    }
}
