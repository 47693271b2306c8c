//! Joins the incident logic to the configuration: holds, routing and the alert itself. Nothing here does I/O.

use std::{cell::OnceCell, rc::Rc};

use crate::{
    config::{Config, Profile},
    incidents::{IncidentContext, Notice, ProvisionalIds, Recipient},
    model::{Alert, Event, Level, OWN_JOB, Time, Verdict},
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
        is_held: impl Fn(Option<&str>) -> bool,
        ids: &ProvisionalIds,
        change: impl FnOnce(&IncidentContext<'_>) -> T,
    ) -> T {
        let Alerting { profile, config, now } = self;
        // A run asks for the route of every failing subject. Only those of roundsman's own job differ by subject.
        let routes: [OnceCell<Rc<[Recipient]>>; Level::ALL.len()] = Default::default();
        let route = |level: Level, subject: Option<&str>| {
            if *profile.name == *OWN_JOB {
                return self.recipients(level, subject);
            }
            routes[level as usize].get_or_init(|| self.recipients(level, None)).clone()
        };
        change(&IncidentContext {
            job: &profile.name,
            level: profile.level,
            level_for: &|reason| profile.level_for(reason),
            policy: &profile.policy,
            language: config.settings.language,
            now,
            new_id: &|| ids.next(),
            is_held: &is_held,
            route: &route,
            only_tells: &|name| config.sinks.get(name).is_some_and(|sink| !sink.acts()),
        })
    }

    fn recipients(self, level: Level, subject: Option<&str>) -> Rc<[Recipient]> {
        let sinks = self.config.route(self.profile, level, subject).into_iter();
        let recipients = sinks.map(|sink| Recipient {
            name: sink.name.clone(),
            reaches_people: sink.reaches_people(),
            acts: sink.acts(),
            takes_reminders: sink.wants(Event::Reminder, Verdict::Fail),
            is_closed: !self.config.is_open(sink, self.now),
        });
        recipients.collect()
    }

    /// Sends the end of an incident along the job's present route too, if a sink that heard of the incident has been
    /// renamed or replaced since. Those who read that sink may now be reading another.
    fn add_successors(self, notice: &mut Notice, subject: Option<&str>) {
        let Alerting { profile, config, .. } = self;
        let mut heard = notice.sinks.iter().map(|(name, _)| name);
        let has_successor = if config.profile(&profile.name).is_some() {
            let is_routed_at =
                |name: &String, level| config.route(profile, level, subject).iter().any(|sink| sink.name == *name);
            heard.any(|name| {
                !is_routed_at(name, notice.level) && !Level::ALL.into_iter().any(|level| is_routed_at(name, level))
            })
        } else {
            // The route of a job that was removed is a guess, which is used only if the end would reach nobody else.
            heard.all(|name| !config.sinks.contains_key(name))
        };
        if !has_successor {
            return;
        }
        for sink in config.route(profile, notice.level, subject) {
            if notice.sinks.iter().all(|(name, _)| *name != sink.name) {
                notice.sinks.push((sink.name.clone(), false));
            }
        }
    }

    /// Makes the alert for a notice, and leaves in the notice only the sinks whose `events` ask for it.
    pub fn make_alert(self, notice: &mut Notice, subject: Option<&str>) -> Alert {
        let event = notice.event;
        let verdict = notice.evidence.verdict;
        if event.is_end() {
            self.add_successors(notice, subject);
        }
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
        notify: notice.notify.clone(),
        by: notice.by.clone(),
    }
}
