//! The run of a job that follows transcripts. A reader's thread scans them, and sends each new turn to the rule.

use std::time::Duration;

use tokio::{
    sync::{Mutex, mpsc},
    time::timeout_at,
};

use super::failure::SourceFailure;
use crate::{
    agents::transcripts::{self, ScanRequest, Turn},
    audits::{Context, Outcome, StreamRule},
    config::Job,
    incidents::JobState,
    model::Time,
    sources::{ReadError, Source, TranscriptScan},
    transport::isolation::RunClock,
};

/// How many turns the scan may be ahead of the rule.
const TURNS_AHEAD: usize = 32;
/// A scan that runs out of time stops by itself, and says how far it got. One that has not by this much later hangs.
const TIME_TO_STOP: Duration = Duration::from_secs(2);

/// Feeds a rule the turns that are new since its last run. The job's state is not locked while they are read.
pub(super) async fn follow_stream(
    job: &Job,
    rule: &dyn StreamRule,
    source: &Source,
    context: &Context,
    job_state: &Mutex<JobState>,
    clock: &RunClock,
) -> Result<Outcome, SourceFailure> {
    let read_context = context.read_context(&context.dir);
    let turn = clock.limit(source.transcripts(&read_context, clock)).await;
    let TranscriptScan { pattern, permit, limits } = turn.ok_or(SourceFailure::TimedOut(job.timeout))??;

    let mut stream_run = rule.open(&*job_state.lock().await, context);
    let start = stream_run.start();
    let settled_before = stream_run.settled_before();
    let times = context.times.clone();
    let (sender, mut turns) = mpsc::channel::<(Turn, Time)>(TURNS_AHEAD);

    let scanning = permit.run(move || {
        let mut send = |turn: &Turn, changed_at| {
            // The scan of a database calls this inside `block_on`, where only `block_in_place` allows blocking.
            // The send fails only if the scan has been given up.
            let _ = tokio::task::block_in_place(|| sender.blocking_send((turn.clone(), changed_at)));
        };
        let wanted = ScanRequest {
            earlier: &start.cursors,
            horizon: start.horizon,
            began: start.began,
            settled_before,
            delivery: transcripts::Delivery::Parts,
            each: &mut send,
        };
        transcripts::scan(&pattern, times, limits, wanted)
    });
    let taking = async {
        while let Some((turn, changed_at)) = turns.recv().await {
            stream_run.take(&turn, changed_at);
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
    Ok(stream_run.judge(scanned, &*job_state.lock().await))
}
