//! What on-call can do: ack, dismiss, silence, unsilence and resend.

use std::sync::Arc;

use chrono::{SubsecRound, TimeDelta};
use serde::{Deserialize, Serialize};

use super::Engine;
use crate::{
    audits::Past,
    config::Config,
    incidents::{Change, IncidentContext, JobState, Silence},
    model::{
        Labels, Time,
        text::{did_you_mean, excerpt, suggest},
    },
    store::{Action, Counter, IncidentQuery, Write},
    time::{self, Span, TimeReader},
};

const LONGEST_SILENCE: Span = Span::hours(366 * 24);
/// How many subjects are searched for one that is spelled like an unknown one. A job may have a million.
const SUBJECTS_COMPARED: usize = 10_000;

/// Why a request was not carried out. The server turns each variant into an HTTP status.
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

impl Engine {
    /// Makes the history's entry for something that a person did just now.
    pub(super) fn action(&self, verb: &str, target: String, note: Option<&str>) -> Action {
        let note = note.map(|note| excerpt(&self.config().secrets.redact(note), 500));
        Action { at: time::now(), verb: verb.into(), target, note: note.filter(|note| !note.is_empty()) }
    }

    pub async fn ack(&self, incident: i64, note: Option<&str>) -> Result<(), ActionError> {
        let action = self.action("ack", format!("incident {incident}"), note);
        self.act_on(incident, &action, |job_state, context| job_state.ack(incident, context)).await
    }

    pub async fn dismiss(&self, incident: i64, note: Option<&str>) -> Result<(), ActionError> {
        let action = self.action("dismiss", format!("incident {incident}"), note);
        let note = action.note.as_deref();
        self.act_on(incident, &action, |job_state, context| job_state.dismiss(incident, note, context)).await
    }

    /// Changes an open incident, and records the action. `change` returns `None` if the incident is not open.
    async fn act_on(
        &self,
        incident: i64,
        action: &Action,
        change: impl FnOnce(&mut JobState, &IncidentContext<'_>) -> Option<Vec<Change>>,
    ) -> Result<(), ActionError> {
        let query = IncidentQuery { id: Some(incident), ..IncidentQuery::default() };
        let Some(found) = self.store.incidents(query).await?.pop() else {
            return Err(ActionError::NotFound(format!("there is no incident {incident}")));
        };
        let job: Arc<str> = found.job.into();
        let already_ended = || ActionError::Conflict(format!("incident {incident} has already ended"));

        let mut transaction = self.begin(&job).await;
        // The incidents of a job that was removed have been ended with it.
        let profile = transaction.config.profile(&job).cloned().ok_or_else(already_ended)?;
        let is_open = transaction.apply(&profile, 0, change);
        if !is_open {
            return Err(already_ended());
        }
        transaction.write.action(Some(incident), action);
        Ok(transaction.commit(&profile, None).await?)
    }

    pub async fn silence(&self, request: NewSilence) -> Result<Silence, ActionError> {
        let config = self.config();
        let duration = request.checked_duration()?;
        let mut silence = request.to_silence(duration, &config, time::now())?;
        check_silence_matches_a_job(&silence, &config)?;

        let id = self.store.new_ids(Counter::Silence, 1).await?;
        let target = format!("silence {id}: {} for {duration}", silence.describe());
        let action = self.action("silence", target, request.note.as_deref());
        silence.id = id.to_string();
        silence.note.clone_from(&action.note);

        let mut write = Write::default();
        write.silence(id, &silence);
        write.action(None, &action);
        self.store.write(write).await?;
        self.reread_silences().await?;
        Ok(silence)
    }

    /// A warning for a silence whose subject the job has never seen.
    /// That is no error, because a subject may be silenced before it first appears.
    pub async fn unknown_subject_warning(&self, silence: &Silence) -> Option<String> {
        let job = silence.job.as_deref()?;
        let subject = silence.subject.as_deref()?;
        let cached_job = self.cached_job(job);
        let job_state = cached_job.job_state.lock().await;
        let known_subjects = || job_state.subjects().map(|(subject, _)| subject);
        if known_subjects().any(|known| known == subject) {
            return None;
        }
        let suggestion = did_you_mean(subject, known_subjects().take(SUBJECTS_COMPARED));
        Some(format!("`{job}` has no subject `{subject}` so far{suggestion}"))
    }

    pub async fn unsilence(&self, id: i64, note: Option<&str>) -> Result<Silence, ActionError> {
        self.reread_silences().await?;
        let found = self.silences().into_iter().find(|silence| silence.id == id.to_string());
        let silence = found.ok_or_else(|| ActionError::NotFound(format!("there is no silence {id}, or it is over")))?;
        let mut write = Write::default();
        write.unsilence(id);
        write.action(None, &self.action("unsilence", format!("silence {id}: {}", silence.describe()), note));
        self.store.write(write).await?;
        self.reread_silences().await?;
        Ok(silence)
    }

    /// Sends again, or with `discard` gives up, the alerts that wait for one sink or for all.
    /// Returns how many alerts that is.
    pub async fn resend(&self, sink: Option<&str>, discard: bool, note: Option<&str>) -> Result<i64, ActionError> {
        let config = self.config();
        let backlogs = self.store.backlogs().await?;
        let configured = config.sinks.keys().map(String::as_str);
        let sinks: Vec<&str> = match sink {
            None if discard => {
                return Err(ActionError::Invalid("name the sink whose alerts are to be discarded".into()));
            }
            None => configured.collect(),
            Some(sink) if config.sinks.contains_key(sink) || (discard && backlogs.contains_key(sink)) => vec![sink],
            Some(sink) if backlogs.contains_key(sink) => {
                return Err(ActionError::Invalid(format!(
                    "`{sink}` is no longer in the configuration; put it back, or discard its alerts"
                )));
            }
            Some(sink) => return Err(ActionError::NotFound(format!("no sink `{sink}`{}", suggest(sink, configured)))),
        };

        let verb = if discard { "discard" } else { "resend" };
        let target = sink.map_or("all sinks".into(), |sink| format!("sink {sink}"));
        let mut write = Write::default();
        write.action(None, &self.action(verb, target, note));
        if !discard {
            // This goes through the store, because the sink may be another instance's.
            for sink in &sinks {
                write.unpark(sink);
            }
        }
        self.store.write(write).await?;

        for sink in &sinks {
            if discard {
                self.outbox.discard(sink).await?;
            } else {
                self.outbox.resend(sink);
            }
        }
        Ok(sinks.iter().filter_map(|sink| backlogs.get(*sink)).map(|backlog| backlog.pending + backlog.parked).sum())
    }
}

impl NewSilence {
    fn checked_duration(&self) -> Result<Span, ActionError> {
        let duration = self.duration.parse::<Span>().map_err(|error| ActionError::Invalid(error.to_string()))?;
        if duration < Span::seconds(1) || duration > LONGEST_SILENCE {
            let why = "a silence lasts from a second to a year; for longer, disable the job";
            return Err(ActionError::Invalid(why.into()));
        }
        Ok(duration)
    }

