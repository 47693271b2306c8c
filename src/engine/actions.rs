//! What on-call can do: ack, dismiss, silence, unsilence and resend.

use std::sync::Arc;

use chrono::SubsecRound;
use serde::{Deserialize, Serialize};

use super::Engine;
use crate::{
    audits::Past,
    incidents::Silence,
    model::{
        Labels,
        text::{did_you_mean, excerpt, suggest},
    },
    store::{Action, Counter, IncidentQuery, Write},
    time::{self, Span, TimeReader},
};

const LONGEST_SILENCE: Span = Span::hours(366 * 24);

#[derive(Debug, thiserror::Error)]
pub enum ActionError {
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    TooLarge(String),
    #[error("{0:#}")]
    Store(#[from] anyhow::Error),
}

impl From<sqlx::Error> for ActionError {
    fn from(error: sqlx::Error) -> Self {
        ActionError::Store(error.into())
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewSilence {
    pub job: Option<String>,
    pub subject: Option<String>,
    #[serde(default)]
    pub labels: Labels,
    /// Default: now.
    pub from: Option<String>,
    #[serde(rename = "for")]
    pub duration: String,
    pub note: Option<String>,
}

pub(super) fn action(verb: &str, target: String, note: Option<&str>) -> Action {
    Action {
        at: time::now(),
        verb: verb.into(),
        target,
        note: note.map(|note| excerpt(note, 500)).filter(|note| !note.is_empty()),
    }
}

impl Engine {
    pub async fn ack(&self, incident: i64, note: Option<&str>) -> Result<(), ActionError> {
        self.act_on(incident, action("ack", format!("incident {incident}"), note)).await
    }

    pub async fn dismiss(&self, incident: i64, note: Option<&str>) -> Result<(), ActionError> {
        self.act_on(incident, action("dismiss", format!("incident {incident}"), note)).await
    }

    async fn act_on(&self, incident: i64, action: Action) -> Result<(), ActionError> {
        let found = self.store.incidents(IncidentQuery { id: Some(incident), ..IncidentQuery::default() }).await?.pop();
        let job: Arc<str> =
            found.ok_or_else(|| ActionError::NotFound(format!("there is no incident {incident}")))?.job.into();
        let over = || ActionError::Conflict(format!("incident {incident} has already ended"));
        let mut transaction = self.begin(&job).await;
        let profile = transaction.config.profile(&job).cloned().ok_or_else(over)?;
        let is_open = transaction.take(&profile, 0, |job_state, incident_context| match action.verb.as_str() {
            "ack" => job_state.ack(incident, incident_context),
            _ => job_state.dismiss(incident, action.note.as_deref(), incident_context),
        });
        if !is_open {
            return Err(over());
        }
        transaction.write.action(Some(incident), &action);
        Ok(transaction.commit(&profile, None).await?)
    }

    pub async fn silence(&self, wanted: NewSilence) -> Result<Silence, ActionError> {
        let (config, now, invalid) = (self.config(), time::now().trunc_subsecs(0), ActionError::Invalid);
        let NewSilence { job, subject, labels, from, duration, note } = wanted;
        let duration: Span = duration.parse().map_err(invalid)?;
        if duration < Span::seconds(1) || duration > LONGEST_SILENCE {
            return Err(invalid("a silence lasts from a second to a year; for longer, disable the job".into()));
        }
        let read = |text: &str| {
            TimeReader::in_zone(config.zone)
                .read_text(text)
                .ok()
                .flatten()
                .ok_or_else(|| invalid(format!("`{text}` is not a time; write it like \"2027-01-05 22:00\"")))
        };
        let from = from.as_deref().map(read).transpose()?.map(|read| read.time);
        // Rounded up, as it is stored in whole seconds and must not end early.
        let until = (from.unwrap_or(now + chrono::TimeDelta::seconds(1)) + duration.0).trunc_subsecs(0);
        if until <= now {
            return Err(invalid("that silence would already be over".into()));
        }
        if subject.is_some() && job.is_none() {
            return Err(invalid("a subject needs its job".into()));
        }
        if let Some(job) = job.as_deref().filter(|job| config.profile(job).is_none()) {
            return Err(ActionError::NotFound(format!(
                "no job `{job}`{}",
                suggest(job, config.profiles().map(|profile| &*profile.name))
            )));
        }

        let mut silence =
            Silence { id: String::new(), job, subject, labels, from: from.unwrap_or(now), until, note: None };

        if !silence.labels.is_empty()
            && !config.profiles().any(|profile| silence.covers(&profile.name, &profile.labels))
        {
            return Err(ActionError::NotFound("no job has those labels".into()));
        }
        let id = self.store.new_ids(Counter::Silence, 1).await?;
        let action = action("silence", format!("silence {id}: {} for {duration}", silence.describe()), note.as_deref());
        (silence.id, silence.note) = (id.to_string(), action.note.clone());
        let mut write = Write::default();
        write.silence(id, &silence);
        write.action(None, &action);
        self.store.write(write).await?;
        self.reread_silences().await?;
        Ok(silence)
    }

    /// A subject may be silenced before it first appears, so a strange one is only remarked on.
    pub async fn doubt_about(&self, silence: &Silence) -> Option<String> {
        let (job, subject) = silence.job.as_deref().zip(silence.subject.as_deref())?;
        let cached_job = self.cached_job(job);
        let job_state = cached_job.job_state.lock().await;
        let known = || job_state.subjects().map(|(subject, _)| subject);
        known().all(|known| known != subject).then(|| {
            format!("`{job}` has no subject `{subject}` so far{}", did_you_mean(subject, known().take(10_000)))
        })
    }

    pub async fn unsilence(&self, id: i64, note: Option<&str>) -> Result<Silence, ActionError> {
        self.reread_silences().await?;
        let found = self.silences().into_iter().find(|silence| silence.id == id.to_string());
        let silence = found.ok_or_else(|| ActionError::NotFound(format!("there is no silence {id}, or it is over")))?;
        let mut write = Write::default();
        write.unsilence(id);
        write.action(None, &action("unsilence", format!("silence {id}: {}", silence.describe()), note));
        self.store.write(write).await?;
        self.reread_silences().await?;
        Ok(silence)
    }

    /// Tries again, or gives up, what waits for one sink or for all. Returns how many alerts that is.
    pub async fn resend(&self, sink: Option<&str>, discard: bool, note: Option<&str>) -> Result<i64, ActionError> {
        let (config, backlogs) = (self.config(), self.store.backlogs().await?);
        let sinks: Vec<&str> = match sink {
            None if discard => {
                return Err(ActionError::Invalid("name the sink whose alerts are to be discarded".into()));
            }
            None => config.sinks.keys().map(String::as_str).collect(),
            Some(sink) if config.sinks.contains_key(sink) || (discard && backlogs.contains_key(sink)) => vec![sink],
            Some(sink) if backlogs.contains_key(sink) => {
                return Err(ActionError::Invalid(format!(
                    "`{sink}` is no longer in the configuration; put it back, or discard its alerts"
                )));
            }
            Some(sink) => {
                return Err(ActionError::NotFound(format!(
                    "no sink `{sink}`{}",
                    suggest(sink, config.sinks.keys().map(String::as_str))
                )));
            }
        };
        let mut write = Write::default();
        write.action(
            None,
            &action(
                if discard { "discard" } else { "resend" },
                sink.map_or("all sinks".into(), |sink| format!("sink {sink}")),
                note,
            ),
        );
        // The sink may be another instance's.
        sinks.iter().filter(|_| !discard).for_each(|sink| write.unpark(sink));
        self.store.write(write).await?;
        for sink in &sinks {
            if discard { self.outbox.discard(sink).await? } else { self.outbox.resend(sink) }
        }
        Ok(sinks.iter().filter_map(|sink| backlogs.get(*sink)).map(|backlog| backlog.pending + backlog.parked).sum())
    }
}
