//! `promises`: lists what agents have promised, and marks a promise as followed up.

use super::{
    Common, Done, Exit,
    client::{Client, segment},
    note, output,
};
use crate::{
    api::{Note, Promise, PromiseList},
    model::text::one_line,
};

#[derive(clap::Args)]
pub struct Promises {
    /// Also list those that were followed up or dismissed
    #[arg(long)]
    all: bool,
    #[command(subcommand)]
    action: Option<PromiseAction>,
}

#[derive(clap::Subcommand)]
enum PromiseAction {
    /// Mark a promise as followed up
    Done {
        /// As `roundsman promises` and alerts show it
        id: String,
        #[command(flatten)]
        note: note::Note,
    },
}

impl Promises {
    pub(super) async fn run(self, common: &Common) -> Done {
        match self.action {
            Some(PromiseAction::Done { id, note }) => mark_done(common, &id, note.into()).await,
            None => self.list(common).await,
        }
    }

    async fn list(&self, common: &Common) -> Done {
        let path = format!("promises?all={}", self.all);
        let list = Client::of_reader(common)?.get::<PromiseList>(&path).await?;
        if common.json {
            output::json(&list.json);
        } else {
            print(list.value);
        }
        Ok(Exit::Success)
    }
}

async fn mark_done(common: &Common, id: &str, note: Note) -> Done {
    let path = format!("promises/{}/done", segment(id));
    let promise = Client::of_admin(common)?.post::<Promise>(&path, &note).await?;
    if common.json {
        output::json(&promise.json);
    } else {
        output::line(one_line(&format!("followed up: {}", promise.value.text)));
    }
    Ok(Exit::Success)
}

fn print(list: PromiseList) {
    if list.promises.is_empty() {
        output::line("No open promises.");
        return;
    }
    let zone = list.timezone.or_utc();
    let rows = list.promises.into_iter().map(|promise| {
        let due = output::time(&promise.due, zone);
        [promise.id, promise.state.to_string(), promise.owner, promise.priority.to_string(), due, promise.text]
    });
    output::table(["ID", "STATE", "OWNER", "PRIORITY", "DUE", "PROMISE"], rows);
}
