//! Reads the logs that a job's items name. Each is a read of its own, so one that hangs costs only its own subject.

use std::{collections::HashMap, sync::Arc};

use futures_util::{StreamExt, stream};

use super::{MAX_QUICK_ROWS, failure::SourceFailure, off_async_if};
use crate::{
    audits::{Context, Inputs},
    config::Job,
    formats::Rows,
    sources::{Source, log::LogExcerpt, read_path},
    transport::isolation::RunClock,
};

/// How many logs may be read or wait for their turn at once. It is large, so that the logs on a mount that hangs do
/// not keep the others from being read.
const MAX_LOGS_UNDER_WAY: usize = 4096;

/// Returns the rows with their logs. Each log has the source's `timeout`.
pub(super) async fn add_logs(job: &Arc<Job>, rows: Rows, context: &Arc<Context>, clock: &RunClock) -> Inputs {
    let paths = off_async_if(rows.items.len() > MAX_QUICK_ROWS, || Inputs::log_paths(&rows, context));
    let reading = stream::iter(paths).map(|path| async move {
        let excerpt = match clock.limit(read_log(job, &path, context)).await {
            Some(excerpt) => excerpt,
            None => Some(LogExcerpt::unreadable(&path, &SourceFailure::TimedOut(job.timeout))),
        };
        Some((path, excerpt?))
    });
    let excerpts = reading.buffer_unordered(MAX_LOGS_UNDER_WAY).filter_map(std::future::ready);
    Inputs::with_logs(rows, excerpts.collect::<HashMap<_, _>>().await)
}

/// Returns `None` for a job that reads no logs.
async fn read_log(job: &Arc<Job>, path: &str, context: &Arc<Context>) -> Option<LogExcerpt> {
    let full_path = job.audit.log_files(context)?.full_path(path);
    let timeout = job.listing.source.as_ref().map(Source::timeout)?;

    let read = {
        let job = job.clone();
        let context = context.clone();
        let path = path.to_owned();
        move || Some(LogExcerpt::read(&job.audit.log_files(&context)?, &path))
    };
    read_path(full_path, timeout, read).await.unwrap_or_else(|cause| Some(LogExcerpt::unreadable(path, &cause)))
}
