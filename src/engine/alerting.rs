//! Joins the incident logic to the configuration: holds, routing and the alert itself. Nothing here does I/O.

use super::holds::Hold;
use crate::{
    config::{Config, Profile},
    incidents::{IncidentContext, Notice, ProvisionalIds},
    model::{Alert, Time},
};

/// What alerting needs to know about one job at one moment.
#[derive(Clone, Copy)]
pub(super) struct Alerting<'a> {
    pub profile: &'a Profile,
    pub config: &'a Config,
    pub now: Time,
}

impl Alerting<'_> {
    /// Calls `change` with the context that the methods of `JobState` take.
    pub fn with_context<T>(
        self,
        hold: &Hold,
        ids: &ProvisionalIds,
        change: impl FnOnce(&IncidentContext<'_>) -> T,
    ) -> T {
        let Alerting { profile, config, now } = self;
        change(&IncidentContext {
            job: &profile.name,
            level: profile.level,
            failure_level: profile.failure_level.unwrap_or(profile.level),
            policy: &profile.policy,
            language: config.settings.language,
            now,
            new_id: &|| ids.next(),
            is_held: &|subject| hold.covers(subject),
            route: &|level, subject| {
                config.route(profile, level, subject).into_iter().map(|sink| sink.name.clone()).collect()
            },
        })
    }

    /// Makes the alert for a notice, and leaves in the notice only the sinks whose `events` ask for it.
    pub fn make_alert(self, notice: &mut Notice, subject: Option<&str>) -> Alert {
        let event = notice.event;
        let verdict = notice.evidence.verdict;
        notice.sinks.retain(|(name, is_first)| match self.config.sinks.get(name) {
            Some(sink) if *is_first => sink.wants_first(event, verdict),
            Some(sink) => sink.wants(event, verdict),
            // The sink heard of the incident, and has been removed from the configuration since.
            None => false,
        });
        alert_of(notice, subject, self.profile, self.config, self.now)
    }
}

/// Adds to a notice what the job's definition says, and gives it an id.
pub fn alert_of(notice: &Notice, subject: Option<&str>, profile: &Profile, config: &Config, now: Time) -> Alert {
    let evidence = notice.evidence.clone();
    Alert {
        id: uuid::Uuid::new_v4().simple().to_string(),
        incident: notice.incident.to_string(),
        event: notice.event,
        level: notice.level,
        job: profile.name.to_string(),
        kind: profile.kind.clone(),
        subject: subject.map(str::to_owned),
        verdict: evidence.verdict,
        reason: evidence.reason.into_owned(),
        summary: evidence.summary,
        details: evidence.details,
        labels: profile.labels.clone(),
        since: notice.since,
        at: now,
        url: config.server.incident_url(notice.incident),
        description: profile.description.clone(),
        runbook: profile.runbook.clone(),
        timezone: profile.zone,
    }
}
