//! The commands for whoever is on call: `ack`, `dismiss`, `silence`, `unsilence` and `resend`.

use reqwest::Method;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{CliError, Common, Done, Exit, client::Client, note::Note, output};
use crate::{
    api::{self, CreatedSilence, DismissSubject, DismissedSubject, Incident, Resent},
    engine::NewSilence,
    model::{Zone, text::one_line},
};

/// Why an argument cannot be read.
#[derive(Debug, thiserror::Error)]
pub(super) enum ArgumentError {
    #[error("an id is a number, as `roundsman status` shows it")]
    NotAnId,
    #[error("write it as KEY=VALUE")]
    NotALabel,
}

/// Reads an id, with or without the `#` that alerts put before it.
fn parse_id(text: &str) -> Result<u64, ArgumentError> {
    text.trim_start_matches('#').parse().map_err(|_| ArgumentError::NotAnId)
}

pub(super) fn parse_label(text: &str) -> Result<(String, String), ArgumentError> {
    let (key, value) = text.split_once('=').ok_or(ArgumentError::NotALabel)?;
    Ok((key.to_owned(), value.to_owned()))
}

/// Prints what was done: the daemon's answer with `--json`, and otherwise a sentence.
fn print_outcome(common: &Common, json: &Value, sentence: &str) -> Done {
    if common.json {
        output::json(json);
    } else {
        output::line(one_line(sentence));
    }
    Ok(Exit::Success)
}

#[derive(clap::Args)]
pub struct Ack {
    /// Its number, as `status` and alerts show it
    #[arg(value_parser = parse_id)]
    incident: u64,
    #[command(flatten)]
    note: Note,
}

impl Ack {
    pub(super) async fn run(self, common: &Common) -> Done {
        act_on_incident(common, self.incident, "ack", "acknowledged", self.note).await
    }
}

async fn act_on_incident(common: &Common, id: u64, action: &str, past_tense: &str, note: Note) -> Done {
    let path = format!("incidents/{id}/{action}");
    let incident = Client::of_admin(common)?.post::<Incident>(&path, &api::Note::from(note)).await?;
    print_outcome(common, &incident.json, &format!("{past_tense} incident {id}: {}", incident.value.summary))
}

#[derive(clap::Args)]
pub struct Dismiss {
    /// An incident's number, as `status` and alerts show it; or with SUBJECT, a job
    #[arg(value_name = "INCIDENT|JOB")]
    incident_or_job: String,
    /// If it has no open incident, its first failure within 7 days is dismissed
    subject: Option<String>,
    #[command(flatten)]
    note: Note,
}

impl Dismiss {
    pub(super) async fn run(self, common: &Common) -> Done {
        let Some(subject) = self.subject else {
            let id = parse_id(&self.incident_or_job)
                .map_err(|_| CliError::Usage("give an incident's number, or a job and one of its subjects".into()))?;
            return act_on_incident(common, id, "dismiss", "dismissed", self.note).await;
        };

        let api::Note { by, note } = self.note.into();
        let request = DismissSubject { job: self.incident_or_job, subject, by, note };
        let dismissed = Client::of_admin(common)?.post::<DismissedSubject>("dismissals", &request).await?;
        let sentence = match &dismissed.value.incident {
            Some(id) => format!("dismissed incident {id}"),
            None => {
                format!(
                    "{} has no open incident; if it fails within 7 days, it is quiet until it passes again",
                    request.subject
                )
            }
        };
        print_outcome(common, &dismissed.json, &sentence)
    }
}

#[derive(clap::Args)]
pub struct Silence {
    /// Default: every job
    job: Option<String>,
    /// Default: the whole job
    subject: Option<String>,
    /// Only jobs with this label; may be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = parse_label)]
    labels: Vec<(String, String)>,
    /// When it starts, in the daemon's zone unless it names one [default: now]
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    /// How long it lasts, such as 2h
    #[arg(long = "for", value_name = "DURATION")]
    duration: String,
    #[command(flatten)]
    note: Note,
}

impl Silence {
    pub(super) async fn run(self, common: &Common) -> Done {
        let api::Note { by, note } = self.note.into();
        let request = NewSilence {
            job: self.job,
            subject: self.subject,
            labels: self.labels.into_iter().collect(),
            from: self.from,
            duration: self.duration,
            note,
            by,
        };
        let created = Client::of_admin(common)?.post::<CreatedSilence>("silences", &request).await?;
        let CreatedSilence { silence, warning } = created.value;
        if let Some(warning) = warning {
            output::remark(format_args!("note: {}", one_line(&warning)));
        }

        let zone = Zone::of_host();
        let from = zone.show(silence.from);
        let until = zone.show(silence.until);
        let sentence =
            format!("silence {} holds the alerts of {} from {from} until {until}", silence.id, silence.describe());
        print_outcome(common, &created.json, &sentence)
    }
}

#[derive(clap::Args)]
pub struct Unsilence {
    /// The silence's number, as `status` shows it
    #[arg(value_parser = parse_id)]
    id: u64,
    #[command(flatten)]
    note: Note,
}

impl Unsilence {
    pub(super) async fn run(self, common: &Common) -> Done {
        let path = format!("silences/{}", self.id);
        let request = api::Note::from(self.note);
        let ended = Client::of_admin(common)?.call::<IgnoredAny>(Method::DELETE, &path, Some(&request)).await?;
        print_outcome(common, &ended.json, &format!("ended silence {}", self.id))
    }
}

#[derive(clap::Args)]
pub struct Resend {
    /// Default: every sink
    sink: Option<String>,
    /// Give up the sink's undelivered alerts instead
    #[arg(long, requires = "sink")]
    discard: bool,
    #[command(flatten)]
    note: Note,
}

impl Resend {
    pub(super) async fn run(self, common: &Common) -> Done {
        let api::Note { by, note } = self.note.into();
        let request = api::Resend { sink: self.sink, discard: self.discard, by, note };
        let resent = Client::of_admin(common)?.post::<Resent>("resend", &request).await?;

        let alerts = output::count(resent.value.alerts as usize, "alert");
        let sentence = if self.discard {
            format!("discarded {alerts}")
        } else {
            format!("trying {alerts} again; `roundsman status` shows the result")
        };
        print_outcome(common, &resent.json, &sentence)
    }
}
