//! Lists the promises that jobs remember, and marks one as done.

use std::sync::Arc;

use super::{ActionError, Engine, audit};
use crate::{
    audits::{FollowUp, Memory, Past, Progress, Promise},
    config::Job,
    incidents::Note,
    model::{JobKind, text::clip},
};

/// A promise, with the job that remembers it.
pub struct ListedPromise {
    pub job: Arc<Job>,
    pub id: String,
    pub promise: Promise,
    pub is_dismissed: bool,
}

impl Engine {
    /// Returns every promise that is remembered, the earliest due first.
    pub async fn promises(&self) -> Result<Vec<ListedPromise>, ActionError> {
        let config = self.config();
        let promise_jobs = config.jobs.values().filter(|job| job.audit.job_kind() == JobKind::Promises);

        let mut all = Vec::new();
        for job in promise_jobs {
            for job_state in self.store.job_states(Some(&job.profile.name)).await?.into_values() {
                for (id, memory) in job_state.subjects() {
                    let Memory::Promise(promise) = memory else { continue };
                    all.push(ListedPromise {
                        job: job.clone(),
                        id: id.to_owned(),
                        promise: Promise::clone(promise),
                        is_dismissed: job_state.is_dismissed(id),
                    });
                }
            }
        }
        all.sort_by(|a, b| (a.promise.due, &a.id).cmp(&(b.promise.due, &b.id)));
        Ok(all)
    }

    /// Marks a promise as followed up, in every job that has it.
    pub async fn close_promise(&self, id: &str, note: &Note) -> Result<ListedPromise, ActionError> {
        let mut closed = None;
        for mut listed in self.promises().await? {
            if listed.id == id {
                self.mark_done(&mut listed, note).await?;
                closed = Some(listed);
            }
        }
        closed.ok_or_else(|| {
            ActionError::NotFound(format!("there is no promise `{}`; see `roundsman promises`", clip(id, 40)))
        })
    }

    /// Records in one job that a person has closed the promise, unless it is closed already.
    async fn mark_done(&self, listed: &mut ListedPromise, note: &Note) -> Result<(), ActionError> {
        let ListedPromise { job, id, promise, .. } = listed;
        let profile = &job.profile;
        let mut transaction = self.begin(&profile.name).await;
        if promise.followed_up.is_some() {
            return Ok(());
        }

        promise.followed_up = Some((transaction.now, FollowUp::Person));
        let context = audit::context(job, &transaction.config, transaction.now);
        let finding = promise.finding(id, Progress::CaughtUp, &context);
        let memory = Memory::Promise(promise.clone().into());

        transaction.apply(profile, 1, |job_state, incident_context| {
            Some(job_state.observe(finding, Some(memory), incident_context))
        });
        transaction.write.action(None, &self.action("done", format!("promise {id}"), note));
        transaction.commit(profile, None).await?;
        Ok(())
    }
}
