//! The run of a job that follows transcripts. A reader's thread scans them, and sends each new turn to the rule.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use tokio::{
    sync::{Mutex, mpsc},
    time::timeout_at,
};

use super::failure::SourceFailure;
use crate::{
    agents::{
        claims::Lexicon,
        review::{self, Case},
        transcripts::{self, ScanRequest, Turn},
    },
    audits::{Context, FileCheck, Outcome, StreamRule, StreamRun},
    config::Job,
    incidents::JobState,
    model::{Language, Time},
    sources::{ReadError, Source, TranscriptScan, read_path},
    time::Span,
    transport::isolation::RunClock,
};

/// How many turns the scan may be ahead of the rule. A whole turn can take megabytes, so they are few.
const TURNS_AHEAD: usize = 8;
/// A scan that runs out of time stops by itself, and says how far it got. One that has not by this much later hangs.
const TIME_TO_STOP: Duration = Duration::from_secs(2);

/// Feeds a rule the turns that are new since its last run. The job's state is not locked while they are read.
pub(super) async fn follow_stream(
    job: &Job,
    rule: &dyn StreamRule,
    source: &Source,
    context: &Context,
    lexicon: &Arc<Lexicon>,
    job_state: &Mutex<JobState>,
    clock: &RunClock,
) -> Result<Outcome, SourceFailure> {
    let read_context = context.read_context(&context.dir);
    let turn = clock.limit(source.transcripts(&read_context, clock)).await;
    let TranscriptScan { pattern, permit, limits } = turn.ok_or(SourceFailure::TimedOut(job.timeout))??;

    let mut stream_run = rule.open(&*job_state.lock().await, context, lexicon);
    let delivery = rule.delivery();
    let start = stream_run.start();
    let settled_before = stream_run.settled_before();
    let times = context.times.clone();
    let (sender, mut turns) = mpsc::channel::<(Turn, Time)>(TURNS_AHEAD);

    let scanning = permit.run(move || {
        let mut send = |turn: &Turn, changed_at| {
            // The scan of a database calls this inside `block_on`, where only `block_in_place` allows blocking.
            // The send fails only if the scan has been given up.
            tokio::task::block_in_place(|| {
                let _ = sender.blocking_send((turn.clone(), changed_at));
            });
        };
        let wanted = ScanRequest {
            earlier: &start.cursors,
            horizon: start.horizon,
            began: start.began,
            settled_before,
            delivery,
            each: &mut send,
        };
        transcripts::scan(&pattern, times, limits, wanted)
    });
    let taking = async {
        let mut batch = Vec::new();
        while turns.recv_many(&mut batch, TURNS_AHEAD).await > 0 {
            // Matching words and calls is heavy enough to hold up an async thread.
            tokio::task::block_in_place(|| {
                for (turn, changed_at) in batch.drain(..) {
                    stream_run.take(&turn, changed_at);
                }
            });
        }
    };

    let ended = timeout_at(limits.deadline + TIME_TO_STOP, async { tokio::join!(scanning, taking) }).await;
    let Ok((scanned, ())) = ended else {
        if clock.remaining().is_zero() {
            return Err(SourceFailure::TimedOut(job.timeout));
        }
        return Err(ReadError::TimedOut { timeout: limits.timeout }.into());
    };
    permit.note_answer();
    drop(permit);

    let scanned = scanned.map_err(SourceFailure::UnreadableTranscripts)?;
    check_files(&mut *stream_run, lexicon, context.language, source.timeout()).await;
    Ok(stream_run.judge(scanned, &*job_state.lock().await))
}

/// Compares answers with the files on the disk. Each folder is a read of its own, so one that hangs costs only its turn.
async fn check_files(stream_run: &mut dyn StreamRun, lexicon: &Arc<Lexicon>, language: Language, timeout: Span) {
    let checks: Vec<Arc<FileCheck>> = stream_run.file_checks().into_iter().map(Arc::new).collect();
    let mut reads = Vec::new();
    for check in &checks {
        let check = check.clone();
        let lexicon = lexicon.clone();
        reads.push(read_path(check.folder.clone(), timeout, move || {
            review::check(&Case {
                turn: &check.turn,
                history: &check.history,
                lexicon: &lexicon,
                folder: Some(&check.folder),
                before: None,
                transcript: None,
                language,
            })
        }));
    }
    let results = join_all(reads).await;
    for (check, found) in checks.iter().zip(results) {
        stream_run.take_file_check(check, found.map_err(|error| error.to_string()));
    }
}
