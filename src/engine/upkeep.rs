//! The changes to a job's incidents that come from no run: reminders, notices, and jobs that were removed.
//!
//! Where a commit's result is ignored here, the commit has logged its failure, and the work comes up again.

use std::{collections::HashSet, sync::Arc};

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
    /// reminders anew, and ends the incidents of jobs that were removed. What a new level or route calls for
    /// comes due, and is sent by `send_due`.
    pub async fn review_all(&self) {
        self.outbox.count_stranded().await;
        for (name, cached_job) in self.all_cached_jobs() {
            let job_state = cached_job.job_state.lock().await;
            // A stale state updates the holds when it is read again.
            if !cached_job.is_stale() {
                self.update_holds(&name, &job_state);
            }
        }
        self.end_superseded_incidents().await;
        // In a cluster, one instance does this for all, once every instance has the same configuration.
        if !self.is_clustered() {
            self.retire_removed_jobs().await;
        }
    }

    /// Ends the incidents that a rename has left under a former name, because the present name had their subjects too.
    async fn end_superseded_incidents(&self) {
        let config = self.config();
        for profile in config.profiles() {
            for former_name in &profile.renamed_from {
                let former = Profile {
                    labels: profile.labels.clone(),
                    ..Profile::plain(former_name, &profile.kind, profile.zone)
                };
                let mut transaction = self.begin(&former.name).await;
                if self.cached_job(former_name).renamed_to().is_some() {
                    transaction.apply(&former, 0, |job_state, context| Some(job_state.retire(context)));
                    let _ = transaction.commit(&former, None).await;
                }
            }
        }
    }

    pub(super) async fn retire_removed_jobs(&self) {
        if self.is_clustered()
            && let Err(error) = self.undo_abandoned_renames().await
        {
            return tracing::error!("{error:#}");
        }
        let config = self.config();
        // A former name keeps its record, which says where its state went.
        let former_names: HashSet<&str> =
            config.profiles().flat_map(|profile| &profile.renamed_from).map(String::as_str).collect();
        for (name, cached_job) in self.all_cached_jobs() {
            let is_unconfigured = config.profile(&name).is_none() && !former_names.contains(&*name);
            if is_unconfigured && cached_job.is_recorded() && self.is_removed(LeaseKey::Job(&name)) {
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
        // While this waited for the lock, the job may have been retired already, or put back or renamed by a reload.
        let is_configured = transaction.config.profile(name).is_some() || transaction.config.renamed(name).is_some();
        if !self.cached_job(name).is_recorded() || is_configured {
            return;
        }
        transaction.apply(profile, 0, |job_state, context| Some(job_state.retire(context)));
        transaction.write.forget_job(name);
        let _ = transaction.commit(profile, Some(JobRecord::default())).await;
    }
}
