//! The changes to a job's incidents that come from no run: reminders, notices, and jobs that were removed.
//!
//! Where a commit's result is ignored here, the commit has logged its failure, and the work comes up again.

use std::sync::Arc;

use super::Engine;
use crate::{
    audits::Outcome,
    config::Profile,
    incidents::JobState,
    model::{Event, Finding},
    store::{JobRecord, LeaseKey},
};

impl Engine {
    /// Sends the job's reminders, escalations and held alerts that have come due.
    pub async fn send_due(&self, job: &Arc<str>) {
        let mut transaction = self.begin(job).await;
        let Some(profile) = transaction.config.profile(job).cloned() else { return };
        transaction.apply(&profile, 0, |job_state, context| Some(job_state.send_due(context)));
        let _ = transaction.commit(&profile, None).await;
    }

    /// Records roundsman's findings about itself. `judge` is given the state that the earlier ones left.
    pub async fn watch_self(&self, judge: impl FnOnce(&JobState) -> Outcome) {
        let profile = self.config().own_profile.clone();
        let mut transaction = self.begin(&profile.name).await;
        transaction.apply(&profile, 0, |job_state, context| {
            let outcome = judge(job_state);
            Some(job_state.settle(outcome, context))
        });
        let _ = transaction.commit(&profile, None).await;
    }

    /// Sends one alert, for which no incident stays open.
    pub async fn announce(&self, profile: &Profile, mut finding: Finding) -> anyhow::Result<()> {
        let mut transaction = self.begin(&profile.name).await;
        finding.sanitize(&transaction.config.secrets);
        transaction.apply(profile, 0, |job_state, context| Some(job_state.mention(Event::Opened, &finding, context)));
        transaction.commit(profile, None).await
    }

    /// Applies the configuration to the jobs in memory, after a start or a reload: it works out their holds and
    /// reminders anew, and ends the incidents of jobs that were removed. It raises no other alert.
    pub async fn review_all(&self) {
        self.outbox.count_stranded().await;
        for (name, cached_job) in self.all_cached_jobs() {
            let job_state = cached_job.job_state.lock().await;
            // A stale state updates the holds when it is read again.
            if !cached_job.is_stale() {
                self.update_holds(&name, &job_state);
            }
        }
        // In a cluster, one instance does this for all, once every instance has the same configuration.
        if !self.is_clustered() {
            self.retire_removed_jobs().await;
        }
    }

    pub(super) async fn retire_removed_jobs(&self) {
        let config = self.config();
        for (name, cached_job) in self.all_cached_jobs() {
            if config.profile(&name).is_none() && cached_job.is_recorded() && self.is_removed(LeaseKey::Job(&name)) {
                // The definition is gone, so the last alerts get their kind and labels from the store.
                let record = cached_job.record();
                let profile = Profile { labels: record.labels, ..Profile::plain(&name, &record.kind, config.zone) };
                self.retire(&profile).await;
            }
        }
    }

    async fn retire(&self, profile: &Profile) {
        let name = &profile.name;
        let mut transaction = self.begin(name).await;
        // While this waited for the lock, the job may have been retired already, or put back by a reload.
        if !self.cached_job(name).is_recorded() || transaction.config.profile(name).is_some() {
            return;
        }
        transaction.apply(profile, 0, |job_state, context| Some(job_state.retire(context)));
        transaction.write.forget_job(name);
        let _ = transaction.commit(profile, Some(JobRecord::default())).await;
    }
}
