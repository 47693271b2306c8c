//! `history`: shows past incidents, who was told of them, and what people did.

use super::{Common, Done, Exit, client::Client, output, status::incident_state};
use crate::{
    api::{self, Action, Incident},
    model::{Zone, text::one_line},
    store::Delivery,
};

#[derive(clap::Args)]
pub struct History {
    /// Default: every job
    job: Option<String>,
    /// How many of the latest incidents to show
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..=5000))]
    limit: u32,
}

impl History {
    pub(super) async fn run(self, common: &Common) -> Done {
        let history = Client::of_reader(common)?.get::<api::History>(&self.path()).await?;
        if common.json {
            output::json(&history.json);
        } else {
            print(&history.value);
        }
        Ok(Exit::Success)
    }

    fn path(&self) -> String {
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        query.append_pair("limit", &self.limit.to_string());
        if let Some(job) = &self.job {
            query.append_pair("job", job);
        }
        format!("history?{}", query.finish())
    }
}

/// Prints the oldest first, so that the newest stays on the screen.
fn print(history: &api::History) {
    let zone = history.timezone.or_utc();
    if history.incidents.is_empty() {
        output::line("No incidents.");
    }
    for incident in history.incidents.iter().rev() {
        print_incident(incident, zone);
    }

    if !history.actions.is_empty() {
        output::line("Other actions:");
    }
    for action in history.actions.iter().rev() {
        print_action(action, zone);
    }
}

fn print_incident(incident: &Incident, zone: Zone) {
    let Incident { id, level, job, summary, .. } = incident;
    let state = incident_state(incident);
    let since = output::time(&incident.since, zone);
    let until = match &incident.ended_at {
        Some(ended_at) => format!(" to {}", output::time(ended_at, zone)),
        None => String::new(),
    };
    print_line(&format!("#{id} {level} {job}, {state}: {since}{until}"));
    print_line(&format!("    {summary}"));

    for delivery in incident.deliveries.iter().flatten() {
        print_delivery(delivery, zone);
    }
    for action in incident.actions.iter().flatten() {
        print_action(action, zone);
    }
}

fn print_delivery(delivery: &Delivery, zone: Zone) {
    let Delivery { event, sink, state, .. } = delivery;
    let time = output::time(delivery.done_at.as_ref().unwrap_or(&delivery.at), zone);
    let error = in_brackets(delivery.error.as_deref());
    print_line(&format!("    {time}  {event} to {sink}: {state}{error}"));
}

fn print_action(action: &Action, zone: Zone) {
    let time = output::time(&action.at, zone);
    let note = in_brackets(action.note.as_deref());
    let by = action.by.as_ref().map(|name| format!(" by {name}")).unwrap_or_default();
    print_line(&format!("    {time}  {} {}{by}{note}", action.name, action.target));
}

fn in_brackets(text: Option<&str>) -> String {
    match text {
        Some(text) => format!(" ({text})"),
        None => String::new(),
    }
}

/// Prints text that may hold audited data, which must not break the line or control the terminal.
fn print_line(text: &str) {
    output::line(one_line(text));
}
