//! ack, dismiss, silence, unsilence and resend.

use reqwest::Method;
use serde_json::{Value, json};

use super::{
    Common, Done, Exit,
    client::Client,
    output::{self, text},
};
use crate::{
    engine::NewSilence,
    incidents,
    model::text::one_line,
    time::{Zone, show_time},
};

#[derive(clap::Args)]
struct Note {
    /// Why; it is kept in the history
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
}

fn id(text: &str) -> Result<u64, String> {
    text.trim_start_matches('#').parse().map_err(|_| "an id is a number, as `roundsman status` shows it".into())
}

async fn call(
    common: &Common,
    method: Method,
    path: &str,
    body: Value,
    describe: impl FnOnce(&Value) -> String,
) -> Done {
    let answer = Client::of_admin(common)?.call(method, path, Some(body)).await?;
    answer["warning"].as_str().iter().for_each(|doubt| output::remark(format_args!("note: {}", one_line(doubt))));
    if common.json {
        output::json(&answer)
    } else {
        output::line(one_line(&describe(&answer)))
    }
    Ok(Exit::Success)
}

#[derive(clap::Args)]
pub struct OnIncident {
    /// Its number, as `status` and alerts show it
    #[arg(value_parser = id)]
    incident: u64,
    #[command(flatten)]
    note: Note,
}

impl OnIncident {
    async fn run(self, common: &Common, verb: &str, done: &str) -> Done {
        let describe = |incident: &Value| format!("{done} incident {}: {}", self.incident, text(&incident["summary"]));
        call(
            common,
            Method::POST,
            &format!("incidents/{}/{verb}", self.incident),
            json!({ "note": self.note.note }),
            describe,
        )
        .await
    }

    pub(super) async fn ack(self, common: &Common) -> Done {
        self.run(common, "ack", "acknowledged").await
    }

    pub(super) async fn dismiss(self, common: &Common) -> Done {
        self.run(common, "dismiss", "dismissed").await
    }
}

#[derive(clap::Args)]
pub struct Silence {
    /// Default: every job
    job: Option<String>,
    /// Default: the whole job
    subject: Option<String>,
    /// Only jobs with this label; may be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = label)]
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

fn label(text: &str) -> Result<(String, String), String> {
    text.split_once('=')
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .ok_or_else(|| "write it as KEY=VALUE".into())
}

impl Silence {
    pub(super) async fn run(self, common: &Common) -> Done {
        let Silence { job, subject, labels, from, duration, note: Note { note } } = self;
        let wanted = NewSilence { job, subject, labels: labels.into_iter().collect(), from, duration, note };
        call(common, Method::POST, "silences", json!(wanted), |answer| {
            let Ok(silence) = serde_json::from_value::<incidents::Silence>(answer.clone()) else {
                return answer.to_string();
            };
            let [from, until] = [silence.from, silence.until].map(|time| show_time(time, Zone::of_host().0));
            format!("silence {} holds the alerts of {} from {from} until {until}", silence.id, silence.describe())
        })
        .await
    }
}

#[derive(clap::Args)]
pub struct Unsilence {
    /// The silence's number, as `status` shows it
    #[arg(value_parser = id)]
    id: u64,
    #[command(flatten)]
    note: Note,
}

impl Unsilence {
    pub(super) async fn run(self, common: &Common) -> Done {
        call(common, Method::DELETE, &format!("silences/{}", self.id), json!({ "note": self.note.note }), |_| {
            format!("ended silence {}", self.id)
        })
        .await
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
        call(
            common,
            Method::POST,
            "resend",
            json!({ "sink": self.sink, "discard": self.discard, "note": self.note.note }),
            |answer| {
                let alerts = output::count(answer["alerts"].as_u64().unwrap_or_default() as usize, "alert");
                if self.discard {
                    format!("discarded {alerts}")
                } else {
                    format!("trying {alerts} again; `roundsman status` shows the result")
                }
            },
        )
        .await
    }
}
