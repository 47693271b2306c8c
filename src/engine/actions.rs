//! What on-call can do: ack, dismiss, silence, unsilence and resend.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
    sync::Arc,
};

use chrono::{SubsecRound, TimeDelta};
use serde::{Deserialize, Serialize};

use super::{Engine, JobTransaction};
use crate::{
    audits::Past,
    config::{Config, Profile},
    incidents::{JobState, Note, Silence},
    model::{
        Labels, Time, Verdict,
        text::{did_you_mean, excerpt, suggest},
    },
    store::{Action, Counter, IncidentQuery, Write},
    time::{self, Span, TimeReader},
};

const LONGEST_SILENCE: Span = Span::hours(366 * 24);
/// A silence that differs from one in force by less than this is a repeat of it, as from a double tap.
const SAME_SILENCE_WITHIN: TimeDelta = TimeDelta::seconds(30);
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
    pub by: Option<String>,
}

/// What came of dismissing a subject.
pub enum Dismissed {
    Incident(i64),
    /// The subject has no open incident, so its next failure is dismissed.
    InAdvance,
}

impl Engine {
    /// Makes a note fit to store. A person's table gives way to their name.
    pub fn clean_note(&self, note: &Note) -> Note {
        let config = self.config();
        let clean = |text: &str, max_chars| {
            Some(excerpt(&config.secrets.redact(text), max_chars)).filter(|text| !text.is_empty())
        };
        Note {
            by: note.by.as_deref().and_then(|by| clean(config.team.name_of(by.trim().trim_start_matches('@')), 80)),
            note: note.note.as_deref().and_then(|note| clean(note, 500)),
        }
    }

    /// Makes the history's entry for something that a person did just now.
    pub fn action(&self, verb: &str, target: String, note: &Note) -> Action {
        let Note { by, note } = self.clean_note(note);
        Action { at: time::now(), verb: verb.into(), target, by, note }
    }

    pub async fn ack(&self, incident: i64, note: &Note) -> Result<(), ActionError> {
        let job = self.job_of_incident(incident).await?;
        let open = self.ack_in_job(&job, &BTreeSet::from([incident]), note).await?;
        if open == 0 { Err(already_ended(incident)) } else { Ok(()) }
    }

    /// Acknowledges those of some incidents that are still open, and that nobody has yet.
    pub async fn ack_all(&self, incidents: &[RangeInclusive<i64>], note: &Note) -> Result<(), ActionError> {
        let query = IncidentQuery { ids: Some(incidents), open: true, ..IncidentQuery::default() };
        let mut by_job: BTreeMap<String, BTreeSet<i64>> = BTreeMap::new();
        for open in self.store.incidents(query).await?.into_iter().filter(|open| !open.acked) {
            by_job.entry(open.job).or_default().extend(open.id.parse::<i64>());
        }
        for (job, unacked) in by_job {
            self.ack_in_job(&job.into(), &unacked, note).await?;
        }
        Ok(())
    }

    /// Returns how many of the incidents are open in the job.
    async fn ack_in_job(&self, job: &Arc<str>, incidents: &BTreeSet<i64>, note: &Note) -> Result<usize, ActionError> {
        let note = self.clean_note(note);
        let mut transaction = self.begin(job).await;
        // The incidents of a job that was removed have been ended with it.
        let Some(profile) = transaction.config.profile(job).cloned() else { return Ok(0) };

        let mut acked = Default::default();
        transaction.apply(&profile, 0, |job_state, context| {
            acked = job_state.ack(|id| incidents.contains(&id), &note, context);
            Some(std::mem::take(&mut acked.changes))
        });
        for incident in acked.new {
            transaction.write.action(Some(incident), &self.action("ack", format!("incident {incident}"), &note));
        }
        transaction.commit(&profile, None).await?;
        Ok(acked.open)
    }

    pub async fn dismiss(&self, incident: i64, note: &Note) -> Result<(), ActionError> {
        let job = self.job_of_incident(incident).await?;
        let transaction = self.begin(&job).await;
        let profile = transaction.config.profile(&job).cloned().ok_or_else(|| already_ended(incident))?;
        self.dismiss_open(transaction, &profile, incident, note).await
    }

    /// Dismisses a subject's open incident or, if it has none, the failure that it is about to have.
    pub async fn dismiss_subject(&self, job: &str, subject: &str, note: &Note) -> Result<Dismissed, ActionError> {
        let config = self.config();
        let profile = config.profile(&config.job_name(job)).ok_or_else(|| no_such_job(job, &config))?;
        let mut transaction = self.begin(&profile.name).await;
        if let Some(incident) = transaction.job_state().open_id(subject) {
            self.dismiss_open(transaction, profile, incident, note).await?;
            return Ok(Dismissed::Incident(incident));
        }
        // Whoever asks this most likely means the job's blindness, and would hide the subject's next real failure.
        if transaction.job_state().last_finding(subject).is_some_and(|(verdict, _)| verdict == Verdict::Unknown) {
            return Err(ActionError::Conflict(format!(
                "`{subject}` cannot be checked now, which is its job's incident; dismiss that one by its number"
            )));
        }

        let note = self.clean_note(note);
        let is_known =
            transaction.apply(profile, 0, |job_state, context| job_state.dismiss_in_advance(subject, &note, context));
        if !is_known {
            return Err(ActionError::NotFound(no_such_subject(&profile.name, subject, transaction.job_state())));
        }
        transaction.write.action(None, &self.action("dismiss", format!("{}/{subject}", profile.name), &note));
        transaction.commit(profile, None).await?;
        Ok(Dismissed::InAdvance)
    }

