//! Paces the measuring of jobs' verdicts, the storing of their totals, and the summaries.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::background_task::BackgroundTask;
use crate::{engine::Engine, model::Time};

const SAMPLE_EVERY: Duration = Duration::from_secs(5);
/// A crash loses at most this much of what has been measured, which is then unknown time.
const SAVE_EVERY: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Bookkeeping {
    sampled_at: Option<Instant>,
    saved_at: Option<Instant>,
    saving: BackgroundTask,
    summarising: BackgroundTask,
}

/// Returns whether `every` has passed since `last`, and if so starts it again.
fn is_due(last: &mut Option<Instant>, every: Duration) -> bool {
    let is_due = last.is_none_or(|last| last.elapsed() >= every);
    if is_due {
        *last = Some(Instant::now());
    }
    is_due
}

impl Bookkeeping {
    pub fn tick(&mut self, engine: &Arc<Engine>, now: Time) {
        if !is_due(&mut self.sampled_at, SAMPLE_EVERY) {
            return;
        }
        engine.sample_verdicts(now);

        if is_due(&mut self.saved_at, SAVE_EVERY) {
            let engine = engine.clone();
            self.saving.start_if_idle(async move { engine.save_totals().await });
        }
        if !engine.config().summaries.is_empty() {
            let engine = engine.clone();
            self.summarising.start_if_idle(async move { engine.send_due_summaries().await });
        }
    }
}
