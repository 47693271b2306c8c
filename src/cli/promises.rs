use reqwest::Method;
use serde_json::{Value, json};

use super::{
    Common, Done, Exit,
    client::{Client, segment},
    output::{self, list, text},
};
use crate::model::text::one_line;

#[derive(clap::Args)]
pub struct Promises {
    /// Also list those that were followed up or dismissed
    #[arg(long)]
    all: bool,
    #[command(subcommand)]
    verb: Option<Verb>,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Mark a promise as followed up
    Done {
        /// As `roundsman promises` and alerts show it
        id: String,
        /// Why; it is kept in the history
        #[arg(long, value_name = "TEXT")]
        note: Option<String>,
    },
}

impl Promises {
    pub(super) async fn run(self, common: &Common) -> Done {
        let client = if self.verb.is_some() { Client::of_admin(common)? } else { Client::of_reader(common)? };
        let answer = match &self.verb {
            Some(Verb::Done { id, note }) => {
                client
                    .call(Method::POST, &format!("promises/{}/done", segment(id)), Some(json!({ "note": note })))
                    .await?
            }
            None => client.call(Method::GET, &format!("promises?all={}", self.all), None).await?,
        };
        let row = |promise: &Value| {
            let [id, state, owner, priority, said] =
                ["id", "state", "owner", "priority", "text"].map(|key| text(&promise[key]));
            [id, state, owner, priority, output::time(&promise["due"], output::zone(&answer["timezone"])), said]
        };
        match list(&answer["promises"]) {
            _ if common.json => output::json(&answer),
            _ if self.verb.is_some() => output::line(one_line(&format!("followed up: {}", text(&answer["text"])))),
            [] => output::line("No open promises."),
            promises => output::table(["ID", "STATE", "OWNER", "PRIORITY", "DUE", "PROMISE"], promises.iter().map(row)),
        }
        Ok(Exit::Success)
    }
}
