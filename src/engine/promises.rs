//! A run of a `promises` job, and what people ask about its promises.

use std::sync::Arc;

use tokio::{sync::Mutex, time::Instant};

use super::{ActionError, Engine, actions::action, audit};
use crate::{
    agents::transcripts::{self, Wanted},
    audits::{Context, FollowUp, Memory, Outcome, Past, Promise, Promises},
    config::Job,
    incidents::JobState,
    model::text::clip,
    sources::Source,
};

pub(super) async fn scan(
    rule: &Promises,
    source: &Source,
    context: &Context,
    job_state: &Mutex<JobState>,
    deadline: Instant,
) -> Result<Outcome, String> {
    let (mut tracker, reading) = rule.open(&*job_state.lock().await, context);
    let scanned = tokio::task::block_in_place(|| {
        let (horizon, settled_before) = (tracker.horizon, rule.settled_before(context.now));
        let each = &mut |turn: &_, changed_at| tracker.take(turn, changed_at);
        let wanted = Wanted { earlier: &reading.cursors, horizon, began: reading.began, settled_before, each };
        let (pattern, limits) = source.transcripts(&context.setting(&context.dir), deadline)?;
        transcripts::scan(&pattern, context.times.clone(), limits, wanted)
    })?;
    Ok(tracker.judge(scanned, &*job_state.lock().await))
}

pub struct Listed {
    pub job: Arc<Job>,
    pub id: String,
    pub promise: Promise,
    pub is_dismissed: bool,
}

impl Engine {
    /// All that are remembered, the earliest due first.
    pub async fn promises(&self) -> Result<Vec<Listed>, ActionError> {
        let mut all = Vec::new();
        for job in self.config().jobs.values().filter(|job| job.audit.promises().is_some()) {
            for job_state in self.store.job_states(Some(&job.profile.name)).await?.into_values() {
                for (id, memory) in job_state.subjects() {
                    let Memory::Promise(promise) = memory else { continue };
                    let (promise, is_dismissed) = (Promise::clone(promise), job_state.is_dismissed(id));
                    all.push(Listed { job: job.clone(), id: id.to_owned(), promise, is_dismissed });
                }
            }
        }
        all.sort_by(|a, b| (a.promise.due, &a.id).cmp(&(b.promise.due, &b.id)));
        Ok(all)
    }

    /// Marks a promise as followed up, in every job that has it.
    pub async fn close_promise(&self, id: &str, note: Option<&str>) -> Result<Listed, ActionError> {
        let mut closed = None;
        for mut listed in self.promises().await?.into_iter().filter(|listed| listed.id == id) {
            let (profile, mut transaction) = (&listed.job.profile, self.begin(&listed.job.profile.name).await);
            if listed.promise.followed_up.is_none() {
                listed.promise.followed_up = Some((transaction.now, FollowUp::Person));
                let finding = listed.promise.finding(
                    id,
                    false,
                    &audit::context(&listed.job, &transaction.config, transaction.now),
                );
                let memory = Memory::Promise(listed.promise.clone().into());
                transaction.take(profile, 1, |job_state, incident_context| {
                    Some(job_state.observe(finding, Some(memory), incident_context))
                });
                transaction.write.action(None, &action("done", format!("promise {id}"), note));
                transaction.commit(profile, None).await?;
            }
            closed = Some(listed);
        }
        closed.ok_or_else(|| {
            ActionError::NotFound(format!("there is no promise `{}`; see `roundsman promises`", clip(id, 40)))
        })
    }
}