    async fn dismiss_open(
        &self,
        mut transaction: JobTransaction<'_>,
        profile: &Profile,
        incident: i64,
        note: &Note,
    ) -> Result<(), ActionError> {
        let note = self.clean_note(note);
        let is_open = transaction.apply(profile, 0, |job_state, context| job_state.dismiss(incident, &note, context));
        if !is_open {
            return Err(already_ended(incident));
        }
        transaction.write.action(Some(incident), &self.action("dismiss", format!("incident {incident}"), &note));
        Ok(transaction.commit(profile, None).await?)
    }

    async fn job_of_incident(&self, incident: i64) -> Result<Arc<str>, ActionError> {
        let query = IncidentQuery { ids: Some(&[incident..=incident]), ..IncidentQuery::default() };
        match self.store.incidents(query).await?.pop() {
            Some(found) => Ok(found.job.into()),
            None => Err(ActionError::NotFound(format!("there is no incident {incident}"))),
        }
    }

    pub async fn silence(&self, request: NewSilence) -> Result<Silence, ActionError> {
        let config = self.config();
        let duration = request.checked_duration()?;
        let note = self.clean_note(&Note { by: request.by.clone(), note: request.note.clone() });
        let mut silence = request.to_silence(duration, note.clone(), &config, time::now())?;
        check_silence_matches_a_job(&silence, &config)?;

        let _one_at_a_time = self.silencing.lock().await;
        self.catch_up_on_silences().await?;
        if let Some(earlier) = self.repeated_silence(&silence) {
            return Ok(earlier);
        }

        let id = self.store.new_ids(Counter::Silence, 1).await?;
        silence.id = id.to_string();
        let target = format!("silence {id}: {} for {duration}", silence.describe());

        let mut write = Write::default();
        write.silence(id, &silence);
        write.action(None, &self.action("silence", target, &note));
        self.change_silences(write, |silences| silences.add(silence.clone(), time::now())).await?;
        Ok(silence)
    }

    /// Returns the silence that a request has already made, if this is a repeat of that request.
    fn repeated_silence(&self, new: &Silence) -> Option<Silence> {
        self.holds.lock().silences.like(new).iter().find(|earlier| is_repeat(earlier, new)).cloned()
    }

    /// A warning for a silence whose subject the job has never seen.
    /// That is no error, because a subject may be silenced before it first appears.
    pub async fn unknown_subject_warning(&self, silence: &Silence) -> Option<String> {
        let job = silence.job.as_deref()?;
        let subject = silence.subject.as_deref()?;
        let cached_job = self.cached_job(job);
        let job_state = cached_job.job_state.lock().await;
        let is_known = job_state.has_subject(subject);
        (!is_known).then(|| no_such_subject(job, subject, &job_state))
    }

    pub async fn unsilence(&self, id: i64, note: &Note) -> Result<Silence, ActionError> {
        self.catch_up_on_silences().await?;
        let wanted = id.to_string();
        let found = self.holds.lock().silences.current(time::now()).find(|silence| silence.id == wanted).cloned();
        let silence = found.ok_or_else(|| ActionError::NotFound(format!("there is no silence {id}, or it is over")))?;
        let mut write = Write::default();
        write.unsilence(id);
        write.action(None, &self.action("unsilence", format!("silence {id}: {}", silence.describe()), note));
        self.change_silences(write, |silences| silences.remove(&silence)).await?;
        Ok(silence)
    }

    /// Sends again, or with `discard` gives up, the alerts that wait for one sink or for all.
    /// Returns how many alerts that is.
    pub async fn resend(&self, sink: Option<&str>, discard: bool, note: &Note) -> Result<i64, ActionError> {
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

fn already_ended(incident: i64) -> ActionError {
    ActionError::Conflict(format!("incident {incident} has already ended"))
}

fn no_such_job(job: &str, config: &Config) -> ActionError {
    let suggestion = suggest(job, config.profiles().map(|profile| &*profile.name));
    ActionError::NotFound(format!("no job `{job}`{suggestion}"))
}

fn no_such_subject(job: &str, subject: &str, job_state: &JobState) -> String {
    let suggestion = did_you_mean(subject, job_state.subjects().map(|(known, _)| known).take(SUBJECTS_COMPARED));
    format!("`{job}` has no subject `{subject}` so far{suggestion}")
}

fn is_repeat(earlier: &Silence, new: &Silence) -> bool {
    let is_alike =
        *earlier == Silence { id: earlier.id.clone(), from: earlier.from, until: earlier.until, ..new.clone() };
    let shift = new.from - earlier.from;
    let is_as_long = ((new.until - earlier.until) - shift).abs() <= TimeDelta::seconds(1);
    // A short silence that is renewed must not end early.
    let is_long = new.until - new.from >= SAME_SILENCE_WITHIN * 20;
    is_alike && is_as_long && is_long && shift.abs() < SAME_SILENCE_WITHIN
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

    /// The silence that is asked for, still without its id.
    fn to_silence(&self, duration: Span, note: Note, config: &Config, now: Time) -> Result<Silence, ActionError> {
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
            job: self.job.as_deref().map(|job| config.job_name(job)),
            subject: self.subject.clone(),
            labels: self.labels.clone(),
            from: from.unwrap_or(now),
            until,
            note: note.note,
            by: note.by,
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
        return Err(no_such_job(job, config));
    }
    if !silence.labels.is_empty() && !config.profiles().any(|profile| silence.covers(&profile.name, &profile.labels)) {
        return Err(ActionError::NotFound("no job has those labels".into()));
    }
    Ok(())
}
