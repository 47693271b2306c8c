//! runs, show and decide.

use reqwest::Method;
use serde_json::{Value, json};

use super::{
    Common, Done, Exit,
    client::{Client, segment},
    output::{self, list, text},
};
use crate::{model::text::one_line, tasks::State};

#[derive(clap::Args)]
pub struct Runs {
    /// Default: every task
    name: Option<String>,
    /// Only keys in this state; pending ones come oldest first
    #[arg(long, value_parser = State::NAMES)]
    state: Option<String>,
    /// How many to list
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=5000))]
    limit: u32,
}

impl Runs {
    pub(super) async fn run(self, common: &Common) -> Done {
        let wanted = [("task", self.name), ("state", self.state), ("limit", Some(self.limit.to_string()))];
        let query = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs(wanted.into_iter().filter_map(|(key, value)| Some((key, value?))))
            .finish();
        let answer = Client::of_reader(common)?.call(Method::GET, &format!("runs?{query}"), None).await?;
        let row = |run: &Value| {
            let [id, task, key, attempt, state, reason] =
                ["run", "task", "key", "attempt", "state", "reason"].map(|key| text(&run[key]));
            [id, task, key, attempt, state, reason, output::time(&run["started_at"], output::zone(&answer["timezone"]))]
        };
        match list(&answer["runs"]) {
            _ if common.json => output::json(&answer),
            [] => output::line("No runs."),
            runs => {
                output::table(["RUN", "TASK", "KEY", "ATTEMPT", "STATE", "REASON", "STARTED"], runs.iter().map(row))
            }
        }
        Ok(Exit::Success)
    }
}

#[derive(clap::Args)]
pub struct Show {
    /// Its id, as `begin` or `runs` prints it
    run: String,
}

impl Show {
    pub(super) async fn run(self, common: &Common) -> Done {
        output::json(
            &Client::of_anyone(common)?.call(Method::GET, &format!("runs/{}", segment(&self.run)), None).await?,
        );
        Ok(Exit::Success)
    }
}

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("decision").required(true).args(["complete", "retry", "abandon"])))]
pub struct Decide {
    /// Its id, as `begin` or `runs` prints it
    run: String,
    /// The work was done; the key never runs again
    #[arg(long)]
    complete: bool,
    /// Allow one more attempt
    #[arg(long)]
    retry: bool,
    /// Give the key up
    #[arg(long)]
    abandon: bool,
    /// Why; it is kept in the receipt
    #[arg(long, value_name = "TEXT")]
    note: String,
}

impl Decide {
    pub(super) async fn run(self, common: &Common) -> Done {
        let decision = if self.complete {
            "complete"
        } else if self.retry {
            "retry"
        } else {
            "abandon"
        };
        let (path, body) =
            (format!("runs/{}/decide", segment(&self.run)), json!({ "decision": decision, "note": self.note }));
        let receipt = Client::of_admin(common)?.call(Method::POST, &path, Some(body)).await?;
        if common.json {
            output::json(&receipt)
        } else {
            output::line(one_line(&text(&receipt["summary"])))
        }
        Ok(Exit::Success)
    }
}
