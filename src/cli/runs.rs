//! `runs`, `show` and `decide`: the commands with which a person looks at runs and settles them.

use serde::de::IgnoredAny;

use super::{
    Common, Done, Exit,
    client::{Client, segment},
    note::By,
    output::{self, or_dash},
    reporting::task_name,
};
use crate::{
    api::{self, Decision, Receipt, RunList},
    model::text::one_line,
    tasks::State,
};

#[derive(clap::Args)]
pub struct Runs {
    /// Default: every task
    #[arg(value_parser = task_name)]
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
        let list = Client::of_reader(common)?.get::<RunList>(&self.path()).await?;
        if common.json {
            output::json(&list.json);
        } else {
            print(list.value);
        }
        Ok(Exit::Success)
    }

    fn path(&self) -> String {
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        if let Some(task) = &self.name {
            query.append_pair("task", task);
        }
        if let Some(state) = &self.state {
            query.append_pair("state", state);
        }
        query.append_pair("limit", &self.limit.to_string());
        format!("runs?{}", query.finish())
    }
}

fn print(list: RunList) {
    if list.runs.is_empty() {
        output::line("No runs.");
        return;
    }
    let zone = list.timezone.or_utc();
    let rows = list.runs.into_iter().map(|receipt| {
        [
            receipt.run,
            receipt.task,
            receipt.key,
            receipt.attempt.to_string(),
            receipt.state.to_string(),
            or_dash(receipt.reason),
            output::time(&receipt.started_at, zone),
        ]
    });
    output::table(["RUN", "TASK", "KEY", "ATTEMPT", "STATE", "REASON", "STARTED"], rows);
}

#[derive(clap::Args)]
pub struct Show {
    /// Its id, as `begin` or `runs` prints it
    run: String,
}

impl Show {
    pub(super) async fn run(self, common: &Common) -> Done {
        let path = format!("runs/{}", segment(&self.run));
        let receipt = Client::of_anyone(common)?.get::<IgnoredAny>(&path).await?;
        output::json(&receipt.json);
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
    #[command(flatten)]
    by: By,
}

impl Decide {
    pub(super) async fn run(self, common: &Common) -> Done {
        let path = format!("runs/{}/decide", segment(&self.run));
        let request = api::Decide { decision: self.decision(), note: self.note, by: self.by.name() };
        let receipt = Client::of_admin(common)?.post::<Receipt>(&path, &request).await?;

        if common.json {
            output::json(&receipt.json);
        } else {
            output::line(one_line(&or_dash(receipt.value.summary)));
        }
        Ok(Exit::Success)
    }

    /// Returns the decision of the one flag that clap has required.
    fn decision(&self) -> Decision {
        if self.complete {
            Decision::Complete
        } else if self.retry {
            Decision::Retry
        } else {
            Decision::Abandon
        }
    }
}