    /// The silence that is asked for, still without its id and note.
    fn to_silence(&self, duration: Span, config: &Config, now: Time) -> Result<Silence, ActionError> {
        // Silences are stored in whole seconds.
        let now = now.trunc_subsecs(0);
        let from = self.from.as_deref().map(|text| read_start(text, config)).transpose()?;
        // A silence that starts now is counted from the next whole second, so that it does not end early.
        let counted_from = from.unwrap_or(now + TimeDelta::seconds(1));
        let until = (counted_from + duration.0).trunc_subsecs(0);
        if until <= now {
            return Err(ActionError::Invalid("that silence would already be over".into()));
        }
        if self.subject.is_some() && self.job.is_none() {
            return Err(ActionError::Invalid("a subject needs its job".into()));
        }
        Ok(Silence {
            id: String::new(),
            job: self.job.clone(),
            subject: self.subject.clone(),
            labels: self.labels.clone(),
            from: from.unwrap_or(now),
            until,
            note: None,
        })
    }
}

fn read_start(text: &str, config: &Config) -> Result<Time, ActionError> {
    match TimeReader::in_zone(config.zone).read_text(text) {
        Ok(Some(read)) => Ok(read.time),
        Ok(None) | Err(_) => {
            Err(ActionError::Invalid(format!("`{text}` is not a time; write it like \"2027-01-05 22:00\"")))
        }
    }
}

/// A silence that matches no job is a typing mistake, and would leave someone believing that alerts are held.
fn check_silence_matches_a_job(silence: &Silence, config: &Config) -> Result<(), ActionError> {
    if let Some(job) = &silence.job
        && config.profile(job).is_none()
    {
        let suggestion = suggest(job, config.profiles().map(|profile| &*profile.name));
        return Err(ActionError::NotFound(format!("no job `{job}`{suggestion}")));
    }
    if !silence.labels.is_empty() && !config.profiles().any(|profile| silence.covers(&profile.name, &profile.labels)) {
        return Err(ActionError::NotFound("no job has those labels".into()));
    }
    Ok(())
}
