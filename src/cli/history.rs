use reqwest::Method;
use serde_json::Value;

use super::{
    Common, Done, Exit,
    client::Client,
    output::{self, list, text, time},
    status::state,
};
use crate::model::text::one_line;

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
        let query = url::form_urlencoded::Serializer::new(String::new())
            .append_pair("limit", &self.limit.to_string())
            .extend_pairs(self.job.iter().map(|job| ("job", job)))
            .finish();
        let history = Client::of_reader(common)?.call(Method::GET, &format!("history?{query}"), None).await?;
        if common.json {
            output::json(&history)
        } else {
            print(&history)
        }
        Ok(Exit::Success)
    }
}

fn print(history: &Value) {
    let zone = output::zone(&history["timezone"]);
    let say = |line: String| output::line(one_line(&line));
    let aside = |value: &Value| value.as_str().map(|text| format!(" ({text})")).unwrap_or_default();
    let print_action = |action: &Value| {
        say(format!(
            "    {}  {} {}{}",
            time(&action["at"], zone),
            text(&action["verb"]),
            text(&action["target"]),
            aside(&action["note"])
        ))
    };
    // Oldest first, so that the newest stays on the screen.
    for incident in list(&history["incidents"]).iter().rev() {
        let [id, level, job, summary] = ["id", "level", "job", "summary"].map(|key| text(&incident[key]));
        let ended = incident["ended_at"]
            .as_str()
            .map(|_| format!(" to {}", time(&incident["ended_at"], zone)))
            .unwrap_or_default();
        say(format!("#{id} {level} {job}, {}: {}{ended}", state(incident), time(&incident["since"], zone)));
        say(format!("    {summary}"));
        for delivery in list(&incident["deliveries"]) {
            let [event, sink, state] = ["event", "sink", "state"].map(|key| text(&delivery[key]));
            let when = if delivery["done_at"].is_null() { &delivery["at"] } else { &delivery["done_at"] };
            say(format!("    {}  {event} to {sink}: {state}{}", time(when, zone), aside(&delivery["error"])));
        }
        list(&incident["actions"]).iter().for_each(print_action);
    }
    if list(&history["incidents"]).is_empty() {
        output::line("No incidents.");
    }
    if let actions @ [_, ..] = list(&history["actions"]) {
        output::line("Other actions:");
        actions.iter().rev().for_each(print_action);
    }
}
